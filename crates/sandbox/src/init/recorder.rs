//! Listing the paths of the workspace that a harness, or anything that it starts, sets out to change.
//! It stops no call. It lives as long as any of them, since their calls would fail without it.
//!
//! It uses seccomp notification, since for an ordinary user fanotify names no other process and
//! watches no single mount. The list is evidence for the closing check and no boundary.

use std::{
    fs::{self, File},
    io::Write,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use jiff::Timestamp;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
};
use skillrein_core::{
    audit::Attempt,
    base::{Context, Result},
    model::RawPath,
};

use super::{
    claims::{ACL_CALLS, WRITE_CALLS, locate},
    filter,
    notify::Caller,
};
use crate::{sys, wire::Channel};

/// Each line of the list is an `Attempt`, or `null` for a call that could not be read.
pub fn main(channel: &Channel) -> Result<()> {
    super::outlast_signals()?;
    let Ok((workspace, fds)) = channel.receive::<RawPath>() else { return Ok(()) };
    let Ok([list, listener]) = <[OwnedFd; 2]>::try_from(fds) else { return Ok(()) };
    rustix::process::chdir("/").doing("leave the workspace")?;
    let mut list = File::from(list);
    loop {
        let mut polled = [PollFd::new(&listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut polled, None)).doing("wait for the harness")?;
        // The kernel also reports an error if a signal came while it looked.
        match polled[0].revents() {
            events if events.contains(PollFlags::IN) => {}
            PollFlags::ERR => continue,
            _ => return Ok(()),
        }
        let Ok(call) = sys::next_call(listener.as_fd()) else { continue };
        let attempts = match attempts(&call, &workspace) {
            Some(attempts) => attempts.into_iter().map(Some).collect(),
            None => vec![None],
        };
        for attempt in attempts {
            let line = serde_json::to_string(&attempt).unwrap_or_default() + "\n";
            // A list that is empty says that it is incomplete, and takes no space to say so.
            if list.write_all(line.as_bytes()).is_err() {
                let _ = list.set_len(0);
            }
        }
        let _ = sys::release_call(listener.as_fd(), call.id, None);
    }
}

fn attempts(call: &libc::seccomp_notif, workspace: &Path) -> Option<Vec<Attempt>> {
    let Some(caller) = Caller::new(call.pid) else {
        // Our own keeper lets nobody read its memory, and a caller that was killed makes no call.
        let name = fs::read(format!("/proc/{}/comm", call.pid)).ok();
        return (name.is_none() || name == fs::read("/proc/self/comm").ok()).then(Vec::new);
    };
    filter::is_native(&call.data).then_some(())?;
    let number = libc::c_long::from(call.data.nr);
    let writing = WRITE_CALLS.iter().chain(ACL_CALLS).find(|it| it.number == number);
    let named = match writing {
        Some(writing) => Vec::from_iter(caller.written(writing, &call.data.args)),
        None if number == libc::SYS_bind => Vec::from_iter(caller.bound(&call.data.args)),
        None => caller.renamed(&call.data).map_or(Vec::new(), |(from, to, _)| vec![from, to]),
    };
    let attempt = |named: &Path| {
        let changes_file = writing.is_some_and(|it| it.follows_link);
        let path = locate(named, changes_file)?;
        let file = changes_file.then(|| named.metadata().ok()).flatten();
        let hard_linked =
            file.filter(|it| it.is_file() && it.nlink() > 1).map(|it| (it.dev(), it.ino()));
        let inside = path.strip_prefix(workspace).ok().or(hard_linked.map(|_| &*path))?;
        let is_idle = writing.is_some_and(|it| it.makes_folder) && path.exists()
            || path.ends_with("index") && caller.only_refreshes_index();
        (!is_idle).then(|| Attempt {
            path: if path == workspace { Path::new(".") } else { inside }.into(),
            is_rename: writing.is_none(),
            hard_linked,
            time: Timestamp::now(),
        })
    };
    Some(named.iter().filter_map(|path| attempt(path)).collect())
}
