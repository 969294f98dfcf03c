//! What can be put to the gate. Each constructor pairs the calls that are judged with the act
//! that is then granted.

use std::{ffi::OsString, path::PathBuf};

use super::{Call, Guard, Table, Target, broker::Diff};
use crate::{
    audit::{Cause, Event},
    model::{Effect, Endpoint, HttpRequest, Kind},
};

/// Starting a command in a sandbox.
#[derive(Debug)]
pub struct Spawn;

/// Running a command outside the sandbox.
#[derive(Debug)]
pub struct Host {
    pub words: Vec<OsString>,
    pub cwd: PathBuf,
}

/// Opening a connection, or sending one request over it.
#[derive(Debug)]
pub struct Connect {
    pub endpoint: Endpoint,
    /// It was granted as a tunnel is, for any method and path.
    pub covers_host: bool,
    /// It is for git's protocol alone, and each pack that comes back must be gated by itself.
    pub holds_packs: bool,
}

/// Applying the request's effects to the real files.
#[derive(Debug)]
pub struct Commit;

/// Letting a harness's tool, or the library's caller, carry out the request.
#[derive(Debug)]
pub struct Delegate;

/// Calls that stand or fall together, with at most one question.
#[must_use]
pub struct Proposal<'a, A> {
    pub(super) act: A,
    pub(super) calls: Vec<Call>,
    /// For a file transaction, the effect behind each of the first calls.
    pub(super) effects: Vec<Effect>,
    pub(super) cause: &'a Cause,
    /// Logged with the request, whatever is decided.
    pub notes: Vec<Event>,
    pub diff: Option<Diff<'a>>,
}

impl<'a, A> Proposal<'a, A> {
    fn new(act: A, calls: Vec<Call>, cause: &'a Cause) -> Self {
        Self { act, calls, effects: Vec::new(), cause, notes: Vec::new(), diff: None }
    }

    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }
}

impl<'a> Proposal<'a, Spawn> {
    pub fn spawn(programs: Vec<String>, cause: &'a Cause) -> Self {
        let call = |program| Call::new(Kind::SpawnProc, Target::Name(program));
        Self::new(Spawn, programs.into_iter().map(call).collect(), cause)
    }
}

impl<'a> Proposal<'a, Host> {
    /// `program` is what a capability calls the command's first word.
    pub fn host(program: String, command: Host, cause: &'a Cause) -> Self {
        Self::new(command, vec![Call::on_host(program)], cause)
    }

    /// For a program that no command line has named, so that only an answer allows it.
    pub fn beyond_rules(mut self) -> Self {
        self.calls.iter_mut().for_each(|call| call.guard = Guard::Asked);
        self
    }
}

impl<'a> Proposal<'a, Connect> {
    pub fn connect(endpoint: Endpoint, cause: &'a Cause) -> Self {
        let calls = vec![Call::egress(endpoint.clone())];
        Self::new(Connect { endpoint, covers_host: true, holds_packs: false }, calls, cause)
    }

    /// With `covers_host`, the host as a whole is judged beside the request.
    pub fn send(request: HttpRequest, covers_host: bool, cause: &'a Cause) -> Self {
        let endpoint = request.endpoint().clone();
        let host = covers_host.then(|| Call::egress(endpoint.clone()));
        let calls = host.into_iter().chain([Call::new(Kind::NetEgress, Target::Request(request))]);
        Self::new(Connect { endpoint, covers_host, holds_packs: false }, calls.collect(), cause)
    }

    /// For what only reaches the project's own remote. A rule can still restrict it.
    pub fn into_bookkeeping(mut self, holds_packs: bool) -> Self {
        self.act.holds_packs = holds_packs;
        self.calls.iter_mut().for_each(|call| call.guard = Guard::Bookkeeping);
        self
    }
}

impl<'a> Proposal<'a, Commit> {
    /// Each effect comes with what the caller knows of its path.
    pub fn commit(
        changes: impl IntoIterator<Item = (Effect, Guard)>,
        table: &Table,
        cause: &'a Cause,
    ) -> Self {
        let judge = |(effect, guard)| (Call::of_effect(&effect, guard, table), effect);
        let (calls, effects) = changes.into_iter().map(judge).unzip();
        Self { effects, ..Self::new(Commit, calls, cause) }
    }

    /// The same writes and `more` calls, for someone else to carry out.
    pub fn delegated(self, more: Vec<Call>) -> Proposal<'a, Delegate> {
        let Self { mut calls, effects, cause, notes, diff, .. } = self;
        calls.extend(more);
        Proposal { act: Delegate, calls, effects, cause, notes, diff }
    }
}

impl<'a> Proposal<'a, Delegate> {
    pub fn delegate(calls: Vec<Call>, cause: &'a Cause) -> Self {
        Self::new(Delegate, calls, cause)
    }
}
