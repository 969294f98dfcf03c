//! Opening the sandbox's servers to the host's loopback.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, TcpListener},
    thread,
    time::Duration,
};

use rustix::net::{Shutdown, shutdown};
use skillrein_core::base::sync::lock;

use super::{
    Event, Proxy,
    relay::{accept, relay},
};

const MAX_PUBLISHED: usize = 32;
const POLL: Duration = Duration::from_millis(200);

impl Proxy {
    /// Watches for servers inside, and while each is there listens for it on the same port of the
    /// host's loopback, if that is free.
    pub fn publish_servers(&self) -> io::Result<()> {
        let proxy = self.clone();
        thread::Builder::new().spawn(move || proxy.watch_servers()).map(drop)
    }

    fn watch_servers(&self) {
        let mut open: BTreeMap<u16, Option<TcpListener>> = BTreeMap::new();
        loop {
            thread::sleep(POLL);
            let servers = &self.inside.listening() - &*lock(&self.own_ports);
            for (_, gone) in open.extract_if(.., |port, _| !servers.contains(port)) {
                // This also ends the thread that accepts on it.
                let _ = gone.map(|listener| shutdown(listener, Shutdown::Both));
            }
            for port in servers {
                if open.len() == MAX_PUBLISHED || open.contains_key(&port) {
                    continue;
                }
                let listener = self.publish(port).ok();
                if listener.is_some() && !(self.report)(Event::Published(port)) {
                    return;
                }
                open.insert(port, listener);
            }
        }
    }

    fn publish(&self, port: u16) -> io::Result<TcpListener> {
        let (listener, proxy) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, self.clone());
        accept(listener.try_clone()?, move |client| {
            if let Some(server) = proxy.inside.connect(port) {
                relay(&client, &server);
            }
        })?;
        Ok(listener)
    }
}
