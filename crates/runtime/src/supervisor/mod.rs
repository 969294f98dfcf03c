//! The supervisor. It alone holds a session's gate and log, on one thread, and takes every command
//! and tool call from its request to its last record.
//!
//! A front end that waits for each call uses it directly. One with threads of its own, such as a
//! harness's, sends calls through a [`Handle`] while the supervisor [serves](Supervisor::serve) it.

mod agent;
mod call;
mod commands;
mod confined_agent;
mod handle;
mod tools;
mod views;

use std::{
    ffi::OsString,
    fs::File,
    os::fd::OwnedFd,
    path::Path,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::{Duration, Instant},
};

pub use agent::{
    Catalogue, Discovery, FoundSkill, HarnessLayout, LaunchSpec, Rewritten, SkillPlace,
    TemporaryAccess,
};
pub use call::{
    Act, Change, Command, Edit, Executor, FAILED, Finished, PathUse, Permit, REFUSED, ToolCall,
};
pub use commands::SandboxPool;
pub use commands::closed::is_probe;
pub use handle::{Handle, HookEvent, ListedSkill, LoadedSkill};
use rustix::process::{self, Signal};
use skillrein_core::{
    admitted::Admitted,
    audit::{Attempt, Cause, Finding, Log},
    base::{
        Error, Result, progress,
        text::{abridge, note},
    },
    gate::{Gate, Owners},
    model::Label,
    skill::SkillDir,
};
use skillrein_proxy::Event as ProxyEvent;
use skillrein_sandbox::{self as sandbox, Ending};

use self::{
    agent::AgentView,
    commands::{Client, Commands, Job},
    confined_agent::AgentsWrites,
    handle::{Message, Reply},
    tools::{Pending, PendingCalls},
    views::Views,
};
use crate::{
    Bootstrap, Deciders, Denial, Gated, IsCancelled,
    session::{
        Session, admission, check,
        long_work::Waiter,
        undo::{self, UndoRequest, Undone},
    },
};

/// How often what waits for a file tool is looked at again.
const RETRY_EVERY: Duration = Duration::from_millis(100);
const SEAL_WITHIN: Duration = Duration::from_millis(100);

/// What drives an agent's session: a harness, or an MCP client.
pub trait FrontEnd {
    /// Begins to serve. A harness's files go in `kit`, which it sees at `sandbox::KIT`.
    fn open(&mut self, kit: &Path, workspace: &Path, handle: Handle) -> Result<Option<LaunchSpec>>;

    /// The agent itself, if it is to run in the sandbox.
    fn confined_agent(&self) -> Option<Command> {
        None
    }

    /// Says whether the client has left, after which nobody is asked anything.
    fn has_left(&self) -> Option<IsCancelled> {
        None
    }

    /// Takes over the terminal, if there is one, and gives the streams of the harness's own.
    fn streams(&mut self) -> Result<Option<[OwnedFd; 3]>> {
        Ok(None)
    }

    /// Hands the terminal back to the shell until that continues us.
    fn suspend(&self) {
        suspend();
    }

    /// Nothing more will be drawn or asked.
    fn close(&mut self) {}
}

pub struct Supervisor<'a> {
    session: Session<'a>,
    views: Views,
    commands: Commands,
    pending: PendingCalls,
    /// Writes that wait for an earlier one to the same file.
    queued: Vec<(ToolCall, Reply)>,
    /// The last shell call that a hook announced, whose reason goes with its command.
    announced: Cause,
    /// What the person has taken back, until the agent has been told.
    undone: Vec<String>,
    /// When to sync the records of requests that needed no decision of their own.
    seal_at: Option<Instant>,
    sender: Sender<Message>,
    messages: Receiver<Message>,
}

impl<'a> Supervisor<'a> {
    /// `name` is the session's command line in its log.
    pub fn open(
        boot: &'a Bootstrap,
        name: &[OsString],
        deciders: Deciders,
        pool: SandboxPool,
    ) -> Result<Self> {
        let (sender, messages) = mpsc::channel();
        Ok(Self {
            session: Session::open(boot, name, deciders)?,
            views: Views::default(),
            commands: Commands::new(pool, sender.clone()),
            pending: PendingCalls::default(),
            queued: Vec::new(),
            announced: Cause::default(),
            undone: Vec::new(),
            seal_at: None,
            sender,
            messages,
        })
    }

    pub fn skills(&self) -> &[Admitted] {
        &self.session.skills
    }

    /// What was proved of the last closed command before it started.
    pub fn obligations(&self) -> &[skillrein_core::gate::Obligation] {
        &self.session.obligations
    }

    pub fn gate(&mut self) -> &mut Gate {
        &mut self.session.gate
    }

    pub fn log(&mut self) -> &mut Log {
        &mut self.session.log
    }

    /// From now on, signals to this process go on to what it runs.
    pub fn catch_signals(&self) -> Result<()> {
        let sender = self.sender.clone();
        sandbox::catch_signals(
            move |signal| drop(sender.send(Message::OwnSignal(signal))),
            Arc::clone(&self.session.stop),
            Arc::clone(&self.session.interrupts),
        )
    }

    /// For a session whose skills are all active from the start.
    pub fn start_with(&mut self, skills: Vec<SkillDir>) -> Result<()> {
        admission::start_overseer(&mut self.session)?;
        for (index, dir) in skills.into_iter().enumerate() {
            let candidate = self.session.boot.assess(dir)?;
            admission::admit(&mut self.session, candidate, true)??;
            admission::activate(&mut self.session, index)?.map_err(Error::check)?;
        }
        Ok(())
    }

    /// Runs one command to its end, and ends whatever it leaves running. If one of its requests
    /// cannot be decided, it is ended and writes nothing.
    pub fn run(&mut self, command: Command, timeout: Option<Duration>) -> Result<Finished> {
        let (id, (done, finished)) = (handle::new_command_id(), mpsc::channel());
        let output = if command.streams.is_none() { progress::standard_error() } else { None };
        let client = Client {
            done: Some(Box::new(move |outcome| drop(done.send(outcome)))),
            waiter: Waiter { output, ..Waiter::default() },
            is_foreground: true,
        };
        let mut writes = command.is_agent.then(|| AgentsWrites::of(id));
        self.commands.start(&mut self.session, &self.views, id, (command, None), client);
        let (mut deadline, mut failure) = (timeout.map(|timeout| Instant::now() + timeout), None);
        loop {
            if let Ok(outcome) = finished.try_recv() {
                return failure.map_or(Ok(outcome), Err);
            }
            let next_look = writes.as_ref().map(|writes| writes.next_look);
            let handled = match self.next_message(deadline.or(next_look)) {
                Some(Message::OwnSignal(signal)) => {
                    self.commands.with_job(id, |job| job.pass_on(signal));
                    Ok(())
                }
                Some(message) => self.handle(message),
                None => Ok(()),
            };
            if let Err(error) =
                handled.and_then(|()| writes.iter_mut().try_for_each(|it| it.judge_if_due(self)))
            {
                failure.get_or_insert(error);
                self.commands.reject(id);
            }
            if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                self.session.tell("skillrein: it ran out of time, and was ended".to_owned());
                self.commands.with_job(id, Job::kill);
            }
            self.conclude_ended();
        }
    }

    /// Gates a tool's call. If someone else is to carry it out, they then `report` on it.
    pub fn decide(&mut self, call: ToolCall) -> Gated<Permit> {
        self.commands.admit_call(&mut self.session)?;
        if let Act::Read { paths, .. } = &call.act {
            let spell = |path: &PathBuf| agent::spelled_out(&self.session, path, &call.cwd);
            self.judge_servers_writes(&Vec::from_iter(paths.iter().map(spell)), None)?;
        }
        let permit = tools::decide(&mut self.session, &mut self.views, &mut self.pending, call);
        self.show_recorded();
        permit
    }

    /// Logs what became of a delegated call. False if none has this id.
    pub fn report(&mut self, id: &str, error: Option<&str>) -> Result<bool> {
        let was_pending = self.pending.report(&mut self.session, id, error);
        self.show_recorded();
        was_pending
    }

    /// For data that a front end brings in. `source` says what that is.
    pub fn raise(&mut self, label: &Label, source: &str) -> Gated<()> {
        let session = &mut self.session;
        session
            .boot
            .trust
            .check_clearance(label)
            .map_err(|refusal| session.refuse(refusal.message))?;
        Ok(session.gate.raise(label, source, &mut session.log)?)
    }

    /// The biconditional, now. What a call that is under way may have written is left out.
    pub fn check(&mut self) -> Result<Vec<Finding>> {
        let mut findings = check::findings(&mut self.session)?;
        findings.retain(|finding| !self.pending.may_explain(finding));
        Ok(findings)
    }

    /// The check that a `tested` skill calls for before each call. Fails once that has aborted the
    /// session.
    pub fn between_rounds(&mut self) -> Result<()> {
        if self.commands.has_one_on_host() || self.pending.any(Pending::is_unreported_by_harness) {
            return self.session.ensure_running();
        }
        check::between_rounds(&mut self.session, |finding| self.pending.may_explain(finding))
    }

    /// What the harness's side has set out to change in the workspace, and whether that is all that
    /// the agent can have changed outside the gate. A command on the host may leave a container behind.
    pub fn attempts(&self) -> (Vec<Attempt>, bool) {
        let (all, is_complete) =
            sandbox::read_attempts(&self.session.scratch.join(agent::ATTEMPTS));
        let is_confined = self.session.boot.confined_agent.is_some();
        (all, (is_complete || is_confined) && !self.commands.has_run_on_host)
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.session.ensure_running()
    }

    /// Shows an agent its skills and serves it, until it or the front end is done. Returns its status.
    pub fn serve(&mut self, front: &mut dyn FrontEnd, discovery: Discovery) -> Result<u8> {
        if let Some(has_left) = front.has_left() {
            self.session.withdrawal.follow(has_left);
        }
        let status =
            self.start_agent(front, discovery).and_then(|()| match front.confined_agent() {
                Some(agent) => self.run_agent(agent),
                None => self.serve_agent(front),
            });
        let ended = self.end_all();
        front.close();
        for line in self.session.notices.drain(..) {
            note!("{line}");
        }
        status.and_then(|status| ended.map(|()| status))
    }

    /// Fails, once the log is closed, if the last round's check does.
    pub fn close(mut self, status: u8) -> Result<()> {
        let ended = self.end_all();
        self.session.close(if ended.is_ok() { status } else { FAILED }).and(ended)
    }

    fn start_agent(&mut self, front: &mut dyn FrontEnd, discovery: Discovery) -> Result<()> {
        admission::start_overseer(&mut self.session)?;
        let sender = self.sender.clone();
        undo::control::serve(&self.session.scratch, move |it| {
            drop(sender.send(Message::Undo(it)))
        })?;
        let agent = AgentView::new(&mut self.session, discovery)?;
        self.views.agent.insert(agent).start(&mut self.session, front, &self.sender)
    }

    fn serve_agent(&mut self, front: &dyn FrontEnd) -> Result<u8> {
        loop {
            self.session.ensure_running()?;
            self.conclude_ended();
            for (call, reply) in std::mem::take(&mut self.queued) {
                self.handle(Message::Hook(HookEvent::Before(call), reply))?;
            }
            self.commands.prepare_spare(&self.session, &self.views);
            let message = self.next_message(None);
            let harness = self.views.agent.as_ref().and_then(AgentView::harness);
            match (message, harness) {
                (None, _) => {}
                (Some(Message::Quit), _) => return Ok(0),
                // The session has ended it, and a notice says why.
                (Some(Message::HarnessEnded(_)), None) => return Ok(REFUSED),
                (Some(Message::HarnessEnded(ending)), _) => {
                    if let Ending::Gone { status, .. } = ending? {
                        return Ok(status);
                    }
                    front.suspend();
                    harness.iter().for_each(|harness| harness.signal(libc::SIGCONT));
                }
                (Some(Message::OwnSignal(libc::SIGTSTP)), _) => front.suspend(),
                (Some(Message::OwnSignal(signal)), Some(harness))
                    if !came_from_terminal(signal) =>
                {
                    harness.signal(signal)
                }
                (
                    Some(Message::OwnSignal(
                        signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGHUP),
                    )),
                    None,
                ) => {
                    return Ok(128 + signal as u8);
                }
                (Some(message), _) => self.handle(message)?,
            }
        }
    }

    /// `None` if the `deadline`, or anything else that is due, came first.
    fn next_message(&mut self, deadline: Option<Instant>) -> Option<Message> {
        if self.seal_at.take_if(|due| *due <= Instant::now()).is_some() {
            // A log that has failed refuses every later decision.
            let _ = self.session.log.flush();
        }
        let is_waiting = self.commands.has_held_endings() || !self.queued.is_empty();
        let retry = is_waiting.then(|| Instant::now() + RETRY_EVERY);
        let Some(due) = [deadline, retry, self.seal_at, self.commands.next_follow()]
            .into_iter()
            .flatten()
            .min()
        else {
            return self.messages.recv().ok();
        };
        let message =
            self.messages.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
        if message.is_none() {
            self.commands.follow_if_due(&mut self.session);
        }
        message
    }

    /// What goes wrong with one call is that call's denial. Were it the log, every later call would
    /// be denied too.
    fn handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Hook(HookEvent::Before(call), reply)
                if self.pending.holds_up(&self.session, &call) =>
            {
                self.queued.push((call, reply));
            }
            Message::Hook(event, reply) => {
                let _on_behalf = self.session.on_behalf_of([&reply.waiter]);
                let needs_masks = !matches!(
                    event,
                    HookEvent::After { .. }
                        | HookEvent::SkillLoad(_)
                        | HookEvent::SkillsOffered(_)
                        | HookEvent::ReportsOrigins(_)
                );
                let verdict = self.on_hook(event).and_then(|()| {
                    let mut agents = self.views.agent.iter_mut().filter(|_| needs_masks);
                    Ok(agents.try_for_each(|agent| agent.mask_secret_files(&mut self.session))?)
                });
                self.show_recorded();
                let _ =
                    reply.verdict.send(verdict.map_err(|denial| denial.into_lines().join("\n")));
            }
            Message::Undo(queued) => queued.answer(|request| self.undo(request)),
            Message::List(reply) => {
                drop(reply.send(self.skills().iter().map(ListedSkill::of).collect()))
            }
            Message::Command(id, command, client) => self.on_command(id, *command, client),
            Message::Signal(id, signal) => self.commands.with_job(id, |job| job.signal(signal)),
            Message::Hangup(id) => self.commands.with_job(id, Job::hang_up),
            Message::Ended(id, ending) => self.commands.hold_ending(id, ending),
            Message::Proxy(event, closed) => {
                if matches!(event, ProxyEvent::Covered(..)) {
                    self.seal_at.get_or_insert_with(|| Instant::now() + SEAL_WITHIN);
                }
                self.commands.answer_proxy(&mut self.session, event, closed)?;
            }
            Message::CheckExposure(reply) => {
                let _ = reply.send(self.commands.check_exposure(&mut self.session));
            }
            Message::OwnSignal(_) | Message::HarnessEnded(_) | Message::Quit => {}
        }
        Ok(())
    }

    fn on_hook(&mut self, event: HookEvent) -> Gated<()> {
        let Self { session, views, pending, .. } = self;
        views.agent.iter_mut().try_for_each(|agent| agent.record_own_edits(session))?;
        match event {
            HookEvent::Malformed(why) => Err(session.refuse(why)),
            HookEvent::Prompt { text, cwd } => {
                pending.settle(session, Pending::is_past_opening)?;
                views
                    .agent
                    .iter_mut()
                    .try_for_each(|agent| agent.notice_prompt(session, &text, &cwd))
            }
            HookEvent::Slash(name) => {
                views.agent.iter_mut().try_for_each(|agent| agent.load_by_name(session, &name))
            }
            HookEvent::InlineCommand { skill, command } => views
                .agent
                .iter_mut()
                .try_for_each(|agent| agent.check_inline_command(session, &skill, &command)),
            HookEvent::ReportsOrigins(does) => {
                views.agent.iter_mut().for_each(|agent| agent.expect_origins(does));
                Ok(())
            }
            HookEvent::SkillLoad(skill) => {
                views.agent.iter_mut().try_for_each(|agent| agent.check_origin(session, &skill))
            }
            HookEvent::SkillsOffered(folders) => Ok(views
                .agent
                .iter_mut()
                .try_for_each(|agent| agent.hide_unknown(session, &folders))?),
            HookEvent::Subagent { name, is_starting } => views
                .agent
                .iter_mut()
                .try_for_each(|agent| agent.admit_subagent(session, &name, is_starting)),
            HookEvent::Entering(folder) => Ok(views
                .agent
                .iter_mut()
                .try_for_each(|agent| agent.locate(session, &folder, &folder).map(drop))?),
            HookEvent::After { id, error } => Ok(self.report(&id, error.as_deref()).map(drop)?),
            HookEvent::Before(call) => {
                pending.settle_forgotten(session)?;
                self.tell_of_undo()?;
                self.between_rounds()?;
                if matches!(call.act, Act::Shell) {
                    self.announced = call.cause.clone();
                }
                match self.decide(call)? {
                    // Only a denial keeps the harness from making the write again.
                    Permit::Committed { remarks, effects } => {
                        let mut files = effects.iter().filter(|it| !it.is_dir());
                        let saved = match files.all(|it| agent::is_draft(&self.session, &it.path)) {
                            true => vec![format!("skillrein: {}.", agent::DRAFT_SAVED)],
                            false => agent::show_edits(&self.session, &effects),
                        };
                        Err(Denial::Refused([saved, remarks].concat()))
                    }
                    Permit::NotNeeded | Permit::Delegated { .. } => Ok(()),
                }
            }
        }
    }

    /// For the person, from another terminal or the console.
    fn undo(&mut self, request: &UndoRequest) -> Result<Undone> {
        let Self { session, pending, commands, .. } = self;
        pending.settle(session, Pending::has_written)?;
        if pending.any(Pending::is_still_writing) || commands.has_one_on_host() {
            return Err(Error::check(
                "one of the session's tools is changing files, so nothing was undone",
            )
            .help(
                "try again when it has finished or, if you interrupted it, after your next prompt",
            ));
        }
        commands.follow(session, &pending.take_recorded(), None);
        let (boot, id, lock) = (session.boot, session.log.id().clone(), session.lock_workspace()?);
        let (log, unjudged) = (&mut session.log, commands.unjudged_writes());
        log.flush()?;
        let undone =
            undo::carry_out(&boot.home, (&boot.workspace, &lock), &id, request, &unjudged, || {
                Ok(log)
            })?;
        drop(lock);
        if request.is_dry_run {
            return Ok(undone);
        }
        pending.rebase(&undone.effects);
        commands.follow(session, &undone.effects, None);
        self.undone.extend(abridge(undone.effects.iter().map(|effect| format!("  {effect}")), 20));
        Ok(undone)
    }

    /// Turns the next call back, since it was planned for files that have changed. A refusal is the
    /// one thing that every harness passes on to its model.
    fn tell_of_undo(&mut self) -> Gated<()> {
        if self.undone.is_empty() {
            return Ok(());
        }
        let lead = "skillrein: this call was not made, because the person has just undone or redone some \
            of your work. Make it again if it still fits. Their changes:";
        Err(Denial::Refused([lead.to_owned()].into_iter().chain(self.undone.drain(..)).collect()))
    }

    fn judge_servers_writes(&mut self, paths: &[PathBuf], owners: Option<&Owners>) -> Result<()> {
        let Self { commands, session, views, pending, .. } = self;
        commands.judge_servers_writes(session, views, pending, paths, owners)
    }

    fn on_command(&mut self, id: u64, mut command: Command, client: Client) {
        if let Some(process) = command.asked_by {
            let Self { commands, session, views, pending, .. } = self;
            return match commands.prepare_docker(session, views, pending, process, &mut command) {
                Ok(caller) => commands.start(session, views, id, (command, Some(caller)), client),
                Err(denial) => client.deny(denial),
            };
        }
        let Some(client) = self.commands.stop_if_named(&command, client) else { return };
        if self.announced.command.as_ref() == Some(&command.script) {
            command.reason.clone_from(&self.announced.reason);
        }
        let noticed = self
            .views
            .agent
            .iter_mut()
            .try_for_each(|agent| agent.notice_command(&mut self.session, &command));
        let noticed = noticed.and_then(|()| {
            self.tell_of_undo()?;
            if self.commands.has_any() {
                let paths = agent::in_command(&self.session, &command);
                self.judge_servers_writes(
                    &paths,
                    Some(&agent::owners_of(&self.session, &command)),
                )?;
            }
            if let Some(agent) = &mut self.views.agent {
                agent.refresh_drafts(&self.session, &command)?;
            }
            Ok(self.between_rounds()?)
        });
        match noticed {
            Ok(()) => {
                self.commands.start(&mut self.session, &self.views, id, (command, None), client)
            }
            Err(denial) => client.deny(denial),
        }
    }

    fn conclude_ended(&mut self) {
        self.commands.conclude_ended(&mut self.session, &self.views, &mut self.pending);
    }

    /// Shows the running commands what tools have written.
    fn show_recorded(&mut self) {
        self.commands.follow(&mut self.session, &self.pending.take_recorded(), None);
    }

    /// Ends what still runs, and judges what it wrote.
    fn end_all(&mut self) -> Result<()> {
        self.views.agent.iter_mut().for_each(AgentView::end_harness);
        self.commands.kill_all();
        self.pending.settle(&mut self.session, |_| true)?;
        self.show_recorded();
        self.conclude_ended();
        while self.commands.has_any() {
            let message =
                self.messages.recv().map_err(|_| Error::runtime("lost track of a command"))?;
            if matches!(
                message,
                Message::Ended(..)
                    | Message::CheckExposure(_)
                    | Message::Proxy(ProxyEvent::Dialled(..) | ProxyEvent::Covered(..), _)
            ) {
                self.handle(message)?;
                self.conclude_ended();
            }
        }
        self.commands.close(&mut self.session)?;
        self.views.agent.take().map_or(Ok(()), |agent| agent.close(&mut self.session))
    }
}

/// Stops this process until the shell continues it.
pub fn suspend() {
    let _ = process::kill_process(process::getpid(), Signal::STOP);
}

/// A terminal signals its whole foreground, so the harness has had these already.
fn came_from_terminal(signal: i32) -> bool {
    let foreground =
        File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH)
        && foreground == Some(process::getpgrp())
}
