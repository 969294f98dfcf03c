//! Patterns over names and paths. `*` stands for any run of characters within one name, and
//! `**` for any number of folders. Every other character stands for itself.

use std::{
    fmt,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::language::Segment;

/// Wildcard matching that backtracks only to the last star, so no pattern takes exponential time.
fn wildcard<P, T>(
    pattern: &[P],
    text: &[T],
    is_star: impl Fn(&P) -> bool,
    same: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut p, mut t, mut retry) = (0, 0, None);
    while let Some(item) = text.get(t) {
        match (pattern.get(p), retry) {
            (Some(part), _) if is_star(part) => (p, retry) = (p + 1, Some((p + 1, t))),
            (Some(part), _) if same(part, item) => (p, t) = (p + 1, t + 1),
            (_, Some((after_star, from))) => {
                (p, t, retry) = (after_star, from + 1, Some((after_star, from + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern.iter().skip(p).all(is_star)
}

pub(super) fn name_matches(pattern: &str, name: &[u8]) -> bool {
    wildcard(pattern.as_bytes(), name, |b| *b == b'*', |a, b| a == b)
}

/// A pattern over the name of a tool, program, channel or schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamePattern(pub(super) String);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        name_matches(&self.0, name.as_bytes())
    }

    pub fn matches_in_any_case(&self, name: &str) -> bool {
        name_matches(&self.0.to_lowercase(), name.to_lowercase().as_bytes())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Where a path pattern starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Anchor {
    Workspace,
    Home,
    Root,
}

/// A path pattern as a manifest or policy writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathPattern {
    anchor: Anchor,
    /// None is empty or `.`, and `..` only leads.
    names: Vec<String>,
}

impl PathPattern {
    pub(super) const ROOT: Self = Self { anchor: Anchor::Root, names: Vec::new() };

    /// The same paths, for a workspace that lies `levels` folders further down.
    pub(super) fn seen_from_below(&self, levels: usize) -> Self {
        let mut pattern = self.clone();
        if self.anchor == Anchor::Workspace {
            pattern.names.splice(..0, vec!["..".to_owned(); levels]);
        }
        pattern
    }

    /// Places the pattern on this machine.
    pub fn place(&self, workspace: &Path, home: &Path) -> PathGlob {
        let mut base = PathBuf::from(match self.anchor {
            Anchor::Workspace => workspace,
            Anchor::Home => home,
            Anchor::Root => Path::new("/"),
        });
        let mut names = self.names.iter().peekable();
        while let Some(name) = names.next_if(|name| !name.contains('*')) {
            if name == ".." {
                base.pop();
            } else {
                base.push(name);
            }
        }
        let mut rest: Vec<String> = names.cloned().collect();
        let exact = rest.is_empty();
        // A folder covers what is under it.
        if rest.last().is_none_or(|last| last != "**") {
            rest.push("**".to_owned());
        }
        PathGlob { base, rest, exact }
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |fix: &str| Err(format!("`{text}` is not a path pattern: {fix}"));
        let (anchor, rest) = match (text.strip_prefix('~'), text.strip_prefix('/')) {
            (Some(rest), _) if rest.is_empty() || rest.starts_with('/') => (Anchor::Home, rest),
            (Some(_), _) => return bad("write ~/ for your home folder, or ./~ for a file"),
            (_, Some(rest)) => (Anchor::Root, rest),
            _ => (Anchor::Workspace, text),
        };
        // Taken literally, these would make a deny rule that silently never matches.
        if text.starts_with('$') {
            return bad("variables are not expanded; write ~/ for your home folder");
        }
        if text.contains('\\') {
            return bad("separate folders with /");
        }
        if text.split('{').skip(1).any(|s| s.split_once('}').is_some_and(|(s, _)| s.contains(',')))
        {
            return bad("braces are not expanded; write one capability for each path");
        }
        let names: Vec<String> =
            rest.split('/').filter(|name| !matches!(*name, "" | ".")).map(str::to_owned).collect();
        if names.iter().skip_while(|name| *name == "..").any(|name| name == "..") {
            return bad("`..` may only come first");
        }
        if names.iter().any(|name| name != "**" && name.contains("**")) {
            return bad("`**` stands alone between slashes, as in docs/**/*.md");
        }
        Ok(Self { anchor, names })
    }
}

/// Reads back as the same pattern, also inside a capability, which trims it and refuses quotes.
impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = self.names.join("/");
        let is_special = |c: char| c.is_whitespace() || "~$\"'".contains(c);
        let start = match self.anchor {
            Anchor::Workspace if rest.is_empty() => ".",
            Anchor::Workspace if rest.starts_with(is_special) => "./",
            Anchor::Workspace => "",
            Anchor::Home => "~/",
            Anchor::Root => "/",
        };
        let end: &str = if rest.ends_with(char::is_whitespace) { "/" } else { "" };
        write!(f, "{start}{rest}{end}")
    }
}

/// A path pattern placed on this machine: an absolute path, then wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathGlob {
    /// The part before the first wildcard.
    pub base: PathBuf,
    rest: Vec<String>,
    exact: bool,
}

impl PathGlob {
    /// This absolute path, with all that is under it.
    pub fn tree(path: &Path) -> Self {
        Self { base: path.to_owned(), rest: vec!["**".to_owned()], exact: true }
    }

    pub(crate) fn segments(&self) -> Vec<Segment> {
        let base = self.base.iter().skip(1).map(|name| Segment::Literal(name.as_bytes().into()));
        base.chain(self.rest.iter().map(|part| Segment::of_path(part))).collect()
    }

    pub fn matches(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.base) else { return false };
        self.is_whole_tree() || {
            let names: Vec<&[u8]> = below.iter().map(OsStrExt::as_bytes).collect();
            wildcard(&self.rest, &names, |part| part == "**", |part, n| name_matches(part, n))
        }
    }

    /// Whether the pattern spells out this very path.
    pub fn names(&self, path: &Path) -> bool {
        self.exact && self.base == path
    }

    /// Whether it covers `base` and everything under it.
    pub fn is_whole_tree(&self) -> bool {
        self.rest.len() == 1
    }

    /// Whether something in or under the folder `dir` could match.
    pub fn reaches_into(&self, dir: &Path) -> bool {
        let Ok(below) = dir.strip_prefix(&self.base) else { return self.base.starts_with(dir) };
        let fixed = self.rest.iter().take_while(|part| *part != "**");
        fixed.zip(below).all(|(part, name)| name_matches(part, name.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, path: &str) -> bool {
        let pattern: PathPattern = pattern.parse().unwrap();
        pattern.place(Path::new("/w/s*"), Path::new("/h")).matches(Path::new(path))
    }

    #[test]
    fn paths_match_by_whole_names() {
        for (pattern, path, expected) in [
            ("out/**", "/w/s*/out", true),
            ("out/**", "/w/s*/out/a/b", true),
            ("./out/", "/w/s*/out/a", true),
            ("out", "/w/s*/outside", false),
            ("out", "/w/sx/out", false),
            ("*.md", "/w/s*/.a.md", true),
            ("*.md", "/w/s*/docs/a.md", false),
            ("**/*.md", "/w/s*/a.md", true),
            ("**/x/*.md", "/w/s*/x/y/x/a.md", true),
            ("**", "/w/other", false),
            ("../other", "/w/other/a", true),
            ("~/notes", "/h/notes/a", true),
            ("/etc/[id]?", "/etc/[id]?", true),
            ("/etc/[id]?", "/etc/ix", false),
        ] {
            assert_eq!(covers(pattern, path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn many_stars_do_not_blow_up() {
        let pattern = format!("/{}b", "*a".repeat(100));
        assert!(!covers(&pattern, &format!("/{}", "a".repeat(250))));
        assert!(!covers(&format!("/{}b", "**/a/".repeat(50)), &"/a".repeat(200)));
    }

    #[test]
    fn spellings_that_would_never_match_are_refused() {
        for text in ["a/../b", "~bob/x", "$HOME/x", r"out\a", "a**", "*.{js,ts}"] {
            assert!(text.parse::<PathPattern>().is_err(), "{text}");
        }
    }
}
