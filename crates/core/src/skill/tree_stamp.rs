//! Telling, without reading it, that nothing under a folder has changed.

use std::{
    ffi::OsStr,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, Path, PathBuf},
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
    base::{stamp::Stamp, walk::Walk},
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
pub struct TreeStamp {
    root: RawPath,
    /// Each followed by a NUL. Folders are among them, and so a new file shows too.
    paths: Vec<u8>,
    /// `None` if the stamps prove nothing: too young, incomplete, or leading elsewhere.
    stamps: Option<[u8; 32]>,
}

impl TreeStamp {
    /// Vouches for whatever is read from `root` after `start`.
    pub fn take(root: &Path, start: Timestamp) -> Self {
        let mut taken = Self { root: root.into(), ..Self::default() };
        let (mut stamps, mut is_sound) = (Vec::new(), true);
        let mut add = |path: &Path, stat: Stat| {
            record(&stat, &mut stamps);
            taken.paths.extend(path.as_os_str().as_bytes());
            taken.paths.push(0);
            // These are read through links, whose far end is not stamped.
            let is_followed = is_skill_md(path.as_os_str()) || path.starts_with(META_DIR);
            let goes_up = || {
                let target = root.join(path).read_link().unwrap_or_default();
                target.components().any(|name| name == Component::ParentDir)
            };
            let is_link = FileType::from_raw_mode(stat.st_mode).is_symlink();
            let leads_elsewhere = is_link && (is_followed || goes_up());
            Stamp::of(&stat).is_settled(start) && !leads_elsewhere
        };
        match open(root).and_then(rustix::fs::fstat) {
            Err(errno) => is_sound = errno == Errno::NOENT,
            Ok(stat) => {
                is_sound &= add(Path::new("."), stat);
                let (mut walk, mut seen) = (Walk::new(root), 1);
                while let Some(entry) = walk.next() {
                    seen += 1;
                    match entry
                        .ok()
                        .filter(|entry| seen <= 2 * MAX_FILES && entry.depth <= MAX_DEPTH)
                    {
                        Some(entry) => {
                            is_sound &= entry.stat().is_ok_and(|stat| add(&entry.path, stat))
                        }
                        None => {
                            is_sound = false;
                            walk.skip_contents();
                        }
                    }
                }
            }
        }
        Self { stamps: is_sound.then(|| Hash::of(stamps).0), ..taken }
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

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use super::*;

    #[test]
    fn a_stamp_as_young_as_the_reading_proves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let before = Timestamp::now();
        fs::write(dir.path().join("a"), "1").unwrap();
        assert!(!TreeStamp::take(dir.path(), before).holds());
        assert!(TreeStamp::take(dir.path(), before + Duration::from_secs(600)).holds());
    }

    #[test]
    fn an_absent_folder_is_stamped_until_it_appears() {
        let dir = tempfile::tempdir().unwrap();
        let stamp = TreeStamp::take(&dir.path().join("new"), Timestamp::now());
        assert!(stamp.holds());
        fs::create_dir(dir.path().join("new")).unwrap();
        assert!(!stamp.holds());
    }
}
