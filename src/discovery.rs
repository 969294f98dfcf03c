//! Finding a session's skills before it starts: those that a person names, or all that an agent
//! would load.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde_json::Value;
use skillrein_agents::{
    Agent, Folders, Found, Search,
    claude::{self, ClaudeSetup},
};
use skillrein_core::{
    base::{Error, Result, text::note},
    ledger::Ledger,
    skill::SkillDir,
};
use skillrein_runtime::{Bootstrap, Catalogue, Discovery, FoundSkill, HarnessLayout, SkillPlace};

use crate::harness::claude_frontmatter;

/// Where an agent looks for skills.
#[derive(Default)]
pub struct SkillSearch {
    /// Whose skill folders count; with none, every agent's.
    pub agent: Option<Agent>,
    /// A folder that it fills with files of its own, so none is made for the view's sake.
    pub never_made: Option<&'static str>,
    /// Folders of skills that it may read, beyond those of the agents that we know.
    pub own_roots: Vec<PathBuf>,
    /// The skills that it says it finds, wherever they are.
    pub listed: Vec<PathBuf>,
    /// The subagents that its command line defines.
    pub subagents: Vec<Value>,
    /// Asks for the names of the skills that are part of its program.
    pub built_in: Option<Box<dyn Fn() -> Result<Vec<String>> + Sync>>,
}

pub fn folders_of(boot: &Bootstrap) -> Folders {
    Folders::new(&boot.home.user, [&*boot.cwd, &*boot.workspace.root])
}

impl SkillSearch {
    /// Finds the skills, and has admission judge each.
    pub fn discover(
        self,
        boot: &Bootstrap,
        folders: Folders,
        mut layout: HarnessLayout,
    ) -> Result<Discovery> {
        let (home, workspace) = (boot.home.user.clone(), boot.workspace.root.clone());
        // A folder of /tmp that holds the person's own files stays theirs.
        let used = [&workspace, &home, &boot.home.state];
        layout.temporary.retain(|(at, _)| !used.iter().any(|folder| folder.starts_with(at)));

        let (mut everyones, mut own) = (Search::default(), Search::default());
        everyones.machine(&boot.cwd, &workspace, &folders);
        for found in everyones.found {
            // Commands are loaded by their agent alone.
            let is_loadable = self.agent.is_some() || !found.holds_commands;
            if !found.agents.is_empty() && self.is_among(&found.agents) && is_loadable {
                own.add(found);
            }
        }
        let roots = self.all_roots(boot, &folders);
        for folder in roots.keys().chain(&self.listed).filter(|folder| folder.is_dir()) {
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
            holds_commands: found.holds_commands,
            candidate: found.skill().and_then(|dir| boot.assess(dir)),
        };
        Ok(Discovery {
            found: own.found.par_iter().map(judge).collect(),
            admits_unapproved: false,
            roots,
            project_roots: self.project_roots().map(Path::to_owned).collect(),
            catalogue: Box::new(Lookups { search: self, folders }),
            layout,
        })
    }

    fn is_among<'r>(&self, readers: impl IntoIterator<Item = &'r Agent>) -> bool {
        self.agent.is_none_or(|agent| readers.into_iter().any(|reader| *reader == agent))
    }

    /// A project's skill folders that this agent reads.
    fn project_roots(&self) -> impl Iterator<Item = &Path> {
        let all = hidden_project_roots();
        all.filter(|(_, readers)| self.is_among(*readers)).map(|(root, _)| root)
    }

    /// A link to the skill from another agent's folder.
    fn is_anothers(&self, path: &Path) -> bool {
        let lies_in = |root: &Path| path.ancestors().any(|folder| folder.ends_with(root));
        hidden_project_roots().any(|(root, _)| lies_in(root)) && !self.project_roots().any(lies_in)
    }

    /// Where it looks from the start, whether anything is there or not. Each comes with whether to
    /// make the folder.
    fn all_roots(&self, boot: &Bootstrap, folders: &Folders) -> BTreeMap<PathBuf, bool> {
        let mut roots = BTreeMap::new();
        let mut add = |root: PathBuf, is_persons: bool| {
            let is_left_to_agent =
                |name| root.ancestors().any(|folder| folder.ends_with(name) && !folder.exists());
            let is_made = is_persons
                && self.agent.is_some()
                && !self.never_made.is_some_and(is_left_to_agent);
            roots.insert(root, is_made);
        };
        let has_commands = self.agent == Some(Agent::Claude);
        let commands = has_commands.then_some(Path::new(".claude/commands"));
        for project in folders.upwards() {
            for root in self.project_roots().chain(commands) {
                // A folder made in a worktree would keep Claude Code from those of the main checkout.
                let falls_back = has_commands
                    && claude::main_checkout(project).is_some_and(|it| it.join(root).is_dir());
                add(project.join(root), project.starts_with(&boot.workspace.root) && !falls_back);
            }
        }
        let own = folders.skills().into_iter().filter(|root| self.is_among(root.agents));
        let commands = has_commands.then(|| Agent::Claude.folder(&folders.home).join("commands"));
        for root in own.map(|root| root.dir).chain(commands) {
            let is_persons = !root.starts_with("/etc");
            add(root, is_persons);
        }
        self.own_roots.iter().for_each(|root| add(root.clone(), false));
        roots
    }
}

/// To all but OpenClaw, a plain `skills` is the project's own source.
fn hidden_project_roots<'r>() -> impl Iterator<Item = (&'r Path, &'r Vec<Agent>)> {
    let all = skillrein_agents::project_roots().iter();
    all.filter(|(root, _)| *root != "skills").map(|(root, readers)| (Path::new(root), readers))
}

struct Lookups {
    search: SkillSearch,
    folders: Folders,
}

impl Catalogue for Lookups {
    fn added(&self) -> Vec<SkillPlace> {
        let Some(agent) = self.search.agent else { return Vec::new() };
        let (mut search, (extras, _)) = (Search::default(), self.folders.extras());
        search.roots(extras.into_iter().filter(|root| root.agents.contains(&agent)));
        let places = |found: &Found| {
            let holds_commands = found.holds_commands;
            Vec::from_iter(found.paths().map(|it| SkillPlace { path: it.into(), holds_commands }))
        };
        search.found.iter().flat_map(places).collect()
    }

    fn qualifiers(&self, path: &Path) -> Vec<String> {
        match self.search.agent {
            Some(Agent::Claude) => claude::qualifiers(path),
            _ => Vec::new(),
        }
    }

    fn is_built_in(&self, name: &str) -> bool {
        let asked = self.search.built_in.iter().map(|ask| ask());
        let mut names =
            asked.flat_map(|names| names.inspect_err(|it| note!("skillrein: {}", it.message)));
        names.any(|names| names.iter().any(|own| own == name))
    }

    fn preloaded_by(&self, subagent: &str) -> Option<Vec<String>> {
        let is_of_plugin = subagent.contains(':');
        let places = ClaudeSetup::read(&self.folders).subagent_folders(is_of_plugin);
        let preloaded = claude_frontmatter::preloaded(subagent, &self.search.subagents, &places);
        // The harness's own have no definition.
        preloaded.or((!is_of_plugin).then(Vec::new))
    }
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
