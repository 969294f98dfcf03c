//! The routes.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{ALLOW, CONNECTION, CONTENT_TYPE, HeaderValue},
    http::request::Parts,
};
use serde_json::json;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::service::{LARGE, Lane, Service};
use crate::{
    operator::Desk,
    wire::{
        MAX_REQUEST,
        fault::{Code, Fault},
    },
};

/// A body has this long to arrive, and a second more for every `BYTES_A_SECOND` that have.
pub const GRACE: Duration = Duration::from_secs(5);
const BYTES_A_SECOND: usize = 128 << 10;

/// Bytes of large bodies, over all connections. Small ones never wait for them.
static MEMORY: Semaphore = Semaphore::const_new(16 * MAX_REQUEST);

type Reply = Response<Full<Bytes>>;

/// What is served under `/console`.
pub trait Pages: Send + Sync {
    /// May block for some seconds, once it knows who asks.
    fn answer(&self, desk: &Desk, head: &Parts, body: &[u8]) -> Reply;
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn json(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    reply(status, "application/json", body)
}

pub fn too_slow() -> Fault {
    Code::InvalidRequest.because("the request took too long to arrive")
}

pub async fn route(service: &Arc<Service>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let is_get = matches!(head.method, Method::GET | Method::HEAD);
    let refuse = |status, fault: Fault| {
        service.metrics.refused(fault.code);
        let mut response = json(status, fault.into_response());
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    };
    match head.uri.path() {
        path @ ("/acs" | "/admin") if head.method == Method::POST => match read(body).await {
            Ok((bytes, _memory)) if path == "/acs" => {
                json(StatusCode::OK, service.handle(bytes).await)
            }
            Ok((bytes, _memory)) => {
                let work = service
                    .apart(Lane::Errand.unless_large(bytes.len()), move |it| {
                        Ok(it.desk.handle(&bytes))
                    })
                    .await;
                let (status, answer) =
                    work.unwrap_or_else(|e| (500, json!({ "error": e.message })));
                json(StatusCode::from_u16(status).unwrap_or_default(), answer.to_string())
            }
            Err((status, fault)) => refuse(status, fault),
        },
        path if path == "/console" || path.starts_with("/console/") => match read(body).await {
            Ok((bytes, _memory)) => {
                let it = Arc::clone(service);
                let answer = move || it.pages.answer(&it.desk, &head, &bytes);
                tokio::task::spawn_blocking(answer).await.unwrap_or_else(|e| {
                    refuse(StatusCode::INTERNAL_SERVER_ERROR, Code::Internal.because(e))
                })
            }
            Err((status, fault)) => refuse(status, fault),
        },
        "/admin" if is_get => {
            json(StatusCode::OK, json!({ "guardian": service.desk.id() }).to_string())
        }
        "/healthz" if is_get => json(StatusCode::OK, r#"{"status":"ok"}"#),
        "/readyz" | "/health" if is_get => {
            match service.apart(Lane::Errand, |it| it.engine.write(|_| Ok(()))).await {
                Ok(()) => json(StatusCode::OK, r#"{"status":"ok"}"#),
                Err(_) => json(StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"no database"}"#),
            }
        }
        "/metrics" if is_get => reply(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            service.metrics.render(),
        ),
        "/acs" => {
            let mut response =
                refuse(StatusCode::METHOD_NOT_ALLOWED, Code::InvalidRequest.because("use POST"));
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            response
        }
        _ => refuse(
            StatusCode::NOT_FOUND,
            Code::InvalidRequest.because("the Guardian is at POST /acs"),
        ),
    }
}

async fn read(
    mut body: Incoming,
) -> Result<(Vec<u8>, Vec<SemaphorePermit<'static>>), (StatusCode, Fault)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, Fault::too_large());
    if body.size_hint().lower() > MAX_REQUEST as u64 {
        return Err(too_large());
    }
    let (started, mut bytes, mut memory) = (Instant::now(), Vec::new(), Vec::new());
    while !body.is_end_stream() {
        let deadline = started + GRACE + Duration::from_secs((bytes.len() / BYTES_A_SECOND) as u64);
        let frame = timeout_at(deadline.min(Instant::now() + GRACE), body.frame()).await;
        let Some(frame) = frame.map_err(|_| (StatusCode::REQUEST_TIMEOUT, too_slow()))? else {
            break;
        };
        let frame = frame.map_err(|e| (StatusCode::BAD_REQUEST, Code::Parse.because(e)))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len() + data.len() > MAX_REQUEST {
            return Err(too_large());
        }
        bytes.extend_from_slice(data);
        while bytes.len() > (memory.len() + 1) * LARGE {
            memory.push(MEMORY.try_acquire_many(LARGE as u32).map_err(|_| {
                let fault = Code::Internal.because("too many large requests at once: try again");
                (StatusCode::SERVICE_UNAVAILABLE, fault)
            })?);
        }
    }
    Ok((bytes, memory))
}
