//! Names, attributes and listings.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use rustix::io::Errno;
use skillrein_core::model::Hash;

use super::{
    Outcome, View,
    nodes::{Node, Role, State},
    place::{self, INBOX, Place, SKILLS},
};
use crate::{
    survey::{Kind, Meta},
    version::below,
    views::DISCOVER,
};

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub thread: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Attr {
    pub meta: Meta,
    /// What `stat` gives as the inode's number. It follows from the path, so that a file does not
    /// seem to have been replaced when its draft is resolved, nor after a new mount.
    pub number: u64,
    /// Whether the kernel may cache it until told otherwise.
    pub lasts: bool,
}

#[derive(Debug)]
pub struct Listed {
    pub name: OsString,
    pub kind: Kind,
    pub number: u64,
    /// Its place in the listing, which other names' coming and going does not move.
    pub cookie: u64,
}

fn number(path: &Path) -> u64 {
    let hash = Hash::of(path.as_os_str().as_encoded_bytes()).0;
    // Positive even where it is taken as signed, and clear of the cookies of `.` and `..`.
    (hash.first_chunk().copied().map_or(0, u64::from_le_bytes) >> 2) + 3
}

impl View {
    pub(super) fn node(&self, ino: u64) -> Outcome<&Node> {
        self.nodes.get(ino).ok_or(Errno::STALE)
    }

    pub(super) fn child(&self, parent: u64, name: &OsStr) -> Outcome<PathBuf> {
        let parent = Some(self.node(parent)?).filter(|it| it.state == State::Current);
        Ok(place::child(&parent.ok_or(Errno::NOENT)?.path, name, self.plan.is_in_place()))
    }

    pub(super) fn meta_at(&self, path: &Path) -> Option<Meta> {
        match path.to_str() {
            Some(INBOX) if self.plan.read_only => None,
            Some("" | SKILLS | INBOX) => Some(Meta { ctime: self.frame.mtime, ..self.frame }),
            _ if self.drafts.contains_key(path) => self.live_meta(path),
            _ => self.vetted(path).map(|item| item.meta),
        }
    }

    /// Returns the inode that this caller should have, and its attributes.
    pub fn lookup(&mut self, by: Caller, parent: u64, name: &OsStr) -> Outcome<(u64, Attr)> {
        let path = self.child(parent, name)?;
        self.prepare(&path);
        let retry = self.retries.get(&(by.thread, path.as_path().into())).map(|it| it.writes);
        let (is_draft, vetted) = (self.drafts.contains_key(&path), self.vetted(&path));
        let meta = self.meta_at(&path).ok_or(Errno::NOENT)?;
        let (role, meta) = match (retry, vetted) {
            _ if meta.kind == Kind::Folder => (Role::Folder(None), meta),
            (Some(false), Some(item)) if item.meta.kind == meta.kind => {
                (Role::Vetted(item.clone()), item.meta)
            }
            (None, Some(item)) if !is_draft => (Role::Vetted(item.clone()), meta),
            _ => (Role::Draft(meta.kind, Weak::new()), meta),
        };
        let lasts = !is_draft && retry != Some(true);
        Ok((self.nodes.remember(&path, role), Attr { meta, number: number(&path), lasts }))
    }

    pub fn forget(&mut self, ino: u64, lookups: u64) {
        self.nodes.forget(ino, lookups);
    }

    pub fn attr(&mut self, ino: u64) -> Outcome<Attr> {
        let path = self.node(ino)?.path.clone();
        self.prepare(&path);
        let node = self.node(ino)?;
        let is_there = node.state != State::Gone;
        let meta = match &node.role {
            Role::Vetted(item) => Some(item.meta),
            Role::Folder(_) => self.meta_at(&path).filter(|it| is_there && it.kind == Kind::Folder),
            Role::Draft(kind, file) => match file.upgrade() {
                Some(file) => file.metadata().ok().as_ref().and_then(Meta::of),
                // A file that only the shown version has is put back when it is written to.
                None => [self.live_meta(&path), self.meta_at(&path)]
                    .into_iter()
                    .flatten()
                    .find(|it| is_there && it.kind == *kind),
            },
        };
        let lasts = node.state == State::Current
            && !matches!(node.role, Role::Draft(..))
            && !self.drafts.contains_key(&*path);
        Ok(Attr { meta: meta.ok_or(Errno::NOENT)?, number: number(&path), lasts })
    }

    /// Ordered by cookie.
    pub fn list(&mut self, ino: u64) -> Outcome<Arc<[Listed]>> {
        let node =
            Some(self.node(ino)?).filter(|it| it.state == State::Current).ok_or(Errno::NOENT)?;
        let path = match &node.role {
            Role::Folder(Some(listing)) => return Ok(listing.clone()),
            Role::Folder(None) => node.path.clone(),
            _ => return Err(Errno::NOTDIR),
        };
        self.prepare(&path);
        let dots = [(".", &*path, 1), ("..", place::parent(&path, self.plan.is_in_place()), 2)];
        let mut listing = Vec::from(dots.map(|(name, path, cookie)| Listed {
            name: name.into(),
            kind: Kind::Folder,
            number: number(path),
            cookie,
        }));
        listing.extend(self.children(&path).into_iter().filter_map(|(path, kind)| {
            let number = number(&path);
            Some(Listed { name: path.file_name()?.to_owned(), kind, number, cookie: number })
        }));
        listing.sort_unstable_by_key(|it| it.cookie);
        let listing = Arc::<[Listed]>::from(listing);
        if let Some(node) = self.nodes.get_mut(ino) {
            node.role = Role::Folder(Some(listing.clone()));
        }
        Ok(listing)
    }

    pub(super) fn children(&self, folder: &Path) -> Vec<(PathBuf, Kind)> {
        let is_root = folder == place::root(self.plan.is_in_place());
        let mut paths =
            BTreeSet::from_iter((is_root && !self.plan.read_only).then(|| INBOX.into()));
        match folder.to_str() {
            Some("") => paths.extend([SKILLS.into()]),
            Some(SKILLS) => {
                let names =
                    self.shown().map(|(name, _)| name.as_str()).filter(|it| self.views.lists(it));
                paths.extend(names.chain([DISCOVER]).map(|name| folder.join(name)));
            }
            _ => {
                let inside = self.descendants(folder).into_iter();
                let children = inside.filter(|path| path.parent() == Some(folder));
                let kind = |path: PathBuf| self.meta_at(&path).map(|meta| (path, meta.kind));
                return children.filter_map(kind).collect();
            }
        }
        paths.into_iter().map(|path| (path, Kind::Folder)).collect()
    }

    /// Every path below `folder` that is resolved or is a draft.
    pub(super) fn descendants(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::from_iter(below(&self.drafts, folder).map(|it| it.0.to_owned()));
        if let Some(place) = Place::of(folder).filter(|it| !it.in_inbox)
            && let Some(version) = self.version(&place.name)
        {
            let [top, _] = place::tops(&place.name);
            paths.extend(version.below(place.path).map(|path| top.join(path)));
        }
        paths
    }
}
