//! The capability gate (§4). It knows no harness, socket or file system: it takes calls, decides
//! by the table, consults the broker, and writes the lifecycle to the log.

mod active;
mod broker;
mod call;
mod flow;
mod grant;
mod matcher;
mod motion;
mod overseer;
mod rules;
mod suggest;
mod table;
mod triage;

use std::collections::{HashMap, HashSet};

pub use active::Active;
pub use broker::{Answer, Broker, BrokerChoice, Question};
use broker::{Diff, NoOne};
pub use call::{Call, Guard, Target};
pub use flow::{Flow, Source};
pub use grant::{Grant, Ticket};
pub use matcher::{Matcher, Places};
pub use overseer::{Overseer, Subject};
pub use suggest::suggest_grants;
pub use table::{Row, Table};
use triage::Triage;

use crate::{
    audit::{Cause, Event, Log, Request, Ruling, Verdict},
    base::Result,
    model::{Effect, Effects, Endpoint, Kind, secrets},
    trust::Revocations,
};

/// Calls that stand or fall together, with at most one question.
#[derive(Default)]
pub struct Proposal<'a> {
    pub calls: Vec<Call>,
    /// For a file transaction, the effect behind each call.
    pub effects: Vec<Effect>,
    /// Logged with the request, whatever is decided.
    pub notes: Vec<Event>,
    pub diff: Option<Diff<'a>>,
    pub cause: Cause,
}

impl Proposal<'_> {
    pub fn of(call: Call, cause: &Cause) -> Self {
        Self { calls: vec![call], cause: cause.clone(), ..Self::default() }
    }
}

#[must_use]
pub enum Outcome {
    Approved(Grant),
    Refused(Refused),
}

#[derive(Debug)]
pub struct Refused {
    pub reason: String,
    /// The calls that stood in the way, each with a line that describes it.
    pub calls: Vec<(Call, String)>,
    /// The overseer refused, so no local grant would help.
    pub is_vetoed: bool,
}

/// Of the requests that were irreversible or needed the broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub asked: usize,
    /// Approved by a manifest, a rule or an earlier answer.
    pub spared: usize,
    pub refused: usize,
}

pub struct Gate {
    table: Table,
    choice: BrokerChoice,
    broker: Box<dyn Broker>,
    /// What the person allowed for the rest of the session.
    answers: Vec<Matcher>,
    /// A command opens many connections to one host, and is asked about it once.
    hosts: HashMap<Endpoint, Verdict>,
    /// Command lines that may run on the host again.
    commands: HashSet<String>,
    /// Targets, each with a command line whose secret it may be sent.
    disclosures: HashSet<(String, Option<String>)>,
    pub overseer: Option<Box<dyn Overseer>>,
    pub revoked: Option<motion::Revoked>,
    revocations: Revocations,
    /// Why every request is denied from now on.
    halted: Option<String>,
    /// While this is `Some`, it collects every call that is proposed.
    pub witnessed: Option<Vec<Call>>,
    tally: Tally,
}

impl Gate {
    pub fn new(table: Table, choice: BrokerChoice, person: Box<dyn Broker>) -> Self {
        let broker = if choice.asks_someone() { person } else { Box::new(NoOne(choice)) };
        let (answers, hosts, commands, disclosures, tally) = Default::default();
        let (overseer, revoked, revocations, halted, witnessed) = Default::default();
        Self {
            table,
            choice,
            broker,
            answers,
            hosts,
            commands,
            disclosures,
            overseer,
            revoked,
            revocations,
            halted,
            witnessed,
            tally,
        }
    }

    /// For when the active skills change. What the person allowed was not meant for a stranger.
    pub fn change_table(&mut self, mut table: Table) {
        table.evict(&self.revocations);
        if self.table.succeed(table) {
            self.forget_answers();
        }
    }

    fn forget_answers(&mut self) {
        (self.answers, self.hosts, self.commands, self.disclosures) = Default::default();
    }

    /// A new command may ask again about a host that was refused.
    pub fn forget_refusals(&mut self) {
        self.hosts.retain(|_, verdict| *verdict == Verdict::Approve);
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn choice(&self) -> BrokerChoice {
        self.choice
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Whether deciding these calls may mean waiting for a person.
    pub fn would_ask(&self, calls: &[Call]) -> bool {
        self.choice.asks_someone() && matches!(self.triage(calls, None), Triage::Open(_))
    }

    /// Whether this call would be approved without asking anyone.
    pub fn would_approve(&self, call: &Call) -> bool {
        matches!(self.triage(std::slice::from_ref(call), None), Triage::Approved(..))
    }

    /// The decision is in the log, synced, before this returns.
    pub fn decide(&mut self, proposal: Proposal<'_>, log: &mut Log) -> Result<Outcome> {
        let Proposal { calls, effects, notes, diff, cause } = proposal;
        let effects = Effects::from(effects);
        let calls = Vec::from_iter(calls.into_iter().map(|call| call.because_of(&cause)));
        let (eviction, shown) = (self.evict(log)?, cause.redacted());
        self.witnessed.iter_mut().for_each(|all| all.extend(calls.iter().cloned()));
        let strongest = calls.iter().max_by_key(|call| !call.kind.is_reversible());
        let ticket = Ticket::open(
            log,
            Request {
                op: strongest.map_or(Kind::FsWriteRev, |call| call.kind),
                target: strongest
                    .filter(|_| effects.is_empty())
                    .map(|call| call.target.to_string()),
                effects: effects.clone(),
                level: self.table.level(),
                label: self.table.label(),
                cause: shown.abridged(),
            },
        )?;
        notes.into_iter().try_for_each(|note| log.append(ticket.id(), note))?;

        let triage = match self.halted.clone().or(eviction) {
            Some(why) => Triage::Denied(why, Vec::new()),
            None => self.triage(&calls, cause.command.as_ref()),
        };
        let overseer = self.overseer.as_mut().filter(|_| !matches!(triage, Triage::Denied(..)));
        let veto = overseer.and_then(|overseer| overseer.judge(&calls, log).err());
        let (decision, broker, reason, blockers) = match (triage, veto) {
            (_, Some(why)) => (Verdict::Deny, "guardian", why, (0..calls.len()).collect()),
            (Triage::Approved(by, why), _) => {
                self.tally.spared += usize::from(by != "gate");
                (Verdict::Approve, by, why.to_owned(), Vec::new())
            }
            (Triage::Denied(why, denied), _) => (Verdict::Deny, "gate", why, denied),
            (Triage::Open(open), _) => {
                log.seal()?;
                let redacted = |index, effect: &Effect| {
                    let text = diff.map(|diff| diff(index, effect)).unwrap_or_default().join("\n");
                    secrets::redact(&text).lines().map(str::to_owned).collect()
                };
                let question = Question {
                    id: ticket.id(),
                    table: &self.table,
                    calls: &calls,
                    effects: &effects,
                    open: &open,
                    diff: Some(&redacted),
                    cause: &shown,
                };
                let answer = self.broker.ask(&question);
                let (decision, reason) = self.take_in(answer, &calls, cause.command);
                (decision, self.broker.name(), reason, open)
            }
        };
        let ruling = Ruling { decision, broker: broker.to_owned(), reason: reason.clone() };
        if let Some(ticket) = ticket.rule(log, ruling)? {
            self.table.spend(&calls);
            calls.iter().try_for_each(|call| self.raise(&self.table.label_of(call), call, log))?;
            return Ok(Outcome::Approved(Grant::new(ticket, effects)));
        }
        self.tally.refused += 1;
        let is_vetoed = broker == "guardian";
        let describe = |i: usize| {
            let call = calls.get(i)?;
            let what = effects.get(i).map_or_else(|| call.to_string(), Effect::to_string);
            Some((call.clone(), format!("{}{}", secrets::redact(&what), call.guard.remark())))
        };
        let calls = blockers.into_iter().filter_map(describe).collect();
        Ok(Outcome::Refused(Refused { reason, calls, is_vetoed }))
    }

    fn take_in(
        &mut self,
        answer: Answer,
        calls: &[Call],
        command: Option<String>,
    ) -> (Verdict, String) {
        self.tally.asked += usize::from(!matches!(answer, Answer::Unasked { .. }));
        let (verdict, reason) = match answer {
            Answer::Deny { reason } | Answer::Unasked { reason } => (Verdict::Deny, reason),
            Answer::Approve { reason, also, repeats } => {
                // One command may open many connections, but each call of a tool is a question.
                let told = calls
                    .iter()
                    .filter(|it| it.guard == Guard::Secret && it.kind == Kind::NetEgress);
                self.disclosures.extend(told.map(|it| (it.target.to_string(), command.clone())));
                self.commands.extend(command.filter(|_| repeats));
                self.answers.extend(also.into_iter().map(|cap| self.table.places().matcher(cap)));
                (Verdict::Approve, reason)
            }
        };
        if let [Call { target: Target::Endpoint(endpoint), guard: Guard::None, .. }] = calls
            && self.choice.asks_person()
        {
            self.hosts.insert(endpoint.clone(), verdict);
        }
        (verdict, reason)
    }
}

#[cfg(test)]
mod tests;
