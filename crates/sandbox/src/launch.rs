//! The supervisor's handle on a sandbox: started, mounted, ready, then running.

use std::{
    io, iter,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::Pid,
};
use serde::{Deserialize, Serialize};
use skillrein_core::{
    audit::Log,
    base::{Context, Error, Result},
    gate::{Grant, Host, OpenRequest, Spawn},
    model::RawPath,
};

use super::{
    Job, Listeners,
    init::{self, Part, descendants},
    sys,
    wire::{Channel, Order, Plan, Reply},
};

#[derive(Clone, Debug)]
pub enum Ending {
    /// None of the command's processes is left.
    Gone { status: u8, symptoms: Symptoms },
    /// It has ended, but left processes running. `Gone` follows when those end.
    Lingers { status: u8, symptoms: Symptoms },
    /// A harness, or a command on a terminal, has stopped itself, as on Ctrl-Z.
    Stopped,
}

/// What may tell which grant a command lacked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Symptoms {
    /// The end of its standard error.
    pub complaints: String,
    /// The masked files that it opened.
    pub opened_masks: Vec<RawPath>,
    pub attempts: Vec<(Attempt, RawPath)>,
}

/// What a closed command tried in vain to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attempt {
    Find,
    Start,
    Write,
}

/// New namespaces with nothing in them yet. Dropping it ends everything inside.
pub struct Sandbox {
    /// The parent of PID 1.
    keeper: Child,
    pub(super) channel: Arc<Channel>,
}

impl Sandbox {
    /// For one command on our own streams, with a network of its own. Returns at once: the kernel
    /// makes the namespaces while the caller prepares the view.
    pub fn alone() -> Result<Self> {
        Self::spawn(Part::Alone, true)
    }

    pub(super) fn spawn(part: Part, own_session: bool) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().doing("make a socket")?;
        let mut keeper = Command::new("/proc/self/exe");
        keeper.arg0("skillrein").args([init::ARGUMENT, part.name()]).env_clear();
        let theirs = OwnedFd::from(theirs);
        if part.is_detached() {
            // With nothing to run between fork and exec, our memory is not copied, and its pages
            // do not each fault at their next write.
            keeper.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        } else {
            if own_session {
                sys::in_own_session(&mut keeper);
            }
            sys::hand_over(&mut keeper, theirs);
        }
        Ok(Self {
            keeper: keeper.spawn().doing("start the sandbox")?,
            channel: Arc::new(Channel(ours)),
        })
    }

    /// For a part that ends by itself, perhaps after us.
    pub(super) fn leave(self) {
        std::mem::forget(self);
    }

    pub(super) fn pid(&self) -> u32 {
        self.keeper.id()
    }

    /// Gives the command and its streams. A terminal, or a file as input, must be given before
    /// the sandbox is mounted.
    pub fn attach(&self, job: &Job, streams: &[OwnedFd]) {
        let streams = Vec::from_iter(streams.iter().map(AsFd::as_fd));
        // If this fails, PID 1 has already said why.
        let _ = self.channel.send(&Order::Attach(job.clone()), &streams);
    }

    pub(super) fn build(self, plan: Plan, fds: &[BorrowedFd<'_>]) -> Result<Mounted> {
        let _ = self.channel.send(&Order::Build(plan), fds);
        match self.channel.receive().doing("build the sandbox")? {
            (Reply::Mounted, fds) => {
                let Ok([namespace, workspace, root]) = <[_; 3]>::try_from(fds) else {
                    return Err(Error::runtime("the sandbox did not hand over its mounts"));
                };
                let root = SandboxRoot {
                    folder: root,
                    namespace: namespace.try_clone().doing("build the sandbox")?,
                };
                let workspace = Some(WorkspaceMount { namespace, root: workspace });
                Ok(Mounted {
                    sandbox: self,
                    workspace,
                    root,
                    confinement: None,
                    network: Vec::new(),
                })
            }
            (other, _) => Err(unexpected(other)),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.keeper.kill();
        let _ = self.keeper.wait();
    }
}

pub(super) fn unexpected(reply: Reply) -> Error {
    match reply {
        Reply::Failed(message) => Error::runtime(message),
        other => Error::runtime(format!("the sandbox answered out of turn: {other:?}")),
    }
}

pub struct Mounted {
    pub sandbox: Sandbox,
    pub workspace: Option<WorkspaceMount>,
    root: SandboxRoot,
    confinement: Option<Confinement>,
    /// What `Listeners` takes, if it has a network of its own.
    network: Vec<OwnedFd>,
}

/// The files as a command sees them.
pub struct SandboxRoot {
    pub folder: OwnedFd,
    pub namespace: OwnedFd,
}

/// What the kernel really enforces.
#[derive(Clone, Copy, Debug)]
pub struct Confinement {
    pub landlock_abi: u32,
    pub seccomp_listener: bool,
}

/// The workspace as a command sees it. While this is held, all of that sandbox stays mounted.
pub struct WorkspaceMount {
    pub(super) namespace: OwnedFd,
    pub(super) root: OwnedFd,
}

impl Mounted {
    /// Waits for the attached command to be confined.
    pub fn confinement(&mut self) -> Result<Confinement> {
        if let Some(known) = self.confinement {
            return Ok(known);
        }
        match self.sandbox.channel.receive().doing("build the sandbox")? {
            (Reply::Ready { landlock_abi, seccomp_listener }, fds) => {
                self.network = fds;
                Ok(*self.confinement.insert(Confinement { landlock_abi, seccomp_listener }))
            }
            (other, _) => Err(unexpected(other)),
        }
    }

    /// Of a sandbox that is `alone`.
    pub fn listeners(&mut self) -> Result<Listeners> {
        self.confinement()?;
        Listeners::receive(std::mem::take(&mut self.network), self.sandbox.pid())
            .doing("start the proxy")
    }

    /// Starts the command once it is confined, and logs whether that worked. `just_before` is given
    /// the sandbox's root.
    pub fn start(
        mut self,
        grant: Grant<Spawn>,
        log: &mut Log,
        just_before: impl FnOnce(&SandboxRoot),
    ) -> Result<(Running, Confinement)> {
        let (Spawn, request) = grant.redeem();
        let started = self.confinement().and_then(|confinement| {
            just_before(&self.root);
            self.sandbox.channel.send(&Order::Start, &[]).doing("start the command")?;
            Ok(confinement)
        });
        match started {
            Ok(confinement) => {
                // PID 1 may have been woken on this processor.
                thread::yield_now();
                request.executed(log, None)?;
                Ok((Running(self.sandbox), confinement))
            }
            Err(error) => request.failed(log, &error.message).and(Err(error)),
        }
    }
}

/// Orders to a command that has just ended are lost, which does no harm.
pub struct Running(pub(super) Sandbox);

impl Running {
    /// Starts the granted command on the host, with our own environment. Given `streams`, it has no
    /// terminal to read a password from or to draw on; otherwise it shares ours.
    pub fn on_host(
        grant: Grant<Host>,
        streams: Option<[OwnedFd; 3]>,
    ) -> (OpenRequest, io::Result<Self>) {
        let (Host { words, cwd }, request) = grant.redeem();
        let start = || {
            let keeper = Sandbox::spawn(Part::Host, streams.is_some()).map_err(io::Error::other)?;
            keeper.attach(
                &Job::new(words, std::env::vars_os(), &cwd),
                streams.as_ref().map_or(&[], |streams| streams),
            );
            match keeper.channel.receive()?.0 {
                Reply::Started => Ok(Self(keeper)),
                Reply::NotStarted(errno) => Err(io::Error::from_raw_os_error(errno)),
                other => Err(io::Error::other(unexpected(other))),
            }
        };
        (request, start())
    }

    /// Calls `report`, on another thread, until the command is gone or lost.
    pub fn watch(&self, report: impl Fn(Result<Ending>) + Send + 'static) -> Result<()> {
        let channel = Arc::clone(&self.0.channel);
        let next = move || match channel.receive().doing("hear from the sandbox")?.0 {
            Reply::Ended { status, symptoms, lingers: false } => {
                Ok(Ending::Gone { status, symptoms })
            }
            Reply::Ended { status, symptoms, .. } => Ok(Ending::Lingers { status, symptoms }),
            Reply::Stopped => Ok(Ending::Stopped),
            other => Err(unexpected(other)),
        };
        let watch = move || {
            loop {
                let ending = next();
                let is_last = matches!(ending, Err(_) | Ok(Ending::Gone { .. }));
                report(ending);
                if is_last {
                    return;
                }
            }
        };
        thread::Builder::new().spawn(watch).map(drop).doing("start a thread")
    }

    /// Whether this process is one of the command's.
    pub fn includes(&self, process: Pid) -> bool {
        let parent = |pid: &Pid| descendants::state(&descendants::folder_of(*pid))?.1;
        iter::successors(Some(process), parent).any(|pid| pid == Pid::from_child(&self.0.keeper))
    }

    pub fn signal(&self, signal: i32) {
        let _ = self.0.channel.send(&Order::Signal(signal), &[]);
    }

    /// Hangs up, which ends whatever still runs, and waits for it and the mounts to be gone.
    pub fn finish(&mut self) {
        let _ = self.0.channel.0.shutdown(std::net::Shutdown::Both);
        let _ = self.0.keeper.wait();
    }

    pub fn kill(&self) {
        let _ = self.0.channel.send(&Order::Kill, &[]);
    }

    /// Stops every process for the duration, so that none reads or draws on the terminal.
    pub fn frozen<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let _frozen = Frozen::new([self]);
        meanwhile()
    }
}

/// Commands whose processes are stopped until this is dropped. A hostile one can get free, so
/// nothing but the order of its own writes may depend on this.
#[must_use]
pub struct Frozen(Vec<Arc<Channel>>);

impl Frozen {
    pub fn new<'a>(commands: impl IntoIterator<Item = &'a Running>) -> Self {
        const PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
        let channels =
            Vec::from_iter(commands.into_iter().map(|running| Arc::clone(&running.0.channel)));
        let (stopped, held) = io::pipe().ok().unzip();
        for channel in &channels {
            let _ = channel.send(&Order::Freeze, held.as_ref().map(AsFd::as_fd).as_slice());
        }
        drop(held);
        if let Some(stopped) = stopped {
            let _ = rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(&stopped, PollFlags::IN)], Some(&PATIENCE))
            });
        }
        Self(channels)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for channel in &self.0 {
            let _ = channel.send(&Order::Thaw, &[]);
        }
    }
}
