//! Where skills come from.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use url::Url;

use super::page::Page;
use crate::{
    base::{Error, Result, home, text::is_deceptive},
    model::serde_as_text,
};

const SCHEMES: [&str; 4] = ["https", "http", "ssh", "git"];
const FORGES: [&str; 4] = ["github.com/", "gitlab.com/", "codeberg.org/", "bitbucket.org/"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SkillSource {
    /// A repository on a host. `identity` is `HOST/PATH`, whatever the protocol.
    Remote { url: String, identity: PathBuf },
    /// A folder or a repository on this machine; a relative path starts at the project.
    Local(PathBuf),
}

impl FromStr for SkillSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &str| Err(format!("`{text}` is not a source: {why}"));
        if text.is_empty() || text.starts_with('-') || text.contains(is_deceptive) {
            return bad("give a git URL or a folder");
        }
        // As in git, a colon before any slash makes an address of it.
        let Some((before, after)) = text.split_once(':').filter(|(host, _)| !host.contains('/'))
        else {
            return Ok(Self::Local(text.into()));
        };
        let is_scp_form = !after.starts_with("//");
        let spelled = if is_scp_form { &format!("ssh://{before}/{after}") } else { text };
        let url = match Url::parse(spelled) {
            Ok(url) if !after.starts_with(':') => url,
            _ => return bad("it is not a URL"),
        };
        if url.scheme() == "file" {
            return url.to_file_path().map(Self::Local).or(bad("write file:///PATH"));
        }
        if !SCHEMES.contains(&url.scheme()) {
            return bad("use https, http, ssh, git or file");
        }
        if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) {
            // Not quoted, since it may hold a token.
            return Err("the URL holds credentials, which would end up in the lock file: remove \
                        them, and use a git credential helper"
                .to_owned());
        }
        // Each of these could make git reach another place than the one that policy matched.
        let lower = text.to_ascii_lowercase();
        let host = url.host_str().unwrap_or_default().to_ascii_lowercase();
        if text.contains(['?', '#', '\\', ' '])
            || after.split('/').any(|part| matches!(part, "." | ".."))
            || ["%2e", "%2f", "%5c"].iter().any(|escape| lower.contains(escape))
            || host.is_empty()
            || host.starts_with(['-', '.'])
            || [&host, url.username()].iter().any(|part| part.contains('%'))
        {
            return bad("give the repository's plain URL, and a branch with --ref");
        }
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let path = if host == "github.com" { &path.to_ascii_lowercase() } else { path };
        let identity = format!("{host}{port}{path}").into();
        let url = if is_scp_form { text } else { url.as_str() };
        Ok(Self::Remote { url: url.trim_end_matches('/').to_owned(), identity })
    }
}

impl fmt::Display for SkillSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remote { url, .. } => f.write_str(url),
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

serde_as_text!(SkillSource);

impl SkillSource {
    /// Equal for two spellings of one place: `HOST/PATH`, or a resolved absolute path.
    pub fn identity(&self, project: &Path) -> PathBuf {
        match self {
            Self::Remote { identity, .. } => identity.clone(),
            Self::Local(path) => home::resolve(&project.join(path)),
        }
    }

    /// The folder `dir`, as a lock file in `project` names it. It stays relative where it can
    /// mean the same on a teammate's machine.
    pub fn local(dir: &Path, project: &Path, prefer_relative: bool) -> Result<Self> {
        let shared = project.ancestors().position(|ancestor| dir.starts_with(ancestor));
        let relative = shared.filter(|up| *up == 0 || prefer_relative).and_then(|up| {
            let rest = dir.strip_prefix(project.ancestors().nth(up)?).ok()?;
            let start =
                if up == 0 { vec![Component::CurDir] } else { vec![Component::ParentDir; up] };
            Some(PathBuf::from_iter(start.into_iter().chain(rest.components())))
        });
        let path = relative.unwrap_or_else(|| dir.to_owned());
        let text = path.to_str().ok_or_else(|| format!("{} is not UTF-8", dir.display()));
        text.and_then(str::parse).map_err(Error::input)
    }
}

/// A commit's whole name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit(String);

pub fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl FromStr for Commit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() != 40 || !is_hex(text) {
            return Err(format!("`{text}` is not a commit: it takes 40 hex digits"));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Commit);

/// A source, and what to take from it.
#[derive(Clone, Debug)]
pub struct Request {
    pub source: SkillSource,
    /// A branch, tag or commit.
    pub reference: Option<String>,
    /// The `REF/PATH` in the address of a web page, or empty.
    pub location: PathBuf,
}

impl Request {
    /// All of a source, at its default branch.
    pub fn whole(source: SkillSource) -> Self {
        Self { source, reference: None, location: PathBuf::new() }
    }

    /// Reads what a person typed in `cwd`, which may be the address of a folder's web page.
    pub fn typed(text: &str, cwd: &Path, project: &Path) -> Result<Self> {
        // A browser's address bar shows no protocol.
        let is_bare = FORGES.iter().any(|host| text.starts_with(host)) && !cwd.join(text).exists();
        let text = if is_bare { &format!("https://{text}") } else { text };
        if let Some(Page { repository, location }) = Page::parse(text) {
            return Ok(Self { location, ..Self::whole(repository.parse().map_err(Error::input)?) });
        }
        let source = match cwd.join(text).is_dir() && !text.is_empty() {
            true => SkillSource::Local(text.into()),
            false => text.parse().map_err(Error::input)?,
        };
        if let SkillSource::Local(path) = &source {
            let dir = cwd.join(path).canonicalize().ok().filter(|dir| dir.is_dir());
            let dir = dir.ok_or_else(|| {
                Error::input(format!("{text} is not a folder")).help(
                    "name a folder, or give a repository's whole URL, as in https://HOST/OWNER/REPO",
                )
            })?;
            return SkillSource::local(&dir, project, path.is_relative()).map(Self::whole);
        }
        Ok(Self::whole(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_protocol_names_one_repository() {
        for text in [
            "https://git.example.com/team/skills",
            "https://GIT.example.com:443/team/skills.git/",
            "ssh://git@git.example.com/team/skills.git",
            "git@git.example.com:team/skills.git",
        ] {
            let identity = text.parse::<SkillSource>().unwrap().identity(Path::new("/"));
            assert_eq!(identity, Path::new("git.example.com/team/skills"), "{text}");
        }
    }

    #[test]
    fn what_git_could_read_otherwise_is_refused() {
        for text in [
            "--upload-pack=x",
            "ext::sh -c x",
            "fd::3",
            "ftp://example.com/a",
            "ssh://-oProxyCommand=x/a",
            "https://example.com/team/../other/a",
            "https://example.com/team/%2E%2E/other",
            "git@example.com:team/../other",
            "https://example.com\\@other.example/a",
            "https://example.com/a#main",
        ] {
            assert!(text.parse::<SkillSource>().is_err(), "{text}");
        }
        let error = "https://me:hunter2@example.com/a".parse::<SkillSource>().unwrap_err();
        assert!(error.contains("credential") && !error.contains("hunter2"));
    }

    #[test]
    fn a_web_page_gives_its_repository_and_location() {
        let cases = "
            github.com/a/b/tree/fix/T-1/pdf github.com/a/b fix/T-1/pdf
            github.com/a/b/blob/v2/my%20pdf/SKILL.md?plain=1#L3 github.com/a/b v2/my pdf/SKILL.md
            github.com/a/b/raw/refs/heads/v2/SKILL.md github.com/a/b refs/heads/v2/SKILL.md
            github.com/a/b/releases/tag/v2 github.com/a/b refs/tags/v2
            github.com/a/b/commit/abc1234 github.com/a/b abc1234
            github.com/a/b?tab=readme-ov-file#usage github.com/a/b
            github.com/tree/blob/tree/v2/blob/x github.com/tree/blob v2/blob/x
            raw.githubusercontent.com/a/b/v2/pdf/SKILL.md github.com/a/b v2/pdf/SKILL.md
            gitlab.com/a/b/tree/-/tree/v2/pdf?ref_type=tags gitlab.com/a/b/tree refs/tags/v2/pdf
            gitlab.com/a/src/src/b gitlab.com/a/src/src/b
            codeberg.org/a/b/src/branch/fix/T-1/pdf codeberg.org/a/b refs/heads/fix/T-1/pdf
            bitbucket.org/a/b/src/abc1234/pdf/?at=fix%2FT-1 bitbucket.org/a/b abc1234/pdf
            x.test/projects/A/repos/b/browse/pdf?at=fix%2FT-1 x.test/scm/A/b.git fix/T-1/pdf
            x.test/users/a/repos/b/browse x.test/scm/~a/b.git HEAD";
        let typed = |text: &str| Request::typed(text, Path::new("/"), Path::new("/"));
        for (page, expected) in cases.lines().filter_map(|line| line.trim().split_once(' ')) {
            let Request { source, location, .. } = typed(&format!("https://{page}")).unwrap();
            let found = format!("{source} {}", location.display());
            assert_eq!(found.trim(), format!("https://{expected}"));
        }
        assert_eq!(
            typed("github.com/a/b/tree/v2").unwrap().source.to_string(),
            "https://github.com/a/b"
        );
        let error = typed("https://me:hunter2@x.test/a/b/tree/v2").unwrap_err().message;
        assert!(error.contains("credential") && !error.contains("hunter2"));
    }
}
