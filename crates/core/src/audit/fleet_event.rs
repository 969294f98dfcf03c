//! What a Guardian's clients and operators log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::Hash;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum FleetEvent {
    #[serde(rename = "guardian.joined")]
    Joined { url: String, session: String, key_id: String },
    /// `chain_hash` is the step's place in the Guardian's own record.
    #[serde(rename = "guardian.verdict")]
    Verdict {
        method: String,
        subject: String,
        decision: String,
        reason: String,
        chain_hash: Option<Hash>,
    },
    /// No verdict came, which counts as a denial.
    #[serde(rename = "guardian.failure")]
    Failure { method: String, subject: String, message: String },
    /// In the operator's log.
    #[serde(rename = "guardian.order")]
    Order { url: String, order: serde_json::Value },
}

impl fmt::Display for FleetEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined { url, session, key_id } => {
                write!(f, "{url}, session {session}, key {key_id}")
            }
            Self::Verdict { method, subject, decision, reason, .. } => {
                let colon = if reason.is_empty() { "" } else { ": " };
                write!(f, "{decision} {method} {subject}{colon}{reason}")
            }
            Self::Failure { method, subject, message } => {
                write!(f, "{method} {subject}: {message}")
            }
            Self::Order { url, order } => write!(f, "{order} at {url}"),
        }
    }
}
