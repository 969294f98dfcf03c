//! Sharing between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For data that every step leaves whole, so that another thread's panic does not spoil it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
