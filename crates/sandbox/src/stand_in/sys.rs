//! The two things that the standard library cannot do for the stand-in. The layouts and numbers
//! are those of Linux on x86-64 and ARM64.

#![expect(unsafe_code, reason = "raw system calls, each argued where it is made")]

use std::{
    ffi::{c_int, c_void},
    io::{self, IoSlice, Write},
    os::{
        fd::{AsRawFd, BorrowedFd, IntoRawFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicI32, Ordering},
};

const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const MSG_DONTWAIT: c_int = 0x40;
const MSG_NOSIGNAL: c_int = 0x4000;
/// SIGINT, SIGQUIT and SIGWINCH. Any other signal ends us, and the command with us.
const RELAYED: [c_int; 3] = [2, 3, 28];
const MAX_DESCRIPTORS: usize = 64;

/// `struct msghdr`.
#[repr(C)]
struct Message<'a> {
    name: Option<&'a c_void>,
    name_length: u32,
    parts: &'a IoSlice<'a>,
    part_count: usize,
    control: &'a Rights,
    control_length: usize,
    flags: c_int,
}

/// `struct cmsghdr`, with its data.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    descriptors: [c_int; MAX_DESCRIPTORS],
}

unsafe extern "C" {
    fn sendmsg(socket: c_int, message: &Message<'_>, flags: c_int) -> isize;
    fn send(socket: c_int, bytes: &u8, length: usize, flags: c_int) -> isize;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
}

pub fn send_with(mut socket: &UnixStream, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    if fds.len() > MAX_DESCRIPTORS {
        return Err(io::Error::other("too many descriptors"));
    }
    let length = std::mem::offset_of!(Rights, descriptors) + fds.len() * size_of::<c_int>();
    let descriptors = std::array::from_fn(|i| fds.get(i).map_or(-1, AsRawFd::as_raw_fd));
    let message = Message {
        name: None,
        name_length: 0,
        parts: &IoSlice::new(bytes),
        part_count: 1,
        control: &Rights { length, level: SOL_SOCKET, kind: SCM_RIGHTS, descriptors },
        control_length: length.next_multiple_of(size_of::<usize>()),
        flags: 0,
    };
    // SAFETY: the kernel only reads, within the lengths given, and an `IoSlice` is an `iovec`.
    let sent = unsafe { sendmsg(socket.as_raw_fd(), &message, MSG_NOSIGNAL) };
    let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error())?;
    socket.write_all(bytes.get(sent..).unwrap_or_default())
}

/// From now on, the keyboard's signals are written to `socket`, which stays open for good.
pub fn relay_signals(socket: UnixStream) {
    static SOCKET: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn relay(number: c_int) {
        let socket = SOCKET.load(Ordering::Relaxed);
        // SAFETY: `send` may be called from a handler, and reads the one byte.
        unsafe { send(socket, &(number as u8), 1, MSG_DONTWAIT | MSG_NOSIGNAL) };
    }
    SOCKET.store(socket.into_raw_fd(), Ordering::Relaxed);
    for number in RELAYED {
        // SAFETY: the handler neither allocates nor locks.
        unsafe { signal(number, relay) };
    }
}
