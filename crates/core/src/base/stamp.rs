//! Telling, without reading it, that a file has not changed.

use std::path::Path;

use jiff::Timestamp;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

/// In nanoseconds.
pub const SECOND: i128 = 1_000_000_000;

/// What any change to a file moves. A program can set `mtime`, but only the kernel sets `ctime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub mtime: i128,
    pub ctime: i128,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            size: stat.st_size.unsigned_abs(),
            mtime: i128::from(stat.st_mtime) * SECOND + i128::from(stat.st_mtime_nsec),
            ctime: i128::from(stat.st_ctime) * SECOND + i128::from(stat.st_ctime_nsec),
        }
    }

    /// Of what `path` leads to, if that can be seen.
    pub fn at(path: &Path) -> Option<Self> {
        rustix::fs::stat(path).ok().map(|stat| Self::of(&stat))
    }

    /// Of the same file, with no write in between. A rename moves only the ctime.
    pub fn has_same_bytes(&self, other: &Self) -> bool {
        (self.inode, self.size, self.mtime) == (other.inode, other.size, other.mtime)
    }

    /// Whether a write at or after `start` is sure to give another stamp. File times advance by
    /// kernel ticks, or by up to two seconds where they have no fraction, and a second write
    /// within one step leaves no trace.
    pub fn is_settled(&self, start: Timestamp) -> bool {
        let rounding = if self.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
        self.ctime + rounding + SECOND / 50 < start.as_nanosecond()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_second_stamps_need_longer_to_settle() {
        let at = |ctime| Stamp { inode: 1, size: 1, mtime: 0, ctime };
        let start = Timestamp::from_second(101).unwrap();
        assert!(at(100 * SECOND + 1).is_settled(start));
        assert!(!at(100 * SECOND).is_settled(start));
    }
}
