//! Git's configuration, as git itself reads it, and the changes to it that are bookkeeping.

use std::{
    collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, process::Command,
};

use skillrein_core::model::RawPath;
use skillrein_sandbox::system_git;

use super::{
    program::{ask, git_in},
    read_text,
};

const INERT_KEYS: &str = "core.repositoryformatversion core.filemode core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.sparsecheckout core.sparsecheckoutcone \
    index.sparse extensions.worktreeconfig user.name user.email init.defaultbranch \
    pull.rebase pull.ff push.default push.autosetupremote";
/// In a repository that has history, a change to one of these hides it.
const FORMAT_KEYS: [&str; 3] = ["core.bare", "extensions.objectformat", "extensions.refstorage"];
/// Where git pushes when no setting names a remote.
const DEFAULT_REMOTE: &str = "origin";

/// Bytes that are not UTF-8 are spelled as in a stored `RawPath`.
#[derive(PartialEq)]
pub(super) struct Setting {
    pub key: String,
    pub value: String,
}

impl Setting {
    /// The section, the subsection if there is one, and the name.
    pub fn parts(&self) -> (&str, &str, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or_default();
        let (subsection, name) = rest.rsplit_once('.').unwrap_or(("", rest));
        (section, subsection, name)
    }
}

/// One file's settings, without those of the files that it includes.
pub(super) fn read_file(file: &Path) -> Option<Vec<Setting>> {
    let mut git = git_in("/dev/null".as_ref());
    list(git.args(["config", "--no-includes", "--file"]).arg(file))
}

/// All that applies in a git folder, with the person's own settings and variables.
pub(super) fn read_all(dir: &Path) -> Option<Vec<Setting>> {
    let mut git = system_git();
    list(git.current_dir("/").env_remove("GIT_CONFIG").env("GIT_DIR", dir).arg("config"))
}

fn list(git: &mut Command) -> Option<Vec<Setting>> {
    let setting = |entry: &[u8]| {
        let entry = String::from(RawPath(OsStr::from_bytes(entry).into()));
        let (key, value) = entry.split_once('\n').unwrap_or((&entry, ""));
        Setting { key: key.into(), value: value.into() }
    };
    let output = ask(git.args(["--list", "-z"]))?;
    let entries = output.split(|byte| *byte == 0).filter(|entry| !entry.is_empty());
    Some(entries.map(setting).collect())
}

/// The hash that a repository names objects by.
pub fn object_format(config: &str) -> &'static str {
    let is_sha256 = |line: &str| line.contains("objectformat") && line.contains("sha256");
    if config.to_lowercase().lines().any(is_sha256) { "sha256" } else { "sha1" }
}

/// Whether `staged`, in place of the file `real` in a git folder, makes git run nothing new and
/// sends no fetch or push elsewhere.
pub(super) fn changes_only_inert_keys(real: &Path, staged: &Path) -> bool {
    let dir = real.parent().unwrap_or(real);
    let read = |file: &Path| if file.exists() { read_file(file) } else { Some(Vec::new()) };
    let new = read_text(staged).and_then(|_| read_file(staged));
    let Some(((old, new), all)) = read(real).zip(new).zip(read_all(dir)) else {
        return false;
    };
    let remotes = Remotes::of(all.iter().chain(&old));
    let is_new = ["HEAD", "config", "commondir"].iter().all(|name| !dir.join(name).exists());
    let is_inert = |setting: &Setting| {
        let Setting { key, value } = setting;
        let is_addition = !all.iter().chain(&old).any(|known| known.key == *key)
            && !value.contains("::")
            && !value.starts_with('-');
        match setting.parts() {
            ("branch", _, "merge" | "rebase") | ("submodule", _, "active") => true,
            ("branch", _, "remote") if is_new => !value.contains([':', '/']),
            ("branch", _, "remote") => remotes.in_use.contains(value.as_str()),
            // To remove an address is the first half of changing it.
            ("remote", name, "url") => is_addition && !remotes.would_divert(name),
            ("submodule", _, "url") => is_addition,
            ("remote", name, "fetch") => {
                is_new || value.contains(&format!(":refs/remotes/{name}/"))
            }
            _ if FORMAT_KEYS.contains(&key.as_str()) => is_new,
            _ => INERT_KEYS.split_whitespace().any(|inert| inert == key),
        }
    };
    // Order counts, since the last value of a key wins.
    old.iter().filter(|entry| !is_inert(entry)).eq(new.iter().filter(|entry| !is_inert(entry)))
}

struct Remotes<'a> {
    defined: BTreeSet<&'a str>,
    /// Those that a plain `git push` or `git pull` goes to on some branch.
    in_use: BTreeSet<&'a str>,
}

impl<'a> Remotes<'a> {
    fn of(settings: impl Iterator<Item = &'a Setting>) -> Self {
        let (mut defined, mut in_use) = (BTreeSet::new(), BTreeSet::from([DEFAULT_REMOTE, "."]));
        for setting in settings {
            match setting.parts() {
                ("remote", name, "url" | "pushurl") => defined.insert(name),
                ("branch", _, "remote" | "pushremote") | ("remote", _, "pushdefault") => {
                    in_use.insert(&setting.value)
                }
                _ => continue,
            };
        }
        in_use.extend(defined.first().filter(|_| defined.len() == 1));
        Self { defined, in_use }
    }

    /// Whether a new address under this name would get what now goes to another.
    fn would_divert(&self, name: &str) -> bool {
        let is_first = self.defined.is_empty() && name == DEFAULT_REMOTE;
        self.defined.contains(name) || self.in_use.contains(name) && !is_first
    }
}
