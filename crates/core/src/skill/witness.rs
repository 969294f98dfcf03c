//! Telling, without reading it, that nothing under a folder has changed.

use std::{
    ffi::OsStr,
    fs,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{
    is_skill_md,
    tree::{MAX_DEPTH, MAX_FILES, META_DIR},
};
use crate::{
    base::stamp::Stamp,
    model::{Hash, RawPath},
};

/// Appends a file's device and stamp.
pub(super) fn record(stat: &Stat, out: &mut Vec<u8>) {
    let Stamp { inode, size, mtime, ctime } = Stamp::of(stat);
    for field in [stat.st_dev.into(), inode.into(), size.into(), mtime, ctime] {
        out.extend(field.to_le_bytes());
    }
}

/// The stamps of all that is under a folder, or the fact that there is no such folder.
/// The default never holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Witness {
    root: RawPath,
    /// Each followed by a NUL. Folders are among them, and so a new file shows too.
    paths: Vec<u8>,
    /// `None` if the stamps prove nothing: too young, incomplete, or leading elsewhere.
    stamps: Option<[u8; 32]>,
}

impl Witness {
    /// Vouches for whatever is read from `root` after `start`.
    pub fn take(root: &Path, start: Timestamp) -> Self {
        let mut walk = Walk { root, start, paths: Vec::new(), stamps: Vec::new(), seen: 0 };
        let sound = match open(root) {
            Ok(dir) => walk.visit(&dir, Path::new("."), 0),
            Err(errno) => errno == Errno::NOENT,
        };
        Self {
            root: root.into(),
            paths: walk.paths,
            stamps: sound.then(|| Hash::of(walk.stamps).0),
        }
    }

    pub fn holds(&self) -> bool {
        let Some(expected) = self.stamps else { return false };
        let dir = match open(&self.root) {
            Ok(dir) => dir,
            Err(errno) => return errno == Errno::NOENT && self.paths.is_empty(),
        };
        let mut stamps = Vec::with_capacity(1024);
        let present = self.paths().all(|path| {
            let stat = rustix::fs::statat(&dir, path, AtFlags::SYMLINK_NOFOLLOW);
            stat.map(|stat| record(&stat, &mut stamps)).is_ok()
        });
        present && !stamps.is_empty() && Hash::of(stamps).0 == expected
    }

    /// The folders below the root that hold a SKILL.md, whether the digest covers them or not.
    pub fn nested_skills(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.paths().filter(|path| path.file_name().is_some_and(is_skill_md));
        let folders = files.filter_map(Path::parent).filter(|dir| !dir.as_os_str().is_empty());
        folders.map(Path::to_owned)
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.paths.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        paths.map(|path| Path::new(OsStr::from_bytes(path)))
    }
}

fn open(root: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

struct Walk<'a> {
    root: &'a Path,
    start: Timestamp,
    paths: Vec<u8>,
    stamps: Vec<u8>,
    seen: usize,
}

impl Walk<'_> {
    /// Stamps `path` and all below it, and says whether those stamps can be relied on.
    fn visit(&mut self, dir: &OwnedFd, path: &Path, depth: usize) -> bool {
        self.seen += 1;
        if self.seen > 2 * MAX_FILES || depth > MAX_DEPTH {
            return false;
        }
        let Ok(stat) = rustix::fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW) else {
            return false;
        };
        record(&stat, &mut self.stamps);
        self.paths.extend(path.as_os_str().as_bytes());
        self.paths.push(0);
        let mut sound = Stamp::of(&stat).is_settled(self.start);
        match FileType::from_raw_mode(stat.st_mode) {
            // These are read through links, whose far end is not stamped.
            FileType::Symlink => {
                sound &= !is_skill_md(path.as_os_str()) && !path.starts_with(META_DIR)
            }
            FileType::Directory => {
                let Ok(entries) = fs::read_dir(self.root.join(path)) else { return false };
                let base = if depth == 0 { Path::new("") } else { path };
                for entry in entries {
                    sound &=
                        entry.is_ok_and(|e| self.visit(dir, &base.join(e.file_name()), depth + 1));
                }
            }
            _ => {}
        }
        sound
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stamp_as_young_as_the_reading_proves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let before = Timestamp::now();
        fs::write(dir.path().join("a"), "1").unwrap();
        assert!(!Witness::take(dir.path(), before).holds());
        assert!(Witness::take(dir.path(), before + Duration::from_secs(600)).holds());
    }

    #[test]
    fn an_absent_folder_is_witnessed_until_it_appears() {
        let dir = tempfile::tempdir().unwrap();
        let witness = Witness::take(&dir.path().join("new"), Timestamp::now());
        assert!(witness.holds());
        fs::create_dir(dir.path().join("new")).unwrap();
        assert!(!witness.holds());
    }
}
