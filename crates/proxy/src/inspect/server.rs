//! A connection to the real server, in whichever version of HTTP it speaks.

use std::{io, sync::Arc};

use hyper::{
    Request, Response, Uri, Version,
    body::{Body as _, Incoming},
    client::conn::{http1, http2},
    header::{CONTENT_LENGTH, COOKIE, HOST, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING},
    http::request::Parts,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ClientConfig, pki_types::ServerName};
use skillrein_core::model::Endpoint;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::body::Body;
use crate::{CONNECT_TIMEOUT, Failure, Upstream, dial::Server};

pub enum Sender {
    /// With the proxy that it leads to, if that takes whole URLs.
    Http1(http1::SendRequest<Body>, Option<Upstream>),
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    /// With `tls`, the server must prove that it is `endpoint`.
    pub async fn open(
        Server { stream, through }: Server,
        endpoint: &Endpoint,
        tls: Option<ClientConfig>,
    ) -> Result<Self, Failure> {
        let open = async {
            let stream = super::asynchronous(stream)?;
            let Some(tls) = tls else { return Self::http1(stream, through).await };
            let name = ServerName::try_from(endpoint.host()).map_err(io::Error::other)?;
            let secured = TlsConnector::from(Arc::new(tls)).connect(name, stream);
            let stream = tokio::time::timeout(CONNECT_TIMEOUT, secured).await??;
            if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
                return Self::http1(stream, None).await;
            }
            let begun = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
            let (sender, connection) = begun.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Ok(Self::Http2(sender))
        };
        open.await.map_err(|cause| {
            let is_untrusted = cause.get_ref().and_then(|inner| inner.downcast_ref());
            Failure::bad_gateway(match is_untrusted {
                Some(rustls::Error::InvalidCertificate(_)) => format!(
                    "{endpoint} was sent nothing, since its certificate is not trusted ({cause}). If it is \
                     from your own authority, name that in SSL_CERT_FILE"
                ),
                _ => format!("cannot talk to {endpoint}: {cause}"),
            })
        })
    }

    async fn http1(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        through: Option<Upstream>,
    ) -> io::Result<Self> {
        let mut builder = http1::Builder::new();
        let begun = builder.preserve_header_case(true).handshake(TokioIo::new(stream)).await;
        let (sender, connection) = begun.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self::Http1(sender, through))
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_ready(),
            Self::Http2(sender) => sender.is_ready(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    /// Another handle, if it takes several requests at once.
    pub fn share(&self) -> Option<Self> {
        let Self::Http2(sender) = self else { return None };
        Some(Self::Http2(sender.clone()))
    }

    /// `head` has a `Host` and a path, as in HTTP/1.1.
    pub async fn send(&mut self, mut head: Parts, body: Body) -> io::Result<Response<Incoming>> {
        let sent = match self {
            Self::Http1(sender, through) => {
                if let Some(upstream) = through {
                    head.uri = whole_url("http", &head)?;
                    head.headers
                        .extend(upstream.login().map(|it| (PROXY_AUTHORIZATION, it.clone())));
                }
                // HTTP/2 may split this header, and HTTP/1.1 may not.
                let cookies =
                    Vec::from_iter(head.headers.get_all(COOKIE).iter().flat_map(|it| it.to_str()));
                if cookies.len() > 1 {
                    let joined = cookies.join("; ").parse().map_err(io::Error::other)?;
                    head.headers.insert(COOKIE, joined);
                }
                if !body.is_end_stream() && !head.headers.contains_key(CONTENT_LENGTH) {
                    head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                }
                head.version = Version::HTTP_11;
                sender.ready().await.map_err(io::Error::other)?;
                sender.send_request(Request::from_parts(head, body)).await
            }
            Self::Http2(sender) => {
                head.uri = whole_url("https", &head)?;
                head.headers.remove(HOST);
                sender.send_request(Request::from_parts(head, body)).await
            }
        };
        sent.map_err(io::Error::other)
    }
}

fn whole_url(scheme: &str, head: &Parts) -> io::Result<Uri> {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    format!("{scheme}://{host}{}", head.uri).parse().map_err(io::Error::other)
}
