//! The Guardian's connections: ending those that are slow or idle, and waiting for the busy ones.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use skillrein_core::base::{
    Result,
    text::{note, say},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::{Instant, interval_at, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;

use super::{
    Listener,
    http::{self, GRACE, Routes},
};
use crate::store::Location;

const TICK: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(120);

/// The requests that are being answered, which a shutdown waits for.
static BUSY: AtomicUsize = AtomicUsize::new(0);

pub async fn serve(
    listener: Listener,
    tls: Option<TlsAcceptor>,
    routes: Routes,
    database: &Location,
) -> Result<()> {
    let (address, routes) = (listener.address, Arc::new(routes));
    let ready = || {
        say!("{}://{address}/acs", routes.service.transport);
        note!("skillrein: the Guardian is ready, with its records in {database}");
        if tls.is_none() && !address.ip().is_loopback() {
            note!("skillrein: without --tls-cert, the network can read skills and commands");
        }
    };
    let spawn = |stream, http| {
        let routes = Arc::clone(&routes);
        match tls.clone() {
            None => tokio::spawn(serve_connection(stream, http, routes)),
            Some(tls) => tokio::spawn(async move {
                if let Ok(Ok(stream)) = timeout(GRACE, tls.accept(stream)).await {
                    serve_connection(stream, http, routes).await;
                }
            }),
        };
    };
    listener.accept_until_stopped(ready, spawn).await?;
    let deadline = Instant::now() + GRACE;
    loop {
        // First, so that the answers last given are also written.
        sleep(Duration::from_millis(20)).await;
        if BUSY.load(Relaxed) == 0 || Instant::now() > deadline {
            sleep(Duration::from_millis(20)).await;
            return Ok(());
        }
    }
}

/// How far a connection has come.
#[derive(Default)]
struct Activity {
    /// Odd while a request is being answered.
    phase: AtomicU64,
    /// Bytes have come since the last answer.
    has_begun: AtomicBool,
}

struct Answering<'a>(&'a Activity);

impl<'a> Answering<'a> {
    fn begin(activity: &'a Activity) -> Self {
        BUSY.fetch_add(1, Relaxed);
        activity.phase.fetch_add(1, Relaxed);
        Self(activity)
    }
}

impl Drop for Answering<'_> {
    fn drop(&mut self) {
        self.0.has_begun.store(false, Relaxed);
        self.0.phase.fetch_add(1, Relaxed);
        BUSY.fetch_sub(1, Relaxed);
    }
}

/// hyper's own time-out cannot tell a slow request from an idle connection, and answers neither.
async fn serve_connection<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    mut http: http1::Builder,
    routes: Arc<Routes>,
) {
    let activity = Activity::default();
    let answer = service_fn(|request| async {
        let _answering = Answering::begin(&activity);
        Ok::<_, Infallible>(routes.answer(request).await)
    });
    let is_slow = {
        let watched = InspectReader::new(&mut stream, |_| activity.has_begun.store(true, Relaxed));
        http.header_read_timeout(None).writev(false).half_close(true);
        let mut connection = pin!(http.serve_connection(TokioIo::new(watched), answer));
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        let (mut before, mut unchanged) = ((0, false), Duration::ZERO);
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => break false,
                _ = ticks.tick() => {}
            }
            let (phase, has_begun) =
                (activity.phase.load(Relaxed), activity.has_begun.load(Relaxed));
            let is_waiting = (phase, has_begun) == before && phase % 2 == 0;
            unchanged = if is_waiting { unchanged + TICK } else { Duration::ZERO };
            before = (phase, has_begun);
            let limit = if has_begun { GRACE } else { IDLE };
            if unchanged + TICK >= limit {
                break has_begun;
            }
        }
    };
    let _ = timeout(2 * TICK, async {
        if is_slow {
            let body = http::too_slow().into_response();
            let head = "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json";
            let head = format!("{head}\r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).await?;
            stream.shutdown().await?;
        }
        // Closing with bytes unread resets the connection, and the client would lose its answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}
