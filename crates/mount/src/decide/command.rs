//! Running an external provider.

use std::{
    env, fmt,
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    fs::Access,
    process::{self, Pid, PidfdFlags, Signal},
};
use serde::{Deserialize, Serialize};
use skillrein_core::base::{Error, Result, files::SMALL_FILE_LIMIT};

use crate::process::kill;

/// How long a provider's children may go on writing after it has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const STDERR_KEPT: usize = 400;
/// Their places among the descriptors that are polled, after the one that tells of the exit.
const STDOUT: usize = 1;
const STDERR: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecisionCommand {
    program: String,
    arguments: Vec<String>,
    timeout: Duration,
}

impl DecisionCommand {
    /// Splits at ASCII white space, and knows no quoting.
    pub fn parse(text: &str, timeout: Duration) -> Result<Self> {
        let mut words = text.split_ascii_whitespace().map(str::to_owned);
        let program = words.next().ok_or_else(|| {
            Error::input("--decision-command is empty")
                .help("name a provider, or leave the flag out to use skillrein's own ledger")
        })?;
        let can_run =
            |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
        let search = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let is_found = match program.contains('/') {
            true => can_run(Path::new(&program)),
            false => env::split_paths(&search).any(|dir| can_run(&dir.join(&program))),
        };
        if !is_found {
            let message =
                format!("the decision command `{program}` is not a program that can be run");
            return Err(Error::input(message).help(
                "give its path and make it executable; the command is split at spaces, and \
                 quotes mean nothing",
            ));
        }
        Ok(Self { program, arguments: words.collect(), timeout })
    }

    /// Only the exit status counts.
    pub(super) fn scan(&self, dir: &Path) -> Result<(), String> {
        self.call("scan", dir, Stdio::null()).map(drop)
    }

    pub(super) fn resolve(&self, dir: &Path) -> Result<Vec<u8>, String> {
        self.call("resolve", dir, Stdio::piped())
    }

    fn call(&self, verb: &str, dir: &Path, stdout: Stdio) -> Result<Vec<u8>, String> {
        let failed = |how: &dyn fmt::Display| format!("the provider's {verb} {how}");
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).arg(verb).arg(dir).arg("--json").process_group(0);
        command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|e| failed(&format_args!("did not start: {e}")))?;
        let pid = Pid::from_child(&child);
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let ended = self.collect(&mut child, &mut output, &mut errors);
        // Before it is reaped, so that the number is still its own.
        if ended.is_err() {
            kill::descendants(pid);
        }
        let _ = process::kill_process_group(pid, Signal::KILL);
        match ended.and_then(|()| child.wait()) {
            Ok(status) if status.success() => Ok(output),
            Ok(status) => {
                let said = String::from_utf8_lossy(&errors);
                let colon = if said.trim().is_empty() { "" } else { ": " };
                Err(failed(&format_args!("failed ({status}){colon}{}", said.trim())))
            }
            Err(e) => {
                let _ = child.kill().and_then(|()| child.wait());
                Err(failed(&e))
            }
        }
    }

    fn collect(
        &self,
        child: &mut Child,
        output: &mut Vec<u8>,
        errors: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut deadline = Instant::now() + self.timeout;
        let exit = process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let mut open = [Some(exit), stdout.map(OwnedFd::from), stderr.map(OwnedFd::from)]
            .map(|fd| fd.map(File::from));
        let mut buffer = [0; 16 << 10];
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let [exit, stdout, _] = &open;
            let is_over = exit.is_none() && stdout.is_none();
            if left.is_zero() && exit.is_some() {
                let limit = self.timeout.as_secs_f64();
                return Err(io::Error::other(format!("timed out after {limit} s")));
            }
            let mut fds =
                Vec::from_iter(open.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)));
            let wait = Timespec::try_from(if is_over { Duration::ZERO } else { left }).ok();
            let count = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, wait.as_ref()))?;
            if left.is_zero() || is_over && count == 0 {
                return Ok(());
            }
            let ready = Vec::from_iter(fds.iter().map(|fd| !fd.revents().is_empty()));
            let slots = open.iter_mut().enumerate().filter(|(_, slot)| slot.is_some());
            for ((which, slot), _) in slots.zip(ready).filter(|(_, is_ready)| *is_ready) {
                let read = match (which, slot.as_mut()) {
                    (STDOUT | STDERR, Some(pipe)) => pipe.read(&mut buffer)?,
                    _ => {
                        deadline = Instant::now() + DRAIN_TIMEOUT;
                        0
                    }
                };
                let bytes = buffer.get(..read).unwrap_or_default();
                if bytes.is_empty() {
                    *slot = None;
                } else if which == STDOUT {
                    output.extend(bytes);
                } else {
                    errors.extend(bytes);
                    errors.drain(..errors.len().saturating_sub(STDERR_KEPT));
                }
            }
            if output.len() as u64 > SMALL_FILE_LIMIT {
                return Err(io::Error::other("printed more than the limit of 1 MiB"));
            }
        }
    }
}

impl fmt::Display for DecisionCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        self.arguments.iter().try_for_each(|word| write!(f, " {word}"))
    }
}
