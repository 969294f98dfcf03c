//! Threads with the stack that a scan needs.

use std::{
    cell::Cell,
    io,
    panic::{self, AssertUnwindSafe},
    sync::LazyLock,
    thread,
};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// Room for the deepest nesting that the parsers and the flow analysis allow themselves.
const STACK: usize = 64 << 20;

thread_local!(static HAS_ROOM: Cell<bool> = const { Cell::new(false) });

/// Without it, each scan starts a thread of its own, which is only slower.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().stack_size(STACK).start_handler(|_| HAS_ROOM.set(true)).build().ok()
});

/// Maps `items` on all cores, on threads where a scan can run as it is.
pub fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    match (items.len() > 1).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
        None => items.iter().map(work).collect(),
    }
}

/// The inner error is a panic, which must cost no more than the one skill.
pub fn with_room<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<thread::Result<T>> {
    if HAS_ROOM.get() {
        return Ok(panic::catch_unwind(AssertUnwindSafe(work)));
    }
    thread::scope(|scope| {
        Ok(thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?.join())
    })
}
