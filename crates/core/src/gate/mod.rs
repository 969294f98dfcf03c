//! The capability gate (§4). It takes proposals, evaluates them by the table, consults the broker,
//! and writes the lifecycle to the log. It knows no harness and no socket.

mod active;
mod broker;
mod call;
mod containment;
mod evaluate;
mod flow;
mod grant;
mod matcher;
mod overseer;
mod owners;
mod proof;
mod proposal;
mod protected;
mod rules;
mod runs_later;
mod setup;
mod suggest;
mod table;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub use active::Active;
pub use broker::{Answer, Broker, BrokerChoice, Question};
use broker::{NoOne, Operator};
pub use call::{Call, Guard, Target};
pub use containment::{Breach, Obligation, newly_allowed};
pub use evaluate::{Answers, Approver, Evaluation, HostAnswer, evaluate};
pub use flow::{Flow, LabelledSource};
pub use grant::{Grant, OpenRequest, Ticket};
pub use matcher::{Matcher, Places};
pub use overseer::{IsWithdrawn, Overseer, Subject};
pub use owners::Owners;
pub use proof::{Exposed, Program, base_reads};
pub use proposal::{Commit, Connect, Delegate, Host, Proposal, Spawn};
pub use protected::is_under;
pub use runs_later::dependency_folder;
pub use setup::{Closing, Setup};
pub use suggest::suggest_grants;
use table::Row;
pub use table::Table;

use crate::{
    admitted::Admitted,
    audit::{Event, Log, Request, RequestId, Ruling, Verdict},
    base::{Error, Result, home::Home},
    model::{
        AgentFiles, Effect, Effects, Endpoint, Kind, Label, PathGlob, Profile, SkillName, secrets,
    },
    trust::Revocations,
};

#[must_use]
pub enum Outcome<A> {
    Approved(Grant<A>),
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
    answers: Answers,
    pub overseer: Option<Box<dyn Overseer>>,
    /// Reads the revocations as they are now.
    read_revocations: Box<dyn Fn() -> Result<Revocations>>,
    revocations: Revocations,
    /// Why every request is denied from now on.
    halted: Option<String>,
    /// While this is `Some`, it collects every call that is proposed.
    pub witnessed: Option<Vec<Call>>,
    tally: Tally,
}

impl Gate {
    /// No skill is active yet. `asked` gets what stays open, if `choice` is to ask anyone.
    pub fn new(setup: &Setup, home: Home, choice: BrokerChoice, asked: Box<dyn Broker>) -> Self {
        let read_revocations = Box::new(move || Revocations::load(&home));
        Self { read_revocations, ..Self::with_table(setup.table(Vec::new()), choice, asked) }
    }

    /// For a command of the operator's own, such as `undo`. No skill and no policy has a say, and
    /// having given the command, for this `reason`, is their answer.
    pub fn for_operator(workspace: &Path, reason: &'static str) -> Self {
        static NO_AGENTS: LazyLock<AgentFiles> = LazyLock::new(AgentFiles::default);
        let places = Places::new(workspace.to_owned(), PathBuf::from("/"), &NO_AGENTS);
        let table = Table::new(Profile::Open, places, Vec::new(), &[], |matcher, _| vec![matcher]);
        Self::with_table(table, BrokerChoice::Interactive, Box::new(Operator(reason)))
    }

    fn with_table(table: Table, choice: BrokerChoice, asked: Box<dyn Broker>) -> Self {
        Self {
            table,
            choice,
            broker: if choice.asks_someone() { asked } else { Box::new(NoOne(choice)) },
            answers: Answers::default(),
            overseer: None,
            read_revocations: Box::new(|| Ok(Revocations::default())),
            revocations: Revocations::default(),
            halted: None,
            witnessed: None,
            tally: Tally::default(),
        }
    }

    /// For when a skill has been admitted or has become active.
    pub fn set_skills(&mut self, setup: &Setup, skills: &[Admitted]) {
        self.change_table(setup.table_of(skills));
    }

    /// What the person allowed was not meant for a stranger who joins later.
    fn change_table(&mut self, mut table: Table) {
        table.evict(&self.revocations);
        if self.table.succeed(table) {
            self.answers = Answers::default();
        }
    }

    /// Judges what follows as the work of these `owners`. Returns those that came before.
    pub fn act_for(&mut self, owners: Owners) -> Owners {
        std::mem::replace(&mut self.table.owners, owners)
    }

    /// A new command may ask again about a host that was refused, unless that was for the session.
    pub fn forget_refusals(&mut self) {
        self.answers.hosts.retain(|_, verdict| *verdict == Verdict::Approve);
    }

    /// Has this `answer` stand for running its program again, until this is next called.
    pub fn go_by(&mut self, answer: Option<HostAnswer>) {
        self.answers.for_caller = answer;
    }

    /// Has the yes that led to this grant hold for the session, for just the paths of its `calls`.
    pub fn keep_answer(&mut self, _: &Grant<Delegate>, calls: &[Call]) {
        let places = self.table.places();
        let paths = calls.iter().filter_map(|call| places.matcher_for(call));
        self.answers.allowed.extend(paths.map(|it| (it, self.table.owners().clone())));
    }

    /// The paths outside the workspace that answers allow. The sandbox shows these too, so an answer for
    /// drafts is left out: it would show the unvetted skills beside them.
    pub fn answered_paths(&self) -> impl Iterator<Item = &Matcher> {
        let places = self.table.places();
        let is_outside = |PathGlob { base, .. }: &PathGlob| {
            !base.starts_with(&places.workspace)
                && places.skill_folder_at(base).as_ref() != Some(base)
        };
        self.answers
            .allowed
            .iter()
            .map(|(it, _)| it)
            .filter(move |it| it.paths.as_ref().is_some_and(is_outside))
    }

    /// Tells the broker and the overseer what came of an approved change to files.
    pub fn conclude(&mut self, request: &RequestId, failure: Option<&Error>) {
        self.broker.concluded(request, failure);
        if let Some((overseer, error)) = self.overseer.as_mut().zip(failure) {
            overseer.failed(request, &error.with_details());
        }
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

    /// Joins `label` into the session's. `source` says what was read.
    pub fn raise(&mut self, label: &Label, source: impl ToString, log: &mut Log) -> Result<()> {
        if !self.table.raise(label) {
            return Ok(());
        }
        log.note(Event::LabelRaised { label: self.table.label(), source: source.to_string() })
    }

    /// Denies everything from now on.
    pub fn halt(&mut self, why: String) {
        self.halted.get_or_insert(why);
    }

    pub fn halted(&self) -> Option<&str> {
        self.halted.as_deref()
    }

    /// Why this skill may no longer be used, as of the last `evict`.
    pub fn revocation_of(&self, skill: &Admitted) -> Option<String> {
        if self.revocations.digests.is_empty() && self.revocations.signers.is_empty() {
            return None;
        }
        Active::admitted(skill).revocation(&self.revocations)
    }

    /// Evicts the active skills that were revoked since the last look (§8), and says why if any was.
    pub fn evict(&mut self, log: &mut Log) -> Result<Option<String>> {
        self.revocations.absorb((self.read_revocations)()?);
        let mut reason = None;
        for (name, message) in self.table.evict(&self.revocations) {
            reason = Some(format!("the skill {name} was evicted: {message}"));
            log.note(Event::SkillEvicted { name, message })?;
            self.answers = Answers::default();
        }
        Ok(reason)
    }

    fn evaluate(&self, calls: &[Call], command: Option<&str>) -> Evaluation {
        evaluate(&self.table, self.choice, &self.answers, calls, command)
    }

    /// Whether deciding these calls may mean waiting for a person.
    pub fn would_ask(&self, calls: &[Call]) -> bool {
        self.choice.asks_someone() && matches!(self.evaluate(calls, None), Evaluation::Open(_))
    }

    /// Whether this call would be approved without asking anyone.
    pub fn would_approve(&self, call: &Call) -> bool {
        matches!(self.evaluate(std::slice::from_ref(call), None), Evaluation::Approved(_))
    }

    /// The decision is in the log, synced, before this returns.
    pub fn decide<A>(&mut self, proposal: Proposal<'_, A>, log: &mut Log) -> Result<Outcome<A>> {
        let Proposal { act, calls, effects, notes, diff, cause } = proposal;
        let (effects, command) = (Effects::from(effects), cause.command.as_deref());
        let places = self.table.places();
        let calls = Vec::from_iter(calls.into_iter().map(|call| call.guarded(places, command)));
        if let Some(witnessed) = &mut self.witnessed {
            witnessed.extend_from_slice(&calls);
        }
        let (eviction, shown) = (self.evict(log)?, cause.redacted());
        let strongest = calls.iter().max_by_key(|call| !call.kind.is_reversible());
        let request = Request {
            op: strongest.map_or(Kind::FsWriteRev, |call| call.kind),
            target: strongest.filter(|_| effects.is_empty()).map(|call| call.target.to_string()),
            effects: effects.clone(),
            level: self.table.level(),
            label: self.table.label(),
            cause: shown.abridged(),
        };
        let ticket = Ticket::open(log, request)?;
        notes.into_iter().try_for_each(|note| log.append(ticket.id(), note))?;

        let evaluation = match self.halted.clone().or(eviction) {
            Some(reason) => Evaluation::Denied { reason, calls: Vec::new() },
            None => self.evaluate(&calls, command),
        };
        let question = Question {
            id: ticket.id(),
            table: &self.table,
            calls: &calls,
            effects: &effects,
            open: &[],
            diff: None,
            cause: &shown,
        };
        let veto = match (&evaluation, &mut self.overseer) {
            (Evaluation::Denied { .. }, _) | (_, None) => None,
            (_, Some(overseer)) => overseer.judge(&question, log).err(),
        };
        let is_vetoed = veto.is_some();
        let (decision, broker, reason, blockers) = match (evaluation, veto) {
            (_, Some(reason)) => (Verdict::Deny, "guardian", reason, (0..calls.len()).collect()),
            (Evaluation::Denied { reason, calls }, _) => (Verdict::Deny, "gate", reason, calls),
            (Evaluation::Approved(approver), _) => {
                self.tally.spared += usize::from(approver != Approver::Gate);
                let (broker, reason) = match approver {
                    Approver::Gate => ("gate", "it needs no approval".to_owned()),
                    Approver::Manifest => {
                        let names = self.table.grantees(&calls).into_iter().map(SkillName::as_str);
                        ("manifest", format!("granted to {}", Vec::from_iter(names).join(", ")))
                    }
                    Approver::Policy => ("policy", "allowed by the policy".to_owned()),
                    Approver::EarlierAnswer => (self.broker.name(), "answered earlier".to_owned()),
                };
                (Verdict::Approve, broker, reason, Vec::new())
            }
            (Evaluation::Open(open), _) => {
                log.seal()?;
                let host = question.host().filter(|_| self.choice.asks_person()).cloned();
                let answer = self.broker.ask(&Question { open: &open, diff, ..question });
                let (decision, reason) = self.remember(answer, &calls, command, host);
                (decision, self.broker.name(), reason, open)
            }
        };
        ticket.rule(log, Ruling { decision, broker: broker.to_owned(), reason: reason.clone() })?;
        if decision == Verdict::Approve {
            self.table.spend(&calls);
            calls.iter().try_for_each(|call| self.raise(&self.table.label_of(call), call, log))?;
            return Ok(Outcome::Approved(Grant { act, request: OpenRequest { ticket, effects } }));
        }
        self.tally.refused += 1;
        self.overseer.iter_mut().for_each(|overseer| overseer.failed(ticket.id(), &reason));
        let describe = |place: usize| {
            let call = calls.get(place)?;
            let what = effects.get(place).map_or_else(|| call.to_string(), Effect::to_string);
            Some((call.clone(), format!("{}{}", secrets::redact(&what), call.guard.remark())))
        };
        let calls = blockers.into_iter().filter_map(describe).collect();
        Ok(Outcome::Refused(Refused { reason, calls, is_vetoed }))
    }

    fn remember(
        &mut self,
        answer: Answer,
        calls: &[Call],
        command: Option<&str>,
        host: Option<Endpoint>,
    ) -> (Verdict, String) {
        self.tally.asked += usize::from(!matches!(answer, Answer::Unasked { .. }));
        let (verdict, reason) = match answer {
            Answer::Deny { reason } | Answer::Unasked { reason } => (Verdict::Deny, reason),
            Answer::DenyHost { reason } => {
                self.answers.refused_hosts.extend(host.as_ref().map(Endpoint::grant));
                (Verdict::Deny, reason)
            }
            Answer::Approve { reason, also, repeats, allows_project } => {
                self.table.is_project_allowed |= allows_project;
                let places = self.table.places();
                self.answers.allow_secrets(calls, command, self.table.owners());
                self.answers.commands.extend(command.filter(|_| repeats).map(str::to_owned));
                // The question named that skill, whose scripts may then work on drafts as the model may.
                let is_for_drafts = calls.iter().any(|call| call.guard == Guard::Draft);
                let owners = self.table.sole_owner().filter(|_| is_for_drafts);
                let owners = owners.unwrap_or_else(|| self.table.owners().clone());
                let allowed = |cap| (places.matcher(cap), owners.clone());
                self.answers.allowed.extend(also.into_iter().map(allowed));
                (Verdict::Approve, reason)
            }
        };
        self.answers.hosts.extend(host.map(|host| (host, verdict)));
        (verdict, reason)
    }
}

#[cfg(test)]
mod tests;
