//! Gemini CLI. Its hooks come in an extension that only this launch sees.
//!
//! It runs a tool when a hook stalls or is switched off. So the hook adds a secret argument to
//! each call that it lets through, and a policy denies whatever lacks it.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use skillrein_agents::{Agent, Folders};
use skillrein_core::base::{Context, Error, Result, files};
use skillrein_runtime::{Act, HarnessLayout, HookEvent, LoadedSkill};
use skillrein_sandbox::{Access, Graft, KIT};

use super::{
    Arguments, HOOK, HOOK_TIMEOUT, HarnessAdapter, Launch, SkillSearch, merge,
    payload::{self, PASS, Payload},
    probe, wrapped,
};

/// These stay within Gemini, or act only through other tools, which are hooked in turn.
const INTERNAL: &str = "invoke_agent ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs \
    list_mcp_resources update_topic write_todos list_background_processes read_background_output";
/// The tools that need the pass. An MCP server would be handed it, and `activate_skill` rejects it.
const ACTING: [&str; 5] =
    ["run_shell_command", "write_file", "replace", "web_fetch", "google_web_search"];
/// Where its own skills are, when it is bundled and when it is not.
const BUILT_IN: [&str; 2] = ["bundle/builtin", "dist/src/skills/builtin"];
const EXTENSION: &str = "skillrein";

pub struct Gemini {
    /// Also in the hooks' names, so that no project can list them as disabled.
    pass: String,
}

impl Gemini {
    pub fn new() -> Result<Self> {
        let random = getrandom::u64().map_err(|e| Error::runtime(format!("no randomness: {e}")))?;
        Ok(Self { pass: format!("{random:016x}") })
    }

    fn policy(&self) -> String {
        let (tools, pass) = (json!(ACTING), format!("\"{PASS}\":\"{}\"", self.pass));
        // The person's own rules outrank these, and planning is left to Gemini's.
        let modes = "modes = ['default', 'autoEdit', 'yolo']";
        let allow = format!("decision = 'allow'\npriority = 2\n{modes}");
        // With no pattern, a denied tool would not be offered to the model at all.
        format!(
            "[[rule]]\ntoolName = {tools}\nargsPattern = '{pass}'\n{allow}\n\n\
             [[rule]]\ntoolName = 'activate_skill'\n{allow}\n\n\
             [[rule]]\ntoolName = '*'\nmcpName = '*'\n{allow}\n\n\
             [[rule]]\ntoolName = {tools}\nargsPattern = '.'\ndecision = 'deny'\npriority = 1\n{modes}\n\
             denyMessage = 'skillrein: refused: its hook did not see this call.'\n"
        )
    }
}

impl HarnessAdapter for Gemini {
    fn tested_version(&self) -> &'static str {
        "0.72.0"
    }

    fn skill_search(&self, _: &Arguments, _: &mut Folders) -> Result<SkillSearch> {
        Ok(SkillSearch { agent: Some(Agent::Gemini), ..SkillSearch::default() })
    }

    fn built_in_skills(&self, gemini: &mut Command, empty: &Path) -> Result<Vec<String>> {
        gemini.env("GEMINI_CLI_HOME", empty);
        let printed = probe::output(gemini.args(["skills", "list", "--all"]), "")?;
        let own = printed.lines().filter(|line| line.ends_with("[Built-in]"));
        Ok(own.filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
    }

    fn layout(&self, folders: &Folders, _: &Path) -> HarnessLayout {
        HarnessLayout {
            memory: vec![Agent::Gemini.folder(&folders.home).join("tmp")],
            ..HarnessLayout::default()
        }
    }

    fn equip(&self, launch: &mut Launch<'_>) -> Result<()> {
        let Launch { arguments, kit, grafts, .. } = launch;
        arguments.refuse(&["-s", "--sandbox"], "moves the session into a container")?;
        let (own, extensions) = (Agent::Gemini.folder(&launch.home.user), kit.join("extensions"));
        let hook = json!([{"hooks": [{
            "type": "command",
            "name": format!("skillrein-{:.6}", skillrein_core::model::Hash::of(&self.pass)),
            "command": format!("{HOOK} || {{ echo >&2 'skillrein: the call was not let through'; exit 2; }}"),
            "timeout": HOOK_TIMEOUT * 1000,
        }]}]);
        let ours = extensions.join(EXTENSION);
        files::private_dir(&ours.join("hooks"))?;
        let hooks = json!({"hooks": {"BeforeTool": hook, "AfterTool": hook, "BeforeAgent": hook}});
        files::write_unsynced(&ours.join("hooks/hooks.json"), &hooks.to_string())?;
        let manifest = json!({"name": EXTENSION, "version": env!("CARGO_PKG_VERSION")});
        files::write_unsynced(&ours.join("gemini-extension.json"), &manifest.to_string())?;

        let installed = own.join("extensions");
        fs::create_dir_all(&installed).at("create", &installed)?;
        grafts.push(Graft::new(&extensions, &installed, Access::ReadOnly));
        for entry in files::children(&installed)
            .iter()
            .filter(|entry| entry.exists() && !entry.ends_with(EXTENSION))
        {
            let point = extensions.join(entry.file_name().unwrap_or_default());
            if entry.is_dir() { fs::create_dir(&point) } else { fs::write(&point, "") }
                .at("create", &point)?;
            grafts.push(Graft::new(entry, entry, Access::Writable));
        }

        let projects = [launch.workspace.to_owned(), std::env::current_dir().unwrap_or_default()];
        let folders = [own.clone()].into_iter().chain(projects.map(|dir| dir.join(".gemini")));
        for (number, file) in folders.map(|dir| dir.join("settings.json")).enumerate() {
            let mut settings = skillrein_agents::settings(&file).ok().flatten().unwrap_or_default();
            if settings.pointer("/hooksConfig/enabled").is_some_and(|enabled| enabled != true) {
                merge(&mut settings, json!({"hooksConfig": {"enabled": true}}));
                let copy = kit.join(format!("settings-{number}.json"));
                files::write_unsynced(&copy, &settings.to_string())?;
                grafts.push(Graft::new(&copy, &file, Access::ReadOnly));
            }
        }

        files::write_unsynced(&kit.join("gemini.toml"), &self.policy())?;
        // Naming any policy makes it pass over the person's own folder of them.
        let usual = Some(own.join("policies"))
            .filter(|folder| folder.is_dir() && arguments.has(&["--policy"]).is_none());
        arguments.prepend(usual.map(|dir| format!("--policy={}", dir.display())));
        arguments.prepend([format!("--policy={KIT}/gemini.toml")]);
        let mut chosen = arguments.take(&["-e", "--extensions"]);
        if !chosen.is_empty() {
            chosen.retain(|name| name != "none");
            arguments.prepend(
                chosen
                    .iter()
                    .map(String::as_str)
                    .chain([EXTENSION])
                    .map(|name| format!("--extensions={name}")),
            );
        }
        Ok(())
    }

    fn act(&self, payload: &Payload) -> Result<Act, String> {
        match payload.tool_name.as_str() {
            _ if payload.mcp_context.is_some() => payload.invoke(),
            "run_shell_command" => payload.shell(),
            "activate_skill" => payload.skill("name"),
            "read_file" => payload.read("file_path"),
            "list_directory" => payload.search("dir_path", None, false),
            "glob" => payload.search("dir_path", payload.optional("pattern"), false),
            "grep_search" => payload.search("dir_path", None, true),
            "read_many_files" => {
                let patterns = payload
                    .tool_input
                    .get("include")
                    .and_then(Value::as_array)
                    .into_iter()
                    .flatten();
                payload.search("dir_path", patterns.filter_map(Value::as_str), true)
            }
            // It would decode these, and so write elsewhere.
            "write_file" | "replace" if is_encoded(payload.text("file_path")?) => {
                Err("a file's name cannot have a %-escape here; use a shell command".to_owned())
            }
            "write_file" => payload.put("file_path", "content"),
            "replace" => {
                payload.replace(["file_path", "old_string", "new_string", "allow_multiple"])
            }
            "web_fetch" => {
                let words = ["url", "prompt"]
                    .iter()
                    .filter_map(|key| payload.optional(key))
                    .flat_map(str::split_whitespace);
                payload::fetch(words.filter(|word| word.contains("://")))
            }
            "google_web_search" => payload::web_search(),
            name if name.starts_with("tracker_")
                || INTERNAL.split_whitespace().any(|internal| internal == name) =>
            {
                Ok(Act::Internal)
            }
            _ => payload.invoke(),
        }
    }

    /// It says where a skill came from only in what it shows of the result, which a hook can withhold.
    fn skills_in(&self, payload: &Payload) -> Result<Vec<HookEvent>, String> {
        let has_failed = payload.tool_response.get("error").is_some_and(|it| !it.is_null());
        if payload.hook_event_name != "AfterTool"
            || payload.tool_name != "activate_skill"
            || has_failed
        {
            return Ok(Vec::new());
        }
        let name = payload.text("name")?.to_owned();
        let lead = format!("Skill **{name}** activated. Resources loaded from `");
        let shown = payload.tool_response.get("returnDisplay").and_then(Value::as_str);
        let (folder, _) =
            shown.and_then(|shown| shown.strip_prefix(&lead)?.split_once("`:\n\n")).ok_or(
                "this Gemini CLI does not say where a skill came from; use the tested version",
            )?;
        let is_built_in = BUILT_IN.iter().any(|own| files::parent(folder.as_ref()).ends_with(own));
        let path = (!is_built_in).then(|| folder.into());
        Ok(vec![HookEvent::SkillLoad(LoadedSkill { name, path, ignores_refusal: false })])
    }

    fn allow(&self, payload: &Payload) -> Option<Value> {
        ACTING.contains(&payload.tool_name.as_str()).then(|| {
            let mut input = payload.tool_input.clone();
            merge(&mut input, json!({PASS: self.pass}));
            match (payload.optional("command"), payload.path("file_path")) {
                (Some(script), _) if payload.tool_name == ACTING[0] => {
                    merge(&mut input, json!({"command": wrapped(script)}))
                }
                // Given a relative path that is not there, it would look for a file of that name.
                (_, Ok(path)) => merge(&mut input, json!({"file_path": payload.cwd.join(path)})),
                _ => {}
            }
            json!({"decision": "allow", "hookSpecificOutput": {"tool_input": input}})
        })
    }

    fn deny(&self, reason: &str) -> Value {
        json!({"decision": "deny", "reason": reason})
    }
}

fn is_encoded(path: &str) -> bool {
    path.as_bytes().windows(3).any(
        |bytes| matches!(bytes, [b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit()),
    )
}
