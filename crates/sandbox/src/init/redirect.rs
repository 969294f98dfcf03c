//! Bringing the connections of a client that knows no proxy to the proxy. The private network has no
//! route, so a connection that is not brought there fails.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::{OwnedFd, RawFd},
    path::Path,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, SendFlags, SocketType, sockopt},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

/// The proxy's backlog may be full.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// Does a `connect` for the thread whose folder in /proc is `thread`: its socket is connected to the
/// proxy's port instead, and first says where it was bound for. `None` leaves the call to the kernel.
pub fn connect(thread: &Path, descriptor: RawFd, address: &[u8], proxy: u16) -> Option<()> {
    let wanted = parse(address)?;
    let ip = wanted.ip().to_canonical();
    if ip.is_loopback() || ip.is_unspecified() {
        return None;
    }
    let socket = borrow(thread, descriptor)?;
    (sockopt::socket_type(&socket).ok()? == SocketType::STREAM).then_some(())?;
    let ours = match wanted {
        SocketAddr::V4(_) => IpAddr::V4(Ipv4Addr::LOCALHOST),
        SocketAddr::V6(_) => {
            let _ = sockopt::set_ipv6_v6only(&socket, false);
            IpAddr::V6(Ipv4Addr::LOCALHOST.to_ipv6_mapped())
        }
    };
    match net::connect(&socket, &SocketAddr::new(ours, proxy)) {
        Err(Errno::INPROGRESS) => {
            poll(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(&PATIENCE)).ok()?;
        }
        connected => connected.ok()?,
    }
    let request = format!("DIRECT {} HTTP/1.1\r\n\r\n", SocketAddr::new(ip, wanted.port()));
    net::send(&socket, request.as_bytes(), SendFlags::NOSIGNAL).ok().map(drop)
}

/// A `sockaddr_in` or a `sockaddr_in6`.
fn parse(address: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = address.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

fn borrow(thread: &Path, descriptor: RawFd) -> Option<OwnedFd> {
    let status = fs::read_to_string(thread.join("status")).ok()?;
    let process =
        status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?;
    let process = pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty()).ok()?;
    pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()
}
