//! Who serves a mount point. Locks say so, and they end with their process, so none is stale.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{self, Pid, Signal};
use skillrein_core::{
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::Home,
        text::shell_quote,
    },
    model::Hash,
};

use super::point;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A mount point's folder in skillrein's state.
pub struct RoleLocks(PathBuf);

#[derive(Clone, Copy)]
pub enum ProcessRole {
    Supervisor,
    Worker,
}

impl RoleLocks {
    pub fn of(home: &Home, point: &Path) -> Self {
        let key = format!("{:.32}", Hash::of(point.as_os_str().as_encoded_bytes()));
        Self(home.state.join("mounts").join(key))
    }

    fn path(&self, role: ProcessRole) -> PathBuf {
        self.0.join(match role {
            ProcessRole::Supervisor => "supervisor",
            ProcessRole::Worker => "worker",
        })
    }

    /// Where a managed mount's standard error goes.
    pub fn output(&self) -> Result<PathBuf> {
        files::private_dir(&self.0).map(|()| self.0.join("output"))
    }

    /// `None` if another process still has the role after `timeout`.
    pub fn take(&self, role: ProcessRole, timeout: Duration) -> Result<Option<Lock>> {
        files::private_dir(&self.0)?;
        let (path, start) = (self.path(role), Instant::now());
        loop {
            if let Some(lock) = Lock::try_exclusive(&path)? {
                fs::write(&path, std::process::id().to_string()).at("write", &path)?;
                return Ok(Some(lock));
            }
            if start.elapsed() >= timeout {
                return Ok(None);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn holder(&self, role: ProcessRole) -> Result<Option<Pid>> {
        let path = self.path(role);
        if !path.exists() || Lock::try_exclusive(&path)?.is_some() {
            return Ok(None);
        }
        // The holder writes its number just after it has the lock.
        thread::sleep(Duration::from_millis(20));
        Ok(fs::read_to_string(&path).at("read", &path)?.parse().ok().and_then(Pid::from_raw))
    }

    /// Makes this process the supervisor, with no worker left from the last one.
    pub fn supervise(&self, point: &Path, timeout: Duration) -> Result<Lock> {
        let busy = || {
            Error::runtime(format!("{} is busy: skillrein is mounted there", point.display())).help(
                format!("end that mount with `skillrein stop {}`", shell_quote(point.display())),
            )
        };
        let lock = self.take(ProcessRole::Supervisor, timeout)?.ok_or_else(busy)?;
        drop(self.take(ProcessRole::Worker, TIMEOUT)?.ok_or_else(busy)?);
        Ok(lock)
    }
}

/// Ends the mount at `point`, alive or dead. Returns whether there was one.
pub fn stop(home: &Home, point: &Path) -> Result<bool> {
    let locks = RoleLocks::of(home, point);
    let supervisor = locks.holder(ProcessRole::Supervisor)?;
    if supervisor.is_none() && !point::is_ours(point)? {
        return Ok(false);
    }
    if let Some(pid) = supervisor {
        // It may have ended by itself just now.
        let _ = process::kill_process(pid, Signal::TERM);
    }
    let _lock = locks.supervise(point, TIMEOUT).map_err(|_| {
        Error::runtime(format!("the mount at {} did not end", point.display()))
            .help("kill its processes, then run this again")
    })?;
    if point::is_ours(point)? {
        point::unmount(point)?;
    }
    Ok(true)
}
