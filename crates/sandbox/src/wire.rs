//! What the supervisor and the processes in its namespaces say to each other.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use skillrein_core::{
    base::{nofollow::proc_path, text::escape},
    model::RawPath,
};

use super::{
    Job, Symptoms, TrackedMasks,
    stand_in::{Answer, Call, Role},
};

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
    /// Another command's overlay, which comes with the plan.
    Shared,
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
    /// Git may not remove the folders among those. That would take their mounts away for good.
    pub keeps_covered_folders: bool,
    /// The secret files that show placeholders.
    pub masks: Vec<RawPath>,
    pub tracked_masks: Vec<TrackedMasks>,
    pub removable_masks: Vec<RawPath>,
    /// For a closed command, the only files and folders of programs that it may start.
    pub programs: Option<Vec<RawPath>>,
    /// The folders that are mounts here and not on the host, since they lie beside or above one.
    pub pieces: Vec<RawPath>,
    /// In bytes, if the operator has set one.
    pub memory_limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with a session's user and network namespaces, and perhaps its PID and mount namespaces.
    Join {
        proxy: u16,
    },
    /// Before or after `Build`. Comes with the standard streams, unless they were inherited.
    Attach(Job),
    /// With a shared mount, it comes with that, and with the list for the paths that are written there.
    Build(Plan),
    Start,
    /// For the command's process group, as a terminal would send it.
    Signal(i32),
    /// Comes with a pipe, which is closed once every process has stopped.
    Freeze,
    Thaw,
    /// Ends every process, after which the command's end is reported as usual.
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the mount namespace, and the workspace and the root as the command sees them.
    Mounted,
    /// From a network's owner, it comes with the socket service's channel, the proxy's listener,
    /// and then a listener for each forward, or the namespaces to join.
    Ready {
        landlock_abi: u32,
        seccomp_listener: bool,
    },
    Failed(String),
    Stopped,
    /// From the parent of a command on the host.
    Started,
    /// The same, with the error's number.
    NotStarted(i32),
    /// Unless it `lingers`, every process is gone.
    Ended {
        status: u8,
        symptoms: Symptoms,
        lingers: bool,
    },
}

/// Asks for a TCP socket of the sandbox's network; answered with the descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub struct SocketWanted {
    pub ipv6: bool,
}

/// Comes with a mount namespace and the root of a mount in it. The answer is an error, if any.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum MountWanted {
    /// Answered with a detached mount of the same file system.
    Clone,
    /// Remounting drops the names that an overlay has looked up and that nothing is using.
    DropCachedNames,
}

#[derive(Debug)]
pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, fds)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (body, fds) = self.receive_bytes()?;
        Ok((serde_json::from_slice(&body)?, fds))
    }

    /// From a stand-in.
    pub fn receive_call(&self) -> io::Result<(Role, Job, Vec<OwnedFd>)> {
        let (body, fds) = self.receive_bytes()?;
        let call = Call::decode(&body).ok_or(io::ErrorKind::InvalidData)?;
        Ok((call.role, Job::new(call.words, call.environment, &call.cwd), fds))
    }

    pub fn answer(&self, answer: &Answer) -> io::Result<()> {
        self.send_bytes(&answer.encode(), &[])
    }

    fn send_bytes(&self, body: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let parts = [IoSlice::new(&length), IoSlice::new(body)];
        let sent =
            retry_on_intr(|| net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL))?;
        let rest = sent.checked_sub(length.len()).and_then(|sent| body.get(sent..));
        (&self.0).write_all(rest.ok_or(io::ErrorKind::WriteZero)?)
    }

    fn receive_bytes(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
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
        Ok((body, fds))
    }
}

impl Answer {
    /// A status, with skillrein's own lines for the end of standard error.
    pub fn saying(status: u8, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::Exit(
            status,
            lines.into_iter().map(|line| format!("{}\n", escape(line.as_ref()))).collect(),
        )
    }
}

/// Closing an inotify descriptor takes some 15 ms. This leaves it in the queue of a socket that only
/// that queue refers to, and the kernel collects both.
pub fn close_in_background(fd: OwnedFd) {
    if let Ok((sender, receiver)) = UnixStream::pair() {
        let _ = Channel(sender).send(&(), &[fd.as_fd(), receiver.as_fd()]);
        drop(fd);
    }
}

/// A socket's path may have only 107 bytes, so one in a deep folder is named through its folder.
pub fn listen_in(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let folder = File::open(folder)?;
    UnixListener::bind(format!("{}/{name}", proc_path(&folder)))
}
