//! Finding a session's skills before it starts: those that a person names, or all that an agent
//! would load.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use skillrein_agents::{Agent, Folders, Found, Search};
use skillrein_core::{
    base::{Error, Result},
    ledger::Ledger,
    skill::SkillDir,
};
use skillrein_runtime::{Bootstrap, Discovery, FoundSkill, HarnessLayout, skill_folder_of};

/// Where an agent looks for skills.
#[derive(Default)]
pub struct SkillSearch {
    /// Whose skill folders count; with none, every agent's.
    pub agent: Option<Agent>,
    /// More folders that it treats as projects, and more that it searches for skills.
    pub projects: Vec<PathBuf>,
    pub plugins: Vec<PathBuf>,
    /// More skill folders, relative to each project or absolute.
    pub roots: Vec<PathBuf>,
    /// A folder that it fills with files of its own, so none is made for the view's sake.
    pub never_made: Option<&'static str>,
}

impl SkillSearch {
    /// Finds the skills, and has admission judge each.
    pub fn discover(&self, boot: &Bootstrap, mut layout: HarnessLayout) -> Result<Discovery> {
        let (home, workspace) = (boot.home.user.clone(), boot.workspace.root.clone());
        // A folder of /tmp that holds the person's own files stays theirs.
        let used = [&workspace, &home, &boot.home.state];
        layout.temporary.retain(|(at, _)| !used.iter().any(|folder| folder.starts_with(at)));

        let (mut everyones, mut own) = (Search::default(), Search::default());
        everyones.machine(&boot.cwd, &workspace, &home);
        for found in everyones.found {
            if !found.agents.is_empty() && self.is_among(&found.agents) {
                own.add(found);
            }
        }
        let roots = self.all_roots(boot);
        for folder in roots.keys().chain(&self.plugins).filter(|folder| folder.is_dir()) {
            own.folder(folder)?;
        }
        own.found
            .retain(|found| !layout.bundled.iter().any(|bundled| found.named.starts_with(bundled)));
        let judge = |found: &Found| FoundSkill {
            paths: found
                .paths()
                .filter(|path| !self.is_anothers(path))
                .map(Path::to_owned)
                .collect(),
            candidate: found.skill().and_then(|dir| boot.assess(dir)),
        };
        let agent = self.agent;
        Ok(Discovery {
            found: own.found.par_iter().map(judge).collect(),
            admits_unapproved: false,
            roots,
            project_roots: self.project_roots().map(Path::to_owned).collect(),
            plugin_roots: Box::new(move || {
                agent.map(|agent| plugin_roots(agent, &home, &workspace)).unwrap_or_default()
            }),
            layout,
        })
    }

    fn is_among<'r>(&self, readers: impl IntoIterator<Item = &'r Agent>) -> bool {
        self.agent.is_none_or(|agent| readers.into_iter().any(|reader| *reader == agent))
    }

    /// A project's skill folders that this agent reads.
    fn project_roots(&self) -> impl Iterator<Item = &Path> {
        let usual = hidden_project_roots()
            .filter(|(_, readers)| self.is_among(*readers))
            .map(|(root, _)| root);
        usual.chain(self.roots.iter().map(PathBuf::as_path).filter(|root| root.is_relative()))
    }

    /// A link to the skill from another agent's folder.
    fn is_anothers(&self, path: &Path) -> bool {
        let lies_in = |root: &Path| path.ancestors().any(|folder| folder.ends_with(root));
        hidden_project_roots().any(|(root, _)| lies_in(root)) && !self.project_roots().any(lies_in)
    }

    /// Where it looks from the start, whether anything is there or not. Each comes with whether to
    /// make the folder.
    fn all_roots(&self, boot: &Bootstrap) -> BTreeMap<PathBuf, bool> {
        let mut roots = BTreeMap::new();
        let mut add = |root: PathBuf, is_persons: bool| {
            let is_left_to_agent =
                |name| root.ancestors().any(|folder| folder.ends_with(name) && !folder.exists());
            let is_made = is_persons
                && self.agent.is_some()
                && !self.never_made.is_some_and(is_left_to_agent);
            roots.insert(root, is_made);
        };
        for project in BTreeSet::from_iter(
            self.projects.iter().chain([&boot.cwd]).flat_map(|start| start.ancestors()),
        ) {
            for root in self.project_roots() {
                add(project.join(root), project.starts_with(&boot.workspace.root));
            }
        }
        let folders = Folders::new(&boot.home.user);
        let own = folders.skills().filter(|root| self.is_among(root.agents)).map(|root| root.dir);
        for root in own.chain(self.roots.iter().filter(|root| root.is_absolute()).cloned()) {
            let is_persons = !root.starts_with("/etc");
            add(root, is_persons);
        }
        roots
    }
}

/// To all but OpenClaw, a plain `skills` is the project's own source.
fn hidden_project_roots<'r>() -> impl Iterator<Item = (&'r Path, &'r Vec<Agent>)> {
    let all = skillrein_agents::project_roots().iter();
    all.filter(|(root, _)| *root != "skills").map(|(root, readers)| (Path::new(root), readers))
}

fn plugin_roots(agent: Agent, home: &Path, workspace: &Path) -> Vec<PathBuf> {
    let (mut search, (extras, _)) = (Search::default(), Folders::new(home).extras(workspace));
    for root in extras.iter().filter(|root| root.agents.contains(&agent)) {
        // One that is missing holds no skill.
        let _ = search.folder(&root.dir);
    }
    search
        .found
        .iter()
        .flat_map(Found::paths)
        .map(|path| skill_folder_of(path).to_owned())
        .collect()
}

/// Finds the folder for each `--skill`.
pub fn locate(named: &[PathBuf], boot: &Bootstrap) -> Result<Vec<SkillDir>> {
    let mut found: Vec<SkillDir> = Vec::new();
    for argument in named {
        let copies = match SkillDir::open(argument) {
            Ok(skill) => vec![skill],
            Err(error) => by_name(argument, boot)?.ok_or(error)?,
        };
        for skill in copies {
            if !found.iter().any(|known| known.path == skill.path) {
                found.push(skill);
            }
        }
    }
    Ok(found)
}

/// Looks where agents do and then, failing that, wherever the name was approved. Every copy is
/// loaded, so that the command finds the approved bytes whichever it names.
fn by_name(argument: &Path, boot: &Bootstrap) -> Result<Option<Vec<SkillDir>>> {
    let Some(name) = argument.to_str().and_then(|text| text.parse().ok()) else { return Ok(None) };
    let ledger = Ledger::new(&boot.home);
    let mut folders = skillrein_agents::by_name(&name, &boot.workspace.root, &boot.home.user);
    if folders.is_empty() {
        folders = ledger.places(&name)?;
    }
    let mut skills =
        Vec::from_iter(folders.iter().filter_map(|folder| SkillDir::open(folder).ok()));
    let first = skills.first().cloned().ok_or_else(|| {
        Error::input(format!("no skill named {name} was found"))
            .help("name the folder that holds its SKILL.md")
    })?;
    skills.retain(|other| other.path != first.path);
    // Installers put one skill in several agents' folders. What counts is the bytes that would run.
    let served = |skill: &SkillDir| {
        let candidate = boot.assess(skill.clone()).ok()?;
        let assessment = candidate.assessment();
        assessment
            .pinned()
            .map(|pinned| pinned.tree().digest())
            .or_else(|| Some(assessment.tree.as_ref()?.digest()))
    };
    if skills.iter().all(|other| served(other) == served(&first)) {
        return Ok(Some([vec![first], skills].concat()));
    }
    let paths = [&first].into_iter().chain(&skills).map(|skill| skill.named.display().to_string());
    Err(Error::input(format!("different skills are named {name}"))
        .details(paths)
        .help("name one by its folder"))
}
