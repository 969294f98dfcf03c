//! A mounted overlay, reached from outside the sandboxes that use it.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self as sys, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat},
    io::Errno,
};
use skillrein_core::{audit::disk, base::files};

use crate::{area::names_of, database::database_of, writers::holds_lock};

/// The root of a mount with no other mounts on it. Paths are relative to that.
pub(super) struct Overlay(pub OwnedFd);

impl Overlay {
    /// The folder that holds `path`, and its name there. No link is followed.
    pub fn locate<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = sys::openat2(&self.0, files::parent(path), flags, Mode::empty(), resolve)
            .map_err(|e| if e == Errno::LOOP { Errno::NOTDIR } else { e })?;
        Ok((dir, path.file_name().unwrap_or(".".as_ref())))
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        files::optional(
            self.locate(path)
                .and_then(|(dir, name)| Ok(sys::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?)),
        )
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        let (dir, name) = self.locate(path)?;
        disk::open_file(dir, name)
    }

    /// Sets a folder's mode, whatever it is now.
    pub fn set_mode(&self, folder: &Path, mode: u32) -> io::Result<()> {
        let (dir, name) = self.locate(folder)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = sys::openat(dir, name, flags, Mode::empty())?;
        Ok(sys::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::from(mode))?)
    }

    /// Fails with "not found" for a folder that the overlay still holds after the real one was removed.
    pub fn names_in(&self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        names_of(&self.open(folder)?)
    }

    /// Whether a command holds a lock on this file, or on the database that it belongs to.
    pub fn is_locked(&self, path: &Path) -> bool {
        let database = database_of(path);
        self.stat(database)
            .is_ok_and(|stat| stat.is_some_and(|stat| disk::kind(&stat) == FileType::RegularFile))
            && self.open(database).is_ok_and(|file| holds_lock(&file))
    }
}
