//! The supervisor's socket: hooks and the shell wrapper connect here. Commands cannot see it.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use super::{
    Dialect,
    client::{BLOCK, Request, Response, SOCKET},
    payload::Payload,
};
use crate::{
    base::{Context, Result, text::escape},
    sandbox::{Channel, Job, listen_in},
    session::live::{Act, Finished, Handle, Shell, Step},
};

const MAX_PAYLOAD: u64 = 64 << 20;

pub fn serve(kit: &Path, dialect: Arc<dyn Dialect>, handle: Handle) -> Result<()> {
    let listener = listen_in(kit, SOCKET).doing("listen for hooks")?;
    let accept = move || {
        for client in listener.incoming() {
            let (dialect, handle) = (Arc::clone(&dialect), handle.clone());
            // A client that is dropped unanswered denies.
            let answer =
                |client| move || drop(answer(&Arc::new(Channel(client)), &*dialect, &handle));
            if client.and_then(|client| thread::Builder::new().spawn(answer(client))).is_err() {
                thread::sleep(Duration::from_millis(20));
            }
        }
    };
    thread::Builder::new().spawn(accept).map(drop).doing("start a thread")
}

fn answer(client: &Arc<Channel>, dialect: &dyn Dialect, handle: &Handle) -> io::Result<()> {
    let (request, mut streams) = client.receive()?;
    let Request::Shell(job) = request else {
        let stream = streams.pop().ok_or(io::ErrorKind::InvalidInput)?;
        return client.send(&hook(stream, dialect, handle), &[]);
    };
    let streams = streams.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let script = job.command.first().map(|it| it.to_string_lossy()).unwrap_or_default();
    let Some((command, script)) = dialect.shell(&script, &job) else {
        drop(streams);
        return client.send(&Response::Unconfined, &[]);
    };
    let (job, replies) = (Job::new(command, job.variables(), &job.cwd), Arc::clone(client));
    let done = move |finished| drop(replies.send(&Response::Finished(finished), &[]));
    let started = handle.command(Shell { job, script, streams }, done);
    loop {
        started.signal(client.receive()?.0);
    }
}

fn hook(stream: OwnedFd, dialect: &dyn Dialect, handle: &Handle) -> Response {
    let translate = |payload: Payload| Ok((payload.step(dialect)?, payload));
    let (step, payload) = match read(stream).and_then(translate) {
        Ok((Some(step), payload)) => (step, Some(payload)),
        Ok((None, _)) => return Response::Print(String::new()),
        Err(why) => (Step::Malformed(why), None),
    };
    // What stays within the harness is still the harness's to ask about.
    let is_gated = matches!(&step, Step::Before(call) if !matches!(call.act, Act::Internal));
    let lines = |reason: &str| Vec::from_iter(reason.lines().map(|line| escape(line).into_owned()));
    let printed = match (handle.step(step), payload.filter(|_| is_gated)) {
        (Ok(()), payload) => payload.and_then(|it| dialect.allow(&it)),
        (Err(reason), Some(_)) => Some(dialect.deny(&lines(&reason).join("\n"))),
        (Err(reason), None) => {
            return Response::Finished(Finished { status: BLOCK, said: lines(&reason) });
        }
    };
    Response::Print(printed.map(|it| it.to_string()).unwrap_or_default())
}

fn read(stream: OwnedFd) -> Result<Payload, String> {
    let (mut file, mut bytes) = (File::from(stream), Vec::new());
    // The harness's end may not block, and the setting is shared.
    let _ = rustix::io::ioctl_fionbio(&file, false);
    (&mut file)
        .take(MAX_PAYLOAD + 1)
        .read_to_end(&mut bytes)
        .map_err(|e| format!("the hook's payload cannot be read: {e}"))?;
    if bytes.len() as u64 > MAX_PAYLOAD {
        // A harness that cannot finish writing may take that for a crash, and go ahead.
        let _ = io::copy(&mut file.take(16 * MAX_PAYLOAD), &mut io::sink());
        return Err("the hook's payload is over the limit of 64 MiB".to_owned());
    }
    serde_json::from_slice(&bytes).map_err(|e| format!("the hook's payload is malformed: {e}"))
}
