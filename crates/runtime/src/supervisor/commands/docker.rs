//! `docker` within a confined command. An engine's socket is the whole machine, so no sandbox gets
//! one. The stand-in has the real program run on the host, and the rest of the command stays confined.

use std::{
    ffi::OsString,
    io::{self, Read},
    path::Path,
    sync::Arc,
    thread,
};

use rustix::{net::sockopt::socket_peercred, process::Pid};
use skillrein_core::{
    base::{Context, Result, text::shell_quote},
    gate::{HostAnswer, Owners},
};
use skillrein_sandbox::{
    Channel, KIT, View, listen_in,
    stand_in::{self, Answer, DOCKER},
};

use super::{Commands, Job, Pending, PendingCalls, Views};
use crate::{Command, Finished, Gated, Handle, session::Session};

/// The confined command that has asked for one on the host.
pub struct Caller {
    pub(super) job: u64,
    pub(super) owners: Owners,
    /// Those that it has set, each as `NAME=VALUE`.
    pub(super) variables: Vec<OsString>,
    /// Whether the model wrote `docker` in its line. A rule for docker is not for any script that runs it.
    pub(super) is_named: bool,
    pub(super) answer: Option<HostAnswer>,
}

/// Puts the stand-in in docker's place in the `view`, if there is a docker.
pub fn serve(session: &Session<'_>, own: &Path, view: &mut View, handle: Handle) -> Result<()> {
    let places = stand_in::places(DOCKER, &session.boot.environment, &session.workspace().root);
    if places.is_empty() {
        return Ok(());
    }
    let listener = listen_in(&session.scratch, DOCKER).doing("listen for docker")?;
    view.lend(&session.scratch.join(DOCKER), &Path::new(KIT).join(DOCKER), false);
    places.iter().for_each(|program| view.lend(own, program, false));
    let accept = move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            let _ = thread::Builder::new().spawn(move || answer(Channel(client), &handle));
        }
    };
    thread::Builder::new().spawn(accept).map(drop).doing("start a thread")
}

fn answer(client: Channel, handle: &Handle) -> io::Result<()> {
    let (_, job, streams) = client.receive_call()?;
    let arguments = job.command.iter().map(|word| word.as_os_str().to_owned());
    let command = Command {
        on_host: Some([DOCKER.into()].into_iter().chain(arguments).collect()),
        cwd: job.cwd.to_path_buf(),
        variables: Some(job.variables().collect()),
        streams: Some(streams.try_into().map_err(|_| io::ErrorKind::InvalidInput)?),
        asked_by: Some(socket_peercred(&client.0)?.pid),
        ..Command::default()
    };
    handle.command_for(client, command)
}

impl Handle {
    /// Runs a stand-in's command, and passes its signals on until it has gone.
    pub fn command_for(&self, client: Channel, command: Command) -> io::Result<()> {
        let (client, mut signal) = (Arc::new(client), [0]);
        let replies = Arc::clone(&client);
        let started = self.command(command, None, move |finished: Finished| {
            let (status, lines) = finished.for_shell();
            let _ = replies.answer(&Answer::saying(status, lines));
        });
        loop {
            (&client.0).read_exact(&mut signal)?;
            started.signal(u8::from_ne_bytes(signal).into());
        }
    }
}

impl Commands {
    /// A workspace that is staged in pieces cannot follow what docker has changed.
    pub(super) fn tell_of_unseen_changes(&self, session: &mut Session<'_>) {
        let mut all = self.jobs.by_id.values().filter_map(Job::confined);
        if all.any(|job| job.docker_answer.is_some() && job.folders.staging.split_at.is_some()) {
            let notice = "skillrein: the workspace has a mount inside, so the rest of this command \
                may not see the files that docker has changed. Use them in a new command";
            session.tell(notice.to_owned());
        }
    }

    /// Completes the `command` that this `process` has asked for. Docker reads the real files, so
    /// its caller's writes so far are judged first.
    pub fn prepare_docker(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        pending: &mut PendingCalls,
        process: Pid,
        command: &mut Command,
    ) -> Gated<Caller> {
        let mut all = self.jobs.by_id.iter().filter_map(|(id, job)| Some((*id, job.confined()?)));
        let Some((id, job)) = all.find(|(_, job)| job.running.includes(process)) else {
            return Err(session.refuse("docker was not run, since its command has ended"));
        };
        let added = job.environment.added_in(command.variables.take().unwrap_or_default());
        let shown = added.iter().map(|(name, value)| {
            let name = name.to_string_lossy();
            // The others are only passed on to a container, and may be secret.
            match ["DOCKER", "COMPOSE", "BUILD"].iter().any(|start| name.starts_with(start)) {
                true => format!("{name}={}", shell_quote(value.display())),
                false => format!("{name}=…"),
            }
        });
        let words =
            command.on_host.iter().flatten().map(|it| shell_quote(it.display()).to_string());
        command.script = format!(
            "{}\n# The answer holds for each docker that this command runs:\n{}",
            Vec::from_iter(shown.chain(words)).join(" "),
            job.command.script
        );
        command.reason.clone_from(&job.command.reason);
        let is_private =
            views.agent.is_some() && !command.cwd.starts_with(&session.workspace().root);
        if let Some(inside) = command.cwd.strip_prefix("/tmp").ok().filter(|_| is_private) {
            command.cwd = View::tmp(&session.scratch).join(inside);
        }
        let caller = Caller {
            job: id,
            owners: job.owners.clone(),
            variables: added
                .iter()
                .map(|(name, value)| [&**name, value].join("=".as_ref()))
                .collect(),
            is_named: job.owners.0.is_empty() && job.command.programs.iter().any(|it| it == DOCKER),
            answer: job.docker_answer.clone(),
        };
        // As for a command that has ended, a link must not land before a tool opens its path.
        if pending.any(Pending::is_opening) && self.has_links(job) {
            return Err(
                session.refuse("docker was not run, since a file tool is at work. Try again")
            );
        }
        let is_sound = |commands: &Self| {
            let job = commands.jobs.by_id.get(&id).and_then(Job::confined);
            job.is_some_and(|job| !job.is_rejected() && !job.is_exposed)
                && job
                    .and_then(|it| commands.layers.by_id.get(&it.layer))
                    .is_none_or(|it| !it.is_abandoned)
        };
        if is_sound(self) && self.judge_so_far(session, views, pending, id)? && is_sound(self) {
            return Ok(caller);
        }
        Err(session.refuse("docker was not run, since its command's writes were not committed"))
    }
}
