//! The accept loop of the Guardian and of the console. `axum::serve` would set no limit on how
//! long a request's head may take, or on how large it may be.

use std::{net::SocketAddr, time::Duration};

use hyper::server::conn::http1;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skillrein_core::base::{Context, Error, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    time::sleep,
};

pub struct Listener {
    socket: std::net::TcpListener,
    /// With the port that was chosen, if any would do.
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let socket = std::net::TcpListener::bind(address)
            .doing(format_args!("listen on {address}"))
            .map_err(|e: Error| e.help("choose another address with --listen"))?;
        // A fleet reconnects all at once, and each client takes a descriptor.
        rustix::net::listen(&socket, 4096).doing("listen")?;
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        socket.set_nonblocking(true).doing("listen")?;
        Ok(Self { address: socket.local_addr().doing("listen")?, socket })
    }

    /// Hands each connection to `spawn`, until SIGTERM or SIGINT. `ready` is called once those
    /// signals are caught.
    pub async fn accept_until_stopped(
        self,
        ready: impl FnOnce(),
        spawn: impl Fn(TcpStream, http1::Builder),
    ) -> Result<()> {
        let socket = TcpListener::from_std(self.socket).doing("listen")?;
        let mut terminate = signal(SignalKind::terminate()).doing("catch signals")?;
        let mut interrupt = signal(SignalKind::interrupt()).doing("catch signals")?;
        let mut http = http1::Builder::new();
        http.max_buf_size(64 << 10);
        ready();
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
            };
            match accepted {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    spawn(stream, http.clone());
                }
                // Most likely out of descriptors, until some connection ends.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }
}
