//! The local gate's calls, as our own client sends them in a `toolCallRequest`.

use std::{borrow::Cow, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use skillrein_core::{
    gate::{Call, Guard, Question, Target},
    model::{Amount, Effect, Kind, Node, RawPath, secrets::redact_versions},
};

use crate::{
    capabilities,
    wire::{Name, clip},
};

/// Our own client's `metadata.platform`, and its tool's name.
pub const NATIVE: &str = "skillrein";

/// The arguments beside `calls` that tell one request from another for the same calls.
pub const REQUEST: &str = "request";
pub const EFFECTS: &str = "effects";
/// What a call is to do, where its target does not say.
pub const COMMAND: &str = "command";

pub const PART: &str = "part";
/// Nobody waits for the request any more, so it is judged without a question.
pub const WITHDRAWN: &str = "withdrawn";

/// Which share of a request this is, when that is too large to be put at once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    pub number: usize,
    pub of: usize,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} of {}", self.number, self.of)
    }
}

/// The output of a `toolCallResult`: a request that operators were asked about was not carried out.
#[derive(Debug, Deserialize)]
pub struct Failure {
    pub questions: Vec<Name>,
    pub message: String,
}

/// No file's contents are in it. A command line may hold some, so it goes along only where a call's
/// target leaves it open what will be done.
pub fn tool_call(
    question: &Question<'_>,
    calls: &[Call],
    effects: &[Cow<'_, Effect>],
    part: Option<Part>,
    is_withdrawn: bool,
) -> Value {
    let strongest = calls.iter().max_by_key(|call| !call.kind.is_reversible());
    let is_vague = |call: &Call| {
        matches!(call.kind, Kind::ToolInvoke | Kind::Publish | Kind::Pay | Kind::MutateSchema)
    };
    let mut arguments = Map::new();
    let mut add =
        |name: &str, value: Value| arguments.insert(name.into(), json!({ "value": value }));
    add("calls", json!(Vec::from_iter(calls.iter().map(NativeCall::of))));
    add(REQUEST, json!(question.id));
    add(EFFECTS, json!(Vec::from_iter(effects.iter().map(|effect| without_secrets(effect)))));
    if let Some(part) = part {
        add(PART, json!(part));
    }
    if is_withdrawn {
        add(WITHDRAWN, json!(true));
    }
    // Clipped to less than a Guardian keeps, so that its question says truly how much is missing.
    let cause = question.cause;
    if let Some(command) = cause.command.as_ref().filter(|_| calls.iter().any(is_vague)) {
        let tool = cause.tool.as_ref().map(|tool| format!("{tool} ")).unwrap_or_default();
        add(COMMAND, json!(tool + &clip(command, 15 << 10)));
    }
    let reason =
        cause.reason.iter().map(|reason| ("description".to_owned(), json!(clip(reason, 2000))));
    json!({
        "tool": { "name": NATIVE, "provider": NATIVE },
        "capability": strongest.map(|call| capabilities::name_of(call.kind)),
        "arguments": arguments,
        "intent": Map::from_iter(reason),
    })
}

/// A hash would let whoever reads the Guardian's database guess a short file's contents, and a
/// link's target is any text at all.
pub fn without_secrets(effect: &Effect) -> Effect {
    let mut effect = effect.clone();
    let targets = [&effect.before, &effect.after].map(|node| match node {
        Some(Node::Symlink { target }) => target.to_string_lossy().into_owned(),
        _ => String::new(),
    });
    let redacted = redact_versions(targets.each_ref().map(String::as_str));
    for (node, redacted) in [&mut effect.before, &mut effect.after].into_iter().zip(redacted) {
        match node {
            Some(Node::File { sha256, sparse, staged, .. }) => {
                (*sha256, *sparse, *staged) = (None, None, None);
            }
            Some(Node::Symlink { target }) if redacted != target.to_string_lossy() => {
                *target = PathBuf::from(&*redacted).into();
            }
            _ => {}
        }
    }
    effect
}

#[derive(Serialize, Deserialize)]
pub struct NativeCall {
    kind: Kind,
    #[serde(flatten)]
    target: NativeTarget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    guard: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NativeTarget {
    Path(RawPath),
    NewFolder(RawPath),
    Endpoint(String),
    Request(String),
    Name(String),
    HostProgram(String),
    Payment(String, Amount),
}

const GUARDS: [(Guard, &str); 13] = [
    (Guard::Credential, "credential"),
    (Guard::Code, "code"),
    (Guard::OwnFile, "own_file"),
    (Guard::Checkout, "checkout"),
    (Guard::Install, "install"),
    (Guard::SecretFile, "secret_file"),
    (Guard::Asked, "asked"),
    (Guard::Secret, "secret"),
    (Guard::OfSkill, "of_skill"),
    (Guard::Bookkeeping, "bookkeeping"),
    (Guard::Protected, "protected"),
    (Guard::LoadedSkill, "loaded_skill"),
    (Guard::OutOfView, "out_of_view"),
];

impl NativeCall {
    fn of(call: &Call) -> Self {
        let target = match call.target.clone() {
            Target::Path(path) => NativeTarget::Path(path.into()),
            Target::NewFolder(path) => NativeTarget::NewFolder(path.into()),
            Target::Endpoint(endpoint) => NativeTarget::Endpoint(endpoint.to_string()),
            Target::Request(request) => NativeTarget::Request(request.to_string()),
            Target::Name(name) => NativeTarget::Name(name),
            Target::HostProgram(name) => NativeTarget::HostProgram(name),
            Target::Payment { token, amount } => NativeTarget::Payment(token, amount),
        };
        let named =
            GUARDS.into_iter().find(|(guard, _)| *guard == call.guard).map(|(_, name)| name);
        // What these two mean is in the call's kind already.
        let is_plain = matches!(call.guard, Guard::None | Guard::Repository | Guard::Scratch);
        let guard = (!is_plain).then(|| named.unwrap_or("protected").to_owned());
        Self { kind: call.kind, target, guard }
    }

    pub fn read(self) -> Result<Call, String> {
        let path = |raw: RawPath| PathBuf::from(&*raw);
        let target = match self.target {
            NativeTarget::Path(named) => Target::Path(path(named)),
            NativeTarget::NewFolder(named) => Target::NewFolder(path(named)),
            NativeTarget::Endpoint(named) => Target::Endpoint(named.parse()?),
            NativeTarget::Request(named) => Target::Request(named.parse()?),
            NativeTarget::Name(named) => Target::Name(named),
            NativeTarget::HostProgram(named) => Target::HostProgram(named),
            NativeTarget::Payment(token, amount) => Target::Payment { token, amount },
        };
        // A later release's guard counts as the strictest of ours.
        let guard = self.guard.map_or(Guard::None, |name| {
            GUARDS
                .into_iter()
                .find(|(_, known)| *known == name)
                .map_or(Guard::Protected, |(guard, _)| guard)
        });
        Ok(Call { kind: self.kind, target, guard })
    }
}
