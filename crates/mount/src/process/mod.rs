//! A mount's processes. The supervisor mounts, unmounts and restarts; the worker decides and
//! serves. They are two because, in place, only the worker may see what the mount covers.

pub mod kill;
mod locks;
mod namespace;
mod point;
mod supervisor;
mod worker;

use std::io::{BufRead, Write};

pub use locks::stop;
pub use namespace::go_behind;
use serde::{Deserialize, Serialize};
pub use supervisor::{detach, supervise, supervise_detached};
pub use worker::work;

use skillrein_core::{audit::LogId, base::Error};

/// The hidden subcommands that start them. Each takes a `Plan`, as JSON.
pub const SUPERVISOR: &str = "mount-supervisor";
pub const WORKER: &str = "mount-worker";

#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    pub log: LogId,
    pub current: usize,
    pub fallback: usize,
    pub hidden: usize,
    /// A line for each skill that is not current.
    pub exceptions: Vec<String>,
}

/// What a process tells the one that started it, a line at a time.
#[derive(Debug, Serialize, Deserialize)]
enum Report {
    /// The mount can now be made.
    Prepared,
    Ready(Ready),
    Failed(Error),
}

impl Report {
    /// If nobody listens, the mount is ending anyway.
    fn send(&self, mut to: impl Write) {
        let _ = serde_json::to_string(self).map(|line| to.write_all((line + "\n").as_bytes()));
    }

    /// `None` once the sender has gone. A failure arrives as the error that it was.
    fn receive(from: &mut impl BufRead) -> Option<Result<Self, Error>> {
        let mut line = String::new();
        from.read_line(&mut line).ok()?;
        match serde_json::from_str(&line).ok()? {
            Self::Failed(error) => Some(Err(error)),
            report => Some(Ok(report)),
        }
    }
}
