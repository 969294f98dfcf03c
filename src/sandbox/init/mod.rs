//! The inside of the sandbox: PID 1 builds the root, gives up its powers, runs the command, and
//! reports when no process is left.

mod confine;
mod filter;
mod notify;
mod rebuild;
mod root;
mod stdio;

use std::{
    ffi::OsString,
    fs, io,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Command},
    sync::{Arc, mpsc},
    thread,
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{AddressFamily, SocketFlags, SocketType},
    process::{self as proc, Pid, Signal, WaitOptions},
};

use super::{
    environment::proxy_variables,
    sys,
    wire::{Channel, Order, Plan, Reply, SocketWanted},
};
use crate::base::{Context, Error, Result, text::note};

/// The first argument that makes this binary the sandbox's first process.
pub const ARGUMENT: &str = "--sandbox-init";

/// Everything is reported over the channel; the exit status means nothing.
pub fn main(command: &[OsString]) -> Result<()> {
    let channel = sys::take_channel().doing("find the supervisor")?;
    let channel = Arc::new(Channel(channel.into()));
    let outcome = enter_namespaces()
        .and_then(|is_init| if is_init { run(&channel, command) } else { Ok(()) });
    if let Err(error) = outcome {
        channel.send(&Reply::Failed(error.message), &[]).doing("reach the supervisor")?;
    }
    Ok(())
}

/// Returns true in PID 1, and false in its parent once PID 1 has gone.
fn enter_namespaces() -> Result<bool> {
    let (uid, gid) = (proc::geteuid().as_raw(), proc::getegid().as_raw());
    let unshared = sys::unshare().doing("create a user namespace")?;
    for (file, text) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), text).doing("map the user into the namespace")?;
    }
    let Some(init) = sys::fork(unshared).doing("start the sandbox")? else {
        // The supervisor ends the sandbox by killing our parent, or by closing the channel.
        proc::set_parent_process_death_signal(Some(Signal::KILL)).doing("start the sandbox")?;
        return Ok(true);
    };
    retry_on_intr(|| proc::waitpid(Some(init), WaitOptions::empty()))
        .doing("wait for the sandbox")?;
    Ok(false)
}

fn run(channel: &Arc<Channel>, command: &[OsString]) -> Result<()> {
    let Ok((Order::Build(plan), _)) = channel.receive() else { return Ok(()) };
    let listeners = listen(&plan)?;
    let proxy =
        listeners.first().map(TcpListener::local_addr).transpose().doing("start the proxy")?;
    let stdin = stdio::seal()?;
    root::build(&plan)?;
    let landlock_abi = confine::confine(&plan)?;

    // A seccomp filter binds only the thread that installs it and what that thread starts, so
    // the threads that serve the command come first.
    let (theirs, ours) = UnixStream::pair().doing("make a socket")?;
    spawn(move || serve_sockets(&Channel(ours)))?;
    let (give_listener, listener) = mpsc::channel::<OwnedFd>();
    let watcher = Arc::new(notify::Watcher::default());
    let served = Arc::clone(&watcher);
    spawn(move || listener.iter().for_each(|listener| served.serve(listener.as_fd())))?;
    let listener = filter::install()?;
    let ready = Reply::Ready { landlock_abi, seccomp_listener: listener.is_some() };
    listener.into_iter().for_each(|listener| drop(give_listener.send(listener)));

    let fds = Vec::from_iter([theirs.as_fd()].into_iter().chain(listeners.iter().map(AsFd::as_fd)));
    channel.send(&ready, &fds).doing("reach the supervisor")?;
    drop((theirs, listeners));
    let Ok((Order::Start, _)) = channel.receive() else { return Ok(()) };

    let (program, arguments) = command.split_first().ok_or_else(|| Error::input("no command"))?;
    let mut child = Command::new(program);
    child.args(arguments).envs(proxy.into_iter().flat_map(proxy_variables)).process_group(0);
    let status = match child.spawn() {
        Ok(child) => {
            let (pid, channel) = (Pid::from_child(&child), Arc::clone(channel));
            spawn(move || obey(&channel, pid))?;
            wait_for(pid).doing("wait for the command")?
        }
        Err(e) => {
            note!("skillrein: cannot run {}: {e}", program.display());
            if e.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
    };
    stdin.iter().for_each(stdio::SealedInput::share_offset);
    let ended = Reply::Ended { status, complaints: watcher.finish() };
    channel.send(&ended, &[]).doing("reach the supervisor")
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(work).map(drop).doing("start a thread")
}

/// The proxy's listener, then one for each forwarded port.
fn listen(plan: &Plan) -> Result<Vec<TcpListener>> {
    socket(false).and_then(|socket| sys::loopback_up(socket.as_fd())).doing("bring up loopback")?;
    // The proxy takes any free port, so it binds last.
    let bind = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port));
    let all: io::Result<Vec<_>> = plan.forwards.iter().chain([&0]).map(bind).collect();
    let mut all = all.doing("listen in the sandbox")?;
    all.rotate_right(1);
    Ok(all)
}

fn socket(ipv6: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

/// A socket keeps the network that it was made in, so the supervisor can connect inside with it.
fn serve_sockets(channel: &Channel) {
    while let Ok((SocketWanted { ipv6 }, _)) = channel.receive() {
        let socket = socket(ipv6).ok();
        let _ = channel.send(&(), socket.as_ref().map(AsFd::as_fd).as_slice());
    }
}

fn obey(channel: &Channel, command: Pid) {
    loop {
        match channel.receive() {
            Ok((Order::Signal(number), _)) => {
                if let Some(signal) = Signal::from_named_raw(number) {
                    let _ = proc::kill_process_group(command, signal)
                        .or_else(|_| proc::kill_process(command, signal));
                }
            }
            Ok((Order::Freeze, _)) => sys::signal_all(libc::SIGSTOP),
            Ok((Order::Thaw, _)) => sys::signal_all(libc::SIGCONT),
            // The supervisor is gone. When PID 1 exits, the kernel ends everything else.
            _ => process::exit(1),
        }
    }
}

/// Reaps until the command has ended, then ends whatever it left behind: a survivor could write
/// to a staged file after it was judged.
fn wait_for(command: Pid) -> io::Result<u8> {
    // __WALL, because a process can be made with any exit signal or none.
    let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let mut outcome = None;
    loop {
        if outcome.is_some() {
            sys::signal_all(libc::SIGKILL);
        }
        match proc::wait(any_child) {
            Ok(Some((pid, status))) if pid == command => {
                outcome = status.exit_status().or(status.terminating_signal().map(|n| 128 + n));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(e) => {
                return outcome.filter(|_| e == Errno::CHILD).map(|n| n as u8).ok_or(e.into());
            }
        }
    }
}
