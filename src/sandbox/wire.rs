//! What the supervisor and the sandbox's PID 1 say to each other.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::model::RawPath;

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
    pub cwd: RawPath,
    /// Loopback ports to listen on for the supervisor, besides the proxy's.
    pub forwards: Vec<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Build(Plan),
    Start,
    /// For the command's process group, as a terminal would send it.
    Signal(i32),
    Freeze,
    Thaw,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the socket service's channel, the proxy's listener, and one for each forward.
    Ready {
        landlock_abi: u32,
        seccomp_listener: bool,
    },
    Failed(String),
    /// Every process is gone. `complaints` is the end of what they wrote to standard error.
    Ended {
        status: u8,
        complaints: String,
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
        retry_on_intr(|| {
            net::sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&body)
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
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }
}
