//! skillrein: a trust runtime for AI-agent skills. `docs/architecture.md` maps the modules.
//! Each uses only those listed above it here.

mod base;

mod model;

mod skill;

mod trust;

mod scan;

mod ledger;

mod audit;

mod install;

mod gate;

mod broker;

mod sandbox;

mod session;

mod harness;

mod mount;

mod guardian;

mod console;

mod cli;

/// The `skillrein` command itself.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
