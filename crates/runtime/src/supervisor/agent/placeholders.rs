//! Empty folders that were made only to hold a mount. Sessions share them, so they are listed on
//! disk, and the last session to end removes them, those of a killed one too.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::{WorkspaceLock, disk},
    base::{Context, Result, files},
    model::Effect,
};

use super::housekeeping;
use crate::session::Session;

const WHAT: &str = "an empty folder to hold the view of the skills";

pub struct Placeholders {
    /// Their coming and going is logged.
    in_workspace: SharedList,
    elsewhere: SharedList,
}

impl Placeholders {
    pub fn join(session: &Session<'_>) -> Result<Self> {
        Ok(Self {
            in_workspace: SharedList::join(&session.workspace().state)?,
            elsewhere: SharedList::join(&session.boot.home.state)?,
        })
    }

    pub fn empty_in_workspace(&self) -> Vec<PathBuf> {
        self.in_workspace.empty()
    }

    /// Makes what is missing of these folders.
    pub fn make<'f>(
        &self,
        session: &mut Session<'_>,
        folders: impl Iterator<Item = &'f Path>,
    ) -> Result<()> {
        let (lock, mut made) = (session.lock_workspace()?, Vec::new());
        for folder in folders {
            let missing = Vec::from_iter(
                folder.ancestors().take_while(|above| above.symlink_metadata().is_err()),
            );
            made.extend(
                missing
                    .into_iter()
                    .rev()
                    .filter(|dir| fs::create_dir(dir).is_ok())
                    .map(Path::to_owned),
            );
        }
        self.adopt(session, made, &lock)
    }

    /// For folders that have just been made.
    pub fn adopt(
        &self,
        session: &mut Session<'_>,
        made: Vec<PathBuf>,
        lock: &WorkspaceLock,
    ) -> Result<()> {
        let mut effects = Vec::new();
        for dir in made {
            let Ok(inside) = dir.strip_prefix(&session.workspace().root) else {
                self.elsewhere.add(&dir)?;
                continue;
            };
            self.in_workspace.add(&dir)?;
            if let Ok(Some(seen)) = disk::observe(&dir) {
                effects.push(Effect::new(inside.into(), None, Some(seen.node)));
            }
        }
        housekeeping::record(session, WHAT, effects, lock)
    }

    pub fn leave(self, session: &mut Session<'_>) -> Result<()> {
        let (lock, root) = (session.lock_workspace()?, &session.workspace().root);
        self.elsewhere.leave(|dir| fs::remove_dir(dir).ok());
        let removed = self.in_workspace.leave(|dir| {
            let node = disk::observe(dir).ok()??.node;
            fs::remove_dir(dir).ok()?;
            Some(Effect::new(dir.strip_prefix(root).ok()?.into(), Some(node), None))
        });
        housekeeping::record(session, WHAT, removed, &lock)
    }
}

/// A list of paths, each ended by a NUL. Every session that needs them holds a shared lock on it.
struct SharedList {
    list: PathBuf,
    file: File,
}

impl SharedList {
    fn join(folder: &Path) -> Result<Self> {
        let list = folder.join("placeholders");
        let file = File::options().append(true).create(true).open(&list).at("open", &list)?;
        file.lock_shared().at("lock", &list)?;
        Ok(Self { list, file })
    }

    fn add(&self, dir: &Path) -> Result<()> {
        (&self.file)
            .write_all(&[dir.as_os_str().as_bytes(), b"\0"].concat())
            .at("write", &self.list)
    }

    /// Each before what is inside it, and only those that hold nothing but each other.
    fn empty(&self) -> Vec<PathBuf> {
        let bytes = fs::read(&self.list).unwrap_or_default();
        let listed =
            bytes.split(|byte| *byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let mut listed = Vec::from_iter(listed.filter(|path| path.is_dir() && !path.is_symlink()));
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
    fn leave<T>(&self, remove: impl Fn(&Path) -> Option<T>) -> Vec<T> {
        if self.file.unlock().is_err() || self.file.try_lock().is_err() {
            return Vec::new();
        }
        let removed = self.empty().iter().rev().filter_map(|dir| remove(dir)).collect();
        // A path that stays listed is only looked at once more.
        let _ = self.file.set_len(0).and_then(|()| self.file.unlock());
        removed
    }
}
