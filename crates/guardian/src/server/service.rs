//! One message in and one out, whatever carries them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use skillrein_core::base::{Error, Result, text::note};
use skillrein_runtime::broker::Webhook;
use tokio::sync::{Semaphore, oneshot};

use super::{
    intake::{Accepted, Intake, Reply},
    keys::Keyring,
    otlp::Exporter,
    span,
};
use crate::{
    Rules,
    engine::{Answer, Engine, Outcome, Ruled},
    metrics::Metrics,
    mirror::Mirror,
    operator::Desk,
    step::{Request, Step},
    wire::{
        self,
        envelope::{refuse, respond},
        fault::Code,
    },
};

/// Past this many bytes, work leaves the threads that serve the network, and waits its turn apart.
pub const LARGE: usize = 64 << 10;
/// From a message's arrival, so that its client gets a signed verdict before it stops waiting.
const WEBHOOK_PATIENCE: Duration = wire::TIMEOUT.saturating_sub(Duration::from_secs(2));

pub struct Service {
    pub transport: &'static str,
    pub rules: Arc<Rules>,
    pub keyring: Keyring,
    pub engine: Engine,
    pub mirror: Mirror,
    pub desk: Arc<Desk>,
    pub metrics: Arc<Metrics>,
    pub exporter: Option<Exporter>,
    pub webhook: Option<Webhook>,
    pub lanes: [Semaphore; Lane::WIDTHS.len()],
}

/// Work that blocks waits only behind its own kind, so that no scan holds up a revocation.
#[derive(Clone, Copy)]
pub enum Lane {
    Errand,
    Scan,
    Large,
    Webhook,
}

impl Lane {
    pub const WIDTHS: [usize; 4] = [16, 4, 2, 64];

    pub fn unless_large(self, bytes: usize) -> Self {
        if bytes > LARGE { Self::Large } else { self }
    }
}

enum Progress {
    Answered(Vec<u8>),
    /// Without a receiver if it failed on the way.
    Submitted(Box<Reply>, Arc<Request>, Option<oneshot::Receiver<Outcome>>),
}

impl Service {
    pub async fn handle(self: &Arc<Self>, bytes: Vec<u8>) -> Vec<u8> {
        let arrived = Instant::now();
        let (intakes, is_batch) = if bytes.len() <= LARGE {
            self.intake(&bytes)
        } else {
            match self.apart(Lane::Large, move |it| Ok(it.intake(&bytes))).await {
                Ok(intake) => intake,
                Err(error) => return Code::Internal.because(error).into_response(),
            }
        };
        // All are submitted before any is awaited: a batch keeps its order, and shares a commit.
        let mut submitted = Vec::with_capacity(intakes.len());
        for intake in intakes {
            submitted.push(match intake {
                Intake::Answered(response) => Progress::Answered(response),
                Intake::Accepted(accepted) => self.submit(accepted, arrived).await,
            });
        }
        let mut responses = Vec::with_capacity(submitted.len());
        for progress in submitted {
            responses.push(match progress {
                Progress::Answered(response) => response,
                Progress::Submitted(reply, request, receiver) => {
                    let answer = match receiver {
                        Some(receiver) => receiver.await.ok().and_then(Result::ok),
                        None => None,
                    };
                    self.answer(&reply, &request, answer, arrived)
                }
            });
        }
        if is_batch {
            [b"[", &*responses.join(&b','), b"]"].concat()
        } else {
            responses.pop().unwrap_or_default()
        }
    }

    /// Runs work that blocks, or that grows with a client's bytes.
    pub async fn apart<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = match self.lanes.get(lane as usize) {
            Some(lane) => lane.acquire().await.ok(),
            None => None,
        };
        let service = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(Error::runtime)?
    }

    async fn submit(self: &Arc<Self>, accepted: Box<Accepted>, arrived: Instant) -> Progress {
        let Accepted { reply, mut request, body } = *accepted;
        let prepared = match &mut request.step {
            Step::Register(registration, inspection) => {
                let (it, size) = (registration.clone(), body.as_ref().map_or(0, String::len));
                let found = self.apart(Lane::Scan.unless_large(size), move |service| {
                    service.mirror.inspect(&it, body.as_deref())
                });
                found.await.map(|found| *inspection = found)
            }
            Step::Load(load) => {
                let name = load.skill_id.clone();
                self.apart(Lane::Errand, move |service| service.mirror.sync_for(&name)).await
            }
            _ => Ok(()),
        };
        let request = Arc::new(request);
        if self.webhook.is_some() && matches!(request.step, Step::Tool(_)) {
            // To its end, so that the rest of its batch is decided after it.
            let answer = self.decide_with_webhook(&request, arrived).await;
            return Progress::Answered(self.answer(&reply, &request, answer, arrived));
        }
        let prepared =
            prepared.inspect_err(|error| note!("skillrein: denying a skill, because {error}"));
        let receiver = prepared.ok().map(|()| self.engine.submit(Arc::clone(&request)));
        Progress::Submitted(reply, request, receiver)
    }

    async fn decide_with_webhook(
        self: &Arc<Self>,
        request: &Arc<Request>,
        arrived: Instant,
    ) -> Option<Answer> {
        let referral = match self.engine.submit(Arc::clone(request)).await.ok()? {
            Ok(answer) => return Some(answer),
            Err(referral) => referral,
        };
        let ruled = self.apart(Lane::Webhook, move |it| {
            let left = WEBHOOK_PATIENCE.saturating_sub(arrived.elapsed());
            let webhook = it.webhook.as_ref().ok_or_else(|| Error::runtime("it has no webhook"))?;
            Ok(Ruled { answer: webhook.rule(&referral.id, &referral.body, left), referral })
        });
        let Step::Tool(call) = &request.step else { return None };
        call.ruled.set(ruled.await.ok()?).ok()?;
        self.engine.submit(Arc::clone(request)).await.ok()?.ok()
    }

    fn answer(
        &self,
        reply: &Reply,
        request: &Request,
        answer: Option<Answer>,
        arrived: Instant,
    ) -> Vec<u8> {
        let answer = answer.unwrap_or_else(|| Answer::fault(request));
        if let Some((exporter, hook)) = self.exporter.as_ref().zip(reply.hook) {
            exporter.export(&span::of(hook, request, &answer, arrived.elapsed()));
        }
        let signer = Some((&reply.key, &*request.client));
        match answer {
            Answer::Hello(hello) => respond(&reply.id, &hello, signer),
            Answer::Verdict(verdict, head) => {
                reply
                    .hook
                    .inspect(|it| self.metrics.decided(it, verdict.decision, arrived.elapsed()));
                respond(&reply.id, &verdict.result(&reply.request_id, head), signer)
            }
            Answer::Refused(fault) => {
                self.metrics.refused(fault.code);
                refuse(&reply.id, fault, signer)
            }
        }
    }
}
