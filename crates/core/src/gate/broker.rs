//! Who is asked about what the table leaves open (§4.4).

use std::fmt;

use serde_json::{Value, json};

use super::{Call, Guard, Table, Target};
use crate::{
    audit::{Cause, RequestId},
    base::Error,
    model::{Capability, Effect, Endpoint, secrets},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum BrokerChoice {
    /// The policy, then a person if one can be reached.
    #[default]
    #[value(skip)]
    Default,
    /// Refuse whatever no manifest granted
    DenyAll,
    /// Allow only what the policy allows
    Policy,
    /// Ask on the terminal, even where the policy would allow
    Interactive,
    /// Ask the service in config.toml's [webhook], even where the policy would allow
    Webhook,
    /// The policy, then the broker of a program that uses the library.
    #[value(skip)]
    Library,
}

impl BrokerChoice {
    pub fn uses_policy(self) -> bool {
        matches!(self, Self::Default | Self::Policy | Self::Library)
    }

    pub fn asks_person(self) -> bool {
        matches!(self, Self::Default | Self::Interactive)
    }

    /// Whether what stays open is put to someone, which takes time.
    pub fn asks_someone(self) -> bool {
        !matches!(self, Self::DenyAll | Self::Policy)
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Default => "policy, then interactive",
            Self::DenyAll => "deny-all",
            Self::Policy => "policy",
            Self::Interactive => "interactive",
            Self::Webhook => "webhook",
            Self::Library => "policy, then library",
        }
    }
}

impl fmt::Display for BrokerChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Renders what the effect at an index would change, with its secrets redacted.
pub type Diff<'a> = &'a dyn Fn(usize, &Effect) -> Vec<String>;

pub struct Question<'a> {
    pub id: &'a RequestId,
    pub table: &'a Table,
    /// The whole transaction.
    pub calls: &'a [Call],
    pub effects: &'a [Effect],
    /// The indices of the calls that nothing else has approved.
    pub open: &'a [usize],
    pub diff: Option<Diff<'a>>,
    /// With its secrets redacted.
    pub cause: &'a Cause,
}

impl Question<'_> {
    /// The host, if that is all that it is about. Where requests are told apart, it is about the one
    /// that is shown.
    pub fn host(&self) -> Option<&Endpoint> {
        let [Call { target, guard: Guard::None, .. }] = self.calls else { return None };
        let is_request = matches!(target, Target::Request(_));
        target.endpoint().filter(|endpoint| !(is_request && self.table.narrows(endpoint)))
    }

    /// For a broker that is a program. `docs/gate.md` has the format.
    pub fn to_json(&self) -> Value {
        let call = |index: &usize| {
            let call = self.calls.get(*index)?;
            Some(json!({
                "op": call.kind,
                "target": secrets::redact(&call.target.to_string()),
                "guarded": !self.table.is_routine(call),
                "effect": self.effects.get(*index),
            }))
        };
        let skills = self.table.skills().map(|(name, level)| json!({"name": name, "level": level}));
        json!({
            "format": 1,
            "requestId": self.id,
            "workspace": self.table.places().workspace.to_string_lossy(),
            "skills": Value::from_iter(skills),
            "label": self.table.label().to_string(),
            "calls": Value::from_iter(self.open.iter().filter_map(call)),
            "tool": self.cause.tool,
            "command": self.cause.command,
            "reasoning": self.cause.reason,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// `also` is allowed for the rest of the session, and so is this command line if it `repeats`.
    Approve {
        reason: String,
        also: Vec<Capability>,
        repeats: bool,
        /// The model was allowed the whole project, by a rule that the next session will read.
        allows_project: bool,
    },
    Deny {
        reason: String,
    },
    /// Denied, and so is its host for the rest of the session.
    DenyHost {
        reason: String,
    },
    /// Denied, because nobody was there to ask.
    Unasked {
        reason: String,
    },
}

impl Answer {
    /// Approves this request and no other.
    pub fn once(reason: String) -> Self {
        Self::Approve { reason, also: Vec::new(), repeats: false, allows_project: false }
    }
}

pub trait Broker {
    fn name(&self) -> &'static str;

    /// Cannot fail: an error, a time-out or an unreadable answer is a denial.
    fn ask(&mut self, question: &Question<'_>) -> Answer;

    /// An approved request, which this broker may have been asked about, was carried out, or
    /// failed with this error.
    fn concluded(&mut self, _: &RequestId, _: Option<&Error>) {}
}

/// Stands where a person would, for the brokers that ask none.
pub struct NoOne(pub BrokerChoice);

impl Broker for NoOne {
    fn name(&self) -> &'static str {
        self.0.as_str()
    }

    fn ask(&mut self, _: &Question<'_>) -> Answer {
        let reason = match self.0 {
            BrokerChoice::DenyAll => "it was not granted, and the broker is deny-all",
            _ => "it was not granted, and no policy rule allows it",
        };
        Answer::Unasked { reason: reason.to_owned() }
    }
}

/// Approves what the operator has just told skillrein to do, and gives this reason.
pub struct Operator(pub &'static str);

impl Broker for Operator {
    fn name(&self) -> &'static str {
        "operator"
    }

    fn ask(&mut self, _: &Question<'_>) -> Answer {
        Answer::once(self.0.to_owned())
    }
}
