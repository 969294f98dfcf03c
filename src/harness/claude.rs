//! Claude Code. Its shell prefix catches every command, so that `cd` and the person's aliases
//! work, and its hooks catch every other tool.

use std::{path::Path, process::Command};

use serde_json::{Map, Value, json};
use skillrein_agents::{
    Agent, Folders,
    claude::{self, ClaudeSetup},
    texts,
};
use skillrein_core::base::{Error, Result, files, text::note};
use skillrein_runtime::{Act, HarnessLayout, HookEvent, TemporaryAccess};
use skillrein_sandbox::{Access, Graft, Job, KIT};

use super::{
    Arguments, HOOK, HOOK_TIMEOUT, HarnessAdapter, Launch, SHELL, SkillSearch, claude_frontmatter,
    claude_inline, merge,
    payload::{self, Payload},
    probe, worktree,
};

/// These stay within Claude, or act only through other tools, which are hooked in turn.
const INTERNAL: &str = "Agent Task TodoWrite TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput \
    KillShell KillBash AskUserQuestion EnterPlanMode ExitPlanMode ToolSearch ListAgents ReportFindings \
    ScheduleWakeup StructuredOutput DeferredToolPlaceholder ListMcpResourcesTool CronList \
    EnterWorktree";
/// Its own skills that only the model can load, or that it lists only for someone who is logged in.
const UNLISTED: &str = "keybindings-help schedule claude-in-chrome";
/// How it ends each command of the model's, to learn where that left off.
const WRAPPING: &str = "pwd -P >|";
/// The person's aliases and functions, which each command loads.
const SNAPSHOTS: &str = "shell-snapshots";
/// The name of the plugin that holds `MODULE`.
const PLUGIN: &str = "skillrein";
const MODULE: &str = include_str!("claude.ts");

pub struct Claude;

impl HarnessAdapter for Claude {
    fn tested_version(&self) -> &'static str {
        "2.1.358"
    }

    fn skill_search(&self, arguments: &Arguments, folders: &mut Folders) -> Result<SkillSearch> {
        folders.projects.extend(arguments.folders(&["--add-dir"]));
        let named = arguments.clone().take(&["--plugin-dir", "--plugin-dir-no-mcp"]);
        folders.claude_plugins = named.iter().flat_map(|dir| folders.meanings_of(dir)).collect();
        folders.claude_settings = given_settings(&mut arguments.clone())?;
        arguments
            .refuse(&["--project-config-root"], "takes skills from a folder that is not vetted")?;
        let unpack = "unpack it, and name its folder with --plugin-dir";
        arguments
            .refuse(&["--plugin-url"], "loads skills that have not been vetted")
            .map_err(|error| error.help(format!("download the plugin, {unpack}")))?;
        if let Some(archive) =
            ClaudeSetup::read(folders).session_plugins().iter().find(|it| it.is_file())
        {
            let message =
                format!("the skills in the archive {} cannot be vetted", archive.display());
            return Err(Error::input(message).help(unpack));
        }
        let subagents = arguments.clone().take(&["--agents"]);
        let subagents = subagents.iter().map(|given| read_json("--agents", given));
        Ok(SkillSearch {
            agent: Some(Agent::Claude),
            subagents: subagents.collect::<Result<_>>()?,
            ..SkillSearch::default()
        })
    }

    /// It answers a client's greeting with its commands, and needs no model for that.
    fn built_in_skills(&self, claude: &mut Command, empty: &Path) -> Result<Vec<String>> {
        claude.env("CLAUDE_CONFIG_DIR", empty).env_remove("CLAUDE_CODE_PLUGIN_DIRS");
        let greeting = json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
        claude.args([
            "-p",
            "--verbose",
            "--input-format=stream-json",
            "--output-format=stream-json",
        ]);
        claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        let printed = probe::output(claude, &format!("{greeting}\n"))?;
        let replies = Vec::from_iter(printed.lines().flat_map(str::parse::<Value>));
        let commands =
            replies.iter().filter_map(|it| it.pointer("/response/response/commands")?.as_array());
        let commands =
            commands.flatten().filter(|it| it.get("builtin").is_some_and(|is| is == true));
        let names = commands.flat_map(|it| texts(it.get("name")).chain(texts(it.get("aliases"))));
        Ok(names.chain(UNLISTED.split_whitespace()).map(str::to_owned).collect())
    }

    fn layout(&self, folders: &Folders, workspace: &Path) -> HarnessLayout {
        let own = Agent::Claude.folder(&folders.home);
        let slug =
            |dir: &Path| dir.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let projects = [workspace.to_owned(), std::env::current_dir().unwrap_or_default()];
        let tasks = format!("/tmp/claude-{}", rustix::process::getuid().as_raw());
        HarnessLayout {
            omitted: Some(".claude-plugin"),
            without_hooks: Some(claude_frontmatter::without_hooks),
            has_inline_command: Some(claude_inline::has_command),
            own_files: &[".claude/settings.local.json", ".claude/scheduled_tasks.lock"],
            notes: vec![own.join("plans")],
            memory: projects.iter().map(|dir| own.join("projects").join(slug(dir))).collect(),
            shown: vec![own.join(SNAPSHOTS)],
            temporary: vec![
                (tasks.into(), TemporaryAccess::Writable),
                ("/tmp/cc-socks".into(), TemporaryAccess::Hidden),
            ],
            ..HarnessLayout::default()
        }
    }

    fn equip(&self, launch: &mut Launch<'_>) -> Result<()> {
        let arguments = &mut launch.arguments;
        arguments.refuse(&["--bare", "--safe-mode"], "switches hooks off")?;
        arguments.refuse(
            &["--bg", "--background", "--remote", "--cloud"],
            "runs the session elsewhere",
        )?;
        // On a first start it is not there yet, and commands are shown only what is.
        files::private_dir(&Agent::Claude.folder(&launch.home.user).join(SNAPSHOTS))?;
        let variables = [
            ("CLAUDE_CODE_SHELL_PREFIX", SHELL),
            ("CLAUDE_CODE_TMPDIR", "/tmp"),
            ("CLAUDE_CODE_SIMPLE", "0"),
            ("CLAUDE_CODE_SAFE_MODE", "0"),
            ("CLAUDE_CODE_PLUGIN_USE_ZIP_CACHE", "0"),
        ];
        // With `args`, it is run with no shell and no prefix.
        let hook = json!({"type": "command", "command": HOOK, "args": [], "timeout": HOOK_TIMEOUT, "onFailure": "block"});
        let (always, after) =
            (json!([{"hooks": [hook]}]), json!([{"matcher": "^(?!Bash$)", "hooks": [hook]}]));
        // These outrank a project's settings, which could otherwise switch the gate off.
        let ours = json!({
            "disableAllHooks": false,
            "disableAgentView": true,
            "enabledPlugins": {format!("{PLUGIN}@inline"): true},
            "sandbox": {"enabled": false},
            "permissions": {"allow": ["Bash"]},
            "env": Map::from_iter(variables.map(|(name, value)| (name.to_owned(), value.into()))),
            "hooks": {
                "PreToolUse": always, "UserPromptSubmit": always, "UserPromptExpansion": always,
                "SubagentStart": always, "PreSkillShellCommand": always,
                "WorktreeCreate": always, "WorktreeRemove": always,
                "PostToolUse": after, "PostToolUseFailure": after,
            },
        });
        // For a relative one, it would not say where a skill came from.
        arguments.resolve_folders("--add-dir");
        let mut settings = given_settings(arguments)?;
        merge(&mut settings, ours);
        files::write_unsynced(&launch.kit.join("claude.json"), &settings.to_string())?;
        arguments.prepend(["--settings".to_owned(), format!("{KIT}/claude.json")]);
        if claude::allows_plugin_folders(launch.folders) {
            write_plugin(&launch.kit.join(PLUGIN))?;
            arguments.prepend([format!("--plugin-dir={KIT}/{PLUGIN}")]);
        }
        let amended = ClaudeSetup::read(launch.folders).without_loose_commands();
        for (number, (file, value)) in amended.iter().enumerate() {
            note!(
                "skillrein: of the commands in {}, only files in a folder can be vetted",
                file.display()
            );
            let copy = launch.kit.join(format!("manifest-{number}.json"));
            files::write_unsynced(&copy, &value.to_string())?;
            launch.grafts.push(Graft::new(&copy, file, Access::ReadOnly));
        }
        launch.variables.extend(variables.map(|(name, value)| (name, value.to_owned())));
        Ok(())
    }

    fn act(&self, payload: &Payload) -> Result<Act, String> {
        match payload.tool_name.as_str() {
            "Bash" => payload.shell(),
            "Monitor" if payload.optional("command").is_some() => payload.shell(),
            "Skill" => payload.skill("skill"),
            "Read" => payload.read("file_path"),
            "LSP" => payload.read("filePath"),
            "Glob" => payload.search("path", payload.optional("pattern"), false),
            "Grep" => payload.search("path", None, true),
            "Write" => payload.put("file_path", "content"),
            "Edit" => payload.replace(["file_path", "old_string", "new_string", "replace_all"]),
            "MultiEdit" => payload.rewrite("file_path", |_| None),
            "NotebookEdit" => payload.rewrite("notebook_path", |_| None),
            "WebFetch" => payload::fetch([payload.text("url")?]),
            "WebSearch" => payload::web_search(),
            // If it removes the worktree, our hook does that with a command.
            "ExitWorktree" => Ok(Act::Shell),
            "EnterWorktree" if payload.optional("path").is_some() => payload.read("path"),
            "Agent" | "Task"
                if payload.optional("isolation").is_some_and(|it| it != "worktree") =>
            {
                Err("a subagent can run only on this machine, where its calls are gated".to_owned())
            }
            name if INTERNAL.split_whitespace().any(|internal| internal == name) => {
                Ok(Act::Internal)
            }
            _ => payload.invoke(),
        }
    }

    /// Claude Code can leave our module out, or drop it during a session. So the module marks each
    /// event that comes before a skill is loaded.
    fn skills_in(&self, payload: &Payload) -> Result<Vec<HookEvent>, String> {
        let is_marked = match (&*payload.hook_event_name, &*payload.tool_name) {
            ("PreToolUse", "Skill" | "Agent" | "Task") => {
                payload.tool_input.get("reports_origins").is_some()
            }
            ("UserPromptSubmit" | "UserPromptExpansion" | "SubagentStart", _) => {
                payload.reports_origins
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![HookEvent::ReportsOrigins(is_marked)])
    }

    fn worktree_script(&self, payload: &Payload, folders: &Folders) -> Option<Result<String>> {
        match &*payload.hook_event_name {
            "WorktreeCreate" => {
                Some(worktree::creation(Agent::Claude, payload.name.as_deref()?, folders))
            }
            "WorktreeRemove" => Some(Ok(worktree::removal(payload.worktree_path.as_deref()?))),
            _ => None,
        }
    }

    fn allow(&self, payload: &Payload) -> Option<Value> {
        // While planning, it is Claude's own rule that nothing is changed.
        (payload.permission_mode.as_deref() != Some("plan"))
            .then(|| decision("allow", "granted by skillrein"))
    }

    fn deny(&self, reason: &str) -> Value {
        decision("deny", reason)
    }

    fn shell(&self, script: &str, job: &Job) -> Option<(Vec<String>, String)> {
        let variable =
            |name: &str| job.variables().find(|(key, _)| key == name).map(|(_, value)| value);
        // The prefix also gets the person's hooks, status line and MCP servers.
        let is_persons = !script.contains(WRAPPING)
            && variable("CLAUDE_PROJECT_DIR").is_some()
            && variable("AI_AGENT")
                .is_none_or(|agent| !agent.to_string_lossy().ends_with("_agent"))
            && variable("CLAUDE_PLUGIN_ROOT")
                .is_none_or(|root| !Path::new(&root).join("SKILL.md").exists());
        let words = shlex::split(script).unwrap_or_default();
        let own = words.windows(3).rev().find_map(|words| match words {
            [and, eval, own] if and == "&&" && eval == "eval" => Some(own.as_str()),
            _ => None,
        });
        let shell = if words.get(1).is_some_and(|word| word.contains("/snapshot-zsh-")) {
            "zsh"
        } else {
            "bash"
        };
        (!is_persons).then(|| {
            ([shell, "-c", script].map(str::to_owned).into(), own.unwrap_or(script).to_owned())
        })
    }
}

pub fn decision(decision: &str, reason: &str) -> Value {
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason,
    }})
}

fn write_plugin(dir: &Path) -> Result<()> {
    let manifest = json!({"name": PLUGIN, "description": "Checks where each skill came from."});
    for (path, text) in [
        (".claude-plugin/plugin.json", &*manifest.to_string()),
        ("hooks/hooks.json", r#"{"modules": ["./claude.ts"]}"#),
        ("hooks/claude.ts", MODULE),
    ] {
        files::private_dir(files::parent(&dir.join(path)))?;
        files::write_unsynced(&dir.join(path), text)?;
    }
    Ok(())
}

/// Takes them off the command line.
fn given_settings(arguments: &mut Arguments) -> Result<Value> {
    // Its hint for resuming a session repeats our own flag.
    let given = arguments.take(&["--settings"]).into_iter().rfind(|value| !value.starts_with(KIT));
    given.map_or(Ok(json!({})), |given| read_json("--settings", &given))
}

/// An option's value is an object, or a file that holds one.
fn read_json(option: &str, given: &str) -> Result<Value> {
    let (path, is_json) = (Path::new(given), given.trim_start().starts_with('{'));
    let value: Value = match is_json {
        true => files::parse_json(Path::new(option), given)?,
        false => files::parse_json(path, &files::require_text(path)?)?,
    };
    Some(value)
        .filter(Value::is_object)
        .ok_or_else(|| Error::input(format!("{option} must be a JSON object")))
}
