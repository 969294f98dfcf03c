//! SkillFS: the decision protocol as provider and as file system. `docs/mount.md` is the manual.
//!
//! The file system never reads a live file for a client. A decision yields a `Version`, whose
//! bytes cannot change, and the `View` serves nothing else.

#![forbid(unsafe_code)]

mod content;
mod decide;
mod engine;
mod fuse;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod fuzzing;
mod log;
mod plan;
pub mod process;
mod protocol;
mod provider;
mod queue;
mod source;
mod stat;
mod version;
mod view;
mod views;
mod watch;

use std::{
    panic::{self, AssertUnwindSafe},
    thread,
};

pub use decide::DecisionCommand;
pub use plan::{OnFailure, Plan};
pub use provider::{Provider, ProviderRequest};
pub use source::{SourceListing, open_source};
pub use views::Views;

use skillrein_core::base::{Context, Result, sync::lock};

/// Starts a thread that the mount cannot do without. A mount that has stopped deciding must not
/// go on serving, so its panic ends the process.
fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let guarded = move || {
        if panic::catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::exit(1);
        }
    };
    thread::Builder::new().spawn(guarded).map(drop).doing("start a thread")
}
