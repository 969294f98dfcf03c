//! Looking up, listing and reading. Only `Role::Vetted` and the shown versions yield bytes.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use rustix::io::Errno;
use skillrein_core::model::{Hash, SkillName};

use super::{
    FsResult, Retry, Shared, View,
    nodes::{Node, Role, State},
    place::{self, INBOX, SKILLS, SkillPath},
    rules::stays_in_skill,
    skills::Skill,
};
use crate::{
    content::Content,
    queue::Need,
    stat::{Kind, Meta},
    version::{Body, below},
    views::DISCOVER,
};

/// How long a reader waits for the decision on a file that was just written through the mount,
/// before it gets the last resolved bytes.
const DECISION_TIMEOUT: Duration = Duration::from_secs(3);

/// A reader's way to the bytes.
pub enum Readable {
    Now,
    /// After a decision on all that was written by this reading of the view's clock.
    After(SkillName, u64),
}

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

impl Shared {
    pub fn await_decision(&self, name: &SkillName, clock: u64) {
        let view = self.view();
        let asked = view.clock;
        self.queue.push_first(name, Need::Check);
        // Under writing that has long been steady, one more try is all that is worth waiting for.
        let never_settles = |skill: &Skill| {
            skill.tried >= asked
                && skill.unsettled.is_some_and(|since| since.elapsed() > DECISION_TIMEOUT)
        };
        let is_pending = |view: &mut View| {
            view.skills
                .get(name)
                .is_some_and(|skill| skill.resolved < clock && !never_settles(skill))
        };
        drop(self.decided.wait_timeout_while(view, DECISION_TIMEOUT, is_pending));
    }
}

impl View {
    pub(super) fn node(&self, ino: u64) -> FsResult<&Node> {
        self.nodes.get(ino).ok_or(Errno::STALE)
    }

    fn current_node(&self, ino: u64) -> FsResult<&Node> {
        let node = self.node(ino)?;
        if node.state == State::Current { Ok(node) } else { Err(Errno::NOENT) }
    }

    pub(super) fn child(&self, parent: u64, name: &OsStr) -> FsResult<PathBuf> {
        Ok(place::child(&self.current_node(parent)?.path, name, self.plan.is_in_place()))
    }

    pub(super) fn meta_at(&self, path: &Path) -> Option<Meta> {
        match path.to_str() {
            Some(INBOX) if self.plan.read_only => None,
            Some("" | SKILLS | INBOX) => {
                Some(Meta { ctime: self.root_meta.mtime, ..self.root_meta })
            }
            _ if self.drafts.contains_key(path) => self.live_meta(path),
            _ => self.vetted(path).map(|item| item.meta),
        }
    }

    /// Returns the inode that this caller should have, and its attributes.
    pub fn lookup(&mut self, by: Caller, parent: u64, name: &OsStr) -> FsResult<(u64, Attr)> {
        let path = self.child(parent, name)?;
        self.prepare(&path);
        let retry = self.retries.get(&(by.thread, path.as_path().into())).map(|retry| retry.writes);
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

    pub fn attr(&mut self, ino: u64) -> FsResult<Attr> {
        let path = self.node(ino)?.path.clone();
        self.prepare(&path);
        let node = self.node(ino)?;
        let is_there = node.state != State::Gone;
        let meta = match &node.role {
            Role::Vetted(item) => Some(item.meta),
            Role::Folder(_) => {
                self.meta_at(&path).filter(|meta| is_there && meta.kind == Kind::Folder)
            }
            Role::Draft(kind, file) => match file.upgrade() {
                Some(file) => Meta::of_file(&file),
                // A file that only the shown version has is put back when it is written to.
                None => [self.live_meta(&path), self.meta_at(&path)]
                    .into_iter()
                    .flatten()
                    .find(|meta| is_there && meta.kind == *kind),
            },
        };
        let lasts = node.state == State::Current
            && !matches!(node.role, Role::Draft(..))
            && !self.drafts.contains_key(&*path);
        Ok(Attr { meta: meta.ok_or(Errno::NOENT)?, number: number(&path), lasts })
    }

    /// Ordered by cookie.
    pub fn list(&mut self, ino: u64) -> FsResult<Arc<[Listed]>> {
        let node = self.current_node(ino)?;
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
        listing.sort_unstable_by_key(|entry| entry.cookie);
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
                let names = self
                    .shown()
                    .map(|(name, _)| name.as_str())
                    .filter(|name| self.views.lists(name));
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
        let mut paths =
            BTreeSet::from_iter(below(&self.drafts, folder).map(|(path, _)| path.to_owned()));
        if let Some(place) = SkillPath::of(folder).filter(|place| !place.in_inbox)
            && let Some(version) = self.version(&place.name)
        {
            let [top, _] = place::tops(&place.name);
            paths.extend(version.below(place.path).map(|path| top.join(path)));
        }
        paths
    }

    /// Whether a reader of this inode should first let a decision catch up with a write.
    pub fn readable(&self, ino: u64) -> Readable {
        let pending = || {
            let path = &self.nodes.get(ino)?.path;
            let clock = self.drafts.get(&**path)?.clock;
            let place = SkillPath::of(path).filter(|place| !place.in_inbox)?;
            (self.skills.get(&place.name)?.resolved < clock)
                .then_some(Readable::After(place.name, clock))
        };
        pending().unwrap_or(Readable::Now)
    }

    /// Whether the kernel is trying this thread's `open` for the second and last time.
    pub fn is_retrying(&self, by: Caller, ino: u64) -> bool {
        let retry =
            self.nodes.get(ino).and_then(|node| self.retries.get(&(by.thread, node.path.clone())));
        retry.is_some_and(|retry| !retry.writes)
    }

    pub fn open_to_read(&mut self, by: Caller, ino: u64) -> FsResult<()> {
        let path = self.node(ino)?.path.clone();
        let is_last_try =
            self.retries.remove(&(by.thread, path.clone())).is_some_and(|retry| !retry.writes);
        let node = self.node(ino)?;
        let is_vetted = matches!(node.role, Role::Vetted(_));
        if is_vetted && node.state == State::Current {
            return Ok(());
        }

        self.prepare(&path);
        let is_resolved = self.vetted(&path).is_some_and(|item| item.meta.kind == Kind::File);
        match (is_vetted, is_last_try) {
            // It was current when it was looked up a moment ago.
            (true, true) if is_resolved => Ok(()),
            (_, false) if is_resolved || is_vetted && self.is_shown(&path) => {
                Err(self.retry(by, &path, false))
            }
            _ => Err(self.unresolved(&path)),
        }
    }

    pub(super) fn retry(&mut self, by: Caller, path: &Path, writes: bool) -> Errno {
        self.retries.insert((by.thread, path.into()), Retry { writes, at: Instant::now() });
        Errno::STALE
    }

    pub fn content(&self, ino: u64, handle: u64) -> FsResult<Arc<Content>> {
        let node = self.node(ino)?;
        if let Role::Vetted(item) = &node.role {
            let Body::File(content) = &item.body else { return Err(Errno::INVAL) };
            return Ok(content.clone());
        }
        // A file that is open for both. Old bytes in place of its own would only corrupt it.
        let place =
            SkillPath::of(&node.path).filter(|place| !place.in_inbox && node.state != State::Gone);
        let content = place.and_then(|place| {
            let (skill, writer) = (self.skills.get(&place.name)?, self.writers.get(&handle)?);
            let is_exact =
                |is_live| writer.clock.is_none_or(|clock| is_live && clock <= skill.resolved);
            skill
                .shown
                .as_ref()
                .filter(|shown| is_exact(shown.is_live))?
                .content(place.path)
                .cloned()
        });
        content.ok_or_else(|| self.unresolved(&node.path))
    }

    pub fn read_link(&self, ino: u64) -> FsResult<PathBuf> {
        let node =
            Some(self.node(ino)?).filter(|node| node.state != State::Gone).ok_or(Errno::NOENT)?;
        match (self.vetted(&node.path).map(|item| &item.body), SkillPath::of(&node.path)) {
            // A draft could turn a link that climbs half-way into one that leads out.
            (Some(Body::Link(target)), Some(place))
                if !self.has_drafts(&place.name) || stays_in_skill(place.path, target) =>
            {
                Ok(target.clone())
            }
            _ => Err(self.unresolved(&node.path)),
        }
    }

    /// Has the skill of an inode decided again, because its stored copy failed a read.
    pub fn recheck(&self, ino: u64) {
        if let Some(place) = self.nodes.get(ino).and_then(|node| SkillPath::of(&node.path)) {
            self.queue.push_first(&place.name, Need::Decide);
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        SkillPath::of(path)
            .is_some_and(|place| !place.in_inbox && self.version(&place.name).is_some())
    }

    fn unresolved(&self, path: &Path) -> Errno {
        if self.is_shown(path) && self.meta_at(path).is_some() {
            Errno::ACCESS
        } else {
            Errno::NOENT
        }
    }
}
