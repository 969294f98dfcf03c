//! A question as it is shown, its answer, and how it ended.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::format::{Format, Stored},
    model::{Effect, RawPath},
};

/// A question, with all that is needed to answer it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub format: Format<Self>,
    /// Short enough to type, and never used again.
    pub id: String,
    pub session: String,
    pub workspace: RawPath,
    #[serde(default)]
    pub asked: Timestamp,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub gist: Gist,
    pub summary: Vec<String>,
    pub changes: Vec<Change>,
    /// The rest of the transaction, which needs no approval.
    #[serde(default)]
    pub settled: Vec<Effect>,
    /// The ways to say yes.
    pub choices: Vec<Choice>,
}

impl Stored for Card {
    const NAME: &str = "question";
}

/// Who asks for what, and why, leaving out the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gist {
    /// The active skills, each with its level.
    pub skills: Vec<(String, String)>,
    /// The harness's tool, whose arguments `command` then holds.
    pub tool: Option<String>,
    pub command: Option<String>,
    /// Why, in the agent's own words.
    pub reason: Option<String>,
    /// What is in question besides files, in words.
    pub calls: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub effect: Effect,
    pub guarded: bool,
    /// Why it is guarded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub guard: String,
    /// Absent once the diffs before it have used up their room; `Inbox::diff` then asks for it.
    pub diff: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub key: String,
    pub label: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// A choice's key; none is a refusal.
    pub choice: Option<String>,
    /// Passed on to the agent with a refusal.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    /// As the log has it.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Allowed,
    Refused,
    Expired,
    /// Its session was told to stop.
    Stopped,
    /// Its session died.
    Abandoned,
    /// At a Guardian, which does not say how.
    Elsewhere,
}
