//! Telling what happened since a moment, although the clock may have been set meanwhile.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

const SECOND: i128 = 1_000_000_000;
/// A network file system has a clock of its own.
const SKEW: i128 = 60 * SECOND;

/// In nanoseconds: since 1970, which is how files are stamped, and since the machine started.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    wall: i128,
    uptime: i128,
}

fn uptime() -> i128 {
    let time = clock_gettime(ClockId::Boottime);
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Timestamp::now().as_nanosecond(), uptime: uptime() }
    }

    /// Whether a file with this ctime changed between then and now.
    pub fn precedes(&self, ctime: i128) -> bool {
        // Read in the other order than in `now`, so that a delay never widens the span.
        let (uptime, wall) = (uptime(), Timestamp::now().as_nanosecond());
        self.precedes_at(Self { wall, uptime }, ctime)
    }

    /// The span as the clock told it then, and as it tells it now. They differ after a jump.
    fn precedes_at(&self, now: Self, ctime: i128) -> bool {
        let elapsed = now.uptime - self.uptime;
        let within = |start: i128| (start + 1..start + elapsed + SKEW).contains(&ctime);
        within(self.wall) || within(now.wall - elapsed)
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
    fn a_change_is_seen_on_either_side_of_a_jump() {
        let at = |wall, uptime| Moment { wall: wall * SECOND, uptime: uptime * SECOND };
        let start = at(10_000, 50);
        for jump in [0, -3600, 3600] {
            let seen = |second| start.precedes_at(at(10_010 + jump, 60), second * SECOND);
            assert!(seen(10_001) && seen(10_009 + jump), "{jump}");
            assert!(!seen(9_999) && !seen(9_999 + jump) && !seen(20_000), "{jump}");
        }
    }
}
