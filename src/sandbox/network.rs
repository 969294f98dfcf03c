//! The supervisor's side of a private network: the proxy, forwarded ports and published ones.

use std::{
    collections::BTreeSet,
    io,
    net::TcpListener,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError, mpsc::Sender},
};

use super::{
    Report, Sandbox, WorkspaceMount,
    init::Part,
    launch::unexpected,
    ports::{self, Inside},
    proxy::Proxy,
    wire::{Channel, MAX_FORWARDS, MountWanted, Order, Reply},
};
use crate::base::{Context, Error, Result};

pub(super) struct Doors {
    inside: Arc<Inside>,
    proxy: Proxy,
    proxy_port: u16,
    /// The ports inside that we listen on ourselves.
    ours: Arc<Mutex<BTreeSet<u16>>>,
}

impl Doors {
    /// `fds` came with `Reply::Ready`. With a process inside to `publish` from, servers that
    /// commands start are opened to the host's loopback.
    pub fn open(
        fds: Vec<OwnedFd>,
        reports: &Sender<Report>,
        publish: Option<u32>,
    ) -> io::Result<Self> {
        let mut fds = fds.into_iter();
        let (sockets, listener) = fds.next().zip(fds.next()).ok_or(io::ErrorKind::UnexpectedEof)?;
        let (inside, listener) =
            (Arc::new(Inside::new(Channel(sockets.into()))), TcpListener::from(listener));
        let (proxy, proxy_port) =
            (Proxy::new(Arc::clone(&inside), reports.clone()), listener.local_addr()?.port());
        let doors =
            Self { inside, proxy, proxy_port, ours: Arc::new(Mutex::new([proxy_port].into())) };
        doors.proxy.serve_http(listener)?;
        for listener in fds.map(TcpListener::from) {
            doors.claim(listener.local_addr()?.port());
            doors.proxy.serve_forward(listener)?;
        }
        if let Some(pid) = publish {
            ports::publish(
                pid,
                Arc::clone(&doors.ours),
                Arc::clone(&doors.inside),
                reports.clone(),
            )?;
        }
        Ok(doors)
    }

    fn claim(&self, port: u16) -> bool {
        let mut ours = self.ours.lock().unwrap_or_else(PoisonError::into_inner);
        ours.len() <= MAX_FORWARDS && ours.insert(port)
    }
}

/// One loopback and one proxy for all the commands of a session.
pub struct Network {
    keeper: Sandbox,
    namespaces: Vec<OwnedFd>,
    doors: Doors,
}

impl Network {
    pub fn open(reports: &Sender<Report>, publish: bool) -> Result<Self> {
        Self::make(reports, publish).map_err(|error| {
            let message = format!("the sandbox cannot be built: {}", error.message);
            Error::runtime(message).help("`skillrein doctor` gives the remedy")
        })
    }

    fn make(reports: &Sender<Report>, publish: bool) -> Result<Self> {
        let keeper = Sandbox::spawn(Part::Network, true)?;
        let mut fds = match keeper.channel.receive().doing("make the session's network")? {
            (Reply::Ready { .. }, fds) => fds,
            (other, _) => return Err(unexpected(other)),
        };
        let namespaces = fds.split_off(fds.len().min(2));
        let doors =
            Doors::open(fds, reports, publish.then(|| keeper.pid())).doing("start the proxy")?;
        Ok(Self { keeper, namespaces, doors })
    }

    /// A port that a command's own server has taken stays its own.
    pub fn forward(&self, port: u16) {
        if self.doors.claim(port)
            && let Some(listener) = self.doors.inside.listen(port)
        {
            let _ = self.doors.proxy.serve_forward(listener);
        }
    }

    pub fn mount_service(&self) -> MountService {
        MountService(Arc::clone(&self.keeper.channel))
    }

    pub fn sandbox(&self) -> Result<Sandbox> {
        let sandbox = Sandbox::spawn(Part::Member, true)?;
        let namespaces = Vec::from_iter(self.namespaces.iter().map(AsFd::as_fd));
        let join = Order::Join { proxy: self.doors.proxy_port };
        sandbox.channel.send(&join, &namespaces).doing("start the sandbox").map(|()| sandbox)
    }
}

/// Acts on the overlays of the session's sandboxes, one request at a time.
pub struct MountService(Arc<Channel>);

impl MountService {
    pub(super) fn clone_mount(&self, mount: &WorkspaceMount) -> io::Result<OwnedFd> {
        self.ask(MountWanted::Clone, mount)?.ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub(super) fn drop_cached_names(&self, mount: &WorkspaceMount) -> io::Result<()> {
        self.ask(MountWanted::DropCachedNames, mount).map(drop)
    }

    fn ask(&self, wanted: MountWanted, mount: &WorkspaceMount) -> io::Result<Option<OwnedFd>> {
        self.0.send(&wanted, &[mount.namespace.as_fd(), mount.root.as_fd()])?;
        let (error, mut fds): (Option<String>, _) = self.0.receive()?;
        error.map_or(Ok(fds.pop()), |error| Err(io::Error::other(error)))
    }
}
