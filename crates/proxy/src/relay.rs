//! Accepting connections, and copying between them.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use super::Proxy;

/// Each takes two of the supervisor's threads and descriptors.
const MAX_CONNECTIONS: usize = 256;

/// Serves each connection on a thread of its own. Past the limit, new ones wait in the backlog.
pub fn accept(
    listener: TcpListener,
    serve: impl Fn(TcpStream) + Send + Sync + 'static,
) -> io::Result<()> {
    static OPEN: AtomicUsize = AtomicUsize::new(0);
    // Its connections are on loopback, where BBR's pacing only slows them. Every kernel has Reno.
    let _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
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

/// `io::copy` would move a sixteenth as much with each call.
fn copy(from: &mut dyn Read, to: &mut impl Write) -> io::Result<()> {
    let mut chunk = vec![0; 128 << 10];
    loop {
        match from.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(length) => to.write_all(chunk.get(..length).unwrap_or_default())?,
            Err(e) if e.kind() == io::ErrorKind::Interrupted => {}
            Err(e) => return Err(e),
        }
    }
}

impl Proxy {
    /// Copies both ways until both sides have finished.
    pub(super) fn relay(&self, inside: &TcpStream, mut outside: &TcpStream) {
        let pump = |from: &mut dyn Read, mut to: &TcpStream| {
            let _ = to.set_nodelay(true);
            let copied = copy(from, &mut to);
            let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
        };
        thread::scope(|scope| {
            let send = move || pump(&mut self.outgoing(inside), outside);
            if thread::Builder::new().spawn_scoped(scope, send).is_ok() {
                pump(&mut outside, inside);
            }
        });
    }
}
