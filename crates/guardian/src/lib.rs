//! The ACS Guardian: one skill registry and gate for a fleet. `docs/guardian.md` is its manual.
//!
//! A request passes through `server` (transport and signatures), `step` (its payload) and `engine`
//! (the decision and its record, in `store`). Operators reach the `registry` through `operator`,
//! or through the ledger that `ledger_sync` watches. `client` is the other end of both.

#![forbid(unsafe_code)]

mod capabilities;
pub mod client;
mod engine;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod fuzzing;
pub mod inspect;
mod ledger_sync;
mod metrics;
mod native;
pub mod operator;
pub mod registry;
pub mod server;
mod step;
mod store;
mod tool_call;
pub mod upload;
pub mod wire;

use std::time::Duration;

use skillrein_core::{
    gate::BrokerChoice,
    model::{GuardianPolicy, Profile, Rule, ToolMap},
    policy::Labels,
};

/// What is fixed when a Guardian starts.
struct Rules {
    profile: Profile,
    broker: BrokerChoice,
    rules: Vec<Rule>,
    tools: Vec<ToolMap>,
    labels: Labels,
    /// One for each policy file. All of them apply.
    policies: Vec<GuardianPolicy>,
    operators: operator::Operators,
    /// How long a question waits for an operator.
    prompt_timeout: Duration,
    traces: bool,
}
