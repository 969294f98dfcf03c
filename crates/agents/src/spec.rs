//! The table that describes each agent.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};
use skillrein_core::model::AgentFiles;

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

pub struct AgentSpec {
    pub agent: Agent,
    pub program: &'static str,
    /// The variable that moves its own folder, the default for that in the home folder, and the rest
    /// of the way to its own folder.
    moved_by: Option<&'static str>,
    default_base: &'static str,
    below_base: &'static str,
    /// Where it looks for skills in a project.
    pub project_roots: &'static [&'static str],
    /// Where it looks for skills and for plugins, relative to its own folder unless absolute.
    pub own_roots: &'static [&'static str],
    pub plugins: &'static [&'static str],
    /// As in `AgentFiles`.
    settings: &'static [&'static str],
    home_settings: &'static [&'static str],
    credentials: &'static [&'static str],
}

/// In the order of `Agent`.
pub static AGENTS: [AgentSpec; 6] = [
    AgentSpec {
        agent: Agent::Claude,
        program: "claude",
        moved_by: Some("CLAUDE_CONFIG_DIR"),
        default_base: ".claude",
        below_base: "",
        project_roots: &[".claude/skills"],
        own_roots: &["skills", "/etc/claude-code/.claude/skills"],
        // Its list of installed plugins says where they are.
        plugins: &[],
        settings: &[".claude", ".claude-plugin", ".claude.json", "CLAUDE.md", "CLAUDE.local.md"],
        home_settings: &[],
        credentials: &[".claude.json", ".claude/.credentials.json"],
    },
    AgentSpec {
        agent: Agent::Codex,
        program: "codex",
        moved_by: Some("CODEX_HOME"),
        default_base: ".codex",
        below_base: "",
        project_roots: &[".agents/skills", ".codex/skills"],
        own_roots: &["skills", "/etc/codex/skills"],
        plugins: &["plugins"],
        settings: &[".codex"],
        home_settings: &[],
        credentials: &[".codex/auth.json"],
    },
    AgentSpec {
        agent: Agent::Gemini,
        program: "gemini",
        moved_by: Some("GEMINI_CLI_HOME"),
        default_base: "",
        below_base: ".gemini",
        project_roots: &[".agents/skills", ".gemini/skills"],
        own_roots: &["skills"],
        plugins: &["extensions"],
        settings: &[".gemini", "GEMINI.md"],
        home_settings: &[],
        credentials: &[".gemini/oauth_creds.json"],
    },
    AgentSpec {
        agent: Agent::OpenCode,
        program: "opencode",
        moved_by: Some("XDG_CONFIG_HOME"),
        default_base: ".config",
        below_base: "opencode",
        project_roots: &[".claude/skills", ".agents/skills", ".opencode/skills", ".opencode/skill"],
        own_roots: &["skills", "skill"],
        plugins: &[],
        settings: &[".opencode", "opencode.json", "opencode.jsonc"],
        home_settings: &[".config/opencode"],
        credentials: &[".local/share/opencode"],
    },
    AgentSpec {
        agent: Agent::OpenClaw,
        program: "openclaw",
        moved_by: Some("OPENCLAW_STATE_DIR"),
        default_base: ".openclaw",
        below_base: "",
        project_roots: &[".agents/skills", ".openclaw/skills", "skills"],
        own_roots: &["skills", "workspace/skills", "workspace/.agents/skills"],
        plugins: &["extensions"],
        settings: &[".openclaw"],
        home_settings: &[],
        credentials: &[],
    },
    AgentSpec {
        agent: Agent::Cursor,
        program: "cursor-agent",
        moved_by: None,
        default_base: ".cursor",
        below_base: "",
        project_roots: &[".claude/skills", ".agents/skills", ".codex/skills", ".cursor/skills"],
        own_roots: &[],
        plugins: &["plugins"],
        settings: &[".cursor", ".cursorrules"],
        home_settings: &[],
        credentials: &[],
    },
];

/// Settings that many agents obey, and those of agents whose skills we do not look for.
const OTHER_SETTINGS: &str =
    ".agents .mcp.json AGENTS.md AGENTS.override.md AGENT.md .windsurf .windsurfrules .clinerules";

pub static AGENT_FILES: LazyLock<AgentFiles> = LazyLock::new(|| {
    let mut files = AgentFiles::default();
    files.skill_folders.extend(project_roots().iter().map(|(root, _)| root));
    files.settings.extend(OTHER_SETTINGS.split_whitespace());
    for spec in &AGENTS {
        files.settings.extend(spec.settings);
        files.home_settings.extend(spec.home_settings);
        files.credentials.extend(spec.credentials);
        files.programs.push(spec.program);
    }
    files
});

/// The skill folders of a project, and who reads each.
pub fn project_roots() -> &'static [(&'static str, Vec<Agent>)] {
    static ROOTS: LazyLock<Vec<(&str, Vec<Agent>)>> = LazyLock::new(|| {
        let mut roots: Vec<(&str, Vec<Agent>)> = Vec::new();
        for spec in &AGENTS {
            for root in spec.project_roots {
                match roots.iter_mut().find(|(known, _)| known == root) {
                    Some((_, readers)) => readers.push(spec.agent),
                    None => roots.push((root, vec![spec.agent])),
                }
            }
        }
        // Of two skills with one name, the one in an agent's own folder comes first.
        roots.sort_by_key(|(root, _)| !root.starts_with('.'));
        roots
    });
    &ROOTS
}

impl Agent {
    pub fn of_program(name: &str) -> Option<Self> {
        AGENTS.iter().find(|spec| spec.program == name).map(|spec| spec.agent)
    }

    #[expect(clippy::indexing_slicing, reason = "the table has each agent, in order")]
    pub fn spec(self) -> &'static AgentSpec {
        &AGENTS[self as usize]
    }

    /// Its own folder, wherever the environment has moved it.
    pub fn folder(self, home: &Path) -> PathBuf {
        let spec = self.spec();
        let mut folder =
            spec.moved_by.and_then(from_env).unwrap_or_else(|| home.join(spec.default_base));
        folder.extend(Path::new(spec.below_base));
        folder
    }
}

pub fn from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

#[test]
fn each_agent_has_its_own_row() {
    assert!(AGENTS.iter().all(|spec| spec.agent.spec().agent == spec.agent));
}
