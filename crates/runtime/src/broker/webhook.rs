//! The webhook broker (§4.4): a remote service holds the policy. Both directions are signed as
//! Standard Webhooks are. `docs/gate.md` has the format.

use std::{path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use ring::hmac;
use serde::Deserialize;
use serde_json::Value;
use skillrein_core::{
    audit::Verdict,
    base::{
        Error, Result, files,
        home::{Home, resolve},
    },
    gate::{Answer, Broker, Question},
    model::{Endpoint, Settings},
};
use url::Url;

use crate::tls;

const MAX_ANSWER: u64 = 64 << 10;
const MIN_SECRET: usize = 24;

pub struct Webhook {
    agent: ureq::Agent,
    url: Url,
    key: hmac::Key,
    timeout: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResponseBody {
    request_id: String,
    decision: Verdict,
    reason: Option<String>,
}

impl Webhook {
    /// `workspace` is what commands can read, so the secret may not be there.
    pub fn new(home: &Home, settings: &Settings, workspace: Option<&Path>) -> Result<Self> {
        let config = home.abbreviate(&home.config.join(Settings::FILE));
        let settings = settings.webhook.as_ref().ok_or_else(|| {
            Error::input("no webhook is configured")
                .help(format!("add a [webhook] table with `url` and `secret_file` to {config}"))
        })?;
        let url = service_url(&settings.url)
            .map_err(|why| Error::input(format!("{config}: the webhook's {why}")))?;
        let place = |path: &Path| match path.strip_prefix("~") {
            Ok(rest) => resolve(&home.user.join(rest)),
            Err(_) => resolve(&home.config.join(path)),
        };
        let file = place(&settings.secret_file);
        if workspace.is_some_and(|root| file.starts_with(root)) {
            return Err(Error::input("the webhook's secret is in the workspace")
                .help(format!("commands can read it there; keep it beside {config}")));
        }
        let timeout = Duration::from_secs(settings.timeout_seconds.get().into());
        let agent = tls::agent(&url, settings.ca_file.as_deref().map(place).as_deref(), timeout)?;
        Ok(Self { agent, url, key: read_key(&file)?, timeout })
    }

    /// Why the request `id` is approved, or why it is not. It waits as long as the settings say,
    /// and no longer than `most`.
    pub fn post(&self, id: &str, question: &Value, most: Duration) -> Result<String, String> {
        let ResponseBody { decision, reason, .. } = self
            .exchange(id, &question.to_string(), self.timeout.min(most))
            .map_err(|why| format!("the webhook {why:.500}"))?;
        let reason = reason.map(|reason| format!(": {reason:.500}")).unwrap_or_default();
        match decision {
            Verdict::Approve => Ok(format!("the webhook approved{reason}")),
            Verdict::Deny => Err(format!("the webhook refused{reason}")),
        }
    }

    fn exchange(&self, id: &str, body: &str, timeout: Duration) -> Result<ResponseBody, String> {
        let time = Timestamp::now().as_second().to_string();
        let signature = hmac::sign(&self.key, format!("{id}.{time}.{body}").as_bytes());
        let mut response = (self.agent.post(self.url.as_str()))
            .config()
            .timeout_global(Some(timeout))
            .build()
            .content_type("application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", &time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .send(body)
            .map_err(|e| format!("did not answer: {e}"))?;
        if response.status() != 200 {
            return Err(format!("answered with status {}", response.status().as_u16()));
        }
        let answer = response.body_mut().with_config().limit(MAX_ANSWER).read_to_vec();
        let answer = answer.map_err(|e| format!("did not finish its answer: {e}"))?;

        // Under the request's own id and time, so that no other request's answer can stand in.
        let signed = [format!("{id}.{time}.").as_bytes(), &answer].concat();
        let header =
            response.headers().get("webhook-signature").and_then(|value| value.to_str().ok());
        let signatures = header.unwrap_or_default().split(' ');
        if !signatures
            .filter_map(|text| BASE64_STANDARD.decode(text.strip_prefix("v1,")?).ok())
            .any(|tag| hmac::verify(&self.key, &signed, &tag).is_ok())
        {
            return Err("did not sign its answer for this request".to_owned());
        }
        let answer: ResponseBody =
            serde_json::from_slice(&answer).map_err(|e| format!("gave no decision: {e}"))?;
        if answer.request_id != id {
            return Err("answered another request".to_owned());
        }
        Ok(answer)
    }
}

impl Broker for Webhook {
    fn name(&self) -> &'static str {
        "webhook"
    }

    fn ask(&mut self, question: &Question<'_>) -> Answer {
        let answer = self.post(&question.id.to_string(), &question.to_json(), Duration::MAX);
        answer.map_or_else(|reason| Answer::Deny { reason }, Answer::once)
    }
}

/// A URL that may be told a session's affairs: HTTPS, or plain HTTP to this machine.
pub fn service_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|e| format!("URL is not one: {e}"))?;
    let is_local = Endpoint::of_url(&url).is_some_and(|endpoint| endpoint.is_loopback());
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_local => Ok(url),
        _ => Err("URL must start with https://, or with http:// for loopback".to_owned()),
    }
}

/// The file's text, or the bytes that follow `whsec_` in base64.
fn read_key(path: &Path) -> Result<hmac::Key> {
    let text = files::require_text(path)?;
    let bytes = match text.trim().strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
        None => text.trim().into(),
    };
    if bytes.len() < MIN_SECRET {
        let message = format!("{} holds no secret of {MIN_SECRET} bytes", path.display());
        return Err(
            Error::input(message).help("make one with: echo whsec_$(openssl rand -base64 32)")
        );
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}
