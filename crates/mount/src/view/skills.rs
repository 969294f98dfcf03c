//! Which skills the view has, and putting a decision into effect.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Instant, SystemTime},
};

use skillrein_core::model::{Digest, SkillName};

use super::{
    View,
    nodes::{Class, Role, State},
    place::{self, SKILLS, SkillPath},
};
use crate::{
    Views,
    decide::{SkillState, ViewUpdate},
    fuse::Stale,
    stat::Kind,
    version::{Item, Version},
    views::DISCOVER,
};

#[derive(Default)]
pub struct Skill {
    pub folder: PathBuf,
    pub shown: Option<Arc<Version>>,
    /// The view's clock when the last decision began, and the last that came to an end.
    pub tried: u64,
    pub resolved: u64,
    /// Since when every decision has found it changing.
    pub unsettled: Option<Instant>,
    /// The view's clock, and the time, at the last change through the mount.
    pub changed: Option<(u64, Instant)>,
    /// From its folder being made in the inbox until it is marked complete.
    pub install: Option<Install>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Install {
    New,
    Update,
}

impl Skill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }
}

impl View {
    pub fn count(&self) -> usize {
        self.skills.len()
    }

    pub fn names(&self) -> Vec<SkillName> {
        self.skills.keys().cloned().collect()
    }

    pub fn showing(&self, wanted: impl Fn(Digest) -> bool) -> Vec<SkillName> {
        let shown = self.shown().filter(|(_, version)| wanted(version.digest));
        shown.map(|(name, _)| name.clone()).collect()
    }

    /// The folders that stay skills while they have no SKILL.md, as when an editor saves it.
    pub fn known_folders(&self) -> HashSet<PathBuf> {
        let known = self
            .skills
            .iter()
            .filter(|(name, skill)| skill.shown.is_some() || self.has_drafts(name));
        known.map(|(_, skill)| skill.folder.clone()).collect()
    }

    /// Returns the skills that are new or have moved, and those that are gone.
    pub fn set_skills(
        &mut self,
        listing: BTreeMap<SkillName, PathBuf>,
    ) -> (Vec<SkillName>, Vec<SkillName>) {
        // One that is being written may have been made since the source was listed.
        let gone =
            self.skills.keys().filter(|name| !listing.contains_key(name) && !self.has_drafts(name));
        let gone = Vec::from_iter(gone.cloned());
        for name in &gone {
            if self.skills.remove(name).is_some_and(|skill| skill.shown.is_some()) {
                self.refresh(name);
                self.refresh_listing();
            }
        }
        let mut changed = Vec::new();
        for (name, folder) in listing {
            match self.skills.get_mut(&name) {
                Some(skill) if skill.folder == folder => continue,
                Some(skill) => skill.folder = folder,
                None => drop(self.skills.insert(name.clone(), Skill::new(folder))),
            }
            changed.push(name);
        }
        (changed, gone)
    }

    pub fn set_views(&mut self, views: Views) {
        if views != self.views {
            self.views = views;
            self.refresh_listing();
        }
    }

    pub fn state(&self, name: &SkillName) -> Option<SkillState> {
        let Skill { folder, shown, install, .. } = self.skills.get(name)?;
        Some(SkillState {
            name: name.clone(),
            folder: folder.clone(),
            clock: self.clock,
            shown: shown.clone(),
            is_arriving: install.is_some() && shown.is_none(),
        })
    }

    /// Returns false if the skill has gone or moved since the `state`.
    pub fn apply(&mut self, state: &SkillState, update: ViewUpdate) -> bool {
        let name = &state.name;
        let Some(skill) = self.skills.get_mut(name).filter(|skill| skill.folder == state.folder)
        else {
            return false;
        };
        skill.tried = state.clock;
        let describe = |skill: &Skill| skill.shown.as_ref().map(|shown| shown.description.clone());
        let (before, is_kept) = (describe(skill), matches!(update, ViewUpdate::Keep));
        match update {
            ViewUpdate::Retry => {
                skill.unsettled.get_or_insert_with(Instant::now);
                return true;
            }
            ViewUpdate::Keep => {}
            ViewUpdate::Show(version) => skill.shown = Some(version),
            ViewUpdate::Hide => skill.shown = None,
        }
        (skill.resolved, skill.unsettled) = (state.clock, None);
        let after = describe(skill);
        let has_settled = self.settle_drafts(name, before.is_some() && after.is_none());
        if has_settled || !is_kept {
            self.refresh(name);
        }
        if before != after {
            self.refresh_listing();
        }
        true
    }

    pub(super) fn shown(&self) -> impl Iterator<Item = (&SkillName, &Arc<Version>)> {
        self.skills.iter().filter_map(|(name, skill)| Some((name, skill.shown.as_ref()?)))
    }

    /// skill-discover gives way to a real skill of that name.
    pub(super) fn version(&self, name: &SkillName) -> Option<&Arc<Version>> {
        let shown = self.skills.get(name).and_then(|skill| skill.shown.as_ref());
        shown.or(self.discover.as_ref().filter(|_| name.as_str() == DISCOVER))
    }

    pub(super) fn is_generated(&self, name: &SkillName) -> bool {
        name.as_str() == DISCOVER && self.skills.get(name).is_none_or(|skill| skill.shown.is_none())
    }

    pub(super) fn vetted(&self, path: &Path) -> Option<&Item> {
        let place = SkillPath::of(path).filter(|place| !place.in_inbox)?;
        self.version(&place.name)?.get(place.path)
    }

    /// Writes skill-discover, if `path` needs it.
    pub(super) fn prepare(&mut self, path: &Path) {
        if self.discover.is_none() && path.iter().nth(1).is_some_and(|name| name == DISCOVER) {
            let shown =
                self.shown().map(|(name, version)| (name.as_str(), version.description.as_str()));
            let root = self.plan.discover_root.as_ref().map(|root| root.to_path_buf());
            let text =
                self.views.discover(&Vec::from_iter(shown), &root.unwrap_or(self.plan.skills()));
            self.discover = Some(Arc::new(Version::generated(text, self.root_meta)));
        }
    }

    /// After a change to which skills are listed, or to what is said of them.
    fn refresh_listing(&mut self) {
        self.root_meta.mtime = SystemTime::now();
        let folder = Path::new(SKILLS).join(DISCOVER);
        if self.discover.take().is_some()
            && let Some(ino) = self.nodes.find(&folder.join("SKILL.md"), Class::Vetted)
        {
            self.withdraw(ino, State::Outdated);
        }
        [Path::new(SKILLS), &folder].into_iter().for_each(|path| self.relist(path));
    }

    /// Takes back from the kernel whatever is no longer true of a skill.
    pub(super) fn refresh(&mut self, name: &SkillName) {
        let tops = place::tops(name);
        // Children first, since a name is taken back through its folder.
        for ino in tops.iter().flat_map(|top| self.nodes.within(top)).rev().collect::<Vec<_>>() {
            let Some(path) = self.nodes.get(ino).map(|node| node.path.clone()) else { continue };
            self.prepare(&path);
            let is_visible = self.version(name).is_some() || self.drafts.contains_key(&*path);
            let is_folder = self.meta_at(&path).is_some_and(|meta| meta.kind == Kind::Folder);
            let vetted = self.vetted(&path).cloned();
            match self.nodes.get_mut(ino).map(|node| &mut node.role) {
                Some(Role::Folder(_)) if is_folder => self.relist(&path),
                Some(Role::Vetted(item)) => match vetted.filter(|now| now == item) {
                    // The same bytes, but from the copy that was proved last.
                    Some(now) => *item = now,
                    None => self.withdraw(ino, State::Outdated),
                },
                Some(Role::Draft(..)) if is_visible => {}
                _ => self.withdraw(ino, State::Gone),
            }
        }
    }

    /// Forgets a folder's listing and attributes, here and in the kernel.
    pub(super) fn relist(&mut self, path: &Path) {
        let Some(ino) = self.nodes.find(path, Class::Folder) else { return };
        if let Some(node) = self.nodes.get_mut(ino) {
            node.role = Role::Folder(None);
        }
        let _ = self.stale.send(Stale::Folder(ino));
    }

    pub(super) fn withdraw(&mut self, ino: u64, state: State) {
        let Some(node) = self.nodes.get(ino) else { return };
        if node.role.class() == Class::Folder {
            let _ = self.stale.send(Stale::Folder(ino));
        }
        self.uncache(&node.path);
        self.nodes.retire(ino, state);
    }

    /// Makes the kernel ask again what `path` is.
    pub(super) fn uncache(&self, path: &Path) {
        let parent = self.nodes.find(place::parent(path, self.plan.is_in_place()), Class::Folder);
        if let Some((parent, name)) = parent.zip(path.file_name()) {
            let _ = self.stale.send(Stale::Entry(parent, name.to_owned()));
        }
    }
}
