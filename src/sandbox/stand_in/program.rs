//! The stand-in's crate root, for `build.rs`.

#![allow(dead_code, reason = "the supervisor's half of the protocol")]

mod client;
mod protocol;
mod sys;

fn main() -> std::process::ExitCode {
    client::main().unwrap_or(protocol::BLOCK).into()
}
