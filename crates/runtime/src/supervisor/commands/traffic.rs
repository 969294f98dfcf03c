//! Joining the proxy to a private network, and answering it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::TcpStream,
    sync::{Arc, mpsc::Sender},
};

use skillrein_core::{
    audit::{Event, Log, RequestId},
    base::{Context, Result},
    gate::{OpenRequest, Ticket},
    model::{Endpoint, Profile},
};
use skillrein_proxy::{self as proxy, Inside, Proxy, SshSettings};
use skillrein_sandbox::{Listeners, Loopback, MAX_FORWARDS};

use super::{
    ExposureCheck, Job, Message,
    egress::{self, Approved, NotSent},
};
use crate::{Denial, SessionKind, secret_value::safe_path, session::Session, tls};

struct PrivateLoopback(Loopback, ExposureCheck);

impl Inside for PrivateLoopback {
    fn connect(&self, port: u16) -> Option<TcpStream> {
        self.0.connect(port)
    }

    fn listening(&self) -> BTreeSet<u16> {
        self.0.listening()
    }

    fn may_send(&self) -> bool {
        self.1.passes()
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
        is_closed: bool,
    ) -> Result<Self> {
        let (inside, sender) = (
            Arc::new(PrivateLoopback(listeners.loopback, ExposureCheck::new(session, sender))),
            sender.clone(),
        );
        let owners = is_closed.then(|| session.gate.table().owners().clone());
        let report = move |event| sender.send(Message::Proxy(event, owners.clone())).is_ok();
        let proxy = Proxy::new(inside.clone(), report);
        let publishes = !is_closed
            && session.boot.setup.profile == Profile::Open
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

    pub fn is_served_by_host(&self, port: u16) -> bool {
        self.proxy.is_served_by_host(port)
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
            proxy::Event::Arrived { endpoint, is_git, may_be_gh, is_shared, reply } => {
                let mut inspection = session.inspection(&endpoint, is_git, may_be_gh, is_shared)?;
                if let Some(inspection) = inspection.as_mut().filter(|_| is_git)
                    && let Some([certificate, key]) = session.remotes().certificate_files(&endpoint)
                {
                    match tls::client_identity(&certificate, &key) {
                        Ok(identity) => inspection.certificate = Some(identity),
                        Err(mut error) => {
                            error.message.insert_str(0, "git's client certificate is not shown: ");
                            self.tell(session, Denial::Failed(error).into_lines());
                        }
                    }
                }
                let _ = reply.send(inspection);
                Ok(())
            }
            proxy::Event::Covered(request, decision) => {
                session.log.note(Event::RequestCovered { target: request.to_string(), decision })
            }
            proxy::Event::SshSettings(reply) => {
                let (root, scratch) = (&session.workspace().root, session.scratch.clone());
                let (command, path_variable) =
                    (session.remotes().ssh_command(), safe_path(Some(root)));
                let _ = reply.send(SshSettings { command, path_variable, scratch });
                Ok(())
            }
            proxy::Event::Remark(text) => {
                self.tell(session, text.lines().map(|line| format!("skillrein: {line}")).collect());
                Ok(())
            }
            proxy::Event::Wants(want, reply) => {
                let answer = match egress::decide(session, &want, newest)? {
                    Ok(Approved { grant, beside }) => {
                        let ticket = grant.request().ticket().clone();
                        self.dialling.insert(ticket.id().clone(), (ticket, beside));
                        Ok(grant)
                    }
                    Err(obstacle) => Err(self.turn_away(session, want.endpoint, obstacle)),
                };
                // If its thread is gone, the ticket is closed when the command ends.
                let _ = reply.send(answer);
                Ok(())
            }
            proxy::Event::Fetched(fetch, pack, reply) => {
                let answer = egress::decide_on_pack(session, &fetch, pack, newest)?;
                let _ =
                    reply.send(answer.map_err(|it| self.turn_away(session, fetch.endpoint, it)));
                Ok(())
            }
            proxy::Event::Unjudged(endpoint, why) => {
                self.refused.insert(endpoint);
                let lines = session.refuse(&why).into_lines();
                self.tell(session, lines);
                Ok(())
            }
            proxy::Event::Dialled(request, outcome) => {
                // Otherwise it was abandoned, and has its last record already.
                let Some((_, beside)) = self.dialling.remove(request.id()) else { return Ok(()) };
                [request].into_iter().chain(beside).try_for_each(|request| match &outcome {
                    Ok(()) => request.executed(&mut session.log, None),
                    Err(why) => request.failed(&mut session.log, why),
                })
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

    /// Gives the reason for the client.
    fn turn_away(&mut self, session: &mut Session<'_>, to: Endpoint, obstacle: NotSent) -> String {
        self.refused.extend(obstacle.is_refused.then_some(to));
        self.tell(session, obstacle.lines);
        obstacle.why
    }

    /// Says it once, however often a client tries again.
    fn tell(&mut self, session: &mut Session<'_>, lines: Vec<String>) {
        if self.said.insert(lines.concat()) {
            session.tell_all(lines);
        }
    }

    /// For when a new command starts.
    pub fn forget(&mut self) {
        self.refused.clear();
        self.said.clear();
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
