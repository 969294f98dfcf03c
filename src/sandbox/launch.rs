//! The supervisor's handle on a sandbox: started, then built, then running.

use std::{
    ffi::OsString,
    io,
    net::TcpListener,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command},
    sync::{Arc, mpsc::Sender},
    thread,
};

use super::{
    Environment, init,
    ports::{self, Inside},
    proxy::Proxy,
    sys,
    wire::{Channel, Order, Plan, Reply},
};
use crate::{
    base::{Context, Error, Result},
    gate::Grant,
    model::Endpoint,
};

/// How the command ended. By then none of its processes is left.
#[derive(Clone, Debug)]
pub struct Ending {
    pub status: u8,
    /// The last of what it wrote to standard error.
    pub complaints: String,
}

/// What a running sandbox needs from the thread that holds the gate and the log.
#[derive(Debug)]
pub enum Report {
    /// The command wants a connection. The answer is a grant, or the reason for refusing.
    Wants(Endpoint, Sender<Result<Grant, String>>),
    /// What became of a granted connection.
    Dialled(Grant, io::Result<()>),
    /// A server inside can now be reached on this port of the host's loopback.
    Published(u16),
    Signal(i32),
    Ended(Result<Ending>),
}

/// New namespaces with nothing in them yet. Dropping it ends everything inside.
pub struct Sandbox {
    /// The parent of PID 1.
    keeper: Child,
    channel: Arc<Channel>,
}

impl Sandbox {
    /// Returns at once: the kernel makes the namespaces while the caller prepares the view.
    pub fn spawn(command: &[OsString], environment: &Environment) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().doing("make a socket")?;
        let mut keeper = Command::new("/proc/self/exe");
        keeper
            .arg0("skillrein")
            .arg(init::ARGUMENT)
            .args(command)
            .env_clear()
            .envs(environment.kept());
        sys::hand_over(&mut keeper, theirs.into());
        Ok(Self {
            keeper: keeper.spawn().doing("start the sandbox")?,
            channel: Arc::new(Channel(ours)),
        })
    }

    pub(super) fn build(self, plan: Plan) -> Result<Built> {
        let forwards = plan.forwards.clone();
        // If this fails, PID 1 has already said why.
        let _ = self.channel.send(&Order::Build(plan), &[]);
        match self.channel.receive().doing("build the sandbox")? {
            (Reply::Ready { landlock_abi, seccomp_listener }, fds) => {
                Ok(Built { sandbox: self, landlock_abi, seccomp_listener, fds, forwards })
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

fn unexpected(reply: Reply) -> Error {
    match reply {
        Reply::Failed(message) => Error::runtime(message),
        other => Error::runtime(format!("the sandbox answered out of turn: {other:?}")),
    }
}

/// Mounted and confined, and waiting for leave to start the command.
pub struct Built {
    sandbox: Sandbox,
    pub landlock_abi: u32,
    pub seccomp_listener: bool,
    fds: Vec<OwnedFd>,
    forwards: Vec<u16>,
}

impl Built {
    /// With `publish`, servers that the command starts are opened to the host's loopback.
    pub fn start(self, _: &Grant, reports: &Sender<Report>, publish: bool) -> Result<Running> {
        let Self { sandbox, fds, forwards, .. } = self;
        let mut fds = fds.into_iter();
        let (sockets, listener) = fds
            .next()
            .zip(fds.next())
            .ok_or_else(|| Error::runtime("the sandbox sent no sockets"))?;
        let (inside, listener) =
            (Arc::new(Inside::new(Channel(sockets.into()))), TcpListener::from(listener));
        let start = || {
            if publish {
                let ours =
                    forwards.iter().copied().chain([listener.local_addr()?.port()]).collect();
                ports::publish(sandbox.keeper.id(), ours, Arc::clone(&inside), reports.clone())?;
            }
            let proxy = Proxy::new(inside, reports.clone());
            proxy.serve_http(listener)?;
            fds.try_for_each(|listener| proxy.serve_forward(listener.into()))?;

            let (channel, reports) = (Arc::clone(&sandbox.channel), reports.clone());
            thread::Builder::new().spawn(move || {
                let ended =
                    channel.receive().doing("hear from the sandbox").and_then(|(reply, _)| {
                        match reply {
                            Reply::Ended { status, complaints } => {
                                Ok(Ending { status, complaints })
                            }
                            other => Err(unexpected(other)),
                        }
                    });
                let _ = reports.send(Report::Ended(ended));
            })?;
            sandbox.channel.send(&Order::Start, &[])
        };
        start().doing("start the command")?;
        Ok(Running(sandbox))
    }
}

/// Orders to a command that has just ended are lost, which does no harm.
pub struct Running(Sandbox);

impl Running {
    pub fn signal(&self, signal: i32) {
        let _ = self.0.channel.send(&Order::Signal(signal), &[]);
    }

    /// Stops every process for the duration, so that none reads or draws on the terminal.
    pub fn frozen<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let _ = self.0.channel.send(&Order::Freeze, &[]);
        let outcome = meanwhile();
        let _ = self.0.channel.send(&Order::Thaw, &[]);
        outcome
    }
}
