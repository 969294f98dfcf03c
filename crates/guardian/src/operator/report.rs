//! What a Guardian tells its operators. `fleet --json` prints these as they are.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result},
    model::{Hash, Level},
};

pub use crate::engine::StoredQuestion;
use crate::{
    registry::{Claims, Terms},
    wire::{Uuid, chain},
};

/// A skill in a session.
#[derive(Serialize, Deserialize)]
pub struct SkillInSession {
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

/// A session, with what tells it from the others.
#[derive(Serialize, Deserialize)]
pub struct ListedSession {
    #[serde(flatten)]
    pub session: Session,
    pub started: Timestamp,
    /// If its client said where it works.
    pub workspace: Option<PathBuf>,
    /// All that it ever loaded, at the levels that they have now.
    pub skills: BTreeMap<String, Level>,
}

#[derive(Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub digest: String,
    /// `approved`, `unverified`, `denied` or `revoked`.
    pub status: String,
    pub terms: Option<Terms>,
    /// The terms of the latest approval under its name, if that was of these bytes. They stay
    /// after a revocation, for the next version's review.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest: Option<Terms>,
    pub clients: i64,
    /// Why it is denied, to everyone or, if it is approved, to some.
    pub denials: Vec<String>,
    /// The latest registration.
    pub claims: Option<Claims>,
}

impl Skill {
    /// The approval that a new one starts from: that of these bytes, or else the name's latest.
    pub fn earlier<'r>(all: &'r [Self], name: &str, digest: &str) -> Option<(&'r Self, &'r Terms)> {
        let named = all.iter().filter(|skill| skill.name == name);
        named
            .filter_map(|skill| Some((skill, skill.terms.as_ref().or(skill.latest.as_ref())?)))
            .max_by_key(|(skill, _)| (skill.digest == digest, skill.latest.is_some()))
    }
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
    pub steps: Vec<ChainStep>,
    pub head: Option<Hash>,
    pub next: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct ChainStep {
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
pub struct LodgedCheckpoint {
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
    /// Why nothing came of an `allow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The steps from the oldest, and whether they verify. `page` fetches from a step backwards.
pub fn whole_chain(
    session: &Uuid,
    page: impl Fn(Option<i64>) -> Result<ChainPage>,
) -> Result<(Vec<ChainStep>, Result<()>)> {
    let ChainPage { mut steps, head, mut next } = page(None)?;
    while next.is_some() {
        let earlier = page(next)?;
        steps.extend(earlier.steps);
        next = earlier.next;
    }
    steps.reverse();
    let verified = verify(session, &mut steps, head);
    Ok((steps, verified))
}

fn verify(session: &Uuid, steps: &mut [ChainStep], head: Option<Hash>) -> Result<()> {
    let broken = |how: String| Error::check(format!("the chain of {session} is broken: {how}"));
    let mut previous = None;
    for (number, ChainStep { entry, .. }) in (1..).zip(steps) {
        let stored = entry.as_object_mut().and_then(|members| members.remove("entry_hash"));
        let hash = chain::link(entry, previous);
        let Some(members) = entry.as_object_mut().filter(|_| stored == Some(json!(hash))) else {
            return Err(broken(format!("entry {number} was edited, or one before it removed")));
        };
        members.insert("entry_hash".to_owned(), json!(hash));
        members.insert("previous_hash".to_owned(), json!(previous));
        previous = Some(hash);
    }
    if previous != head {
        return Err(broken("it does not end at the session's head".to_owned()));
    }
    Ok(())
}
