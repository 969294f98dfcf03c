//! Sends an operator's signed requests.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use skillrein_core::{
    base::{Context, Error, Result, format::Format, home::Home},
    model::Hash,
    trust::{OwnKey, PublicKey, SecretKey},
};

use super::{Address, HttpClient, answer_key};
use crate::{
    operator::{
        AdminDocument, AdminRequest, NAMESPACE, SIGNATURE, SignedDocument, signed_answer,
        signed_identity,
    },
    wire::Uuid,
};

const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER: u64 = 1 << 30;

pub struct AdminClient {
    http: HttpClient,
    guardian: String,
    key: SecretKey,
    /// Absent over HTTPS.
    answer_key: Option<PublicKey>,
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
        let response = http.send(None, 4096).map_err(|cause| {
            let error = http.unreachable(&cause);
            let help = "start `skillrein serve`, or name another with --guardian";
            if error.help.is_some() { error } else { error.help(help) }
        })?;
        let identity: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let guardian = identity.get("guardian").and_then(Value::as_str).ok_or_else(|| {
            Error::input(format!("{address} is not a skillrein Guardian")).help("check --guardian")
        })?;
        let shown = identity.get("key").and_then(Value::as_str).and_then(|key| key.parse().ok());
        let answer_key = answer_key::accept(home, &url, shown)?;
        let signature = identity.get("signature").and_then(|text| hex::decode(text.as_str()?).ok());
        let (message, signature) = (signed_identity(guardian), signature.unwrap_or_default());
        if answer_key.as_ref().is_some_and(|key| !key.verifies(message.as_bytes(), &signature)) {
            return Err(Error::check(format!(
                "the id that {address} gives does not have the Guardian's signature"
            ))
            .help("check what lies between you and the Guardian, or reach it over HTTPS"));
        }
        Ok(Self {
            http: HttpClient::new(url, roots, TIMEOUT)?,
            guardian: guardian.to_owned(),
            key,
            answer_key,
        })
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
        let response =
            self.http.send(Some(&body), MAX_ANSWER).map_err(|e| self.http.unreachable(&e))?;
        let (status, bytes) = (response.status().as_u16(), response.body());
        if let Some(key) = &self.answer_key {
            let signature =
                response.headers().get(SIGNATURE).and_then(|header| hex::decode(header).ok());
            let message = signed_answer(Hash::of(&body), status, bytes);
            if !signature.is_some_and(|signature| key.verifies(message.as_bytes(), &signature)) {
                return Err(Error::check(format!("the answer (HTTP {status}) does not have the Guardian's signature, so the order may or may not have been carried out"))
                    .help("check what lies between you and the Guardian, or reach it over HTTPS"));
            }
        }

        let reading = format!("read the Guardian's answer (HTTP {status})");
        let Body { result, error, help } = serde_json::from_slice(bytes).doing(&reading)?;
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
