//! A call's lifecycle in the log (§4.3): request, decision, then executed or error.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{
    audit::{Event, Executed, Failed, Log, Record, Request, RequestId, Ruling, Stage, Verdict},
    base::Result,
    model::{Effect, Effects, Kind, Label},
};

/// Identifies a request. It allows nothing, so a journal may store it to report a crash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    id: RequestId,
    reversible: bool,
}

impl Ticket {
    pub(super) fn open(log: &mut Log, request: Request) -> Result<Self> {
        let ticket = Self { id: log.new_request(), reversible: request.op.is_reversible() };
        ticket.append(log, request, Event::ReversibleRequest, Event::IrreversibleRequest)?;
        Ok(ticket)
    }

    /// Syncs the decision, and hands the ticket back if it approves.
    pub(super) fn rule(self, log: &mut Log, ruling: Ruling) -> Result<Option<Self>> {
        let approved = ruling.decision == Verdict::Approve;
        self.append(log, ruling, Event::ReversibleDecision, Event::IrreversibleDecision)?;
        log.seal()?;
        Ok(approved.then_some(self))
    }

    pub fn id(&self) -> &RequestId {
        &self.id
    }

    pub fn failed(&self, log: &mut Log, message: impl ToString) -> Result<()> {
        let failed = Failed { message: message.to_string() };
        self.append(log, failed, Event::ReversibleError, Event::IrreversibleError)
    }

    fn append<T>(
        &self,
        log: &mut Log,
        body: T,
        reversible: fn(T) -> Event,
        irreversible: fn(T) -> Event,
    ) -> Result<()> {
        log.append(&self.id, if self.reversible { reversible(body) } else { irreversible(body) })
    }
}

/// Leave to carry out one request, once. Only this module makes one, after syncing its decision.
#[derive(Debug)]
#[must_use]
pub struct Grant {
    ticket: Ticket,
    effects: Effects,
}

impl Grant {
    pub(super) fn new(ticket: Ticket, effects: Effects) -> Self {
        Self { ticket, effects }
    }

    /// For the operator's own doing, such as `skillrein undo`: they ask and decide in one breath.
    pub fn by_operator(log: &mut Log, reason: &str, effects: Vec<Effect>) -> Result<Self> {
        Self::unasked(log, "operator", reason, effects)
    }

    /// For what the harness, or the view, has done to its own files.
    pub fn for_housekeeping(log: &mut Log, reason: &str, effects: Vec<Effect>) -> Result<Self> {
        Self::unasked(log, Ruling::HOUSEKEEPING, reason, effects)
    }

    /// The grants of a log whose writer died, that have no outcome. They are only good for giving one.
    pub fn unfinished(records: &[Record]) -> Vec<Self> {
        let mut open = HashMap::new();
        for Record { request_id: id, event, seq, .. } in records {
            match event.stage() {
                Some(Stage::Request(request)) => drop(open.insert(id, (seq, request, false))),
                Some(Stage::Decision(it)) if it.decision == Verdict::Approve => {
                    open.entry(id).and_modify(|(.., is_approved)| *is_approved = true);
                }
                Some(_) => drop(open.remove(id)),
                None => {}
            }
        }
        let mut open =
            Vec::from_iter(open.into_iter().filter(|(_, (.., is_approved))| *is_approved));
        open.sort_by_key(|(_, (seq, ..))| *seq);
        let grant = |(id, (_, request, _)): (&RequestId, (_, &Request, _))| {
            let ticket = Ticket { id: id.clone(), reversible: request.op.is_reversible() };
            Self::new(ticket, request.effects.clone())
        };
        open.into_iter().map(grant).collect()
    }

    fn unasked(log: &mut Log, by: &str, reason: &str, effects: Vec<Effect>) -> Result<Self> {
        let (op, label) = (Kind::FsWriteIrrev, Label::default());
        let (target, level, cause) = Default::default();
        let effects = Effects::from(effects);
        let request = Request { op, target, effects: effects.clone(), level, label, cause };
        let ticket = Ticket::open(log, request)?;
        let (broker, reason) = (by.to_owned(), reason.to_owned());
        ticket.clone().rule(log, Ruling { decision: Verdict::Approve, broker, reason })?;
        Ok(Self { ticket, effects })
    }

    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    pub fn effects(&self) -> &Effects {
        &self.effects
    }

    /// For a command that ran on the host, whose effects are known only afterwards.
    pub fn with_observed(self, effects: Vec<Effect>) -> Self {
        Self { effects: effects.into(), ..self }
    }

    /// `commit` numbers a transaction that changed files.
    pub fn executed(self, log: &mut Log, commit: Option<u64>) -> Result<()> {
        let executed = Executed { ok: true, commit, effects: self.effects };
        self.ticket.append(log, executed, Event::ReversibleExecuted, Event::IrreversibleExecuted)
    }

    pub fn failed(self, log: &mut Log, message: impl ToString) -> Result<()> {
        self.ticket.failed(log, message)
    }
}
