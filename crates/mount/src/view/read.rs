//! Opening and reading. Only `Role::Vetted` and the shown versions yield bytes.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use rustix::io::Errno;
use skillrein_core::model::SkillName;

use super::{
    Caller, Outcome, Retry, Shared, View,
    nodes::{Role, State},
    place::Place,
    skills::Skill,
};
use crate::{content::Content, links, queue::Need, survey::Kind, version::Body};

/// How long a reader waits for the decision on a file that was just written through the mount,
/// before it gets the last resolved bytes.
const PATIENCE: Duration = Duration::from_secs(3);

/// A reader's way to the bytes.
pub enum Readable {
    Now,
    /// After a decision on all that was written by this reading of the view's clock.
    After(SkillName, u64),
}

impl Shared {
    pub fn await_decision(&self, name: &SkillName, clock: u64) {
        let view = self.view();
        let asked = view.clock;
        self.queue.push_first(name, Need::Check);
        // Under writing that has long been steady, one more try is all that is worth waiting for.
        let is_hopeless = |it: &Skill| {
            it.tried >= asked && it.unsettled.is_some_and(|since| since.elapsed() > PATIENCE)
        };
        let is_pending = |view: &mut View| {
            view.skills.get(name).is_some_and(|it| it.resolved < clock && !is_hopeless(it))
        };
        drop(
            self.decided
                .wait_timeout_while(view, PATIENCE, is_pending)
                .unwrap_or_else(PoisonError::into_inner),
        );
    }
}

impl View {
    /// Whether a reader of this inode should first let a decision catch up with a write.
    pub fn readable(&self, ino: u64) -> Readable {
        let pending = || {
            let path = &self.nodes.get(ino)?.path;
            let clock = self.drafts.get(&**path)?.clock;
            let place = Place::of(path).filter(|it| !it.in_inbox)?;
            (self.skills.get(&place.name)?.resolved < clock)
                .then_some(Readable::After(place.name, clock))
        };
        pending().unwrap_or(Readable::Now)
    }

    /// Whether the kernel is trying this thread's `open` for the second and last time.
    pub fn is_retrying(&self, by: Caller, ino: u64) -> bool {
        let retry =
            self.nodes.get(ino).and_then(|it| self.retries.get(&(by.thread, it.path.clone())));
        retry.is_some_and(|it| !it.writes)
    }

    pub fn open_to_read(&mut self, by: Caller, ino: u64) -> Outcome<()> {
        let path = self.node(ino)?.path.clone();
        let is_last_try =
            self.retries.remove(&(by.thread, path.clone())).is_some_and(|it| !it.writes);
        let node = self.node(ino)?;
        let is_vetted = matches!(node.role, Role::Vetted(_));
        if is_vetted && node.state == State::Current {
            return Ok(());
        }

        self.prepare(&path);
        let is_resolved = self.vetted(&path).is_some_and(|it| it.meta.kind == Kind::File);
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

    pub fn content(&self, ino: u64, handle: u64) -> Outcome<Arc<Content>> {
        let node = self.node(ino)?;
        if let Role::Vetted(item) = &node.role {
            return if let Body::File(it) = &item.body {
                Ok(it.clone())
            } else {
                Err(Errno::INVAL)
            };
        }
        // A file that is open for both. Old bytes in place of its own would only corrupt it.
        let place = Place::of(&node.path).filter(|it| !it.in_inbox && node.state != State::Gone);
        let content = place.and_then(|place| {
            let (skill, writer) = (self.skills.get(&place.name)?, self.writers.get(&handle)?);
            let is_exact = |is_live| writer.clock.is_none_or(|it| is_live && it <= skill.resolved);
            skill.shown.as_ref().filter(|it| is_exact(it.is_live))?.content(place.path).cloned()
        });
        content.ok_or_else(|| self.unresolved(&node.path))
    }

    pub fn read_link(&self, ino: u64) -> Outcome<PathBuf> {
        let node =
            Some(self.node(ino)?).filter(|it| it.state != State::Gone).ok_or(Errno::NOENT)?;
        match (self.vetted(&node.path).map(|it| &it.body), Place::of(&node.path)) {
            // A draft could turn a link that climbs half-way into one that leads out.
            (Some(Body::Link(target)), Some(place))
                if !self.has_drafts(&place.name) || links::is_plain(place.path, target) =>
            {
                Ok(target.clone())
            }
            _ => Err(self.unresolved(&node.path)),
        }
    }

    /// Has the skill of an inode decided again, because its stored copy failed a read.
    pub fn doubt(&self, ino: u64) {
        if let Some(place) = self.nodes.get(ino).and_then(|node| Place::of(&node.path)) {
            self.queue.push_first(&place.name, Need::Decide);
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        Place::of(path).is_some_and(|it| !it.in_inbox && self.version(&it.name).is_some())
    }

    fn unresolved(&self, path: &Path) -> Errno {
        if self.is_shown(path) && self.meta_at(path).is_some() {
            Errno::ACCESS
        } else {
            Errno::NOENT
        }
    }
}
