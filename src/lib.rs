//! A trust runtime for AI-agent skills, for people who write their own harness.
//!
//! [`Options::bootstrap`] starts a session. [`Runtime::dispatch`] gates each of the agent's
//! `{op, args, reasoning}` envelopes and hands the approved ones to your executor.
//! [`Runtime::check`] proves that the log matches the workspace.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (workspace, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! use skillrein::{Options, Status};
//!
//! let runtime = Options::new(workspace.path()).home(home.path()).bootstrap()?;
//! let envelope = r#"{"op": "pay", "args": {"token": "USD", "amount": 5}}"#;
//! let reply = runtime.dispatch(envelope, |_| Ok("paid".to_owned()))?;
//! assert_eq!(reply.status, Status::Refused);
//! assert!(runtime.check()?.is_empty());
//! # Ok(runtime.close()?) }
//! ```
//!
//! `docs/library.md` lists the envelopes, and `examples/harness.rs` is a whole program.

#![deny(missing_docs)]

mod cli;
mod console;
mod discovery;
mod dispatch;
mod ensemble;
#[cfg(test)]
#[path = "../fuzz/mutations.rs"]
mod fuzzing;
mod harness;
mod install;
mod library;
mod shell;

pub use dispatch::{Action, Reply, Status};
pub use library::{Error, Finding, Options, Runtime};

/// The `skillrein` command itself.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
