//! Where each agent looks for skills.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings;
use crate::{base::Error, model::SkillName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    OpenClaw,
    Cursor,
}

use Agent::{Claude, Codex, Cursor, Gemini, OpenClaw, OpenCode};

const READ_CLAUDE: &[Agent] = &[Claude, OpenCode, Cursor];
const READ_AGENTS: &[Agent] = &[Codex, Gemini, OpenCode, OpenClaw, Cursor];
const READ_CODEX: &[Agent] = &[Codex, Cursor];

/// The skill folders of a project, and who reads each.
pub const PROJECT_ROOTS: [(&str, &[Agent]); 8] = [
    (".claude/skills", READ_CLAUDE),
    (".agents/skills", READ_AGENTS),
    (".codex/skills", READ_CODEX),
    (".gemini/skills", &[Gemini]),
    (".opencode/skills", &[OpenCode]),
    (".cursor/skills", &[Cursor]),
    (".openclaw/skills", &[OpenClaw]),
    ("skills", &[OpenClaw]),
];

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
    PROJECT_ROOTS.into_iter().map(|(dir, agents)| root(project.join(dir), agents))
}

/// Each agent's own folder, wherever the environment has moved it.
pub struct Folders<'a> {
    home: &'a Path,
    claude: PathBuf,
    codex: PathBuf,
    gemini: PathBuf,
    opencode: PathBuf,
    openclaw: PathBuf,
}

fn from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

impl<'a> Folders<'a> {
    pub fn new(home: &'a Path) -> Self {
        let moved = |name, default: &str| from_env(name).unwrap_or_else(|| home.join(default));
        Self {
            home,
            claude: moved("CLAUDE_CONFIG_DIR", ".claude"),
            codex: moved("CODEX_HOME", ".codex"),
            gemini: moved("GEMINI_CLI_HOME", "").join(".gemini"),
            opencode: moved("XDG_CONFIG_HOME", ".config").join("opencode"),
            openclaw: moved("OPENCLAW_STATE_DIR", ".openclaw"),
        }
    }

    /// The person's and the machine's skill folders.
    pub fn skills(&self) -> impl Iterator<Item = Root> {
        let moved = [
            root(self.claude.join("skills"), &[Claude]),
            root(self.codex.join("skills"), &[Codex]),
            root(self.gemini.join("skills"), &[Gemini]),
            root(self.opencode.join("skills"), &[OpenCode]),
            root(self.openclaw.join("skills"), &[OpenClaw]),
            root(self.openclaw.join("workspace/skills"), &[OpenClaw]),
            root(self.openclaw.join("workspace/.agents/skills"), &[OpenClaw]),
            root("/etc/claude-code/.claude/skills".into(), &[Claude]),
            root("/etc/codex/skills".into(), &[Codex]),
        ];
        // A plain `~/skills` is no agent's.
        let usual = in_project(self.home).filter(|it| it.dir.parent() != Some(self.home));
        usual.chain(moved)
    }

    /// Plugins, and the folders that settings add. Each error is a list that could not be read.
    pub fn extras(&self, project: &Path) -> (Vec<Root>, Vec<Error>) {
        let mut roots = vec![
            root(self.codex.join("plugins"), &[Codex]),
            root(self.gemini.join("extensions"), &[Gemini]),
            root(project.join(".gemini/extensions"), &[Gemini]),
            root(self.openclaw.join("extensions"), &[OpenClaw]),
            root(self.home.join(".cursor/plugins"), &[Cursor]),
        ];
        let mut errors = Vec::new();
        let mut read = |path: &Path| settings(path).map_err(|e| errors.push(e)).ok().flatten();

        let plugins = self.claude.join("plugins");
        let installed = read(&plugins.join("installed_plugins.json"));
        // `marketplaces` holds whole catalogues, so only what the list names counts there.
        let is_catalogue = |dir: &PathBuf| installed.is_some() && dir.ends_with("marketplaces");
        let held = fs::read_dir(&plugins).into_iter().flatten().flatten().map(|entry| entry.path());
        let listed = installed.iter().flat_map(install_paths);
        roots.extend(
            held.filter(|dir| !is_catalogue(dir)).chain(listed).map(|it| root(it, &[Claude])),
        );

        let mut add = |file: PathBuf, pointer: &str, base: &Path, agents| {
            let settings = read(&file).unwrap_or_default();
            let listed = settings.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
            roots.extend(listed.filter_map(Value::as_str).map(|dir| {
                root(dir.strip_prefix("~/").map_or(base.join(dir), |it| self.home.join(it)), agents)
            }));
        };
        let openclaw = from_env("OPENCLAW_CONFIG_PATH");
        let openclaw = openclaw.unwrap_or_else(|| self.openclaw.join("openclaw.json"));
        add(openclaw, "/skills/load/extraDirs", &self.openclaw, &[OpenClaw]);
        for dir in [&self.opencode, project, &project.join(".opencode")] {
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
        .flat_map(|(_, it)| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
        .filter_map(|it| it.get("installPath")?.as_str().map(PathBuf::from))
        .collect()
}
