//! Who sees the progress of a transaction, and who can interrupt it.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use skillrein_core::base::progress::{self, IsStopped};

use super::{IsCancelled, Session, withdrawal::has_risen};

/// Whoever waits for a command, or for the verdict on a tool's call.
#[derive(Default)]
pub struct Waiter {
    /// The command's standard error.
    pub output: Option<File>,
    /// How often they have interrupted it, apart from the session's own signals.
    pub interrupts: Arc<AtomicU64>,
    /// They have killed the command, and wait no longer.
    pub has_given_up: Arc<AtomicBool>,
    pub is_cancelled: Option<IsCancelled>,
}

impl Waiter {
    /// For a command that is not there to catch an interrupt: it has not started, or has died.
    pub fn give_up_if_interrupted(&self) {
        self.has_given_up.fetch_or(self.interrupts.load(Relaxed) > 0, Relaxed);
    }
}

/// A `progress::task` that is about to begin.
pub struct LongWork {
    output: Option<File>,
    is_stopped: IsStopped,
}

impl LongWork {
    /// An interrupt from before now was meant for the command.
    pub fn new(session: &Session<'_>, waiter: &Waiter) -> Self {
        let interrupts = [&session.interrupts, &waiter.interrupts].map(has_risen);
        let stop = Arc::clone(&session.stop);
        Self {
            output: waiter.output.as_ref().and_then(|output| output.try_clone().ok()),
            is_stopped: Box::new(move || {
                stop.load(Relaxed) || interrupts.iter().any(|came| came())
            }),
        }
    }

    pub fn run<T>(self, doing: &'static str, work: impl FnOnce() -> T) -> T {
        progress::task(doing, self.output, self.is_stopped, work)
    }
}
