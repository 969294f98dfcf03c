//! The chained log, its verification, and the biconditional.

mod chain;
mod checkpoint;
mod log;
mod record;

pub use chain::{Sealed, read, verify};
pub use log::{Log, LogId};
pub use record::{Event, Record, RequestId};
