//! Requests and responses.

use std::{collections::HashMap, fmt::Display, str::FromStr};

use axum::{
    body::Body,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use skillrein_core::base::{Context, Error, Result, error::Fault};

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

pub fn reply(status: StatusCode, kind: &'static str, body: impl Into<Body>) -> Response {
    (status, HEADERS, [(CONTENT_TYPE, kind)], body.into()).into_response()
}

/// Answers on a thread of its own, since `work` reads files and may hold a long poll.
pub async fn blocking(work: impl FnOnce() -> Response + Send + 'static) -> Response {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|e| failure(Error::runtime(e)))
}

pub fn html(body: impl Into<Body>, policy: Option<&str>) -> Response {
    let mut reply = reply(StatusCode::OK, "text/html; charset=utf-8", body);
    if let Some(Ok(policy)) = policy.map(HeaderValue::from_str) {
        reply.headers_mut().insert(CONTENT_SECURITY_POLICY, policy);
    }
    reply
}

pub fn json(value: &impl Serialize) -> Result<Response> {
    let body = serde_json::to_vec(value).doing("encode the answer")?;
    Ok(reply(StatusCode::OK, "application/json", body))
}

pub fn refusal(status: StatusCode, message: &str) -> Response {
    reply(status, "application/json", json!({ "error": message }).to_string())
}

pub fn not_found() -> Response {
    refusal(StatusCode::NOT_FOUND, "the console has no such page")
}

pub fn failure(Error { fault, message, details, help, .. }: Error) -> Response {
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
