//! The paths that were changed through the mount, and the files that are open for writing.

use std::{
    collections::BTreeSet,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::io::Errno;
use skillrein_core::model::SkillName;

use super::{
    FsResult, View, live,
    nodes::{Class, Role, State},
    place::{self, SkillPath},
    skills::Skill,
};
use crate::{
    queue::{DEBOUNCE, Need},
    stat::Meta,
};

/// A decision that does not show a writer's work must not pull it from under the writer. So a new
/// name stays until its skill has been left alone for this long.
const GRACE: Duration = Duration::from_secs(2);
/// After this long, an installation that was never marked complete stops holding up decisions.
const ABANDONED: Duration = Duration::from_secs(300);

pub struct Draft {
    /// The view's clock, and the time, at its last change.
    pub clock: u64,
    at: Instant,
}

pub struct Writer {
    pub ino: u64,
    file: Arc<File>,
    /// The view's clock at its last write.
    pub clock: Option<u64>,
}

impl View {
    /// Returns the new handle.
    pub(super) fn add_writer(&mut self, ino: u64, file: File, has_written: bool) -> u64 {
        let file = Arc::new(file);
        if let Some(Role::Draft(_, held)) = self.nodes.get_mut(ino).map(|node| &mut node.role) {
            *held = Arc::downgrade(&file);
        }
        let clock = has_written.then_some(self.clock);
        // The clock never repeats, and never reads 0, which is every reader's handle.
        self.clock += 1;
        self.writers.insert(self.clock, Writer { ino, file, clock });
        self.clock
    }

    pub fn write(&mut self, handle: u64, offset: u64, bytes: &[u8]) -> FsResult<()> {
        let writer = self.writers.get(&handle).ok_or(Errno::BADF)?;
        let written = writer.file.write_all_at(bytes, offset).map_err(live::errno);
        self.wrote(handle);
        written
    }

    pub fn file(&self, handle: u64) -> Option<Arc<File>> {
        self.writers.get(&handle).map(|writer| writer.file.clone())
    }

    pub fn release(&mut self, handle: u64) {
        self.writers.remove(&handle);
    }

    pub(super) fn wrote(&mut self, handle: u64) {
        let node = self.writers.get(&handle).and_then(|writer| self.nodes.get(writer.ino));
        if let Some(path) =
            node.filter(|node| node.state != State::Gone).map(|node| node.path.clone())
        {
            self.touch(&path);
        }
        self.writers.entry(handle).and_modify(|writer| writer.clock = Some(self.clock));
    }

    /// Notes that `path` has just been changed in the live folder.
    pub(super) fn touch(&mut self, path: &Path) {
        let Some(place) = SkillPath::of(path) else { return };
        let Some(skill) = self.skills.get_mut(&place.name) else { return };
        self.clock += 1;
        let draft = Draft { clock: self.clock, at: Instant::now() };
        skill.changed = Some((draft.clock, draft.at));
        let is_new = self.drafts.insert(path.to_owned(), draft).is_none();
        if is_new && self.nodes.find(path, Class::Vetted).is_some() {
            self.uncache(path);
        }
        self.queue.push(&place.name, Need::Check, DEBOUNCE);
    }

    /// As `touch`, where the name was made or removed.
    pub(super) fn touch_name(&mut self, path: &Path) {
        self.touch(path);
        self.relist(place::parent(path, self.plan.is_in_place()));
    }

    /// Where `path` is on the disk.
    pub(super) fn physical(&self, path: &Path) -> Option<PathBuf> {
        let place = SkillPath::of(path)?;
        Some(place::join(&self.skills.get(&place.name)?.folder, place.path))
    }

    pub(super) fn live_meta(&self, path: &Path) -> Option<Meta> {
        live::meta(&self.physical(path)?)
    }

    pub(super) fn has_drafts(&self, name: &SkillName) -> bool {
        place::tops(name).iter().any(|top| self.drafts_within(top).next().is_some())
    }

    fn drafts_within<'a>(
        &'a self,
        top: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Draft)> {
        self.drafts.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top))
    }

    /// After a decision, ends the drafts that the view no longer needs in order to find a name.
    /// Returns whether there were any.
    pub(super) fn settle_drafts(&mut self, name: &SkillName, is_withdrawn: bool) -> bool {
        let ([top, _], Some(skill)) = (place::tops(name), self.skills.get(name)) else {
            return false;
        };
        let kind = |meta: Option<Meta>| meta.map(|meta| meta.kind);
        let settled = self.drafts_within(&top).filter(|(path, draft)| {
            is_withdrawn
                || draft.clock <= skill.resolved
                    && kind(self.live_meta(path)) == kind(self.vetted(path).map(|item| item.meta))
        });
        let settled = Vec::from_iter(settled.map(|(path, _)| path.clone()));
        for path in &settled {
            self.drafts.remove(path);
        }
        !settled.is_empty()
    }

    pub fn expire_drafts(&mut self) {
        self.retries.retain(|_, retry| retry.at.elapsed() < 5 * GRACE);
        for (name, skill) in &mut self.skills {
            let is_abandoned = skill.changed.is_some_and(|(_, at)| at.elapsed() > ABANDONED);
            if is_abandoned && skill.install.take().is_some() {
                self.queue.push(name, Need::Check, Duration::ZERO);
            }
        }
        let open = self
            .writers
            .values()
            .filter_map(|writer| SkillPath::of(&self.nodes.get(writer.ino)?.path));
        let open = BTreeSet::from_iter(open.map(|place| place.name));
        let has_expired = |path: &Path, draft: &Draft, place: &SkillPath<'_>, skill: &Skill| {
            let is_left_alone = !open.contains(&place.name)
                && skill
                    .changed
                    .is_none_or(|(clock, at)| clock <= skill.tried && at.elapsed() > GRACE);
            match (place.in_inbox, self.vetted(path)) {
                (true, _) => is_left_alone && skill.install.is_none(),
                // Steady writing elsewhere must not keep a resolved file out of sight.
                (false, Some(_)) => draft.clock <= skill.tried && draft.at.elapsed() > GRACE,
                (false, None) => is_left_alone,
            }
        };
        let expired = self.drafts.iter().filter_map(|(path, draft)| {
            let place = SkillPath::of(path)?;
            let skill = self.skills.get(&place.name)?;
            has_expired(path, draft, &place, skill).then(|| (path.clone(), place.name))
        });
        let (paths, names): (Vec<_>, BTreeSet<_>) = expired.unzip();
        for path in &paths {
            self.drafts.remove(path);
        }
        for name in &names {
            self.refresh(name);
            self.relist(Path::new(place::INBOX));
        }
    }
}
