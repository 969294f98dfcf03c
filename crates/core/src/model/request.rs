//! HTTP requests, and the patterns that narrow a host by method and path.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;

use super::{Endpoint, HostPattern, NamePattern, language::Segment};
use crate::base::text::is_deceptive;

const WEB_PORTS: [u16; 2] = [80, 443];
/// A path that needs more rounds of decoding is refused.
const MOST_DECODINGS: usize = 3;

/// What a command asks of a server. The query is no part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HttpRequest {
    method: String,
    endpoint: Endpoint,
    path: String,
    /// The path's segments as a strict server takes them, and as the most lenient one does.
    readings: [Vec<String>; 2],
}

impl HttpRequest {
    /// Refuses a path that could climb out of the one that it seems to name.
    pub fn new(method: &str, endpoint: Endpoint, path: &str) -> Result<Self, String> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let decoded = (0..MOST_DECODINGS).fold(path.to_owned(), |text, _| decode(&text));
        let parts = decoded.split(['/', '\\']).filter_map(|part| part.split(';').next());
        let lenient = Vec::from_iter(parts.filter(|it| !it.is_empty()).map(str::to_owned));
        let is_plain = path.starts_with('/')
            && path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte))
            && decode(&decoded) == decoded
            && !decoded.contains(is_deceptive)
            && !lenient.iter().any(|segment| matches!(segment.trim(), "." | ".."));
        if !is_method(method) {
            return Err(format!("`{method:.20}` is not a method in capitals"));
        } else if !is_plain {
            return Err(format!("servers differ on what the path `{path:.200}` means"));
        }
        let strict = segments(path).map(decode).collect();
        Ok(Self { method: method.into(), endpoint, path: path.into(), readings: [strict, lenient] })
    }

    pub fn method(&self) -> &str {
        &self.method
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Decoded, and with no empty one.
    pub fn segments(&self) -> &[String] {
        let [_, lenient] = &self.readings;
        lenient
    }

    /// The narrowest grant for it, unless its path has a star.
    pub fn grant(&self) -> String {
        format!("{} {}{}", self.method, self.endpoint.grant(), self.path)
    }
}

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.endpoint, self.path)
    }
}

impl FromStr for HttpRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, host, path) = split(text);
        Self::new(method, host.parse()?, path)
    }
}

/// `METHOD HOST/PATH`. The method may be `*`; in the path, `*` stays within a segment and `**` is any
/// number of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestPattern {
    method: String,
    hosts: HostPattern,
    path: String,
}

impl RequestPattern {
    pub fn hosts(&self) -> &HostPattern {
        &self.hosts
    }

    /// With no port, it is about the web's.
    pub fn is_about(&self, endpoint: &Endpoint) -> bool {
        self.hosts.matches(endpoint)
            && (self.hosts.port().is_some() || WEB_PORTS.contains(&endpoint.port()))
    }

    /// For a grant: whether it covers the request however a server reads that.
    pub fn covers(&self, request: &HttpRequest) -> bool {
        self.fits(request) && request.readings.iter().all(|path| self.has(path, str::to_owned))
    }

    /// For a restriction: whether some server might take the request for one of these.
    pub fn may_cover(&self, request: &HttpRequest) -> bool {
        self.fits(request) && request.readings.iter().any(|path| self.has(path, str::to_lowercase))
    }

    /// As a grant: one pattern for each of its ports and methods.
    pub(crate) fn segments(&self) -> Vec<Vec<Segment>> {
        let path = Vec::from_iter(segments(&self.path).map(|part| match part {
            "**" => Segment::Any,
            _ => Segment::Glob(percent_decode_str(part).decode_utf8_lossy().into_owned()),
        }));
        let ports = self.hosts.port().map_or(WEB_PORTS.to_vec(), |port| vec![port]);
        let mut all = Vec::new();
        for method in [&*self.method].into_iter().chain((self.method == "GET").then_some("HEAD")) {
            for port in ports.iter().rev() {
                let method = vec![Segment::Glob(method.to_owned())];
                all.push([self.hosts.segments(Some(*port)), method, path.clone()].concat());
            }
        }
        all
    }

    fn fits(&self, request: &HttpRequest) -> bool {
        let method = (self.method.as_str(), request.method());
        self.is_about(&request.endpoint)
            && (method.0 == method.1 || matches!(method, ("*", _) | ("GET", "HEAD")))
    }

    fn has(&self, path: &[String], fold: fn(&str) -> String) -> bool {
        // Which of the path's lengths the pattern so far can account for.
        let mut reached = Vec::from_iter((0..=path.len()).map(|length| length == 0));
        for part in segments(&self.path) {
            let name = NamePattern(fold(&percent_decode_str(part).decode_utf8_lossy()));
            let first = reached.iter().position(|is_reached| *is_reached);
            let steps = path.iter().zip(&reached).map(|(it, was)| *was && name.matches(&fold(it)));
            reached = match part {
                "**" => (0..=path.len()).map(|at| first.is_some_and(|first| at >= first)).collect(),
                _ => [false].into_iter().chain(steps).collect(),
            };
        }
        reached.last() == Some(&true)
    }
}

impl FromStr for RequestPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (method, hosts, path) = split(text);
        let path = if path.is_empty() { "/**" } else { path };
        if !is_method(method) && method != "*" || path.contains(['?', '#', ' ']) {
            return Err(format!(
                "`{text}` is not a request: write a method in capitals or *, a host, and a path with \
                 no query, as in GET api.example.com/v1/**"
            ));
        }
        Ok(Self { method: method.into(), hosts: hosts.parse()?, path: path.into() })
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.hosts, self.path)
    }
}

super::serde_as_text!(RequestPattern);

fn split(text: &str) -> (&str, &str, &str) {
    let (method, rest) = text.split_once(' ').unwrap_or(("", text));
    let rest = rest.trim_start();
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (method, host, path)
}

fn is_method(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_uppercase())
}

/// A last slash makes no difference.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split_terminator('/').skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a grant covers it, and whether a restriction does.
    fn judge(pattern: &str, request: &str) -> (bool, bool) {
        let (pattern, request) = (pattern.parse::<RequestPattern>(), request.parse());
        let (pattern, request) = (pattern.unwrap(), request.unwrap());
        (pattern.covers(&request), pattern.may_cover(&request))
    }

    #[test]
    fn a_pattern_covers_its_method_host_and_path() {
        let pattern = "GET a.test/v1/*/items/**";
        for request in ["GET a.test:443/v1/x/items", "HEAD a.test:80/v1/%78/items/a%2Fb/c/"] {
            assert_eq!(judge(pattern, request), (true, true), "{request}");
        }
        for request in [
            "POST a.test:443/v1/x/items",
            "GET b.test:443/v1/x/items",
            "GET a.test:8443/v1/x/items",
            "GET a.test:443/v1/x/y/items",
            "GET a.test:443/v1/x/itemsx",
        ] {
            assert_eq!(judge(pattern, request), (false, false), "{request}");
        }
        assert_eq!(judge("* a.test:8", "PUT a.test:8/"), (true, true));
    }

    #[test]
    fn another_spelling_escapes_no_restriction_and_earns_no_grant() {
        for path in
            ["//admin/x", "/ADMIN/x", "/admin%2fx", "/admin;a/x", "/%2561dmin/x", "/admin\\x"]
        {
            let request = format!("POST a.test:443{path}");
            assert_eq!(judge("POST a.test/admin/*", &request), (false, true), "{path}");
        }
    }

    #[test]
    fn a_path_that_may_climb_is_refused() {
        for path in
            ["/a/../b", "/a/%2e%2E/b", "/a/..;/b", "/a%2f..%5cb", "/%25252525", "/a%00", "*"]
        {
            let endpoint = "a.test:443".parse().unwrap();
            assert!(HttpRequest::new("GET", endpoint, path).is_err(), "{path}");
        }
    }
}
