//! Putting a command's connection or request to the gate: first that, then each credential that it
//! carries, then what it amounts to. Each has its own record in the log.

use skillrein_core::{
    audit::Cause,
    base::Result,
    gate::{Call, Connect, Grant, Guard, OpenRequest, Outcome, Proposal},
    model::{Profile, Repository},
};
use skillrein_proxy::Want;
use skillrein_sandbox::Frozen;

use super::Job;
use crate::{
    Denial,
    session::{Session, advice, push},
};

pub struct NotSent {
    /// For the client, and for whoever runs the command.
    pub why: String,
    pub lines: Vec<String>,
    /// Otherwise it was approved, and a credential could not be had.
    pub is_refused: bool,
}

pub struct Approved {
    pub grant: Grant<Connect>,
    /// The uses of credentials, and what the request amounts to.
    pub beside: Vec<OpenRequest>,
}

pub fn decide(
    session: &mut Session<'_>,
    want: &Want,
    newest: Option<&Job>,
) -> Result<Result<Approved, NotSent>> {
    let mut cause = newest.map_or_else(Cause::default, |job| job.cause.clone());
    let is_free = want.repository.as_ref().is_some_and(|it| is_own_remote(session, it));
    let proposal = match want.request.clone() {
        Some(request) => Proposal::send(request, covers_host(session, want, &cause), &cause),
        None => Proposal::connect(want.endpoint.clone(), &cause),
    };
    let proposal = if is_free { proposal.into_bookkeeping() } else { proposal };
    let grant = match put_to_gate(session, proposal, &cause, want, newest)? {
        Ok(grant) => grant,
        Err(refusal) => return Ok(Err(refusal)),
    };

    let (mut beside, mut refusal) = (Vec::new(), None);
    for calls in further_calls(session, want, is_free, &mut cause) {
        match put_to_gate(session, Proposal::delegate(calls, &cause), &cause, want, newest)? {
            Ok(grant) => beside.push(grant.redeem().1),
            Err(refused) => {
                refusal = Some(refused);
                break;
            }
        }
    }
    let obstacle = refusal.or_else(|| {
        let error = session.read_values(want).err()?;
        let why = error.message.clone();
        Some(NotSent { why, lines: Denial::Failed(error).into_lines(), is_refused: false })
    });
    let Some(obstacle) = obstacle else { return Ok(Ok(Approved { grant, beside })) };
    for request in [grant.redeem().1].into_iter().chain(beside) {
        request.failed(&mut session.log, "it was not sent")?;
    }
    Ok(Err(obstacle))
}

/// Whether one decision can stand for the connection's other requests too: nothing here tells them
/// apart, and the whole host needs no question. A Guardian may have rules that are not known here.
fn covers_host(session: &Session<'_>, want: &Want, cause: &Cause) -> bool {
    let (gate, places) = (&session.gate, &session.boot.setup.places);
    let host = Call::egress(want.endpoint.clone()).guarded(places, cause.command.as_deref());
    want.is_repeatable()
        && gate.overseer.is_none()
        && !gate.table().narrows(&want.endpoint)
        && gate.would_approve(&host)
}

/// Each list is one question. The commits of a push are added to the `cause`.
fn further_calls(
    session: &Session<'_>,
    want: &Want,
    is_free: bool,
    cause: &mut Cause,
) -> Vec<Vec<Call>> {
    let mut logins =
        Vec::from_iter(want.credentials.iter().map(|it| Call::use_credential(&it.name)));
    let mut meanings = Vec::from_iter(want.amounts_to.as_ref().and_then(Call::of_mapped));
    if let Some(repository) = &want.repository {
        if want.uses_ssh || want.git_login.is_some() {
            let login = Call::use_git_login(repository);
            logins.push(if is_free { Call { guard: Guard::Bookkeeping, ..login } } else { login });
        }
        if let Some(push) = &want.push {
            let (calls, commits) = push::describe(session, repository, push);
            meanings.extend(calls);
            let lines = commits.iter().map(|line| format!("\n# pushes {line}"));
            cause.command.get_or_insert_default().extend(lines);
        }
    }
    let questions = logins.into_iter().map(|login| vec![login]).chain([meanings]);
    questions.filter(|calls| !calls.is_empty()).collect()
}

fn put_to_gate<A>(
    session: &mut Session<'_>,
    proposal: Proposal<'_, A>,
    cause: &Cause,
    want: &Want,
    newest: Option<&Job>,
) -> Result<Result<Grant<A>, NotSent>> {
    let (places, command) = (&session.boot.setup.places, cause.command.as_deref());
    let calls = proposal.calls().iter().map(|call| call.clone().guarded(places, command));
    // Its own time-outs should not run while the person thinks.
    let on_terminal = newest.and_then(Job::confined).filter(|command| command.relay.is_some());
    let _frozen = on_terminal
        .filter(|_| session.gate.would_ask(&Vec::from_iter(calls)))
        .map(|command| Frozen::new([&command.running]));
    Ok(match session.gate.decide(proposal, &mut session.log)? {
        Outcome::Approved(grant) => Ok(grant),
        Outcome::Refused(refused) => {
            let is_connection = want.request.is_none() && want.push.is_none();
            let outcome =
                if is_connection { "No connection was made." } else { "It was not sent." };
            let lines = advice::explain(session, &refused, outcome);
            Err(NotSent { why: refused.reason, lines, is_refused: true })
        }
    })
}

/// While a skill is active no remote is free: a fresh clone would have the values of committed
/// secret files, which the project's own objects mask.
fn is_own_remote(session: &Session<'_>, repository: &Repository) -> bool {
    session.boot.setup.profile == Profile::Open
        && !session.gate.table().has_skill()
        && session.remotes().is_in_use(repository)
}
