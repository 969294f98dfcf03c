//! Assembling the sandbox's root from a plan, and moving into it.

use std::{
    ffi::{CString, OsStr},
    fs, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixListener},
    },
    path::Path,
};

use rustix::{
    fs::{self as at, CWD, Mode, OFlags},
    io::Errno,
    mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags},
    process, stdio, termios,
};
use skillrein_core::base::{
    Context, Result,
    nofollow::{self, proc_path},
};

use crate::{
    stand_in::{GIT_SOCKET, KIT},
    sys,
    wire::{Mount, Plan, listen_in},
};

const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];
const DEV_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// These obey uid 0 even when it has no capability, and the person may be root.
const PROC_CONTROLS: [&str; 7] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"];
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Returns the socket for `git`, if the plan has mounts that git must not see.
pub fn build(plan: &Plan, shared: Option<OwnedFd>) -> Result<Option<UnixListener>> {
    // Nothing that we mount may show outside, and nothing mounted outside may show here.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("make the mounts private")?;
    let mut root = Root::new(&plan.root, shared).doing("mount the sandbox's root")?;
    root.dev().doing("mount /dev")?;
    root.proc().doing("mount /proc")?;
    for (path, mount) in &plan.mounts {
        let verb =
            if matches!(mount, Mount::Overlay { .. }) { "mount an overlay on" } else { "mount" };
        let hides = matches!(mount, Mount::Shut | Mount::Bind { writable: false, .. });
        let added = root.add(path, mount);
        added
            .or_else(|e| if hides && root.is_out_of_reach(path) { Ok(()) } else { Err(e) })
            .at(verb, path)?;
    }
    let bind =
        || listen_in(Path::new(&proc_path(&root.parent(&Path::new(KIT).join("_"))?.0)), GIT_SOCKET);
    let git = (!plan.not_for_git.is_empty()).then(bind).transpose().doing("listen for git")?;
    root.enter().doing("enter the sandbox's root")?;
    // The working folder that we inherited still leads to the real files.
    process::chdir("/").doing("enter the sandbox's root").map(|()| git)
}

struct Root {
    dir: OwnedFd,
    /// Mounts that stay writable only until everything on top of them has its mount point.
    scaffolding: Vec<OwnedFd>,
    /// The detached mount for `Mount::Shared`.
    shared: Option<OwnedFd>,
}

impl Root {
    fn new(path: &Path, shared: Option<OwnedFd>) -> io::Result<Self> {
        mount::mount("tmpfs", path, "tmpfs", PLAIN, c"mode=755")?;
        // Otherwise binding a folder above `path` would bring the new root along.
        mount::mount_change(path, MountPropagationFlags::UNBINDABLE)?;
        Ok(Self { dir: handle(CWD, path)?, scaffolding: vec![handle(CWD, path)?], shared })
    }

    fn add(&mut self, path: &Path, mount: &Mount) -> io::Result<()> {
        match mount {
            Mount::Empty => {
                let empty = self.mount(path, "tmpfs", PLAIN, "mode=755")?;
                self.scaffolding.push(empty);
            }
            Mount::Shut => drop(self.mount(path, "tmpfs", PLAIN | MountFlags::RDONLY, "mode=0")?),
            Mount::Link { target } => {
                let (dir, name) = self.parent(path)?;
                already_there(at::symlinkat(&**target, dir, name))?;
            }
            Mount::Bind { from, writable } => self.bind(from, path, *writable)?,
            Mount::Sealed { from } => {
                // With no upper layer an overlay needs two lower ones, and they may not overlap.
                let (from, empty) = (handle(CWD, from)?, self.mount(path, "tmpfs", PLAIN, "")?);
                let options =
                    format!("userxattr,lowerdir={}:{}", proc_path(&from), proc_path(&empty));
                self.mount(path, "overlay", PLAIN | MountFlags::RDONLY, &options)?;
            }
            Mount::Overlay { lower, upper, work } => {
                // Naming layers by descriptor spares escaping commas and colons. `userxattr` lets
                // an ordinary user remove folders; `volatile` keeps unmounting from syncing the
                // whole file system, and leaves syncing to the commit.
                let [lower, upper, work] = [lower, upper, work].map(|layer| handle(CWD, layer));
                let (lower, upper, work) = (lower?, upper?, work?);
                let layers = format!(
                    "lowerdir={},upperdir={},workdir={}",
                    proc_path(&lower),
                    proc_path(&upper),
                    proc_path(&work)
                );
                self.mount(path, "overlay", PLAIN, &format!("userxattr,volatile,{layers}"))?;
            }
            Mount::Shared => {
                let shared = self.shared.take().ok_or(Errno::BADF)?;
                let (dir, last) = self.parent(path)?;
                already_there(at::mkdirat(&dir, last, Mode::from(0o755)))?;
                let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH
                    | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                mount::move_mount(shared, "", handle(&dir, last)?, "", flags)?;
            }
        }
        Ok(())
    }

    /// An overlay looks up no folder of another user's that we cannot list, for the command either.
    fn is_out_of_reach(&self, path: &Path) -> bool {
        let found = handle(&self.dir, path.strip_prefix("/").unwrap_or(path));
        found.is_err_and(|e| e.kind() == io::ErrorKind::PermissionDenied)
    }

    fn dev(&mut self) -> io::Result<()> {
        let dev = Path::new("/dev");
        for device in DEVICES {
            self.bind(&dev.join(device), &dev.join(device), false)?;
        }
        // The command has no controlling terminal, so /dev/tty is the one that it was handed.
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let terminal = streams.iter().find_map(|fd| termios::ttyname(fd, []).ok());
        let terminal = terminal
            .as_ref()
            .map_or("/dev/tty".as_ref(), |name| OsStr::from_bytes(name.as_bytes()));
        if Path::new(terminal).exists() {
            self.bind(Path::new(terminal), &dev.join("tty"), false)?;
        }
        for (link, target) in DEV_LINKS {
            self.add(&dev.join(link), &Mount::Link { target: Path::new(target).into() })?;
        }
        self.mount(&dev.join("shm"), "tmpfs", PLAIN, "mode=1777")?;
        self.mount(
            &dev.join("pts"),
            "devpts",
            MountFlags::NOSUID,
            "newinstance,ptmxmode=666,mode=620",
        )
        .map(drop)
    }

    fn proc(&self) -> io::Result<()> {
        // Only the session's PID 1 could mount that of a namespace which its commands share.
        let proc = if process::getpid().is_init() {
            self.mount(Path::new("/proc"), "proc", PLAIN | MountFlags::NOEXEC, "")?
        } else {
            self.bind("/proc".as_ref(), "/proc".as_ref(), true).and(handle(&self.dir, "proc"))?
        };
        let own = Path::new(&proc_path(&proc)).to_owned();
        // Shared memory there could not be measured.
        fs::write(own.join("sys/user/max_ipc_namespaces"), "0")?;
        // A bind cannot be taken from an unbindable mount, and the root is one.
        mount::mount_change(&own, MountPropagationFlags::PRIVATE)?;
        for control in PROC_CONTROLS.iter().filter(|control| own.join(control).exists()) {
            self.bind(&own.join(control), &Path::new("/proc").join(control), false)?;
        }
        Ok(())
    }

    fn enter(self) -> io::Result<()> {
        self.scaffolding.iter().try_for_each(|mount| sys::make_read_only(mount.as_fd(), false))?;
        // Pivoting onto itself stacks the old root on the new one, where it can be detached.
        process::fchdir(&self.dir)?;
        process::pivot_root(".", ".")?;
        Ok(mount::unmount(".", UnmountFlags::DETACH)?)
    }

    fn mount(
        &self,
        path: &Path,
        kind: &str,
        flags: MountFlags,
        options: &str,
    ) -> io::Result<OwnedFd> {
        let (dir, last) = self.parent(path)?;
        already_there(at::mkdirat(&dir, last, Mode::from(0o755)))?;
        let (point, options) = (handle(&dir, last)?, CString::new(options)?);
        mount::mount(kind, proc_path(&point), kind, flags, options.as_c_str())?;
        handle(&dir, last)
    }

    fn bind(&self, from: &Path, path: &Path, writable: bool) -> io::Result<()> {
        let (dir, last) = self.parent(path)?;
        already_there(if from.is_dir() {
            at::mkdirat(&dir, last, Mode::from(0o755))
        } else {
            at::mknodat(&dir, last, at::FileType::RegularFile, Mode::from(0o644), 0)
        })?;
        let point = handle(&dir, last)?;
        mount::mount_bind_recursive(from, proc_path(&point))?;
        if writable { Ok(()) } else { sys::make_read_only(handle(&dir, last)?.as_fd(), true) }
    }

    /// Makes the folders above `path` in the new root. No symlink is followed: one left in a
    /// layer by an earlier command would lead into the old root.
    fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let mut names = path.iter();
        names.next();
        let last = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
        if let Ok(dir) = handle(&self.dir, Path::new(".").join(names.as_path())) {
            return Ok((dir, last));
        }
        let mut dir = self.dir.try_clone()?;
        for name in names {
            dir = handle(&dir, name).or_else(|_| {
                // Another sandbox with the same private home may be making it too.
                already_there(at::mkdirat(&dir, name, Mode::from(0o755)))?;
                handle(&dir, name)
            })?;
        }
        Ok((dir, last))
    }
}

fn handle(dir: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(nofollow::open(dir, path.as_ref(), OFlags::PATH, Mode::empty())?)
}

fn already_there(made: Result<(), Errno>) -> io::Result<()> {
    Ok(made.or_else(|e| if e == Errno::EXIST { Ok(()) } else { Err(e) })?)
}
