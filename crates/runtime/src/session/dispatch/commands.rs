//! Envelopes that run a command.

use std::{
    collections::HashSet,
    rc::Rc,
    sync::mpsc::{self, Receiver, Sender},
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::Cause,
    base::{Context, Error, Result},
    gate::{Call, Target},
    model::Kind,
};
use skillrein_sandbox::{
    self as sandbox, Capture, Ending, Job, Moment, Network, Running, StartState,
};

use super::{Dispatcher, Ended, Status, Step, Watch};
use crate::session::{
    host::programs_of,
    live::{
        script,
        yard::{Recipe, Yard},
    },
    long_work::Waiter,
    network::{Report, Served},
    traffic::Traffic,
    transaction::{Transacted, Work},
};

/// Of a command's output, this much of the end is kept.
const KEPT: usize = 64 << 10;

pub struct Shell {
    yard: Yard,
    reporter: Sender<Report>,
    reports: Receiver<Report>,
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.yard.close();
    }
}

/// How a command ended.
struct Gone {
    status: u8,
    complaints: String,
    /// skillrein's own lines.
    said: Vec<String>,
    was_refused: bool,
}

impl Dispatcher<'_> {
    /// The caller's executor has no sandbox, so the command is a request for the host. A rule for
    /// one program is not leave for whatever else a line of shell can do.
    pub(super) fn run_unconfined(&mut self, script: &str, cause: &Cause) -> Result<Step> {
        self.claim(|watch| !matches!(watch, Watch::Nothing))?;
        if let Some(name) = self.skills().iter().find(|it| !it.is_current).map(|it| &it.dir.name) {
            let why =
                format!("outside the sandbox, {name} would run as bytes that were not approved");
            return self.turn_away(Status::Refused, &why);
        }
        let mut programs = programs_of(script, self.session.boot, true);
        let sets_variable = script.split_whitespace().next().is_some_and(|it| it.contains('='));
        programs.extend((sets_variable || !script::is_literal(script)).then(|| "bash".to_owned()));
        let call = |name| Call::new(Kind::ToolInvoke, Target::HostProgram(name));
        let before = self.session.before_unconfined(&self.session.books.baseline)?;
        let granted = self.decide(programs.into_iter().map(call).collect(), cause)?;
        Ok(granted
            .map_or_else(Step::Ended, |grant| Step::Granted(grant, Watch::Workspace(before), None)))
    }

    pub(super) fn run_confined(
        &mut self,
        script: &str,
        timeout: Duration,
        cause: &Cause,
    ) -> Result<Ended> {
        let shell = self.shell.take().map_or_else(|| self.open_shell(), Ok)?;
        let ended = self.run_in(&shell, script, timeout, cause);
        // After an error, reports of this command could be taken for the next one's.
        self.shell = ended.is_ok().then_some(shell);
        ended
    }

    fn open_shell(&self) -> Result<Shell> {
        let (reporter, reports) = mpsc::channel();
        let (network, listeners) = Network::open()?;
        let network = (network, Served::start(listeners, &reporter, false)?);
        Ok(Shell { yard: Yard::open(network, &self.session)?, reporter, reports })
    }

    fn run_in(
        &mut self,
        shell: &Shell,
        script: &str,
        timeout: Duration,
        cause: &Cause,
    ) -> Result<Ended> {
        let boot = self.session.boot;
        self.session.uncover_for(script, &boot.workspace.root)?;
        self.session.gate.forget_refusals();
        let call = |name| Call::new(Kind::SpawnProc, Target::Name(name));
        let calls = programs_of(script, boot, false).into_iter().map(call).collect();
        let grant = match self.decide(calls, cause)? {
            Ok(grant) => grant,
            Err(ended) => return Ok(ended),
        };

        shell.yard.served.forward(self.session.forwards());
        let job = Job::new(["bash", "-c", script], boot.environment.kept(), &boot.workspace.root);
        let mut start = || {
            let (streams, output) = Capture::start(KEPT).doing("make a pipe")?;
            let recipe =
                Recipe { view: self.view()?, cache_key: self.session.cache_key(), shared: None };
            let (mounted, berth) = shell.yard.build(recipe, &job, &streams)?;
            let time = Moment::now();
            Ok::<_, Error>((mounted.ready()?.start(&grant)?, berth, output, time))
        };
        let (running, berth, output, time) = match start() {
            Ok(started) => started,
            Err(error) => return grant.failed(self.log(), &error.message).and(Err(error)),
        };
        grant.executed(self.log(), None)?;
        let Gone { status, complaints, mut said, mut was_refused } =
            self.supervise(shell, &running, timeout, cause)?;
        if status != 0 {
            let places = self.session.gate.table().places();
            let hints =
                sandbox::hints(&complaints, &berth.staging, places, &job.cwd, &boot.environment);
            said.extend(hints.iter().map(|hint| format!("skillrein: hint: {hint}")));
            said.push(format!("exit status {status}"));
        }
        let (workspace, earlier) = (&boot.workspace, Rc::clone(&self.session.books.baseline));
        let work = Work {
            areas: &berth.staging.areas,
            start: StartState {
                workspace,
                baseline: None,
                earlier: &earlier,
                edited: HashSet::new(),
                time,
            },
            cause,
            discard: None,
            placeholders: &[],
            is_mixed: false,
            waiter: &Waiter::default(),
        };
        match self.session.transact(&work)? {
            Transacted::Committed(_, remarks) => said.extend(remarks),
            Transacted::Refused(lines) => {
                said.extend(lines);
                was_refused = true;
            }
            Transacted::Discarded => {}
        }
        shell.yard.retire(Vec::new(), running, vec![berth]);
        let status = match (was_refused, status) {
            (true, _) => Status::Refused,
            (_, 0) => Status::Executed,
            _ => Status::Failed,
        };
        Ok((status, output.finish(Duration::MAX) + &said.join("\n")))
    }

    /// Answers the proxy until the command is gone. What it leaves running is ended with it.
    fn supervise(
        &mut self,
        shell: &Shell,
        running: &Running,
        timeout: Duration,
        cause: &Cause,
    ) -> Result<Gone> {
        let reporter = shell.reporter.clone();
        running.watch(move |ending| drop(reporter.send(Report::Ended(ending))))?;
        let (mut traffic, mut said, mut own_status) = (Traffic::default(), Vec::new(), None);
        let mut deadline = Some(Instant::now() + timeout);
        loop {
            let left =
                deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
            match shell.reports.recv_timeout(left) {
                Ok(Report::Ended(ending)) => match ending? {
                    Ending::Gone { status, complaints } => {
                        traffic.abandon(self.log())?;
                        let (status, was_refused) =
                            (own_status.unwrap_or(status), !traffic.refused.is_empty());
                        return Ok(Gone { status, complaints, said, was_refused });
                    }
                    Ending::Lingers { status, .. } => {
                        own_status = Some(status);
                        running.kill();
                    }
                    Ending::Stopped => {}
                },
                Ok(report) => said.extend(self.session.carry(report, cause, &mut traffic)?),
                Err(_) => {}
            }
            if deadline.take_if(|it| *it <= Instant::now()).is_some() {
                said.push("skillrein: it ran out of time, and was ended".to_owned());
                running.kill();
            }
        }
    }
}
