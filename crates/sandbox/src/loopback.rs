//! A sandbox's private loopback, reached from outside it.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    sync::Mutex,
    time::{Duration, Instant},
};

use skillrein_core::base::{ports, sync::lock};

use super::wire::{Channel, SocketWanted};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// What a proxy needs to serve a private network.
pub struct Listeners {
    pub loopback: Loopback,
    /// Where the commands' proxy variables point.
    pub http: TcpListener,
    /// Where their resolvers ask.
    pub names: UdpSocket,
    /// One for each port of the host that is forwarded from the start.
    pub forwards: Vec<TcpListener>,
}

impl Listeners {
    /// `fds` came with `Reply::Ready` from the process `keeper`, which is inside.
    pub(crate) fn receive(fds: Vec<OwnedFd>, keeper: u32) -> io::Result<Self> {
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or(io::ErrorKind::UnexpectedEof);
        let (sockets, http, names) = (next()?, next()?.into(), next()?.into());
        let sockets = Mutex::new(Channel(sockets.into()));
        let loopback = Loopback { sockets, keeper, last_look: Mutex::default() };
        Ok(Self { loopback, http, names, forwards: fds.map(TcpListener::from).collect() })
    }
}

pub struct Loopback {
    sockets: Mutex<Channel>,
    keeper: u32,
    last_look: Mutex<Option<Look>>,
}

struct Look {
    at: Instant,
    sockets: [Option<u32>; 2],
    listening: BTreeSet<u16>,
}

impl Loopback {
    /// If one socket has just taken another's place, this may be up to `LOOK_EVERY` behind.
    pub fn listening(&self) -> BTreeSet<u16> {
        let (keeper, mut last) = (self.keeper.to_string(), lock(&self.last_look));
        let sockets = ports::sockets_in_use(&keeper);
        last.take_if(|last| last.sockets != sockets || last.at.elapsed() > LOOK_EVERY);
        let look = || Look { at: Instant::now(), sockets, listening: ports::listening(&keeper) };
        last.get_or_insert_with(look).listening.clone()
    }

    pub fn connect(&self, port: u16) -> Option<TcpStream> {
        let addresses: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        addresses.iter().find_map(|address| {
            let socket = self.socket(address.is_ipv6())?;
            rustix::io::retry_on_intr(|| rustix::net::connect(&socket, address)).ok()?;
            Some(socket.into())
        })
    }

    pub fn listen(&self, port: u16) -> Option<TcpListener> {
        let socket = self.socket(false)?;
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port))).ok()?;
        rustix::net::listen(&socket, 128).ok().map(|()| socket.into())
    }

    fn socket(&self, ipv6: bool) -> Option<OwnedFd> {
        let channel = lock(&self.sockets);
        channel.send(&SocketWanted { ipv6 }, &[]).ok()?;
        channel.receive::<()>().ok()?.1.pop()
    }
}
