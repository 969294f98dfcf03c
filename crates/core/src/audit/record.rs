//! What the log holds. `docs/audit.md` describes the format.

use std::{borrow::Cow, collections::BTreeSet, path::Path};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FleetEvent, MountEvent};
use crate::{
    base::format::{Format, Stored},
    model::{
        Capability, Digest, Effects, Hash, KeyId, Kind, Label, Level, Manifest, Profile, RawPath,
        SkillName, secrets,
    },
    trust::{Reason, Signer},
};

/// Links a request to its decision and its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub(super) String);

impl From<String> for RequestId {
    fn from(id: String) -> Self {
        Self(id)
    }
}

impl RequestId {
    /// What tells it from the other requests of its log.
    pub fn number(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

crate::display_as_serde!(RequestId);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// First on the line, so that the chain can be checked without parsing JSON.
    pub prev_hash: Hash,
    pub seq: u64,
    pub time: Timestamp,
    pub request_id: RequestId,
    #[serde(flatten)]
    pub event: Event,
}

impl Stored for Record {
    const NAME: &str = "log";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Event {
    #[serde(rename = "session.start")]
    SessionStart(Start),
    #[serde(rename = "session.end")]
    SessionEnd { status: u8 },
    /// The session's process died, and a later one closed its log.
    #[serde(rename = "session.recovered")]
    SessionRecovered { unsealed_bytes: u64 },
    #[serde(rename = "session.undo")]
    SessionUndo {
        skipped: Vec<RawPath>,
        /// The first request that it takes back. With none, that is the whole session.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<RequestId>,
        /// That request was an undo.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        redo: bool,
    },
    /// The biconditional, between two rounds.
    #[serde(rename = "session.check")]
    SessionCheck { findings: Vec<String>, aborted: bool },
    /// The session's label after it read from `source`.
    #[serde(rename = "label.raised")]
    LabelRaised { label: Label, source: String },

    #[serde(rename = "skill.loaded")]
    SkillLoaded {
        name: SkillName,
        path: RawPath,
        digest: Digest,
        level: Level,
        label: Label,
        caps: BTreeSet<Capability>,
        signer: Option<KeyId>,
    },
    /// Its first use in a whole session. Under `exec`, a loaded skill is active from the start.
    #[serde(rename = "skill.activated")]
    SkillActivated { name: SkillName, digest: Digest },
    #[serde(rename = "skill.refused")]
    SkillRefused {
        name: SkillName,
        path: RawPath,
        step: Option<u8>,
        reason: Reason,
        message: String,
    },
    /// It was revoked while the session ran.
    #[serde(rename = "skill.evicted")]
    SkillEvicted { name: SkillName, message: String },
    /// A command wrote to a loaded skill (G12). Logged with the request, whatever the decision.
    #[serde(rename = "skill.mutation")]
    SkillMutation { name: SkillName, before: Digest, after: Digest },

    /// The session is a `skillrein test`.
    #[serde(rename = "ensemble.start")]
    EnsembleStart { driver: String, seed: u32, documents: u32, agents: u32, rounds: u32 },
    /// With no `failure`, a pass. The counts are of the agents' envelopes.
    #[serde(rename = "ensemble.verdict")]
    EnsembleVerdict {
        failure: Option<String>,
        executed: u64,
        failed: u64,
        refused: u64,
        malformed: u64,
    },

    #[serde(rename = "sandbox.ready")]
    SandboxReady { landlock_abi: u32, seccomp_listener: bool },
    #[serde(rename = "sandbox.unavailable")]
    SandboxUnavailable { message: String },
    /// The command's effects were dropped unjudged: for conflicts, or by `--atomic`.
    #[serde(rename = "sandbox.discarded")]
    SandboxDiscarded { effects: usize, reasons: Vec<String> },
    #[serde(rename = "sandbox.port")]
    SandboxPort { port: u16 },
    /// A further request on a connection, under the `decision` that approved its host.
    #[serde(rename = "request.covered")]
    RequestCovered { target: String, decision: RequestId },

    /// A harness's call was turned away before it could become a request.
    #[serde(rename = "harness.refused")]
    HarnessRefused { message: String },
    /// Something outside removed a folder of the view, and it was put back.
    #[serde(rename = "view.restored")]
    ViewRestored { path: RawPath },

    #[serde(rename = "reversible.request")]
    ReversibleRequest(Request),
    #[serde(rename = "reversible.decision")]
    ReversibleDecision(Ruling),
    #[serde(rename = "reversible.executed")]
    ReversibleExecuted(Executed),
    #[serde(rename = "reversible.error")]
    ReversibleError(Failed),
    #[serde(rename = "irreversible.request")]
    IrreversibleRequest(Request),
    #[serde(rename = "irreversible.decision")]
    IrreversibleDecision(Ruling),
    #[serde(rename = "irreversible.executed")]
    IrreversibleExecuted(Executed),
    #[serde(rename = "irreversible.error")]
    IrreversibleError(Failed),

    #[serde(rename = "skill.approved")]
    SkillApproved {
        path: RawPath,
        manifest: Manifest,
        /// The `deny` findings that the operator accepted for these bytes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        accepted: Vec<String>,
        /// The grants that the operator has left out or taken away, now or for an earlier version.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        declined: Vec<Capability>,
    },
    #[serde(rename = "skill.installed")]
    SkillInstalled { name: SkillName, path: RawPath, source: String, digest: Digest },
    #[serde(rename = "trust.added")]
    TrustAdded { signer: Box<Signer> },
    #[serde(rename = "trust.revoked")]
    TrustRevoked { subject: String },
    #[serde(rename = "trust.restored")]
    TrustRestored { subject: String },
    /// What a named operator ordered in a Guardian's console, logged before it is done.
    #[serde(rename = "console.action")]
    ConsoleAction { by: String, action: String },

    #[serde(untagged)]
    Mount(MountEvent),
    #[serde(untagged)]
    Fleet(FleetEvent),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub format: Format<Record>,
    pub workspace: RawPath,
    pub command: Vec<RawPath>,
    pub profile: Profile,
    pub broker: String,
    /// The hash of the workspace's starting state.
    pub baseline: Hash,
    /// How many commits the workspace had seen by then.
    pub commits: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub op: Kind,
    /// Absent for a transaction of file effects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "Effects::is_empty")]
    pub effects: Effects,
    /// The session's level; absent while no skill is active.
    pub level: Option<Level>,
    pub label: Label,
    #[serde(flatten)]
    pub cause: Cause,
}

/// What led to a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cause {
    /// The harness's tool, where that carries out the request itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The command line, or the tool's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Why, in the agent's own words.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "reasoning")]
    pub reason: Option<String>,
}

impl Cause {
    /// Fit to be logged, or shown to a broker.
    #[must_use]
    pub fn redacted(&self) -> Self {
        self.map(|text| secrets::redact(text).into_owned())
    }

    /// Short enough to be logged with every request.
    #[must_use]
    pub fn abridged(&self) -> Self {
        const KEPT: usize = 2000;
        self.map(|text| match text.chars().nth(KEPT) {
            Some(_) => format!("{text:.KEPT$}…"),
            None => text.to_owned(),
        })
    }

    fn map(&self, change: impl Fn(&str) -> String) -> Self {
        let each = |text: &Option<String>| text.as_deref().map(&change);
        Self { tool: each(&self.tool), command: each(&self.command), reason: each(&self.reason) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Approve,
    Deny,
}

crate::display_as_serde!(Verdict);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    pub decision: Verdict,
    /// Who or what decided.
    pub broker: String,
    pub reason: String,
}

impl Ruling {
    pub const HOUSEKEEPING: &str = "housekeeping";
    /// The reason for a write that the operator's shell made.
    pub const REDIRECTED: &str = "their shell redirected the output";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executed {
    pub ok: bool,
    /// The transaction's place among all that changed this workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<u64>,
    #[serde(default, skip_serializing_if = "Effects::is_empty")]
    pub effects: Effects,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failed {
    pub message: String,
}

/// A record's place in a call's lifecycle, whether the call is reversible or not.
#[derive(Clone, Copy, Debug)]
pub enum Stage<'a> {
    Request(&'a Request),
    Decision(&'a Ruling),
    Executed(&'a Executed),
    Error(&'a Failed),
}

impl Event {
    pub fn stage(&self) -> Option<Stage<'_>> {
        Some(match self {
            Self::ReversibleRequest(request) | Self::IrreversibleRequest(request) => {
                Stage::Request(request)
            }
            Self::ReversibleDecision(ruling) | Self::IrreversibleDecision(ruling) => {
                Stage::Decision(ruling)
            }
            Self::ReversibleExecuted(done) | Self::IrreversibleExecuted(done) => {
                Stage::Executed(done)
            }
            Self::ReversibleError(failed) | Self::IrreversibleError(failed) => Stage::Error(failed),
            _ => return None,
        })
    }

    /// Paths are left as they are, since the check replays them.
    /// A request's `Cause` is redacted earlier, before it is cut short.
    pub(super) fn redact(&mut self) {
        let text = match self {
            Self::SessionStart(start) => {
                // As one text, so that `--token` tells on the word after it.
                let words = Vec::from_iter(start.command.iter().map(|word| word.to_string_lossy()));
                if let Cow::Owned(line) = secrets::redact(&words.join("\0")) {
                    start.command = line.split('\0').map(|word| Path::new(word).into()).collect();
                }
                None
            }
            Self::ReversibleRequest(request) | Self::IrreversibleRequest(request) => {
                request.target.as_mut()
            }
            Self::ReversibleDecision(ruling) | Self::IrreversibleDecision(ruling) => {
                Some(&mut ruling.reason)
            }
            Self::ReversibleError(failed) | Self::IrreversibleError(failed) => {
                Some(&mut failed.message)
            }
            Self::HarnessRefused { message } => Some(message),
            Self::LabelRaised { source, .. } => Some(source),
            Self::EnsembleVerdict { failure, .. } => failure.as_mut(),
            _ => None,
        };
        if let Some(text) = text
            && let Cow::Owned(redacted) = secrets::redact(text)
        {
            *text = redacted;
        }
    }
}
