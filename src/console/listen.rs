//! The server of `skillrein ui`.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, thread, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use skillrein_core::base::{Context, Error, Result, text::say};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{
    Console, Visit,
    access::Token,
    page,
    web::{self, Reply},
};

const MAX_BODY: usize = 1 << 20;
/// So that a page which is opened late can still say what expired meanwhile.
const GLANCE: Duration = Duration::from_millis(250);

struct Server {
    console: Console,
    token: Token,
}

/// Prints the page's URL, calls `ready`, and serves until it is told to stop.
pub fn listen(console: Console, address: SocketAddr, ready: impl FnOnce()) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Dropping the runtime waits for work in progress, so an undo is never cut short.
    runtime.doing("start the console")?.block_on(async {
        let socket = TcpListener::bind(address)
            .await
            .doing(format_args!("listen on {address}"))
            .map_err(|e: Error| e.help("choose another address with --listen"))?;
        let address = socket.local_addr().doing("listen")?;
        let mut terminate = signal(SignalKind::terminate()).doing("catch signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).doing("catch signals")?;
        let watch = console.board.inbox.watch()?;
        let (token, secret) = Token::new(address.ip())?;
        let server = Arc::new(Server { console, token });
        let glancing = Arc::clone(&server);
        let glance = move || {
            loop {
                // A page that asks is told of any failure.
                let _ = glancing.console.board.refresh();
                thread::sleep(GLANCE);
            }
        };
        thread::Builder::new().spawn(glance).doing("start the console")?;
        // A browser sends the part after `#` to no server.
        say!("http://{address}/#token={secret}");
        ready();
        tokio::select! {
            () = accept(socket, &server) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(watch);
        server.console.board.close();
        Ok(())
    })
}

async fn accept(socket: TcpListener, server: &Arc<Server>) {
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Most likely out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let server = Arc::clone(server);
        let service = service_fn(move |request| {
            let server = Arc::clone(&server);
            async move { Ok::<_, Infallible>(route(server, request).await) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).max_buf_size(64 << 10);
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}

async fn route(server: Arc<Server>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    if let Err(refused) = server.token.check_host(&head) {
        return refused.into();
    }
    let Some(path) = head.uri.path().strip_prefix("/api/").map(str::to_owned) else {
        let is_page = head.uri.path() == "/" && matches!(head.method, Method::GET | Method::HEAD);
        return if is_page { page::console() } else { web::not_found() };
    };
    if let Err(refused) = server.token.admit(&head) {
        return refused.into();
    }
    let Ok(body) = Limited::new(body, MAX_BODY).collect().await else {
        return web::refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the request is cut off, or over 1 MiB",
        );
    };
    let answer = move || {
        Visit { console: &server.console, team: None }.answer(&head, &path, &body.to_bytes())
    };
    tokio::task::spawn_blocking(answer).await.unwrap_or_else(|e| web::failure(Error::runtime(e)))
}
