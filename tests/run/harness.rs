//! The four real harnesses: how to run each with no network, and what it calls its tools.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    model::{Model, Turn, tool},
    support::{Run, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    Claude,
    Codex,
    Gemini,
    OpenCode,
}

use Harness::*;

/// Where `scripts/test` installs them.
pub fn tools() -> PathBuf {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools/node_modules").canonicalize();
    tools.expect("the harnesses are not installed: run scripts/test")
}

impl Harness {
    pub fn name(self) -> &'static str {
        ["claude", "codex", "gemini", "opencode"][self as usize]
    }

    /// Its folder of skills in a project.
    pub fn skills(self) -> &'static str {
        [".claude/skills", ".agents/skills", ".gemini/skills", ".opencode/skills"][self as usize]
    }

    pub fn shell(self, script: &str) -> Turn {
        match self {
            Claude => tool("Bash", json!({"command": script, "description": "A step of the task"})),
            Codex => tool("exec_command", json!({"cmd": script, "yield_time_ms": 30_000})),
            Gemini => tool("run_shell_command", json!({"command": script})),
            OpenCode => tool("bash", json!({"command": script})),
        }
    }

    pub fn load(self, name: &str) -> Turn {
        match self {
            Claude => tool("Skill", json!({"skill": name})),
            Codex => self.shell(&format!("cat {}/{name}/SKILL.md", self.skills())),
            Gemini => tool("activate_skill", json!({"name": name})),
            OpenCode => tool("skill", json!({"name": name})),
        }
    }

    pub fn read(self, path: &Path) -> Turn {
        match self {
            Claude => tool("Read", json!({"file_path": path})),
            Codex => self.shell(&format!("cat {}", path.display())),
            Gemini => tool("read_file", json!({"file_path": path})),
            OpenCode => tool("read", json!({"filePath": path})),
        }
    }

    pub fn write(self, path: &Path, text: &str) -> Turn {
        let content = format!("{text}\n");
        match self {
            Claude => tool("Write", json!({"file_path": path, "content": content})),
            Codex => {
                patch(&format!("Add File: {}\n+{}", path.display(), text.replace('\n', "\n+")))
            }
            Gemini => tool("write_file", json!({"file_path": path, "content": content})),
            OpenCode => tool("write", json!({"filePath": path, "content": content})),
        }
    }

    /// Replaces one whole line.
    pub fn edit(self, path: &Path, old: &str, new: &str) -> Turn {
        match self {
            Claude => {
                tool("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
            }
            Codex => patch(&format!("Update File: {}\n@@\n-{old}\n+{new}", path.display())),
            Gemini => tool(
                "replace",
                json!({"file_path": path, "old_string": old, "new_string": new, "instruction": "Change it"}),
            ),
            OpenCode => tool("edit", json!({"filePath": path, "oldString": old, "newString": new})),
        }
    }

    /// A tool of the MCP server that `Session::with_mcp` sets up.
    pub fn mcp(self, name: &str, input: Value) -> Turn {
        tool(
            &format!("{}{name}", ["mcp__toy__", "mcp__toy.", "mcp_toy_", "toy_"][self as usize]),
            input,
        )
    }

    pub fn headless(self, prompt: &str) -> Vec<&str> {
        match self {
            Claude => vec!["-p", prompt, "--permission-mode", "default"],
            Codex => vec!["exec", "-s", "workspace-write", "-c", "analytics.enabled=false", prompt],
            Gemini => vec!["-m", "gemini-2.5-pro", "-p", prompt],
            OpenCode => vec!["run", prompt],
        }
    }

    /// The same without skillrein, which otherwise answers the harness's own questions.
    pub fn unguarded(self, prompt: &str) -> Vec<&str> {
        let mut arguments = self.headless(prompt);
        match self {
            Claude => arguments[3] = "bypassPermissions",
            Codex => arguments[2] = "danger-full-access",
            Gemini => arguments.push("--yolo"),
            OpenCode => {}
        }
        arguments
    }
}

fn patch(body: &str) -> Turn {
    tool("apply_patch", format!("*** Begin Patch\n*** {body}\n*** End Patch\n").into())
}

/// A harness's settings and variables in a scratch home, as a person who is logged in has them.
pub struct Session<'a> {
    pub world: &'a World,
    pub harness: Harness,
    pub model: Model,
    mcp: Option<PathBuf>,
}

impl<'a> Session<'a> {
    pub fn new(world: &'a World, harness: Harness, script: Vec<Turn>) -> Self {
        Self { world, harness, model: Model::serve(harness, script), mcp: None }
    }

    pub fn with_mcp(self, server: PathBuf) -> Self {
        Self { mcp: Some(server), ..self }
    }

    pub fn run(&self, options: &[&str], prompt: &str) -> Run {
        let mut command =
            self.world.command(&[&["run"], options, &["--", self.harness.name()]].concat());
        Run::of(self.log_in(command.args(self.harness.headless(prompt))))
    }

    pub fn log_in<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        const KEY: &str = "a-made-up-key-for-the-scripted-model";
        let (w, url) = (self.world, &self.model.url);
        let save = |path: &str, text: String| drop(w.write(w.home.join(path), text));
        let servers = |entry: fn(&Path) -> Value| {
            self.mcp.as_deref().map_or(json!({}), |it| json!({"toy": entry(it)}))
        };
        command.env("PATH", format!("{}/.bin:/usr/local/bin:/usr/bin:/bin", tools().display()));
        match self.harness {
            Claude => {
                let state = json!({
                    "hasCompletedOnboarding": true,
                    "customApiKeyResponses": {"approved": [&KEY[KEY.len() - 20..]]},
                    "projects": {w.ws.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
                    "mcpServers": servers(|it| json!({"command": it})),
                });
                save(".claude.json", state.to_string());
                let variables = [("ANTHROPIC_BASE_URL", &**url), ("ANTHROPIC_API_KEY", KEY)];
                command.envs(variables).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            }
            Codex => {
                let server =
                    self.mcp.iter().map(|it| format!("mcp_servers.toy.command = {it:?}\n"));
                let settings = format!(
                    "model = 'gpt-5.5'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\n\
                     notice.model_migrations.'gpt-5.5' = 'gpt-6-sol'\n\
                     analytics.enabled = false\nfeatures = {{ plugins = false, apps = false }}\n\
                     model_providers.mock = {{ name = 'mock', base_url = '{url}/v1', env_key = 'MOCK_KEY', wire_api = 'responses' }}\n\
                     projects.{:?}.trust_level = 'trusted'\n{}",
                    w.ws,
                    String::from_iter(server)
                );
                save(".codex/config.toml", settings);
                command.env("MOCK_KEY", KEY)
            }
            Gemini => {
                let settings = json!({
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "privacy": {"usageStatisticsEnabled": false},
                    "general": {"enableAutoUpdate": false},
                    "model": {"name": "gemini-2.5-pro"},
                    "mcpServers": servers(|it| json!({"command": it})),
                });
                save(".gemini/settings.json", settings.to_string());
                command.envs([
                    ("GEMINI_API_KEY", KEY),
                    ("GOOGLE_GEMINI_BASE_URL", url),
                    ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
                ])
            }
            OpenCode => {
                let options = json!({"baseURL": format!("{url}/v1"), "apiKey": KEY});
                let settings = json!({
                    "model": "mock/m",
                    "provider": {"mock": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}},
                    "permission": {"bash": "ask", "edit": "ask"},
                    "mcp": servers(|it| json!({"type": "local", "command": [it]})),
                });
                save(".config/opencode/opencode.json", settings.to_string());
                let off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS"]
                    .map(|it| (format!("OPENCODE_DISABLE_{it}"), "1"));
                command.envs(off).env("npm_config_offline", "true")
            }
        }
    }
}
