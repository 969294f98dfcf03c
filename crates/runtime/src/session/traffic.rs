//! Answering the proxy.

use std::collections::{BTreeSet, HashMap};

use skillrein_core::{
    audit::{Cause, Event, Log, RequestId},
    base::Result,
    gate::{Call, Outcome, Proposal, Target, Ticket},
    model::{Endpoint, Kind},
};

use super::Session;
use crate::session::network::Report;

#[derive(Default)]
pub struct Traffic {
    pub refused: BTreeSet<Endpoint>,
    /// Granted connections whose outcome has not been reported.
    dialling: HashMap<RequestId, Ticket>,
}

impl Traffic {
    pub fn abandon(&mut self, log: &mut Log) -> Result<()> {
        let mut tickets = self.dialling.drain().map(|(_, ticket)| ticket);
        tickets
            .try_for_each(|it| it.failed(log, "the command ended before the connection was made"))
    }
}

pub fn egress(endpoint: &Endpoint) -> Call {
    Call::new(Kind::NetEgress, Target::Endpoint(endpoint.clone()))
}

impl Session<'_> {
    /// Returns what to say about a host's first refusal.
    pub(super) fn carry(
        &mut self,
        report: Report,
        cause: &Cause,
        traffic: &mut Traffic,
    ) -> Result<Vec<String>> {
        let (log, mut said) = (&mut self.books.log, Vec::new());
        match report {
            Report::Proxy(skillrein_proxy::Event::Wants(endpoint, reply)) => {
                let answer = match self.gate.decide(Proposal::of(egress(&endpoint), cause), log)? {
                    Outcome::Approved(grant) => {
                        traffic
                            .dialling
                            .insert(grant.ticket().id().clone(), grant.ticket().clone());
                        Ok(grant)
                    }
                    Outcome::Refused(refused) => {
                        if traffic.refused.insert(endpoint) {
                            said = self.explain(&refused, "No connection was made.");
                        }
                        Err(refused.reason)
                    }
                };
                // If its thread is gone, the ticket is closed when the command ends.
                let _ = reply.send(answer);
            }
            Report::Proxy(skillrein_proxy::Event::Dialled(grant, outcome)) => {
                traffic.dialling.remove(grant.ticket().id());
                match outcome {
                    Ok(()) => grant.executed(log, None)?,
                    Err(cause) => grant.failed(log, cause)?,
                }
            }
            Report::Proxy(skillrein_proxy::Event::Published(port)) => {
                log.note(Event::SandboxPort { port })?
            }
            Report::Signal(_) | Report::Ended(_) => {}
        }
        Ok(said)
    }
}
