//! The parts of a staging layer that are no command's pending writes: files that were copied in
//! ahead, committed while commands ran on, or brought up to date with the workspace.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use skillrein_core::{base::stamp::Stamp, model::Node};

/// What the commands were last shown at a path. A write is a change from this, and conflicts if the
/// real path no longer holds it.
#[derive(Clone, Debug)]
pub struct Shown {
    pub node: Option<Node>,
    pub mtime: Option<i128>,
    /// The layer has its own entry there, so the lack of one is a deletion. Overlayfs leaves no
    /// whiteout in a folder that it believes to exist only in the layer.
    pub is_in_layer: bool,
}

/// Paths are relative to the layer.
#[derive(Clone, Debug, Default)]
pub struct Settled {
    /// By folder, then by name.
    shown: BTreeMap<PathBuf, BTreeMap<OsString, Shown>>,
    /// While a file of the layer has this stamp, it need not be read.
    stamps: HashMap<PathBuf, Stamp>,
    /// Pending writes that may have been made over another version than the one shown.
    uncertain: HashSet<PathBuf>,
    /// The paths shown since this was last taken.
    pub recent: HashSet<PathBuf>,
}

fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(Path::new("")), path.file_name().unwrap_or_default())
}

impl Settled {
    pub fn shown(&self, path: &Path) -> Option<&Shown> {
        let (folder, name) = split(path);
        self.shown.get(folder)?.get(name)
    }

    /// The names in `folder` that the layer itself should have.
    pub fn expected_in(&self, folder: &Path) -> impl Iterator<Item = &OsString> {
        let all = self.shown.get(folder).into_iter().flatten();
        all.filter(|(name, shown)| shown.is_in_layer && shown.node.is_some() && !name.is_empty())
            .map(|(name, _)| name)
    }

    pub fn is_unchanged(&self, path: &Path, stamp: Stamp) -> bool {
        self.stamps.get(path) == Some(&stamp)
    }

    pub fn show(&mut self, path: &Path, shown: Shown) {
        let (folder, name) = split(path);
        self.shown.entry(folder.to_owned()).or_default().insert(name.to_owned(), shown);
        self.recent.insert(path.to_owned());
        self.stamps.remove(path);
        self.uncertain.remove(path);
    }

    pub fn is_uncertain(&self, path: &Path) -> bool {
        self.uncertain.contains(path)
    }

    /// Until it is next shown.
    pub fn mark_uncertain(&mut self, path: &Path) {
        self.uncertain.insert(path.to_owned());
    }

    pub fn stamp(&mut self, path: &Path, stamp: Stamp) {
        self.stamps.insert(path.to_owned(), stamp);
    }

    /// The real file shows through there again.
    pub fn forget(&mut self, path: &Path) {
        let (folder, name) = split(path);
        self.shown.get_mut(folder).map(|names| names.remove(name));
        self.stamps.remove(path);
        self.uncertain.remove(path);
    }

    pub fn forget_beneath(&mut self, folder: &Path) {
        let later = self.shown.range(folder.to_owned()..).map(|(inner, _)| inner);
        for inner in Vec::from_iter(later.take_while(|inner| inner.starts_with(folder)).cloned()) {
            self.shown.remove(&inner);
        }
    }
}
