//! One private network for many sandboxes.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use skillrein_core::base::{Context, Error, Result};

use super::{
    Listeners, Sandbox, WorkspaceMount,
    init::Part,
    launch::unexpected,
    wire::{Channel, MountWanted, Order, Reply},
};

pub struct Network {
    keeper: Sandbox,
    namespaces: Vec<OwnedFd>,
    proxy_port: u16,
}

impl Network {
    pub fn open() -> Result<(Self, Listeners)> {
        Self::make().map_err(|error| {
            let message = format!("the sandbox cannot be built: {}", error.message);
            Error::runtime(message).help("`skillrein doctor` gives the remedy")
        })
    }

    fn make() -> Result<(Self, Listeners)> {
        const DOING: &str = "make the session's network";
        let keeper = Sandbox::spawn(Part::Network, true)?;
        let mut fds = match keeper.channel.receive().doing(DOING)? {
            (Reply::Ready { .. }, fds) => fds,
            (other, _) => return Err(unexpected(other)),
        };
        let namespaces = fds.split_off(fds.len().min(3));
        let listeners = Listeners::receive(fds, keeper.pid()).doing(DOING)?;
        let proxy_port = listeners.http.local_addr().doing(DOING)?.port();
        Ok((Self { keeper, namespaces, proxy_port }, listeners))
    }

    pub fn mount_service(&self) -> MountService {
        MountService(Arc::clone(&self.keeper.channel))
    }

    pub fn sandbox(&self) -> Result<Sandbox> {
        let sandbox = Sandbox::spawn(Part::Member, true)?;
        let namespaces = Vec::from_iter(self.namespaces.iter().map(AsFd::as_fd));
        let join = Order::Join { proxy: self.proxy_port };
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
