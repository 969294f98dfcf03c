//! Keeping the physical source in sight under a mount in place. The worker has a mount namespace
//! in which the source is still the source, so the ledger and every provider use its real path.

use std::{
    convert::Infallible,
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    path::Path,
    process::Command,
};

use rustix::{
    mount::{self, MountPropagationFlags as Propagation},
    process,
    thread::{self, CapabilitySet, CapabilitySets},
};
use skillrein_core::base::{Context, Error, Result, home::Home};
use skillrein_sandbox::unshare_mounts;

use super::locks::{ProcessRole, RoleLocks};

/// The process must have one thread.
pub fn keep_source_visible(source: &Path) -> Result<()> {
    let enter = || -> io::Result<()> {
        let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
        let needs_user = unshare_mounts(false).is_err();
        if needs_user {
            unshare_mounts(true)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
        }
        // Other mounts and unmounts still arrive. Ours does too, but the kernel puts it beneath
        // this one.
        mount::mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)?;
        mount::mount_bind_recursive(source, source)?;
        mount::mount_change(source, Propagation::PRIVATE)?;
        if needs_user {
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            thread::set_capabilities(None, sets)?;
        }
        Ok(())
    };
    let help = "mount at a separate folder, or allow user namespaces as `skillrein doctor` says";
    enter().doing("make the namespace that a mount in place needs").map_err(|e| e.help(help))
}

/// Becomes `command`, where the mount at `point` covers nothing.
pub fn go_behind(home: &Home, point: &Path, command: &[OsString]) -> Result<Infallible> {
    let worker = RoleLocks::of(home, point).holder(ProcessRole::Worker)?.ok_or_else(|| {
        Error::input(format!("skillrein has nothing mounted at {}", point.display()))
            .help("run the command as it is")
    })?;
    let enter = || -> io::Result<()> {
        let here = env::current_dir()?;
        let open = |kind| {
            File::open(format!("/proc/{}/ns/{kind}", worker.as_raw_pid())).map(|file| (kind, file))
        };
        for (kind, theirs) in [open("user")?, open("mnt")?] {
            if theirs.metadata()?.ino() != fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() {
                thread::move_into_link_name_space(theirs.as_fd(), None)?;
            }
        }
        env::set_current_dir(here)
    };
    enter().doing("get behind the mount")?;
    let (program, arguments) =
        command.split_first().ok_or_else(|| Error::input("name a command"))?;
    Err(Command::new(program).args(arguments).exec()).at("run", program).map_err(Error::blame_input)
}
