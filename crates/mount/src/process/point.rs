//! The mount point: what is mounted there, and mounting and unmounting through `fusermount3`.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::io::Errno;
use skillrein_core::base::{Context, Error, Result, text::shell_quote};

use crate::Plan;

const DEVICE: &str = "/dev/fuse";
const HELPER: &str = "fusermount3";
const OUR_TYPE: &str = "fuse.skillrein";

pub fn check_machine() -> Result<()> {
    if let Err(cause) = File::options().read(true).write(true).open(DEVICE) {
        let help = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "have it made mode 0666, as distributions do; in a container, add --device /dev/fuse"
            }
            _ => {
                "load the module with `sudo modprobe fuse`; in a container, add --device /dev/fuse"
            }
        };
        return Err(Error::runtime(format!("cannot open {DEVICE}: {cause}")).help(help));
    }
    helper(Command::new(HELPER).arg("--version")).map(drop)
}

/// The type of the topmost file system that is mounted exactly there.
fn mounted_type(point: &Path) -> Result<Option<String>> {
    let table = fs::read("/proc/self/mountinfo").doing("read the table of mounts")?;
    let spelled = point.as_os_str().as_encoded_bytes().iter().flat_map(|byte| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    });
    let spelled = Vec::from_iter(spelled);
    Ok(table.rsplit(|byte| *byte == b'\n').find_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ');
        fields.nth(4).filter(|field| *field == spelled)?;
        let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
        Some(String::from_utf8_lossy(kind).into_owned())
    }))
}

pub fn is_ours(point: &Path) -> Result<bool> {
    Ok(mounted_type(point)?.is_some_and(|kind| kind == OUR_TYPE))
}

/// Takes away a mount whose process was killed, and refuses one that is in use.
pub fn clear(point: &Path) -> Result<()> {
    while let Some(kind) = mounted_type(point)?.filter(|kind| kind.starts_with("fuse")) {
        // A mount that hangs must not hang us.
        let ((sender, answer), path) = (mpsc::channel(), point.to_owned());
        thread::spawn(move || sender.send(rustix::fs::statfs(path).err()));
        let answer = answer.recv_timeout(Duration::from_secs(2));
        if !matches!(answer, Ok(Some(Errno::NOTCONN | Errno::CONNABORTED))) {
            let help =
                format!("choose another, or run `{HELPER} -uz {}`", shell_quote(point.display()));
            let message =
                format!("{} is busy: a {kind} file system is mounted there", point.display());
            return Err(Error::runtime(message).help(help));
        }
        unmount(point)?;
    }
    Ok(())
}

/// The helper sends the FUSE connection down `socket`.
pub fn mount(plan: &Plan, socket: OwnedFd) -> Result<()> {
    let options = [
        Some("fsname=skillrein,subtype=skillrein,default_permissions,nosuid,nodev,noatime"),
        plan.read_only.then_some("ro"),
        plan.allow_other.then_some("allow_other"),
    ];
    let mut command = Command::new(HELPER);
    command.arg("-o").arg(Vec::from_iter(options.into_iter().flatten()).join(","));
    command.arg("--").arg(&*plan.point).env("_FUSE_COMMFD", "0").stdin(Stdio::from(socket));
    helper(&mut command)?.map_err(|said| {
        let help = match said.contains("user_allow_other") {
            true => "add the line `user_allow_other` to /etc/fuse.conf, or leave out --allow-other",
            false => {
                "name a folder that you own; in a container, add --cap-add SYS_ADMIN and allow \
                 `mount` in its AppArmor profile"
            }
        };
        Error::runtime(format!("cannot mount at {}: {said}", plan.point.display())).help(help)
    })
}

/// Lazily, so that a shell that sits in the mount does not keep it there.
pub fn unmount(point: &Path) -> Result<()> {
    helper(Command::new(HELPER).args(["-u", "-z", "--"]).arg(point))?
        .map_err(|said| Error::runtime(format!("cannot unmount {}: {said}", point.display())))
}

/// The inner error is what the helper said when it failed.
fn helper(command: &mut Command) -> Result<Result<(), String>> {
    let output = command.output().map_err(|cause| {
        Error::runtime(format!("cannot run {HELPER}: {cause}"))
            .help("install the package fuse3, as with `sudo apt install fuse3`")
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    Ok(if output.status.success() { Ok(()) } else { Err(said.trim().replace('\n', "; ")) })
}
