//! A git repository on a server, under one name however it is reached.

use std::fmt;

use super::{Endpoint, HttpRequest};

/// `HOST/PATH`, with no scheme, user or `.git`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository(String);

impl Repository {
    fn new(host: impl fmt::Display, path: &str) -> Self {
        let path = path.trim_matches('/');
        Self(format!("{host}/{}", path.strip_suffix(".git").unwrap_or(path)))
    }

    pub fn over_ssh(endpoint: &Endpoint, path: &str) -> Self {
        match endpoint.port() {
            22 => Self::new(endpoint.host(), path),
            _ => Self::new(endpoint, path),
        }
    }

    /// If the request is one of git's own.
    pub fn of_request(request: &HttpRequest) -> Option<Self> {
        let path = request.segments().join("/");
        let endings = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];
        let length = endings
            .iter()
            .find_map(|it| Some(path.to_ascii_lowercase().strip_suffix(it)?.len()))?;
        Some(Self::new(request.endpoint().grant(), path.get(..length)?))
    }

    /// `None` for a remote that is a folder, or is reached in some other way.
    pub fn of_remote(address: &str) -> Option<Self> {
        if !address.contains("://") {
            let (host, path) = address
                .split_once(':')
                .filter(|(host, path)| !host.contains('/') && !path.starts_with(':'))?;
            return Some(Self::over_ssh(
                &Endpoint::parse(host.rsplit('@').next()?, Some(22))?,
                path,
            ));
        }
        let url = url::Url::parse(address).ok()?;
        match url.scheme() {
            "ssh" => Some(Self::over_ssh(
                &Endpoint::parse(url.host_str()?, url.port().or(Some(22)))?,
                url.path(),
            )),
            "http" | "https" => {
                let path = percent_encoding::percent_decode_str(url.path()).decode_utf8().ok()?;
                Some(Self::new(Endpoint::of_url(&url)?.grant(), &path))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[test]
fn a_repository_has_one_name() {
    let request = "POST a.test:443/o/r.git/git-receive-pack".parse().unwrap();
    for address in ["git@a.test:o/r.git", "ssh://git@A.test/o/r", "https://me:pw@a.test/o/r.git/"] {
        assert_eq!(Repository::of_remote(address), Repository::of_request(&request), "{address}");
    }
    assert_eq!(Repository::of_request(&request).unwrap().to_string(), "a.test/o/r");
    for address in ["../a:b", "/srv/r.git", "file:///r", "ext::sh"] {
        assert_eq!(Repository::of_remote(address), None, "{address}");
    }
}
