//! One completion from an OpenAI-compatible or Anthropic endpoint. Retries and the default
//! time-out are those of the two vendors' own clients.

use std::{env, thread, time::Duration};

use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result},
    model::{Endpoint, secrets::redact},
};
use skillrein_runtime::{broker::service_url, retry, tls};
use ureq::http::HeaderMap;
use url::Url;

const RETRIES: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// A server that asks for a longer wait gets the usual one.
const LONGEST_ASKED: Duration = Duration::from_secs(60);
const MAX_RESPONSE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Api {
    /// Chat Completions, with the key in OPENAI_API_KEY if one is needed
    #[default]
    Openai,
    /// Messages, with the key in ANTHROPIC_API_KEY
    Anthropic,
}

pub struct Client {
    api: Api,
    url: Url,
    model: String,
    max_tokens: u32,
    key: Option<String>,
    agent: ureq::Agent,
}

pub(super) struct Completion {
    pub text: String,
    /// It ended at the limit of tokens.
    pub is_cut_off: bool,
}

/// A try that gave no completion.
struct Miss {
    why: String,
    is_transient: bool,
    wait: Option<Duration>,
}

impl Client {
    /// `base` is as the vendor's client takes it, or the route's whole URL.
    pub fn new(
        api: Api,
        base: &str,
        model: String,
        max_tokens: u32,
        timeout: Duration,
    ) -> Result<Self> {
        let mut url =
            service_url(base).map_err(|why| Error::input(format!("the endpoint's {why}")))?;
        let (route, variable) = match api {
            Api::Openai => ("/chat/completions", "OPENAI_API_KEY"),
            Api::Anthropic => ("/messages", "ANTHROPIC_API_KEY"),
        };
        let path = url.path().trim_end_matches('/').trim_end_matches(route).to_owned();
        let lacks_version = path.is_empty() || api == Api::Anthropic && !path.ends_with("/v1");
        url.set_path(&format!("{path}{}{route}", if lacks_version { "/v1" } else { "" }));
        let key =
            env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        Ok(Self { agent: tls::agent(&url, None, timeout)?, api, url, model, max_tokens, key })
    }

    /// For the evidence.
    pub fn name(&self) -> String {
        format!("{}:{}", if self.api == Api::Openai { "openai" } else { "anthropic" }, self.model)
    }

    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::of_url(&self.url)
    }

    /// `turns` alternate, from the user's to the user's.
    pub(super) fn complete(&self, system: &str, turns: &[String]) -> Result<Completion> {
        let roles = ["user", "assistant"].into_iter().cycle();
        let messages =
            roles.zip(turns).map(|(role, text)| json!({"role": role, "content": redact(text)}));
        let (model, system) = (&self.model, redact(system));
        let body = match self.api {
            Api::Openai => {
                let first = json!({"role": "system", "content": system});
                let messages = Value::from_iter([first].into_iter().chain(messages));
                json!({"model": model, "max_completion_tokens": self.max_tokens, "messages": messages})
            }
            Api::Anthropic => {
                let messages = Value::from_iter(messages);
                json!({"model": model, "max_tokens": self.max_tokens, "system": system, "messages": messages})
            }
        };
        let (body, mut retries) = (body.to_string(), 0);
        loop {
            match self.try_once(&body) {
                Ok(completion) => return Ok(completion),
                Err(miss) if miss.is_transient && retries < RETRIES => {
                    thread::sleep(miss.wait.unwrap_or(retry::backoff(FIRST_DELAY, retries)));
                    retries += 1;
                }
                Err(miss) => {
                    let why =
                        self.key.iter().fold(miss.why, |why, key| why.replace(key, "[the key]"));
                    let at = self.url.origin().ascii_serialization() + self.url.path();
                    return Err(Error::runtime(format!("the model at {at} {:.400}", redact(&why)))
                        .help("check --endpoint, --api, --model and the key; nothing was earned"));
                }
            }
        }
    }

    fn try_once(&self, body: &str) -> Result<Completion, Miss> {
        let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
        if self.api == Api::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (&self.key, self.api) {
            (Some(key), Api::Openai) => request.header("authorization", format!("Bearer {key}")),
            (Some(key), Api::Anthropic) => request.header("x-api-key", key),
            (None, _) => request,
        };
        let lost = |e: ureq::Error| Miss {
            why: format!("did not answer: {e}"),
            is_transient: true,
            wait: None,
        };
        let mut response = request.send(body).map_err(lost)?;
        let bytes =
            response.body_mut().with_config().limit(MAX_RESPONSE).read_to_vec().map_err(lost)?;
        let (status, headers) = (response.status().as_u16(), response.headers());
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status == 200 {
            let why = "answered with something that is not a completion".to_owned();
            return self.completion(&answer).ok_or(Miss { why, is_transient: false, wait: None });
        }
        let said = answer.pointer("/error/message").and_then(Value::as_str).unwrap_or_default();
        let is_transient = match header(headers, "x-should-retry") {
            Some(word @ ("true" | "false")) => word == "true",
            _ => matches!(status, 408 | 409 | 429 | 500..),
        };
        Err(Miss {
            why: format!("answered {status} {said}"),
            is_transient,
            wait: asked_wait(headers),
        })
    }

    /// A refusal, or a completion with no text, is an empty turn.
    fn completion(&self, answer: &Value) -> Option<Completion> {
        let content = match self.api {
            Api::Openai => {
                answer.pointer("/choices/0/message")?.get("content").unwrap_or(&Value::Null)
            }
            Api::Anthropic => answer.get("content")?,
        };
        let blocks = content
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|block| block.get("text")?.as_str());
        let reason = answer.pointer("/choices/0/finish_reason").or(answer.get("stop_reason"));
        let is_cut_off = reason.is_some_and(|reason| reason == "length" || reason == "max_tokens");
        Some(Completion { text: blocks.chain(content.as_str()).collect(), is_cut_off })
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds = header(headers, "retry-after-ms").and_then(|text| text.parse::<f64>().ok());
    milliseconds
        .and_then(|milliseconds| Duration::try_from_secs_f64(milliseconds / 1000.0).ok())
        .or_else(|| retry::asked(headers))
        .filter(|wait| !wait.is_zero() && *wait <= LONGEST_ASKED)
}
