//! Where each agent looks for skills.

use std::{
    fs,
    path::{Path, PathBuf},
    slice,
};

use serde_json::Value;
use skillrein_core::{base::Error, model::SkillName};

use super::{
    AGENTS,
    Agent::{Claude, Gemini, OpenClaw, OpenCode},
    AgentSpec, project_roots, settings,
    spec::{Agent, from_env},
};

/// A folder that agents search for skills.
pub struct Root {
    pub dir: PathBuf,
    pub agents: &'static [Agent],
}

fn root(dir: PathBuf, agents: &'static [Agent]) -> Root {
    Root { dir, agents }
}

/// Every folder of this name that an agent would load, the project's first.
pub fn by_name(name: &SkillName, project: &Path, home: &Path) -> Vec<PathBuf> {
    let mut dirs: Vec<PathBuf> = Vec::new();
    for root in in_project(project).chain(Folders::new(home).skills()) {
        let dir = root.dir.join(name.as_str());
        if dir.is_dir() && !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    dirs
}

pub fn in_project(project: &Path) -> impl Iterator<Item = Root> {
    project_roots().iter().map(|(dir, agents)| root(project.join(dir), agents))
}

/// The folders that agents search outside a project.
pub struct Folders<'a> {
    home: &'a Path,
}

impl<'a> Folders<'a> {
    pub fn new(home: &'a Path) -> Self {
        Self { home }
    }

    /// The person's and the machine's skill folders.
    pub fn skills(&self) -> impl Iterator<Item = Root> {
        // A plain `~/skills` is no agent's.
        let usual = in_project(self.home).filter(|root| root.dir.parent() != Some(self.home));
        usual.chain(self.of_each_agent(|spec| spec.own_roots))
    }

    fn of_each_agent(&self, listed: fn(&AgentSpec) -> &'static [&'static str]) -> Vec<Root> {
        let mut roots = Vec::new();
        for spec in &AGENTS {
            let (own, agents) = (spec.agent.folder(self.home), slice::from_ref(&spec.agent));
            roots.extend(listed(spec).iter().map(|dir| root(own.join(dir), agents)));
        }
        roots
    }

    /// Plugins, and the folders that settings add. Each error is a list that could not be read.
    pub fn extras(&self, project: &Path) -> (Vec<Root>, Vec<Error>) {
        let mut roots = self.of_each_agent(|spec| spec.plugins);
        roots.push(root(project.join(".gemini/extensions"), &[Gemini]));
        let mut errors = Vec::new();
        let mut read = |path: &Path| settings(path).map_err(|e| errors.push(e)).ok().flatten();

        let plugins = Claude.folder(self.home).join("plugins");
        let installed = read(&plugins.join("installed_plugins.json"));
        // `marketplaces` holds whole catalogues, so only what the list names counts there.
        let is_catalogue = |dir: &PathBuf| installed.is_some() && dir.ends_with("marketplaces");
        let held = fs::read_dir(&plugins).into_iter().flatten().flatten().map(|entry| entry.path());
        let listed = installed.iter().flat_map(install_paths);
        roots.extend(
            held.filter(|dir| !is_catalogue(dir))
                .chain(listed)
                .map(|folder| root(folder, &[Claude])),
        );

        let mut add = |file: PathBuf, pointer: &str, base: &Path, agents| {
            let settings = read(&file).unwrap_or_default();
            let listed = settings.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
            roots.extend(listed.filter_map(Value::as_str).map(|dir| {
                root(
                    dir.strip_prefix("~/").map_or(base.join(dir), |rest| self.home.join(rest)),
                    agents,
                )
            }));
        };
        let own = OpenClaw.folder(self.home);
        let openclaw = from_env("OPENCLAW_CONFIG_PATH");
        let openclaw = openclaw.unwrap_or_else(|| own.join("openclaw.json"));
        add(openclaw, "/skills/load/extraDirs", &own, &[OpenClaw]);
        for dir in [&OpenCode.folder(self.home), project, &project.join(".opencode")] {
            for file in ["opencode.json", "opencode.jsonc"] {
                add(dir.join(file), "/skills/paths", project, &[OpenCode]);
            }
        }
        (roots, errors)
    }
}

/// A plugin maps to one installation in the list's first version, and to several in its second.
fn install_paths(list: &Value) -> Vec<PathBuf> {
    let plugins = list.get("plugins").and_then(Value::as_object).into_iter().flatten();
    plugins
        .flat_map(|(_, installed)| {
            installed.as_array().map_or(std::slice::from_ref(installed), Vec::as_slice)
        })
        .filter_map(|installation| installation.get("installPath")?.as_str().map(PathBuf::from))
        .collect()
}
