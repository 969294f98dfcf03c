//! The supervisor's socket: hooks and the shell wrapper connect here. Commands cannot see it.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use skillrein_agents::Folders;
use skillrein_core::base::{Context, Result, text::escape};
use skillrein_runtime::{Act, Command, Handle, HookEvent, IsCancelled};
use skillrein_sandbox::{
    Channel, listen_in,
    stand_in::{Answer, BLOCK, Role, SOCKET},
};

use super::{HarnessAdapter, payload::Payload, worktree};
use crate::shell;

const MAX_PAYLOAD: u64 = 64 << 20;

/// Enough for a hook and a command at once.
const MAX_IDLE: usize = 2;

/// Threads take turns at the socket, so that a call does not wait for one to be made.
struct Server {
    listener: UnixListener,
    idle: AtomicUsize,
    adapter: Arc<dyn HarnessAdapter>,
    handle: Handle,
    workspace: PathBuf,
    folders: Folders,
}

pub fn serve(
    kit: &Path,
    adapter: Arc<dyn HarnessAdapter>,
    handle: Handle,
    workspace: &Path,
    folders: Folders,
) -> Result<()> {
    let listener = listen_in(kit, SOCKET).doing("listen for hooks")?;
    let server = Arc::new(Server {
        listener,
        idle: AtomicUsize::new(0),
        adapter,
        handle,
        workspace: workspace.to_owned(),
        folders,
    });
    (0..MAX_IDLE).try_for_each(|_| server.add_thread()).doing("start a thread")
}

impl Server {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let server = Arc::clone(self);
        thread::Builder::new().spawn(move || server.work()).map(drop)
    }

    fn work(self: &Arc<Self>) {
        let one_more = |idle| (idle < MAX_IDLE).then_some(idle + 1);
        while self.idle.fetch_update(SeqCst, SeqCst, one_more).is_ok() {
            let client = self.listener.accept();
            let is_relieved = self.idle.fetch_sub(1, SeqCst) > 1 || self.add_thread().is_ok();
            // A client that is dropped unanswered denies.
            match client {
                Ok((client, _)) if is_relieved => {
                    let _ = answer(Channel(client), self);
                }
                _ => thread::sleep(Duration::from_millis(20)),
            }
        }
    }
}

fn answer(client: Channel, server: &Server) -> io::Result<()> {
    let (adapter, handle) = (&*server.adapter, &server.handle);
    let (role, job, mut streams) = client.receive_call()?;
    if role != Role::Shell {
        let stream = streams.pop().ok_or(io::ErrorKind::InvalidInput)?;
        return client.answer(&hook(stream, server, hang_up_of(client.0.try_clone()?)));
    }
    let streams = streams.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let script = job.command.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    let Some((command, script)) = adapter.shell(&script, &job) else {
        drop(streams);
        return client.answer(&Answer::Unconfined);
    };
    let command = Command {
        words: command.into_iter().map(Into::into).collect(),
        variables: Some(job.variables().collect()),
        streams: Some(streams),
        ..shell::of_agent(script, &job.cwd, &server.folders.home)
    };
    handle.command_for(client, command)
}

/// Says whether the other end of this socket or pipe has been closed.
pub(super) fn hang_up_of(stream: impl AsFd + Send + Sync + 'static) -> IsCancelled {
    Arc::new(move || {
        poll(&mut [PollFd::new(&stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    })
}

fn hook(stream: OwnedFd, server: &Server, is_gone: IsCancelled) -> Answer {
    let (adapter, handle) = (&*server.adapter, &server.handle);
    let translate = |payload: Payload| Ok((payload.event(adapter)?, payload));
    let payload = read(stream);
    if let Some(script) = payload.iter().find_map(|it| adapter.worktree_script(it, &server.folders))
    {
        let run = |script| worktree::run_gated(script, &server.workspace, handle);
        let printed = script.map_err(|error| error.message).and_then(run);
        return printed.map_or_else(|why| Answer::saying(BLOCK, why.lines()), Answer::Print);
    }
    let skills =
        |payload| adapter.skills_in(payload).unwrap_or_else(|why| vec![HookEvent::Malformed(why)]);
    let mut loads = payload.iter().flat_map(|it| skills(it).into_iter().chain(it.loads()));
    if let Err(reason) = loads.try_for_each(|event| handle.hook(event, None)) {
        return Answer::saying(BLOCK, reason.lines());
    }
    let (event, payload) = match payload.and_then(translate) {
        Ok((Some(event), payload)) => (event, Some(payload)),
        Ok((None, _)) => return Answer::Print(String::new()),
        Err(why) => (HookEvent::Malformed(why), None),
    };
    // What stays within the harness is still the harness's to ask about.
    let is_gated = matches!(&event, HookEvent::Before(call) if !matches!(call.act, Act::Internal));
    let lines = |reason: &str| Vec::from_iter(reason.lines().map(|line| escape(line).into_owned()));
    let printed = match (handle.hook(event, Some(is_gone)), payload.filter(|_| is_gated)) {
        (Ok(()), payload) => payload.and_then(|payload| adapter.allow(&payload)),
        (Err(reason), Some(_)) => Some(adapter.deny(&lines(&reason).join("\n"))),
        (Err(reason), None) => return Answer::saying(BLOCK, reason.lines()),
    };
    Answer::Print(printed.map(|value| value.to_string()).unwrap_or_default())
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
    Payload::parse(&bytes)
}
