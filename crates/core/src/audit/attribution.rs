//! Whose doing a finding of the check is, going by the paths that the agent's side set out to change.
//!
//! Nobody is blamed for a file that the agent's side may still have had open, after a command has
//! run on the host, or where a client's own tools are not seen. What a hook has another program do
//! for it, such as a Docker engine, is taken for the person's.

use std::{
    collections::HashMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Failure, Finding, Record, RequestId,
    commits::{Approval, commits_in},
    disk,
};
use crate::model::{Effect, RawPath};

/// How long after a program has opened a file a change to it is taken for that program's.
const SOON: SignedDuration = SignedDuration::from_secs(2);
/// A file's times lag the clock by up to this.
const TICK: SignedDuration = SignedDuration::from_millis(10);

/// A system call that may have changed a path of the workspace, by the harness or what it started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub path: RawPath,
    /// It renames, and so may change all that is under the path.
    pub is_rename: bool,
    /// The device and inode of a file that has other names. Its `path` may lie outside the workspace.
    pub hard_linked: Option<(u64, u64)>,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// The harness, a hook or an MCP server. A fault of skillrein's own counts as theirs.
    Agent,
    Unknown,
    /// The person, or a program that the session did not start.
    Outsider,
}

/// An effect in the session's log, with the times of its request and its outcome.
struct Logged<'a> {
    effect: &'a Effect,
    approval: Approval<'a>,
    from: Timestamp,
    until: Timestamp,
}

pub struct Attribution<'a> {
    root: PathBuf,
    attempts: HashMap<&'a Path, Vec<&'a Attempt>>,
    by_inode: HashMap<(u64, u64), Vec<&'a Attempt>>,
    logged: HashMap<&'a Path, Vec<Logged<'a>>>,
    is_complete: bool,
}

impl<'a> Attribution<'a> {
    /// Unless the list `is_complete`, a path that is not on it may be the agent's all the same.
    pub fn new(
        root: &Path,
        records: &'a [Record],
        attempts: &'a [Attempt],
        is_complete: bool,
    ) -> Self {
        let mut times = HashMap::<&RequestId, _>::new();
        for Record { request_id, time, .. } in records {
            times.entry(request_id).or_insert((*time, *time)).1 = *time;
        }
        let (by_path, by_inode, logged) = Default::default();
        let mut new =
            Self { root: root.to_owned(), attempts: by_path, by_inode, logged, is_complete };
        for attempt in attempts {
            new.attempts.entry(&attempt.path).or_default().push(attempt);
            if let Some(inode) = attempt.hard_linked {
                new.by_inode.entry(inode).or_default().push(attempt);
            }
        }
        for commit in commits_in(records) {
            let (from, until) = times.get(commit.request).copied().unwrap_or_default();
            for effect in commit.effects {
                let logged = Logged { effect, approval: commit.approval, from, until };
                new.logged.entry(&effect.path).or_default().push(logged);
            }
        }
        new
    }

    pub fn author_of(&self, finding: &Finding) -> Author {
        let path = &*finding.path;
        let logged = self.logged.get(path).map_or(&[][..], Vec::as_slice);
        if !finding.may_be_an_edit() || logged.iter().any(|it| it.approval == Approval::Missing) {
            return Author::Agent;
        }
        let real = self.root.join(path);
        let (now, last) = (real.symlink_metadata().ok(), logged.last());
        let near = path.ancestors().filter_map(|up| self.attempts.get(up)).flatten();
        let linked = now.iter().filter_map(|it| self.by_inode.get(&(it.dev(), it.ino()))).flatten();
        let near = near.filter(|it| it.is_rename || *it.path == *path);
        let times = near.chain(linked).map(|it| it.time);
        let request_at = |time| logged.iter().find(|it| (it.from..=it.until).contains(&time));
        let (gated, ungated): (Vec<_>, Vec<_>) = times.partition(|it| request_at(*it).is_some());

        // What is there is as logged, so the finding is about an earlier state, whose time is lost.
        let is_as_logged =
            last.is_some_and(|it| disk::holds(&real, it.effect.after.as_ref()).unwrap_or(false));
        let changed = now.as_ref().and_then(ctime).filter(|_| !is_as_logged);
        let born = now.and_then(|it| it.created().ok()?.try_into().ok());
        let is_soon = |then: Timestamp, time: &Timestamp| then.duration_since(*time).abs() < SOON;
        if !ungated.is_empty() {
            // Otherwise it has held the file open, or someone else has changed that since.
            let fits = |then| ungated.iter().any(|time| is_soon(then, time));
            let was_made = |then| fits(then) && ungated.iter().any(|time| *time - TICK < then);
            let is_sure = changed.is_none_or(fits) || born.is_some_and(was_made);
            return if is_sure { Author::Agent } else { Author::Unknown };
        }
        // A server may keep what it opened during a call, and a hook may run beside a file tool's report.
        let may_be_open = gated.into_iter().filter_map(request_at).any(|it| {
            it.approval == Approval::ForHost || changed.is_some_and(|then| is_soon(then, &it.until))
        });
        let may_have_failed = finding.failure == Failure::F3
            && changed.zip(last).is_some_and(|(then, last)| then < last.from);
        match self.is_complete && path.is_relative() && !may_be_open && !may_have_failed {
            true => Author::Outsider,
            false => Author::Unknown,
        }
    }
}

fn ctime(meta: &Metadata) -> Option<Timestamp> {
    Timestamp::new(meta.ctime(), meta.ctime_nsec().try_into().ok()?).ok()
}
