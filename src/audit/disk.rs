//! Looking at one path as it really is, without following a symlink in any part of it.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{self as sys, AtFlags, FileType, OFlags, ResolveFlags, Stat},
    io::Errno,
    process::{Flock, FlockType, fcntl_getlk},
};

use super::git_index;
pub use crate::base::stamp::Stamp;
use crate::{
    base::files,
    model::{Hash, Mode, Node},
};

/// What was at a path, and when.
#[derive(Clone, Debug)]
pub struct Seen {
    pub node: Node,
    pub stamp: Stamp,
}

/// A path, held as its folder and its name so that nothing can redirect it.
#[derive(Debug)]
pub struct Spot<'a> {
    pub dir: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> Spot<'a> {
    /// Fails with "not a directory" where a symlink stands in for one of the path's folders.
    pub fn open(path: &'a Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = files::parent(path);
        let dir =
            sys::openat2(sys::CWD, parent, flags, sys::Mode::empty(), ResolveFlags::NO_SYMLINKS)
                .map_err(|e| if e == Errno::LOOP { Errno::NOTDIR } else { e })?;
        Ok(Self { dir, name: path.file_name().ok_or(io::ErrorKind::InvalidInput)? })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(sys::statat(&self.dir, self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn stat(path: &Path) -> io::Result<Option<Stat>> {
    files::optional(Spot::open(path).and_then(|spot| spot.stat()))
}

pub fn observe(path: &Path) -> io::Result<Option<Seen>> {
    files::optional(Spot::open(path).and_then(|spot| {
        let stat = spot.stat()?;
        Ok(Seen { node: node(&spot.dir, spot.name, &stat)?, stamp: Stamp::of(&stat) })
    }))
}

/// Opens for reading without following a link or waiting on a FIFO.
pub fn open_file(dir: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(sys::openat(dir, name, flags, sys::Mode::empty())?.into())
}

/// Whether another process holds a lock on the file, as on an open SQLite database.
pub fn is_locked(path: &Path) -> bool {
    let held = |file: File| fcntl_getlk(file, &Flock::from(FlockType::WriteLock));
    let regular = Spot::open(path)
        .ok()
        .filter(|it| it.stat().is_ok_and(|stat| kind(&stat) == FileType::RegularFile));
    regular
        .and_then(|spot| open_file(&spot.dir, spot.name).ok())
        .is_some_and(|file| matches!(held(file), Ok(Some(_))))
}

pub fn node(dir: impl AsFd, name: &OsStr, stat: &Stat) -> io::Result<Node> {
    let (mode, size) = (Mode::of(stat.st_mode), Stamp::of(stat).size);
    Ok(match kind(stat) {
        FileType::Directory => Node::Dir { mode },
        FileType::Symlink => {
            let target = sys::readlinkat(dir, name, Vec::new())?;
            Node::Symlink { target: Path::new(OsStr::from_bytes(target.as_bytes())).into() }
        }
        FileType::RegularFile => {
            let (sha256, staged) = match open_file(dir, name) {
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => (None, None),
                Ok(mut file) if name == "index" && size <= git_index::MAX_SIZE => {
                    let mut bytes = Vec::new();
                    file.read_to_end(&mut bytes)?;
                    (Some(Hash::of(&bytes)), git_index::staged(&bytes))
                }
                file => (Some(Hash::of_reader(file?)?.0), None),
            };
            Node::File { mode, size, sha256, staged }
        }
        _ => Node::Special { mode },
    })
}
