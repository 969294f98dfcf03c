//! Empty folders that were made only to hold a mount. Sessions share them, so they are listed on
//! disk, and the last session to end removes them, those of a killed one too.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use skillrein_core::base::{Context, Result, files};

/// A list of paths, each ended by a NUL. Every session that needs them holds a shared lock on it.
pub struct Placeholders {
    list: PathBuf,
    file: File,
}

impl Placeholders {
    pub fn join(folder: &Path) -> Result<Self> {
        let list = folder.join("placeholders");
        let file = File::options().append(true).create(true).open(&list).at("open", &list)?;
        file.lock_shared().at("lock", &list)?;
        Ok(Self { list, file })
    }

    pub fn add(&self, dir: &Path) -> Result<()> {
        (&self.file)
            .write_all(&[dir.as_os_str().as_bytes(), b"\0"].concat())
            .at("write", &self.list)
    }

    /// Each before what is inside it, and only those that hold nothing but each other.
    pub fn empty(&self) -> Vec<PathBuf> {
        let bytes = fs::read(&self.list).unwrap_or_default();
        let listed = bytes.split(|byte| *byte == 0).map(|it| PathBuf::from(OsStr::from_bytes(it)));
        let mut listed = Vec::from_iter(listed.filter(|it| it.is_dir() && !it.is_symlink()));
        listed.sort();
        listed.dedup();
        let mut empty = Vec::new();
        for dir in listed.into_iter().rev() {
            if files::children(&dir).iter().all(|child| empty.contains(child)) {
                empty.insert(0, dir);
            }
        }
        empty
    }

    /// Has `remove` take each away, innermost first, unless another session needs them.
    pub fn leave<T>(&self, remove: impl Fn(&Path) -> Option<T>) -> Vec<T> {
        if self.file.unlock().is_err() || self.file.try_lock().is_err() {
            return Vec::new();
        }
        let removed = self.empty().iter().rev().filter_map(|dir| remove(dir)).collect();
        // A path that stays listed is only looked at once more.
        let _ = self.file.set_len(0).and_then(|()| self.file.unlock());
        removed
    }
}
