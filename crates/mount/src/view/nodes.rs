//! The inodes that the kernel knows.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::Path,
    sync::{Arc, Weak},
};

use super::{Listed, place};
use crate::{stat::Kind, version::Item};

pub const ROOT: u64 = 1;

pub struct Node {
    pub path: Arc<Path>,
    pub role: Role,
    pub state: State,
    lookups: u64,
}

pub enum Role {
    /// It outlives versions, so that a working directory does. Its listing is kept until it changes.
    Folder(Option<Arc<[Listed]>>),
    /// A resolved file or link. Its bytes never change, so an open file keeps its version.
    Vetted(Item),
    /// A live file or link, for writers only.
    Draft(Kind, Weak<File>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Current,
    /// Its path now gives another inode.
    Outdated,
    /// It has no path any more.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Folder,
    Vetted,
    Draft,
}

impl Role {
    pub fn class(&self) -> Class {
        match self {
            Self::Folder(_) => Class::Folder,
            Self::Vetted(_) => Class::Vetted,
            Self::Draft(..) => Class::Draft,
        }
    }

    fn stands_for(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(_), Self::Folder(_)) => true,
            (Self::Vetted(one), Self::Vetted(other)) => one == other,
            (Self::Draft(one, _), Self::Draft(other, _)) => one == other,
            _ => false,
        }
    }
}

pub struct Nodes {
    all: HashMap<u64, Node>,
    current: BTreeMap<(Arc<Path>, Class), u64>,
    /// Numbers are never used twice.
    last: u64,
}

impl Nodes {
    pub fn new(root: &Path) -> Self {
        let mut nodes = Self { all: HashMap::new(), current: BTreeMap::new(), last: ROOT - 1 };
        nodes.remember(root, Role::Folder(None));
        nodes
    }

    pub fn get(&self, ino: u64) -> Option<&Node> {
        self.all.get(&ino)
    }

    pub fn get_mut(&mut self, ino: u64) -> Option<&mut Node> {
        self.all.get_mut(&ino)
    }

    pub fn find(&self, path: &Path, class: Class) -> Option<u64> {
        self.current.get(&(path.into(), class)).copied()
    }

    /// The current nodes at and below `path`.
    pub fn within(&self, path: &Path) -> Vec<u64> {
        let from = self.current.range((Arc::from(path), Class::Folder)..);
        from.take_while(|((below, _), _)| below.starts_with(path)).map(|(_, ino)| *ino).collect()
    }

    /// Counts one lookup of the node that plays `role` at `path`.
    pub fn remember(&mut self, path: &Path, role: Role) -> u64 {
        if let Some(ino) = self.find(path, role.class()) {
            match self.all.get_mut(&ino) {
                Some(node) if node.role.stands_for(&role) => {
                    node.lookups += 1;
                    return ino;
                }
                _ => self.retire(ino, State::Outdated),
            }
        }
        self.last += 1;
        let path = Arc::<Path>::from(path);
        self.current.insert((path.clone(), role.class()), self.last);
        self.all.insert(self.last, Node { path, role, state: State::Current, lookups: 1 });
        self.last
    }

    pub fn forget(&mut self, ino: u64, lookups: u64) {
        let Some(node) = self.all.get_mut(&ino).filter(|_| ino != ROOT) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.retire(ino, State::Gone);
            self.all.remove(&ino);
        }
    }

    pub fn retire(&mut self, ino: u64, state: State) {
        let Some(node) = self.all.get_mut(&ino) else { return };
        if std::mem::replace(&mut node.state, state) == State::Current {
            self.current.remove(&(node.path.clone(), node.role.class()));
        }
    }

    /// After `path` was removed or replaced.
    pub fn retire_within(&mut self, path: &Path) {
        for ino in self.within(path) {
            self.retire(ino, State::Gone);
        }
    }

    /// Follows the kernel, which moves the names that it knows. Returns the nodes that moved.
    pub fn rename(&mut self, from: &Path, to: &Path) -> Vec<u64> {
        self.retire_within(to);
        let moved = self.within(from);
        for ino in &moved {
            let Some(node) = self.all.get_mut(ino) else { continue };
            let class = node.role.class();
            self.current.remove(&(node.path.clone(), class));
            node.path = place::join(to, node.path.strip_prefix(from).unwrap_or(&node.path)).into();
            if class == Class::Vetted {
                // These bytes were resolved under another name.
                node.state = State::Outdated;
            } else {
                self.current.insert((node.path.clone(), class), *ino);
            }
        }
        moved
    }
}
