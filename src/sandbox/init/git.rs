//! Letting git see the real skill folders, so that it never records what the view hides.
//!
//! This binary is mounted in git's place. It hands its arguments and streams to a server that has
//! the same mounts less the view's, and the same confinement.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process, thread,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, FdFlags, retry_on_intr},
    mount::{UnmountFlags, unmount},
    process::{self as proc, DumpableBehavior, Pid, Signal},
    stdio,
};

use crate::{
    base::{Context, Error, Result},
    model::RawPath,
    sandbox::{
        Environment,
        sys::{self, Unshared},
        wire::{Channel, Job, KIT, shell_status},
    },
};

pub(super) const SOCKET: &str = "git";
const FD: &str = "/dev/fd/";

/// The files to mount over: every `git` that a command is likely to find.
pub fn programs(environment: &Environment, workspace: &Path) -> Vec<PathBuf> {
    let folders =
        environment.paths("PATH").chain(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
    let mut found = Vec::from_iter(folders.filter_map(|dir| dir.join("git").canonicalize().ok()));
    found.retain(|it| it.is_file() && it.ends_with("git") && !it.starts_with(workspace));
    found.sort();
    found.dedup();
    found
}

/// What this binary does in git's place.
pub fn client(name: &OsString, arguments: &[OsString]) -> Result<u8> {
    let ask = || {
        let program = fs::read_link("/proc/self/exe")?.into_os_string();
        let job = Job::here([&program, name].into_iter().chain(arguments))?;
        let server = Channel(UnixStream::connect(Path::new(KIT).join(SOCKET))?);
        // As the shell's `<(…)` gives them.
        let named = job
            .command
            .iter()
            .filter_map(descriptor_in)
            .map(|(_, number)| File::open(format!("{FD}{number}")));
        let named = named.collect::<io::Result<Vec<_>>>()?;
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter();
        server.send(&job, &Vec::from_iter(streams.chain(named.iter().map(AsFd::as_fd))))?;
        server.receive::<Result<u8, String>>()?.0.map_err(io::Error::other)
    };
    ask().doing("run git behind the view of the skills")
}

/// For a word that ends in `/dev/fd/N`: what comes before, and the number.
fn descriptor_in(word: &RawPath) -> Option<(&str, u32)> {
    let (option, number) = word.to_str()?.split_once(FD)?;
    let number = number.parse().ok().filter(|number| *number > 2)?;
    (option.is_empty() || option.starts_with('-') && !option.contains(' '))
        .then_some((option, number))
}

/// The server prepares itself at its first client, since most commands run no git.
pub(super) fn fork_server<T>(
    unshared: &Unshared,
    socket: UnixListener,
    hidden: &[RawPath],
    confine: impl FnOnce() -> Result<T>,
) -> Result<Pid> {
    // It keeps our capabilities until then.
    proc::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("start git's server")?;
    if let Some(pid) = sys::fork(unshared).doing("start git's server")? {
        return Ok(pid);
    }
    let serve = || -> Result<Infallible> {
        proc::set_parent_process_death_signal(Some(Signal::KILL)).doing("start git's server")?;
        // Out of reach of the keyboard's signals.
        proc::setsid().doing("start git's server")?;
        super::stdio::release()?;
        retry_on_intr(|| poll(&mut [PollFd::new(&socket, PollFlags::IN)], None)).doing("wait")?;
        let ready = look_behind(hidden).and_then(|()| confine()).map(drop).map_err(|e| e.message);
        loop {
            let (client, ready) = (Channel(socket.accept().doing("accept")?.0), ready.clone());
            super::spawn(move || drop(answer(&client, ready)))?;
        }
    };
    let Err(Error { .. }) = serve();
    process::exit(1)
}

fn look_behind(hidden: &[RawPath]) -> Result<()> {
    sys::unshare_mounts(false).doing("copy the mounts")?;
    hidden.iter().try_for_each(|path| match unmount(&**path, UnmountFlags::DETACH) {
        // Its folder was removed, and the mount went with it.
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        unmounted => unmounted.at("look behind", path),
    })
}

fn answer(client: &Channel, ready: Result<(), String>) -> io::Result<()> {
    let (mut job, mut streams) = client.receive::<Job>()?;
    let named = streams.split_off(streams.len().min(3));
    for (word, fd) in job.command.iter_mut().filter(|it| descriptor_in(it).is_some()).zip(&named) {
        rustix::io::fcntl_setfd(fd, FdFlags::empty())?;
        let option = descriptor_in(word).map_or("", |(option, _)| option);
        *word = RawPath(format!("{option}{FD}{}", fd.as_raw_fd()).into());
    }
    let run = || {
        ready.map_err(io::Error::other)?;
        let [input, output, errors]: [OwnedFd; 3] =
            streams.try_into().map_err(|_| io::Error::other("no streams"))?;
        let name = job.command.get(1).cloned().ok_or(io::ErrorKind::InvalidInput)?;
        job.command.remove(1);
        if job.command.first().is_some_and(|program| is_this_binary(program)) {
            return Err(io::Error::other("git is still covered"));
        }
        let mut command = job.to_command();
        command.arg0(name.as_os_str()).process_group(0).stdin(input).stdout(output).stderr(errors);
        let mut child = command.spawn()?;
        drop(command);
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
    client.send(&run().map_err(|e: io::Error| e.to_string()), &[])
}

/// Running ourselves again would never end.
fn is_this_binary(program: &Path) -> bool {
    let identity = |path: &Path| rustix::fs::stat(path).map(|it| (it.st_dev, it.st_ino)).ok();
    identity(program) == identity(Path::new("/proc/self/exe"))
}
