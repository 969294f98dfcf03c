//! A line on the terminal that says how far long work has come.

use std::{
    io::{self, IsTerminal},
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use indicatif::{HumanBytes, ProgressBar};
use skillrein_core::skill::bytes_hashed;

/// Work that ends sooner shows nothing.
const TICK: Duration = Duration::from_millis(200);

/// Runs `work`, which must print nothing. It may call its argument after each skill, with the
/// number of skills in all.
pub fn showing<T>(work: impl FnOnce(&(dyn Fn(usize) + Sync)) -> T) -> T {
    if !io::stderr().is_terminal() {
        return work(&|_| {});
    }
    let (done, total, before) = (&AtomicUsize::new(0), &AtomicUsize::new(0), bytes_hashed());
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let line = ProgressBar::new_spinner();
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let read = HumanBytes(bytes_hashed() - before);
                line.set_message(match total.load(Relaxed) {
                    0 => format!("{read} read"),
                    total => format!("{} of {total} skills, {read} read", done.load(Relaxed)),
                });
                line.tick();
            }
            line.finish_and_clear();
        });
        let _running = running;
        work(&|known| {
            total.store(known, Relaxed);
            done.fetch_add(1, Relaxed);
        })
    })
}
