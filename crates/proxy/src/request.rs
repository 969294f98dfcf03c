//! A client's request to the proxy: the host that it is for, and what to send there.

use std::io::Read;

use skillrein_core::model::Endpoint;

use super::{Failure, git_ssh::GitCall};

pub const MAX_HEAD: usize = 64 << 10;
/// `git:git`, which the sandbox puts into git's setting for the proxy. Git LFS does not name itself
/// in a `CONNECT`.
const GIT_PROXY_LOGIN: &str = "Basic Z2l0OmdpdA==";

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub endpoint: Endpoint,
    pub form: Form,
    pub client: Client,
    /// What to send first: the request in origin form, and whatever was read after it.
    pub preface: Vec<u8>,
}

/// By its own word. Only git is offered the person's git login, and each use of that is gated.
#[derive(Debug, PartialEq, Eq)]
pub enum Client {
    Git,
    /// What git runs in place of `ssh`, which starts with an `SSH` line.
    GitOverSsh(GitCall),
    /// A program in Go, as `gh` is, or curl, to which scripts give its token.
    MaybeGh,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A request for an `http://` URL.
    Url,
    /// A `CONNECT`.
    Tunnel,
    /// From a client that knows no proxy. The sandbox has put a `DIRECT` line before its bytes.
    Direct,
}

impl Request {
    pub fn read(client: impl Read) -> Result<Self, Failure> {
        let (mut client, mut bytes, mut chunk) =
            (client.take(MAX_HEAD as u64), Vec::new(), [0; 4096]);
        while bytes.len() < MAX_HEAD {
            let read = client.read(&mut chunk).ok().filter(|n| *n > 0).ok_or(Failure::Closed)?;
            bytes.extend(chunk.iter().take(read));
            if let Some(request) = parse(&bytes)? {
                return Ok(request);
            }
        }
        Err(Failure::bad_request("the request's headers are over the limit of 64 KiB"))
    }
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
    let rest = bytes.get(length..).unwrap_or_default();
    let form = match method {
        "CONNECT" => Form::Tunnel,
        "DIRECT" | "SSH" => Form::Direct,
        _ => Form::Url,
    };
    let field = |name: &str| {
        let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        header.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    };
    // Libraries that call themselves git add their own names.
    let is_git = field("user-agent").strip_prefix("git/").is_some_and(|rest| !rest.contains(' '))
        || field("proxy-authorization") == GIT_PROXY_LOGIN;
    let client = match method {
        "SSH" => GitCall::parse(
            field("user"),
            target.split(':').next().unwrap_or_default(),
            field("command"),
            field("protocol"),
        )
        .map(Client::GitOverSsh)
        .ok_or(Failure::Closed)?,
        _ if is_git => Client::Git,
        _ if ["Go-http-client/", "curl/"].iter().any(|it| field("user-agent").starts_with(it)) => {
            Client::MaybeGh
        }
        _ => Client::Other,
    };
    let unusable = || {
        Failure::bad_request(format!("`{target}` is not an http:// URL or a host to CONNECT to"))
    };
    if form != Form::Url {
        let endpoint = Endpoint::parse(target, None).ok_or_else(unusable)?;
        return Ok(Some(Request { endpoint, form, client, preface: rest.to_vec() }));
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
    Ok(Some(Request { endpoint, form, client, preface }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_goes_to_the_host_that_was_gated_and_no_other() {
        let text = "POST http://good.test@Real.test?q HTTP/1.1\r\nHost: other.test\r\n\
                    Proxy-Authorization: x\r\nConnection: keep-alive\r\nA: b\r\n\r\nbody";
        let request = Request::read(text.as_bytes()).ok().unwrap();
        assert_eq!(request.endpoint.to_string(), "real.test:80");
        let sent = "POST /?q HTTP/1.1\r\nHost: Real.test\r\nA: b\r\nConnection: close\r\n\r\nbody";
        assert_eq!(String::from_utf8(request.preface).unwrap(), sent);
    }

    #[test]
    fn the_limit_holds_however_the_bytes_arrive() {
        let (start, end) = ("GET http://a.test/ HTTP/1.1\r\nA: ", "\r\n\r\n");
        let is_read = |length: usize| {
            let rest = "b".repeat(length - start.len() - end.len()) + end;
            Request::read(start.as_bytes().chain(rest.as_bytes())).is_ok()
        };
        assert_eq!([MAX_HEAD, MAX_HEAD + 1].map(is_read), [true, false]);
    }

    #[test]
    fn malformed_requests_get_an_answer() {
        let endless = format!("GET http://a.test/ HTTP/1.1\r\nA: {}", "b".repeat(MAX_HEAD));
        for text in
            ["\x16\x03\x01", "GET / HTTP/1.1\r\n\r\n", "CONNECT a.test HTTP/1.1\r\n\r\n", &endless]
        {
            assert!(matches!(
                Request::read(text.as_bytes()),
                Err(Failure::Http(hyper::StatusCode::BAD_REQUEST, _))
            ));
        }
    }
}
