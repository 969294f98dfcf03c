//! Who sees the progress of a transaction, and who can interrupt it.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use skillrein_core::base::progress::{self, IsStopped};

use super::Session;

/// Whoever waits for a command.
#[derive(Default)]
pub struct Waiter {
    /// The command's standard error.
    pub output: Option<File>,
    /// How often they have interrupted it, apart from the session's own signals.
    pub interrupts: Arc<AtomicU64>,
}

/// A `progress::task` that is about to begin.
pub struct LongWork {
    output: Option<File>,
    is_stopped: IsStopped,
}

impl LongWork {
    /// An interrupt from before now was meant for the command.
    pub fn new(session: &Session<'_>, waiter: &Waiter) -> Self {
        let counters = [Arc::clone(&session.interrupts), Arc::clone(&waiter.interrupts)];
        let count = move || counters.iter().map(|counter| counter.load(Relaxed)).sum::<u64>();
        let (stop, before) = (Arc::clone(&session.stop), count());
        Self {
            output: waiter.output.as_ref().and_then(|output| output.try_clone().ok()),
            is_stopped: Box::new(move || stop.load(Relaxed) || count() != before),
        }
    }

    pub fn run<T>(self, doing: &'static str, work: impl FnOnce() -> T) -> T {
        progress::task(doing, self.output, self.is_stopped, work)
    }
}
