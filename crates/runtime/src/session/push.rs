//! What a push would do to each branch, as git itself judges the commits that it carries.

use std::{
    fs,
    io::{Seek, SeekFrom},
    path::Path,
};

use skillrein_core::{
    base::text::abridge,
    gate::{Call, Target},
    model::{Kind, Repository},
};
use skillrein_proxy::{Push, RefUpdate};
use tempfile::TempDir;

use super::{
    Session,
    git::{self, git_in},
};

const MOST_COMMITS: usize = 20;

/// The calls that it amounts to, and a line for each commit. One that cannot be shown to keep the
/// branch's history counts as forced.
pub fn describe(
    session: &Session<'_>,
    repository: &Repository,
    push: &Push,
) -> (Vec<Call>, Vec<String>) {
    let unpacked = unpack(session, push);
    let ask = |arguments: &[&str]| output(unpacked.as_ref()?.path(), arguments);
    let (mut calls, mut commits) = (Vec::new(), Vec::new());
    for update @ RefUpdate { old, new, name } in &push.updates {
        let target = format!("{repository}:{}", name.strip_prefix("refs/heads/").unwrap_or(name));
        let keeps_history = || {
            update.creates()
                || !name.starts_with("refs/tags/")
                    && ask(&["merge-base", "--is-ancestor", old, new]).is_some()
        };
        // With the kind in front, no wildcard for a repository's branches covers it.
        let loss = match update.deletes() {
            true => Some(format!("delete:{target}")),
            false => (!keeps_history()).then(|| format!("force:{target}")),
        };
        let names = [target].into_iter().chain(loss);
        calls.extend(names.map(|name| Call::new(Kind::Publish, Target::Name(name))));
        if commits.len() <= MOST_COMMITS {
            let known = if update.creates() { "--remotes" } else { old };
            let format = "--format=%h %<(80,trunc)%s";
            let log =
                ask(&["log", "--ignore-missing", "--max-count=1000", format, new, "--not", known]);
            commits.extend(log.unwrap_or_default().lines().map(|line| line.trim_end().to_owned()));
        }
    }
    (calls, abridge(commits.into_iter(), MOST_COMMITS))
}

/// The commits may be only in the command's staged files, so they are taken from its pack. That goes
/// into a repository of our own, which borrows the workspace's objects.
fn unpack(session: &Session<'_>, push: &Push) -> Option<TempDir> {
    let format = if push.updates.first()?.new.len() == 64 { "sha256" } else { "sha1" };
    let scratch =
        git::scratch_repository(&session.scratch, &format!("objectformat={format}")).ok()?;
    let folder = scratch.path();
    if let Some((_, own)) = git::folders_of(&session.boot.setup.places.project) {
        fs::write(folder.join("objects/info/alternates"), format!("{}/objects\n", own.display()))
            .ok()?;
        // Where the project's remotes were, so that a new branch lists only its own commits.
        let remotes =
            output(&own, &["for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes"]);
        fs::write(folder.join("packed-refs"), remotes.unwrap_or_default()).ok()?;
        let _ = fs::copy(own.join("shallow"), folder.join("shallow"));
    }
    let mut pack = push.body.try_clone().ok()?;
    pack.seek(SeekFrom::Start(push.pack_offset)).ok()?;
    let indexed = git_in(folder).args(["index-pack", "--stdin", "--fix-thin"]).stdin(pack).output();
    indexed.ok()?.status.success().then_some(scratch)
}

fn output(folder: &Path, arguments: &[&str]) -> Option<String> {
    let printed = git::run(git_in(folder).args(arguments), &[]).ok()?;
    Some(String::from_utf8_lossy(&printed).into_owned())
}
