//! The sandbox's only way out: an HTTP proxy that has each host gated before it is resolved.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    time::Duration,
};

use super::{
    Report,
    ports::{self, Inside},
};
use crate::{base::text, gate::Grant, model::Endpoint};

const MAX_HEAD: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection was not made.
enum Failure {
    /// No server has this loopback port, inside or out.
    Closed,
    Http(&'static str, String),
}

impl Failure {
    fn bad_request(why: impl ToString) -> Self {
        Self::Http("400 Bad Request", why.to_string())
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Request {
    endpoint: Endpoint,
    is_tunnel: bool,
    /// What to send first: the request in origin form, and whatever was read after it.
    preface: Vec<u8>,
}

#[derive(Clone)]
pub struct Proxy {
    inside: Arc<Inside>,
    reports: Sender<Report>,
}

impl Proxy {
    pub fn new(inside: Arc<Inside>, reports: Sender<Report>) -> Self {
        Self { inside, reports }
    }

    pub fn serve_http(&self, listener: TcpListener) -> io::Result<()> {
        let proxy = self.clone();
        ports::accept(listener, move |mut client| {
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
        ports::accept(listener, move |client| {
            proxy.dial(&endpoint).iter().for_each(|server| ports::relay(&client, server));
        })
    }

    fn serve(&self, mut client: &TcpStream) -> Result<(), Failure> {
        let Request { endpoint, is_tunnel, preface } = read_request(client)?;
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
        ports::relay(client, &server);
        Ok(())
    }

    fn dial(&self, endpoint: &Endpoint) -> Result<TcpStream, Failure> {
        self.gated(endpoint, || match endpoint.address() {
            Some(address) => connect(address),
            None => self.dial_name(endpoint),
        })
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

    /// Runs `connect` only on a grant, and reports what became of it.
    fn gated(
        &self,
        endpoint: &Endpoint,
        connect: impl FnOnce() -> Result<TcpStream, Failure>,
    ) -> Result<TcpStream, Failure> {
        let (reply, answer) = mpsc::channel::<Result<Grant, String>>();
        self.reports.send(Report::Wants(endpoint.clone(), reply)).map_err(|_| Failure::Closed)?;
        let refused =
            |why| Failure::Http("403 Forbidden", format!("{endpoint} was refused: {why}"));
        let grant = answer.recv().map_err(|_| Failure::Closed)?.map_err(refused)?;
        let connected = connect();
        let outcome = match &connected {
            Ok(_) => Ok(()),
            Err(Failure::Closed) => Err(io::ErrorKind::ConnectionAborted.into()),
            Err(Failure::Http(_, why)) => Err(io::Error::other(why.clone())),
        };
        self.reports.send(Report::Dialled(grant, outcome)).map_err(|_| Failure::Closed)?;
        connected
    }
}

fn connect(address: SocketAddr) -> Result<TcpStream, Failure> {
    TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map_err(unreachable)
}

fn unreachable(cause: io::Error) -> Failure {
    Failure::Http("502 Bad Gateway", format!("cannot connect: {cause}"))
}

fn read_request(mut client: impl Read) -> Result<Request, Failure> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 4096]);
    while bytes.len() < MAX_HEAD {
        let read = client.read(&mut chunk).ok().filter(|n| *n > 0).ok_or(Failure::Closed)?;
        bytes.extend(chunk.iter().take(read));
        if let Some(request) = parse(&bytes)? {
            return Ok(request);
        }
    }
    Err(Failure::bad_request("the request's headers are over the limit of 64 KiB"))
}

/// `None` until the head is complete.
fn parse(bytes: &[u8]) -> Result<Option<Request>, Failure> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(bytes).map_err(Failure::bad_request)?
    else {
        return Ok(None);
    };
    let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
    let (is_tunnel, rest) = (method == "CONNECT", bytes.get(length..).unwrap_or_default());
    let unusable = || {
        Failure::bad_request(format!("`{target}` is not an http:// URL or a host to CONNECT to"))
    };
    if is_tunnel {
        let endpoint = Endpoint::parse(target, None).ok_or_else(unusable)?;
        return Ok(Some(Request { endpoint, is_tunnel, preface: rest.to_vec() }));
    }

    let url = target.strip_prefix("http://").ok_or_else(unusable)?;
    let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    let authority = authority.rsplit('@').next().unwrap_or_default();
    let endpoint = Endpoint::parse(authority, Some(80)).ok_or_else(unusable)?;
    let (slash, minor) = (if path.starts_with('/') { "" } else { "/" }, head.version.unwrap_or(1));
    // Host is the one that was gated. The connection closes after one request, since the client
    // would otherwise send its next one here whichever host it is for.
    let mut preface =
        format!("{method} {slash}{path} HTTP/1.{minor}\r\nHost: {authority}\r\n").into_bytes();
    let is = |header: &httparse::Header<'_>, name: &str| header.name.eq_ignore_ascii_case(name);
    let ours = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
    for header in head.headers.iter().filter(|header| !ours.iter().any(|name| is(header, name))) {
        preface.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    let upgrades = head.headers.iter().any(|header| is(header, "upgrade"));
    preface.extend(
        format!("Connection: {}\r\n\r\n", if upgrades { "upgrade" } else { "close" }).bytes(),
    );
    preface.extend(rest);
    Ok(Some(Request { endpoint, is_tunnel, preface }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_goes_to_the_host_that_was_gated_and_no_other() {
        let text = "POST http://good.test@Real.test?q HTTP/1.1\r\nHost: other.test\r\n\
                    Proxy-Authorization: x\r\nConnection: keep-alive\r\nA: b\r\n\r\nbody";
        let request = read_request(text.as_bytes()).ok().unwrap();
        assert_eq!(request.endpoint.to_string(), "real.test:80");
        let sent = "POST /?q HTTP/1.1\r\nHost: Real.test\r\nA: b\r\nConnection: close\r\n\r\nbody";
        assert_eq!(String::from_utf8(request.preface).unwrap(), sent);
    }

    #[test]
    fn malformed_requests_get_an_answer() {
        let endless = format!("GET http://a.test/ HTTP/1.1\r\nA: {}", "b".repeat(MAX_HEAD));
        for text in
            ["\x16\x03\x01", "GET / HTTP/1.1\r\n\r\n", "CONNECT a.test HTTP/1.1\r\n\r\n", &endless]
        {
            assert!(matches!(
                read_request(text.as_bytes()),
                Err(Failure::Http("400 Bad Request", _))
            ));
        }
    }
}
