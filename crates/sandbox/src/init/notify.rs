//! Serving the calls that the filter hands over. The thread is as confined as the command, so nothing
//! depends on what it reads from a process's memory, which that could still change.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, mpsc},
};

use rustix::{fs::RenameFlags, io::Errno};
use skillrein_core::base::{Context, Result, sync::lock};

use super::{
    claims::{ClaimList, WRITE_CALLS, WRITE_FLAGS, WriteCall},
    closed::Closure,
    filter,
    masks::MaskedIndex,
    pieces, rebuild, redirect,
    signal_relay::SignalRelay,
    tail::{self, Tail},
    unlink::Unlinker,
};
use crate::{layer::claims, sys};

pub struct SyscallServer {
    /// Held while a call is served.
    complaints: Mutex<Complaints>,
    /// For a command that has joined another's layer.
    claims: Mutex<Option<ClaimList>>,
    /// The port on loopback.
    proxy: u16,
    /// For a command that shares its PID namespace.
    pub signals: OnceLock<SignalRelay>,
    pub closure: OnceLock<Closure>,
}

/// What masked files and the pieces of a layer need, in one process.
pub struct MaskHelp {
    pub unlinker: Option<Unlinker>,
    pub indexes: Vec<MaskedIndex>,
}

struct Complaints {
    tail: Tail,
    finished: bool,
}

impl SyscallServer {
    pub fn new(claims: Option<ClaimList>, proxy: u16) -> Result<Self> {
        let tail = Tail::new().doing("keep the end of standard error")?;
        let complaints = Mutex::new(Complaints { tail, finished: false });
        Ok(Self {
            complaints,
            claims: Mutex::new(claims),
            proxy,
            signals: OnceLock::new(),
            closure: OnceLock::new(),
        })
    }

    /// Filters this thread and all that it starts. True if calls are being served.
    pub fn install(self: &Arc<Self>, mut masks: MaskHelp) -> Result<bool> {
        let mut others = masks.unlinker.as_ref().map_or(&[][..], |_| filter::UNLINKS).to_vec();
        others.extend((!masks.indexes.is_empty()).then_some(libc::SYS_execve));
        others.extend(self.closure.get().into_iter().flat_map(|_| Closure::calls()));
        // A filter binds only the thread that installs it, so the one that serves comes first.
        let ((give, listeners), served) = (mpsc::channel::<OwnedFd>(), Arc::clone(self));
        super::spawn(move || {
            listeners.iter().for_each(|listener| served.serve(listener.as_fd(), &mut masks))
        })?;
        let writing = if lock(&self.claims).is_some() { WRITE_CALLS } else { &[] };
        Ok(filter::install(writing, &others)?.is_some_and(|listener| give.send(listener).is_ok()))
    }

    fn serve(&self, listener: BorrowedFd<'_>, masks: &mut MaskHelp) {
        loop {
            let call = match sys::next_call(listener) {
                Ok(call) => call,
                // The caller was interrupted, or died, before we got to it.
                Err(e) if matches!(e.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => continue,
                Err(_) => return,
            };
            if let Some(closure) = self.closure.get() {
                let path = |folder, address| Caller::new(call.pid)?.spelled_path(folder, address);
                let (error, number) = (closure.observe(&call, path), call.data.nr.into());
                // Our own main thread makes these calls too, also while it holds the lock below.
                let is_helped = [libc::SYS_execve, libc::SYS_linkat].contains(&number)
                    || filter::UNLINKS.contains(&number)
                    || filter::LINK == Some(number);
                if error.is_some() || !is_helped && Closure::calls().any(|it| it == number) {
                    let _ = sys::release_call(listener, call.id, error.map(Err));
                    continue;
                }
            }
            let complaints = lock(&self.complaints);
            let result = match libc::c_long::from(call.data.nr) {
                libc::SYS_socket => {
                    (!is_in_our_network(call.pid)).then_some(Err(Errno::AFNOSUPPORT))
                }
                _ if complaints.finished => None,
                _ => Caller::new(call.pid)
                    .and_then(|caller| self.help(&caller, &call.data, &complaints.tail, masks)),
            };
            let _ = sys::release_call(listener, call.id, result);
        }
    }

    /// `None` leaves the call to the kernel.
    fn help(
        &self,
        caller: &Caller,
        call: &libc::seccomp_data,
        tail: &Tail,
        masks: &mut MaskHelp,
    ) -> Option<Result<(), Errno>> {
        let ([a, b, c, d, ..], cwd) = (call.args, libc::AT_FDCWD as u64);
        let pass_on = |pid| self.signals.get()?.pass_on(pid, b as i32);
        let links = match libc::c_long::from(call.nr) {
            libc::SYS_connect => return caller.connect(call.args, self.proxy).map(Ok),
            libc::SYS_kill => return pass_on(a as i32).map(Ok),
            libc::SYS_pidfd_send_signal => {
                return pass_on(caller.process_behind(a as i32)?).map(Ok);
            }
            libc::SYS_linkat => caller.path(a, b).zip(caller.path(c, d)),
            number if Some(number) == filter::LINK => caller.path(cwd, a).zip(caller.path(cwd, b)),
            _ => None,
        };
        // A local clone checks that each object's link has its inode, which an overlay changes.
        // Told that the folders are on different disks, git copies instead.
        if links.is_some_and(|(from, to)| from.file_name() == to.file_name() && caller.is_git()) {
            return Some(Err(Errno::XDEV));
        }
        caller.serve(call, tail, lock(&self.claims).as_mut(), masks)?.then_some(Ok(()))
    }

    /// Waits out any rename in progress, and returns the end of stderr. Once `finished`, no file
    /// is touched again.
    pub fn complaints(&self, finished: bool) -> String {
        let mut complaints = lock(&self.complaints);
        complaints.finished = finished;
        String::from_utf8_lossy(&complaints.tail.read().unwrap_or_default()).into_owned()
    }
}

/// Anyone may look at these files, and each network has its own. A thread that waits for us cannot
/// change its network.
fn is_in_our_network(thread: u32) -> bool {
    let inode =
        |process: &str| rustix::fs::stat(format!("/proc/{process}/net/dev")).map(|it| it.st_ino);
    inode(&thread.to_string()).is_ok_and(|theirs| inode("self") == Ok(theirs))
}

pub struct Caller {
    proc: PathBuf,
    memory: File,
}

impl Caller {
    pub fn new(pid: u32) -> Option<Self> {
        let proc = PathBuf::from(format!("/proc/{pid}"));
        Some(Self { memory: File::open(proc.join("mem")).ok()?, proc })
    }

    /// `Some(true)` if the call was carried out here.
    fn serve(
        &self,
        call: &libc::seccomp_data,
        tail: &Tail,
        mut list: Option<&mut ClaimList>,
        masks: &mut MaskHelp,
    ) -> Option<bool> {
        if let Some(writing) =
            WRITE_CALLS.iter().find(|writing| writing.number == libc::c_long::from(call.nr))
        {
            let kind = if writing.makes_folder { claims::FOLDER } else { claims::PATH };
            let path = self.written(writing, &call.args)?;
            if let Some(list) = &mut list {
                list.add(kind, &path, writing.follows_link);
            }
            let is_unlink = filter::UNLINKS.contains(&writing.number);
            let is_folder = Some(writing.number) == filter::RMDIR
                || writing.number == libc::SYS_unlinkat
                    && call.args[2] == libc::AT_REMOVEDIR as u64;
            return masks.unlinker.as_ref().filter(|_| is_unlink)?.unlink(&path, is_folder);
        }
        let ([a, b, c, ..], cwd) = (call.args, libc::AT_FDCWD as u64);
        let (from, to, flags) = match libc::c_long::from(call.nr) {
            libc::SYS_execve => {
                self.path(cwd, a).filter(|program| program.ends_with("git"))?;
                masks.indexes.iter_mut().for_each(MaskedIndex::before_git);
                return None;
            }
            libc::SYS_write => return self.record_stderr(b, c, tail),
            libc::SYS_writev => {
                let vectors = self.read(b, 16 * c.min(8) as usize)?;
                for [base, length] in vectors.as_chunks::<8>().0.as_chunks().0 {
                    self.record_stderr(
                        u64::from_ne_bytes(*base),
                        u64::from_ne_bytes(*length),
                        tail,
                    );
                }
                return None;
            }
            _ => self.renamed(call)?,
        };
        if let Some(list) = list {
            list.add(claims::TREE, &from, false);
            list.add(claims::TREE, &to, false);
        }
        let flags = RenameFlags::from_bits(flags)?;
        let across = masks.unlinker.as_ref().and_then(|it| pieces::rename(it, &from, &to, flags));
        Some(across.unwrap_or_else(|| rebuild::rename_folder(&from, &to, flags)))
    }

    /// From where to where, and with which flags.
    pub fn renamed(&self, call: &libc::seccomp_data) -> Option<(PathBuf, PathBuf, u32)> {
        let ([a, b, c, d, e, _], cwd) = (call.args, libc::AT_FDCWD as u64);
        Some(match libc::c_long::from(call.nr) {
            libc::SYS_renameat2 => (self.path(a, b)?, self.path(c, d)?, e as u32),
            filter::RENAMEAT => (self.path(a, b)?, self.path(c, d)?, 0),
            number if Some(number) == filter::RENAME => (self.path(cwd, a)?, self.path(cwd, b)?, 0),
            _ => return None,
        })
    }

    /// The file that `bind` makes for a Unix socket.
    pub fn bound(&self, [_, address, ..]: &[u64; 6]) -> Option<PathBuf> {
        let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
        (self.read(*address, family.len())? == family).then_some(())?;
        self.path(libc::AT_FDCWD as u64, address + family.len() as u64)
    }

    /// Such a git writes the index again, and stages the same.
    pub fn only_refreshes_index(&self) -> bool {
        let line = fs::read(self.proc.join("cmdline")).unwrap_or_default();
        let mut words = line.split(|byte| *byte == 0).skip(1);
        while let Some(word) = words.next() {
            match word {
                b"-c" | b"-C" | b"--git-dir" | b"--work-tree" => drop(words.next()),
                [b'-', ..] => {}
                command => return self.is_git() && matches!(command, b"status" | b"diff"),
            }
        }
        false
    }

    fn connect(&self, [socket, address, length, ..]: [u64; 6], proxy: u16) -> Option<()> {
        let address = self.read(address, (length as usize).min(size_of::<libc::sockaddr_in6>()))?;
        redirect::connect(&self.proc, socket as i32, &address, proxy)
    }

    fn is_git(&self) -> bool {
        fs::read(self.proc.join("comm")).is_ok_and(|name| name == b"git\n")
    }

    /// The descriptor is a pidfd, or the process's folder in /proc.
    fn process_behind(&self, descriptor: i32) -> Option<i32> {
        let info = fs::read_to_string(self.proc.join(format!("fdinfo/{descriptor}"))).ok()?;
        if let Some(pid) = info.lines().find_map(|line| line.strip_prefix("Pid:")) {
            return pid.trim().parse().ok();
        }
        let folder = self.proc.join(format!("fd/{descriptor}")).read_link().ok()?;
        folder.strip_prefix("/proc").ok()?.to_str()?.parse().ok()
    }

    pub fn written(&self, call: &WriteCall, arguments: &[u64; 6]) -> Option<PathBuf> {
        let argument = |place: Option<usize>| arguments.get(place?).copied();
        if call.number == libc::SYS_openat2 {
            // `struct open_how` starts with the flags.
            let flags = u64::from_ne_bytes(self.read(argument(Some(2))?, 8)?.try_into().ok()?);
            (flags & u64::from(WRITE_FLAGS) != 0).then_some(())?;
        }
        let descriptor = argument(call.descriptor).unwrap_or(libc::AT_FDCWD as u64);
        match argument(call.path).filter(|address| *address != 0) {
            // What is followed needs no name of its own, as in `chmod 700 .`.
            Some(address) if call.follows_link => {
                let path = self.text(address)?;
                match path.strip_prefix("/dev/fd") {
                    Ok(number) => Some(self.proc.join("fd").join(number)),
                    Err(_) => Some(self.place(descriptor, &path)?.components().collect()),
                }
            }
            Some(address) => self.path(descriptor, address),
            None => Some(self.proc.join(format!("fd/{}", descriptor as i32))),
        }
    }

    fn record_stderr(&self, address: u64, length: u64, tail: &Tail) -> Option<bool> {
        let kept = length.min(tail::KEPT as u64);
        tail.add(&self.read(address.checked_add(length - kept)?, kept as usize)?).ok()?;
        None
    }

    fn path(&self, dir_fd: u64, address: u64) -> Option<PathBuf> {
        self.place(dir_fd, &self.text(address).filter(|path| path.file_name().is_some())?)
    }

    fn text(&self, address: u64) -> Option<PathBuf> {
        let bytes = self.read(address, libc::PATH_MAX as usize)?;
        Some(OsStr::from_bytes(bytes.split(|byte| *byte == 0).next()?).into())
    }

    /// How we reach what the caller means by `path`.
    fn place(&self, dir_fd: u64, path: &Path) -> Option<PathBuf> {
        let base = match dir_fd as i32 {
            libc::AT_FDCWD => self.proc.join("cwd"),
            fd => self.proc.join(format!("fd/{fd}")),
        };
        // To us, /proc/self would be another process.
        if let Ok(own) = path.strip_prefix("/proc/self") {
            return Some(self.proc.join(own));
        }
        let (base, rest) =
            path.strip_prefix("/").map_or((base, path), |rest| (self.proc.join("root"), rest));
        (!path.starts_with("/proc")).then(|| base.join(rest))
    }

    /// The same from the sandbox's root, unless it is one of the kernel's own.
    fn spelled_path(&self, dir_fd: u64, address: u64) -> Option<PathBuf> {
        let path = self.path(dir_fd, address)?;
        let mut names = path.strip_prefix(&self.proc).ok()?.iter();
        let mut start = self.proc.join(names.next()?);
        start.extend(start.ends_with("fd").then(|| names.next()).flatten());
        let path = start.read_link().ok()?.join(names.as_path());
        (!path.starts_with("/proc") && !path.starts_with("/dev")).then_some(path)
    }

    /// Up to `length` bytes: the read stops where the caller's mapping does.
    fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }
}
