//! The other end: a session under a Guardian, and an operator's commands.

mod admin;
mod answer_key;
mod channel;
mod choice;
mod session;

use std::{fmt, path::Path, str::FromStr, time::Duration};

pub use admin::AdminClient;
pub use choice::{Choice, chosen};
use skillrein_core::base::{Error, Result};
use skillrein_runtime::tls;
use ureq::http::Response;
use url::Url;

/// A Guardian's `/acs`.
#[derive(Clone, Debug)]
pub struct Address(Url);

/// For anything that skillrein posts to.
pub fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "write http://HOST:PORT or https://HOST".to_owned())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut url = http_url(text)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "leave out the user and password: a Guardian knows its clients by key".into()
            );
        }
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(if path.is_empty() { "/acs" } else { &path });
        Ok(Self(url))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct HttpClient {
    agent: ureq::Agent,
    url: Url,
}

impl HttpClient {
    fn new(url: Url, roots: Option<&Path>, timeout: Duration) -> Result<Self> {
        Ok(Self { agent: tls::agent(&url, roots, timeout)?, url })
    }

    /// A GET, or with a body a POST. Reads at most `limit` bytes.
    fn send(&self, body: Option<&[u8]>, limit: u64) -> Result<Response<Vec<u8>>, ureq::Error> {
        let response = match body {
            Some(body) => {
                self.agent.post(self.url.as_str()).content_type("application/json").send(body)
            }
            None => self.agent.get(self.url.as_str()).call(),
        }?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.into_with_config().limit(limit).read_to_vec()?))
    }

    fn unreachable(&self, cause: &ureq::Error) -> Error {
        let error =
            Error::runtime(format!("the Guardian at {} does not answer: {cause}", self.url));
        match cause.to_string().contains("certificate") {
            true => error.help("name its certificate's authority with --guardian-ca"),
            false => error,
        }
    }
}
