//! Requests and responses.

use std::{collections::HashMap, fmt::Display, str::FromStr};

use http_body_util::Full;
use hyper::{
    Response, StatusCode,
    body::Bytes,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, HeaderValue},
    http::request::Parts,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use skillrein_core::base::{Context, Error, Result, error::Fault};

pub type Reply = Response<Full<Bytes>>;

/// The page replaces the policy with its own.
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    let pair = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    reply.headers_mut().extend(HEADERS.map(pair));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub fn html(body: impl Into<Bytes>, policy: Option<&str>) -> Reply {
    let mut reply = reply(StatusCode::OK, "text/html; charset=utf-8", body);
    if let Some(Ok(policy)) = policy.map(HeaderValue::from_str) {
        reply.headers_mut().insert(CONTENT_SECURITY_POLICY, policy);
    }
    reply
}

pub fn json(value: &impl Serialize) -> Result<Reply> {
    let body = serde_json::to_vec(value).doing("encode the answer")?;
    Ok(reply(StatusCode::OK, "application/json", body))
}

pub fn refusal(status: StatusCode, message: &str) -> Reply {
    reply(status, "application/json", json!({ "error": message }).to_string())
}

pub fn not_found() -> Reply {
    refusal(StatusCode::NOT_FOUND, "the console has no such page")
}

pub fn failure(Error { fault, message, details, help, .. }: Error) -> Reply {
    let status = match fault {
        Fault::Input => StatusCode::BAD_REQUEST,
        Fault::Check => StatusCode::CONFLICT,
        Fault::Runtime => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let body = json!({ "error": message, "details": details, "help": help });
    reply(status, "application/json", body.to_string())
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|e| Error::input(format!("unreadable request: {e}")))
}

pub struct Query(HashMap<String, String>);

impl Query {
    pub fn of(head: &Parts) -> Self {
        let text = head.uri.query().unwrap_or_default();
        Self(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get(name).parse().map_err(|e| Error::input(format!("`{name}` is wrong: {e}")))
    }
}
