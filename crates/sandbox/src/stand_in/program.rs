//! The stand-in's crate root, for `build.rs`.

#![allow(dead_code, reason = "the supervisor's half of the protocol")]

mod client;
mod protocol;
mod sys;

fn main() -> std::process::ExitCode {
    let lost = || {
        eprintln!("skillrein: refused: this program runs only as a session's hook, shell or git");
        protocol::BLOCK
    };
    client::main().unwrap_or_else(lost).into()
}
