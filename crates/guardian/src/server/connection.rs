//! Accepting connections, and ending those that dawdle.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustix::{
    net,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use skillrein_core::base::{
    Context, Error, Result,
    text::{note, say},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{Instant, interval_at, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    http::{self, GRACE},
    service::Service,
};
use crate::store::Location;

const TICK: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(120);

/// The requests that are being answered, which a shutdown waits for.
static BUSY: AtomicUsize = AtomicUsize::new(0);

pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<rustls::ServerConfig>) -> Result<Self> {
        let socket = std::net::TcpListener::bind(address)
            .doing(format_args!("listen on {address}"))
            .map_err(|e: Error| e.help("choose another address with --listen"))?;
        // A fleet reconnects all at once, and each client takes a descriptor.
        net::listen(&socket, 4096).doing("listen")?;
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        socket.set_nonblocking(true).doing("listen")?;
        Ok(Self { socket, tls: tls.map(|config| Arc::new(config).into()) })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub async fn serve(self, service: Arc<Service>, database: &Location) -> Result<()> {
        let address = self.socket.local_addr().doing("listen")?;
        let mut terminate = signal(SignalKind::terminate()).doing("catch signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).doing("catch signals")?;
        say!("{}://{address}/acs", self.scheme());
        note!("skillrein: the Guardian is ready, with its records in {database}");
        if self.tls.is_none() && !address.ip().is_loopback() {
            note!("skillrein: without --tls-cert, the network can read skills and commands");
        }
        let socket = TcpListener::from_std(self.socket).doing("listen")?;
        let accepting = tokio::spawn(accept(socket, self.tls, service));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        accepting.abort();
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
}

async fn accept(socket: TcpListener, tls: Option<TlsAcceptor>, service: Arc<Service>) {
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // Most likely out of descriptors, until some connection ends.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = Arc::clone(&service);
        match tls.clone() {
            None => tokio::spawn(converse(stream, service)),
            Some(tls) => tokio::spawn(async move {
                if let Ok(Ok(stream)) = timeout(GRACE, tls.accept(stream)).await {
                    converse(stream, service).await;
                }
            }),
        };
    }
}

/// How far a connection has come.
#[derive(Default)]
struct Activity {
    /// Odd while a request is being answered.
    turns: AtomicU64,
    /// Bytes have come since the last answer.
    has_begun: AtomicBool,
}

struct Answering<'a>(&'a Activity);

impl<'a> Answering<'a> {
    fn begin(activity: &'a Activity) -> Self {
        BUSY.fetch_add(1, Relaxed);
        activity.turns.fetch_add(1, Relaxed);
        Self(activity)
    }
}

impl Drop for Answering<'_> {
    fn drop(&mut self) {
        self.0.has_begun.store(false, Relaxed);
        self.0.turns.fetch_add(1, Relaxed);
        BUSY.fetch_sub(1, Relaxed);
    }
}

/// hyper's own time-out cannot tell a slow request from an idle connection, and answers neither.
async fn converse<S: AsyncRead + AsyncWrite + Unpin>(mut stream: S, service: Arc<Service>) {
    let activity = Activity::default();
    let answer = service_fn(|request| async {
        let _answering = Answering::begin(&activity);
        Ok::<_, Infallible>(http::route(&service, request).await)
    });
    let is_slow = {
        let io = TokioIo::new(Watched { stream: &mut stream, has_begun: &activity.has_begun });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(64 << 10).writev(false).half_close(true);
        let mut connection = pin!(builder.serve_connection(io, answer));
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        let (mut before, mut still) = ((0, false), Duration::ZERO);
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => break false,
                _ = ticks.tick() => {}
            }
            let now @ (turns, has_begun) =
                (activity.turns.load(Relaxed), activity.has_begun.load(Relaxed));
            still = if now == before && turns % 2 == 0 { still + TICK } else { Duration::ZERO };
            before = now;
            if still + TICK >= if has_begun { GRACE } else { IDLE } {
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

struct Watched<'a, S> {
    stream: &'a mut S,
    has_begun: &'a AtomicBool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut *self.stream).poll_read(cx, into);
        if poll.is_ready() {
            self.has_begun.store(true, Relaxed);
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
