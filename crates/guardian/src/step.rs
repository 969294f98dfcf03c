//! An authenticated request, read as far as it can be without the database.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use skillrein_core::model::Hash;

use super::{
    inspect::Inspection,
    native::{Failure, NATIVE},
    tool_call::ToolCall,
    wire::{
        Name, Uuid,
        agbom::Change,
        envelope::Header,
        fault::{Code, Fault},
        hooks::{self, Checkpoint, ClientHello, Hook, Load, Named, Registration, text_at},
        json,
    },
};

/// The most that is kept of what a client says about one skill.
const MAX_CLAIMS: usize = 64 << 10;

#[derive(Debug)]
pub struct Request {
    /// The id of the key that signed it.
    pub client: Name,
    pub header: Header,
    pub method: Name,
    pub request_hash: Hash,
    pub transport: &'static str,
    /// A registration's is without its body.
    pub payload: Value,
    pub step: Step,
}

#[derive(Debug)]
pub enum Step {
    Hello(ClientHello, Hash),
    Start {
        workspace: Option<PathBuf>,
        home: Option<PathBuf>,
        intent: Option<Hash>,
    },
    Register(Box<Registration>, Inspection),
    Load(Load),
    Unload(Name),
    Tool(ToolCall),
    ToolResult(Option<Uuid>),
    Failed(Failure),
    Agbom(Change),
    Subagent(Uuid),
    Checkpoint(Checkpoint),
    End,
    /// It enters the chain, and is allowed.
    Observed,
}

fn invalid(why: impl std::fmt::Display) -> Fault {
    Code::INVALID_PARAMS.because(format_args!("in `payload`: {why}"))
}

fn read<'a, T: Deserialize<'a>>(payload: &'a Value) -> Result<T, Fault> {
    T::deserialize(payload).map_err(invalid)
}

impl Step {
    pub fn hello(payload: &Value) -> Result<Self, Fault> {
        Ok(Self::Hello(read(payload)?, Hash::of(json::canonical(payload))))
    }

    pub fn read(
        hook: &Hook,
        method: &str,
        payload: &Value,
        header: &Header,
    ) -> Result<Self, Fault> {
        if let Some(name) = hook.required.iter().find(|name| payload.get(name).is_none()) {
            return Err(invalid(format_args!("missing field `{name}`")));
        }
        Ok(match hook.method {
            hooks::TOOL_CALL => {
                let platform = header.metadata.platform.as_deref();
                Self::Tool(ToolCall::read(payload, platform).map_err(invalid)?)
            }
            hooks::TOOL_RESULT
                if header.metadata.platform.as_deref() == Some(NATIVE)
                    && let Some(Ok(failure)) = payload.pointer("/outputs/0/value").map(read) =>
            {
                Self::Failed(failure)
            }
            hooks::TOOL_RESULT => {
                Self::ToolResult(read::<hooks::ToolResult>(payload)?.request_id_ref)
            }
            hooks::SESSION_START | hooks::TRIGGER => {
                let place = |name| {
                    let text = text_at(payload, &["platform_context", name]);
                    text.filter(|path| path.starts_with('/') && path.len() <= 4096)
                        .map(PathBuf::from)
                };
                Self::Start {
                    workspace: place("workspace").or_else(|| place("cwd")),
                    home: place("home"),
                    intent: payload.get("intent").map(|intent| Hash::of(json::canonical(intent))),
                }
            }
            hooks::SESSION_END => Self::End,
            hooks::REGISTER => {
                if json::canonical(payload).len() > MAX_CLAIMS {
                    return Err(invalid("apart from its body, it is over the limit of 64 KiB"));
                }
                Self::Register(read(payload)?, Inspection::default())
            }
            hooks::LOAD => Self::Load(read(payload)?),
            hooks::UNLOAD => Self::Unload(read::<Named>(payload)?.skill_id),
            hooks::SNAPSHOT | hooks::CHANGED => {
                let whole = if hook.method == hooks::SNAPSHOT { "agbom" } else { "full_snapshot" };
                Self::Agbom(match (payload.get(whole), payload.get("diff")) {
                    (Some(document), None) => Change::of_snapshot(document).map_err(invalid)?,
                    (None, Some(diff)) => Change::of_diff(diff).map_err(invalid)?,
                    _ => return Err(invalid("it takes either `diff` or `full_snapshot`")),
                })
            }
            hooks::SUBAGENT_START => {
                Self::Subagent(read::<hooks::SubagentStart>(payload)?.subagent_session_id)
            }
            hooks::CHECKPOINT => Self::Checkpoint(read(payload)?),
            hooks::MCP => Self::wrapped(method, payload)?,
            _ => Self::Observed,
        })
    }

    /// The payload is an MCP message. Of these, only a request to call a tool acts.
    fn wrapped(method: &str, message: &Value) -> Result<Self, Fault> {
        let outer = hooks::mcp_method(method);
        let is_response = message.get("result").or(message.get("error")).is_some();
        match message.get("method") {
            None if is_response => Ok(Self::Observed),
            Some(inner) if inner.as_str() == outer && inner != "tools/call" => Ok(Self::Observed),
            Some(inner) if inner.as_str() == outer => {
                let name = text_at(message, &["params", "name"]).unwrap_or_default();
                Ok(Self::Tool(ToolCall::by_name(name.parse().map_err(invalid)?)))
            }
            _ => Err(invalid("it must be an MCP message of the method that it is sent under")),
        }
    }
}

/// Takes a registration's body out of its payload, so that only the scanner ever has it.
pub fn take_body(payload: &mut Value) -> Result<Option<String>, Fault> {
    let definition = payload.get_mut("definition").and_then(Value::as_object_mut);
    match definition.and_then(|members| members.remove("body")) {
        Some(Value::String(body)) => Ok(Some(body).filter(|body| !body.trim().is_empty())),
        None => Ok(None),
        Some(_) => Err(invalid("`body` must be a string")),
    }
}
