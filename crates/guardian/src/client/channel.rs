//! One signed request, and its verified answer.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::base::{Error, Result, home::resolve};

use super::HttpClient;
use crate::{
    native::NATIVE,
    wire::{
        self, Name, Uuid, clip,
        fault::Code,
        hooks, json,
        signing::{Secret, SessionKey},
    },
};

pub struct Channel {
    pub http: HttpClient,
    pub session: Uuid,
    agent: Name,
    pub secret_file: PathBuf,
    pub key_id: Name,
    /// One for each secret that the file stands for. The first is in use.
    keys: Vec<SessionKey>,
}

enum SendError {
    Connection(ureq::Error),
    Signature,
    Other(Error),
}

fn keys_in(file: &Path, session: &Uuid) -> Result<Vec<SessionKey>> {
    Ok(Secret::read(file)?.iter().filter_map(|secret| secret.session_key(session)).collect())
}

impl Channel {
    pub fn new(http: HttpClient, key_id: Name, secret_file: &Path) -> Result<Self> {
        let (session, system) = (Uuid::random()?, rustix::system::uname());
        let user = std::env::var("USER")
            .unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
        let agent = format!("{user}@{}", system.nodename().to_string_lossy());
        let agent = agent.parse().or_else(|_| NATIVE.parse()).map_err(Error::runtime)?;
        let keys = keys_in(secret_file, &session)?;
        let secret_file = resolve(&std::path::absolute(secret_file).map_err(Error::input)?);
        Ok(Self { http, session, agent, secret_file, key_id, keys })
    }

    /// The `result`, once it is proved to be the Guardian's answer to this very request.
    pub fn ask(&mut self, method: &str, payload: &Value) -> Result<Value> {
        let (mut may_reconnect, mut may_reread, mut keys_left) =
            (true, self.secret_file.is_file(), self.keys.len());
        loop {
            match self.try_once(method, payload) {
                Ok(result) => return Ok(result),
                // A kept connection may lead to a replica that is gone.
                Err(SendError::Connection(ureq::Error::Io(_))) if may_reconnect => {
                    may_reconnect = false
                }
                Err(SendError::Connection(cause)) => return Err(self.http.unreachable(&cause)),
                Err(SendError::Signature) if keys_left > 1 => {
                    keys_left -= 1;
                    self.keys.rotate_left(1);
                }
                // The secret may have been rotated since the session began.
                Err(SendError::Signature) if may_reread => {
                    self.keys = keys_in(&self.secret_file, &self.session)?;
                    (may_reread, keys_left) = (false, self.keys.len());
                }
                Err(SendError::Signature) => {
                    let message = format!("the Guardian does not accept the key `{}`", self.key_id);
                    return Err(Error::check(message).help(
                        "check --key-id, and that --secret-file holds the Guardian's secret for it",
                    ));
                }
                Err(SendError::Other(error)) => return Err(error),
            }
        }
    }

    fn try_once(&self, method: &str, payload: &Value) -> Result<Value, SendError> {
        let bad =
            |what: &str| SendError::Other(Error::check(format!("the Guardian's answer {what}")));
        let (key, id) = (
            self.keys.first().ok_or(SendError::Signature)?,
            Uuid::random().map_err(SendError::Other)?,
        );
        let mut request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": {
            "acs_version": wire::VERSION,
            "request_id": id,
            "timestamp": Timestamp::now(),
            "metadata": {
                "agent_id": self.agent,
                "session_id": self.session,
                "platform": NATIVE,
                "platform_version": env!("CARGO_PKG_VERSION"),
            },
            "payload": payload,
        } });
        wire::envelope::sign(&mut request, "params", key, &self.key_id);
        let sent = self.http.send(Some(&json::canonical(&request)), wire::MAX_REQUEST as u64);
        let answer = sent.map_err(SendError::Connection)?;
        let (status, bytes) = (answer.status().as_u16(), answer.into_body());
        let mut response =
            json::parse(&bytes).map_err(|_| bad(&format!("is not JSON (HTTP {status})")))?;

        // An error is a denial whoever wrote it, so it needs no proof.
        if let Some(error) = response.get("error") {
            if error.get("code").is_some_and(|code| *code == Code::SIGNATURE_INVALID.number) {
                return Err(SendError::Signature);
            }
            let say = |path| clip(hooks::text_at(error, path).unwrap_or_default(), 400);
            let (name, message) = (say(&["message"]), say(&["data", "message"]));
            return Err(bad(&format!("is the error {name}: {message}")));
        }
        let result = response.get_mut("result").and_then(Value::as_object_mut);
        let signature = result.and_then(|members| members.remove("signature")).unwrap_or_default();
        let value = hooks::text_at(&signature, &["value"]).unwrap_or_default();
        if !key.verifies(&json::canonical(&response), value) {
            return Err(bad("is not signed with this client's key"));
        }
        let is_ours = |path| hooks::text_at(&response, path) == Some(&*id);
        if !is_ours(&["id"]) || method != hooks::HELLO && !is_ours(&["result", "request_id"]) {
            return Err(bad("is for another request"));
        }
        Ok(response.get_mut("result").map(Value::take).unwrap_or_default())
    }
}
