//! Finding and judging the skills that a harness would load, before its session starts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use skillrein_agents::{Folders, Found, Search};
use skillrein_core::{
    base::{Result, home::Home},
    ledger::Assessment,
    model::Profile,
    skill::SkillDir,
    trust::Reason,
};

use super::Habits;
use crate::session::{Bootstrap, Terms};

pub struct Survey {
    pub(super) boot: Bootstrap,
    pub(super) habits: Habits,
    pub(super) found: Vec<Candidate>,
}

pub(super) struct Candidate {
    /// Each path at which the harness would meet it.
    pub paths: Vec<PathBuf>,
    pub judged: Result<(SkillDir, Assessment)>,
}

impl Survey {
    /// `habits` is given the person's home folder and the workspace.
    pub fn take(terms: &Terms, habits: impl FnOnce(&Path, &Path) -> Habits) -> Result<Self> {
        let boot = Bootstrap::new(Home::from_env()?, terms, true)?;
        let mut habits = habits(&boot.home.user, &boot.workspace.root);
        // A folder of /tmp that holds the person's own files stays theirs.
        let used = [&boot.workspace.root, &boot.home.user, &boot.home.state];
        habits.temporary.retain(|(at, _)| !used.iter().any(|it| it.starts_with(at)));
        let mut search = Search::default();
        search.machine(&boot.cwd, &boot.workspace.root, &boot.home.user);
        let is_read = |it: &Found| {
            habits.agent.map_or(!it.agents.is_empty(), |agent| it.agents.contains(&agent))
        };
        let (mut own, roots) = (Search::default(), roots(&boot, &habits));
        for found in search.found.into_iter().filter(is_read) {
            own.add(found);
        }
        for folder in roots.keys().chain(&habits.plugins).filter(|it| it.is_dir()) {
            own.folder(folder)?;
        }

        let is_bundled = |path: &Path| habits.bundled.iter().any(|it| path.starts_with(it));
        let judge = |found: &Found| Candidate {
            paths: found
                .paths()
                .filter(|path| !is_foreign(path, &habits))
                .map(Path::to_owned)
                .collect(),
            judged: found.skill().and_then(|dir| Ok((dir.clone(), boot.assess(&dir)?))),
        };
        let found = own.found.par_iter().filter(|it| !is_bundled(&it.named)).map(judge).collect();
        Ok(Self { boot, habits, found })
    }

    /// The skills that nobody has approved or refused.
    pub fn unapproved(&self) -> Vec<&SkillDir> {
        let judged = self.found.iter().filter_map(|it| it.judged.as_ref().ok());
        let is_new = |it: &Assessment| {
            it.pinned().is_none() && it.refusal().is_some_and(|it| it.reason == Reason::NotApproved)
        };
        judged.filter(|(_, assessment)| is_new(assessment)).map(|(dir, _)| dir).collect()
    }

    pub fn may_admit_unapproved(&self) -> bool {
        self.boot.profile == Profile::Open
    }
}

/// A project's skill folders that this harness reads.
pub(super) fn project_roots(habits: &Habits) -> impl Iterator<Item = &Path> {
    let is_read = |agents: &[_]| habits.agent.is_none_or(|agent| agents.contains(&agent));
    // To all but OpenClaw, a plain `skills` is the project's own source.
    let usual = skillrein_agents::project_roots()
        .iter()
        .filter(move |(root, agents)| is_read(agents) && *root != "skills");
    let more = habits.roots.iter().map(PathBuf::as_path).filter(|root| root.is_relative());
    usual.map(|(root, _)| Path::new(root)).chain(more)
}

/// A link to the skill from another agent's folder.
fn is_foreign(path: &Path, habits: &Habits) -> bool {
    let lies_in = |root: &Path| path.ancestors().any(|up| up.ends_with(root));
    let mut others = skillrein_agents::project_roots()
        .iter()
        .map(|(root, _)| Path::new(root))
        .filter(|it| *it != Path::new("skills"));
    others.any(lies_in) && !project_roots(habits).any(lies_in)
}

/// Where the harness looks from the start, whether anything is there or not. Each comes with
/// whether the folder is the person's to make.
pub(super) fn roots(boot: &Bootstrap, habits: &Habits) -> BTreeMap<PathBuf, bool> {
    let (home, workspace) = (&boot.home.user, &boot.workspace.root);
    let projects = BTreeSet::from_iter(
        habits.projects.iter().chain([&boot.cwd]).flat_map(|it| it.ancestors()),
    );
    let in_projects = projects.into_iter().flat_map(|project| {
        project_roots(habits).map(move |root| (project.join(root), project.starts_with(workspace)))
    });
    let folders = Folders::new(home);
    let own =
        folders.skills().filter(|it| habits.agent.is_none_or(|agent| it.agents.contains(&agent)));
    let own =
        own.map(|it| it.dir).chain(habits.roots.iter().filter(|it| it.is_absolute()).cloned());
    in_projects.chain(own.map(|dir| (dir.clone(), !dir.starts_with("/etc")))).collect()
}
