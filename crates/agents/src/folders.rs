//! Where each agent looks for skills.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    slice,
};

use serde_json::Value;
use skillrein_core::{
    base::{Error, files},
    model::SkillName,
};

use super::{
    AGENTS,
    Agent::{Claude, Gemini, OpenClaw, OpenCode},
    AgentSpec,
    claude::ClaudeSetup,
    jsonc::settings_or_null,
    opencode, project_roots,
    spec::{Agent, from_env},
};

/// A folder that agents search for skills.
pub struct Root {
    pub dir: PathBuf,
    pub agents: &'static [Agent],
    /// Each of its files is a skill to the agent, and they are vetted together as one.
    pub holds_commands: bool,
}

impl Root {
    pub fn of_skills(dir: PathBuf, agents: &'static [Agent]) -> Self {
        Self { dir, agents, holds_commands: false }
    }

    pub fn of_commands(dir: PathBuf) -> Self {
        Self { dir, agents: &[Claude], holds_commands: true }
    }
}

/// Every folder of this name that an agent would load, the project's first.
pub fn by_name(name: &SkillName, project: &Path, home: &Path) -> Vec<PathBuf> {
    let mut dirs: Vec<PathBuf> = Vec::new();
    for root in in_project(project).chain(Folders::new(home, [project]).skills()) {
        let dir = root.dir.join(name.as_str());
        if dir.is_dir() && !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    dirs
}

pub fn in_project(project: &Path) -> impl Iterator<Item = Root> {
    project_roots().iter().map(|(dir, agents)| Root::of_skills(project.join(dir), agents))
}

/// The folders that agents search besides a project's usual ones.
#[derive(Clone, Default)]
pub struct Folders {
    pub home: PathBuf,
    /// The folders that the agent works in.
    pub projects: BTreeSet<PathBuf>,
    /// The plugins and the settings on Claude Code's command line.
    pub claude_plugins: Vec<PathBuf>,
    pub claude_settings: Value,
}

impl Folders {
    pub fn new<'p>(home: &Path, projects: impl IntoIterator<Item = &'p Path>) -> Self {
        let projects = projects.into_iter().map(Path::to_owned).collect();
        Self { home: home.to_owned(), projects, ..Self::default() }
    }

    /// The person's and the machine's skill folders.
    pub fn skills(&self) -> Vec<Root> {
        // A plain `~/skills` is no agent's.
        let usual = in_project(&self.home).filter(|root| root.dir.parent() != Some(&self.home));
        let mut roots = Vec::from_iter(usual.chain(self.of_each_agent(|spec| spec.own_roots)));
        let shared = Gemini.folder(&self.home).with_file_name(".agents/skills");
        roots.push(Root::of_skills(shared, &[Gemini]));
        for dir in from_env("OPENCODE_CONFIG_DIR").iter() {
            roots.extend(["skill", "skills"].map(|it| Root::of_skills(dir.join(it), &[OpenCode])));
        }
        roots
    }

    /// Plugins, commands, and the folders that settings add. Each error is a list that could not be
    /// read.
    pub fn extras(&self) -> (Vec<Root>, Vec<Error>) {
        let mut claude = ClaudeSetup::read(self);
        let (mut roots, mut errors) = (claude.roots(), claude.errors);
        roots.extend(self.of_each_agent(|spec| spec.plugins));
        let mut add = |dirs: Vec<PathBuf>, agents| {
            roots.extend(dirs.into_iter().map(|dir| Root::of_skills(dir, agents)));
        };
        add(self.gemini_extensions(&mut errors), &[Gemini]);
        add(opencode::skill_paths(self, &mut errors), &[OpenCode]);

        let own = OpenClaw.folder(&self.home);
        let file = from_env("OPENCLAW_CONFIG_PATH").unwrap_or_else(|| own.join("openclaw.json"));
        let (settings, there) =
            (settings_or_null(&file, &mut errors), Self::new(&self.home, [&*own]));
        let listed = texts(settings.pointer("/skills/load/extraDirs"));
        add(listed.flat_map(|dir| there.meanings_of(dir)).collect(), &[OpenClaw]);
        (roots, errors)
    }

    /// The projects, and every folder above them.
    pub fn upwards(&self) -> impl Iterator<Item = &Path> {
        BTreeSet::from_iter(self.projects.iter().flat_map(|start| start.ancestors())).into_iter()
    }

    /// Where a path in a setting may lead: a relative one starts in any of the projects.
    pub fn meanings_of(&self, path: &str) -> BTreeSet<PathBuf> {
        let path = path.strip_prefix("~/").map_or(path.into(), |rest| self.home.join(rest));
        self.projects.iter().map(|start| start.join(&path).components().collect()).collect()
    }

    fn of_each_agent(&self, listed: fn(&AgentSpec) -> &'static [&'static str]) -> Vec<Root> {
        let mut roots = Vec::new();
        for spec in &AGENTS {
            let (own, agents) = (spec.agent.folder(&self.home), slice::from_ref(&spec.agent));
            roots.extend(listed(spec).iter().map(|dir| Root::of_skills(own.join(dir), agents)));
        }
        roots
    }

    /// The projects' extensions, and the skills of those that are links.
    fn gemini_extensions(&self, errors: &mut Vec<Error>) -> Vec<PathBuf> {
        let mut dirs = Vec::from_iter(self.projects.iter().map(|it| it.join(".gemini/extensions")));
        let own = Gemini.folder(&self.home).join("extensions");
        let installed =
            Vec::from_iter(dirs.iter().chain([&own]).flat_map(|it| files::children(it)));
        for extension in installed.iter().filter(|extension| extension.is_dir()) {
            let record = extension.join(".gemini-extension-install.json");
            let record = settings_or_null(&record, errors);
            if record.get("type").is_some_and(|kind| kind == "link") {
                let sources = texts(record.get("source")).flat_map(|it| self.meanings_of(it));
                dirs.extend(sources.map(|source| source.join("skills")));
            }
        }
        dirs
    }
}

/// Settings give one text or a list of them.
pub fn texts(value: Option<&Value>) -> impl Iterator<Item = &str> {
    let all =
        value.into_iter().flat_map(|it| it.as_array().map_or(slice::from_ref(it), Vec::as_slice));
    all.filter_map(Value::as_str)
}
