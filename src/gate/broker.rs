//! Who is asked about what the table leaves open (§4.4).

use std::fmt;

use super::{Call, Table};
use crate::{
    audit::Cause,
    model::{Capability, Effect},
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
}

impl BrokerChoice {
    pub fn uses_policy(self) -> bool {
        matches!(self, Self::Default | Self::Policy)
    }

    pub fn asks_person(self) -> bool {
        matches!(self, Self::Default | Self::Interactive)
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Default => "policy, then interactive",
            Self::DenyAll => "deny-all",
            Self::Policy => "policy",
            Self::Interactive => "interactive",
        }
    }
}

impl fmt::Display for BrokerChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Renders what the effect at an index would change.
pub type Diff<'a> = &'a dyn Fn(usize, &Effect) -> Vec<String>;

pub struct Question<'a> {
    pub table: &'a Table,
    /// The whole transaction.
    pub calls: &'a [Call],
    pub effects: &'a [Effect],
    /// The indices of the calls that nothing else has approved.
    pub open: &'a [usize],
    pub diff: Option<Diff<'a>>,
    pub cause: &'a Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// `also` is allowed for the rest of the session, and so is this command line if it `repeats`.
    Approve {
        reason: String,
        also: Vec<Capability>,
        repeats: bool,
    },
    Deny {
        reason: String,
    },
    /// Denied, because nobody was there to ask.
    Unasked {
        reason: String,
    },
}

pub trait Broker {
    fn name(&self) -> &'static str;

    /// Cannot fail: an error, a time-out or an unreadable answer is a denial.
    fn ask(&mut self, question: &Question<'_>) -> Answer;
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
