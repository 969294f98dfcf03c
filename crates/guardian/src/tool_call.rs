//! What a `toolCallRequest` asks of the gate. Whatever cannot be read as something narrower is a
//! use of the tool by name, which is irreversible.
//!
//! A `deny` for a program also matches the first word of each part of a pipeline or a list. That
//! catches accidents, and not evasion.

use std::{borrow::Cow, collections::BTreeMap, sync::OnceLock};

use serde::Deserialize;
use serde_json::{Value, json};
use skillrein_core::{
    base::text::shell_quote,
    gate::{Call, Target},
    model::{Effect, Endpoint, Hash, Kind, ToolMap},
};

use super::{
    capabilities,
    engine::WebhookAnswer,
    native::{EFFECTS, NATIVE, NativeCall, PART, Part, WITHDRAWN, without_secrets},
    wire::{Name, clip, hooks, json},
};

#[derive(Debug)]
pub struct ToolCall {
    pub tool: Name,
    /// Paths are as the client wrote them, unless it `is_native`.
    pub calls: Vec<Call>,
    /// These need no grant, unless a `deny`, an `ask` or a label applies to them.
    pub mentions: Vec<Call>,
    /// The client's own gate has resolved and classified the calls.
    pub is_native: bool,
    /// What that gate found behind each of the first calls.
    pub effects: Vec<Effect>,
    pub part: Option<Part>,
    /// That gate's caller has gone, so nobody is to be asked.
    pub is_withdrawn: bool,
    /// Why the policy's `[[tool]]` table for it cannot read its arguments.
    pub misfit: Option<String>,
    /// The webhook's word, if the call was referred to it.
    pub webhook_answer: OnceLock<WebhookAnswer>,
}

#[derive(Deserialize)]
struct Payload<'a> {
    tool: Tool,
    #[serde(borrow)]
    capability: Option<&'a str>,
    #[serde(borrow)]
    raw_command: Option<&'a str>,
}

#[derive(Deserialize)]
struct Tool {
    name: Name,
}

fn arguments(payload: &Value) -> Option<BTreeMap<&str, &Value>> {
    let wrapped = payload.get("arguments")?.as_object()?;
    wrapped.iter().map(|(name, wrapped)| Some((name.as_str(), wrapped.get("value")?))).collect()
}

impl ToolCall {
    /// A model chooses a tool's name and arguments, but never the envelope's `platform`.
    pub fn read(payload: &Value, platform: Option<&str>) -> Result<Self, String> {
        let Payload { tool: Tool { name }, capability, raw_command } =
            Payload::deserialize(payload).map_err(|e| e.to_string())?;
        let arguments = arguments(payload).ok_or("each argument is wrapped as {\"value\": …}")?;
        if platform == Some(NATIVE) && &*name == NATIVE {
            let calls = arguments.get("calls").ok_or("the argument `calls` is missing")?;
            let calls = Vec::<NativeCall>::deserialize(*calls).map_err(|e| e.to_string())?;
            let calls = calls.into_iter().map(NativeCall::read).collect::<Result<_, _>>()?;
            let effects = arguments.get(EFFECTS).map(|effects| Vec::deserialize(*effects));
            let effects: Vec<Effect> =
                effects.transpose().map_err(|e| e.to_string())?.unwrap_or_default();
            // An older client sends a link's target as it is.
            let effects = effects.iter().map(without_secrets).collect();
            let part = arguments.get(PART).map(|part| Part::deserialize(*part));
            let part = part.transpose().map_err(|e| e.to_string())?;
            let is_withdrawn = arguments.contains_key(WITHDRAWN);
            return Ok(Self {
                is_native: true,
                effects,
                part,
                is_withdrawn,
                ..Self::of(name, calls)
            });
        }

        let claimed = capability.map(capabilities::kind_of);
        let mut kinds = Vec::from_iter(capabilities::kind_of_tool(&name));
        kinds.extend(claimed.flatten());
        kinds.extend(raw_command.map(|_| Kind::SpawnProc));
        kinds.sort();
        kinds.dedup();

        let mut call = Self::of(name, Vec::new());
        let mut is_understood = !kinds.is_empty() && claimed != Some(None);
        for kind in kinds {
            let texts = texts(kind, &arguments);
            if kind == Kind::SpawnProc {
                let mut lines = texts.unwrap_or_else(|| vec![Cow::Borrowed("")]);
                lines.extend(raw_command.map(Cow::Borrowed));
                call.add_commands(&lines);
                continue;
            }
            let targets = match kind {
                Kind::Pay => payment(&arguments).map(|payment| vec![payment]),
                _ => texts.and_then(|all| all.iter().map(|text| target(kind, text)).collect()),
            };
            let targets = targets.unwrap_or_default();
            is_understood &= !targets.is_empty();
            call.calls.extend(targets.into_iter().map(|target| Call::new(kind, target)));
        }
        let by_name = Call::new(Kind::ToolInvoke, Target::Name(call.tool.to_string()));
        if is_understood {
            call.mentions.push(by_name);
        } else {
            call.calls.push(by_name);
        }
        Ok(call)
    }

    /// A tool of which only the name means anything here, such as an MCP server's.
    pub fn by_name(tool: Name) -> Self {
        let calls = vec![Call::new(Kind::ToolInvoke, Target::Name(tool.to_string()))];
        Self::of(tool, calls)
    }

    fn of(tool: Name, calls: Vec<Call>) -> Self {
        Self {
            tool,
            calls,
            mentions: Vec::new(),
            is_native: false,
            effects: Vec::new(),
            part: None,
            is_withdrawn: false,
            misfit: None,
            webhook_answer: OnceLock::new(),
        }
    }

    /// What the policy says that the call amounts to takes the place of the tool's name.
    pub fn map(&mut self, maps: &[ToolMap], method: &str, payload: &Value) {
        if maps.is_empty() || self.is_native {
            return;
        }
        let arguments =
            essence(method, payload).get_mut("arguments").map(Value::take).unwrap_or_default();
        let call = match Call::of_mapped_tool(maps, &self.tool, &arguments) {
            Ok(Some(call)) => call,
            Ok(None) => return,
            Err(_) => {
                let tool = &self.tool;
                self.misfit =
                    Some(format!("the policy maps {tool} by its arguments, and these do not fit"));
                return;
            }
        };
        self.calls.retain(|claimed| claimed.kind != call.kind);
        let is_by_name = |call: &mut Call| {
            call.kind == Kind::ToolInvoke && matches!(call.target, Target::Name(_))
        };
        self.mentions.extend(self.calls.extract_if(.., is_by_name));
        self.calls.push(call);
    }

    /// Nothing confines a remote command, so it is a program run on the host: no manifest grants
    /// that. Only a plain command goes by its program's name, and any other is the shell's.
    fn add_commands(&mut self, lines: &[Cow<'_, str>]) {
        const SYNTAX: &[char] =
            &[';', '&', '|', '(', ')', '{', '}', '`', '$', '<', '>', '\n', '\r'];
        const WRAPPERS: [&str; 9] =
            ["sudo", "env", "exec", "command", "nohup", "xargs", "time", "then", "do"];
        let on_host = |program: &str| Call::on_host(clip(program, 512));
        for line in lines.iter().map(|line| line.trim()).chain(lines.is_empty().then_some("")) {
            let words = (!line.contains(SYNTAX)).then(|| shlex::split(line)).flatten();
            let program =
                words.as_ref().and_then(|words| words.first()).filter(|word| !word.contains('='));
            let call = on_host(program.map_or("sh", String::as_str));
            if !self.calls.contains(&call) {
                self.calls.push(call);
            }
            let programs = line.split(SYNTAX).filter_map(|part| {
                let mut words =
                    part.split_whitespace().map(|word| word.trim_matches(['"', '\'', '\\']));
                words.find(|word| {
                    !word.contains('=') && !word.starts_with('-') && !WRAPPERS.contains(word)
                })
            });
            self.mentions.extend(programs.take(256).map(on_host));
        }
    }
}

/// `None` if a target is not a string or a list of them.
fn texts<'a>(kind: Kind, arguments: &BTreeMap<&str, &'a Value>) -> Option<Vec<Cow<'a, str>>> {
    let names = capabilities::arguments_of(kind);
    let named =
        arguments.iter().filter(|(name, _)| names.iter().any(|n| n.eq_ignore_ascii_case(name)));
    let mut found = Vec::new();
    for (_, value) in named {
        let items = value.as_array().map_or(std::slice::from_ref(*value), Vec::as_slice);
        let items: Vec<_> = items.iter().map(Value::as_str).collect::<Option<_>>()?;
        if kind == Kind::SpawnProc && value.is_array() {
            found.push(Vec::from_iter(items.iter().map(shell_quote)).join(" ").into());
        } else {
            found.extend(items.into_iter().map(Cow::Borrowed));
        }
    }
    Some(found)
}

fn target(kind: Kind, text: &str) -> Option<Target> {
    if text.is_empty() || text.len() > 4096 || text.contains('\0') {
        return None;
    }
    match kind {
        // A tool might expand these, and reach a path that we never saw.
        Kind::FsRead | Kind::FsWriteRev | Kind::FsWriteIrrev => {
            let is_foreign =
                text.contains("://") || text.contains(['\\', '*']) || text.starts_with('$');
            let is_anothers = text.starts_with('~') && text != "~" && !text.starts_with("~/");
            (!is_foreign && !is_anothers).then(|| Target::Path(text.into()))
        }
        // Parsers disagree about which host an address with a backslash names.
        Kind::NetEgress if text.contains('\\') => None,
        Kind::NetEgress if text.contains("://") => {
            let url = url::Url::parse(text).ok()?;
            Endpoint::parse(url.host_str()?, url.port_or_known_default()).map(Target::Endpoint)
        }
        Kind::NetEgress => Endpoint::parse(text, Some(443)).map(Target::Endpoint),
        _ => Some(Target::Name(text.to_owned())),
    }
}

fn payment(arguments: &BTreeMap<&str, &Value>) -> Option<Target> {
    let amount = arguments.get("amount")?;
    let amount = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned).parse().ok()?;
    let token = arguments.get("currency")?.as_str().filter(|code| code.len() <= 32)?;
    Some(Target::Payment { token: token.to_ascii_uppercase(), amount })
}

/// What stays the same when a client sends a call again to learn an approver's answer.
pub fn essence(method: &str, payload: &Value) -> Value {
    if method != hooks::TOOL_CALL {
        return json!({ "arguments": payload.get("params").and_then(|params| params.get("arguments")) });
    }
    json!({
        "arguments": arguments(payload),
        "capability": payload.get("capability"),
        "operation": payload.get("operation"),
        "raw_command": payload.get("raw_command"),
        "tool": payload.get("tool"),
    })
}

pub fn fingerprint(tool: &str, essence: &Value) -> Hash {
    Hash::of([tool.as_bytes(), &json::canonical(essence)].concat())
}
