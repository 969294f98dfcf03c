//! Which grant a failed command lacked.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{files, home::resolve, ports, text::shell_quote},
    gate::Places,
};

use super::{Environment, Staging};

const NOT_THERE: [&str; 9] = [
    "no such file",
    "not found",
    "enoent",
    "cannot find",
    "does not exist",
    "nonexistent",
    "permission denied",
    "eacces",
    "cannot connect",
];
const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const WRITING: [&str; 4] = ["create", "touch", "mkdir", "write"];
/// Messages that the sandbox's own limitations cause, each with what to do instead.
const LIMITATIONS: [(&[&str], &str); 6] = [
    (
        &["gh auth login"],
        "gh gets your login for github.com once you have run `gh auth login` in your own terminal. For another server, run \
         `skillrein secret add GH_ENTERPRISE_TOKEN --host HOST --command 'gh auth token -h HOST'`",
    ),
    (
        &["fork: ", "cannot fork", "can't start new thread", "spawn eagain"],
        "a command can have at most 4,096 processes and threads",
    ),
    (
        &[
            "name resolution",
            "could not resolve host",
            "eai_again",
            "network is unreachable",
            "enetunreach",
        ],
        "only TCP connections leave the sandbox; a program that needs UDP, ping or DNS records needs `exec --host`",
    ),
    (
        &["value too large for defined data type"],
        "a file of another owner or group could not be staged; `chgrp` it to your own group",
    ),
    (
        &["hardlink different from source"],
        "staging splits hard links; use `git clone --no-hardlinks`",
    ),
    (
        &["cannot change ownership"],
        "the sandbox knows only your own user; give tar --no-same-owner",
    ),
];

/// What a package manager says when it lacks a login, each with the variable that it would take.
/// Twine says it on standard output, which is not read, so its command line stands in.
const LOGINS: [(&str, &str); 4] = [
    ("eneedauth", "NPM_TOKEN"),
    ("twine upload", "TWINE_PASSWORD"),
    ("missing credentials for", "UV_PUBLISH_TOKEN"),
    ("please run `cargo login`", "CARGO_REGISTRY_TOKEN"),
];

/// Reads a failed command's error messages. A path that is missing inside but there on the host
/// was not granted. This is advice only, and may be empty or beside the point.
pub fn hints(
    complaints: &str,
    staging: &Staging,
    places: &Places,
    cwd: &Path,
    environment: &Environment,
) -> Vec<String> {
    let mut hints = BTreeSet::new();
    for line in complaints.lines() {
        let lower = line.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        if says(&NOT_THERE) || says(&READ_ONLY) {
            let writing = says(&READ_ONLY) || says(&WRITING);
            let paths = paths_in(line).map(|path| resolve(&cwd.join(path)));
            hints.extend(paths.filter_map(|path| path_hint(&path, writing, staging, places)));
        }
        if says(&NOT_THERE) {
            let paths =
                line.split([' ', ':', '\'', '"', '`', '‘', '’']).map(|it| resolve(&cwd.join(it)));
            let is_unvetted = |path: &PathBuf| {
                staging.pins(path) && staging.shows(path).is_none() && path.exists()
            };
            hints.extend(paths.filter(is_unvetted).map(|path| {
                format!(
                    "{} is on disk, but of a skill's folder commands see only what was approved. No grant shows it: \
                     keep such a file outside that folder, or have the skill approved again and start anew",
                    places.spell(&path)
                )
            }));
        }
        if says(&["does not appear to be a git repository"]) {
            let paths = paths_in(line).map(|path| resolve(&cwd.join(path)));
            let is_remote = |path: &PathBuf| {
                ["HEAD", ".git"].iter().any(|mark| path.join(mark).exists())
                    && !path.starts_with(&places.workspace)
                    && !staging.forbids(path)
            };
            hints.extend(paths.filter(is_remote).map(|path| {
                let remote = places.spell(&path);
                format!(
                    "the remote {remote} is outside the sandbox: grant fs.read({remote}) to fetch, or fs.write.irrev({remote}) to push"
                )
            }));
        }
        let known = LIMITATIONS.iter().filter(|(phrases, _)| says(phrases));
        hints.extend(known.map(|(_, hint)| (*hint).to_owned()));
        if says(&["connection refused", "econnrefused", "failed to connect to"]) {
            hints.insert(refused_hint(line));
        }
        if says(&["not a git repository"])
            && let Some(top) =
                places.workspace.ancestors().skip(1).find(|dir| dir.join(".git").exists())
        {
            hints.insert(format!(
                "the repository is outside the workspace: add --workspace {}",
                shell_quote(top.display())
            ));
        }
        hints.extend(line.split(ends_name).filter_map(|name| variable_hint(name, environment)));
    }
    hints.into_iter().take(5).collect()
}

/// A shell takes a variable that is missing for an empty one, so the command may even succeed.
pub fn hints_for_variables(script: &str, environment: &Environment) -> Vec<String> {
    variables_in(script).filter_map(|name| variable_hint(name, environment)).collect()
}

/// Those that a command may have wanted as a key and did not get, each with whether it was withheld.
/// Only one that failed has `complaints`.
pub fn missing_variables<'t>(
    script: &'t str,
    complaints: Option<&'t str>,
    environment: &Environment,
) -> BTreeMap<&'t str, bool> {
    // The hint for `gh` says more than its variable would.
    let said = complaints.filter(|it| !it.contains("gh auth login")).unwrap_or_default();
    let lower = said.to_lowercase() + script;
    let logins = LOGINS.into_iter().filter(|(phrase, _)| lower.contains(phrase));
    let names = variables_in(script).chain(said.split(ends_name)).chain(logins.map(|it| it.1));
    let missing = names.filter(|name| !environment.has(name) || is_withheld(name, environment));
    let missing = missing.map(|name| (name, is_withheld(name, environment)));
    missing.filter(|(_, is_withheld)| *is_withheld || complaints.is_some()).collect()
}

fn is_withheld(name: &str, environment: &Environment) -> bool {
    environment.withheld().iter().any(|withheld| withheld == name)
}

fn variables_in(script: &str) -> impl Iterator<Item = &str> {
    let names = script.split('$').skip(1);
    names.filter_map(|rest| rest.trim_start_matches('{').split(ends_name).next())
}

fn ends_name(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '_'
}

fn variable_hint(name: &str, environment: &Environment) -> Option<String> {
    environment.unapproved().iter().any(|unapproved| unapproved == name).then(|| {
        format!("{name} is not passed while a skill is active: grant tool.invoke(env:{name}), or add --env {name}")
    })
}

fn path_hint(path: &Path, writing: bool, staging: &Staging, places: &Places) -> Option<String> {
    let (shown, spelled) = (staging.shows(path), places.spell(path));
    // The folders above the workspace are in every sandbox. A `//` in quoted code reads as one.
    let own = path.starts_with(&places.workspace)
        || places.workspace.starts_with(path)
        || ["/proc", "/dev"].iter().any(|folder| path.starts_with(folder));
    // A new file directly in /tmp can always be written.
    let could_create = files::parent(path).is_dir() && files::parent(path) != Path::new("/tmp");
    match path.metadata() {
        _ if own || shown == Some(true) || staging.forbids(path) || staging.pins(path) => None,
        Ok(meta) if meta.file_type().is_socket() => Some(format!(
            "{spelled} is a socket, which no grant reaches: the command needs `exec --host`"
        )),
        Ok(_) if shown.is_none() && !writing => {
            Some(format!("{spelled} is outside the sandbox: grant fs.read({spelled})"))
        }
        found if writing && (found.is_ok() || could_create) => {
            Some(format!("{spelled} cannot be written: grant fs.write.irrev({spelled})"))
        }
        _ => None,
    }
}

fn refused_hint(line: &str) -> String {
    let on_host = ports::listening("self");
    let mut numbers =
        line.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    let port = numbers
        .find(|port| on_host.contains(port))
        .map_or("PORT".to_owned(), |port| port.to_string());
    format!(
        "loopback is the sandbox's own; for a server of this machine, grant net.egress(127.0.0.1:{port})"
    )
}

/// Quoted stretches, and words, that look like paths out of the working folder.
fn paths_in(line: &str) -> impl Iterator<Item = PathBuf> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    // Before the first colon stands the program that complains, unless nothing else is a path.
    let fields = line.split(": ").map(str::trim);
    let words = line
        .split([' ', '\'', '"', '`', '‘', '’'])
        .map(|word| word.trim_start_matches("unix://").trim_end_matches([':', ',', '.', '?']));
    let is_path = |text: &&str| text.starts_with('/') || text.starts_with("../");
    let whole = Vec::from_iter(quoted.chain(fields.skip(1)).filter(is_path));
    let found =
        if whole.is_empty() { words.rev().find(is_path).into_iter().collect() } else { whole };
    found.into_iter().map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_the_usual_messages() {
        for line in [
            "cat: /a b/c: No such file or directory",
            "FileNotFoundError: [Errno 2] No such file or directory: '/a b/c'",
            "Error: ENOENT: no such file or directory, open '/a b/c'",
            "/bin/ls: cannot access ‘/a b/c’: No such file or directory",
        ] {
            assert_eq!(Vec::from_iter(paths_in(line)).first(), Some(&"/a b/c".into()), "{line}");
        }
        let line = "/bin/sh: 1: cannot create /a/c: Read-only file system";
        assert_eq!(Vec::from_iter(paths_in(line)), [Path::new("/a/c")]);
    }
}
