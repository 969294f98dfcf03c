//! The server of `skillrein ui`.

use std::{net::SocketAddr, sync::Arc, thread, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{StatusCode, request::Parts},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::any,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use skillrein_core::base::{Context, Result, text::say};
use skillrein_guardian::server::Listener;

use super::{Caller, Console, access::Token, page, web};

const MAX_BODY: usize = 1 << 20;
/// So that a page which is opened late can still say what expired meanwhile.
const REFRESH: Duration = Duration::from_millis(250);

struct Server {
    console: Console,
    token: Token,
}

/// Prints the page's URL, calls `ready`, and serves until it is told to stop.
pub fn listen(console: Console, address: SocketAddr, ready: impl FnOnce()) -> Result<()> {
    // Dropping the runtime waits for work in progress, so an undo is never cut short.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.doing("start the console")?;
    let listener = Listener::bind(address)?;
    let address = listener.address;
    let _watch = console.inbox_view.inbox.watch()?;
    let (token, secret) = Token::new(address.ip())?;
    let server = Arc::new(Server { console, token });
    refresh_forever(Arc::clone(&server))?;
    let router = Router::new()
        .route("/", page::route())
        .route("/api/{*path}", any(api))
        .fallback(async || web::not_found())
        .layer(from_fn_with_state(Arc::clone(&server), check_host))
        .with_state(Arc::clone(&server));
    let announce = || {
        // A browser sends the part after `#` to no server.
        say!("http://{address}/#token={secret}");
        ready();
    };
    let spawn = |stream, mut http: http1::Builder| {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    };
    runtime.block_on(listener.accept_until_stopped(announce, spawn))?;
    server.console.inbox_view.close();
    Ok(())
}

fn refresh_forever(server: Arc<Server>) -> Result<()> {
    let refresh = move || {
        loop {
            // A page that asks is told of any failure.
            let _ = server.console.inbox_view.refresh();
            thread::sleep(REFRESH);
        }
    };
    thread::Builder::new().spawn(refresh).map(drop).doing("start the console")
}

async fn check_host(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    match server.token.check_host(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refused) => refused.into(),
    }
}

async fn api(State(server): State<Arc<Server>>, head: Parts, body: Body) -> Response {
    if let Err(refused) = server.token.admit(&head.headers) {
        return refused.into();
    }
    let Ok(body) = to_bytes(body, MAX_BODY).await else {
        return web::refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the request is cut off, or over 1 MiB",
        );
    };
    web::blocking(move || Caller { console: &server.console, team: None }.answer(&head, &body))
        .await
}
