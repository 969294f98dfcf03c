//! Noticing that a file has changed, without reading it.

use std::{os::unix::fs::MetadataExt, path::Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// `None` if there is no such file.
pub fn of(path: &Path) -> Option<Stamp> {
    let it = path.metadata().ok()?;
    Some(Stamp { inode: it.ino(), size: it.size(), changed: (it.ctime(), it.ctime_nsec()) })
}
