//! Whether another program is using a file. A commit gives a path a new inode, so whatever a
//! program wrote afterwards through a descriptor of the old one would be lost.
//!
//! A read lease tells: the kernel refuses one while any process has the file open for writing,
//! whatever its user or namespace. It gives one only to the file's owner and to root, so for other
//! files only the person's own processes are looked at.

use std::{
    cell::OnceCell,
    collections::HashMap,
    fs::{self, File, TryLockError},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    thread,
    time::Duration,
};

use rustix::{
    fs::{FileType, Stat},
    process::{Flock, FlockType, fcntl_getlk},
};
use skillrein_core::{
    audit::disk,
    base::{files::children, nofollow::PathAt},
};

use super::sys;

pub const IN_USE: &str = "is in use";
/// A child that is being started holds copies of its parent's descriptors for about this long.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(10);

/// Remembers which processes it saw, so it serves for one transaction.
#[derive(Default)]
pub struct Writers {
    /// By device and inode: the name of a process that has that file open for writing.
    visible: OnceCell<HashMap<(u64, u64), String>>,
}

/// No writer was found.
pub enum Exclusion {
    /// The kernel vouches for that, and makes whoever opens the file to write wait until this goes.
    Leased(File),
    /// Only the processes that we can see were looked at, or it is not a regular file.
    Unleased,
}

impl Exclusion {
    /// Whether someone has since tried to open it for writing.
    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Leased(file) if !sys::has_read_lease(file.as_fd()))
    }
}

impl Writers {
    /// Why the file at `path` cannot be replaced, in words that follow its name.
    pub fn obstacle(&self, path: &Path) -> Option<String> {
        let at = PathAt::open(path).ok()?;
        let stat = at.stat().ok().filter(|stat| disk::kind(stat) == FileType::RegularFile)?;
        let file = at.open_file().ok();
        if file.as_ref().is_some_and(holds_lock) {
            return Some(format!("{IN_USE}: locked by another program, as an open database is"));
        }
        self.lease(file, &stat).err()
    }

    /// The error is as from `obstacle`, but a mere lock is none.
    pub fn exclude(&self, at: &PathAt<'_>, stat: &Stat) -> Result<Exclusion, String> {
        match disk::kind(stat) {
            FileType::RegularFile => self.lease(at.open_file().ok(), stat),
            _ => Ok(Exclusion::Unleased),
        }
    }

    fn lease(&self, file: Option<File>, stat: &Stat) -> Result<Exclusion, String> {
        let mut is_certain = false;
        if let Some(file) = file {
            let mut lease = sys::take_read_lease(file.as_fd());
            // A network file system gives the same answer when it has no lease to give.
            if is_refused(&lease) && disk::is_local(&file) {
                thread::sleep(SECOND_LOOK_AFTER);
                lease = sys::take_read_lease(file.as_fd());
                is_certain = is_refused(&lease);
            }
            if lease.is_ok() {
                return Ok(Exclusion::Leased(file));
            }
        }
        match self.visible.get_or_init(open_for_writing).get(&(stat.st_dev, stat.st_ino)) {
            Some(process) => Err(format!("{IN_USE}: open for writing in {process}")),
            None if is_certain => Err(format!("{IN_USE}: open for writing in another program")),
            None => Ok(Exclusion::Unleased),
        }
    }
}

/// For a staged file, which is ours and on a local disk. One that cannot be asked counts as open.
pub fn is_open_for_writing(file: &File) -> bool {
    sys::take_read_lease(file.as_fd()).is_err()
}

pub fn holds_lock(file: &File) -> bool {
    // The other kind can be found only by trying to take it.
    let is_flocked =
        || matches!(file.try_lock().map(|()| file.unlock()), Err(TryLockError::WouldBlock));
    matches!(fcntl_getlk(file, &Flock::from(FlockType::WriteLock)), Ok(Some(_))) || is_flocked()
}

fn is_refused(lease: &io::Result<()>) -> bool {
    lease.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock)
}

fn open_for_writing() -> HashMap<(u64, u64), String> {
    let mut found = HashMap::new();
    for process in children(Path::new("/proc")) {
        let Some(pid) = process.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok())
        else {
            continue;
        };
        for descriptor in children(&process.join("fd")) {
            // The link's own mode says how the file was opened.
            let is_writable =
                descriptor.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
            if is_writable
                && let Ok(file) = descriptor.metadata()
                && file.is_file()
            {
                let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
                found.insert(
                    (file.dev(), file.ino()),
                    format!("{} (process {pid})", name.trim_end()),
                );
            }
        }
    }
    found
}
