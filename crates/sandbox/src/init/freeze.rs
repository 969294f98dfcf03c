//! Stopping a sandbox's processes for a moment, without their noticing. A shell with job control
//! gives up on a child that it sees stopped, so each parent stops first and goes on last.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use skillrein_core::base::files::children;

/// A process that waits for a disk stops only when that is done.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);

/// Those that we stopped, in that order. One that was stopped already stays so.
#[derive(Default)]
pub struct Stopped(Vec<Pid>);

struct Process {
    parent: Option<Pid>,
    is_running: bool,
}

impl Stopped {
    pub fn freeze(&mut self) {
        let began = Instant::now();
        loop {
            let (all, is_late) = (processes(), began.elapsed() > STOP_TIMEOUT);
            let is_running = |pid: &Pid| all.get(pid).is_some_and(|process| process.is_running);
            let running = Vec::from_iter(all.iter().filter(|(pid, _)| is_running(pid)));
            for (pid, process) in &running {
                let is_due = is_late || !process.parent.as_ref().is_some_and(is_running);
                if is_due && kill_process(**pid, Signal::STOP).is_ok() && !self.0.contains(pid) {
                    self.0.push(**pid);
                }
            }
            // One may have been started since the listing.
            let unlisted = Vec::from_iter(pids().filter(|pid| !all.contains_key(pid)));
            if is_late || running.is_empty() && unlisted.is_empty() {
                let stop = |pid: &Pid| kill_process(*pid, Signal::STOP).is_ok();
                self.0.extend(unlisted.into_iter().filter(stop));
                return;
            }
            thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn thaw(&mut self) {
        for pid in self.0.drain(..).rev() {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

/// All of this PID namespace but ourselves.
fn pids() -> impl Iterator<Item = Pid> {
    let parse = |folder: PathBuf| Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?);
    children(Path::new("/proc")).into_iter().filter_map(parse).filter(|pid| !pid.is_init())
}

fn processes() -> HashMap<Pid, Process> {
    let read = |pid: Pid| {
        let tasks = children(Path::new(&format!("/proc/{}/task", pid.as_raw_nonzero())));
        let threads = Vec::from_iter(tasks.iter().filter_map(|task| state(task)));
        let is_running = threads.iter().any(|(state, _)| !"TtZX".contains(*state));
        Some((pid, Process { parent: threads.first()?.1, is_running }))
    };
    pids().filter_map(read).collect()
}

/// A thread's state and its parent, which follow its name in proc_pid_stat(5).
fn state(task: &Path) -> Option<(char, Option<Pid>)> {
    let stat = fs::read(task.join("stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    Some((fields.next()?.chars().next()?, Pid::from_raw(fields.next()?.parse().ok()?)))
}
