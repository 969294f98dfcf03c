//! Changing the live source. No path here is followed through a link, so none leads out of it.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, CWD, Gid, Mode, OFlags, RenameFlags, ResolveFlags, Uid},
    io::Errno,
};

use super::{Attributes, Outcome};
use crate::{
    anchor,
    survey::{Kind, Meta},
    version::{Body, Item},
};

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn open_exactly(path: &Path, flags: OFlags, mode: Mode) -> Outcome<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS)
}

/// The file, folder or link itself.
pub fn pin(path: &Path) -> Outcome<File> {
    open_exactly(path, OFlags::PATH, Mode::empty()).map(File::from)
}

pub fn meta(path: &Path) -> Option<Meta> {
    Meta::of(&pin(path).ok()?.metadata().ok()?)
}

fn beside(path: &Path) -> Outcome<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open_exactly(parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?, name))
}

/// Opens a regular file, for writing only.
pub fn open(path: &Path, flags: OFlags) -> Outcome<File> {
    let kept = flags & (OFlags::APPEND | OFlags::TRUNC | OFlags::SYNC);
    let file =
        File::from(open_exactly(path, kept | OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())?);
    if file.metadata().map_err(errno)?.is_file() { Ok(file) } else { Err(Errno::PERM) }
}

pub fn create(path: &Path, flags: OFlags, mode: u32) -> Outcome<File> {
    let flags =
        flags & (OFlags::APPEND | OFlags::SYNC) | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let file = File::from(open_exactly(path, flags, Mode::RUSR | Mode::WUSR)?);
    set_mode(&file, mode).map(|()| file)
}

pub fn make_folder(path: &Path, mode: u32) -> Outcome<()> {
    let (parent, name) = beside(path)?;
    fs::mkdirat(parent, name, Mode::RWXU)?;
    set_mode(&pin(path)?, mode)
}

pub fn make_link(path: &Path, target: &Path) -> Outcome<()> {
    let (parent, name) = beside(path)?;
    fs::symlinkat(target, parent, name)
}

pub fn hard_link(from: &Path, to: &Path) -> Outcome<()> {
    let (from, to) = (beside(from)?, beside(to)?);
    fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())
}

/// What is not there is as good as removed: only the shown version had it.
pub fn remove(path: &Path, kind: Kind) -> Outcome<()> {
    let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    match beside(path).and_then(|(parent, name)| fs::unlinkat(parent, name, flags)) {
        Err(Errno::NOENT) => Ok(()),
        result => result,
    }
}

pub fn rename(from: &Path, to: &Path, flags: RenameFlags) -> Outcome<()> {
    let (from, to) = (beside(from)?, beside(to)?);
    fs::renameat_with(from.0, from.1, to.0, to.1, flags)
}

/// Puts back what the shown version has and the live folder has lost.
pub fn restore(path: &Path, item: &Item) -> Outcome<()> {
    match &item.body {
        Body::Folder => make_folder(path, item.meta.mode),
        Body::Link(target) => make_link(path, target),
        Body::File(content) => {
            content.copy_to(&create(path, OFlags::empty(), item.meta.mode)?).map_err(errno)
        }
    }
}

/// Never with a set-id bit: the file may belong to a more privileged user than its writer.
fn set_mode(file: impl AsFd, mode: u32) -> Outcome<()> {
    fs::chmod(anchor(&file), Mode::from_raw_mode(mode & 0o777))
}

pub fn set_owner(file: &File, uid: Option<u32>, gid: Option<u32>) -> Outcome<()> {
    let (uid, gid) = (uid.map(Uid::from_raw), gid.map(Gid::from_raw));
    fs::chownat(file, "", uid, gid, AtFlags::EMPTY_PATH)
}

/// All but the size.
pub fn set_attributes(file: &File, to: &Attributes) -> Outcome<()> {
    if to.uid.or(to.gid).is_some() {
        set_owner(file, to.uid, to.gid)?;
    }
    to.mode.into_iter().try_for_each(|mode| set_mode(file, mode))?;
    to.times.iter().try_for_each(|times| fs::utimensat(CWD, anchor(file), times, AtFlags::empty()))
}
