//! `skillrein.lock`: where a project's skills come from, and the approvals that they carry.

mod commit;
mod lockfile;
mod project;
mod source;

pub use commit::{Commit, is_hex};
pub use lockfile::{FILE, LockFile, Locked, Root};
pub use project::Project;
pub use source::{Request, Source};
