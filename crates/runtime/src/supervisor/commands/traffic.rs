//! Joining the proxy to a private network, and answering it.

use std::{
    collections::{BTreeSet, HashMap},
    net::TcpStream,
    sync::{Arc, mpsc::Sender},
};

use skillrein_core::{
    audit::{Cause, Event, Log, RequestId},
    base::{Context, Result},
    gate::{Call, Outcome, Proposal, Ticket},
    model::{Endpoint, Profile},
};
use skillrein_proxy::{self as proxy, Inside, Proxy};
use skillrein_sandbox::{Frozen, Listeners, Loopback, MAX_FORWARDS};

use super::{Job, Message};
use crate::{
    SessionKind,
    session::{Session, advice},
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
    /// Granted connections whose outcome has not been reported.
    dialling: HashMap<RequestId, Ticket>,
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
            proxy::Event::Wants(endpoint, reply) => {
                let cause = newest.map_or_else(Cause::default, |job| job.cause.clone());
                // Its own time-outs should not run while the person thinks.
                let on_terminal =
                    newest.and_then(Job::confined).filter(|command| command.relay.is_some());
                let call = Call::egress(endpoint.clone())
                    .guarded(&session.boot.setup.places, cause.command.as_deref());
                let _frozen = on_terminal
                    .filter(|_| session.gate.would_ask(&[call]))
                    .map(|command| Frozen::new([&command.running]));
                let answer = match session
                    .gate
                    .decide(Proposal::connect(endpoint.clone(), &cause), &mut session.log)?
                {
                    Outcome::Approved(grant) => {
                        self.dialling
                            .insert(grant.request().id().clone(), grant.request().ticket().clone());
                        Ok(grant)
                    }
                    Outcome::Refused(refused) => {
                        if self.refused.insert(endpoint) {
                            session.tell_all(advice::explain(
                                session,
                                &refused,
                                "No connection was made.",
                            ));
                        }
                        Err(refused.reason)
                    }
                };
                // If its thread is gone, the ticket is closed when the command ends.
                let _ = reply.send(answer);
                Ok(())
            }
            proxy::Event::Dialled(request, outcome) => {
                match (self.dialling.remove(request.id()), outcome) {
                    // It was abandoned, and has its last record already.
                    (None, _) => Ok(()),
                    (_, Ok(())) => request.executed(&mut session.log, None),
                    (_, Err(cause)) => request.failed(&mut session.log, cause),
                }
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

    pub fn abandon(&mut self, log: &mut Log) -> Result<()> {
        for (_, ticket) in self.dialling.drain() {
            ticket.failed(log, "the command ended before the connection was made")?;
        }
        Ok(())
    }
}
