//! Loopback ports on either side of the sandbox's network.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
        mpsc::Sender,
    },
    thread,
    time::Duration,
};

use super::{
    Report,
    wire::{Channel, SocketWanted},
};

/// Each takes two of the supervisor's threads and descriptors.
const MAX_CONNECTIONS: usize = 256;
const MAX_PUBLISHED: usize = 32;
const POLL: Duration = Duration::from_millis(200);

/// Connects to the sandbox's own loopback.
pub struct Inside(Mutex<Channel>);

impl Inside {
    pub fn new(channel: Channel) -> Self {
        Self(Mutex::new(channel))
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
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&SocketWanted { ipv6 }, &[]).ok()?;
        channel.receive::<()>().ok()?.1.pop()
    }
}

/// The TCP ports that have a listener in the network of `process`: a pid, or `self`.
pub fn listening(process: &str) -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let tables = ["tcp", "tcp6"]
        .map(|it| fs::read_to_string(format!("/proc/{process}/net/{it}")).unwrap_or_default());
    let port = |line: &str| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| state == LISTEN)
    };
    tables.iter().flat_map(|table| table.lines().filter_map(port)).collect()
}

/// Watches for servers inside, and while each is there listens for it on the same port of the
/// host's loopback, if that is free. The ports in `ours` have no command's server.
pub fn publish(
    keeper: u32,
    ours: Arc<Mutex<BTreeSet<u16>>>,
    inside: Arc<Inside>,
    reports: Sender<Report>,
) -> io::Result<()> {
    let watch = move || {
        let mut open: BTreeMap<u16, Option<TcpListener>> = BTreeMap::new();
        loop {
            thread::sleep(POLL);
            let now = listening(&keeper.to_string());
            let now = &now - &*ours.lock().unwrap_or_else(PoisonError::into_inner);
            for (_, gone) in open.extract_if(.., |port, _| !now.contains(port)) {
                // This also ends the thread that accepts on it.
                let _ = gone.map(|it| rustix::net::shutdown(it, rustix::net::Shutdown::Both));
            }
            for port in now {
                if open.len() == MAX_PUBLISHED || open.contains_key(&port) {
                    continue;
                }
                let inside = Arc::clone(&inside);
                let serve = move |client| {
                    inside.connect(port).into_iter().for_each(|server| relay(&client, &server));
                };
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                    .and_then(|listener| accept(listener.try_clone()?, serve).map(|()| listener));
                if listener.is_ok() && reports.send(Report::Published(port)).is_err() {
                    return;
                }
                open.insert(port, listener.ok());
            }
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Serves each connection on a thread of its own. Past the limit, new ones wait in the backlog.
pub fn accept(
    listener: TcpListener,
    serve: impl Fn(TcpStream) + Send + Sync + 'static,
) -> io::Result<()> {
    static OPEN: AtomicUsize = AtomicUsize::new(0);
    let serve = Arc::new(serve);
    let listen = move || {
        loop {
            let room = OPEN.load(Ordering::Relaxed) < MAX_CONNECTIONS;
            let client = match room.then(|| listener.accept()) {
                Some(Ok((client, _))) => client,
                Some(Err(e)) if e.kind() == io::ErrorKind::InvalidInput => return,
                _ => {
                    thread::sleep(Duration::from_millis(20));
                    continue;
                }
            };
            let serve = Arc::clone(&serve);
            let _ = thread::Builder::new().spawn(move || {
                OPEN.fetch_add(1, Ordering::Relaxed);
                serve(client);
                OPEN.fetch_sub(1, Ordering::Relaxed);
            });
        }
    };
    thread::Builder::new().spawn(listen).map(drop)
}

/// Copies both ways until both sides have finished.
pub fn relay(client: &TcpStream, server: &TcpStream) {
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let copied = io::copy(&mut from, &mut to);
        let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
    };
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, || pump(client, server)).is_ok() {
            pump(server, client);
        }
    });
}
