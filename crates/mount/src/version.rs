//! One resolved state of a skill: all that the mount shows of it. It never changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    path::{Path, PathBuf},
    sync::Arc,
};

use skillrein_core::{
    model::Digest,
    skill::{Entry, EntryKind, Frontmatter, Tree},
};

use super::{
    content::Content,
    stat::{Kind, Meta, StatTree},
};

/// Far more than any frontmatter needs.
const HEAD: u64 = 64 << 10;
/// The format's own limit, in characters.
const MOST_DESCRIPTION: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub meta: Meta,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Folder,
    File(Arc<Content>),
    Link(PathBuf),
}

#[derive(Debug)]
pub struct Version {
    pub digest: Digest,
    /// Whether the live folder held these bytes, or this is a fallback.
    pub is_live: bool,
    pub description: String,
    /// By path within the skill, whose own folder is the empty path.
    items: BTreeMap<PathBuf, Item>,
}

/// The live folder as a decision found it. A version takes its owners and modes from there, so
/// that a fallback is no more readable and no less writable than the files it stands in for.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub root: Meta,
    pub stats: &'a StatTree,
    pub tree: Option<&'a Tree>,
}

impl Version {
    /// Shows `tree`, whose files are under `copy`, and these further `folders`.
    pub fn new<'a, E>(
        tree: &'a Tree,
        copy: &Path,
        folders: impl Iterator<Item = &'a Path>,
        live: Live<'_>,
        mut content: impl FnMut(&Path, &Entry) -> Result<Arc<Content>, E>,
    ) -> Result<Self, E> {
        let parents = tree.entries.keys().flat_map(|path| path.ancestors().skip(1));
        let mut items = BTreeMap::new();
        for path in BTreeSet::from_iter(parents.chain(folders).chain([Path::new("")])) {
            let meta = live.stats.get(path).filter(|meta| meta.kind == Kind::Folder);
            let item = Item { meta: meta.unwrap_or(live.root), body: Body::Folder };
            items.insert(path.to_owned(), item);
        }
        let escaping = BTreeSet::from_iter(tree.escaping_links());
        for (path, entry) in
            tree.entries.iter().filter(|(path, _)| !escaping.contains(path.as_path()))
        {
            let body = match &entry.kind {
                EntryKind::File { .. } => Body::File(content(path, entry)?),
                EntryKind::Symlink { target } => Body::Link(target.clone()),
            };
            items.insert(path.clone(), Item { meta: live.meta(path, entry, copy), body });
        }
        let main = tree.skill_md().and_then(|path| tree.resolve(path)).map(|entry| entry.hash);
        let head = items.values().find_map(|item| match &item.body {
            Body::File(content) if Some(content.hash) == main => content.read(0, HEAD).ok(),
            _ => None,
        });
        let description = head.and_then(|head| Frontmatter::of_bytes(&head).description);
        Ok(Self {
            digest: tree.digest(),
            is_live: live.tree == Some(tree),
            description: description.unwrap_or_default().chars().take(MOST_DESCRIPTION).collect(),
            items,
        })
    }

    /// A skill of one SKILL.md that skillrein wrote.
    pub fn generated(text: String, folder: Meta) -> Self {
        let content = Content::generated(text.into_bytes());
        let digest = Digest(content.hash);
        // Writable modes let a write get as far as the error that explains it.
        let meta = Meta { kind: Kind::File, mode: 0o644, size: content.size, ..folder };
        let items = [
            (PathBuf::new(), Item { meta: folder, body: Body::Folder }),
            ("SKILL.md".into(), Item { meta, body: Body::File(Arc::new(content)) }),
        ];
        Self { digest, is_live: false, description: String::new(), items: items.into() }
    }

    pub fn get(&self, path: &Path) -> Option<&Item> {
        self.items.get(path)
    }

    pub fn content(&self, path: &Path) -> Option<&Arc<Content>> {
        match &self.get(path)?.body {
            Body::File(content) => Some(content),
            _ => None,
        }
    }

    /// All that is below `folder`, at any depth.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        below(&self.items, folder).map(|(path, _)| path)
    }
}

/// The entries of a map that are below `folder`, which paths' order keeps together.
pub fn below<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    folder: &'a Path,
) -> impl Iterator<Item = (&'a Path, &'a T)> {
    let after = map.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    after
        .map(|(path, value)| (path.as_path(), value))
        .take_while(move |(path, _)| path.starts_with(folder))
}

impl Live<'_> {
    fn meta(&self, path: &Path, entry: &Entry, copy: &Path) -> Meta {
        let (kind, executable) = match entry.kind {
            EntryKind::File { executable } => (Kind::File, executable),
            EntryKind::Symlink { .. } => (Kind::Link, true),
        };
        let live = self.stats.get(path).filter(|meta| meta.kind == kind);
        let is_same = self.tree.is_some_and(|tree| tree.entries.get(path) == Some(entry));
        let times = live.filter(|_| is_same).or_else(|| Meta::at(&copy.join(path)));
        let Meta { mtime, ctime, .. } = times.unwrap_or(self.root);
        let Meta { mode, uid, gid, .. } =
            live.unwrap_or(Meta { mode: self.root.mode & 0o666, ..self.root });
        let mode = match (executable, mode & 0o100 != 0) {
            (true, false) => mode | 0o100 | (mode & 0o044) >> 2,
            (false, true) => mode & 0o666,
            _ => mode,
        };
        Meta { kind, mode, uid, gid, size: entry.size, mtime, ctime }
    }
}
