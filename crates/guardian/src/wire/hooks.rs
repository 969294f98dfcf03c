//! The payloads of the methods. Members that are not named here are dropped, and so never stored.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillrein_core::{
    audit::LogId,
    model::{Hash, Origin},
};

use super::{Name, Uuid, digest::Claim};

pub const HELLO: &str = "handshake/hello";
pub const PING: &str = "system/ping";
pub const SESSION_START: &str = "steps/sessionStart";
pub const SESSION_END: &str = "steps/sessionEnd";
pub const REGISTER: &str = "steps/skillRegister";
pub const LOAD: &str = "steps/skillLoad";
pub const UNLOAD: &str = "steps/skillUnload";
pub const TOOL_CALL: &str = "steps/toolCallRequest";
pub const TOOL_RESULT: &str = "steps/toolCallResult";
pub const TRIGGER: &str = "steps/agentTrigger";
pub const SUBAGENT_START: &str = "steps/subagentStart";
pub const SNAPSHOT: &str = "agbom/snapshot";
pub const CHANGED: &str = "agbom/changed";
/// Our own addition, in a namespace that the standard leaves free.
pub const CHECKPOINT: &str = "trace/checkpoint";
/// Stands for every wrapped MCP method.
pub const MCP: &str = "protocols/MCP/";

/// A method that a session can negotiate.
#[derive(Debug)]
pub struct Hook {
    pub method: &'static str,
    /// The name of its OpenTelemetry span.
    pub span: &'static str,
    /// The members that its payload must have.
    pub required: &'static [&'static str],
}

const fn hook(method: &'static str, span: &'static str, required: &'static [&'static str]) -> Hook {
    Hook { method, span, required }
}

pub const HOOKS: [Hook; 23] = [
    hook(TOOL_CALL, "gen_ai.tool.call", &["tool", "arguments"]),
    hook(TOOL_RESULT, "gen_ai.tool.result", &["tool", "exit_status", "outputs"]),
    hook(SESSION_START, "acs.session", &[]),
    hook(SESSION_END, "acs.session.end", &["reason"]),
    hook(REGISTER, "acs.skill.register", &["skill_id", "definition", "declared_capabilities"]),
    hook(LOAD, "acs.skill.load", &["skill_id", "digest", "load_trigger", "load_path"]),
    hook(UNLOAD, "acs.skill.unload", &["skill_id", "reason"]),
    hook(SNAPSHOT, "acs.agbom", &["agbom"]),
    hook(CHANGED, "acs.agbom", &[]),
    hook(TRIGGER, "acs.agent.trigger", &["trigger_type"]),
    hook("steps/userMessage", "acs.message.user", &["content"]),
    hook("steps/agentResponse", "acs.message.agent", &["content"]),
    hook("steps/turnStart", "acs.turn", &["turn_id", "triggered_by"]),
    hook("steps/turnEnd", "acs.turn.end", &["turn_id", "outcome"]),
    hook("steps/knowledgeRetrieval", "acs.knowledge.retrieval", &["query", "results"]),
    hook("steps/memoryContextRetrieval", "acs.memory.retrieval", &["results"]),
    hook("steps/memoryStore", "acs.memory.store", &["content"]),
    hook("steps/preCompact", "acs.compact", &["entries_to_compact", "triggered_by"]),
    hook("steps/postCompact", "acs.compact.complete", &["summary", "entries_compacted"]),
    hook(SUBAGENT_START, "acs.subagent", &["subagent_session_id", "parent_session_id"]),
    hook("steps/subagentStop", "acs.subagent.end", &["subagent_session_id", "outcome"]),
    hook(CHECKPOINT, "acs.checkpoint", &["log", "records", "head", "open"]),
    hook(MCP, "acs.mcp", &[]),
];

/// The MCP method in `protocols/MCP/METHOD` or `wrapped:mcp-VERSION/METHOD`.
pub fn mcp_method(method: &str) -> Option<&str> {
    let versioned = || Some(method.strip_prefix("wrapped:mcp")?.split_once('/')?.1);
    method.strip_prefix(MCP).or_else(versioned).filter(|inner| !inner.is_empty())
}

pub fn find(method: &str) -> Option<&'static Hook> {
    let is_wrapped = mcp_method(method).is_some();
    HOOKS.iter().find(|hook| if hook.method == MCP { is_wrapped } else { hook.method == method })
}

#[derive(Debug, Deserialize)]
pub struct ClientHello {
    pub acs_versions_supported: Vec<String>,
    pub methods_implemented: BTreeSet<Name>,
    pub transports_supported: Vec<String>,
    pub provenance_producer: Producer,
    #[serde(default)]
    pub profiles_supported: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Producer {
    Deterministic,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    pub provenance_id: String,
    pub origin: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<Address>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub skill_id: Name,
    #[serde(default)]
    pub skill: Descriptor,
    pub definition: Definition,
    pub declared_capabilities: BTreeSet<Name>,
    #[serde(default)]
    pub composition: Composition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registration_provenance: Option<Provenance>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Descriptor {
    pub name: Option<String>,
    pub version: Option<String>,
    pub provider: Option<String>,
}

/// Has no `body`, so that no type which is stored or logged can hold one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<Address>,
    pub digest: Claim,
}

/// A URI that is fit to keep: without a password, a query, or the content of a `data:` URI.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Address(pub String);

impl From<String> for Address {
    fn from(text: String) -> Self {
        let Ok(mut url) = url::Url::parse(&text) else { return Self::of_other(&text) };
        if url.scheme() == "data" {
            return Self("data:,".to_owned());
        }
        // These fail only for a URI that has no such part.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        url.set_query(None);
        Self(url.into())
    }
}

impl Address {
    /// A path, or a URL with a mistake in it. What is kept is read again, so it must stay as it is.
    fn of_other(text: &str) -> Self {
        let bare: String = match text.split_once("://") {
            Some((scheme, rest)) => {
                let rest: &str = rest.split('?').next().unwrap_or_default();
                format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
            }
            None => text.to_owned(),
        };
        Self(if bare.len() > 512 { super::clip(&bare, 480) } else { bare })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Composition {
    pub tools: BTreeSet<Name>,
    pub mcp_servers: BTreeSet<Name>,
    pub a2a_peers: BTreeSet<Name>,
    pub models: BTreeSet<Name>,
    pub composed_skills: BTreeSet<Name>,
}

impl Composition {
    pub fn parts(&self) -> impl Iterator<Item = &Name> {
        let Self { tools, mcp_servers, a2a_peers, models, composed_skills } = self;
        [tools, mcp_servers, a2a_peers, models, composed_skills].into_iter().flatten()
    }
}

#[derive(Debug, Deserialize)]
pub struct Load {
    pub skill_id: Name,
    pub digest: Claim,
    pub load_trigger: Trigger,
    pub load_path: Vec<Named>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    User,
    AgentDecision,
    SkillComposition,
    System,
}

/// A `load_path` element, or what matters of a `skillUnload`.
#[derive(Debug, Deserialize)]
pub struct Named {
    pub skill_id: Name,
}

#[derive(Debug, Deserialize)]
pub struct ToolResult {
    pub request_id_ref: Option<Uuid>,
}

#[derive(Debug, Deserialize)]
pub struct SubagentStart {
    pub subagent_session_id: Uuid,
}

/// Where a client's log ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub log: LogId,
    pub records: u32,
    /// The hash of the last record's line.
    pub head: Hash,
    pub open: bool,
}

/// The string at a path of member names.
pub fn text_at<'a>(value: &'a Value, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(value, |at, name| at.get(name))?.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_keeps_no_password_and_a_long_address_is_cut_once() {
        let kept = |text: &str| Address::from(text.to_owned()).0;
        assert_eq!(kept("https://u:p@a.test:port/s?token=1"), "https://a.test:port/s");
        let cut = kept(&"/a".repeat(400));
        assert!(cut.ends_with("(320 more bytes)") && kept(&cut) == cut);
    }
}
