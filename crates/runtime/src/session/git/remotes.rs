//! The project's remotes, and the person's ways of logging in to them.

use std::{env, path::Path, process::Command};

use skillrein_core::{
    base::{Error, Result},
    model::{Endpoint, Repository},
};
use skillrein_sandbox::system_git;

use super::program::{ask, run};

/// Each address that git would fetch from or push to in `folder`. `None` is one that is on no server.
pub fn remotes_in(folder: &Path) -> Vec<Option<Repository>> {
    let listed = text(system_git().current_dir(folder).args(["remote", "--verbose"]));
    let addresses =
        listed.lines().filter_map(|line| Some(line.split_once('\t')?.1.split_once(" (")?.0));
    addresses.map(Repository::of_remote).collect()
}

/// Whether a plain `git pull` or `git push` goes there on some branch. A command can add any other
/// remote unasked.
pub fn is_in_use(workspace: &Path, repository: &Repository) -> bool {
    let git = |arguments: &[&str]| text(system_git().current_dir(workspace).args(arguments));
    let tracked =
        git(&["config", "--get-regexp", r"^(branch\..*\.(push)?remote|remote\.pushdefault)$"]);
    let names = tracked.lines().filter_map(|line| line.rsplit(' ').next()).chain(["origin"]);
    let names = Vec::from_iter(names);
    git(&["remote", "--verbose"]).lines().filter_map(|line| line.split_once('\t')).any(
        |(name, rest)| {
            names.contains(&name)
                && rest.split(" (").next().and_then(Repository::of_remote).as_ref()
                    == Some(repository)
        },
    )
}

pub fn ssh_command(workspace: &Path) -> String {
    let configured =
        || text(system_git().current_dir(workspace).args(["config", "core.sshCommand"]));
    let line = env::var("GIT_SSH_COMMAND").unwrap_or_else(|_| configured());
    if line.trim().is_empty() { "ssh".to_owned() } else { line.trim().to_owned() }
}

/// The `user:password` that the person's credential helpers give. `path` is on `endpoint`.
pub fn login(workspace: &Path, endpoint: &Endpoint, path: &str) -> Result<String> {
    let mut git = system_git();
    git.current_dir(workspace).env("PATH", crate::secret_value::safe_path(Some(workspace)));
    git.env("GIT_TERMINAL_PROMPT", "0").args(["credential", "fill"]);
    let host = if endpoint.port() == 443 { endpoint.host() } else { endpoint.to_string() };
    let given = run(&mut git, format!("protocol=https\nhost={host}\npath={path}\n\n").as_bytes());
    let given = String::from_utf8_lossy(&given.unwrap_or_default()).into_owned();
    let field = |name: &str| given.lines().find_map(|line| line.strip_prefix(name));
    field("username=")
        .zip(field("password="))
        .map(|(user, password)| format!("{user}:{password}"))
        .ok_or_else(|| {
            Error::input(format!("your git has no stored login for {host}"))
                .help("fetch from there once in your own terminal, with a credential helper set")
        })
}

fn text(git: &mut Command) -> String {
    String::from_utf8_lossy(&ask(git).unwrap_or_default()).into_owned()
}
