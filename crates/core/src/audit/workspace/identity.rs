//! Telling a folder from another that has taken its path, and knowing it again at a new one.

use std::path::Path;

use rustix::fs::{self as sys, AtFlags, OFlags, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::{
    audit::disk,
    base::{
        Result, files,
        format::{self, Format, Stored},
        stamp::SECOND,
    },
    model::RawPath,
};

/// An inode's number is soon used again, so its time of birth goes with it. A device's number may
/// change when the machine restarts, so that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// Nanoseconds since 1970, or 0 where that is not kept.
    pub born: i128,
}

impl FileId {
    /// `None` on FUSE and its like, whose numbers do not last.
    pub fn of(path: &Path) -> Option<Self> {
        let file = sys::open(path, OFlags::PATH | OFlags::CLOEXEC, sys::Mode::empty()).ok()?;
        // In an overlay, a folder is born again when it is first written to.
        let (kind, is_local) = (sys::fstatfs(&file).ok()?.f_type, disk::is_local(&file));
        if !is_local && ![libc::NFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC].contains(&kind) {
            return None;
        }
        let stat =
            sys::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME).ok()?;
        let born = i128::from(stat.stx_btime.tv_sec) * SECOND + i128::from(stat.stx_btime.tv_nsec);
        let has_birth = is_local && stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Some(Self { inode: stat.stx_ino, born: if has_birth { born } else { 0 } })
    }

    /// Whether no other folder can come to have this id.
    pub fn is_unique(&self) -> bool {
        self.born != 0
    }
}

/// In a workspace's state folder: the folder that it is about.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    format: Format<Self>,
    /// Where the folder was last seen.
    pub root: RawPath,
    pub folder: Option<FileId>,
    /// The state folder's own. If that has changed, all was restored from a backup or copied to
    /// another disk, and only the path still means anything.
    state: Option<FileId>,
}

impl Stored for Marker {
    const NAME: &str = "workspace marker";
}

impl Marker {
    const FILE: &str = "folder.json";

    pub fn new(root: &Path, folder: Option<FileId>, state: &Path) -> Self {
        Self { format: Format::CURRENT, root: root.into(), folder, state: FileId::of(state) }
    }

    /// A damaged one is as good as none.
    pub fn load(state: &Path) -> Result<Option<Self>> {
        match format::load_json(&state.join(Self::FILE)) {
            Err(error) if !error.is_newer => Ok(None),
            marker => marker,
        }
    }

    pub fn save(&self, state: &Path) -> Result<()> {
        files::save_json(&state.join(Self::FILE), self)
    }

    /// Whether it is about the folder `root`, which has this `id`.
    pub fn is_about(&self, root: &Path, id: Option<FileId>, state: &Path) -> bool {
        let is_same_path = *self.root == *root;
        match self.folder.zip(id) {
            None => is_same_path,
            Some((then, now)) if then != now => is_same_path && self.state != FileId::of(state),
            // A snapshot of a file system, or a second mount of it, has the same ids.
            Some((_, now)) => is_same_path || now.is_unique() && !self.is_in_place(),
        }
    }

    /// Whether the folder is still where it was last seen.
    pub fn is_in_place(&self) -> bool {
        self.root.is_dir() && FileId::of(&self.root) == self.folder
    }
}
