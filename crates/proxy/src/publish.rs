//! Opening the sandbox's servers to the host's loopback.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, TcpListener},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::net::{Shutdown, shutdown};
use skillrein_core::base::{ports, sync::lock};

use super::{Event, Proxy, relay::accept};

const MAX_PUBLISHED: usize = 32;
const POLL: Duration = Duration::from_millis(200);

impl Proxy {
    /// Watches for servers inside, and while each is there listens for it on the host's
    /// loopback: on the same port if it may have that, and otherwise on one that the kernel picks.
    pub fn publish_servers(&self) -> io::Result<()> {
        let proxy = self.clone();
        thread::Builder::new().spawn(move || proxy.watch_servers()).map(drop)
    }

    /// Our own listener there outlasts a server inside by a moment, and does not count.
    pub fn is_served_by_host(&self, port: u16) -> bool {
        let published = lock(&self.published);
        !published.contains(&port) && ports::listening("self").contains(&port)
    }

    fn watch_servers(&self) {
        let mut open: BTreeMap<u16, Option<TcpListener>> = BTreeMap::new();
        loop {
            thread::sleep(POLL);
            let servers = &self.inside.listening() - &*lock(&self.own_ports);
            for (_, gone) in open.extract_if(.., |port, _| !servers.contains(port)) {
                // This also ends the thread that accepts on it.
                if let Some(listener) = gone {
                    let mut published = lock(&self.published);
                    let _ = listener.local_addr().map(|address| published.remove(&address.port()));
                    let _ = shutdown(listener, Shutdown::Both);
                }
            }
            for port in servers {
                if open.len() == MAX_PUBLISHED || open.contains_key(&port) {
                    continue;
                }
                let (reply, answer) = mpsc::channel();
                (self.report)(Event::Listening(port, reply));
                let Ok(keeps_port) = answer.recv() else { return };
                let listener = self.publish(port, if keeps_port { port } else { 0 }).ok();
                if let Some(address) =
                    listener.as_ref().and_then(|listener| listener.local_addr().ok())
                {
                    (self.report)(Event::Published { inside: port, on_host: address.port() });
                }
                open.insert(port, listener);
            }
        }
    }

    fn publish(&self, port: u16, on_host: u16) -> io::Result<TcpListener> {
        let mut published = lock(&self.published);
        let (listener, proxy) = (TcpListener::bind((Ipv4Addr::LOCALHOST, on_host))?, self.clone());
        published.insert(listener.local_addr()?.port());
        accept(listener.try_clone()?, move |client| {
            if let Some(server) = proxy.inside.connect(port) {
                proxy.relay(&server, &client);
            }
        })?;
        Ok(listener)
    }
}
