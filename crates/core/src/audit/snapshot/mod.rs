//! The state of a whole workspace. Each snapshot is also the next one's cache of hashes.

mod scan;

use std::{
    cmp::Ordering,
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    base::{Context, Result, stamp::Stamp},
    model::{Hash, Mode, Node},
};

const MAGIC: &[u8] = b"skillrein-snapshot-v1\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Item {
    name: Box<[u8]>,
    mode: u32,
    /// It has another owner or group than ours.
    foreign: bool,
    content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Content {
    File(Box<FileState>),
    Link(Box<[u8]>),
    /// Sorted by name.
    Dir(Vec<Item>, Listed),
    /// A folder that could not be listed.
    Closed,
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct FileState {
    stamp: Stamp,
    /// False if it was so new that another write could have left the stamp the same.
    settled: bool,
    sha256: Option<[u8; 32]>,
    staged: Option<[u8; 32]>,
}

/// A folder's stamp, if the same stamp is sure to mean the same names. It only spares listing
/// the folder again, so it makes no two snapshots differ.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
struct Listed(Option<Box<Stamp>>);

impl PartialEq for Listed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a snapshot can say of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Known {
    Is(Option<Node>),
    /// It lies outside the snapshot, or in a folder that could not be listed.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    root: Item,
}

impl Snapshot {
    pub fn take(root: &Path, cache: Option<&Self>) -> Result<Self> {
        let found = scan::read(root, cache.map(|snapshot| &snapshot.root));
        Ok(Self { root: found.at("read the workspace", root)? })
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(&self.root, MAGIC.to_vec()).map_err(io::Error::other)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self { root: postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()? })
    }

    /// `path` is relative to the workspace; an absolute one is outside it.
    pub fn get(&self, path: &Path) -> Known {
        self.find(path).map_or(Known::Unknown, |item| Known::Is(item.map(Item::node)))
    }

    /// A file's, or a folder's if it had not just changed.
    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.find(path)??.stamp()
    }

    /// The names in a folder that still has this `stamp`, each with whether it is a folder's.
    pub fn names_in(&self, folder: &Path, stamp: Stamp) -> Option<Vec<(&OsStr, bool)>> {
        let folder = self.find(folder)?.filter(|item| item.stamp() == Some(stamp))?;
        let is_folder = |item: &Item| matches!(item.content, Content::Dir(..) | Content::Closed);
        let children = folder.children().iter();
        Some(children.map(|item| (OsStr::from_bytes(&item.name), is_folder(item))).collect())
    }

    /// `None` if it cannot say.
    fn find(&self, path: &Path) -> Option<Option<&Item>> {
        if path.is_absolute() {
            return None;
        }
        let mut item = &self.root;
        for name in path.iter().filter(|name| *name != ".") {
            match item.child(name.as_bytes()) {
                Some(child) => item = child,
                None if item.content == Content::Closed => return None,
                None => return Some(None),
            }
        }
        Some(Some(item))
    }

    /// The paths at which `self` and `later` differ.
    pub fn changed(&self, later: &Self) -> Vec<PathBuf> {
        self.compare(later, Item::same_as)
    }

    /// The same, and those that may be another inode with the same contents.
    pub fn touched(&self, later: &Self) -> Vec<PathBuf> {
        self.compare(later, |old, new| {
            let is_known = !matches!(new.content, Content::Dir(_, Listed(None)));
            is_known && old.stamp() == new.stamp() && old.same_as(new)
        })
    }

    fn compare(&self, later: &Self, is_same: IsSame) -> Vec<PathBuf> {
        let mut found = Vec::new();
        compare(Some(&self.root), Some(&later.root), is_same, &mut PathBuf::new(), &mut found);
        found
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.select(|item| matches!(item.content, Content::File(_)))
    }

    pub fn symlinks(&self) -> Vec<PathBuf> {
        self.select(|item| matches!(item.content, Content::Link(_)))
    }

    /// The folders below the top that have a `.git`, or are bare repositories.
    pub fn repositories(&self) -> Vec<PathBuf> {
        self.select(|item| {
            let has = |name: &[u8]| item.child(name).is_some();
            has(b".git") || has(b"HEAD") && has(b"config") && *item.name != *b".git"
        })
    }

    /// Paths with another owner or group, parents first.
    pub fn foreign(&self) -> Vec<PathBuf> {
        self.select(|item| item.foreign)
    }

    /// The files with the same bytes as the one at `path`, itself included.
    pub fn copies_of(&self, path: &Path) -> Vec<PathBuf> {
        let hash = |item: &Item| match &item.content {
            Content::File(file) => file.sha256,
            _ => None,
        };
        let Some(wanted) = self.find(path).flatten().and_then(hash) else { return Vec::new() };
        self.select(|item| hash(item) == Some(wanted))
    }

    fn select(&self, wanted: impl Fn(&Item) -> bool + Copy) -> Vec<PathBuf> {
        fn walk(
            dir: &Item,
            path: &mut PathBuf,
            wanted: impl Fn(&Item) -> bool + Copy,
            found: &mut Vec<PathBuf>,
        ) {
            for item in
                dir.children().iter().filter(|item| wanted(item) || !item.children().is_empty())
            {
                path.push(OsStr::from_bytes(&item.name));
                found.extend(wanted(item).then(|| path.clone()));
                walk(item, path, wanted, found);
                path.pop();
            }
        }
        let mut found = Vec::new();
        walk(&self.root, &mut PathBuf::new(), wanted, &mut found);
        found
    }
}

impl Item {
    fn children(&self) -> &[Self] {
        match &self.content {
            Content::Dir(children, _) => children,
            _ => &[],
        }
    }

    fn child(&self, name: &[u8]) -> Option<&Self> {
        let children = self.children();
        children.get(children.binary_search_by(|child| (*child.name).cmp(name)).ok()?)
    }

    fn stamp(&self) -> Option<Stamp> {
        match &self.content {
            Content::File(file) => Some(file.stamp),
            Content::Dir(_, Listed(stamp)) => stamp.as_deref().copied(),
            _ => None,
        }
    }

    fn node(&self) -> Node {
        let mode = Mode::of(self.mode);
        match &self.content {
            Content::File(file) => {
                let (sha256, staged) = (file.sha256.map(Hash), file.staged.map(Hash).map(Box::new));
                Node::File { mode, size: file.stamp.size, sha256, sparse: None, staged }
            }
            Content::Link(to) => Node::Symlink { target: Path::new(OsStr::from_bytes(to)).into() },
            Content::Dir(..) | Content::Closed => Node::Dir { mode },
            Content::Special => Node::Special { mode },
        }
    }

    fn same_as(&self, other: &Self) -> bool {
        match (&self.content, &other.content) {
            (Content::File(a), Content::File(b)) if a.sha256.and(b.sha256).is_none() => {
                a.stamp == b.stamp
            }
            _ => self.node().agrees_with(&other.node()),
        }
    }
}

type IsSame = fn(&Item, &Item) -> bool;

fn compare(
    old: Option<&Item>,
    new: Option<&Item>,
    is_same: IsSame,
    path: &mut PathBuf,
    found: &mut Vec<PathBuf>,
) {
    if !old.zip(new).is_some_and(|(old, new)| is_same(old, new)) {
        found.push(if path.as_os_str().is_empty() { ".".into() } else { path.clone() });
    }
    if [old, new].iter().flatten().any(|item| item.content == Content::Closed) {
        return;
    }
    let mut olds = old.map(Item::children).unwrap_or_default().iter().peekable();
    let mut news = new.map(Item::children).unwrap_or_default().iter().peekable();
    loop {
        let order =
            olds.peek().zip(news.peek()).map_or(Ordering::Equal, |(a, b)| a.name.cmp(&b.name));
        let (old, new) = (olds.next_if(|_| order.is_le()), news.next_if(|_| order.is_ge()));
        let Some(either) = old.or(new) else { return };
        path.push(OsStr::from_bytes(&either.name));
        compare(old, new, is_same, path, found);
        path.pop();
    }
}
