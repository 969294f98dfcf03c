//! Codex CLI. Its hook rewrites each command to go through the wrapper.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, OnceLock},
};

use serde_json::{Value, json};
use skillrein_agents::{Agent, Folders};
use skillrein_core::base::{Context, Error, Result, files, home::resolve, sync::lock};
use skillrein_runtime::{Act, HarnessLayout, HookEvent, LoadedSkill};

use super::{
    Arguments, HOOK, HOOK_TIMEOUT, HarnessAdapter, Launch, SkillSearch, claude,
    codex_app_server::{Replies, ask},
    codex_transcript::Transcript,
    merge, patch,
    payload::{self, Payload},
    probe, wrapped,
};

/// These stay within Codex, or act only through other tools, which are hooked in turn.
const INTERNAL: &str = "update_plan request_user_input tool_search list_agent_models spawn_agent send_input \
    send_message followup_task wait wait_agent close_agent resume_agent list_agents interrupt_agent sleep \
    get_goal create_goal update_goal exec write_stdin list_mcp_resources list_mcp_resource_templates";
const TESTED: &str = "0.177.3";
const BUNDLED: &str = "skills/.system";
const EVENTS: [&str; 4] = ["PreToolUse", "PostToolUse", "UserPromptSubmit", "PreModelRequest"];
/// Its own sandbox would keep the wrapper from the supervisor, and its questions would come twice.
/// A skill's MCP dependencies would be installed, and run, unasked.
const SETTINGS: [&str; 5] = [
    "features.hooks=true",
    "sandbox_mode=\"danger-full-access\"",
    "approval_policy=\"never\"",
    "features.skill_mcp_dependency_install=false",
    "features.daemon_auto_start=false",
];

#[derive(Default)]
pub struct Codex {
    /// Each conversation and subagent has its own.
    transcripts: Mutex<BTreeMap<PathBuf, Transcript>>,
    listing: OnceLock<Listing>,
}

/// How to ask this Codex for its skills.
struct Listing {
    program: PathBuf,
    settings: Vec<String>,
    projects: Vec<PathBuf>,
}

impl Listing {
    fn ask(&self) -> Result<Replies> {
        let mut codex = Command::new(&self.program);
        codex.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        ask(&mut codex, "skills/list", &json!({"cwds": self.projects}))
            .doing("ask Codex for its skills")
    }
}

/// The answer has a list for each project.
fn lists_in(answer: &Value) -> impl Iterator<Item = &Value> {
    answer.get("data").and_then(Value::as_array).into_iter().flatten()
}

/// The folders of all but its own skills.
fn skills_listed(answer: &Value) -> Vec<PathBuf> {
    let skills = lists_in(answer).filter_map(|list| list.get("skills")?.as_array()).flatten();
    let skills = skills.filter(|skill| skill.get("scope").is_none_or(|scope| scope != "system"));
    let files = skills.filter_map(|skill| skill.get("path")?.as_str());
    files.map(|file| files::parent(Path::new(file)).to_owned()).collect()
}

impl HarnessAdapter for Codex {
    fn tested_version(&self) -> &'static str {
        TESTED
    }

    fn skill_search(&self, arguments: &Arguments, folders: &mut Folders) -> Result<SkillSearch> {
        folders.projects.extend(arguments.folders(&["-C", "--cd"]));
        arguments.refuse(&["--remote", "--cloud"], "runs the session elsewhere")?;
        if is_read_only(arguments, folders) {
            let message =
                "Codex is set to be read-only, and skillrein's sandbox would replace its own";
            return Err(Error::input(message).help(
                "add `-s workspace-write`; to keep it read-only, also give skillrein a policy that denies fs.write.irrev(**)",
            ));
        }
        Ok(SkillSearch { agent: Some(Agent::Codex), ..SkillSearch::default() })
    }

    /// It reads a skill for a conversation's title with no sign to any hook.
    fn listed_skills(
        &self,
        program: &Path,
        arguments: &Arguments,
        folders: &mut Folders,
    ) -> Result<Vec<PathBuf>> {
        let own = Agent::Codex.folder(&folders.home);
        files::private_dir(&own)?;
        let listing = self.listing.get_or_init(|| Listing {
            program: program.to_owned(),
            settings: arguments.clone().take(&["-c", "--config"]),
            projects: arguments.folders(&["-C", "--cd"]),
        });
        let Replies { greeting, answer } = listing.ask()?;
        if let Some(used) = greeting.get("codexHome").and_then(Value::as_str)
            && resolve(Path::new(used)) != resolve(&own)
        {
            let message =
                format!("this Codex keeps its files in {used}, and not in {}", own.display());
            return Err(
                Error::input(message).help("set CODEX_HOME to that folder for skillrein too")
            );
        }
        // A wrapper may move it to another project, whose skill folders are still empty.
        let projects = lists_in(&answer).filter_map(|list| list.get("cwd")?.as_str());
        folders.projects.extend(projects.map(PathBuf::from));
        Ok(skills_listed(&answer))
    }

    /// They are files, in `BUNDLED`.
    fn built_in_skills(&self, _: &mut Command, _: &Path) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn layout(&self, folders: &Folders, _: &Path) -> HarnessLayout {
        HarnessLayout {
            bundled: Some(Agent::Codex.folder(&folders.home).join(BUNDLED)),
            ..HarnessLayout::default()
        }
    }

    fn equip(&self, launch: &mut Launch<'_>) -> Result<()> {
        let arguments = &mut launch.arguments;
        arguments.take(&["-a", "--ask-for-approval", "-s", "--sandbox"]);
        arguments.0.retain(|word| word != "--full-auto" && word != "--approve-for-me");
        let disabled = arguments
            .take(&["--disable"])
            .into_iter()
            .map(|feature| format!("features.{feature}=false"));
        // Those after a subcommand would replace those before it, and ours must come last.
        let mut settings = Vec::from_iter(disabled.chain(arguments.take(&["-c", "--config"])));
        let hooks = EVENTS.map(|event| {
            // Codex waits for this one, but lets it block nothing.
            let blocks = if event == "PreModelRequest" { "" } else { ",onFailure=\"block\"" };
            let hook =
                format!("{{type=\"command\",command=\"{HOOK}\",timeout={HOOK_TIMEOUT}{blocks}}}");
            format!("hooks.{event}=[{{hooks=[{hook}]}}]")
        });
        let hashes = |folder: &Path| trust(launch.program, &hooks, folder);
        let (trust, folder) =
            probe::remembered(launch.home, launch.program, &hooks.concat(), hashes)?;
        launch.bundled = Some(folder.join(BUNDLED)).filter(|folder| folder.is_dir());
        settings.extend(SETTINGS.map(str::to_owned).into_iter().chain(hooks).chain([trust]));
        arguments.prepend(settings.iter().flat_map(|setting| ["-c", setting]));
        // A daemon that is already running lives outside the view.
        if arguments.has(&["--no-daemon"]).is_none() {
            arguments.prepend(["--no-daemon"]);
        }
        Ok(())
    }

    fn act(&self, payload: &Payload) -> Result<Act, String> {
        match payload.tool_name.as_str() {
            "Bash" => payload.shell(),
            "apply_patch" => patch::edits(payload.text("command")?).map(Act::Write),
            "view_image" => payload.read("path"),
            "web_search" => payload::web_search(),
            name if INTERNAL.split_whitespace().any(|internal| internal == name) => {
                Ok(Act::Internal)
            }
            _ => payload.invoke(),
        }
    }

    fn skills_in(&self, payload: &Payload) -> Result<Vec<HookEvent>, String> {
        // At a prompt it has listed the skills, and has not yet read those that the prompt names.
        let path = match (&*payload.hook_event_name, &payload.transcript_path) {
            ("UserPromptSubmit" | "PreModelRequest", Some(path)) => path,
            ("UserPromptSubmit", None) => {
                let listing = self.listing.get().ok_or("Codex was not asked for its skills")?;
                let Replies { answer, .. } = listing.ask().map_err(|error| error.message)?;
                return Ok(vec![HookEvent::SkillsOffered(skills_listed(&answer))]);
            }
            _ => return Ok(Vec::new()),
        };
        let mut transcripts = lock(&self.transcripts);
        let transcript = transcripts.entry(path.clone()).or_default();
        transcript.prompts.extend(payload.prompt.clone());
        // No refusal keeps it from sending its request, so this ends the session.
        Ok(transcript.read_on(path).unwrap_or_else(|why| {
            let name = format!("that Codex's transcript would name ({why})");
            let path = Some(path.clone());
            vec![HookEvent::SkillLoad(LoadedSkill { name, path, ignores_refusal: true })]
        }))
    }

    fn allow(&self, payload: &Payload) -> Option<Value> {
        let command = wrapped(payload.optional("command").filter(|_| payload.tool_name == "Bash")?);
        let mut allowed = claude::decision("allow", "granted by skillrein");
        merge(&mut allowed, json!({"hookSpecificOutput": {"updatedInput": {"command": command}}}));
        Some(allowed)
    }

    fn deny(&self, reason: &str) -> Value {
        claude::decision("deny", reason)
    }
}

/// By its flag, or else by any of its settings.
fn is_read_only(arguments: &Arguments, folders: &Folders) -> bool {
    const MODE: &str = "read-only";
    let own = Agent::Codex.folder(&folders.home);
    let profiles = arguments
        .clone()
        .take(&["-p", "--profile"])
        .into_iter()
        .map(|profile| own.join(format!("{profile}.config.toml")));
    let projects = folders.projects.iter().map(|project| project.join(".codex/config.toml"));
    let files = profiles.chain([own.join("config.toml")]).chain(projects);
    let mut settings = files
        .filter_map(|file| files::read_text(&file).ok()?)
        .chain(arguments.clone().take(&["-c", "--config"]));
    let sets_it = |text: String| {
        text.lines().any(|line| {
            line.trim_start().starts_with("sandbox_mode")
                && line.split('#').next().is_some_and(|code| code.contains(MODE))
        })
    };
    arguments
        .clone()
        .take(&["-s", "--sandbox"])
        .pop()
        .map_or_else(|| settings.any(sets_it), |mode| mode == MODE)
}

/// Codex silently skips a hook whose hash it does not trust, so it is asked for the hashes of ours.
/// The flag that waives this would trust a project's hooks as well. In this empty `home` it also
/// installs its own skills, which it could not do in the view.
fn trust(program: &Path, hooks: &[String], home: &Path) -> Result<String> {
    let mut codex = Command::new(program);
    let settings = hooks.iter().map(String::as_str).chain(["features.hooks=true"]);
    codex.args(settings.flat_map(|setting| ["-c", setting]));
    codex.env("CODEX_HOME", home).current_dir("/");
    let Replies { answer, .. } = ask(&mut codex, "hooks/list", &json!({"cwds": ["/"]}))
        .doing("ask Codex about its hooks")?;
    let listed = answer.pointer("/data/0/hooks").and_then(Value::as_array).into_iter().flatten();
    let entry = |hook: &Value| {
        Some(format!(
            "{}={{trusted_hash={},enabled=true}}",
            hook.get("key")?,
            hook.get("currentHash")?
        ))
    };
    let ours = Vec::from_iter(
        listed
            .filter(|hook| hook.get("command").is_some_and(|command| command == HOOK))
            .filter_map(entry),
    );
    if ours.len() != hooks.len() {
        return Err(Error::runtime(
            "this Codex does not list skillrein's hooks, so its calls could not be gated",
        )
        .help(format!("use version {TESTED} or later")));
    }
    Ok(format!("hooks.state={{{}}}", ours.join(",")))
}
