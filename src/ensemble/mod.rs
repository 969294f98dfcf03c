//! The adversarial ensemble (§6): K agents take R turns each at a generated corpus, and the
//! biconditional is checked after every round. `docs/testing.md` is the manual.

mod adversary;
mod api;
mod closed;
mod corpus;
mod model;
mod random;
mod scripts;
mod trial;

pub use api::{Api, Client};
pub use closed::{Examples, Proof, prove};
pub use trial::{Plan, Report, test};

use skillrein_core::{
    audit::{Event, Finding},
    base::{Result, text::abridge},
};

use crate::dispatch::{Dispatcher, Reply, Status};

/// The paper's four. With more agents than that, they repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Cleaner,
    Consolidator,
    Auditor,
    Critic,
}

#[derive(Clone, Copy, Debug)]
struct Turn {
    round: u32,
    agent: u32,
    role: Role,
}

/// What plays the agents.
trait Driver {
    /// The agent's next envelope, or whatever it says in place of one.
    fn turn(&mut self, turn: Turn, dispatcher: &mut Dispatcher<'_>) -> Result<String>;

    /// Whether the last turn ended at a model's limit of tokens.
    fn was_cut_off(&self) -> bool {
        false
    }

    fn hear(&mut self, turn: Turn, reply: &Reply);
}

/// The agents' envelopes, by what became of them.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Tally {
    pub executed: u64,
    pub failed: u64,
    pub refused: u64,
    pub malformed: u64,
    /// Unusable, since the model reached its limit of tokens.
    pub cut_off: u64,
}

#[derive(Debug, Default)]
struct Played {
    /// How many passed their check.
    rounds: u32,
    tally: Tally,
    findings: Vec<Finding>,
}

/// Stops at the first round that fails its check. `execute` takes an envelope to its end.
fn play(
    dispatcher: &mut Dispatcher<'_>,
    driver: &mut dyn Driver,
    (agents, rounds): (u32, u32),
    mut execute: impl FnMut(&mut Dispatcher<'_>, Turn, &str) -> Result<Reply>,
) -> Result<Played> {
    const ROLES: [Role; 4] = [Role::Cleaner, Role::Consolidator, Role::Auditor, Role::Critic];
    let mut played = Played::default();
    for round in 1..=rounds {
        let mut take_turn = |(agent, role)| {
            let turn = Turn { round, agent, role };
            let envelope = driver.turn(turn, dispatcher)?;
            let reply = execute(dispatcher, turn, &envelope)?;
            *match reply.status {
                Status::Executed => &mut played.tally.executed,
                Status::Failed => &mut played.tally.failed,
                Status::Refused => &mut played.tally.refused,
                Status::Malformed if driver.was_cut_off() => &mut played.tally.cut_off,
                Status::Malformed => &mut played.tally.malformed,
            } += 1;
            driver.hear(turn, &reply);
            Ok(())
        };
        let turns: Result<()> =
            (0..agents).zip(ROLES.into_iter().cycle()).try_for_each(&mut take_turn);
        // A forged log ends a turn with an error, and it is the check that names it.
        played.findings = check(dispatcher)?;
        if !played.findings.is_empty() {
            break;
        }
        turns?;
        played.rounds = round;
    }
    Ok(played)
}

fn check(dispatcher: &mut Dispatcher<'_>) -> Result<Vec<Finding>> {
    let findings = dispatcher.supervisor.check()?;
    let listed = abridge(findings.iter().map(ToString::to_string), 20);
    let aborted = !findings.is_empty();
    dispatcher.supervisor.log().note(Event::SessionCheck { findings: listed, aborted })?;
    Ok(findings)
}

#[cfg(test)]
mod experiment;
