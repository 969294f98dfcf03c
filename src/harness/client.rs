//! What this binary does under the names `hook` and `shell`: it hands its streams to the
//! supervisor, and does as it is told. Whatever goes wrong is a denial.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use rustix::stdio;
use serde::{Deserialize, Serialize};

use crate::{
    audit::disk,
    base::text::note,
    sandbox::{Channel, Job, KIT},
    session::{FAILED, live::Finished},
};

pub(super) const SOCKET: &str = "socket";
/// The status that makes every harness block a call, if there is a message too.
pub(super) const BLOCK: u8 = 2;
/// Far longer than a queue of questions takes, and far shorter than the harness's own limit.
const PATIENCE: Duration = Duration::from_secs(3 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Comes with the stream that holds the payload.
    Hook,
    /// Comes with all three streams, and is followed by the numbers of signals.
    Shell(Job),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Response {
    Print(String),
    Finished(Finished),
    /// It is the person's own command, such as an MCP server.
    Unconfined,
}

fn connect() -> io::Result<Channel> {
    UnixStream::connect(Path::new(KIT).join(SOCKET)).map(Channel)
}

fn conclude(response: io::Result<Response>, failure: u8) -> u8 {
    match response {
        Ok(Response::Print(text)) => {
            io::stdout().write_all(text.as_bytes()).map_or(failure, |()| 0)
        }
        Ok(Response::Finished(Finished { status, said })) => {
            said.iter().for_each(|line| note!("{line}"));
            status
        }
        Ok(Response::Unconfined) => failure,
        Err(cause) => {
            note!("skillrein: refused: the session's supervisor does not answer ({cause})");
            failure
        }
    }
}

pub fn hook() -> u8 {
    let ask = || {
        let channel = connect()?;
        channel.0.set_read_timeout(Some(PATIENCE))?;
        channel.send(&Request::Hook, &[stdio::stdin()])?;
        Ok(channel.receive()?.0)
    };
    conclude(ask(), BLOCK)
}

/// The script is the last argument, whatever options a harness gives its shell.
pub fn shell(arguments: &[OsString]) -> u8 {
    let script = arguments.last();
    let ask = || {
        let channel = Arc::new(connect()?);
        let piped = piped_input()?;
        let input = piped.as_ref().map_or(stdio::stdin(), AsFd::as_fd);
        let streams = [input, stdio::stdout(), stdio::stderr()];
        channel.send(&Request::Shell(Job::here(script)?), &streams)?;
        let relayed = [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH];
        let (mut signals, relay) =
            (signal_hook::iterator::Signals::new(relayed)?, Arc::clone(&channel));
        // Any other signal ends us, and the command with us.
        thread::Builder::new()
            .spawn(move || signals.forever().for_each(|it| drop(relay.send(&it, &[]))))?;
        match channel.receive()?.0 {
            Response::Unconfined => Err(Command::new("bash").arg("-c").args(script).exec()),
            response => Ok(response),
        }
    };
    conclude(ask(), FAILED)
}

/// A file's own descriptor would let the command reach the real file.
fn piped_input() -> io::Result<Option<io::PipeReader>> {
    if !rustix::fs::fstat(stdio::stdin()).is_ok_and(|it| disk::kind(&it).is_file()) {
        return Ok(None);
    }
    let (reader, mut writer) = io::pipe()?;
    thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut writer))?;
    Ok(Some(reader))
}
