//! What a push would do to each branch, as git itself judges the commits that it carries.

use std::{
    io::{Seek, SeekFrom},
    path::Path,
};

use skillrein_core::{
    base::text::abridge,
    gate::{Call, Target},
    model::Kind,
};
use skillrein_proxy::{Push, RefUpdate};
use skillrein_sandbox::system_git;

use super::Session;

const MOST_COMMITS: usize = 20;

/// The calls that it amounts to, and a line for each commit. One that cannot be shown to keep the
/// branch's history counts as forced.
pub fn describe(session: &Session<'_>, push: &Push) -> (Vec<Call>, Vec<String>) {
    let folder = tempfile::tempdir_in(&session.scratch).ok();
    let unpacked =
        folder.as_ref().map(|it| it.path()).filter(|it| unpack(session, push, it).is_some());
    let (mut calls, mut commits) = (Vec::new(), Vec::new());
    for RefUpdate { old, new, name } in &push.updates {
        let is_none = |id: &str| id.bytes().all(|digit| digit == b'0');
        let ask = |arguments: &[&str]| git(unpacked?, arguments);
        let target =
            format!("{}:{}", push.repository, name.strip_prefix("refs/heads/").unwrap_or(name));
        let keeps_history =
            || is_none(old) || ask(&["merge-base", "--is-ancestor", old, new]).is_some();
        // With the kind in front, no wildcard for a repository's branches covers it.
        let loss = match is_none(new) {
            true => Some(format!("delete:{target}")),
            false => (!keeps_history()).then(|| format!("force:{target}")),
        };
        let names = [target].into_iter().chain(loss);
        calls.extend(names.map(|name| Call::new(Kind::Publish, Target::Name(name))));
        let known = if is_none(old) { "--remotes" } else { old };
        let log = ask(&[
            "log",
            "--ignore-missing",
            "--max-count=1000",
            "--format=%h %<(80,trunc)%s",
            new,
            "--not",
            known,
        ]);
        commits.extend(log.unwrap_or_default().lines().map(|line| line.trim_end().to_owned()));
    }
    (calls, abridge(commits.into_iter(), MOST_COMMITS))
}

/// The commits may be only in the command's staged files, so they are taken from its pack. That goes
/// into a repository of our own in `folder`, which borrows the workspace's objects.
fn unpack(session: &Session<'_>, push: &Push, folder: &Path) -> Option<()> {
    let is_long = push.updates.first()?.new.len() == 64;
    git(
        folder,
        &[
            "init",
            "--bare",
            "--template=",
            "--object-format",
            if is_long { "sha256" } else { "sha1" },
        ],
    )?;
    let places = &session.boot.setup.places;
    let own = places.repository.clone().unwrap_or_else(|| places.project.join(".git"));
    let alternates = format!("{}\n", own.join("objects").display());
    std::fs::write(folder.join("objects/info/alternates"), alternates).ok()?;
    // Where the project's remotes were, so that a new branch lists only its own commits.
    let format = "--format=%(objectname) %(refname)";
    let remotes = git(&own, &["for-each-ref", format, "refs/remotes"]).unwrap_or_default();
    std::fs::write(folder.join("packed-refs"), remotes).ok()?;
    let _ = std::fs::copy(own.join("shallow"), folder.join("shallow"));

    let mut pack = push.body.try_clone().ok()?;
    pack.seek(SeekFrom::Start(push.pack_offset)).ok()?;
    let mut index = system_git();
    index.arg("--git-dir").arg(folder).args(["index-pack", "--stdin", "--fix-thin"]).stdin(pack);
    index.output().ok()?.status.success().then_some(())
}

fn git(repository: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = system_git();
    git.current_dir("/")
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_DEFAULT_REF_FORMAT", "files");
    let output = git.arg("--git-dir").arg(repository).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
