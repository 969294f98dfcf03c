//! The biconditional, again and again while a log is written. Only what was added is read, unless
//! there is a sign that the rest has changed.
//!
//! All of it is also read again whenever it has doubled, and at the end.

use super::{
    Finding, Log, Replay, Snapshot, Workspace, WorkspaceLock, chain::CommitReader, commits_in,
};
use crate::base::{Result, home::Home};

#[derive(Default)]
pub struct RunningCheck(Option<Progress>);

struct Progress {
    replay: Replay,
    reader: CommitReader,
    /// How many commits the workspace had had.
    commits: u64,
    /// How many records the log had when all of it was last read.
    read_whole_at: u64,
}

impl RunningCheck {
    /// `now` is the workspace as it is.
    pub fn findings(
        &mut self,
        home: &Home,
        (workspace, lock): (&Workspace, &WorkspaceLock),
        log: &mut Log,
        now: &Snapshot,
    ) -> Result<Vec<Finding>> {
        log.flush()?;
        let (is_as_written, (records, _)) = (log.is_as_written(), log.head());
        let (id, commits) = (log.id(), workspace.commit_count(lock)?);
        let can_go_on = |earlier: &Progress| {
            // An edit within one tick of our own write leaves no sign on older kernels.
            is_as_written
                && records < 2 * earlier.read_whole_at
                && workspace
                    .commits_after(earlier.commits)
                    .is_ok_and(|logs| logs.iter().all(|it| it == id))
        };
        let progress = match self.0.take().filter(can_go_on) {
            Some(mut earlier) => {
                let added = earlier.reader.read_on(home, id)?;
                commits_in(&added).iter().for_each(|commit| earlier.replay.apply(commit));
                Progress { commits, ..earlier }
            }
            None => {
                let mut reader = CommitReader::default();
                let replay = Replay::of_records(home, workspace, id, &reader.read_on(home, id)?)?;
                Progress { replay, reader, commits, read_whole_at: records }
            }
        };
        self.0.insert(progress).replay.check_against(now)
    }
}
