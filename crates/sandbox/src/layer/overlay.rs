//! A mounted overlay, reached from outside the sandboxes that use it.

use std::{collections::BTreeSet, ffi::OsString, fs::File, io, os::fd::OwnedFd, path::Path};

use rustix::fs::{self as sys, FileType, OFlags, Stat};
use skillrein_core::{
    audit::disk,
    base::{
        files,
        nofollow::{PathAt, proc_path},
    },
};

use crate::{area::names_of, database::database_of, writers::holds_lock};

/// The root of a mount with no other mounts on it. Paths are relative to that.
pub(super) struct Overlay(pub OwnedFd);

impl Overlay {
    pub fn locate<'p>(&self, path: &'p Path) -> io::Result<PathAt<'p>> {
        PathAt::beneath(&self.0, path)
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        files::optional(self.locate(path).and_then(|at| at.stat()))
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.locate(path)?.open_file()
    }

    /// Sets a folder's mode even if it has that mode already, which watchers then hear of.
    pub fn set_mode(&self, folder: &Path, mode: u32) -> io::Result<()> {
        let handle = self.locate(folder)?.open_with(OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(sys::chmod(proc_path(&handle), mode.into())?)
    }

    /// Fails with "not found" for a folder that the overlay still holds after the real one was removed.
    pub fn names_in(&self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        names_of(self.open(folder)?)
    }

    /// Whether a command holds a lock on this file, or on the database that it belongs to.
    pub fn is_locked(&self, path: &Path) -> bool {
        let database = database_of(path);
        self.stat(database)
            .is_ok_and(|stat| stat.is_some_and(|stat| disk::kind(&stat) == FileType::RegularFile))
            && self.open(database).is_ok_and(|file| holds_lock(&file))
    }
}
