//! Where a submodule is fetched from. `.gitmodules` is a stranger's file, so it chooses a
//! repository, and never a folder of this machine or the way to reach a host.

use std::path::Path;

use skillrein_core::{
    base::{Error, Result},
    lock::SkillSource,
};
use url::{Position, Url};

use super::git::Login;

/// The person's own checkout of the submodule at `path` of the repository in the folder `top`.
pub fn checked_out(top: &Path, path: &Path) -> Option<SkillSource> {
    let dir = top.join(path).canonicalize().ok()?;
    (dir.starts_with(top) && dir.join(".git").exists()).then_some(SkillSource::Local(dir))
}

/// `url` is what `.gitmodules` says in the repository at `parent`. One on the parent's server is
/// reached as the parent was, and any other by HTTPS.
pub fn source(url: &str, parent: &SkillSource) -> Result<SkillSource> {
    let base = match parent {
        SkillSource::Remote { url, .. } => Some(url),
        SkillSource::Local(_) => None,
    };
    let is_relative = url.starts_with("./") || url.starts_with("../");
    let url = base.filter(|_| is_relative).map_or(url.to_owned(), |base| join(base, url));
    let named = url.parse().map_err(Error::input)?;
    let SkillSource::Remote { url, .. } = &named else {
        return Err(Error::check(format!(
            "{parent} names {url}, which is a folder of this machine"
        ))
        .help("run `git submodule update --init --recursive` in a clone, and add that folder"));
    };
    let (address, base) = (parse(url)?, base.map(|base| parse(base)).transpose()?);
    let server = |url: &Url| url[..Position::BeforePath].to_owned();
    if address.scheme() == "https" || base.is_some_and(|base| server(&base) == server(&address)) {
        return Ok(named);
    }
    let (host, path) = (address.host_str().unwrap_or_default(), address.path());
    format!("https://{host}/{}", path.trim_start_matches('/')).parse().map_err(Error::input)
}

/// The person chose the host of `top`, and a stranger any other.
pub fn login(repository: &SkillSource, top: &SkillSource) -> Login {
    let host = |source: &SkillSource| match source {
        SkillSource::Remote { url, .. } => Some(parse(url).ok()?.host_str()?.to_ascii_lowercase()),
        SkillSource::Local(_) => None,
    };
    let is_chosen = matches!(repository, SkillSource::Local(_))
        || host(top).is_some_and(|top| host(repository) == Some(top));
    if is_chosen { Login::Allowed } else { Login::Anonymous }
}

/// Also reads `USER@HOST:PATH`.
fn parse(url: &str) -> Result<Url> {
    match url.split_once(':').filter(|(_, rest)| !rest.starts_with("//")) {
        Some((server, path)) => format!("ssh://{server}/{path}").parse(),
        None => url.parse(),
    }
    .map_err(Error::input)
}

/// Not a URL's own rule: the repository counts as a folder, and may be written `HOST:PATH`.
fn join(base: &str, relative: &str) -> String {
    let mut url = format!("{base}/");
    for name in relative.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." {
            url.pop();
            url.truncate(url.rfind(['/', ':']).map_or(0, |at| at + 1));
        } else {
            url.extend([name, "/"]);
        }
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodule_is_reached_as_its_parent_was_or_by_https() {
        let cases = "
            https://a.test/o/r ../s https://a.test/o/s
            https://a.test/o/r git@a.test:o/s.git https://a.test/o/s.git
            https://a.test/o/r http://a.test/o/s https://a.test/o/s
            https://a.test/o/r git://b.test:25/s https://b.test/s
            git@a.test:o/r ../s git@a.test:o/s
            git@a.test:o/r ssh://git@a.test/o/s ssh://git@a.test/o/s
            git@a.test:o/r root@a.test:o/s https://a.test/o/s
            git@a.test:o/r ssh://git@b.test:2222/o/s https://b.test/o/s
            http://a.test:8/o/r ../s http://a.test:8/o/s
            http://a.test/o/r ../../../b.test/s https://b.test/s
            /clone git@a.test:o/s https://a.test/o/s
            /clone ../s refused
            /clone /etc refused
            https://a.test/o/r file:///etc refused
            https://a.test/o/r ../../../../../../etc refused
            https://a.test/o/r ext::id refused
            https://a.test/o/r -oProxyCommand=id:x refused";
        for case in cases.lines().skip(1) {
            let [parent, url, expected] =
                Vec::from_iter(case.split_whitespace()).try_into().unwrap();
            let found = source(url, &parent.parse().unwrap());
            assert_eq!(found.map_or("refused".to_owned(), |it| it.to_string()), expected, "{case}");
        }
    }
}
