//! Taking back what the kernel has cached. It is done on a thread of its own, since the kernel may
//! first wait for a request that the file system has yet to answer.

use std::{
    collections::VecDeque,
    ffi::OsString,
    sync::{Mutex, mpsc::Receiver},
    time::{Duration, Instant},
};

use fuser::{INodeNo, Notifier};

use crate::lock;

/// An answer that was already on its way can refill the cache, so each notice is sent twice.
const AGAIN_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub enum Stale {
    /// A name in a folder.
    Entry(u64, OsString),
    /// A folder's attributes and listing.
    Folder(u64),
}

/// `busy` is held while the kernel may be waiting. A process that exits then never finishes
/// exiting, and never gives up the connection.
pub fn invalidate(notifier: &Notifier, notices: &Receiver<Stale>, busy: &Mutex<()>) {
    let mut again = VecDeque::<(Instant, Stale)>::new();
    // Each fails only if there is nothing to take back, or no mount any more.
    let send = |notice: &Stale, is_repeat: bool| {
        let _busy = lock(busy);
        let _ = match notice {
            Stale::Folder(ino) => notifier.inval_inode(INodeNo(*ino), 0, 0),
            // The name may be in good use again by now.
            Stale::Entry(ino, name) if is_repeat => notifier.expire_entry(INodeNo(*ino), name),
            Stale::Entry(ino, name) => notifier.inval_entry(INodeNo(*ino), name),
        };
    };
    loop {
        while let Some((_, notice)) = again.pop_front_if(|(due, _)| *due <= Instant::now()) {
            send(&notice, true);
        }
        let next = again.front().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        if let Ok(notice) = notices.recv_timeout(next.unwrap_or(Duration::from_secs(3600))) {
            send(&notice, false);
            again.push_back((Instant::now() + AGAIN_AFTER, notice));
        }
    }
}
