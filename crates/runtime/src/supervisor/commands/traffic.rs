//! Joining the proxy to a private network, and answering it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::TcpStream,
    sync::{Arc, mpsc::Sender},
};

use skillrein_core::{
    audit::{Cause, Event, Log, RequestId},
    base::{Context, Result},
    gate::{Call, Connect, Grant, Guard, OpenRequest, Outcome, Proposal, Ticket},
    model::{Endpoint, Profile, Repository},
};
use skillrein_proxy::{self as proxy, Inside, Proxy, SshSettings, Want};
use skillrein_sandbox::{Frozen, Listeners, Loopback, MAX_FORWARDS};

use super::{Job, Message};
use crate::{
    Denial, SessionKind,
    secret_value::safe_path,
    session::{Session, advice, git::remotes, push},
};

struct PrivateLoopback(Loopback);

impl Inside for PrivateLoopback {
    fn connect(&self, port: u16) -> Option<TcpStream> {
        self.0.connect(port)
    }

    fn listening(&self) -> BTreeSet<u16> {
        self.0.listening()
    }
}

pub struct RunningProxy {
    proxy: Proxy,
    inside: Arc<PrivateLoopback>,
}

impl RunningProxy {
    pub fn start(
        session: &Session<'_>,
        listeners: Listeners,
        sender: &Sender<Message>,
    ) -> Result<Self> {
        let (inside, sender) = (Arc::new(PrivateLoopback(listeners.loopback)), sender.clone());
        let proxy =
            Proxy::new(inside.clone(), move |event| sender.send(Message::Proxy(event)).is_ok());
        let publishes = session.boot.setup.profile == Profile::Open
            && session.boot.kind != SessionKind::Envelopes;
        let serve = || {
            proxy.serve_http(listeners.http)?;
            proxy.serve_names(listeners.names)?;
            for listener in listeners.forwards {
                proxy.serve_forward(listener)?;
            }
            if publishes { proxy.publish_servers() } else { Ok(()) }
        };
        serve().doing("start the proxy")?;
        Ok(Self { proxy, inside })
    }

    /// A port that a command's own server has taken stays its own.
    pub fn forward(&self, ports: Vec<u16>) {
        for port in ports.into_iter().take(MAX_FORWARDS) {
            if self.proxy.reserve(port)
                && let Some(listener) = self.inside.0.listen(port)
            {
                let _ = self.proxy.serve_forward(listener);
            }
        }
    }
}

#[derive(Default)]
pub struct Traffic {
    /// Since the last command started.
    pub refused: BTreeSet<Endpoint>,
    /// Since then, a running command was refused a secret file that it can read all the same.
    pub is_shut: bool,
    /// Granted connections whose outcome has not been reported, each with what was granted beside it.
    dialling: HashMap<RequestId, (Ticket, Vec<OpenRequest>)>,
    /// What has been said of connections that failed, so that a client's retries add nothing.
    said: HashSet<String>,
}

impl Traffic {
    /// A connection is put down to the `newest` command in the log, since all share one network.
    pub fn answer(
        &mut self,
        session: &mut Session<'_>,
        event: proxy::Event,
        newest: Option<&Job>,
    ) -> Result<()> {
        match event {
            proxy::Event::Arrived { endpoint, is_git, is_shared, reply } => session
                .inspection(&endpoint, is_git, is_shared)
                .map(|inspection| drop(reply.send(inspection))),
            proxy::Event::SshSettings(reply) => {
                let (root, scratch) = (&session.workspace().root, session.scratch.clone());
                let (command, path_variable) = (remotes::ssh_command(root), safe_path(Some(root)));
                let _ = reply.send(SshSettings { command, path_variable, scratch });
                Ok(())
            }
            proxy::Event::Remark(text) => {
                if self.said.insert(text.clone()) {
                    session.tell_all(text.lines().map(|line| format!("skillrein: {line}")));
                }
                Ok(())
            }
            proxy::Event::Wants(want, reply) => {
                // If its thread is gone, the ticket is closed when the command ends.
                self.decide(session, &want, newest).map(|answer| drop(reply.send(answer)))
            }
            proxy::Event::Unjudged(endpoint, why) => {
                self.refused.insert(endpoint);
                let lines = session.refuse(&why).into_lines();
                if self.said.insert(why) {
                    session.tell_all(lines);
                }
                Ok(())
            }
            proxy::Event::Dialled(request, outcome) => {
                // Otherwise it was abandoned, and has its last record already.
                let Some((_, beside)) = self.dialling.remove(request.id()) else { return Ok(()) };
                let mut all = [request].into_iter().chain(beside);
                let Err(why) = outcome else {
                    return all.try_for_each(|request| request.executed(&mut session.log, None));
                };
                // Few clients show what a proxy says.
                if !why.contains(" was refused: ") && self.said.insert(why.clone()) {
                    session.tell(format!("skillrein: {why}"));
                }
                all.try_for_each(|request| request.failed(&mut session.log, &why))
            }
            // The person's other programs trust whatever answers on a port that they know.
            proxy::Event::Listening(port, reply) => {
                let table = session.gate.table();
                let _ = reply
                    .send(!table.has_skill() || table.allows_by_name(&format!("listen:{port}")));
                Ok(())
            }
            proxy::Event::Published { inside, on_host } => {
                session.log.note(Event::SandboxPort { port: on_host })?;
                if inside != on_host {
                    session.tell(format!(
                        "skillrein: outside the sandbox, the server on port {inside} is at http://127.0.0.1:{on_host}/ \
                         (to keep its port, grant tool.invoke(listen:{inside}))"
                    ));
                }
                Ok(())
            }
        }
    }

    /// The connection or the request comes first, then each credential, then what it amounts to. The
    /// inner error is why one of them was refused.
    fn decide(
        &mut self,
        session: &mut Session<'_>,
        want: &Want,
        newest: Option<&Job>,
    ) -> Result<Result<Grant<Connect>, String>> {
        let mut cause = newest.map_or_else(Cause::default, |job| job.cause.clone());
        let is_free = want.repository.as_ref().is_some_and(|it| is_own_remote(session, it));
        let mut proposal = match want.request.clone() {
            Some(request) => Proposal::send(request, &cause),
            None => Proposal::connect(want.endpoint.clone(), &cause),
        };
        if is_free {
            proposal = proposal.into_bookkeeping();
        }
        let grant = match self.put_to_gate(session, proposal, &cause, want, newest)? {
            Ok(grant) => grant,
            Err(why) => return Ok(Err(why)),
        };
        let mut steps =
            Vec::from_iter(want.credentials.iter().map(|it| vec![Call::use_credential(&it.name)]));
        let mut meanings = Vec::from_iter(want.amounts_to.as_ref().and_then(Call::of_mapped));
        if let Some(repository) = &want.repository {
            let login = Call::use_git_login(repository);
            let login = if is_free { Call { guard: Guard::Bookkeeping, ..login } } else { login };
            steps.extend((want.uses_ssh || want.git_login.is_some()).then(|| vec![login]));
            let (calls, commits) = want
                .push
                .as_ref()
                .map(|it| push::describe(session, repository, it))
                .unwrap_or_default();
            meanings.extend(calls);
            cause
                .command
                .get_or_insert_default()
                .extend(commits.iter().map(|line| format!("\n# pushes {line}")));
        }
        steps.extend((!meanings.is_empty()).then_some(meanings));
        let mut beside = Vec::new();
        let decide_rest = || {
            for calls in steps {
                match self.put_to_gate(
                    session,
                    Proposal::delegate(calls, &cause),
                    &cause,
                    want,
                    newest,
                )? {
                    Ok(grant) => beside.push(grant.redeem().1),
                    Err(why) => return Ok(Err(why)),
                }
            }
            Result::<_>::Ok(session.read_values(want).map_err(|error| {
                let why = error.message.clone();
                if self.said.insert(why.clone()) {
                    session.tell_all(Denial::Failed(error).into_lines());
                }
                why
            }))
        };
        if let Err(why) = decide_rest()? {
            let mut all = [grant.redeem().1].into_iter().chain(beside);
            return all
                .try_for_each(|it| it.failed(&mut session.log, "it was not sent"))
                .map(|()| Err(why));
        }
        let ticket = grant.request().ticket().clone();
        self.dialling.insert(ticket.id().clone(), (ticket, beside));
        Ok(Ok(grant))
    }

    fn put_to_gate<A>(
        &mut self,
        session: &mut Session<'_>,
        proposal: Proposal<'_, A>,
        cause: &Cause,
        want: &Want,
        newest: Option<&Job>,
    ) -> Result<Result<Grant<A>, String>> {
        let places = &session.boot.setup.places;
        let calls =
            proposal.calls().iter().map(|it| it.clone().guarded(places, cause.command.as_deref()));
        // Its own time-outs should not run while the person thinks.
        let on_terminal = newest.and_then(Job::confined).filter(|command| command.relay.is_some());
        let _frozen = on_terminal
            .filter(|_| session.gate.would_ask(&Vec::from_iter(calls)))
            .map(|command| Frozen::new([&command.running]));
        Ok(match session.gate.decide(proposal, &mut session.log)? {
            Outcome::Approved(grant) => Ok(grant),
            Outcome::Refused(refused) => {
                let is_new_host = self.refused.insert(want.endpoint.clone());
                let outcome =
                    want.request.as_ref().map_or("No connection was made.", |_| "It was not sent.");
                let lines = advice::explain(session, &refused, outcome);
                if self.said.insert(lines.concat()) || is_new_host {
                    session.tell_all(lines);
                }
                Err(refused.reason)
            }
        })
    }

    /// For when a new command starts.
    pub fn forget(&mut self) {
        self.refused.clear();
        self.said.clear();
        self.is_shut = false;
    }

    pub fn abandon(&mut self, log: &mut Log) -> Result<()> {
        const WHY: &str = "the command ended before the connection was made";
        for (_, (ticket, beside)) in self.dialling.drain() {
            ticket.failed(log, WHY)?;
            beside.into_iter().try_for_each(|request| request.failed(log, WHY))?;
        }
        Ok(())
    }
}

/// A skill could have given a new repository its `origin`, so while one is active no remote is free.
fn is_own_remote(session: &Session<'_>, repository: &Repository) -> bool {
    session.boot.setup.profile == Profile::Open
        && !session.gate.table().has_skill()
        && remotes::is_in_use(&session.workspace().root, repository)
}
