//! Staying awake between a reader's requests. A writable mount is asked about every `open`, and
//! waking a sleeping processor for each costs more than reading the file does.

use std::{
    os::fd::OwnedFd,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::lock;

const POLL_FOR: Duration = Duration::from_micros(150);
/// A turn this long went to another program, and the reader may have waited for all of it.
const LONG_TURN: Duration = Duration::from_millis(1);
/// How many times the length of such a turn is then spent without polling.
const BACK_OFF: u32 = 10;

pub struct BusyPoll {
    connection: OwnedFd,
    resumes: Mutex<Instant>,
}

impl BusyPoll {
    pub fn new(connection: OwnedFd) -> Self {
        Self { connection, resumes: Mutex::new(Instant::now()) }
    }

    /// Returns when a request is waiting, or after a moment.
    pub fn for_next_request(&self) {
        let (start, mut resumes) = (Instant::now(), lock(&self.resumes));
        let mut fds = [PollFd::new(&self.connection, PollFlags::IN)];
        while start >= *resumes
            && start.elapsed() < POLL_FOR
            && rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(0)
        {
            // The reader may be waiting for this very processor.
            thread::yield_now();
        }
        let spent = start.elapsed();
        if spent > LONG_TURN {
            *resumes = start + spent * BACK_OFF;
        }
    }
}
