//! One message in and one out, whatever carries them. All that can be answered without the
//! database is answered here.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result, text::note},
    model::Hash,
    trust::SecretKey,
};
use skillrein_runtime::broker::Webhook;
use tokio::sync::{Semaphore, oneshot};

use super::{keys::Keyring, otlp::Exporter, span};
use crate::{
    Rules,
    engine::{Engine, Response, StepResult, WebhookAnswer},
    ledger_sync::LedgerSync,
    metrics::Metrics,
    operator::Admin,
    step::{self, Request, Step},
    wire::{
        self, Name, Uuid,
        envelope::{self, Envelope, Signer},
        fault::{Code, Fault},
        hooks::{self, Hook},
        json,
        signing::SessionKey,
        verdict::Verdict,
    },
};

const MAX_BATCH: usize = 256;
/// Past this many bytes, work leaves the threads that serve the network for a pool of its own.
pub const LARGE: usize = 64 << 10;
/// From a message's arrival, so that its client gets a signed verdict before it stops waiting.
const WEBHOOK_TIMEOUT: Duration = wire::TIMEOUT.saturating_sub(Duration::from_secs(2));

pub struct Service {
    pub transport: &'static str,
    pub rules: Arc<Rules>,
    pub keyring: Keyring,
    pub engine: Engine,
    pub ledger_sync: LedgerSync,
    pub admin: Arc<Admin>,
    /// Signs the answers to operators.
    pub answer_key: SecretKey,
    pub metrics: Arc<Metrics>,
    pub exporter: Option<Exporter>,
    pub webhook: Option<Webhook>,
    pub pools: [Semaphore; Pool::SIZES.len()],
}

/// Work that blocks waits only behind its own kind, so that no scan holds up a revocation.
#[derive(Clone, Copy)]
pub enum Pool {
    Short,
    Scan,
    Large,
    Webhook,
}

impl Pool {
    pub const SIZES: [usize; 4] = [16, 4, 2, 64];

    pub fn unless_large(self, bytes: usize) -> Self {
        if bytes > LARGE { Self::Large } else { self }
    }
}

enum Parsed {
    Answered(Vec<u8>),
    Accepted(Box<Accepted>),
}

struct Accepted {
    reply: Box<ReplyTo>,
    request: Request,
    /// A registration's.
    body: Option<String>,
}

/// What it takes to answer a request.
struct ReplyTo {
    id: Value,
    /// As the client spelled it.
    request_id: String,
    key: SessionKey,
    /// `None` for the handshake.
    hook: Option<&'static Hook>,
}

enum Progress {
    Answered(Vec<u8>),
    /// Without a receiver if it failed on the way.
    Submitted(Box<ReplyTo>, Arc<Request>, Option<oneshot::Receiver<StepResult>>),
}

impl Service {
    pub async fn handle(self: &Arc<Self>, bytes: Vec<u8>) -> Vec<u8> {
        let arrived = Instant::now();
        let (requests, is_batch) = if bytes.len() <= LARGE {
            self.parse_message(&bytes)
        } else {
            match self
                .run_blocking(Pool::Large, move |service| Ok(service.parse_message(&bytes)))
                .await
            {
                Ok(parsed) => parsed,
                Err(error) => return Code::INTERNAL.because(error).into_response(),
            }
        };
        // All are submitted before any is awaited: a batch keeps its order, and shares a commit.
        let mut submitted = Vec::with_capacity(requests.len());
        for parsed in requests {
            submitted.push(match parsed {
                Parsed::Answered(response) => Progress::Answered(response),
                Parsed::Accepted(accepted) => self.submit(accepted, arrived).await,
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
                    self.respond(&reply, &request, answer, arrived)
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
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        pool: Pool,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _guard = match self.pools.get(pool as usize) {
            Some(pool) => pool.acquire().await.ok(),
            None => None,
        };
        let service = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(Error::runtime)?
    }

    async fn submit(self: &Arc<Self>, accepted: Box<Accepted>, arrived: Instant) -> Progress {
        let Accepted { reply, mut request, body } = *accepted;
        let prepared = match &mut request.step {
            Step::Register(registration, inspection) => {
                let (registration, size) =
                    (registration.clone(), body.as_ref().map_or(0, String::len));
                let found = self.run_blocking(Pool::Scan.unless_large(size), move |service| {
                    service.ledger_sync.inspect(&registration, body.as_deref())
                });
                found.await.map(|found| *inspection = found)
            }
            Step::Load(load) => {
                let name = load.skill_id.clone();
                self.run_blocking(Pool::Short, move |service| service.ledger_sync.sync_for(&name))
                    .await
            }
            _ => Ok(()),
        };
        let request = Arc::new(request);
        if self.webhook.is_some() && matches!(request.step, Step::Tool(_)) {
            // To its end, so that the rest of its batch is decided after it.
            let answer = self.decide_with_webhook(&request, arrived).await;
            return Progress::Answered(self.respond(&reply, &request, answer, arrived));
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
    ) -> Option<Response> {
        let question = match self.engine.submit(Arc::clone(request)).await.ok()? {
            Ok(answer) => return Some(answer),
            Err(question) => question,
        };
        let webhook_answer = self.run_blocking(Pool::Webhook, move |service| {
            let left = WEBHOOK_TIMEOUT.saturating_sub(arrived.elapsed());
            let webhook =
                service.webhook.as_ref().ok_or_else(|| Error::runtime("it has no webhook"))?;
            Ok(WebhookAnswer { answer: webhook.post(&question.id, &question.body, left), question })
        });
        let Step::Tool(call) = &request.step else { return None };
        call.webhook_answer.set(webhook_answer.await.ok()?).ok()?;
        self.engine.submit(Arc::clone(request)).await.ok()?.ok()
    }

    fn respond(
        &self,
        reply: &ReplyTo,
        request: &Request,
        answer: Option<Response>,
        arrived: Instant,
    ) -> Vec<u8> {
        let answer = answer.unwrap_or_else(|| Response::fault(request));
        if let Some((exporter, hook)) = self.exporter.as_ref().zip(reply.hook) {
            exporter.export(&span::of(hook, request, &answer, arrived.elapsed()));
        }
        let signer = Some((&reply.key, &*request.client));
        match answer {
            Response::Hello(hello) => envelope::respond(&reply.id, &hello, signer),
            Response::Verdict(verdict, head) => {
                if let Some(hook) = reply.hook {
                    self.metrics.decided(hook, verdict.decision, arrived.elapsed());
                }
                envelope::respond(&reply.id, &verdict.result(&reply.request_id, head), signer)
            }
            Response::Refused(fault) => {
                self.metrics.refused(fault.code);
                envelope::refuse(&reply.id, fault, signer)
            }
        }
    }

    /// Each request in a message, and whether they came as a batch.
    fn parse_message(&self, bytes: &[u8]) -> (Vec<Parsed>, bool) {
        let refuse = |fault| (vec![self.refuse(&Value::Null, fault, None)], false);
        match json::parse(bytes) {
            Ok(Value::Array(all)) if (1..=MAX_BATCH).contains(&all.len()) => {
                (all.into_iter().map(|request| self.parse_request(request)).collect(), true)
            }
            Ok(Value::Array(_)) => {
                refuse(Code::INVALID_REQUEST.because("a batch has 1 to 256 requests"))
            }
            Ok(one) => (vec![self.parse_request(one)], false),
            Err(fault) => refuse(fault),
        }
    }

    fn refuse(&self, id: &Value, fault: Fault, signer: Signer<'_>) -> Parsed {
        self.metrics.refused(fault.code);
        Parsed::Answered(envelope::refuse(id, fault, signer))
    }

    fn parse_request(&self, request: Value) -> Parsed {
        let mut envelope = match Envelope::read(request) {
            Ok(envelope) => envelope,
            Err(refusal) => return self.refuse(&refusal.0, refusal.1, None),
        };
        // Signing for a stranger would hand them a signature over ids of their choosing.
        let known = self.authenticate(&envelope);
        let signer = known.as_ref().map(|(client, key, _)| (key, &**client));
        if &*envelope.method == hooks::PING {
            return Parsed::Answered(pong(&envelope, signer));
        }
        let request_id = envelope.spelled(&["request_id"]).unwrap_or_default().to_owned();
        let Some((client, key, request_hash)) = known else {
            let fault = envelope.header().err().unwrap_or_else(unauthenticated);
            return self.refuse(&envelope.id, fault, None);
        };
        match self.read_step(&mut envelope, &client, request_hash) {
            Ok((hook, request, body)) => {
                let reply = Box::new(ReplyTo { id: envelope.id, request_id, key, hook });
                Parsed::Accepted(Box::new(Accepted { reply, request, body }))
            }
            Err(fault) => self.refuse(&envelope.id, fault, Some((&key, &client))),
        }
    }

    fn authenticate(&self, envelope: &Envelope) -> Option<(Name, SessionKey, Hash)> {
        let signature = envelope.signature.as_ref()?;
        let session = envelope.spelled(&["metadata", "session_id"])?;
        let (signed, request_hash) = envelope.signed_form();
        let (client, key) = self.keyring.verify(signature, session, &signed)?;
        Some((client, key, request_hash))
    }

    fn read_step(
        &self,
        envelope: &mut Envelope,
        client: &Name,
        request_hash: Hash,
    ) -> Result<(Option<&'static Hook>, Request, Option<String>), Fault> {
        let header = envelope.header()?;
        if Timestamp::now().duration_since(header.timestamp).unsigned_abs() > wire::SKEW {
            let fault = Code::STALE
                .because(format_args!("the Guardian's clock reads {:.0}", Timestamp::now()));
            return Err(fault.with("skew_window_ms", wire::SKEW.as_secs() * 1000));
        }
        let (method, mut payload) = (envelope.method.clone(), envelope.take_payload());
        let (hook, mut body) = (hooks::find(&method), None);
        let step = match hook {
            None if &*method == hooks::HELLO => Step::hello(&payload)?,
            None if method.starts_with("protocols/") || method.starts_with("wrapped:") => {
                let fault =
                    Code::NOT_NEGOTIATED.because("of the wrapped protocols, only MCP is evaluated");
                return Err(fault.with("method", &*method));
            }
            None => {
                return Err(Code::METHOD_NOT_FOUND.because(format_args!("no method is {method}")));
            }
            Some(_) if !wire::is_supported(&header.acs_version) => {
                return Err(Fault::unsupported_version());
            }
            Some(hook) => {
                if hook.method == hooks::REGISTER {
                    body = step::take_body(&mut payload)?;
                }
                let mut step = Step::read(hook, &method, &payload, &header)?;
                if let Step::Tool(call) = &mut step {
                    call.map(&self.rules.tools, &method, &payload);
                }
                step
            }
        };
        let (client, transport) = (client.clone(), self.transport);
        Ok((hook, Request { client, header, method, request_hash, transport, payload, step }, body))
    }
}

/// The same for every cause, so that it tells nobody which key ids exist.
fn unauthenticated() -> Fault {
    Code::SIGNATURE_INVALID
        .because("the signature is missing, wrong, or not by a key of this Guardian")
}

/// A ping is allowed whatever it holds.
fn pong(envelope: &Envelope, signer: Signer<'_>) -> Vec<u8> {
    let request_id = envelope.spelled(&["request_id"]).filter(|id| id.parse::<Uuid>().is_ok());
    let mut payload = json!({ "status": "ok", "server_timestamp": Timestamp::now() });
    if let Some((echo, members)) =
        envelope.spelled(&["payload", "echo"]).zip(payload.as_object_mut())
    {
        members.insert("echo".to_owned(), String::from_iter(echo.chars().take(256)).into());
    }
    let request_id = request_id.unwrap_or("00000000-0000-0000-0000-000000000000");
    let verdict = Verdict::allow();
    let mut result = verdict.result(request_id, None);
    result.payload = Some(payload);
    envelope::respond(&envelope.id, &result, signer)
}
