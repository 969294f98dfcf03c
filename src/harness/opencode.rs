//! OpenCode. The wrapper is its shell, and a plugin puts its tools to the hook.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use skillrein_agents::{Agent, Folders, opencode, texts};
use skillrein_core::{
    base::{Result, files, home::resolve},
    model::Hash,
};
use skillrein_runtime::{Act, HarnessLayout, TemporaryAccess};
use skillrein_sandbox::KIT;

use super::{
    Arguments, HarnessAdapter, Launch, PRIVATE_TMP, SHELL, SkillSearch, merge, moved, patch,
    payload::{self, Payload},
    probe,
};

const PLUGIN: &str = include_str!("opencode.ts");
const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
/// These stay within OpenCode, or act only through other tools, which are hooked in turn.
const INTERNAL: &str = "task todowrite todoread question plan_enter plan_exit invalid";

pub struct OpenCode;

impl HarnessAdapter for OpenCode {
    fn tested_version(&self) -> &'static str {
        "1.19.5"
    }

    fn skill_search(&self, arguments: &Arguments, folders: &mut Folders) -> Result<SkillSearch> {
        // Its project can also be named with no option.
        let named = arguments.0.iter().filter_map(|word| fs::canonicalize(word).ok());
        folders.projects.extend(named.filter(|path| path.is_dir()));
        folders.projects.extend(arguments.folders(&["--dir"]));
        Ok(SkillSearch {
            agent: Some(Agent::OpenCode),
            never_made: Some(".opencode"),
            ..SkillSearch::default()
        })
    }

    fn built_in_skills(&self, opencode: &mut Command, _: &Path) -> Result<Vec<String>> {
        let off = ["AUTOUPDATE", "MODELS_FETCH", "PROJECT_CONFIG", "EXTERNAL_SKILLS"];
        opencode.envs(off.map(|it| (format!("OPENCODE_DISABLE_{it}"), "1")));
        opencode.env("npm_config_offline", "true").args(["--pure", "debug", "skill"]);
        let skills: Vec<Value> =
            files::parse_json(Path::new("opencode"), &probe::output(opencode, "")?)?;
        let own =
            skills.iter().filter(|it| it.get("location").is_some_and(|at| at == "<built-in>"));
        Ok(own.flat_map(|skill| texts(skill.get("name"))).map(str::to_owned).collect())
    }

    fn layout(&self, folders: &Folders, _: &Path) -> HarnessLayout {
        let data = moved("XDG_DATA_HOME", folders.home.join(".local/share")).join("opencode");
        let configs = opencode::config_files(folders);
        HarnessLayout {
            own_edits: configs.iter().filter_map(|file| with_schema(file)).collect(),
            own_files: &[
                ".opencode/.gitignore",
                ".opencode/package.json",
                ".opencode/package-lock.json",
                ".opencode/bun.lock",
                ".opencode/node_modules",
                ".git/opencode",
            ],
            notes: vec![data.join("plans"), data.join("tool-output")],
            // It tells the model to use this.
            temporary: vec![(Path::new(PRIVATE_TMP).join("opencode"), TemporaryAccess::Writable)],
            ..HarnessLayout::default()
        }
    }

    fn equip(&self, launch: &mut Launch<'_>) -> Result<()> {
        launch.arguments.refuse(&["--pure"], "switches plugins off")?;
        launch.arguments.refuse(&["--attach"], "runs the session elsewhere")?;
        files::write_unsynced(&launch.kit.join("opencode.ts"), PLUGIN)?;
        let searched = opencode::skill_paths(launch.folders, &mut Vec::new());
        let real = |dir: &PathBuf| Some(dir.canonicalize().ok()?.to_str()?.to_owned());
        let vetted = json!({
            "paths": Vec::from_iter(searched.iter().filter_map(real)),
            "downloads": opencode::downloads(&launch.home.user).to_string_lossy(),
        });
        files::write_unsynced(&launch.kit.join("opencode-skills.json"), &vetted.to_string())?;
        let theirs = env::var(CONFIG).ok().filter(|text| !text.trim().is_empty());
        let mut config =
            theirs.map_or(Ok(json!({})), |text| files::parse_json(Path::new(CONFIG), &text))?;
        // It silently skips a plugin that fails to load. The plugin lifts this denial.
        let ours = json!({"plugin": [format!("file://{KIT}/opencode.ts")], "shell": SHELL, "permission": {"**": "deny"}});
        merge(&mut config, ours);
        launch.variables.push((CONFIG, config.to_string()));
        Ok(())
    }

    fn act(&self, payload: &Payload) -> Result<Act, String> {
        match payload.tool_name.as_str() {
            "bash" => payload.shell(),
            "skill" => payload.skill("name"),
            "read" | "lsp" => payload.read("filePath"),
            "list" => payload.search("path", None, false),
            "glob" => payload.search("path", payload.optional("pattern"), false),
            "grep" => payload.search("path", None, true),
            // To OpenCode that is a folder named ~, and to the gate the home folder.
            "write" | "edit" if payload.path("filePath")?.starts_with("~") => {
                Err("give the file's absolute path".to_owned())
            }
            "write" => payload.put("filePath", "content"),
            "edit" => payload.replace(["filePath", "oldString", "newString", "replaceAll"]),
            "apply_patch" => patch::edits(payload.text("patchText")?).map(Act::Write),
            "webfetch" => payload::fetch([payload.text("url")?]),
            "websearch" | "codesearch" => payload::web_search(),
            name if INTERNAL.split_whitespace().any(|internal| internal == name) => {
                Ok(Act::Internal)
            }
            _ => payload.invoke(),
        }
    }

    fn allow(&self, _: &Payload) -> Option<Value> {
        None
    }

    fn deny(&self, reason: &str) -> Value {
        json!({"denial": reason})
    }
}

/// It adds this key to each file of settings that lacks it.
fn with_schema(file: &Path) -> Option<(PathBuf, Hash)> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.trim_start_matches(payload::is_blank).strip_prefix('{')?;
    let amended = format!("{{\n  \"$schema\": \"https://opencode.ai/config.json\",{rest}");
    Some((resolve(file), Hash::of(amended)))
}
