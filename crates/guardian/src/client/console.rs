//! Sends an operator's signed orders.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use skillrein_core::{
    base::{Context, Error, Result, format::Format},
    trust::SecretKey,
};

use super::{Address, Link};
use crate::{
    operator::{Document, NAMESPACE, Order, Signed},
    wire::Uuid,
};

const PATIENCE: Duration = Duration::from_secs(600);
const MAX_ANSWER: u64 = 1 << 30;

pub struct Console {
    link: Link,
    guardian: String,
    key: SecretKey,
}

impl Console {
    pub fn connect(address: &Address, roots: Option<&Path>, key: SecretKey) -> Result<Self> {
        let url = address.0.join("admin").map_err(Error::input)?;
        let link = Link::new(url.clone(), roots, crate::wire::TIMEOUT)?;
        let (_, bytes) = link.send(None, 4096).map_err(|cause| {
            let error = link.unreachable(&cause);
            let help = error
                .help
                .clone()
                .unwrap_or("start `skillrein serve`, or name another with --guardian".into());
            error.help(help)
        })?;
        let said: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let guardian = said.get("guardian").and_then(Value::as_str).ok_or_else(|| {
            Error::input(format!("{address} is not a skillrein Guardian")).help("check --guardian")
        })?;
        Ok(Self { link: Link::new(url, roots, PATIENCE)?, guardian: guardian.to_owned(), key })
    }

    /// The same for all of its replicas.
    pub fn guardian(&self) -> &str {
        &self.guardian
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    pub fn send<T: DeserializeOwned>(&self, order: Order) -> Result<T> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            result: Value,
            error: Option<String>,
            help: Option<String>,
        }
        let (guardian, id, time) = (self.guardian.clone(), Uuid::random()?, Timestamp::now());
        let document = Document { format: Format::CURRENT, guardian, id, time, order };
        let document = serde_json::to_string(&document).doing("encode the order")?;
        let signature = self.key.sshsig(NAMESPACE, document.as_bytes())?;
        let body = serde_json::to_vec(&Signed { document, signature }).doing("encode the order")?;
        let (status, bytes) =
            self.link.send(Some(&body), MAX_ANSWER).map_err(|e| self.link.unreachable(&e))?;

        let reading = format!("read the Guardian's answer (HTTP {status})");
        let Answer { result, error, help } = serde_json::from_slice(&bytes).doing(&reading)?;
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
