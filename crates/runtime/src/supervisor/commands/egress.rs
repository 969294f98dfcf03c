//! Putting a command's connection or request to the gate: first that, then each credential that it
//! carries, then what it amounts to. Each has its own record in the log.

use std::fs::File;

use skillrein_core::{
    audit::Cause,
    base::Result,
    gate::{Call, Connect, Grant, Guard, OpenRequest, Outcome, Proposal},
    model::Profile,
};
use skillrein_proxy::{Fetch, Want};
use skillrein_sandbox::Frozen;

use super::Job;
use crate::{
    Denial,
    session::{Session, advice, fetch, push},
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
    let proposal = match want.request.clone() {
        Some(request) => Proposal::send(request, covers_host(session, want, &cause), &cause),
        None => Proposal::connect(want.endpoint.clone(), &cause),
    };
    let is_free = is_free(session, want, proposal.calls());
    let holds_packs = is_free && session.gate.table().has_skill();
    let is_download = want.is_repeatable()
        && want.request.as_ref().is_some_and(|it| session.is_free_download(it))
        && !covers_host(session, want, &cause);
    let proposal =
        if is_free || is_download { proposal.into_bookkeeping(holds_packs) } else { proposal };
    let is_connection = want.request.is_none() && want.push.is_none();
    let if_refused = if is_connection { "No connection was made." } else { "It was not sent." };
    let grant = match put_to_gate(session, proposal, &cause, if_refused, newest)? {
        Ok(grant) => grant,
        Err(refusal) => return Ok(Err(refusal)),
    };

    let (mut beside, mut refusal) = (Vec::new(), None);
    for calls in further_calls(session, want, is_free, &mut cause) {
        match put_to_gate(session, Proposal::delegate(calls, &cause), &cause, if_refused, newest)? {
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

/// For a pack from the project's own remote. One whose files cannot all be named needs what a fetch
/// from any other remote does.
pub fn decide_on_pack(
    session: &mut Session<'_>,
    Fetch { endpoint, repository, logs_in }: &Fetch,
    pack: File,
    newest: Option<&Job>,
) -> Result<Result<(), NotSent>> {
    let top = session.user_of(repository);
    let found = top.and_then(|top| fetch::secret_files_in(session, &top, pack));
    let (calls, what) = match found {
        Some(files) if files.is_empty() => return Ok(Ok(())),
        Some(files) => (files.into_iter().map(Call::read_secret_file).collect(), "secret files"),
        None => {
            let mut calls = vec![Call::egress(endpoint.clone())];
            calls.extend(logs_in.then(|| Call::use_git_login(repository)));
            (calls, "files that cannot be checked for secrets")
        }
    };
    let mut cause = newest.map_or_else(Cause::default, |job| job.cause.clone());
    let line = format!("\n# fetches {what} from {repository}");
    cause.command.get_or_insert_default().push_str(&line);
    let if_refused = format!("The fetch would bring {what}, so git was given none of it.");
    match put_to_gate(session, Proposal::delegate(calls, &cause), &cause, &if_refused, newest)? {
        Ok(grant) => grant.redeem().1.executed(&mut session.log, None).map(Ok),
        Err(refusal) => Ok(Err(refusal)),
    }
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
        && want
            .credentials
            .iter()
            .all(|it| !gate.table().has_restriction(&Call::use_credential(&it.name)))
}

/// Each list is one question. The commits of a push are added to the `cause`.
fn further_calls(
    session: &mut Session<'_>,
    want: &Want,
    is_free: bool,
    cause: &mut Cause,
) -> Vec<Vec<Call>> {
    let mut logins =
        Vec::from_iter(want.credentials.iter().map(|it| Call::use_credential(&it.name)));
    let mut meanings = Vec::from_iter(want.amounts_to.as_ref().and_then(Call::of_mapped));
    if let Some(repository) = &want.repository {
        if want.logs_in() {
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
    if_refused: &str,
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
            let lines = advice::explain(session, &refused, if_refused);
            Err(NotSent { why: refused.reason, lines, is_refused: true })
        }
    })
}

/// Whether it needs no grant, since it goes to the project's own remote. A skill's fetch is then held
/// back and searched for secret files, which one that has its grants is spared.
fn is_free(session: &Session<'_>, want: &Want, egress: &[Call]) -> bool {
    let Some(repository) = &want.repository else { return false };
    let login = want.logs_in().then(|| Call::use_git_login(repository));
    let short = repository.without_suffix().filter(|_| want.is_lfs);
    let is_granted = || egress.iter().chain(&login).all(|call| session.gate.would_approve(call));
    session.boot.setup.profile == Profile::Open
        && !(session.gate.table().has_skill() && (want.is_lfs || is_granted()))
        && [repository].into_iter().chain(&short).any(|it| session.user_of(it).is_some())
}
