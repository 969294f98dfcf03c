//! The sandbox's only way out: an HTTP proxy that has each host gated before it is resolved.

#![forbid(unsafe_code)]

#[cfg(test)]
mod fuzz;
#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod fuzzing;
mod publish;
mod relay;
mod request;

use std::{
    collections::BTreeSet,
    io::{self, Write},
    net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{
        Arc, Mutex,
        mpsc::{self, Sender},
    },
    time::Duration,
};

use skillrein_core::{
    base::{ports, sync::lock, text},
    gate::{Connect, Grant, OpenRequest},
    model::Endpoint,
};

use self::{
    relay::{accept, relay},
    request::Request,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection was not made.
enum Failure {
    /// No server has this loopback port, inside or out.
    Closed,
    Http(&'static str, String),
}

/// What the proxy needs from the thread that holds the gate and the log.
#[derive(Debug)]
pub enum Event {
    /// A command wants a connection. The answer is a grant, or the reason for refusing.
    Wants(Endpoint, Sender<Result<Grant<Connect>, String>>),
    /// What became of a granted connection.
    Dialled(OpenRequest, io::Result<()>),
    /// A server inside listens on this port. The answer is whether it may have the same one on the
    /// host's loopback.
    Listening(u16, Sender<bool>),
    /// The server on the port `inside` can now be reached on this port of the host's loopback.
    Published { inside: u16, on_host: u16 },
}

/// The sandbox's own loopback.
pub trait Inside: Send + Sync {
    fn connect(&self, port: u16) -> Option<TcpStream>;

    /// The ports that have a server.
    fn listening(&self) -> BTreeSet<u16>;
}

#[derive(Clone)]
pub struct Proxy {
    inside: Arc<dyn Inside>,
    /// False once nobody takes the events.
    report: Arc<dyn Fn(Event) -> bool + Send + Sync>,
    /// The ports inside that we listen on ourselves.
    own_ports: Arc<Mutex<BTreeSet<u16>>>,
}

impl Proxy {
    pub fn new(
        inside: Arc<dyn Inside>,
        report: impl Fn(Event) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { inside, report: Arc::new(report), own_ports: Arc::default() }
    }

    /// Marks a port inside as ours, before we listen on it. False if it is already.
    pub fn reserve(&self, port: u16) -> bool {
        lock(&self.own_ports).insert(port)
    }

    pub fn serve_http(&self, listener: TcpListener) -> io::Result<()> {
        self.reserve(listener.local_addr()?.port());
        let proxy = self.clone();
        accept(listener, move |mut client| {
            if let Err(Failure::Http(status, why)) = proxy.serve(&client) {
                let body = format!("skillrein: {}\n", text::escape(&why));
                let head = format!(
                    "Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
                    body.len()
                );
                let _ = client
                    .write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes());
            }
        })
    }

    /// A granted port of the host's loopback, for clients that know nothing of proxies.
    pub fn serve_forward(&self, listener: TcpListener) -> io::Result<()> {
        let (proxy, endpoint) = (self.clone(), Endpoint::from(listener.local_addr()?));
        self.reserve(endpoint.port());
        accept(listener, move |client| {
            proxy.dial(&endpoint).iter().for_each(|server| relay(&client, server));
        })
    }

    fn serve(&self, mut client: &TcpStream) -> Result<(), Failure> {
        let Request { endpoint, is_tunnel, preface } = Request::read(client)?;
        // Loopback means the sandbox's own, unless only the host has a server on that port.
        let local = endpoint.is_loopback().then(|| self.inside.connect(endpoint.port()));
        let mut server = match local {
            Some(Some(server)) => server,
            Some(None) if !ports::listening("self").contains(&endpoint.port()) => {
                return Err(Failure::Closed);
            }
            _ => self.dial(&endpoint)?,
        };
        if is_tunnel {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").map_err(|_| Failure::Closed)?;
        }
        server.write_all(&preface).map_err(|_| Failure::Closed)?;
        relay(client, &server);
        Ok(())
    }

    /// Connects only on a grant, and reports what became of it.
    fn dial(&self, endpoint: &Endpoint) -> Result<TcpStream, Failure> {
        let (reply, answer) = mpsc::channel();
        (self.report)(Event::Wants(endpoint.clone(), reply));
        let refused =
            |why| Failure::Http("403 Forbidden", format!("{endpoint} was refused: {why}"));
        let grant = answer.recv().map_err(|_| Failure::Closed)?.map_err(refused)?;
        let (Connect(granted), request) = grant.redeem();
        let connected = granted.address().map_or_else(|| self.dial_name(&granted), connect);
        let outcome = match &connected {
            Ok(_) => Ok(()),
            Err(Failure::Closed) => Err(io::ErrorKind::ConnectionAborted.into()),
            Err(Failure::Http(_, why)) => Err(io::Error::other(why.clone())),
        };
        if (self.report)(Event::Dialled(request, outcome)) {
            connected
        } else {
            Err(Failure::Closed)
        }
    }

    /// Connects to the very addresses that were judged, so a second lookup cannot differ.
    fn dial_name(&self, name: &Endpoint) -> Result<TcpStream, Failure> {
        let mut addresses =
            Vec::from_iter(name.to_string().to_socket_addrs().map_err(unreachable)?);
        addresses.sort_by_key(|address| (Endpoint::from(*address).is_private(), address.is_ipv6()));
        let mut outcome = Err(unreachable(io::ErrorKind::NotFound.into()));
        for address in addresses {
            let endpoint = Endpoint::from(address);
            if endpoint.is_private() {
                return self.dial(&endpoint);
            }
            outcome = connect(address);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

fn connect(address: SocketAddr) -> Result<TcpStream, Failure> {
    TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map_err(unreachable)
}

fn unreachable(cause: io::Error) -> Failure {
    Failure::Http("502 Bad Gateway", format!("cannot connect: {cause}"))
}
