//! The proxy that this machine's own programs go through, as the usual variables name it.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{Uri, header::HeaderValue};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use skillrein_core::model::Endpoint;

use super::{CONNECT_TIMEOUT, request::MAX_HEAD};

#[derive(Clone)]
pub struct Upstream(Intercept);

impl Upstream {
    /// `is_plain` is for an `http://` URL. All else goes through a tunnel, as HTTPS does.
    pub fn for_endpoint(endpoint: &Endpoint, is_plain: bool) -> Option<Self> {
        static VARIABLES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
        let url = format!("{}://{endpoint}", if is_plain { "http" } else { "https" });
        let url: Uri = url.parse().ok().filter(|_| !endpoint.is_loopback())?;
        VARIABLES.intercept(&url).map(Self)
    }

    /// With no login in it.
    fn url(&self) -> &Uri {
        self.0.uri()
    }

    pub fn url_with_login(&self) -> String {
        let encoded = self.login().and_then(|login| login.as_bytes().strip_prefix(b"Basic "));
        let login = encoded.and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
        let login = login.map(|login| format!("://{login}@"));
        self.url().to_string().replacen("://", login.as_deref().unwrap_or("://"), 1)
    }

    /// The value for `Proxy-Authorization`.
    pub fn login(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        let url = self.url();
        if url.scheme_str() != Some("http") {
            return Err(self.blame("is not at an http:// address, and no other kind is supported"));
        }
        let address =
            format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in address.to_socket_addrs().map_err(|e| self.blame(e))? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        outcome.map_err(|e: io::Error| self.blame(format_args!("cannot be reached: {e}")))
    }

    pub fn tunnel(&self, endpoint: &Endpoint) -> io::Result<TcpStream> {
        let (mut stream, login) = (self.connect()?, self.login().and_then(|it| it.to_str().ok()));
        let login = login.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
        let request = format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n{login}\r\n");
        stream.write_all(request.as_bytes())?;
        stream.set_read_timeout(Some(3 * CONNECT_TIMEOUT))?;
        // Byte by byte, since the server may speak first.
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
            stream
                .read_exact(&mut byte)
                .map_err(|e| self.blame(format_args!("did not answer: {e}")))?;
            head.extend(byte);
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut reply = httparse::Response::new(&mut headers);
        match reply.parse(&head).ok().and(reply.code) {
            Some(200..300) => stream.set_read_timeout(None).map(|()| stream),
            Some(407) => {
                Err(self.blame("wants a login: give it as http://USER:PASSWORD@HOST:PORT"))
            }
            Some(status) => {
                Err(self.blame(format_args!("refused {endpoint} with status {status}")))
            }
            None => Err(self.blame("did not answer in HTTP")),
        }
    }

    fn blame(&self, what: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("your proxy {} {what}", self.url()))
    }
}
