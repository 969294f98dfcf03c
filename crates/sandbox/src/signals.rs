//! Signals to the supervisor. They go on to the command, and interrupt only long work.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use skillrein_core::base::{Context, Result};

use super::sys;

/// From now on each is reported, on another thread. `stop` is set by those that mean "go away", and
/// `interrupts` counts the keyboard's.
pub fn catch_signals(
    report: impl Fn(i32) + Send + 'static,
    stop: Arc<AtomicBool>,
    interrupts: Arc<AtomicU64>,
) -> Result<()> {
    let all = [SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH, SIGUSR1, SIGUSR2];
    let caught = all.into_iter().filter(|signal| !sys::is_ignored(*signal));
    let mut signals = signal_hook::iterator::Signals::new(caught).doing("catch signals")?;
    let relay = move || {
        for signal in signals.forever() {
            stop.fetch_or(matches!(signal, SIGTERM | SIGHUP), Ordering::Relaxed);
            interrupts.fetch_add(matches!(signal, SIGINT | SIGQUIT).into(), Ordering::Relaxed);
            report(signal);
        }
    };
    thread::Builder::new().spawn(relay).map(drop).doing("start a thread")
}
