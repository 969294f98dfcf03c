//! What a Guardian tells its operators. `fleet --json` prints these as they are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::engine::StoredQuestion;
use skillrein_core::model::Hash;

use crate::registry::{Claims, Terms};

/// A skill in a session.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub name: String,
    pub digest: String,
    /// `registered`, `loaded`, `unloaded` or `removed`.
    pub state: String,
    pub since: Timestamp,
    #[serde(flatten)]
    pub session: Session,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub session: String,
    pub key_id: String,
    pub agent: String,
    pub steps: i64,
    pub last_seen: Timestamp,
    pub ended: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub digest: String,
    /// `approved`, `unverified`, `denied` or `revoked`.
    pub status: String,
    pub terms: Option<Terms>,
    pub clients: i64,
    /// Why it is denied, to everyone or, if it is approved, to some.
    pub denials: Vec<String>,
    /// The latest registration.
    pub claims: Option<Claims>,
}

#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub questions: Vec<OpenQuestion>,
    pub skills: Vec<Skill>,
}

#[derive(Serialize, Deserialize)]
pub struct OpenQuestion {
    pub id: String,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub question: StoredQuestion,
    #[serde(flatten)]
    pub session: Session,
}

#[derive(Serialize, Deserialize)]
pub struct ChainPage {
    /// The latest first.
    pub steps: Vec<Step>,
    pub head: Option<Hash>,
    pub next: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// A ContextEntry.
    pub entry: Value,
    pub decision: String,
    #[serde(flatten)]
    pub detail: Detail,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub subject: String,
    pub reason_codes: Vec<String>,
    pub reasoning: String,
}

#[derive(Serialize, Deserialize)]
pub struct Lodged {
    pub key_id: String,
    pub records: u64,
    pub head: Hash,
    pub open: bool,
    pub at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Operation {
    pub at: Timestamp,
    pub operator: String,
    pub order: Value,
}
