//! The files and folders that the session has created, and that nobody else has touched since.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use skillrein_core::{
    audit::{Workspace, disk},
    base::{files, stamp::Stamp},
    model::{Effect, Hash, Node},
};

/// Paths are absolute.
#[derive(Default)]
pub struct Created {
    left: HashMap<PathBuf, Left>,
    /// Of the person's files that the session has changed or deleted. They can come back, as from a
    /// stash or from /tmp.
    replaced_bytes: HashSet<Hash>,
    replaced_paths: HashSet<PathBuf>,
    /// Of those whose bytes could not be read.
    replaced_sizes: HashSet<u64>,
}

struct Left {
    node: Node,
    identity: Identity,
    /// The `Session::grants_key` that it was last written under.
    maker: Hash,
}

#[derive(PartialEq, Eq)]
enum Identity {
    /// Any write, rename or new link moves its ctime.
    File(Stamp),
    /// Its ctime moves with its entries, and its inode's number may be used again.
    Folder { inode: u64, born: Option<SystemTime> },
}

impl Identity {
    /// A file with a second name has none, since that name may be the person's.
    fn of(path: &Path) -> Option<Self> {
        let stat = disk::stat(path).ok()??;
        if !disk::kind(&stat).is_dir() {
            return (stat.st_nlink == 1).then(|| Self::File(Stamp::of(&stat)));
        }
        let meta = path.symlink_metadata().ok()?;
        Some(Self::Folder { inode: meta.ino(), born: meta.created().ok() })
    }
}

impl Created {
    /// Whether `path` is still what the session left there.
    pub fn has(&self, path: &Path) -> bool {
        self.left.get(path).is_some_and(|left| Identity::of(path).as_ref() == Some(&left.identity))
    }

    /// Whether it can hold nothing that is kept from commands with these grants.
    pub fn is_file_of(&self, path: &Path, maker: Hash) -> bool {
        self.left.get(path).is_some_and(|left| left.maker == maker)
            && path.is_file()
            && self.has(path)
    }

    /// Those that lie directly in `folder`.
    pub fn entries_of(&self, folder: &Path) -> Vec<PathBuf> {
        let listed = if self.left.is_empty() { Vec::new() } else { files::children(folder) };
        listed.into_iter().filter(|path| self.has(path)).collect()
    }

    /// Whether the effect, whose absolute path this is, changes nothing but the session's own work.
    /// What is in a folder that goes has effects of its own, but a folder's mode bears on all of it.
    pub fn is_changed_by(&self, path: &Path, effect: &Effect) -> bool {
        let stays_folder = effect.after.as_ref().is_some_and(Node::is_dir);
        self.was_left(path, effect)
            && if stays_folder { self.has_tree(path) } else { self.has(path) }
    }

    fn was_left(&self, path: &Path, effect: &Effect) -> bool {
        self.left.get(path).is_some_and(|left| effect.before.as_ref() == Some(&left.node))
    }

    fn has_tree(&self, path: &Path) -> bool {
        self.has(path)
            && (path.is_symlink() || files::children(path).iter().all(|it| self.has_tree(it)))
    }

    /// Comes before the effects are made, after which nothing could tell.
    pub fn forget_touched(&mut self, workspace: &Workspace, effects: &[Effect]) {
        for path in effects.iter().map(|effect| workspace.absolute(&effect.path)) {
            if !self.has(&path) {
                self.left.remove(&path);
            }
        }
    }

    /// Comes just after the effects were made. What may be a file of the person's is left out: all
    /// that arrives while one goes, and whatever has the bytes or the path of one that went or changed.
    pub fn record(&mut self, workspace: &Workspace, effects: &[Effect], maker: Hash) {
        let (own, theirs): (Vec<_>, Vec<_>) = effects
            .iter()
            .map(|effect| (workspace.absolute(&effect.path), effect))
            .partition(|(path, effect)| effect.before.is_none() || self.was_left(path, effect));
        let may_have_moved = theirs.iter().any(|(_, effect)| effect.after.is_none());
        let known = self.replaced_bytes.len() + self.replaced_sizes.len();
        for (path, effect) in theirs {
            self.left.remove(&path);
            if let Some(file @ Node::File { size: size @ 1.., .. }) = &effect.before {
                self.replaced_bytes.extend(file.content_hash());
                self.replaced_sizes.extend(file.is_unhashed().then_some(size));
                self.replaced_paths.insert(path);
            }
        }
        let is_new = |node: &Node| match node {
            Node::File { size, .. } => {
                !self.replaced_sizes.contains(size)
                    && node.content_hash().is_some_and(|it| !self.replaced_bytes.contains(&it))
            }
            _ => true,
        };
        if self.replaced_bytes.len() + self.replaced_sizes.len() > known {
            self.left.retain(|_, left| is_new(&left.node));
        }
        for (path, effect) in own {
            let is_free = !may_have_moved && !self.replaced_paths.contains(&path);
            match effect.after.clone().filter(|it| is_free && is_new(it)).zip(Identity::of(&path)) {
                Some((node, identity)) => self.left.insert(path, Left { node, identity, maker }),
                None => self.left.remove(&path),
            };
        }
    }
}
