//! From bytes to authenticated requests. All that can be answered without the database is
//! answered here.

use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::model::Hash;

use super::service::Service;
use crate::{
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

pub enum Intake {
    Answered(Vec<u8>),
    Accepted(Box<Accepted>),
}

pub struct Accepted {
    pub reply: Box<Reply>,
    pub request: Request,
    /// A registration's.
    pub body: Option<String>,
}

/// What it takes to answer a request.
pub struct Reply {
    pub id: Value,
    /// As the client spelled it.
    pub request_id: String,
    pub key: SessionKey,
    /// `None` for the handshake.
    pub hook: Option<&'static Hook>,
}

impl Service {
    /// Each request in a message, and whether they came as a batch.
    pub fn intake(&self, bytes: &[u8]) -> (Vec<Intake>, bool) {
        let refuse = |fault| (vec![self.refuse(&Value::Null, fault, None)], false);
        match json::parse(bytes) {
            Ok(Value::Array(all)) if (1..=MAX_BATCH).contains(&all.len()) => {
                (all.into_iter().map(|it| self.take(it)).collect(), true)
            }
            Ok(Value::Array(_)) => {
                refuse(Code::InvalidRequest.because("a batch has 1 to 256 requests"))
            }
            Ok(one) => (vec![self.take(one)], false),
            Err(fault) => refuse(fault),
        }
    }

    fn refuse(&self, id: &Value, fault: Fault, signer: Signer<'_>) -> Intake {
        self.metrics.refused(fault.code);
        Intake::Answered(envelope::refuse(id, fault, signer))
    }

    fn take(&self, request: Value) -> Intake {
        let mut envelope = match Envelope::read(request) {
            Ok(envelope) => envelope,
            Err(refusal) => return self.refuse(&refusal.0, refusal.1, None),
        };
        // Signing for a stranger would hand them a signature over ids of their choosing.
        let known = self.authenticate(&envelope);
        let signer = known.as_ref().map(|(client, key, _)| (key, &**client));
        if &*envelope.method == hooks::PING {
            return Intake::Answered(pong(&envelope, signer));
        }
        let request_id = envelope.spelled(&["request_id"]).unwrap_or_default().to_owned();
        let read =
            self.read(&mut envelope, known.as_ref().map(|(client, _, hash)| (client, *hash)));
        match (read, known) {
            (Ok((hook, request, body)), Some((_, key, _))) => {
                let reply = Box::new(Reply { id: envelope.id, request_id, key, hook });
                Intake::Accepted(Box::new(Accepted { reply, request, body }))
            }
            (read, known) => {
                let signer = known.as_ref().map(|(client, key, _)| (key, &**client));
                self.refuse(&envelope.id, read.err().unwrap_or_else(unauthenticated), signer)
            }
        }
    }

    fn authenticate(&self, envelope: &Envelope) -> Option<(Name, SessionKey, Hash)> {
        let signature = envelope.signature.as_ref()?;
        let session = envelope.spelled(&["metadata", "session_id"])?;
        let (signed, request_hash) = envelope.signed_form();
        let (client, key) = self.keyring.verify(signature, session, &signed)?;
        Some((client, key, request_hash))
    }

    fn read(
        &self,
        envelope: &mut Envelope,
        known: Option<(&Name, Hash)>,
    ) -> Result<(Option<&'static Hook>, Request, Option<String>), Fault> {
        let header = envelope.header()?;
        let (client, request_hash) = known.ok_or_else(unauthenticated)?;
        if Timestamp::now().duration_since(header.timestamp).unsigned_abs() > wire::SKEW {
            let fault = Code::Stale
                .because(format_args!("the Guardian's clock reads {:.0}", Timestamp::now()));
            return Err(fault.with("skew_window_ms", wire::SKEW.as_secs() * 1000));
        }
        let (method, mut payload, mut body) =
            (envelope.method.clone(), envelope.take_payload(), None);
        let hook = hooks::find(&method);
        let step = match hook {
            None if &*method == hooks::HELLO => Step::hello(&payload)?,
            None if method.starts_with("protocols/") || method.starts_with("wrapped:") => {
                let fault =
                    Code::NotNegotiated.because("of the wrapped protocols, only MCP is evaluated");
                return Err(fault.with("method", &*method));
            }
            None => return Err(Code::MethodNotFound.because(format_args!("no method is {method}"))),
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
    Code::SignatureInvalid
        .because("the signature is missing, wrong, or not by a key of this Guardian")
}

/// A ping is allowed whatever it holds.
fn pong(envelope: &Envelope, signer: Signer<'_>) -> Vec<u8> {
    let request_id = envelope.spelled(&["request_id"]).filter(|it| it.parse::<Uuid>().is_ok());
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
