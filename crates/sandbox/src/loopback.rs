//! A sandbox's private loopback, reached from outside it.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    sync::Mutex,
};

use skillrein_core::base::{ports, sync::lock};

use super::wire::{Channel, SocketWanted};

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
        let loopback = Loopback { sockets: Mutex::new(Channel(sockets.into())), keeper };
        Ok(Self { loopback, http, names, forwards: fds.map(TcpListener::from).collect() })
    }
}

pub struct Loopback {
    sockets: Mutex<Channel>,
    keeper: u32,
}

impl Loopback {
    pub fn listening(&self) -> BTreeSet<u16> {
        ports::listening(&self.keeper.to_string())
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
