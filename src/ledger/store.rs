//! Copies of approved skills, one folder for each digest.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    base::{Context, Result, files},
    model::Digest,
    skill::{EntryKind, Tree, is_outside_digest},
};

#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
}

impl Store {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.0.to_string())
    }

    /// The copy and its listing, if it is there and still has its digest.
    pub fn get(&self, digest: Digest) -> Option<(PathBuf, Tree)> {
        let path = self.path(digest);
        let tree = Tree::read(&path).ok().filter(|tree| tree.digest() == digest)?;
        // The copy is served whole, so it may hold nothing that the digest overlooks.
        is_clean(&path, Path::new("")).then_some((path, tree))
    }

    /// Stores `tree` durably, replacing a damaged copy. The caller holds the ledger's lock.
    pub fn put(&self, tree: &Tree, source: &Path) -> Result<()> {
        let digest = tree.digest();
        if self.get(digest).is_some() {
            return Ok(());
        }
        let incoming = self.dir.join("incoming");
        files::remove_tree(&incoming)?;
        files::private_dir(&incoming)?;
        let stored = tree.copy(source, &incoming).and_then(|()| sync_tree(tree, &incoming));
        if stored.is_err() {
            return files::remove_tree(&incoming).and(stored);
        }
        let path = self.path(digest);
        files::remove_tree(&path)?;
        fs::rename(&incoming, &path).at("store", &path)?;
        files::sync(&self.dir)
    }
}

fn sync_tree(tree: &Tree, root: &Path) -> Result<()> {
    let regular = tree.entries.iter().filter(|(_, e)| matches!(e.kind, EntryKind::File { .. }));
    let folders: BTreeSet<&Path> =
        tree.entries.keys().flat_map(|p| p.ancestors().skip(1)).collect();
    let mut paths = regular.map(|(path, _)| path.as_path()).chain(folders);
    paths.try_for_each(|path| files::sync(&root.join(path)))
}

fn is_clean(root: &Path, folder: &Path) -> bool {
    let clean = |entry: fs::DirEntry| {
        let path = folder.join(entry.file_name());
        !is_outside_digest(&path)
            && entry.file_type().is_ok_and(|kind| !kind.is_dir() || is_clean(root, &path))
    };
    fs::read_dir(root.join(folder)).is_ok_and(|mut entries| entries.all(|e| e.is_ok_and(clean)))
}
