//! A Guardian's answer to a step.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillrein_core::model::Hash;

use super::VERSION;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Verdict {
    pub decision: Decision,
    pub codes: Vec<&'static str>,
    /// Empty for a plain `allow`. It never quotes a skill's body.
    pub reasoning: String,
    ask_details: Option<Value>,
    data: Option<Value>,
}

impl Verdict {
    pub fn allow() -> Self {
        let (codes, reasoning) = (Vec::new(), String::new());
        Self { decision: Decision::Allow, codes, reasoning, ask_details: None, data: None }
    }

    pub fn deny(code: &'static str, why: impl fmt::Display) -> Self {
        Self { decision: Decision::Deny, ..Self::allow().noting(code).because(why) }
    }

    /// Says nothing of the cause, which may name the machine's internals.
    pub fn fault() -> Self {
        Self::deny("internal_fault", "the Guardian could not decide: its log says why")
    }

    pub fn ask(id: &str, calls: &str, seconds: i64) -> Self {
        let details = json!({
            "approver": { "type": "human", "id": "operators" },
            "question": format!("Allow {calls}?"),
            "timeout_seconds": seconds.max(1),
            "timeout_disposition": "deny",
        });
        let why = format!(
            "an operator must run `skillrein fleet answer {id} allow`: send the same call again to \
             learn their answer"
        );
        let verdict = Self::allow().noting("approval_required").because(why);
        Self { decision: Decision::Ask, ask_details: Some(details), ..verdict }
            .with_data(json!({ "question_id": id }))
    }

    pub fn noting(mut self, code: &'static str) -> Self {
        self.codes.push(code);
        self
    }

    pub fn because(self, why: impl fmt::Display) -> Self {
        Self { reasoning: why.to_string(), ..self }
    }

    /// `data` has no fractions, and only ASCII names of members.
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    pub fn result<'a>(&'a self, request_id: &'a str, head: Option<Hash>) -> Final<'a> {
        Final {
            acs_version: VERSION,
            ask_details: self.ask_details.as_ref(),
            chain_hash: head,
            decision: self.decision,
            payload: None,
            policy_data: self.data.as_ref(),
            reason_codes: &self.codes,
            reasoning: &self.reasoning,
            request_id,
            r#type: "final",
        }
    }
}

/// A response's `result`. The members are in canonical order.
#[derive(Serialize)]
pub struct Final<'a> {
    acs_version: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ask_details: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chain_hash: Option<Hash>,
    decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_data: Option<&'a Value>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    reason_codes: &'a [&'static str],
    #[serde(skip_serializing_if = "str::is_empty")]
    reasoning: &'a str,
    request_id: &'a str,
    r#type: &'static str,
}
