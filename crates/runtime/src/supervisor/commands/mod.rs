//! A command's life: it is gated, started in a sandbox or on the host, and judged when it ends.

pub(super) mod closed;
mod conclusion;
pub(super) mod docker;
mod egress;
mod exposure;
mod job;
mod layers;
mod loopback;
mod output;
mod outside;
mod parties;
mod pool;
mod private_home;
pub(super) mod program;
mod traffic;

use std::{
    collections::{BTreeSet, VecDeque},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::mpsc::Sender,
    thread,
    time::Instant,
};

pub(super) use job::{Client, Job};
pub use pool::SandboxPool;
use skillrein_core::{
    audit::{Cause, Event},
    base::{Context, Error, Result},
    gate::{Host, HostAnswer, Owners, Proposal},
    model::{Effect, Effects, secrets},
};
use skillrein_sandbox::{
    self as sandbox, Area, Claims, Confinement, Ending, Environment, Moment, Role, Running,
    SharedLayer, Symptoms,
};

use self::{
    conclusion::Conclusion,
    docker::Caller,
    exposure::{Exposure, ExposureCheck},
    job::{Confined, Jobs, Placement, Progress},
    layers::Layers,
    output::Output,
    outside::Outside,
    pool::{Built, SandboxSpec},
    traffic::Traffic,
};
use super::{Command, FAILED, Finished, Message, Pending, PendingCalls, Views, agent};
use crate::{
    Denial, Gated, SessionKind,
    session::{
        Session, labels,
        secret_files::Masks,
        unconfined::{self, Before},
    },
    terminal::Relay,
};

/// With a job's number, the command that ends it where its processes cannot be seen.
const STOP: &str = "kill %skillrein-";
const NOT_RUN: &str = "The command was not run.";
const UNSHARED: &str = "skillrein: the workspace has a mount inside, so commands that run at the same \
    time do not share their files. Restart a server to have it see later changes";

pub(super) struct Commands {
    jobs: Jobs,
    layers: Layers,
    pool: SandboxPool,
    traffic: Traffic,
    /// Endings that are still to be judged, oldest first.
    held: VecDeque<(u64, Result<Ending>)>,
    is_confinement_logged: bool,
    pub has_run_on_host: bool,
    /// Those of the last command, which the next will probably have too.
    last_masks: Masks,
    exposure: Exposure,
    sender: Sender<Message>,
}

impl Commands {
    pub fn new(pool: SandboxPool, sender: Sender<Message>) -> Self {
        Self {
            jobs: Jobs::default(),
            layers: Layers::default(),
            pool,
            traffic: Traffic::default(),
            held: VecDeque::new(),
            is_confinement_logged: false,
            has_run_on_host: false,
            last_masks: Masks::default(),
            exposure: Exposure::default(),
            sender,
        }
    }

    pub fn has_any(&self) -> bool {
        !self.jobs.by_id.is_empty()
    }

    pub fn has_one_on_host(&self) -> bool {
        self.jobs.by_id.values().any(|job| job.confined().is_none())
    }

    /// What the running commands have written in the workspace, or have open for writing.
    pub fn unjudged_writes(&self) -> Claims {
        let mut all = Claims::default();
        let layers = self.layers.by_id.values().filter(|layer| !layer.is_abandoned);
        layers.for_each(|layer| all.extend(layer.shared.area().unclaimed(&Claims::default())));
        all
    }

    pub fn with_job(&self, id: u64, act: impl FnOnce(&Job)) {
        if let Some(job) = self.jobs.by_id.get(&id) {
            act(job);
        }
    }

    /// Ends a command, and commits none of its writes.
    pub fn reject(&mut self, id: u64) {
        let Some(job) = self.jobs.by_id.get_mut(&id) else { return };
        job.kill();
        if let Some(command) = job.confined_mut() {
            command.progress = Progress::Rejected { why: None };
        }
    }

    pub fn kill_all(&self) {
        self.jobs.by_id.values().for_each(Job::kill);
    }

    /// Ends the lingering job that this command names, and answers the `client` when it has ended.
    /// For any other command the client comes back.
    pub fn stop_if_named(&mut self, command: &Command, client: Client) -> Option<Client> {
        let named = command.script.trim().strip_prefix(STOP).and_then(|id| id.parse().ok());
        match named.and_then(|id| self.jobs.by_id.get_mut(&id)) {
            Some(job) if !job.is_awaited() => {
                job.client.done = client.done;
                job.kill();
                None
            }
            _ => Some(client),
        }
    }

    pub fn start(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        id: u64,
        (command, caller): (Command, Option<Caller>),
        client: Client,
    ) {
        let cause = Cause {
            tool: None,
            command: Some(command.script.clone()),
            reason: command.reason.clone(),
        };
        client.waiter.give_up_if_interrupted();
        let _on_behalf = session.on_behalf_of([&client.waiter]);
        if let Err(denial) = self.admit_call(session) {
            return client.deny(denial);
        }
        let owners = caller.as_ref().map(|caller| caller.owners.clone());
        let owners = owners.unwrap_or_else(|| agent::owners_of(session, &command));
        match session.acting_for(owners, |session| {
            self.launch(session, views, id, (command, caller), &cause)
        }) {
            Ok(placement) => {
                let job = Job { cause, client, placement };
                let layer = job.confined().map(|command| command.layer);
                self.jobs.by_id.insert(id, job);
                layer.into_iter().for_each(|layer| self.layers.note_members(&self.jobs, layer));
            }
            Err(denial) => client.deny(denial),
        }
    }

    fn launch(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        id: u64,
        (mut command, caller): (Command, Option<Caller>),
        cause: &Cause,
    ) -> Gated<Placement> {
        labels::raise_for_command(session, &command)?;
        session.gate.forget_refusals();
        self.traffic.forget();
        match command.on_host.take() {
            Some(words)
                if caller.is_some() || command.cwd.starts_with(&session.workspace().root) =>
            {
                self.launch_on_host(session, id, words, (command, caller), cause)
            }
            _ => self.launch_confined(session, views, id, command, cause),
        }
    }

    fn launch_confined(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        id: u64,
        mut command: Command,
        cause: &Cause,
    ) -> Gated<Placement> {
        let boot = session.boot;
        let is_closed = session.gate.table().is_closed();
        let outside = match is_closed {
            true => Outside::default(),
            false => Outside::ask(session, views, &command, cause)?,
        };
        let masks = views.masks(session)?;
        self.last_masks = masks.clone();
        let mut environment = environment(session, command.variables.take(), &masks)?;
        loopback::bypass_proxy(&mut environment, &command.script, |port| {
            self.pool.is_served_by_host(port)
        });
        let job = sandbox::Job::new(&command.words, environment.kept(), &command.cwd);
        let view = |session: &Session<'_>| views.masked(session, &masks);
        let arrived = command.arrived.unwrap_or_else(Instant::now);
        let joined = (!is_closed)
            .then(|| self.layers.layer_to_join(session, view, &mut self.jobs, arrived))
            .flatten();
        let shared = joined.map(|layer| self.layers.share(layer)).transpose()?;

        self.pool.connect(session, &self.sender)?;
        let relayed = if command.streams.is_none() {
            Relay::start().doing("open a terminal for the command")?
        } else {
            None
        };
        let (relay, mut relayed) = relayed.unzip();
        if command.is_agent && relayed.is_none() {
            relayed = Some(output::own_streams().doing("hand the agent its streams")?);
        }
        let mut output = Output::default();
        if session.gate.table().has_skill() {
            let (given, check) = (
                relayed.as_ref().or(command.streams.as_ref()),
                ExposureCheck::new(session, &self.sender),
            );
            (output, relayed) = Output::relay(given, relay.is_some(), &check)
                .map(|(output, streams)| (output, Some(streams)))
                .doing("relay the command's output")?;
        }
        let streams =
            relayed.as_ref().or(command.streams.as_ref()).map_or(&[][..], |streams| streams);
        let spare = if !self.has_any() && !outside.changes_view() && !is_closed {
            self.pool.take_spare(&views.version(session, &masks), &job, streams)
        } else {
            None
        };
        let Built { mounted, mut folders } = match spare {
            Some(spare) => spare,
            None => {
                let mut spec = SandboxSpec { shared, ..SandboxSpec::new(session, views, &masks)? };
                if is_closed {
                    spec.view.keep_folder(&command.cwd);
                } else if self.has_any() {
                    self.show_others(session, &masks, &mut spec);
                    if spec.shared.is_none() && spec.view.has_mount_in(&boot.workspace.root) {
                        session.tell(UNSHARED.to_owned());
                    }
                }
                // Only the first process of a PID namespace can take a terminal.
                spec.sees_others &= !command.is_agent;
                outside.show_in(&mut spec.view);
                spec.home.take_if(|_| outside.has_barred_write);
                self.pool.build(spec, &job, streams)?
            }
        };
        // Later sandboxes confine themselves while the decision is synced.
        let is_first = !self.is_confinement_logged;
        let confined = mounted.and_then(|mut mounted| {
            Ok((is_first.then(|| mounted.confinement()).transpose()?, mounted))
        });
        let (first_confinement, mut mounted) = match confined {
            Ok(confined) => confined,
            Err(error) => {
                drop((relay, relayed));
                return self.launch_without_sandbox(session, id, command, cause, error);
            }
        };
        if let Some(Confinement { landlock_abi, seccomp_listener }) = first_confinement {
            session.tell_all(
                folders.staging.notices().iter().map(|notice| format!("skillrein: {notice}")),
            );
            session.log.note(Event::SandboxReady { landlock_abi, seccomp_listener })?;
            self.pool.connect_alone(session, &mut mounted, &self.sender)?;
            self.is_confinement_logged = true;
        }
        if is_closed {
            closed::prove(session, &folders.staging, &mut mounted)?;
        }
        // Whoever reads the command's output waits for our copies of its streams to be closed.
        drop((command.streams.take(), relayed));

        let mut programs =
            command.programs.iter().map(|name| program::in_sandbox(name, boot)).collect();
        if is_closed && command.words.first().is_some_and(|word| word == "bash") {
            closed::leave_to_shell(session, &mut programs);
        }
        let grant = session.decide(Proposal::spawn(programs, cause), NOT_RUN)?;
        let (mount, began) = (mounted.workspace.take(), Instant::now());
        // A session's only command starts from the baseline, which has just been taken.
        let started = match boot.is_lasting() {
            true => folders.staging.split_at.unwrap_or_else(Moment::now),
            false => session.started,
        };
        let check =
            session.gate.table().has_skill().then(|| ExposureCheck::new(session, &self.sender));
        let areas = folders.staging.areas.iter().chain(joined.and_then(|id| self.layers.area(id)));
        let mut unmasked = None;
        let (running, confinement) = mounted.start(grant, &mut session.log, |root| {
            unmasked = check.map(|check| check.follow(root, areas));
        })?;
        let unmasked = unmasked.transpose()?;
        let sender = self.sender.clone();
        running.watch(move |ending| {
            output.flush(matches!(ending, Err(_) | Ok(Ending::Gone { status: 129.., .. })));
            let _ = sender.send(Message::Ended(id, ending));
        })?;

        // Only an agent starts one command while another is running.
        if boot.kind == SessionKind::Agent
            && !is_closed
            && let Some((mount, service)) = mount.zip(self.pool.mount_service())
            && let Some(area) = folders.staging.take_area(&boot.workspace.root)
        {
            self.layers.add(
                id,
                SharedLayer::new(area, mount, service, Rc::clone(&session.latest), started),
            );
        }
        let layer = joined.unwrap_or(id);
        Ok(Placement::Confined(Box::new(Confined {
            running,
            folders,
            layer,
            is_watched: joined.is_some() && confinement.seccomp_listener,
            inferred: Claims::default(),
            is_partly_committed: false,
            takings: 0,
            started,
            began,
            is_server: command.is_agent,
            has_lost_writes: false,
            reported_locks: BTreeSet::new(),
            environment,
            command,
            masks,
            unmasked,
            is_exposed: false,
            is_closed,
            owners: session.gate.table().owners().clone(),
            relay,
            progress: Progress::Running,
            docker_answer: None,
        })))
    }

    fn show_others(&self, session: &mut Session<'_>, masks: &Masks, spec: &mut SandboxSpec) {
        spec.sees_others = self.pool.may_see_others(masks);
        if spec.sees_others {
            spec.view.stand_in_for_socket_tools();
        } else if self.pool.shares_processes() {
            session.tell(
                "skillrein: this command did not see the session's other processes, since one has a \
                 secret file's value in its command line"
                    .to_owned(),
            );
            let lingering = self.jobs.by_id.iter().filter(|(_, job)| !job.is_awaited());
            session.tell_all(lingering.map(|(id, job)| {
                let line = job.cause.command.as_deref().unwrap_or_default();
                format!("  to end `{:.80}`, run just: {STOP}{id}", secrets::redact(line))
            }));
        }
    }

    /// Nothing runs unconfined silently: a person's own command becomes a request for the host.
    fn launch_without_sandbox(
        &mut self,
        session: &mut Session<'_>,
        id: u64,
        command: Command,
        cause: &Cause,
        error: Error,
    ) -> Gated<Placement> {
        session.log.note(Event::SandboxUnavailable { message: error.message.clone() })?;
        if session.boot.is_lasting() {
            return Err(error.into());
        }
        session.tell(format!("skillrein: the sandbox cannot be built: {}", error.message));
        session.tell(format!(
            "  help: {}",
            error.help.as_deref().unwrap_or("`skillrein doctor` gives the remedy")
        ));
        if command.is_atomic {
            return Err(
                Error::runtime("--atomic needs the sandbox, so the command was not run").into()
            );
        }
        self.launch_on_host(session, id, command.words.clone(), (command, None), cause)
    }

    fn launch_on_host(
        &mut self,
        session: &mut Session<'_>,
        id: u64,
        mut words: Vec<OsString>,
        (command, caller): (Command, Option<Caller>),
        cause: &Cause,
    ) -> Gated<Placement> {
        unconfined::refuse_beside_drift(session)?;
        let Command { cwd, streams, script, .. } = command;
        let program =
            program::on_host(words.first().map_or("".as_ref(), OsString::as_os_str), session.boot);
        // An answer for this exact command is for this folder too.
        let mut cause = cause.clone();
        let folder = session.workspace().relative(&cwd);
        if folder != Path::new(".") {
            cause.command = Some(format!("cd {} && {script}", folder.display()));
        }
        if let Some(Caller { variables, .. }) =
            caller.as_ref().filter(|it| !it.variables.is_empty())
        {
            words = [&["/usr/bin/env".into()], &**variables, &words].concat();
        }
        let mut proposal = Proposal::host(program.clone(), Host { words, cwd }, &cause);
        if caller.as_ref().is_some_and(|caller| !caller.is_named) {
            proposal = proposal.beyond_rules();
        }
        session.gate.go_by(caller.as_ref().and_then(|caller| caller.answer.clone()));
        let grant = session.decide(proposal, NOT_RUN);
        session.gate.go_by(None);
        let grant = grant?;
        if let Some(job) = caller.and_then(|it| self.jobs.by_id.get_mut(&it.job)?.confined_mut()) {
            job.docker_answer = Some(HostAnswer::of(&grant));
        }
        self.has_run_on_host = true;
        let before = match Before::take(session) {
            Ok(before) => before,
            Err(error) => {
                grant.failed(&mut session.log, &error.message)?;
                return Err(error.into());
            }
        };
        if streams.is_none() {
            session.tell(format!("skillrein: running {program} outside the sandbox"));
        }
        let sender = self.sender.clone();
        let report = move |ending| drop(sender.send(Message::Ended(id, ending)));
        match Running::on_host(grant, streams) {
            (request, Ok(running)) => {
                running.watch(report)?;
                Ok(Placement::Host { running, request, before })
            }
            (request, Err(cause)) => {
                session.tell(format!("skillrein: cannot run {program}: {cause}"));
                request.failed(&mut session.log, &cause)?;
                let status = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                report(Ok(Ending::Gone { status, symptoms: Symptoms::default() }));
                Ok(Placement::NotStarted)
            }
        }
    }

    pub fn answer_proxy(
        &mut self,
        session: &mut Session<'_>,
        event: skillrein_proxy::Event,
        closed: Option<Owners>,
    ) -> Result<()> {
        let _on_behalf =
            session.on_behalf_of(self.jobs.by_id.values().map(|job| &job.client.waiter));
        if matches!(event, skillrein_proxy::Event::Listening(..)) {
            // Any of them may be the one that listens.
            self.jobs.all_confined_mut().for_each(|command| command.is_server = true);
            self.layers.follow_soon(true);
        }
        if let skillrein_proxy::Event::Wants(_, reply) = &event
            && !self.exposure.check(session, &mut self.jobs)
        {
            let _ = reply.send(Err("a command may have read a secret file".to_owned()));
            return Ok(());
        }
        let newest = self.jobs.by_id.values().next_back();
        session.acting_for(closed.unwrap_or_else(|| self.jobs.all_owners()), |session| {
            self.traffic.answer(session, event, newest)
        })
    }

    /// False if a command could read a secret file that it was refused.
    pub fn check_exposure(&mut self, session: &mut Session<'_>) -> bool {
        let _on_behalf =
            session.on_behalf_of(self.jobs.by_id.values().map(|job| &job.client.waiter));
        self.exposure.check(session, &mut self.jobs)
    }

    pub fn admit_call(&mut self, session: &mut Session<'_>) -> Gated<()> {
        self.exposure.admit(session, &mut self.jobs)
    }

    pub fn hold_ending(&mut self, id: u64, ending: Result<Ending>) {
        match self.jobs.by_id.get(&id) {
            Some(job) if matches!(ending, Ok(Ending::Stopped)) => {
                job.confined()
                    .filter(|command| command.relay.is_some())
                    .into_iter()
                    .for_each(Confined::suspend);
                job.signal(libc::SIGCONT);
            }
            Some(job)
                if job.client.is_foreground && matches!(ending, Ok(Ending::Lingers { .. })) =>
            {
                job.kill()
            }
            _ => self.held.push_back((id, ending)),
        }
    }

    pub fn has_held_endings(&self) -> bool {
        !self.held.is_empty()
    }

    /// A file tool is allowed a path, and opens it a moment later. A link that was committed in
    /// between would lead it elsewhere, so such a command waits for the tool's result.
    pub fn conclude_ended(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        pending: &mut PendingCalls,
    ) {
        for (id, ending) in std::mem::take(&mut self.held) {
            let is_behind = self.held.iter().any(|(earlier, _)| *earlier == id);
            if is_behind || pending.any(Pending::is_opening) && self.may_have_made_link(id, &ending)
            {
                self.held.push_back((id, ending));
                continue;
            }
            self.check_exposure(session);
            if let Some(job) = self.jobs.by_id.remove(&id) {
                self.conclude(session, views, pending, (id, job), ending);
            }
        }
    }

    /// Judges what servers have written at or under these `paths`, so that a call finds it there. A
    /// command of these `owners` needs that only of what it will not share.
    pub fn judge_servers_writes(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        pending: &mut PendingCalls,
        paths: &[PathBuf],
        owners: Option<&Owners>,
    ) -> Result<()> {
        let is_open =
            |it: &&Owners| !session.acting_for((*it).clone(), |it| it.gate.table().is_closed());
        let owners = owners.filter(is_open).map(|owners| session.distinct(owners));
        for id in Vec::from_iter(self.jobs.by_id.keys().copied()) {
            let server = self.jobs.by_id.get(&id).and_then(Job::confined);
            let server = server.filter(|it| it.is_server && !it.is_rejected() && !it.is_exposed);
            let layer = server.and_then(|server| self.layers.by_id.get(&server.layer));
            let Some(layer) = layer.filter(|layer| !layer.is_abandoned) else { continue };
            // Only the workspace is ever shared, and not a folder of skills or a granted one.
            let own = server.into_iter().flat_map(|server| &server.folders.staging.areas);
            let mut unshared = own.filter(|area| !matches!(area.role, Role::Temporary(_))).chain(
                (Some(session.distinct(&layer.owners)) != owners).then(|| layer.shared.area()),
            );
            // As for a command that has ended, a link must not land before a tool opens its path.
            if pending.any(Pending::is_opening) || !unshared.any(|area| area.has_writes_in(paths)) {
                continue;
            }
            self.judge_so_far(session, views, pending, id)?;
        }
        Ok(())
    }

    /// When a running command last wrote to anything that is staged.
    pub fn last_write(&self, id: u64) -> Option<i128> {
        let command = self.jobs.by_id.get(&id)?.confined().filter(|it| !it.is_rejected())?;
        let own = command.folders.staging.areas.iter();
        own.chain(self.layers.area(command.layer)).filter_map(Area::last_change).max()
    }

    /// Judges a running command's writes. False if that was not done.
    pub fn judge_so_far(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        pending: &mut PendingCalls,
        id: u64,
    ) -> Result<bool> {
        pending.settle(session, Pending::has_written)?;
        self.follow(session, &pending.take_recorded(), None);
        if !self.check_exposure(session) {
            return Ok(false);
        }
        let Some(mut job) = self.jobs.by_id.remove(&id) else { return Ok(false) };
        let Job { cause, client, placement: Placement::Confined(command) } = &mut job else {
            return Ok(false);
        };
        let (layer, jobs, layers) = (command.layer, &mut self.jobs, &mut self.layers);
        let in_layer = layers.by_id.get(&layer).map(|layer| &layer.owners);
        let acting = Owners::of_all(in_layer.into_iter().chain([&command.owners]));
        let effects = session.acting_for(acting, |session| {
            let waiter = &client.waiter;
            Conclusion { session, views, jobs, layers, command, cause, waiter }.reach_so_far()
        });
        self.jobs.by_id.insert(id, job);
        let effects = effects?;
        pending.rebase(&effects);
        self.follow(session, &effects, Some(layer));
        Ok(true)
    }

    fn may_have_made_link(&self, id: u64, ending: &Result<Ending>) -> bool {
        let Some(command) = self.jobs.by_id.get(&id).and_then(Job::confined) else { return false };
        matches!(ending, Ok(Ending::Lingers { .. })) || self.has_links(command)
    }

    fn has_links(&self, command: &Confined) -> bool {
        let own = command.folders.staging.areas.iter();
        own.chain(self.layers.area(command.layer)).any(Area::has_links)
    }

    fn conclude(
        &mut self,
        session: &mut Session<'_>,
        views: &Views,
        pending: &mut PendingCalls,
        (id, mut job): (u64, Job),
        ending: Result<Ending>,
    ) {
        let own_status = match ending {
            Ok(Ending::Gone { status, .. }) => status,
            _ => FAILED,
        };
        let was_killed = job.settle_waiter(own_status);
        let Job { cause, client, placement } = job;
        let _on_behalf = session.on_behalf_of([&client.waiter]);
        let (said_before, lingers) =
            (session.notices.len(), matches!(ending, Ok(Ending::Lingers { .. })));
        let mut settled = pending.settle(session, Pending::has_written);
        self.follow(session, &pending.take_recorded(), None);
        if client.is_foreground {
            settled = settled.and_then(|()| self.traffic.abandon(&mut session.log));
        }
        // With nothing else running, a host that was refused was this command's. An agent has been
        // told of it, and has gone on.
        let was_host_refused = client.is_foreground
            && !self.traffic.refused.is_empty()
            && session.boot.confined_agent.is_none();

        let (outcome, confined) = match placement {
            Placement::NotStarted => (Ok(Outcome::of(own_status)), None),
            Placement::Host { request, before, .. } => {
                let recorded = settled.and_then(|()| before.record_changes(session, request));
                if recorded.as_ref().is_ok_and(|effects| !effects.is_empty()) {
                    self.tell_of_unseen_changes(session);
                }
                (
                    recorded.map(|effects| Outcome {
                        effects: effects.into(),
                        ..Outcome::of(own_status)
                    }),
                    None,
                )
            }
            Placement::Confined(mut command) => {
                // The last of its output comes before any question.
                command.relay = None;
                let in_layer = self.layers.by_id.get(&command.layer).map(|layer| &layer.owners);
                let owners = Owners::of_all(in_layer.into_iter().chain([&command.owners]));
                let outcome = session.acting_for(owners, |session| {
                    let conclusion = Conclusion {
                        session,
                        views,
                        jobs: &mut self.jobs,
                        layers: &mut self.layers,
                        command: &mut command,
                        cause: &cause,
                        waiter: &client.waiter,
                    };
                    conclusion.reach(ending, settled, was_host_refused)
                });
                (outcome, Some(command))
            }
        };
        if let Ok(Outcome { effects, .. }) = &outcome {
            pending.rebase(effects);
            self.follow(session, effects, confined.as_ref().map(|command| command.layer));
        }
        if lingers
            && !self.pool.shares_processes()
            && confined.as_ref().is_some_and(|command| command.progress == Progress::Lingering)
        {
            session.tell(format!("skillrein: what this left running is out of sight of later commands. To end it, run just: {STOP}{id}"));
        }
        let is_refused =
            was_host_refused || outcome.as_ref().is_ok_and(|outcome| outcome.is_refused);
        let status = outcome.map(|outcome| outcome.status);
        // Whoever reads the command's output waits for this copy of it to be closed.
        drop(client.waiter);
        let notices = std::mem::take(&mut session.notices);
        let has_left = !client.is_foreground && (was_killed || session.withdrawal.has_happened());
        if has_left || client.done.is_none() {
            // These lines go out with some other command's, or at the session's end.
            let error = status.as_ref().err().map(|error| Denial::Failed(error.clone()));
            let mut lines =
                [notices.clone(), error.map(Denial::into_lines).unwrap_or_default()].concat();
            if lines.len() > said_before {
                let line = cause.command.as_deref().unwrap_or_default();
                let how =
                    if has_left { "was interrupted" } else { "was running in the background" };
                lines.insert(said_before, format!("skillrein: about `{line:.200}`, which {how}:"));
            }
            session.tell_all(lines);
        }
        if let Some(done) = client.done {
            done(Finished { status, is_refused, notices });
            // Whoever waits was woken on this processor, and should not queue behind our tidying.
            thread::yield_now();
        }

        match confined {
            Some(command) if lingers => {
                self.jobs.by_id.insert(
                    id,
                    Job {
                        cause,
                        client: Client::default(),
                        placement: Placement::Confined(command),
                    },
                );
                self.layers.follow_soon(true);
            }
            Some(command) => {
                let Confined { running, folders, layer, .. } = *command;
                let (mounts, folders) = self.layers.release(&self.jobs, (id, layer), folders);
                self.pool.retire(mounts, running, folders);
            }
            None => {}
        }
    }

    /// Brings the running commands up to date with these effects. The layer that they came `from` has
    /// them already.
    pub fn follow(&mut self, session: &mut Session<'_>, effects: &[Effect], from: Option<u64>) {
        self.layers.follow_own(session, &self.jobs, effects, from);
    }

    /// For a job with nothing left to judge at `time`. Its next writes are like those of a command
    /// that started then, so a folder that the person moved earlier is no conflict.
    pub fn start_afresh(&mut self, id: u64, time: Moment) {
        if let Some(command) = self.jobs.by_id.get_mut(&id).and_then(Job::confined_mut)
            && self
                .layers
                .by_id
                .get(&command.layer)
                .is_some_and(|it| it.shared.baseline().is_some())
        {
            command.started = time;
        }
    }

    pub fn next_follow(&self) -> Option<Instant> {
        self.layers.next_follow
    }

    pub fn follow_if_due(&mut self, session: &mut Session<'_>) {
        self.layers.follow_if_due(session, &self.jobs);
    }

    /// Has the next command's sandbox built ahead, if what it will show is known by now.
    pub fn prepare_spare(&mut self, session: &Session<'_>, views: &Views) {
        let version = views.version(session, &self.last_masks);
        if !self.layers.is_empty() || !self.pool.wants_spare(&version) {
            return;
        }
        // Which files a pattern shows or hides is settled when a sandbox is built.
        let (table, root) = (session.gate.table(), &session.workspace().root);
        let mut granted =
            table.allowances().chain(session.gate.answered_paths()).flat_map(|it| &it.paths);
        if !table.is_closed()
            && table.unreadable().next().is_none()
            && granted.all(|glob| glob.base.starts_with(root))
            && views.agent.as_ref().is_some_and(|agent| agent.erased(session).is_empty())
            && self.pool.connect(session, &self.sender).is_ok()
            && let Ok(spec) = SandboxSpec::new(session, views, &self.last_masks)
            && !spec.view.has_mount_in(root)
        {
            self.pool.prepare_spare(version, spec);
        }
    }

    /// Comes when no command is left. Returns once nothing is mounted.
    pub fn close(&mut self, session: &mut Session<'_>) -> Result<()> {
        self.pool.close();
        self.traffic.abandon(&mut session.log)
    }
}

/// `given` are the variables that a harness gave the command, in place of our own.
fn environment(
    session: &mut Session<'_>,
    given: Option<Vec<(OsString, OsString)>>,
    masks: &Masks,
) -> Result<Environment> {
    let (boot, table) = (session.boot, session.gate.table());
    let is_approved = |name: &str| {
        boot.pass_env.iter().any(|passed| passed == name)
            || table.allows_by_name(&format!("env:{name}"))
    };
    let variables = given.unwrap_or_else(|| boot.variables().collect());
    let mut environment = Environment::filter(variables, boot.setup.profile, is_approved);
    if table.has_skill() {
        environment.keep_for_skill(is_approved);
    }
    // Without it, bash looks for the login shell in /etc/passwd, and that would be logged as denied.
    if table.is_closed() && environment.paths("SHELL").next().is_none() {
        environment.set("SHELL", "/bin/bash");
    }
    masks.apply_to(&mut environment, is_approved);
    let names = environment.kept().filter_map(|(name, _)| name.into_string().ok());
    let passed = Vec::from_iter(names.filter(|name| is_approved(name)));
    session.add_placeholders(&mut environment, |name| passed.iter().any(|it| it == name))?;
    Ok(environment)
}

/// What came of a command that ran.
struct Outcome {
    status: u8,
    /// Its writes were.
    is_refused: bool,
    effects: Effects,
}

impl Outcome {
    fn of(status: u8) -> Self {
        Self { status, is_refused: false, effects: Effects::default() }
    }
}
