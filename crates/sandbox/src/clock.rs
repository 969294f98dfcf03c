//! Telling what happened since a moment, although the clock may have been set meanwhile.
//!
//! A snapshot for each of a session's commands would cost more than most commands do, so their
//! conflicts are found by ctime.

use std::{thread, time::Duration};

use jiff::Timestamp;
use rustix::{
    fs::{self as sys, MemfdFlags},
    time::{ClockId, clock_gettime},
};
use skillrein_core::base::stamp::{SECOND, Stamp};

/// A network file system has a clock of its own.
const SKEW: i128 = 60 * SECOND;

/// In nanoseconds: since 1970, which is how files are stamped, and since the machine started.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    wall: i128,
    uptime: i128,
    /// The lowest ctime that a later change can get. Files are stamped by a clock that moves only
    /// with the kernel's tick, so this can be before `wall`.
    next_ctime: i128,
}

/// Changes a file until its ctime moves: whatever changed before has a lower one, and whatever
/// changes later has none lower. From Linux 6.13 that takes no time, and before it one tick.
fn next_ctime() -> rustix::io::Result<i128> {
    let file = sys::memfd_create("clock", MemfdFlags::CLOEXEC)?;
    let change = || {
        sys::fchmod(&file, sys::Mode::RUSR)?;
        sys::fstat(&file).map(|stat| Stamp::of(&stat).ctime)
    };
    let first = change()?;
    loop {
        match change()? {
            same if same == first => thread::sleep(Duration::from_micros(200)),
            next => return Ok(next),
        }
    }
}

fn uptime() -> i128 {
    let time = clock_gettime(ClockId::Boottime);
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}

impl Moment {
    pub fn now() -> Self {
        const LONGEST_TICK: i128 = SECOND / 100;
        let next_ctime = next_ctime();
        let wall = Timestamp::now().as_nanosecond();
        Self { wall, uptime: uptime(), next_ctime: next_ctime.unwrap_or(wall - 2 * LONGEST_TICK) }
    }

    /// Whether a file with this ctime changed between then and now.
    pub fn precedes(&self, ctime: i128) -> bool {
        // Read in the other order than in `now`, so that a delay never widens the span.
        let (uptime, wall) = (uptime(), Timestamp::now().as_nanosecond());
        self.precedes_at(Self { wall, uptime, ..*self }, ctime)
    }

    /// The span as the clock told it then, and as it tells it now. They differ after a jump.
    fn precedes_at(&self, now: Self, ctime: i128) -> bool {
        let elapsed = now.uptime - self.uptime;
        let within = |start: i128| (start..start + elapsed + SKEW).contains(&ctime);
        within(self.next_ctime) || within(now.wall - elapsed + 1)
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos((uptime() - self.uptime).try_into().unwrap_or(0))
    }

    /// When the machine started, in seconds since 1970. Only setting the clock changes it.
    pub fn boot_time(&self) -> i128 {
        (self.wall - self.uptime) / SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_just_before_and_just_after_are_told_apart() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: String| {
            std::fs::write(dir.path().join(&name), "").unwrap();
            Stamp::at(&dir.path().join(name)).unwrap().ctime
        };
        for round in 0..200 {
            let before = write(format!("before-{round}"));
            let moment = Moment::now();
            let after = write(format!("after-{round}"));
            assert!(!moment.precedes(before) && moment.precedes(after), "{round}");
        }
    }

    #[test]
    fn a_change_is_seen_on_either_side_of_a_jump() {
        let at = |wall, uptime| Moment {
            wall: wall * SECOND,
            uptime: uptime * SECOND,
            next_ctime: wall * SECOND,
        };
        let start = at(10_000, 50);
        for jump in [0, -3600, 3600] {
            let seen = |second| start.precedes_at(at(10_010 + jump, 60), second * SECOND);
            assert!(seen(10_001) && seen(10_009 + jump), "{jump}");
            assert!(!seen(9_999) && !seen(9_999 + jump) && !seen(20_000), "{jump}");
        }
    }
}
