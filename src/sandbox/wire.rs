//! What the supervisor and the processes in its namespaces say to each other.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::{
            net::{UnixListener, UnixStream},
            process::ExitStatusExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::sys;
use crate::{gate::Grant, model::RawPath};

/// Where a whole session's own programs and sockets are, for the harness and for commands.
pub const KIT: &str = "/tmp/.skillrein";
/// Far more than any command line with its environment.
const MAX_MESSAGE: usize = 32 << 20;
/// The most host ports that a session can have forwarded.
pub const MAX_FORWARDS: usize = 64;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FORWARDS + 2));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mount {
    /// An empty folder that only later mounts can add to.
    Empty,
    /// A folder that cannot be entered. Git would take an empty one for a deletion.
    Shut,
    Link {
        target: RawPath,
    },
    Bind {
        from: RawPath,
        writable: bool,
    },
    /// A read-only overlay. Unlike a bind, it shows sockets and FIFOs without connecting them.
    Sealed {
        from: RawPath,
    },
    Overlay {
        lower: RawPath,
        upper: RawPath,
        work: RawPath,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// An empty folder to assemble the new root on.
    pub root: RawPath,
    /// Parents first.
    pub mounts: Vec<(RawPath, Mount)>,
    /// Loopback ports to listen on for the supervisor, besides the proxy's.
    pub forwards: Vec<u16>,
    pub workspace: RawPath,
    /// Mounts that git is to see behind.
    pub not_for_git: Vec<RawPath>,
}

/// A command, with everything but its streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<RawPath>,
    pub environment: Vec<(RawPath, RawPath)>,
    pub cwd: RawPath,
}

impl Job {
    pub fn new(
        command: impl IntoIterator<Item = impl Into<OsString>>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        cwd: &Path,
    ) -> Self {
        let raw = |text: OsString| RawPath(PathBuf::from(text));
        Self {
            command: command.into_iter().map(|word| raw(word.into())).collect(),
            environment: environment.into_iter().map(|(k, v)| (raw(k), raw(v))).collect(),
            cwd: cwd.into(),
        }
    }

    /// With this process's environment and folder.
    pub fn here(command: impl IntoIterator<Item = impl Into<OsString>>) -> io::Result<Self> {
        Ok(Self::new(command, env::vars_os(), &env::current_dir()?))
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.environment.iter().map(|(k, v)| (k.as_os_str().into(), v.as_os_str().into()))
    }

    /// With no terminal to read a password from, or to draw on.
    pub fn spawn_unconfined(&self, _: &Grant, streams: [OwnedFd; 3]) -> io::Result<Child> {
        let ([input, output, errors], mut command) = (streams, self.to_command());
        sys::in_own_session(command.stdin(input).stdout(output).stderr(errors));
        command.spawn()
    }

    pub(super) fn to_command(&self) -> Command {
        let mut words = self.command.iter().map(|word| word.as_os_str());
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(self.variables()).current_dir(&self.cwd);
        command
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with a session's user and network namespaces.
    Join {
        proxy: u16,
    },
    /// Before or after `Build`. Comes with the standard streams, unless they were inherited.
    Attach(Job),
    Build(Plan),
    Start,
    /// For the command's process group, as a terminal would send it.
    Signal(i32),
    Freeze,
    Thaw,
    /// Ends every process, after which the command's end is reported as usual.
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the workspace as the command sees it.
    Mounted,
    /// From a network's owner, it comes with the socket service's channel, the proxy's listener,
    /// and then a listener for each forward, or the namespaces to join.
    Ready {
        landlock_abi: u32,
        seccomp_listener: bool,
    },
    Failed(String),
    Stopped,
    /// `complaints` is the end of standard error. Unless it `lingers`, every process is gone.
    Ended {
        status: u8,
        complaints: String,
        lingers: bool,
    },
}

/// Asks for a TCP socket of the sandbox's network; answered with the descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub struct SocketWanted {
    pub ipv6: bool,
}

#[derive(Debug)]
pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let parts = [IoSlice::new(&length), IoSlice::new(&body)];
        let sent =
            retry_on_intr(|| net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL))?;
        let rest = sent.checked_sub(length.len()).and_then(|sent| body.get(sent..));
        (&self.0).write_all(rest.ok_or(io::ErrorKind::WriteZero)?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); FD_SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
        let got = retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        })?;
        if got.bytes < length.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let length = u32::from_ne_bytes(length) as usize;
        if length > MAX_MESSAGE {
            return Err(io::Error::other("the message is over the limit of 32 MiB"));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }
}

/// A socket's path may have only 107 bytes, so one in a deep folder is named through its folder.
pub fn listen_in(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let folder = File::open(folder)?;
    UnixListener::bind(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

/// A process's status as a shell reports it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(1) as u8
}
