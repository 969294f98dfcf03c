//! A request's lifecycle in the log (§4.3), and the leave to carry it out.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{
    audit::{Event, Executed, Failed, Log, Record, Request, RequestId, Ruling, Stage, Verdict},
    base::Result,
    model::{Effect, Effects, Kind},
};

/// Leave to carry out one act. Only [`Gate::decide`](super::Gate::decide) makes one, after its
/// decision is synced, and the act consumes it.
///
/// ```
/// use skillrein_core::gate::{Grant, Spawn};
/// fn start(grant: Grant<Spawn>) {
///     let (Spawn, _request) = grant.redeem();
/// }
/// ```
///
/// It cannot be made anywhere else, not even from the parts of a used one:
///
/// ```compile_fail,E0451
/// use skillrein_core::gate::{Grant, OpenRequest, Spawn};
/// fn forge(request: OpenRequest) -> Grant<Spawn> {
///     Grant { act: Spawn, request }
/// }
/// ```
///
/// It cannot be used twice, or copied:
///
/// ```compile_fail,E0382
/// use skillrein_core::gate::{Grant, Spawn};
/// fn twice(grant: Grant<Spawn>) {
///     let _ = (grant.redeem(), grant.redeem());
/// }
/// ```
///
/// ```compile_fail,E0599
/// use skillrein_core::gate::{Grant, Spawn};
/// fn copy(grant: Grant<Spawn>) -> Grant<Spawn> {
///     grant.clone()
/// }
/// ```
///
/// And it is good for no other act:
///
/// ```compile_fail,E0308
/// use skillrein_core::gate::{Grant, Host, Spawn};
/// fn leave_the_sandbox(grant: Grant<Spawn>) -> Grant<Host> {
///     grant
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Grant<A> {
    pub(super) act: A,
    pub(super) request: OpenRequest,
}

impl<A> Grant<A> {
    pub fn request(&self) -> &OpenRequest {
        &self.request
    }

    /// For the code that acts: what was approved, and the request that now needs its outcome.
    pub fn redeem(self) -> (A, OpenRequest) {
        (self.act, self.request)
    }

    /// For an act that could not even begin.
    pub fn failed(self, log: &mut Log, message: impl ToString) -> Result<()> {
        self.request.failed(log, message)
    }
}

/// An approved request whose outcome is not in the log yet. It allows nothing.
#[derive(Debug)]
#[must_use]
pub struct OpenRequest {
    pub(super) ticket: Ticket,
    pub(super) effects: Effects,
}

impl OpenRequest {
    /// Those of a log whose writer died.
    pub fn all_in(records: &[Record]) -> Vec<Self> {
        let (mut undecided, mut approved) = (HashMap::new(), HashMap::new());
        for Record { request_id: id, event, seq, .. } in records {
            match event.stage() {
                Some(Stage::Request(request)) => {
                    undecided.insert(id, (seq, request));
                }
                Some(Stage::Decision(ruling)) if ruling.decision == Verdict::Approve => {
                    approved.extend(undecided.remove_entry(id));
                }
                Some(_) => {
                    approved.remove(id);
                }
                None => {}
            }
        }
        let mut approved = Vec::from_iter(approved);
        approved.sort_by_key(|(_, (seq, _))| *seq);
        let reopen = |(id, (_, request)): (&RequestId, (_, &Request))| Self {
            ticket: Ticket { id: id.clone(), reversible: request.op.is_reversible() },
            effects: request.effects.clone(),
        };
        approved.into_iter().map(reopen).collect()
    }

    /// For changes that nobody asked the gate about, and that have been made already: by the
    /// person's shell, or by a harness to its own files. `by` is logged in the broker's place.
    pub fn after_the_fact(
        log: &mut Log,
        by: &str,
        why: &str,
        effects: Vec<Effect>,
    ) -> Result<Self> {
        let effects = Effects::from(effects);
        let request = Request {
            op: Kind::FsWriteIrrev,
            target: None,
            effects: effects.clone(),
            level: None,
            label: Default::default(),
            cause: Default::default(),
        };
        let ticket = Ticket::open(log, request)?;
        let (broker, reason) = (by.to_owned(), why.to_owned());
        ticket.rule(log, Ruling { decision: Verdict::Approve, broker, reason })?;
        Ok(Self { ticket, effects })
    }

    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    pub fn id(&self) -> &RequestId {
        &self.ticket.id
    }

    pub fn effects(&self) -> &Effects {
        &self.effects
    }

    /// For an act outside the sandbox, whose effects are known only afterwards.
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

    /// The decision is synced before this returns.
    pub(super) fn rule(&self, log: &mut Log, ruling: Ruling) -> Result<()> {
        self.append(log, ruling, Event::ReversibleDecision, Event::IrreversibleDecision)?;
        log.seal()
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
