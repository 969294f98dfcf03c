//! Long work on files says how far it has come, and stops when it is told to.
//!
//! The work is reported from deep inside reads and copies, so the task belongs to the thread.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use indicatif::HumanBytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::text::count;

/// Shorter work shows nothing and is never stopped, so that an interrupted command's writes are
/// still judged.
const SHORT: Duration = Duration::from_secs(2);
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// Where a line cannot be redrawn.
const LINE_EVERY: Duration = Duration::from_secs(10);
const ERASE_LINE: &str = "\r\x1b[K";

/// Says whether the work should stop.
pub type IsStopped = Box<dyn Fn() -> bool>;

struct Task {
    doing: &'static str,
    output: Option<File>,
    is_stopped: Option<IsStopped>,
    began: Instant,
    next_line: Instant,
    is_drawn: bool,
    paths: usize,
    bytes: u64,
}

thread_local! {
    static TASK: RefCell<Option<Task>> = const { RefCell::new(None) };
}

pub fn standard_error() -> Option<File> {
    io::stderr().as_fd().try_clone_to_owned().ok().map(File::from)
}

/// Runs `work`, which must print nothing. `doing` follows "skillrein: " on `output`.
pub fn task<T>(
    doing: &'static str,
    output: Option<File>,
    is_stopped: IsStopped,
    work: impl FnOnce() -> T,
) -> T {
    let began = Instant::now();
    let outer = TASK.replace(Some(Task {
        doing,
        output,
        is_stopped: Some(is_stopped),
        began,
        next_line: began + SHORT,
        is_drawn: false,
        paths: 0,
        bytes: 0,
    }));
    let outcome = work();
    if let Some(task) = TASK.replace(outer).filter(|task| task.is_drawn) {
        task.write(ERASE_LINE);
    }
    outcome
}

/// For a part of the task that takes less time to finish than to take back.
pub fn without_stopping<T>(work: impl FnOnce() -> T) -> T {
    let is_stopped = TASK.with_borrow_mut(|task| task.as_mut()?.is_stopped.take());
    let outcome = work();
    TASK.with_borrow_mut(|task| task.as_mut().map(|task| task.is_stopped = is_stopped));
    outcome
}

/// Counts one path. Fails once the task has been told to stop.
pub fn path_done() -> io::Result<()> {
    advance(1, 0)
}

pub fn bytes_done(bytes: u64) -> io::Result<()> {
    advance(0, bytes)
}

fn advance(paths: usize, bytes: u64) -> io::Result<()> {
    TASK.with_borrow_mut(|task| task.as_mut().map_or(Ok(()), |task| task.advance(paths, bytes)))
}

impl Task {
    fn advance(&mut self, paths: usize, bytes: u64) -> io::Result<()> {
        self.paths += paths;
        self.bytes += bytes;
        let now = Instant::now();
        if now - self.began < SHORT {
            return Ok(());
        }
        if now >= self.next_line {
            self.show(now);
        }
        if self.is_stopped.as_ref().is_some_and(|is_stopped| is_stopped()) {
            // Not `ErrorKind::Interrupted`, which readers retry.
            return Err(io::Error::other("skillrein was interrupted"));
        }
        Ok(())
    }

    fn show(&mut self, now: Instant) {
        let (paths, bytes) = (count(self.paths, "path"), HumanBytes(self.bytes));
        let line = format!("skillrein: {}: {paths}, {bytes}", self.doing);
        self.is_drawn = self.output.as_ref().is_some_and(File::is_terminal);
        if self.is_drawn {
            self.write(&format!("{ERASE_LINE}{line}"));
            self.next_line = now + REDRAW_EVERY;
        } else {
            self.write(&format!("{line}\n"));
            self.next_line = now + LINE_EVERY;
        }
    }

    /// A reader that is slow or gone must not hold up the work.
    fn write(&self, text: &str) {
        let Some(mut output) = self.output.as_ref() else { return };
        if poll(&mut [PollFd::new(output, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
            let _ = output.write_all(text.as_bytes());
        }
    }
}

/// A reader whose bytes count towards the task.
pub struct Counted<R>(pub R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        bytes_done(read as u64)?;
        Ok(read)
    }
}
