//! Signals from one of a session's commands to another. Landlock stops them all, and this passes on
//! those that only end, pause or reload a process. Others can give its access away: SIGUSR1 opens
//! Node's debugger.
//!
//! Commands share nothing else that would let one into another: each has a user namespace and a
//! Landlock domain of its own. Landlock also bounds `kill(-1)`, which so ends just one command.

use std::{ffi::CStr, fs, sync::mpsc};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal},
};
use skillrein_core::base::Result;

use super::descendants::folder_of;

/// The name of the processes that watch over commands, and that none may signal.
pub const INIT_NAME: &CStr = c"skillrein-init";

const PASSED_ON: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::KILL,
    Signal::TERM,
    Signal::USR2,
    Signal::STOP,
    Signal::CONT,
];

#[derive(Clone, Copy)]
enum Recipient {
    Process(Pid),
    Group(Pid),
}

impl Recipient {
    /// With no signal, it only tests whether one could be sent.
    fn send(self, signal: Option<Signal>) -> Result<(), Errno> {
        match (self, signal) {
            (Self::Process(pid), Some(signal)) => process::kill_process(pid, signal),
            (Self::Process(pid), None) => process::test_kill_process(pid),
            (Self::Group(pid), Some(signal)) => process::kill_process_group(pid, signal),
            (Self::Group(pid), None) => process::test_kill_process_group(pid),
        }
    }

    /// A core file would hold its variables, and could land where the sender reads it.
    fn would_dump_core(self, signal: Signal) -> bool {
        let is_caught = || {
            let Self::Process(pid) = self else { return None };
            let status = fs::read_to_string(folder_of(pid).join("status")).ok()?;
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"))?;
            Some(u64::from_str_radix(caught.trim(), 16).ok()? & 1 << (signal.as_raw() - 1) != 0)
        };
        signal == Signal::QUIT && is_caught() != Some(true)
    }

    fn is_init(self) -> bool {
        let (Self::Process(pid) | Self::Group(pid)) = self;
        match fs::read(folder_of(pid).join("comm")) {
            Ok(name) => name.trim_ascii_end() == INIT_NAME.to_bytes(),
            // A group outlives its leader.
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        }
    }
}

pub struct SignalRelay(mpsc::Sender<(Recipient, Option<Signal>, mpsc::Sender<bool>)>);

impl SignalRelay {
    /// Call it before Landlock binds this thread.
    pub fn start() -> Result<Self> {
        let (relay, requests) = mpsc::channel();
        let this = Self(relay);
        super::spawn(move || {
            for (recipient, signal, reply) in requests {
                let _ = reply.send(Recipient::send(recipient, signal).is_ok());
            }
        })?;
        Ok(this)
    }

    /// The arguments are those of kill(2), and the calling thread is confined as the command is.
    /// `None` leaves the call to the kernel.
    pub fn pass_on(&self, pid: i32, number: i32) -> Option<()> {
        let recipient = match pid {
            1.. => Recipient::Process(Pid::from_raw(pid)?),
            -1 | 0 => return None,
            _ => Recipient::Group(Pid::from_raw(pid.checked_neg()?)?),
        };
        let signal = PASSED_ON.into_iter().find(|signal| signal.as_raw() == number);
        let signal = signal.filter(|signal| !recipient.would_dump_core(*signal));
        let is_anothers = recipient.send(None) == Err(Errno::PERM);
        if !is_anothers || signal.is_none() && number != 0 || recipient.is_init() {
            return None;
        }
        let (reply, sent) = mpsc::channel();
        self.0.send((recipient, signal, reply)).ok()?;
        sent.recv().ok()?.then_some(())
    }
}
