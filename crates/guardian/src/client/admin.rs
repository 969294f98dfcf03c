//! Sends an operator's signed requests.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use skillrein_core::{
    base::{Context, Error, Result, format::Format, home::Home},
    trust::{OwnKey, SecretKey},
};

use super::{Address, HttpClient};
use crate::{
    operator::{AdminDocument, AdminRequest, NAMESPACE, SignedDocument},
    wire::Uuid,
};

const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER: u64 = 1 << 30;

pub struct AdminClient {
    http: HttpClient,
    guardian: String,
    key: SecretKey,
}

impl AdminClient {
    /// Signs with the key in `key_file`, or else with the operator's own.
    pub fn connect(
        home: &Home,
        address: &Address,
        roots: Option<&Path>,
        key_file: Option<&Path>,
    ) -> Result<Self> {
        let key =
            key_file.map_or_else(|| OwnKey::Operator.load_or_create(home), SecretKey::read)?;
        let url = address.0.join("admin").map_err(Error::input)?;
        let http = HttpClient::new(url.clone(), roots, crate::wire::TIMEOUT)?;
        let (_, bytes) = http.send(None, 4096).map_err(|cause| {
            let error = http.unreachable(&cause);
            let help = "start `skillrein serve`, or name another with --guardian";
            if error.help.is_some() { error } else { error.help(help) }
        })?;
        let identity: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let guardian = identity.get("guardian").and_then(Value::as_str).ok_or_else(|| {
            Error::input(format!("{address} is not a skillrein Guardian")).help("check --guardian")
        })?;
        Ok(Self { http: HttpClient::new(url, roots, TIMEOUT)?, guardian: guardian.to_owned(), key })
    }

    /// The same for all of its replicas.
    pub fn guardian(&self) -> &str {
        &self.guardian
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    pub fn send<T: DeserializeOwned>(&self, order: AdminRequest) -> Result<T> {
        #[derive(Deserialize)]
        struct Body {
            #[serde(default)]
            result: Value,
            error: Option<String>,
            help: Option<String>,
        }
        let (guardian, id, time) = (self.guardian.clone(), Uuid::random()?, Timestamp::now());
        let document = AdminDocument { format: Format::CURRENT, guardian, id, time, order };
        let document = serde_json::to_string(&document).doing("encode the order")?;
        let signature = self.key.sshsig(NAMESPACE, document.as_bytes())?;
        let body = serde_json::to_vec(&SignedDocument { document, signature })
            .doing("encode the order")?;
        let (status, bytes) =
            self.http.send(Some(&body), MAX_ANSWER).map_err(|e| self.http.unreachable(&e))?;

        let reading = format!("read the Guardian's answer (HTTP {status})");
        let Body { result, error, help } = serde_json::from_slice(&bytes).doing(&reading)?;
        let message = error.unwrap_or_else(|| format!("the Guardian answers HTTP {status}"));
        match status {
            200 => serde_json::from_value(result).doing(reading),
            400 => Err(Error { help, ..Error::input(message) }),
            401 => Err(Error::check(message)
                .details([self.key.public().to_string()])
                .help("that is your public key: add it to the file that `serve --operator` names")),
            _ => Err(Error { help, ..Error::check(message) }),
        }
    }
}
