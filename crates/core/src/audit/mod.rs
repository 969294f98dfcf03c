//! The chained log, its verification, and the biconditional.

mod attribution;
mod biconditional;
mod chain;
mod checkpoint;
mod commits;
mod content;
pub mod describe;
pub mod disk;
mod fleet_event;
#[cfg(test)]
mod fuzz;
pub mod git_index;
mod line;
mod log;
mod mount_event;
mod record;
mod running_check;
mod snapshot;
mod steps;
mod workspace;

pub use attribution::{Attempt, Attribution, Author};
pub use biconditional::{Failure, Finding, Replay};
pub use chain::{has_changed_files, is_open, read, read_commits, verify};
pub use commits::{Commit, commits_in};
pub use fleet_event::FleetEvent;
pub use log::{Log, LogId};
pub use mount_event::{Exposure, MountEvent};
pub use record::{
    Cause, Event, Executed, Failed, Record, Request, RequestId, Ruling, Stage, Start, Verdict,
};
pub use running_check::RunningCheck;
pub use snapshot::{Known, Snapshot};
pub use steps::{Steps, UNDO};
pub use workspace::{Workspace, WorkspaceLock};
