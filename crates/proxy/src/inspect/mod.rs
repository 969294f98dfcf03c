//! Standing between a client and a host that has a credential or a rule by method and path. TLS is
//! opened, and each request is gated by itself.

mod authority;
mod aws;
mod body;
mod credential;
mod exchange;
mod fields;
#[cfg(test)]
mod fuzz;
mod head;
mod lfs;
mod method_field;
mod scrub;
mod server;
mod websocket;

use std::{
    convert::Infallible,
    io::{self, Cursor},
    net::TcpStream,
    path::PathBuf,
    sync::Arc,
};

pub use authority::Authority;
pub use credential::Credential;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{ClientConfig, client::ResolvesClientCert};
use skillrein_core::model::{Endpoint, RequestMap};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::mpsc,
};
use tokio_rustls::TlsAcceptor;

use self::exchange::Connection;
use crate::Proxy;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

/// What applies to the requests for one endpoint.
pub struct Inspection {
    pub authority: Arc<Authority>,
    pub credentials: Vec<Arc<Credential>>,
    /// For a client that is git: the one that stands for the person's stored password.
    pub git_login: Option<Arc<Credential>>,
    /// Stands in for the usual settings toward the server, where git has an authority of its own.
    pub client: Option<ClientConfig>,
    /// The person's own for git, which is shown for git's requests alone.
    pub certificate: Option<Arc<dyn ResolvesClientCert>>,
    pub maps: Vec<RequestMap>,
    /// A grant, a rule or a table of the person's tells its requests apart.
    pub is_narrowed: bool,
    /// For bodies that are too large for memory.
    pub scratch: PathBuf,
}

/// `preface` has been read from the `client` already. Returns when that has gone.
pub fn serve(
    proxy: &Proxy,
    (client, preface): (&TcpStream, Vec<u8>),
    endpoint: Endpoint,
    inspection: Inspection,
) -> io::Result<()> {
    let mut first = [preface.first().copied().unwrap_or_default()];
    if preface.is_empty() {
        client.peek(&mut first)?;
    }
    let is_tls = first == [HANDSHAKE];
    let tls = is_tls.then(|| inspection.authority.server(&endpoint.host())).transpose();
    let tls = tls.map_err(|error| io::Error::other(error.message))?.map(|mut tls| {
        // With some versions of curl, git can wait for ever at the end of a large push over HTTP/2.
        tls.alpn_protocols = protocols(inspection.git_login.is_none());
        Arc::new(tls)
    });
    // Nothing is sent on it. It closes when no task holds the connection any more.
    let (in_use, mut released) = mpsc::channel::<Infallible>(1);
    let connection = Connection::new(proxy.clone(), endpoint, is_tls, inspection, in_use);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (reader, writer) = asynchronous(client.try_clone()?)?.into_split();
        let stream = tokio::io::join(Cursor::new(preface).chain(proxy.outgoing(reader)), writer);
        match tls {
            Some(tls) => answer(TlsAcceptor::from(tls).accept(stream).await?, connection).await,
            None => answer(stream, connection).await,
        }
        released.recv().await;
        Ok(())
    })
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, to: Arc<Connection>) {
    let service = service_fn(|request| {
        let connection = Arc::clone(&to);
        async move { Ok::<_, Infallible>(connection.answer(request).await) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().preserve_header_case(true);
    let served = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    if served.is_err_and(|error| error.downcast_ref().is_some_and(hyper::Error::is_parse)) {
        to.remark("it has a credential or a rule by method and path, so only HTTP passes");
    }
}

fn asynchronous(stream: TcpStream) -> io::Result<tokio::net::TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(stream)
}

fn protocols(with_http2: bool) -> Vec<Vec<u8>> {
    with_http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect()
}
