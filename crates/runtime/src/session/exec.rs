//! A session of one command.

use std::{
    collections::HashSet,
    ffi::OsString,
    io,
    path::PathBuf,
    process::{Child, Command},
    rc::Rc,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
};

use rustix::process::{Pid, Signal, kill_process};
use skillrein_core::{
    audit::{Cause, Event},
    base::{
        Error, Result,
        home::Home,
        progress,
        text::{note, shell_quote},
    },
    gate::{Call, Grant, Outcome, Proposal, Target},
    model::{Kind, Profile},
    skill::SkillDir,
};
use skillrein_sandbox::{self as sandbox, Ending, Job, Running, Sandbox, StartState};

use super::{
    Bootstrap, REFUSED, Session, Terms,
    host::{program_name, suspend},
    keeping::Caches,
    locate::locate,
    long_work::Waiter,
    traffic::{Traffic, egress},
    transaction::{Transacted, Work},
};
use crate::{
    broker::Terminal,
    session::network::{Report, Served},
};

#[derive(Debug)]
pub struct Exec {
    pub command: Vec<OsString>,
    /// Folders or names.
    pub skills: Vec<PathBuf>,
    /// Ask to run outside the sandbox.
    pub host: bool,
    /// Commit only if the command succeeds.
    pub atomic: bool,
}

/// Runs the command under the gate, and returns the status to exit with. `report` prints an error
/// that ends the session, and gives the status for it.
pub fn exec(request: &Exec, terms: Terms, report: fn(Error) -> u8) -> Result<u8> {
    let boot = Bootstrap::new(Home::from_env()?, &terms, false)?;
    let skills = locate(&request.skills, &boot)?;
    let job = Job::new(&request.command, boot.environment.kept(), &boot.cwd);
    let sandbox = (!request.host).then(|| Sandbox::alone(&job)).transpose()?;
    let mut session = Session::open(&boot, terms, &request.command, Some(Box::new(Terminal)))?;

    let words = Vec::from_iter(request.command.iter().map(|word| shell_quote(word.display())));
    let cause = Cause { command: Some(words.join(" ")), ..Cause::default() };
    let (reporter, reports) = mpsc::channel();
    let mut run = Run { session: &mut session, request, cause, reporter, reports };
    let outcome = run.begin(skills).and_then(|()| match sandbox {
        Some(sandbox) => run.confined(sandbox),
        None => run.on_host(),
    });
    // Reported before the log closes, since it may go to a file whose final state is logged.
    let status = outcome.unwrap_or_else(report);
    session.close(status).map(|()| status)
}

struct Run<'s, 'a> {
    session: &'s mut Session<'a>,
    request: &'s Exec,
    cause: Cause,
    reporter: Sender<Report>,
    reports: Receiver<Report>,
}

fn tell(lines: &[String]) {
    lines.iter().for_each(|line| note!("{line}"));
}

impl Run<'_, '_> {
    fn begin(&mut self, skills: Vec<SkillDir>) -> Result<()> {
        let session = &mut *self.session;
        let reporter = self.reporter.clone();
        sandbox::catch_signals(
            move |signal| drop(reporter.send(Report::Signal(signal))),
            Arc::clone(&session.stop),
            Arc::clone(&session.interrupts),
        )?;
        session.start_with(skills)
    }

    fn leave_to_start(&mut self, call: Call) -> Result<Option<Grant>> {
        let session = &mut *self.session;
        match session.gate.decide(Proposal::of(call, &self.cause), &mut session.books.log)? {
            Outcome::Approved(grant) => return Ok(Some(grant)),
            Outcome::Refused(refused) => {
                tell(&session.explain(&refused, "The command was not run."))
            }
        }
        Ok(None)
    }

    fn confined(&mut self, sandbox: Sandbox) -> Result<u8> {
        let line = self.cause.command.as_deref().unwrap_or_default();
        self.session.uncover_for(line, &self.session.boot.cwd)?;
        let (session, boot) = (&*self.session, self.session.boot);
        let caches = Caches::claim(&boot.workspace, &session.cache_key())?;
        let mut view = session.plain_view()?;
        session.pin_skills(&mut view);
        session.apply_grants(&mut view)?;
        let mut staging = view.prepare(&session.books.scratch, &caches.dir)?;
        staging.notices().iter().for_each(|notice| note!("skillrein: {notice}"));
        staging.copy_foreign(&boot.workspace.root, &session.books.baseline.foreign())?;
        let mounted = staging.mount(sandbox, &boot.workspace.root, session.forwards(), None);
        let mut ready = match mounted.and_then(sandbox::Mounted::ready) {
            Ok(ready) => ready,
            Err(error) => return self.without_sandbox(&error),
        };
        let (landlock_abi, seccomp_listener) = (ready.landlock_abi, ready.seccomp_listener);
        self.session.books.log.note(Event::SandboxReady { landlock_abi, seccomp_listener })?;
        Served::start(ready.listeners()?, &self.reporter, boot.profile == Profile::Open)?;

        let program = Target::Name(program_name(&self.request.command, boot, false));
        let Some(grant) = self.leave_to_start(Call::new(Kind::SpawnProc, program))? else {
            return Ok(REFUSED);
        };
        let log = &mut self.session.books.log;
        let running = match ready.start(&grant) {
            Ok(running) => running,
            Err(error) => return grant.failed(log, &error.message).and(Err(error)),
        };
        grant.executed(log, None)?;
        let mut traffic = Traffic::default();
        let (status, complaints) = self.supervise(&running, &mut traffic)?;

        if status != 0 {
            let places = self.session.gate.table().places();
            let hints = sandbox::hints(&complaints, &staging, places, &boot.cwd, &boot.environment);
            hints.iter().for_each(|hint| note!("skillrein: hint: {hint}"));
        }
        let status = if traffic.refused.is_empty() { status } else { REFUSED };
        self.conclude(&staging.areas, status)
    }

    fn conclude(&mut self, areas: &[sandbox::Area], status: u8) -> Result<u8> {
        const UNSUCCESSFUL: &str = "the command did not succeed, and --atomic was given";
        let (books, workspace) = (&self.session.books, self.session.workspace());
        let (baseline, time) = (Rc::clone(&books.baseline), books.started);
        let work = Work {
            areas,
            start: StartState {
                workspace,
                baseline: Some(&baseline),
                earlier: &baseline,
                edited: HashSet::new(),
                time,
            },
            cause: &self.cause,
            discard: (self.request.atomic && status != 0).then_some(UNSUCCESSFUL),
            placeholders: &[],
            is_mixed: false,
            waiter: &Waiter { output: progress::standard_error(), ..Waiter::default() },
        };
        match self.session.transact(&work)? {
            Transacted::Committed(_, remarks) => tell(&remarks),
            Transacted::Discarded => note!("skillrein: {UNSUCCESSFUL}. Nothing was written."),
            Transacted::Refused(lines) => {
                tell(&lines);
                return Ok(REFUSED);
            }
        }
        Ok(status)
    }

    fn next_report(&self) -> Result<Report> {
        self.reports.recv().map_err(|_| Error::runtime("lost track of the command"))
    }

    fn supervise(&mut self, running: &Running, traffic: &mut Traffic) -> Result<(u8, String)> {
        let reporter = self.reporter.clone();
        running.watch(move |ending| drop(reporter.send(Report::Ended(ending))))?;
        loop {
            match self.next_report()? {
                Report::Signal(libc::SIGTSTP) => running.frozen(suspend),
                Report::Signal(signal) => running.signal(signal),
                Report::Ended(ending) => {
                    traffic.abandon(&mut self.session.books.log)?;
                    if let Ending::Gone { status, complaints } = ending? {
                        return Ok((status, complaints));
                    }
                }
                report => {
                    let session = &mut *self.session;
                    let asks = matches!(&report, Report::Proxy(skillrein_proxy::Event::Wants(to, _)) if session.gate.would_ask(&[egress(to).because_of(&self.cause)]));
                    let carry = || session.carry(report, &self.cause, traffic);
                    tell(&if asks { running.frozen(carry) } else { carry() }?);
                }
            }
        }
    }

    /// Nothing runs unconfined silently: the command becomes a request for the host.
    fn without_sandbox(&mut self, error: &Error) -> Result<u8> {
        self.session
            .books
            .log
            .note(Event::SandboxUnavailable { message: error.message.clone() })?;
        note!("skillrein: the sandbox cannot be built: {}", error.message);
        note!("  help: {}", error.help.as_deref().unwrap_or("`skillrein doctor` gives the remedy"));
        if self.request.atomic {
            return Err(Error::runtime("--atomic needs the sandbox, so the command was not run"));
        }
        self.on_host()
    }

    fn on_host(&mut self) -> Result<u8> {
        let boot = self.session.boot;
        if let Some(skill) = self.session.skills.iter().find(|skill| !skill.is_current) {
            let name = &skill.dir.name;
            return Err(Error::check(format!(
                "outside the sandbox, {name} would run as bytes that were not approved"
            ))
            .help("restore the skill, or review it with `skillrein approve`"));
        }
        let program = program_name(&self.request.command, boot, true);
        let call = Call::new(Kind::ToolInvoke, Target::HostProgram(program.clone()));
        let Some(grant) = self.leave_to_start(call)? else { return Ok(REFUSED) };
        note!("skillrein: running {program} outside the sandbox");
        let mut words = self.request.command.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        match command.args(words).current_dir(&boot.cwd).spawn() {
            Ok(child) => {
                let status = self.wait_for(child)?;
                self.session.record_observed(grant, None).map(|_| status)
            }
            Err(cause) => {
                note!("skillrein: cannot run {program}: {cause}");
                grant.failed(&mut self.session.books.log, &cause)?;
                Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
            }
        }
    }

    fn wait_for(&self, child: Child) -> Result<u8> {
        let (pid, reporter) = (Pid::from_child(&child), self.reporter.clone());
        Ending::of_unconfined(child, move |ending| drop(reporter.send(Report::Ended(ending))))?;
        loop {
            match self.next_report()? {
                Report::Ended(ending) => {
                    if let Ending::Gone { status, .. } = ending? {
                        return Ok(status);
                    }
                }
                Report::Signal(libc::SIGTSTP) => suspend(),
                // The command shares our terminal, which sends it the keyboard's signals itself.
                Report::Signal(libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH) => {}
                Report::Signal(number) => {
                    let _ = Signal::from_named_raw(number).map(|signal| kill_process(pid, signal));
                }
                _ => {}
            }
        }
    }
}
