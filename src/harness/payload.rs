//! A hook's payload. The harnesses share its shape, and differ in their tools.

use std::path::{Path, PathBuf};

use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;
use skillrein_core::{
    audit::Cause,
    base::json,
    gate::Call,
    model::{Endpoint, Hash},
};
use skillrein_runtime::{Act, Change, Edit, Executor, HookEvent, LoadedSkill, ToolCall};

use super::HarnessAdapter;

/// The argument that tells Gemini's policy that a call has been through the gate.
pub const PASS: &str = "skillrein_pass";

#[derive(Deserialize)]
pub struct Payload {
    pub hook_event_name: String,
    #[serde(default)]
    pub cwd: PathBuf,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
    tool_use_id: Option<String>,
    #[serde(default)]
    pub tool_response: Value,
    #[serde(default)]
    error: Value,
    pub permission_mode: Option<String>,
    pub mcp_context: Option<McpContext>,
    pub prompt: Option<String>,
    command_name: Option<String>,
    command_source: Option<String>,
    expansion_type: Option<String>,
    agent_type: Option<String>,
    /// Of a worktree to make, and of one to remove.
    pub name: Option<String>,
    pub worktree_path: Option<PathBuf>,
    pub transcript_path: Option<PathBuf>,
    /// In the event `SkillLoad`, which our own modules send.
    skill: Option<LoadedSkill>,
    /// Set by our module in Claude Code.
    #[serde(default)]
    pub reports_origins: bool,
}

#[derive(Deserialize)]
pub struct McpContext {
    pub server_name: String,
    pub tool_name: String,
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        // A call must be read exactly as the harness reads it. A report only needs to arrive.
        let mended = || {
            json::object(&mend_surrogates(bytes)?).ok().filter(|payload: &Self| !payload.is_call())
        };
        json::object(bytes)
            .or_else(|why| mended().ok_or(format!("the hook's payload is malformed: {why}")))
    }

    fn is_call(&self) -> bool {
        matches!(self.hook_event_name.as_str(), "PreToolUse" | "BeforeTool")
    }

    /// The harness's own commands and an MCP server's prompts are none.
    fn expands_a_skill(&self) -> bool {
        !matches!(self.command_source.as_deref(), Some("builtin" | "bundled"))
            && self.expansion_type.as_deref() != Some("mcp_prompt")
    }

    /// What this event loads besides. A session's main agent can be a subagent's definition, and a
    /// subagent is asked about at each call, since nothing can keep it from starting.
    pub fn loads(&self) -> Vec<HookEvent> {
        let (mut subagents, mut workflow) = (Vec::from_iter(self.agent_type.as_deref()), None);
        match (self.hook_event_name.as_str(), self.tool_name.as_str()) {
            ("PreToolUse", "Agent" | "Task") => {
                subagents.push(self.optional("subagent_type").unwrap_or("general-purpose"));
            }
            ("PreToolUse", "Workflow") => workflow = self.optional("name"),
            ("PreToolUse" | "SubagentStart" | "UserPromptSubmit", _) => {}
            _ => subagents.clear(),
        }
        let is_starting = |name: &str| !self.is_call() || self.agent_type.as_deref() != Some(name);
        let subagent = |name: &str| HookEvent::Subagent {
            name: name.to_owned(),
            is_starting: is_starting(name),
        };
        let workflow = workflow.map(|name| HookEvent::Slash(name.to_owned()));
        subagents.into_iter().map(subagent).chain(workflow).collect()
    }

    /// `None` for an event that needs no answer.
    pub fn event(&self, adapter: &dyn HarnessAdapter) -> Result<Option<HookEvent>, String> {
        let cwd = || {
            let cwd = Some(self.cwd.clone()).filter(|path| path.is_absolute());
            cwd.ok_or_else(|| "the hook's payload lacks an absolute `cwd`".to_owned())
        };
        Ok(Some(match self.hook_event_name.as_str() {
            _ if self.is_call() && self.tool_name.is_empty() => {
                return Err("the hook's payload lacks `tool_name`".to_owned());
            }
            _ if self.is_call() => {
                let (cwd, act) = (cwd()?, adapter.act(self)?);
                HookEvent::Before(ToolCall {
                    executor: Executor::Harness(self.id()),
                    cwd,
                    cause: self.cause(&act),
                    act,
                })
            }
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => {
                let reported = [Some(&self.error), self.tool_response.get("error")];
                let error = reported.into_iter().flatten().find(|error| !error.is_null());
                HookEvent::After {
                    id: self.id(),
                    error: error.map(|error| {
                        error.as_str().map_or_else(|| error.to_string(), str::to_owned)
                    }),
                }
            }
            "UserPromptSubmit" | "BeforeAgent" => {
                HookEvent::Prompt { text: self.prompt.clone().unwrap_or_default(), cwd: cwd()? }
            }
            "UserPromptExpansion" if self.expands_a_skill() => {
                HookEvent::Slash(self.command_name.clone().unwrap_or_default())
            }
            "PreSkillShellCommand" if self.expands_a_skill() => HookEvent::InlineCommand {
                skill: self.command_name.clone().unwrap_or_default(),
                command: self.text("command")?.to_owned(),
            },
            "SkillLoad" => {
                HookEvent::SkillLoad(self.skill.clone().ok_or("the hook's payload lacks `skill`")?)
            }
            _ => return Ok(None),
        }))
    }

    /// Gemini gives none, so there a call is known by what it asks for.
    fn id(&self) -> String {
        self.tool_use_id.clone().unwrap_or_else(|| {
            let mut input = self.tool_input.clone();
            if let Some(fields) = input.as_object_mut() {
                fields.remove(PASS);
                fields.extend(self.path("file_path").ok().map(|file| {
                    ("file_path".to_owned(), self.cwd.join(file).to_string_lossy().into())
                }));
                fields.sort_keys();
            }
            Hash::of(format!("{} {input}", self.tool_name)).to_string()
        })
    }

    fn cause(&self, act: &Act) -> Cause {
        let command = match act {
            Act::Shell => self.optional("command").map(str::to_owned),
            Act::Invoke { .. } | Act::Send(_) => Some(self.tool_input.to_string()),
            _ => None,
        };
        let reason = ["description", "instruction"]
            .iter()
            .find_map(|key| self.optional(key))
            .filter(|_| !matches!(act, Act::Invoke { .. }));
        Cause { tool: Some(self.tool_name.clone()), command, reason: reason.map(str::to_owned) }
    }

    pub fn optional(&self, key: &str) -> Option<&str> {
        self.tool_input.get(key)?.as_str()
    }

    pub fn text(&self, key: &str) -> Result<&str, String> {
        let text = self
            .optional(key)
            .ok_or_else(|| format!("the call to {} lacks the text `{key}`", self.tool_name))?;
        Some(text)
            .filter(|text| key != "command" || !text.contains('\0'))
            .ok_or_else(|| "a command cannot hold a NUL".to_owned())
    }

    pub fn path(&self, key: &str) -> Result<PathBuf, String> {
        plain_path(self.text(key)?)
    }

    pub fn shell(&self) -> Result<Act, String> {
        self.text("command").map(|_| Act::Shell)
    }

    pub fn skill(&self, key: &str) -> Result<Act, String> {
        Ok(Act::Skill(self.text(key)?.to_owned()))
    }

    pub fn read(&self, key: &str) -> Result<Act, String> {
        Ok(Act::Read { paths: vec![self.path(key)?], searches: false })
    }

    /// A look through the folder at `key`, or wherever the `patterns` lead from there.
    pub fn search<'a>(
        &self,
        key: &str,
        patterns: impl IntoIterator<Item = &'a str>,
        searches: bool,
    ) -> Result<Act, String> {
        let base = Path::new(self.optional(key).unwrap_or("."));
        let start = |pattern: &str| {
            let names = || Path::new(pattern).iter();
            let is_fixed =
                |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{']);
            let climbs =
                names().skip_while(is_fixed).any(|name| name.to_string_lossy().contains(".."));
            (!climbs).then(|| base.join(PathBuf::from_iter(names().take_while(is_fixed))))
        };
        let mut paths: Vec<_> = patterns
            .into_iter()
            .map(start)
            .collect::<Option<_>>()
            .ok_or("a pattern cannot have `..` after a wildcard")?;
        paths.extend(paths.is_empty().then(|| base.to_owned()));
        Ok(Act::Read { paths, searches })
    }

    pub fn put(&self, key: &str, content: &str) -> Result<Act, String> {
        Ok(Act::Write(vec![Edit {
            path: self.path(key)?,
            change: Change::Put(self.text(content)?.to_owned()),
        }]))
    }

    /// The keys of the path, the old text, the new text, and the flag for every occurrence.
    pub fn replace(&self, [path, old, new, all]: [&str; 4]) -> Result<Act, String> {
        let (old, new) = (self.text(old)?.to_owned(), self.text(new)?.to_owned());
        let all = self.tool_input.get(all).is_some_and(|flag| flag == true);
        self.rewrite(path, move |text| {
            let is_crlf = !text.contains(&old) && text.contains("\r\n");
            let [old, new] = [&old, &new]
                .map(|side| if is_crlf { side.replace('\n', "\r\n") } else { side.clone() });
            let found = text.matches(&old).count();
            (found == 1 || all && found > 1 && !old.is_empty()).then(|| text.replace(&old, &new))
        })
    }

    pub fn rewrite(
        &self,
        key: &str,
        predict: impl Fn(&str) -> Option<String> + Send + 'static,
    ) -> Result<Act, String> {
        let path = self.path(key)?;
        Ok(Act::Write(vec![Edit { change: Change::From(path.clone(), Box::new(predict)), path }]))
    }

    /// Under the name that capabilities use, which for MCP is `mcp__SERVER__TOOL` in every harness.
    pub fn invoke(&self) -> Result<Act, String> {
        let mcp = self
            .mcp_context
            .as_ref()
            .map(|context| format!("mcp__{}__{}", context.server_name, context.tool_name));
        Ok(Act::Invoke {
            name: mcp.unwrap_or_else(|| self.tool_name.clone()),
            arguments: self.tool_input.clone(),
        })
    }
}

/// JavaScript cuts long output anywhere, and writes half a character as an escape that is no text.
/// It escapes no whole character that way.
fn mend_surrogates(json: &[u8]) -> Option<Vec<u8>> {
    let escape: Regex = Regex::new(r"(\\\\)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}").ok()?;
    let mend = |found: &Captures<'_>| if found.get(1).is_some() { r"\\" } else { "\u{fffd}" };
    Some(escape.replace_all(json, mend).into_owned())
}

/// What Rust's `trim` removes, or JavaScript's.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// Harnesses tidy a path each in their own way, so one that needs tidying is refused.
pub fn plain_path(text: &str) -> Result<PathBuf, String> {
    let trimmed: &str = text.trim_matches(is_blank);
    let is_plain: bool = !text.is_empty() && trimmed == text && !text.contains('\0');
    is_plain.then(|| text.into()).ok_or_else(|| format!("`{text}` is not a usable path"))
}

pub fn fetch<'a>(urls: impl IntoIterator<Item = &'a str>) -> Result<Act, String> {
    let endpoint = |text: &str| {
        let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.as_ref()
            .and_then(Endpoint::of_url)
            .ok_or_else(|| format!("`{text}` is not an http or https URL"))
    };
    let hosts: Vec<_> = urls.into_iter().map(endpoint).collect::<Result<_, _>>()?;
    if hosts.is_empty() {
        web_search()
    } else {
        Ok(Act::Send(hosts.into_iter().map(Call::egress).collect()))
    }
}

/// A search goes to whichever engine the harness uses, so capabilities name it `web-search`.
pub fn web_search() -> Result<Act, String> {
    fetch(["https://web-search"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fuzzing::nested, harness::claude::Claude};

    fn step(event: &str, rest: &str) -> Result<Option<HookEvent>, String> {
        let json =
            format!(r#"{{"hook_event_name":"{event}","cwd":"/","tool_name":"Read",{rest}}}"#);
        Payload::parse(json.as_bytes())?.event(&Claude)
    }

    #[test]
    fn half_a_character_loses_no_report_and_passes_in_no_call() {
        let reported = step("PostToolUse", r#""error":"\\ud83d \ud83d""#);
        let Ok(Some(HookEvent::After { error, .. })) = reported else { panic!("it was lost") };
        assert_eq!(error.unwrap(), "\\ud83d \u{fffd}");
        assert!(step("PreToolUse", r#""tool_input":{"file_path":"a\ud83d"}"#).is_err());
    }

    #[test]
    fn a_payload_is_an_object_of_at_most_64_levels() {
        let is_read = |levels| step("Stop", &format!(r#""more":{}"#, nested(levels))).is_ok();
        assert_eq!([63, 64].map(is_read), [true, false]);
        assert!(Payload::parse(br#"["Stop","/","",0,null,0,0,null,null,null,null]"#).is_err());
    }

    #[test]
    fn a_path_that_a_harness_would_trim_is_refused() {
        for path in ["", " a", "AGENTS.md\u{feff}", "a\u{85}", "a\0"] {
            assert!(plain_path(path).is_err(), "{path:?}");
        }
    }
}
