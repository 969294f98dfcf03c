//! Ending what a provider started.

use std::fs;

use rustix::process::{self, Pid, Signal};

struct Process {
    pid: Pid,
    parent: i32,
    session: i32,
}

fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the program's name come its state, parent, group and session.
        let mut fields =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        let (parent, session) = (fields.nth(1)?.parse().ok()?, fields.nth(1)?.parse().ok()?);
        Some(Process { pid, parent, session })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

/// Reaches those that left their process group, too.
pub fn descendants(root: Pid) {
    let _ = process::kill_process_group(root, Signal::STOP);
    let (all, mut parents) = (all(), vec![root]);
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|other| other.parent == parent.as_raw_pid()) {
            parents.push(child.pid);
            let _ = process::kill_process(child.pid, Signal::KILL);
        }
    }
}

/// Ends all in the session that `leader` began, except the leader.
pub fn session(leader: Pid) {
    for member in
        all().iter().filter(|member| member.session == leader.as_raw_pid() && member.pid != leader)
    {
        descendants(member.pid);
        let _ = process::kill_process(member.pid, Signal::KILL);
    }
}
