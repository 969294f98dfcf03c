//! The local gate's calls, as our own client sends them in a `toolCallRequest`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillrein_core::{
    gate::{Call, Guard, Target},
    model::{Amount, Kind, RawPath},
};

/// Our own client's `metadata.platform`, and its tool's name.
pub const NATIVE: &str = "skillrein";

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

const GUARDS: [(Guard, &str); 11] = [
    (Guard::Credential, "credential"),
    (Guard::Code, "code"),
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
    pub fn of(call: &Call) -> Self {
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
