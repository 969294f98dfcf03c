//! Changing the live source. No path here is followed through a link, so none leads out of it.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use rustix::{
    fs::{self, AtFlags, CWD, Gid, Mode, OFlags, RenameFlags, Uid},
    io::Errno,
};
use skillrein_core::base::nofollow::{self, PathAt, proc_path};

use super::{Attributes, FsResult};
use crate::{
    stat::{Kind, Meta},
    version::{Body, Item},
};

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// The file, folder or link itself.
pub fn pin(path: &Path) -> FsResult<File> {
    nofollow::open(CWD, path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()).map(File::from)
}

pub fn meta(path: &Path) -> Option<Meta> {
    Meta::of_file(&pin(path).ok()?)
}

/// Opens a regular file, for writing only.
pub fn open(path: &Path, flags: OFlags) -> FsResult<File> {
    let kept = flags & (OFlags::APPEND | OFlags::TRUNC | OFlags::SYNC);
    let flags = kept | OFlags::WRONLY | OFlags::NONBLOCK;
    let file = File::from(nofollow::open(CWD, path, flags, Mode::empty())?);
    if file.metadata().map_err(errno)?.is_file() { Ok(file) } else { Err(Errno::PERM) }
}

pub fn create(path: &Path, flags: OFlags, mode: u32) -> FsResult<File> {
    let flags =
        flags & (OFlags::APPEND | OFlags::SYNC) | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let file = File::from(nofollow::open(CWD, path, flags, Mode::RUSR | Mode::WUSR)?);
    set_mode(&file, mode).map(|()| file)
}

pub fn make_folder(path: &Path, mode: u32) -> FsResult<()> {
    let PathAt { dir, name } = PathAt::open(path).map_err(errno)?;
    fs::mkdirat(dir, name, Mode::RWXU)?;
    set_mode(&pin(path)?, mode)
}

pub fn make_link(path: &Path, target: &Path) -> FsResult<()> {
    let PathAt { dir, name } = PathAt::open(path).map_err(errno)?;
    fs::symlinkat(target, dir, name)
}

pub fn hard_link(from: &Path, to: &Path) -> FsResult<()> {
    let (from, to) = (PathAt::open(from).map_err(errno)?, PathAt::open(to).map_err(errno)?);
    fs::linkat(from.dir, from.name, to.dir, to.name, AtFlags::empty())
}

/// What is not there is as good as removed: only the shown version had it.
pub fn remove(path: &Path, kind: Kind) -> FsResult<()> {
    let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    match PathAt::open(path).and_then(|at| at.remove(flags)).map_err(errno) {
        Err(Errno::NOENT) => Ok(()),
        result => result,
    }
}

pub fn rename(from: &Path, to: &Path, flags: RenameFlags) -> FsResult<()> {
    let (from, to) = (PathAt::open(from).map_err(errno)?, PathAt::open(to).map_err(errno)?);
    fs::renameat_with(from.dir, from.name, to.dir, to.name, flags)
}

/// Puts back what the shown version has and the live folder has lost.
pub fn restore(path: &Path, item: &Item) -> FsResult<()> {
    match &item.body {
        Body::Folder => make_folder(path, item.meta.mode),
        Body::Link(target) => make_link(path, target),
        Body::File(content) => {
            content.copy_to(&create(path, OFlags::empty(), item.meta.mode)?).map_err(errno)
        }
    }
}

/// Never with a set-id bit: the file may belong to a more privileged user than its writer.
fn set_mode(file: impl AsFd, mode: u32) -> FsResult<()> {
    fs::chmod(proc_path(&file), Mode::from_raw_mode(mode & 0o777))
}

pub fn set_owner(file: &File, uid: Option<u32>, gid: Option<u32>) -> FsResult<()> {
    let (uid, gid) = (uid.map(Uid::from_raw), gid.map(Gid::from_raw));
    fs::chownat(file, "", uid, gid, AtFlags::EMPTY_PATH)
}

/// All but the size.
pub fn set_attributes(file: &File, to: &Attributes) -> FsResult<()> {
    if to.uid.or(to.gid).is_some() {
        set_owner(file, to.uid, to.gid)?;
    }
    to.mode.into_iter().try_for_each(|mode| set_mode(file, mode))?;
    to.times
        .iter()
        .try_for_each(|times| fs::utimensat(CWD, proc_path(file), times, AtFlags::empty()))
}
