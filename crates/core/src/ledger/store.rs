//! Copies of approved skills, one folder for each digest.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    base::{Context, Result, files},
    model::Digest,
    skill::{Contents, Hashes, Tree, is_all_in_digest},
};

#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
    pub hashes: Hashes,
}

impl Store {
    pub fn new(dir: PathBuf, hashes: Hashes) -> Self {
        Self { dir, hashes }
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.0.to_string())
    }

    /// The copy and its listing, if it is there and still has its digest.
    pub fn get(&self, digest: Digest) -> Option<(PathBuf, Tree)> {
        let path = self.path(digest);
        let tree = Tree::read_with(&path, &self.hashes, &mut Contents::none())
            .ok()
            .filter(|tree| tree.digest() == digest)?;
        // The copy is served whole, so it may hold nothing that the digest overlooks.
        is_all_in_digest(&path).then_some((path, tree))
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
        let stored = tree.copy(source, &incoming).and_then(|()| tree.sync(&incoming));
        if stored.is_err() {
            return files::remove_tree(&incoming).and(stored);
        }
        let path = self.path(digest);
        files::remove_tree(&path)?;
        fs::rename(&incoming, &path).at("store", &path)?;
        files::sync(&self.dir)
    }
}
