//! Keeping a command from using up the machine's processes or the disk that holds the log.

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skillrein_core::base::{Context, Error, Result};

/// Threads count too. The kernel counts within our user namespace, and does not hold root to it.
const MAX_PROCESSES: u64 = 4096;
/// Left free for the log and for other programs, or a tenth of a small disk.
const RESERVE: u64 = 256 << 20;
/// A command that has written less than this is not what filled the disk.
const NEGLIGIBLE: u64 = 1 << 20;

pub fn limit_processes() -> Result<()> {
    let limit =
        getrlimit(Resource::Nproc).current.map_or(MAX_PROCESSES, |limit| limit.min(MAX_PROCESSES));
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    setrlimit(Resource::Nproc, limit).doing("limit the command's processes")
}

/// The disk that holds the staging layers, as it was when the command started.
#[derive(Clone)]
pub struct Disk {
    overlay: Box<Path>,
    floor: u64,
}

impl Disk {
    pub fn under(overlay: &Path) -> Self {
        let floor = space(overlay)
            .map(|(free, all)| RESERVE.min(all / 10).min(free.saturating_sub(NEGLIGIBLE)));
        Self { overlay: overlay.into(), floor: floor.unwrap_or(0) }
    }

    pub fn check(&self) -> Result<()> {
        match space(&self.overlay) {
            Some((free, _)) if free < self.floor => Err(Error::runtime(
                "the command was ended, because the disk that holds its writes is almost full. \
                 Nothing was written. Free some disk space, or move SKILLREIN_HOME",
            )),
            _ => Ok(()),
        }
    }
}

/// Free and total bytes.
fn space(path: &Path) -> Option<(u64, u64)> {
    let stat = rustix::fs::statvfs(path).ok()?;
    Some((stat.f_bavail.saturating_mul(stat.f_frsize), stat.f_blocks.saturating_mul(stat.f_frsize)))
}
