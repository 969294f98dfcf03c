//! The processes that the supervisor starts in new namespaces. Each is this binary again.

mod claims;
pub(crate) mod closed;
mod command;
mod confine;
pub(crate) mod descendants;
mod enclosure;
mod filter;
mod freeze;
mod git;
mod host;
mod limits;
mod masks;
mod memory;
mod mount_service;
mod network;
mod notify;
mod pieces;
mod process_tree;
mod rebuild;
mod recorder;
mod redirect;
mod root;
mod session;
mod signal_relay;
pub(crate) mod socket_tools;
mod stdio;
mod tail;
mod unlink;

use std::{ffi::OsStr, fs, sync::Arc, thread};

use rustix::{
    io::retry_on_intr,
    process::{self, Signal, WaitOptions, WaitStatus},
    thread::UnshareFlags,
};
use skillrein_core::base::{Context, Error, Result};

use super::{
    sys::{self, InPidNamespace, Unshared},
    wire::{Channel, Reply},
};

/// __WALL, because a process can be made with any exit signal or none.
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// The first argument that makes this binary one of them.
pub const ARGUMENT: &str = "--sandbox-init";

/// The second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// One command, with a network of its own.
    Alone,
    /// A command of a whole session.
    Member,
    /// What holds a session's network and its PID namespace.
    Network,
    /// What holds the harness.
    Enclosure,
    /// The parent of a command on the host.
    Host,
    /// What lists the harness's writes.
    Recorder,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::Member => "member",
            Self::Network => "network",
            Self::Enclosure => "enclosure",
            Self::Host => "host",
            Self::Recorder => "recorder",
        }
    }

    /// It needs none of our streams, and finds its channel on standard input.
    pub fn is_detached(self) -> bool {
        matches!(self, Self::Member | Self::Network | Self::Recorder)
    }
}

/// Everything is reported over the channel; the exit status means nothing.
pub fn main(name: &OsStr) -> Result<()> {
    let parts =
        [Part::Alone, Part::Member, Part::Network, Part::Enclosure, Part::Host, Part::Recorder];
    let part = parts.into_iter().find(|part| name == part.name());
    let part =
        part.ok_or_else(|| Error::input(format!("{ARGUMENT} is for skillrein's own use")))?;
    let channel =
        sys::take_channel(part.is_detached(), part != Part::Host).doing("find the supervisor")?;
    let channel = Arc::new(Channel(channel.into()));
    if part.is_detached() {
        stdio::release()?;
    }
    let outcome = match part {
        Part::Network => session::hold(&channel),
        Part::Enclosure => enclosure::main(&channel),
        Part::Host => host::main(&channel),
        Part::Recorder => recorder::main(&channel),
        Part::Alone | Part::Member => command::main(&channel, part),
    };
    outcome.or_else(|error| match channel.send(&Reply::Failed(error.message), &[]) {
        // Hanging up is how the supervisor ends a part.
        Err(e) if e.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        sent => sent.doing("reach the supervisor"),
    })
}

/// Enters a user namespace in which we are ourselves, and the `others`.
fn enter(others: UnshareFlags) -> Result<Unshared> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let unshared = sys::unshare(others).doing("create a user namespace")?;
    for (file, text) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), text).doing("map the user into the namespace")?;
    }
    Ok(unshared)
}

/// Goes on in a child, which the supervisor ends by killing this process. That one gets `None`, once
/// it has done its `work` and the child has ended.
fn fork_init(unshared: &Unshared, work: impl FnOnce()) -> Result<Option<InPidNamespace>> {
    // The child has this name from its first moment, in which another command could signal it.
    rustix::thread::set_name(signal_relay::INIT_NAME).doing("start the sandbox")?;
    if let Some(init) = sys::fork(unshared).doing("start the sandbox")? {
        work();
        let waited = retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty()));
        return waited.map(|_| None).doing("wait for the sandbox");
    }
    process::set_parent_process_death_signal(Some(Signal::KILL)).doing("start the sandbox")?;
    // With no controlling terminal, a command can neither type into the person's nor signal
    // their other programs.
    process::setsid().doing("leave the terminal")?;
    sys::in_pid_namespace().doing("start the sandbox").map(Some)
}

/// For a parent that may get signals meant for its program's process group, such as the keyboard's.
fn outlast_signals() -> Result<()> {
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTERM] {
        if !sys::is_ignored(signal) {
            signal_hook::flag::register(signal, Arc::default()).doing("catch signals")?;
        }
    }
    Ok(())
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(work).map(drop).doing("start a thread")
}

/// As a shell reports it; `None` for a process that has only stopped.
fn exit_code(status: WaitStatus) -> Option<u8> {
    status.exit_status().or(status.terminating_signal().map(|n| 128 + n)).map(|code| code as u8)
}
