//! One request and its response: what it amounts to is gated, credentials go in, and are taken out.
//!
//! Where nothing narrows a host, one decision covers a connection's requests with the same
//! credentials for `REMEMBERED_FOR`, and elsewhere only repeats of one request. It is on disk
//! before the first is sent, and the later ones' records follow. A request that publishes, pays or
//! has a secret in its path is always gated by itself.

use std::{
    collections::HashMap,
    convert::Infallible,
    io::{self, Seek},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, Version,
    body::{Body as _, Bytes, Incoming},
    ext::ReasonPhrase,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE},
    http::request::Parts,
    upgrade::OnUpgrade,
};
use rustls::client::Resumption;
use skillrein_core::{
    audit::RequestId,
    base::sync::lock,
    model::{Endpoint, HttpRequest, Repository, credential::SecretName, secrets},
};
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    Credential, Inspection, aws,
    body::{self, Body, FileBody},
    fields, head, lfs, method_field,
    scrub::{Scrubbed, Scrubber},
    server::Sender,
    websocket,
};
use crate::{Event, Failure, Fetch, Proxy, Push, Upstream, Want};

/// Past this many, a connection's repeated requests are gated again.
const MOST_REMEMBERED: usize = 1000;
/// So are they after this long, which is also when a credential is renewed.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

type Terms = (Option<HttpRequest>, Vec<SecretName>);

pub struct Connection {
    proxy: Proxy,
    endpoint: Endpoint,
    is_tls: bool,
    inspection: Inspection,
    upstream_login: Vec<String>,
    servers: Mutex<Vec<Sender>>,
    /// Those that were shown the person's certificate.
    logged_in: Mutex<Vec<Sender>>,
    /// The decisions that stand for later requests with the same credentials. One with no request
    /// is about the whole host, as a tunnel's is.
    approved: Mutex<HashMap<Terms, (Instant, RequestId)>>,
    _in_use: mpsc::Sender<Infallible>,
}

impl Connection {
    pub fn new(
        proxy: Proxy,
        endpoint: Endpoint,
        is_tls: bool,
        inspection: Inspection,
        _in_use: mpsc::Sender<Infallible>,
    ) -> Arc<Self> {
        let (servers, logged_in, approved) = Default::default();
        let upstream = (!is_tls).then(|| Upstream::for_endpoint(&endpoint, true).ok()?).flatten();
        let upstream_login = upstream.map(|it| it.login_spellings()).unwrap_or_default();
        Arc::new(Self {
            proxy,
            endpoint,
            is_tls,
            inspection,
            upstream_login,
            servers,
            logged_in,
            approved,
            _in_use,
        })
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let failure = match Arc::clone(&self).forward(request).await {
            Ok(response) => return response,
            Err(failure) => failure,
        };
        let (status, text) = failure.to_response();
        let mut response = Response::new(body::boxed(Full::from(text)));
        *response.status_mut() = status;
        response
    }

    async fn forward(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let (want, body, whole) =
            self.read(&mut head, body::boxed(body)).await.inspect_err(|failure| {
                (self.proxy.report)(Event::Unjudged(self.endpoint.clone(), failure.to_string()));
            })?;
        let used = want.credentials.iter().chain(&want.git_login).chain(&want.lfs_token);
        let (used, fetch) = (Vec::from_iter(used.cloned()), want.fetch());
        let servers = if want.uses_key { &self.logged_in } else { &self.servers };
        let (mut server, holds_packs) = self.gate(want, head.version, servers).await?;

        let scrubber = self.prepare(&mut head, &used, &whole)?;
        if holds_packs {
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(UPGRADE);
        }
        let upgrade = upgrade.filter(|_| head.headers.contains_key(UPGRADE));
        let sent = server.send(head, body).await;
        if matches!(server, Sender::Http1(..)) {
            lock(servers).push(server);
        }
        let mut response =
            sent.map_err(|cause| Failure::bad_gateway(format!("no answer came: {cause}")))?;
        let is_encoded =
            response.headers().get_all(CONTENT_ENCODING).iter().any(|it| it != "identity");
        if is_encoded && !scrubber.is_idle() && !response.body().is_end_stream() {
            let why = "the server compressed its answer unasked, so that cannot be checked for your credential";
            self.remark(why);
            return Err(Failure::bad_gateway(why));
        }
        scrubber.clean(response.headers_mut());
        response.extensions_mut().remove::<ReasonPhrase>();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let ends = [upgrade.ok_or(Failure::Closed)?, hyper::upgrade::on(&mut response)];
            let connection = Arc::clone(&self);
            tokio::spawn(async move { websocket::relay(ends, connection.scrubber()).await });
        }
        let (head, body) = response.into_parts();
        let mut body = body::boxed(Scrubbed::new(body, scrubber, &head.headers));
        if holds_packs && head.status.is_success() {
            body = self.hold(fetch.ok_or(Failure::Closed)?, body).await?;
        }
        Ok(Response::from_parts(head, body))
    }

    /// Gives the `answer` back once all of it is known to be git's protocol, and its pack is granted.
    async fn hold(&self, fetch: Fetch, answer: Body) -> Result<Body, Failure> {
        let (proxy, scratch) = (self.proxy.clone(), self.inspection.scratch.clone());
        let stored = body::on_disk(answer, &scratch).await;
        let stored = stored.and_then(|mut file| file.rewind().map(|()| file));
        let file = stored.map_err(|cause| proxy.unchecked(&fetch, &cause))?;
        let gated = tokio::task::spawn_blocking(move || {
            proxy.relay_fetch(&fetch, &file, &mut io::sink(), &scratch).map(|()| file)
        });
        Ok(body::boxed(FileBody { file: gated.await.map_err(|_| Failure::Closed)??, offset: 0 }))
    }

    /// Works out what to ask of the gate. Also gives the body to send, and its bytes if they were read.
    async fn read(&self, head: &mut Parts, mut body: Body) -> Result<(Want, Body, Bytes), Failure> {
        let request = head::check(head, &self.endpoint, self.is_tls)?;
        let mut want = Want::connection(self.endpoint.clone());
        want.credentials = self.inspection.credentials.clone();
        want.credentials.retain(|credential| credential.is_used_in(head));
        if want.credentials.is_empty() {
            let misplaced = self.inspection.credentials.iter().flat_map(|it| it.misplaced_in(head));
            misplaced.for_each(|advice| self.remark(&advice));
        }
        want.repository = Repository::of_request(&request);
        let mut lfs_route = Repository::lfs_route(&request);
        if let Some((token, route)) = (lock(&self.proxy.lfs_tokens).iter().rev())
            .find_map(|token| Some((token, token.route_of(&request, head)?)))
        {
            (want.repository, lfs_route) = (Some(token.repository.clone()), Some(route));
            want.lfs_token = Some(Arc::clone(&token.credential));
        } else if let Some(login) = &self.inspection.git_login {
            login.put_in_place_of_stars(head);
            want.git_login = login.is_used_in(head).then(|| Arc::clone(login));
        }
        if want.git_login.is_some() && want.repository.is_none() {
            return Err(Failure::forbidden("your git login goes only into git's own requests"));
        }
        want.is_lfs = lfs_route.is_some();
        want.uses_key = want.lfs_token.is_some()
            || self.is_tls && self.inspection.certificate.is_some() && want.repository.is_some();
        let has_credential = !want.credentials.is_empty() || want.logs_in();
        if has_credential && !self.is_tls && !self.endpoint.is_loopback() {
            return Err(Failure::forbidden(
                "a credential is sent only over TLS, so use an https:// address",
            ));
        }

        let maps = Vec::from_iter(self.inspection.maps.iter().filter(|map| map.is_for(&request)));
        let mut names = Vec::from_iter(maps.iter().flat_map(|map| map.fields()));
        names.extend(lfs_route.as_deref().and_then(lfs::field));
        let reads_fields = !names.is_empty();
        let is_hashed = want.credentials.iter().any(|it| it.signs(head) && aws::hashes_body(head));
        let unclear =
            |why| Failure::forbidden(format!("what {request} does cannot be told: {why}"));
        let mut whole = Bytes::new();
        if reads_fields || is_hashed {
            whole = body::in_memory(body).await.map_err(|cause| unclear(cause.to_string()))?;
            body = body::boxed(Full::new(whole.clone()));
        }
        let fields = reads_fields
            .then(|| fields::of(head, &whole, names.into_iter()))
            .transpose()
            .map_err(unclear)?;
        let fields = fields.unwrap_or_default();
        want.credentials
            .retain(|it| !it.signs(head) || aws::is_signed_with(head, &it.placeholder, &whole));
        if self.inspection.is_narrowed && head.method == Method::POST && !body.is_end_stream() {
            for reading in method_field::readings(head) {
                let stored = body::on_disk(body, &self.inspection.scratch).await;
                let stored = stored.and_then(|mut file| file.rewind().map(|()| file));
                let file = stored.map_err(|cause| unclear(cause.to_string()))?;
                if method_field::is_in(&file, reading, head)
                    .map_err(|it| unclear(it.to_string()))?
                {
                    return Err(Failure::forbidden(
                        "it asks the server to take it for another request",
                    ));
                }
                body = body::boxed(FileBody { file, offset: 0 });
            }
        }
        let mapped = maps.iter().find_map(|map| map.apply(&request, &fields));
        let mapped = mapped.or_else(|| {
            lfs::amounts_to(request.method(), &lfs_route?, &fields, want.repository.as_ref()?)
        });
        want.amounts_to = mapped.transpose().map_err(unclear)?;

        if request.segments().last().is_some_and(|it| it.eq_ignore_ascii_case("git-receive-pack")) {
            want.repository.as_ref().ok_or_else(|| unclear("it names no repository".into()))?;
            let read = async {
                let file = body::on_disk(body, &self.inspection.scratch).await?;
                io::Result::Ok((Push::read(file.try_clone()?)?, file))
            };
            let (push, file) = read.await.map_err(|cause| unclear(cause.to_string()))?;
            (want.push, body) = (Some(push), body::boxed(FileBody { file, offset: 0 }));
        }
        Ok((Want { request: Some(request), ..want }, body, whole))
    }

    /// If the request may be sent, gives one of the `servers` or a new one, and whether packs are held.
    async fn gate(
        &self,
        want: Want,
        version: Version,
        servers: &Mutex<Vec<Sender>>,
    ) -> Result<(Sender, bool), Failure> {
        let names = Vec::from_iter(want.credentials.iter().map(|it| it.name.clone()));
        let repeatable = want.request.clone().filter(|_| want.is_repeatable());
        let covered = repeatable.as_ref().and_then(|request| self.covering(request, &names));
        let open = match (idle_server(servers), covered) {
            (Some(server), Some(event)) => {
                return (self.proxy.report)(event)
                    .then_some((server, false))
                    .ok_or(Failure::Closed);
            }
            (open, _) => open,
        };
        let Inspection { client, authority, certificate, .. } = &self.inspection;
        let client = || client.clone().map_or_else(|| (*authority.client).clone(), Ok);
        let tls = self.is_tls.then(client).transpose();
        let tls = tls.map_err(|error| Failure::bad_gateway(error.message))?.map(|mut tls| {
            tls.alpn_protocols = super::protocols(version == Version::HTTP_2);
            if let Some(certificate) = certificate.clone().filter(|_| want.uses_key) {
                tls.client_auth_cert_resolver = certificate;
                // Another connection that resumed this one would be logged in too.
                tls.resumption = Resumption::disabled();
            }
            tls
        });
        // The person may take long to answer, and the connection's other requests go on.
        let (proxy, runtime) = (self.proxy.clone(), Handle::current());
        // This future is dropped if the client gives up, and it must then not seem to have been sent.
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let gated = tokio::task::spawn_blocking(move || {
            proxy.on_grant(want, |granted, decision| {
                if waiter.strong_count() == 0 {
                    return Err(Failure::bad_gateway("the client gave up, so nothing was sent"));
                }
                let server = match open.filter(|server| !server.is_closed()) {
                    Some(server) => server,
                    None => {
                        let server = proxy.connect(&granted.endpoint, tls.is_none())?;
                        runtime.block_on(Sender::open(server, &granted.endpoint, tls))?
                    }
                };
                Ok((server, granted.covers_host, granted.holds_packs, decision.clone()))
            })
        });
        let (server, covers_host, holds_packs, decision) =
            gated.await.map_err(|_| Failure::Closed)??;
        if let Some(shared) = server.share() {
            *lock(servers) = vec![shared];
        }
        let mut approved = lock(&self.approved);
        if repeatable.is_some() && (covers_host || approved.len() < MOST_REMEMBERED) {
            let terms = (repeatable.filter(|_| !covers_host), names);
            approved.insert(terms, (Instant::now(), decision));
        }
        Ok((server, holds_packs))
    }

    /// What to report, if an earlier decision stands for the `request`. A secret in a path is a
    /// question of its own.
    fn covering(&self, request: &HttpRequest, credentials: &[SecretName]) -> Option<Event> {
        let approved = lock(&self.approved);
        let (_, decision) = [None, Some(request.clone())]
            .into_iter()
            .filter_map(|request| approved.get(&(request, credentials.to_vec())))
            .find(|(at, _)| at.elapsed() < REMEMBERED_FOR)?;
        let is_plain = secrets::find(&request.to_string()).is_none();
        is_plain.then(|| Event::Covered(request.clone(), decision.clone()))
    }

    /// Puts the `used` credentials in, and gives what must be taken out of the response.
    fn prepare(
        &self,
        head: &mut Parts,
        used: &[Arc<Credential>],
        body: &[u8],
    ) -> Result<Scrubber, Failure> {
        used.iter().try_for_each(|credential| credential.put_into(head))?;
        let scrubber = self.scrubber();
        if !scrubber.is_idle() {
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        head.headers.remove("grpc-accept-encoding");
        if let Some(key) = used.iter().find(|credential| credential.signs(head)) {
            aws::sign_again(head, &key.value()?, body)?;
        }
        Ok(scrubber)
    }

    /// A server may tell a later request what an earlier one sent.
    fn scrubber(&self) -> Scrubber {
        let (Inspection { credentials, git_login, .. }, tokens) =
            (&self.inspection, lock(&self.proxy.lfs_tokens));
        let tokens = tokens.iter().filter(|it| it.is_for(&self.endpoint)).map(|it| &it.credential);
        let all = credentials.iter().chain(git_login).chain(tokens);
        // A proxy that takes whole URLs sees its login beside the request, and may repeat both.
        let upstream = self.upstream_login.iter().cloned();
        Scrubber::new(all.flat_map(|it| it.spellings()).chain(upstream).collect())
    }

    /// For whoever runs the command, since few clients show what a proxy says.
    pub fn remark(&self, text: &str) {
        (self.proxy.report)(Event::Remark(format!("{}: {text}", self.endpoint)));
    }
}

fn idle_server(servers: &Mutex<Vec<Sender>>) -> Option<Sender> {
    let mut servers = lock(servers);
    servers.retain(|server| !server.is_closed());
    let place = servers.iter().position(Sender::is_ready)?;
    servers.get(place)?.share().or_else(|| Some(servers.swap_remove(place)))
}
