//! What operators can change and ask. They sign with Ed25519 keys, of which a Guardian holds only
//! the public halves, so no secret that it shares with an agent can stand in for one.

mod admin;
mod cyclonedx;
mod queries;
pub mod report;

use std::path::PathBuf;

pub use admin::Admin;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    audit::LogId,
    base::{
        Error, Result, files,
        format::{Format, Stored},
        home::Home,
    },
    model::Hash,
    trust::{OwnKey, PublicKey},
};

use super::{
    registry::Approval,
    upload::Upload,
    wire::{Name, Uuid, digest::AnyDigest},
};

/// Keeps an order's signature from passing for a manifest's, and the other way round.
pub const NAMESPACE: &str = "skillrein-fleet-order";

/// The manual and the wire call this an order.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum AdminRequest {
    Approve(Approval),
    Upload(Upload),
    Revoke {
        digest: AnyDigest,
        twin: Option<AnyDigest>,
        reason: Option<String>,
    },
    Answer {
        question: Name,
        allow: bool,
        /// The same call stays allowed for its session.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lasting: bool,
        /// Reaches the agent with a refusal.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// Deletes the sessions that have been silent for so long.
    Prune {
        days: u16,
    },
    Where {
        skill: Name,
        all: bool,
    },
    Skills {},
    Pending {},
    Sessions {
        all: bool,
    },
    /// A page of steps, from the one with the id `from` backwards.
    Chain {
        session: Uuid,
        from: Option<i64>,
    },
    Agbom {
        session: Uuid,
    },
    Checkpoints {
        log: LogId,
    },
    History {},
}

/// What an operator signs. It is good for one Guardian, once, and within the clock's window.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdminDocument {
    pub format: Format<Self>,
    pub guardian: String,
    pub id: Uuid,
    pub time: Timestamp,
    pub order: AdminRequest,
}

impl Stored for AdminDocument {
    const NAME: &str = "order";
}

#[derive(Serialize, Deserialize)]
pub struct SignedDocument {
    /// An `AdminDocument`, as the JSON that was signed.
    pub document: String,
    /// An SSHSIG.
    pub signature: String,
}

/// Read again for every order, so that removing a key needs no restart.
pub(super) struct Operators {
    home: Home,
    files: Vec<PathBuf>,
}

impl Operators {
    pub fn new(home: &Home, files: Vec<PathBuf>) -> Result<Self> {
        let operators = Self { home: home.clone(), files };
        operators.keys()?;
        Ok(operators)
    }

    pub fn exist(&self) -> bool {
        !self.files.is_empty() || OwnKey::Operator.path(&self.home).exists()
    }

    fn keys(&self) -> Result<Vec<PublicKey>> {
        let mut keys = Vec::from_iter(OwnKey::Operator.public(&self.home)?);
        for file in &self.files {
            let text = files::require_text(file)?;
            let lines = (1..).zip(text.lines().map(str::trim));
            for (number, line) in
                lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            {
                keys.push(line.parse().map_err(|cause| {
                    Error::input(format!("{}:{number}: not a public key: {cause}", file.display()))
                        .help("give each operator a line that starts with ssh-ed25519")
                })?);
            }
        }
        Ok(keys)
    }
}

/// The header that holds an answer's signature.
pub const SIGNATURE: &str = "skillrein-signature";

/// What a Guardian signs to show which database it serves, since orders are made out to that.
pub fn signed_identity(guardian: &str) -> String {
    format!("skillrein-identity-v1 {guardian}")
}

/// What a Guardian signs for each answer. An `order` has an id of its own, so no answer serves for another.
pub fn signed_answer(order: Hash, status: u16, body: &[u8]) -> String {
    format!("skillrein-answer-v1 {order} {status} {}", Hash::of(body))
}
