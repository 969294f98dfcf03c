//! A repository's configuration, as git itself reads it.

use std::path::{Path, PathBuf};

use skillrein_core::base::home::resolve;
use skillrein_sandbox::system_git;

use super::{linked_dir, read_text};

const INERT_KEYS: &str = "core.repositoryformatversion core.filemode core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.sparsecheckout core.sparsecheckoutcone \
    index.sparse extensions.objectformat extensions.worktreeconfig user.name user.email init.defaultbranch \
    pull.rebase pull.ff push.default push.autosetupremote";

/// Hook folders and included files that the repository's configuration names.
pub fn configured_paths(workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let dir = linked_dir(workspace).unwrap_or_else(|| workspace.join(".git"));
    let mentions = |text: String| {
        ["hookspath", "include"].iter().any(|word| text.to_lowercase().contains(word))
    };
    let config = dir.join("config");
    let entries = read_text(&config).is_some_and(mentions).then(|| read_config(&config)).flatten();
    let path = |(key, value): (String, String)| {
        let includes = key.starts_with("include") && key.ends_with(".path");
        let base = (key == "core.hookspath").then_some(workspace).or(includes.then_some(&dir))?;
        Some(resolve(
            &value.strip_prefix("~/").map_or_else(|| base.join(&value), |rest| home.join(rest)),
        ))
    };
    entries.into_iter().flatten().filter_map(path).collect()
}

pub(super) fn changes_only_inert_keys(real: &Path, new: &Path) -> bool {
    let old = if real.exists() { read_config(real) } else { Some(Vec::new()) };
    let Some((old, new)) = old.zip(read_config(new)) else { return false };
    let is_inert = |(key, value): &(String, String)| {
        let (section, name) = (key.split('.').next(), key.rsplit('.').next());
        match section.zip(name) {
            Some(
                ("branch", "merge" | "rebase") | ("remote", "fetch") | ("submodule", "active"),
            ) => true,
            Some(("branch", "remote")) => !value.contains([':', '/']),
            // Changing a remote's address would send the person's next push elsewhere.
            Some(("remote" | "submodule", "url")) => {
                let has =
                    |config: &[(String, String)]| config.iter().any(|setting| setting.0 == *key);
                !(value.contains("::") || value.starts_with('-') || has(&old) && has(&new))
            }
            Some(("core", "bare")) => old.is_empty(),
            _ => INERT_KEYS.split_whitespace().any(|inert| inert == key),
        }
    };
    // Order counts, since the last value of a key wins.
    old.iter().filter(|entry| !is_inert(entry)).eq(new.iter().filter(|entry| !is_inert(entry)))
}

fn read_config(file: &Path) -> Option<Vec<(String, String)>> {
    read_text(file)?;
    let mut git = system_git();
    let output = git
        .current_dir("/")
        .args(["config", "--no-includes", "--list", "-z", "--file"])
        .arg(file)
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    let entry = |entry: &str| {
        entry.split_once('\n').map_or((entry.into(), String::new()), |(k, v)| (k.into(), v.into()))
    };
    Some(text.split_terminator('\0').map(entry).collect())
}
