//! Claude Code. Its shell prefix catches every command, so that `cd` and the person's aliases
//! work, and its hooks catch every other tool.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use skillrein_agents::Agent;
use skillrein_core::base::{Error, Result, files};
use skillrein_runtime::{Act, HarnessLayout, TemporaryAccess};
use skillrein_sandbox::{Job, KIT};

use super::{
    Arguments, HOOK, HOOK_TIMEOUT, HarnessAdapter, Launch, SHELL, SkillSearch, merge,
    payload::{self, Payload},
};

/// These stay within Claude, or act only through other tools, which are hooked in turn.
const INTERNAL: &str = "Agent Task TodoWrite TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput \
    KillShell KillBash AskUserQuestion EnterPlanMode ExitPlanMode ToolSearch ListAgents ReportFindings \
    ScheduleWakeup StructuredOutput DeferredToolPlaceholder ListMcpResourcesTool CronList";
const NO_WORKTREE: &str = "another checkout's skills have not been vetted; work in this one";
/// How it ends each command of the model's, to learn where that left off.
const WRAPPING: &str = "pwd -P >|";
/// The person's aliases and functions, which each command loads.
const SNAPSHOTS: &str = "shell-snapshots";

pub struct Claude;

impl HarnessAdapter for Claude {
    fn tested_version(&self) -> &'static str {
        "2.1.358"
    }

    fn skill_search(&self, _: &Path, arguments: &Arguments) -> SkillSearch {
        SkillSearch {
            agent: Some(Agent::Claude),
            projects: arguments.folders(&["--add-dir"]),
            plugins: arguments.folders(&["--plugin-dir"]),
            ..SkillSearch::default()
        }
    }

    fn layout(&self, home: &Path, workspace: &Path, arguments: &Arguments) -> HarnessLayout {
        let own = Agent::Claude.folder(home);
        let slug =
            |dir: &Path| dir.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let projects = [workspace.to_owned(), std::env::current_dir().unwrap_or_default()];
        let tasks = format!("/tmp/claude-{}", rustix::process::getuid().as_raw());
        let added = arguments.folders(&["--add-dir"]);
        let commands = projects
            .iter()
            .flat_map(|project| project.ancestors())
            .chain(added.iter().map(PathBuf::as_path));
        let commands = commands
            .map(|dir| dir.join(".claude/commands"))
            .filter(|folder| folder.starts_with(workspace) || folder.exists());
        HarnessLayout {
            frozen: commands.chain([own.join("commands")]).collect(),
            omitted: Some(".claude-plugin"),
            runs_on_load: Some(declares_hooks),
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
        ];
        // With `args`, it is run with no shell and no prefix.
        let hook = json!({"type": "command", "command": HOOK, "args": [], "timeout": HOOK_TIMEOUT, "onFailure": "block"});
        let (always, after) =
            (json!([{"hooks": [hook]}]), json!([{"matcher": "^(?!Bash$)", "hooks": [hook]}]));
        // These outrank a project's settings, which could otherwise switch the gate off.
        let ours = json!({
            "disableAllHooks": false,
            "disableAgentView": true,
            "sandbox": {"enabled": false},
            "permissions": {"allow": ["Bash"]},
            "env": Map::from_iter(variables.map(|(name, value)| (name.to_owned(), value.into()))),
            "hooks": {
                "PreToolUse": always, "UserPromptSubmit": always, "UserPromptExpansion": always,
                "PostToolUse": after, "PostToolUseFailure": after,
            },
        });
        // Its hint for resuming a session repeats our own flag.
        let given = arguments.take(&["--settings"]);
        let mut settings = given
            .into_iter()
            .rfind(|value| !value.starts_with(KIT))
            .map_or(Ok(json!({})), |value| read_settings(&value))?;
        merge(&mut settings, ours);
        files::write_unsynced(&launch.kit.join("claude.json"), &settings.to_string())?;
        arguments.prepend(["--settings".to_owned(), format!("{KIT}/claude.json")]);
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
            "EnterWorktree" => Err(NO_WORKTREE.to_owned()),
            "Agent" | "Task" if payload.optional("isolation").is_some() => {
                Err(NO_WORKTREE.to_owned())
            }
            name if INTERNAL.split_whitespace().any(|internal| internal == name) => {
                Ok(Act::Internal)
            }
            _ => payload.invoke(),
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

/// A hook with `args`, or one that is a URL, would not pass through the prefix, and any hook can
/// rewrite a call after the gate has seen it. Whatever might spell the key counts.
fn declares_hooks(skill_md: &str) -> bool {
    let Some(rest) =
        skill_md.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).strip_prefix("---")
    else {
        return false;
    };
    let frontmatter = rest.split("\n---").next().unwrap_or(rest);
    let is_key = |(at, _): (usize, &str)| {
        let (before, after) = (
            frontmatter.get(..at).unwrap_or_default(),
            frontmatter.get(at + 5..).unwrap_or_default(),
        );
        let is_prose =
            before.strip_suffix(' ').is_some_and(|before| before.ends_with(char::is_alphanumeric))
                && !before.contains(['&', '!']);
        !is_prose
            && (after.trim_start_matches(['"', '\'', ' ', '\t', '\r', '\n']).starts_with(':')
                || before.contains(['&', '?']))
    };
    let parsed = serde_saphyr::from_str::<Value>(frontmatter).ok();
    let is_escaped = parsed.is_none()
        && ["\\x", "\\u", "\\U", "\\\n", "\\\r"].iter().any(|escape| frontmatter.contains(escape));
    match parsed {
        Some(Value::Object(keys)) if keys.contains_key("hooks") || keys.contains_key("<<") => true,
        Some(Value::Object(_)) => frontmatter.lines().any(|line| line.starts_with("hooks")),
        _ => is_escaped || frontmatter.match_indices("hooks").any(is_key),
    }
}

fn read_settings(given: &str) -> Result<Value> {
    let (path, is_json) = (Path::new(given), given.trim_start().starts_with('{'));
    let settings: Value = match is_json {
        true => files::parse_json(Path::new("--settings"), given)?,
        false => files::parse_json(path, &files::require_text(path)?)?,
    };
    Some(settings)
        .filter(Value::is_object)
        .ok_or_else(|| Error::input("--settings must be a JSON object"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_are_found_however_the_key_is_spelled() {
        let declares =
            |yaml| declares_hooks(&format!("---\nname: a\n{yaml}\n---\nhooks: in the body"));
        for yaml in [
            "hooks:\n  Stop: []",
            "\"h\\x6foks\": {}",
            "? hooks\n: {}",
            "a: &k hooks\n*k : {}",
            "d: a: b\n'hooks' : {}",
            "x: &x {hooks: 1}\n<<: *x",
        ] {
            assert!(declares(yaml), "{yaml}");
        }
        for yaml in
            ["description: Use React hooks", "description: React hooks: a guide", "tags: [hooks]"]
        {
            assert!(!declares(yaml), "{yaml}");
        }
    }
}
