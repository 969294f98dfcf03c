//! The routes.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{
        HeaderValue, Method, StatusCode,
        header::{ALLOW, CONNECTION, CONTENT_TYPE},
    },
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::any,
};
use http_body_util::BodyExt;
use hyper::{
    body::{Body as _, Incoming},
    service::Service as _,
};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use skillrein_core::model::Hash;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::service::{LARGE, Pool, Service};
use crate::{
    metrics,
    operator::{SIGNATURE, signed_answer, signed_identity},
    wire::{
        MAX_REQUEST,
        fault::{Code, Fault},
    },
};

/// A body has this long to arrive, and a second more for every `BYTES_A_SECOND` that have.
pub const GRACE: Duration = Duration::from_secs(5);
const BYTES_A_SECOND: usize = 128 << 10;
const HEALTHY: &str = r#"{"status":"ok"}"#;

/// Bytes of large bodies, over all connections. Small ones never wait for them.
static MEMORY: Semaphore = Semaphore::const_new(16 * MAX_REQUEST);

type ServiceState = State<Arc<Service>>;

pub struct Routes {
    pub service: Arc<Service>,
    router: TowerToHyperService<Router>,
}

impl Routes {
    pub fn new(service: Arc<Service>, console: Router) -> Self {
        let console = console.route_layer(from_fn_with_state(Arc::clone(&service), buffer_body));
        let router = Router::new()
            .route("/acs", any(wrong_method))
            .route("/admin", any(not_found).get(identity).post(admin))
            .route("/healthz", any(not_found).get(async || json(StatusCode::OK, HEALTHY)))
            .route("/health", any(not_found).get(readiness))
            .route("/readyz", any(not_found).get(readiness))
            .route("/metrics", any(not_found).get(render_metrics))
            .fallback(not_found)
            .with_state(Arc::clone(&service))
            .merge(console);
        Self { service, router: TowerToHyperService::new(router) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        // Every step comes this way, so it is spared the router's allocations.
        if request.method() == Method::POST && request.uri().path() == "/acs" {
            return acs(&self.service, Body::new(request.into_body())).await;
        }
        let Ok(response) = self.router.call(request).await;
        response
    }
}

async fn acs(service: &Arc<Service>, body: Body) -> Response {
    match read(body).await {
        Ok((bytes, _memory)) => json(StatusCode::OK, service.handle(bytes).await),
        Err((status, fault)) => refuse(service, status, fault),
    }
}

async fn admin(State(service): ServiceState, body: Body) -> Response {
    let (bytes, _memory) = match read(body).await {
        Ok(read) => read,
        Err((status, fault)) => return refuse(&service, status, fault),
    };
    let pool = Pool::Short.unless_large(bytes.len());
    let order = Hash::of(&bytes);
    let handled = service.run_blocking(pool, move |service| Ok(service.admin.handle(&bytes))).await;
    let (status, answer) = handled
        .unwrap_or_else(|e| (StatusCode::INTERNAL_SERVER_ERROR, json!({ "error": e.message })));
    let body = answer.to_string();
    let signature =
        service.answer_key.sign(signed_answer(order, status.as_u16(), body.as_bytes()).as_bytes());
    ([(SIGNATURE, hex::encode(signature))], json(status, body)).into_response()
}

async fn identity(State(service): ServiceState) -> Response {
    let (id, key) = (service.admin.id(), &service.answer_key);
    let signature = hex::encode(key.sign(signed_identity(id).as_bytes()));
    let identity = json!({ "guardian": id, "key": key.public(), "signature": signature });
    json(StatusCode::OK, identity.to_string())
}

async fn readiness(State(service): ServiceState) -> Response {
    match service.run_blocking(Pool::Short, |service| service.engine.write(|_| Ok(()))).await {
        Ok(()) => json(StatusCode::OK, HEALTHY),
        Err(_) => json(StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"no database"}"#),
    }
}

async fn render_metrics(State(service): ServiceState) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], service.metrics.render())
}

/// Holds the console's requests to the Guardian's limits.
async fn buffer_body(State(service): ServiceState, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    match read(body).await {
        Ok((bytes, _memory)) => next.run(Request::from_parts(head, bytes.into())).await,
        Err((status, fault)) => refuse(&service, status, fault),
    }
}

async fn wrong_method(State(service): ServiceState) -> impl IntoResponse {
    let fault = Code::INVALID_REQUEST.because("use POST");
    ([(ALLOW, "POST")], refuse(&service, StatusCode::METHOD_NOT_ALLOWED, fault))
}

async fn not_found(State(service): ServiceState) -> Response {
    let fault = Code::INVALID_REQUEST.because("the Guardian is at POST /acs");
    refuse(&service, StatusCode::NOT_FOUND, fault)
}

fn json(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn refuse(service: &Service, status: StatusCode, fault: Fault) -> Response {
    service.metrics.refused(fault.code);
    ([(CONNECTION, "close")], json(status, fault.into_response())).into_response()
}

pub fn too_slow() -> Fault {
    Code::INVALID_REQUEST.because("the request took too long to arrive")
}

/// The body, and its share of `MEMORY`.
async fn read(
    mut body: Body,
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
        let frame = frame.map_err(|e| (StatusCode::BAD_REQUEST, Code::PARSE.because(e)))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len() + data.len() > MAX_REQUEST {
            return Err(too_large());
        }
        bytes.extend_from_slice(data);
        while bytes.len() > (memory.len() + 1) * LARGE {
            memory.push(MEMORY.try_acquire_many(LARGE as u32).map_err(|_| {
                let fault = Code::INTERNAL.because("too many large requests at once: try again");
                (StatusCode::SERVICE_UNAVAILABLE, fault)
            })?);
        }
    }
    Ok((bytes, memory))
}
