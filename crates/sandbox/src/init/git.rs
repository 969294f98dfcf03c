//! Letting git see the real skill folders, so that it never records what the view hides.
//!
//! The stand-in is mounted in git's place. It hands its arguments and streams to a server that has
//! the same mounts less the view's, and the same confinement. The socket tools come this way too.
//!
//! Index flags could hide the view's differences from git instead, but they block `checkout`. A
//! program with a git of its own built in still sees the view.

use std::{
    io::{self, Write},
    net::Shutdown,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process,
    sync::{Arc, Mutex},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, FdFlags, ioctl_fionread, retry_on_intr},
    mount::{UnmountFlags, mount_bind_recursive, unmount},
    process::{self as proc, DumpableBehavior, Pid, Signal},
};
use skillrein_core::{
    base::{Context, Result, sync::lock},
    model::RawPath,
};

use super::{confine::SignalScope, socket_tools};
use crate::{
    KIT, MASKS, shell_status,
    stand_in::{Answer, descriptor_in},
    sys::{self, InPidNamespace, Unshared},
    wire::Channel,
};

/// Its status for an error. `git grep` gives 1 when nothing matches.
const GIT_FAILED: u8 = 128;

/// Held while a process is started.
static STARTING: Mutex<()> = Mutex::new(());

/// A device and an inode.
type Identity = (u64, u64);

pub(super) enum Client {
    /// Its git sees the same masks over secret files. When the other end of `until` is shut, the
    /// server ends with all that it has started. It writes there before it starts anything.
    Command {
        until: UnixStream,
        inside: InPidNamespace,
        socket_tools: Option<socket_tools::Client>,
    },
    /// Its git sees the real ones, since it may keep snapshots of the workspace to restore later.
    Harness,
}

#[derive(Clone)]
struct Ready {
    stand_in: Option<Identity>,
    scope: SignalScope,
}

/// For a command the server prepares itself at its first client, since most run no git. Only the
/// parent keeps what is `ours`.
pub(super) fn fork_server<T, O>(
    unshared: &Unshared,
    socket: UnixListener,
    hidden: &[RawPath],
    (client, ours): (Client, O),
    confine: impl FnOnce() -> Result<T>,
) -> Result<(Pid, O)> {
    // It keeps our capabilities until then.
    proc::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("start git's server")?;
    let parent = proc::getpid();
    if let Some(pid) = sys::fork(unshared).doing("start git's server")? {
        return Ok((pid, ours));
    }
    drop(ours);
    let client = Arc::new(client);
    let serve = || -> Result<()> {
        sys::end_with(parent).doing("start git's server")?;
        // Out of reach of the keyboard's signals.
        proc::setsid().doing("start git's server")?;
        super::stdio::release()?;
        if !is_wanted(&socket, &client)? {
            return Ok(());
        }
        if let Client::Command { until, .. } = &*client {
            (&*until).write_all(b"!").doing("start git's server")?;
        }
        let stand_in = hidden.iter().find(|path| path.is_file()).and_then(|path| identity(path));
        let ready = unmount_view(hidden).and_then(|()| confine()).and_then(|_| match *client {
            Client::Command { .. } => SignalScope::new(),
            Client::Harness => Ok(SignalScope::default()),
        });
        let ready = ready.map(|scope| Ready { stand_in, scope }).map_err(|e| e.message);
        while is_wanted(&socket, &client)? {
            let (channel, ready) = (Channel(socket.accept().doing("accept")?.0), ready.clone());
            let client = Arc::clone(&client);
            super::spawn(move || drop(answer(&channel, &client, ready)))?;
        }
        if let (Client::Command { inside, socket_tools, .. }, Ok(_)) = (&*client, ready) {
            socket_tools.iter().for_each(socket_tools::Client::close);
            // No thread starts another process after this.
            let _no_more = lock(&STARTING);
            sys::kill_all(*inside);
            process::exit(0);
        }
        Ok(())
    };
    process::exit(serve().is_err().into())
}

/// Has a command's server end, by the other end of its `until`. False if it has started nothing,
/// and so never will: it looks at `until` once more after it has written.
pub(super) fn stop_server(ours: &UnixStream) -> bool {
    let unread = ours.shutdown(Shutdown::Write).and_then(|()| Ok(ioctl_fionread(ours)?));
    !matches!(unread, Ok(0))
}

/// Waits for a command's next call. False if the command is over.
fn is_wanted(socket: &UnixListener, client: &Client) -> Result<bool> {
    let Client::Command { until, .. } = client else { return Ok(true) };
    let mut both = [PollFd::new(socket, PollFlags::IN), PollFd::new(until, PollFlags::IN)];
    retry_on_intr(|| poll(&mut both, None)).doing("wait")?;
    Ok(both[1].revents().is_empty())
}

fn unmount_view(hidden: &[RawPath]) -> Result<()> {
    sys::unshare_mounts(false).doing("copy the mounts")?;
    hidden.iter().try_for_each(|path| match unmount(&**path, UnmountFlags::DETACH) {
        // Its folder was removed, and the mount went with it.
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        unmounted => unmounted.at("look behind", path),
    })
}

/// No process can remove or rename a mount point of its own namespace.
pub(super) fn keep_folders(uncovered: &[RawPath]) -> Result<()> {
    let mut folders = uncovered.iter().filter(|path| path.is_dir());
    folders.try_for_each(|path| mount_bind_recursive(&**path, &**path).at("keep", path))
}

fn answer(client: &Channel, kind: &Client, ready: Result<Ready, String>) -> io::Result<()> {
    let (_, mut job, mut streams) = client.receive_call()?;
    let named = streams.split_off(streams.len().min(3));
    let naming = job.command.iter_mut().filter(|word| descriptor_in(word.as_os_str()).is_some());
    for (word, fd) in naming.zip(&named) {
        rustix::io::fcntl_setfd(fd, FdFlags::empty())?;
        let start = descriptor_in(word.as_os_str()).map_or("", |(start, _)| start);
        *word = RawPath(format!("{start}{}", fd.as_raw_fd()).into());
    }
    let run = || {
        let Ready { stand_in, scope } = ready.map_err(io::Error::other)?;
        let streams: [OwnedFd; 3] =
            streams.try_into().map_err(|_| io::Error::other("no streams"))?;
        let name = job.command.get(1).cloned().ok_or(io::ErrorKind::InvalidInput)?;
        job.command.remove(1);
        if let Client::Command { socket_tools: Some(tools), .. } = kind
            && let Some(status) = tools.run(&job, &streams)?
        {
            return Ok(status);
        }
        // Running the stand-in again would never end.
        if stand_in.is_some()
            && job.command.first().and_then(|program| identity(program)) == stand_in
        {
            return Err(io::Error::other("git is still covered"));
        }
        // A harness's search tool may run this, and falls back to `grep`, which sees the masks.
        let searches = job.command.iter().any(|word| word.as_os_str() == "grep");
        if matches!(kind, Client::Harness) && searches && Path::new(KIT).join(MASKS).exists() {
            return Ok(GIT_FAILED);
        }
        let (mut command, [input, output, errors]) = (job.to_command(), streams);
        command.arg0(name.as_os_str()).process_group(0).stdin(input).stdout(output).stderr(errors);
        let starting = lock(&STARTING);
        let mut child = scope.apply_to(&mut command).spawn()?;
        drop((starting, command));
        let (pid, watched) = (Pid::from_child(&child), client.0.try_clone()?);
        let exit = proc::pidfd_open(pid, proc::PidfdFlags::empty())?;
        thread::Builder::new().spawn(move || {
            let mut both =
                [PollFd::new(&exit, PollFlags::IN), PollFd::new(&watched, PollFlags::IN)];
            // The client was interrupted, and git should be too.
            if retry_on_intr(|| poll(&mut both, None)).is_ok() && both[0].revents().is_empty() {
                let _ = proc::kill_process_group(pid, Signal::TERM);
            }
        })?;
        child.wait().map(shell_status)
    };
    let failed = |e: io::Error| {
        Answer::saying(1, [format!("skillrein: cannot run git behind the view of the skills: {e}")])
    };
    client.answer(&run().map_or_else(failed, |status| Answer::Exit(status, String::new())))
}

fn identity(path: &Path) -> Option<Identity> {
    rustix::fs::stat(path).map(|stat| (stat.st_dev, stat.st_ino)).ok()
}
