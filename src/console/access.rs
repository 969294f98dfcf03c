//! Who may use the console.
//!
//! The credential travels in a header that only our script sets. A cookie would not do: it is sent
//! to every port of the host, among them those on which sandboxed commands serve.

use std::net::IpAddr;

use axum::{
    http::{HeaderMap, StatusCode},
    response::Response,
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use skillrein_core::{
    base::Result,
    model::Hash,
    trust::{PublicKey, SecretKey},
};
use skillrein_guardian::wire::{self, SKEW};

use super::web::refusal;

/// How long a pass is good for, in seconds.
const PASS_LASTS: i64 = 12 * 3600;

pub enum Refused {
    Host,
    Origin,
    Credential(&'static str),
}

impl From<Refused> for Response {
    fn from(refused: Refused) -> Self {
        let (status, message) = match refused {
            Refused::Host => (StatusCode::FORBIDDEN, "the console does not answer to that name"),
            Refused::Origin => (StatusCode::FORBIDDEN, "the request came from another site"),
            Refused::Credential(why) => (StatusCode::UNAUTHORIZED, why),
        };
        refusal(status, message)
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The request's bearer credential, unless a page of another origin sent it.
fn credential(headers: &HeaderMap) -> Result<&str, Refused> {
    let host = header(headers, "host").ok_or(Refused::Host)?;
    let is_ours = |origin: &str| {
        ["http://", "https://"].iter().any(|scheme| origin.strip_prefix(scheme) == Some(host))
    };
    if !header(headers, "origin").is_none_or(is_ours)
        || header(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin")
    {
        return Err(Refused::Origin);
    }
    let bearer = header(headers, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    bearer.ok_or(Refused::Credential("this page has no token"))
}

/// The local console's secret. It is printed once, and written nowhere.
pub struct Token {
    hash: Hash,
    is_loopback: bool,
}

impl Token {
    pub fn new(bound: IpAddr) -> Result<(Self, String)> {
        let text = URL_SAFE_NO_PAD.encode(wire::random::<24>()?);
        Ok((Self { hash: Hash::of(&text), is_loopback: bound.is_loopback() }, text))
    }

    /// Whoever owns a domain can point it at this machine, so no other name is taken. Any port
    /// is, for the sake of `ssh -L`.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), Refused> {
        let url = header(headers, "host")
            .and_then(|host| url::Url::parse(&format!("http://{host}")).ok());
        let is_ours = match url.as_ref().and_then(url::Url::host) {
            Some(url::Host::Domain(name)) => name == "localhost",
            Some(url::Host::Ipv4(address)) => address.is_loopback() || !self.is_loopback,
            Some(url::Host::Ipv6(address)) => address.is_loopback() || !self.is_loopback,
            None => false,
        };
        is_ours.then_some(()).ok_or(Refused::Host)
    }

    /// Compares hashes, so that the time it takes says nothing of the token.
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Refused> {
        let is_right = Hash::of(credential(headers)?) == self.hash;
        is_right.then_some(()).ok_or(Refused::Credential("this page's token is not the console's"))
    }
}

fn pass_message(guardian: &str, host: &str, expires: i64) -> String {
    format!("skillrein-console-pass-v1 {guardian} {host} {expires}")
}

/// An operator's signed leave to act in their name, at one Guardian under one host name. Every
/// replica can check it, and none stores it.
pub fn issue_pass(key: &SecretKey, guardian: &str, host: &str) -> String {
    sign_pass(key, guardian, host, Timestamp::now().as_second() + PASS_LASTS)
}

fn sign_pass(key: &SecretKey, guardian: &str, host: &str, expires: i64) -> String {
    let signature = key.sign(pass_message(guardian, host, expires).as_bytes());
    format!("{expires}.{}", URL_SAFE_NO_PAD.encode(signature))
}

/// The operator whose pass the request carries.
pub fn pass_holder(
    headers: &HeaderMap,
    guardian: &str,
    keys: Vec<PublicKey>,
) -> Result<String, Refused> {
    let unknown = || Refused::Credential("this page's pass is not an operator's, for this address");
    let (expires, signature) = credential(headers)?.split_once('.').ok_or_else(unknown)?;
    let expires: i64 = expires.parse().map_err(|_| unknown())?;
    let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| unknown())?;
    let message = pass_message(guardian, header(headers, "host").unwrap_or_default(), expires);
    let key = keys.into_iter().find(|key| key.verifies(message.as_bytes(), &signature));
    let key = key.ok_or_else(unknown)?;
    let left = expires.saturating_sub(Timestamp::now().as_second());
    if !(1..=PASS_LASTS + SKEW.as_secs() as i64).contains(&left) {
        return Err(Refused::Credential("this page's pass has expired"));
    }
    Ok(format!("{} {}", key.comment(), key.id()).trim_start().to_owned())
}

#[cfg(test)]
mod tests {
    use skillrein_core::{base::home::Home, trust::OwnKey};

    use super::*;

    #[test]
    fn a_pass_holds_for_one_guardian_one_host_and_a_limited_time() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().to_owned();
        let home = Home { user: root.clone(), config: root.join("c"), state: root.join("s") };
        let key = OwnKey::Operator.load_or_create(&home).unwrap();
        let holds = |guardian, host, seconds| {
            let pass = sign_pass(&key, guardian, host, Timestamp::now().as_second() + seconds);
            let request = axum::http::Request::builder().header("host", "g:1");
            let request = request.header("authorization", format!("Bearer {pass}")).body(());
            pass_holder(request.unwrap().headers(), "id", vec![key.public().clone()]).is_ok()
        };
        assert!(holds("id", "g:1", 60));
        assert!(!holds("other", "g:1", 60));
        assert!(!holds("id", "g:2", 60));
        assert!(!holds("id", "g:1", -1));
        assert!(!holds("id", "g:1", 2 * PASS_LASTS));
    }
}
