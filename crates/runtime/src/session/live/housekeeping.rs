//! Changes to the workspace that are nobody's request: the view's empty folders, and the files
//! that a harness keeps there. They are logged, so that the log still matches.

use std::{
    fs,
    path::{Path, PathBuf},
};

use skillrein_agents::{Folders, Search};
use skillrein_core::{
    audit::{Event, Replay, WorkspaceLock, disk},
    base::{Result, home::resolve},
    gate::Grant,
    model::Effect,
};
use skillrein_sandbox::Cover;

use super::{Live, shelves::shelf_of, survey::project_roots};
use crate::session::settle;

const PLACEHOLDER: &str = "an empty folder to hold the view of the skills";

impl Live<'_, '_> {
    pub(super) fn make_placeholders(&mut self) -> Result<()> {
        let lock = settle(&self.session.boot.home, self.session.workspace())?;
        let mut made = Vec::new();
        for at in self.shelves.all.iter().filter(|(_, shelf)| shelf.is_kept).map(|(at, _)| at) {
            let missing =
                Vec::from_iter(at.ancestors().take_while(|up| up.symlink_metadata().is_err()));
            made.extend(
                missing
                    .into_iter()
                    .rev()
                    .filter(|it| fs::create_dir(it).is_ok())
                    .map(Path::to_owned),
            );
        }
        self.adopt_placeholders(made, &lock)
    }

    fn adopt_placeholders(&mut self, made: Vec<PathBuf>, lock: &WorkspaceLock) -> Result<()> {
        let root = &self.session.workspace().root;
        let creation = |dir: &PathBuf| {
            let node = disk::observe(dir).ok()??.node;
            Some(Effect::new(dir.strip_prefix(root).ok()?.into(), None, Some(node)))
        };
        let effects = made.iter().filter_map(creation).collect();
        let (inside, outside) = &self.placeholders;
        made.iter()
            .try_for_each(|dir| if dir.starts_with(root) { inside } else { outside }.add(dir))?;
        self.record(PLACEHOLDER, effects, lock)
    }

    /// Makes sure of the view, with these `folders` of skills added to it as empty.
    pub(super) fn check_view(&mut self, folders: Vec<PathBuf>) -> Result<()> {
        let (boot, mut new) = (self.session.boot, Vec::new());
        for folder in folders.into_iter().filter(|it| it.is_dir()) {
            let at = resolve(&folder);
            // A link back to the workspace would hide all of it; the skills in it are found one by one.
            if !boot.workspace.root.starts_with(&at)
                && !boot.home.user.starts_with(&at)
                && self.shelves.add(&folder, false)
            {
                new.push(Cover { from: None, at: at.into(), is_kept: false });
            }
        }
        let Some(restored) = self.enclosure.as_ref().map(|it| it.cover(&new)).transpose()? else {
            return Ok(());
        };
        if !new.is_empty() || !restored.lost.is_empty() {
            self.yard.discard_spare();
        }
        restored
            .lost
            .into_iter()
            .try_for_each(|path| self.session.books.log.note(Event::ViewRestored { path }))?;
        if restored.made.is_empty() {
            return Ok(());
        }
        let lock = settle(&boot.home, self.session.workspace())?;
        self.adopt_placeholders(restored.made.into_iter().map(|it| it.0).collect(), &lock)
    }

    /// The skill folders that a harness would come upon by working at `path`.
    pub(super) fn roots_above(&self, path: &Path) -> Vec<PathBuf> {
        path.ancestors()
            .flat_map(|up| project_roots(self.habits).map(move |root| up.join(root)))
            .collect()
    }

    /// The skill folders of plugins, which the harness may have installed or updated meanwhile.
    pub(super) fn plugin_roots(&self) -> Vec<PathBuf> {
        let (boot, mut search) = (self.session.boot, Search::default());
        let (extras, _) = Folders::new(&boot.home.user).extras(&boot.workspace.root);
        for root in extras
            .iter()
            .filter(|it| self.habits.agent.is_some_and(|agent| it.agents.contains(&agent)))
        {
            // One that is missing holds no skill.
            let _ = search.folder(&root.dir);
        }
        search
            .found
            .iter()
            .flat_map(|found| found.paths().map(|path| shelf_of(path).to_owned()))
            .collect()
    }

    pub(super) fn tidy_workspace(&mut self) -> Result<()> {
        self.enclosure = None;
        let (home, workspace) = (&self.session.boot.home, self.session.workspace());
        let lock = settle(home, workspace)?;
        let removal = |dir: &Path| {
            let node = disk::observe(dir).ok()??.node;
            fs::remove_dir(dir).ok()?;
            Some(Effect::new(dir.strip_prefix(&workspace.root).ok()?.into(), Some(node), None))
        };
        self.placeholders.1.leave(|dir| fs::remove_dir(dir).ok());
        let removed = self.placeholders.0.leave(removal);
        self.record(PLACEHOLDER, removed, &lock)?;

        let projects = Vec::from_iter(
            self.session
                .boot
                .cwd
                .ancestors()
                .filter_map(|it| it.strip_prefix(&workspace.root).ok()),
        );
        let own = Vec::from_iter(
            projects.iter().flat_map(|dir| self.habits.own_files.iter().map(|it| dir.join(it))),
        );
        if !own.iter().any(|path| workspace.root.join(path).exists()) {
            return Ok(());
        }
        self.session.books.log.seal()?;
        let mut effects =
            Replay::of(home, workspace, self.session.books.log.id())?.differences()?;
        let leads_to =
            |it: &Effect, own: &PathBuf| it.before.is_none() && own.starts_with(&it.path);
        effects.retain(|effect| {
            own.iter().any(|own| effect.path.starts_with(own) || leads_to(effect, own))
        });
        self.record("the harness's own files", effects, &lock)
    }

    fn record(&mut self, what: &str, effects: Vec<Effect>, lock: &WorkspaceLock) -> Result<()> {
        if effects.is_empty() {
            return Ok(());
        }
        let (workspace, log) = (self.session.workspace(), &mut self.session.books.log);
        let number = workspace.next_commit(lock, log.id())?;
        Grant::for_housekeeping(log, what, effects)?.executed(log, Some(number))?;
        log.seal()
    }
}
