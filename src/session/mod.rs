//! A session: bootstrap and admission, one supervised command, and undo.

mod admit;
mod bootstrap;
mod confined;
mod git;
mod host;
mod keeping;
mod protect;
mod redirect;
mod transaction;
mod undo;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::AtomicBool,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use jiff::Timestamp;
pub use keeping::settle;
pub use undo::undo;

use self::{admit::Admitted, bootstrap::Bootstrap};
use crate::{
    audit::{Event, Log, LogId, Snapshot, Start, Workspace},
    base::{
        Error, Result,
        files::{self, Format},
        home::Home,
        text::{abridge, note, shell_quote},
    },
    broker::Terminal,
    gate::{BrokerChoice, Gate, Places, Refused, suggest_grants},
    model::{PolicyFile, Profile},
    sandbox::{self, Report, Sandbox},
};

/// `exec`'s status when an effect or a host was refused.
const REFUSED: u8 = 77;

/// One command, and the terms that it runs under.
#[derive(Debug)]
pub struct Exec {
    pub command: Vec<OsString>,
    /// Folders or names.
    pub skills: Vec<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub profile: Profile,
    pub policy: Option<PathBuf>,
    pub broker: BrokerChoice,
    /// Variables to pass although they look like credentials.
    pub env: Vec<String>,
    /// Ask to run outside the sandbox.
    pub host: bool,
    /// Commit only if the command succeeds.
    pub atomic: bool,
}

/// Runs the command under the gate, and returns the status to exit with. `report` prints an error
/// that ends the session, and gives the status for it.
pub fn exec(request: &Exec, report: fn(Error) -> u8) -> Result<u8> {
    let boot = Bootstrap::new(Home::from_env()?, request)?;
    let skills = admit::locate(&request.skills, &boot)?;
    let sandbox =
        (!request.host).then(|| Sandbox::spawn(&request.command, &boot.environment)).transpose()?;
    let mut books = Books::open(&boot, request)?;

    let outcome = admit::admit(skills, &boot, &mut books).and_then(|skills| {
        let mut session = Session::new(request, &boot, &mut books, skills)?;
        match sandbox {
            Some(sandbox) => session.run_confined(sandbox),
            None => session.run_on_host(),
        }
    });
    // Reported before the log closes, since it may go to a file whose final state is logged.
    let status = outcome.unwrap_or_else(report);
    books.close(&boot, status).map(|()| status)
}

/// What a session keeps on disk.
struct Books {
    log: Log,
    baseline: Snapshot,
    /// Nanoseconds since 1970, from before the baseline was taken.
    started: i128,
    /// Its staging folder. One that outlives its log's writer marks a crash.
    scratch: PathBuf,
}

impl Books {
    fn open(boot: &Bootstrap, request: &Exec) -> Result<Self> {
        let Bootstrap { home, workspace, .. } = boot;
        let lock = settle(home, workspace)?;
        let started = Timestamp::now().as_nanosecond();
        let (hash, baseline) = workspace.record_baseline(&lock)?;
        let id = LogId::new_session()?;
        let mut log = Log::open(home, &id)?;
        log.note(Event::SessionStart(Start {
            format: Format,
            workspace: workspace.root.clone().into(),
            command: request.command.iter().map(|word| Path::new(word).into()).collect(),
            profile: request.profile,
            broker: request.broker.to_string(),
            baseline: hash,
            commits: workspace.commit_count(&lock)?,
        }))?;
        log.seal()?;
        let scratch = keeping::scratch(workspace, &id);
        files::private_dir(&scratch)?;
        workspace.add_session(&lock, &id)?;
        Ok(Self { log, baseline, started, scratch })
    }

    fn close(mut self, boot: &Bootstrap, status: u8) -> Result<()> {
        self.record_redirections(boot)?;
        // What is left in the folder goes when the next command settles the workspace.
        if files::remove_tree(&self.scratch).is_ok() {
            let nanoseconds = Timestamp::now().as_nanosecond() - self.started;
            // A second more, since file times lag the clock.
            let running_for =
                Duration::from_nanos(nanoseconds.try_into().unwrap_or(0)) + Duration::from_secs(1);
            keeping::prune(&boot.home, &boot.settings, self.log.id(), running_for);
        }
        self.log.note(Event::SessionEnd { status })?;
        self.log.close()
    }
}

/// The supervisor. It alone holds the gate and the log, on one thread.
struct Session<'a> {
    request: &'a Exec,
    boot: &'a Bootstrap,
    books: &'a mut Books,
    skills: Vec<Admitted>,
    gate: Gate,
    reporter: Sender<Report>,
    reports: Receiver<Report>,
}

impl<'a> Session<'a> {
    fn new(
        request: &'a Exec,
        boot: &'a Bootstrap,
        books: &'a mut Books,
        skills: Vec<Admitted>,
    ) -> Result<Self> {
        let ((reporter, reports), stop) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        sandbox::catch_signals(reporter.clone(), Arc::clone(&stop))?;
        let terminal = Terminal {
            command: Vec::from_iter(request.command.iter().map(|word| shell_quote(word.display())))
                .join(" "),
            timeout: boot.settings.prompt_timeout(),
            policy_file: boot.home.config.join(PolicyFile::OPERATOR),
            stop,
        };
        let table = boot.table(skills.iter().map(Admitted::active).collect());
        let gate = Gate::new(table, request.broker, Box::new(terminal));
        Ok(Self { request, boot, books, skills, gate, reporter, reports })
    }

    fn workspace(&self) -> &'a Workspace {
        &self.boot.workspace
    }

    /// Tells the person, or the agent, what was refused and what would allow it.
    fn explain(&self, refused: &Refused, consequence: &str) {
        note!("skillrein: refused: {}. {consequence}", refused.reason);
        abridge(refused.calls.iter().map(|(_, line)| line.clone()), 20)
            .iter()
            .for_each(|line| note!("  {line}"));
        let table = self.gate.table();
        let calls = || refused.calls.iter().map(|(call, _)| call);
        if !calls().all(|call| table.is_routine(call)) {
            note!(
                "  help: no grant covers all of this; run it in a terminal, where you will be asked"
            );
        }
        let grants = suggest_grants(
            calls().filter(|call| table.is_grantable(call)),
            table.places(),
            Places::spell,
        );
        let quoted = |flag: &str| {
            Vec::from_iter(grants.iter().map(|cap| format!("{flag}{}", shell_quote(cap))))
        };
        match self.skills.as_slice() {
            _ if grants.is_empty() => {}
            // Approving a drifted skill again would also approve its changed bytes.
            [skill, ..]
                if self.skills.iter().all(|it| it.is_current && it.dir.name == skill.dir.name)
                    && grants.iter().all(|cap| cap.fit_for_manifest().is_ok()) =>
            {
                let held = skill.capabilities().map(|cap| format!("--cap {}", shell_quote(cap)));
                let caps = Vec::from_iter(held.chain(quoted("--cap "))).join(" ");
                let dirs = Vec::from_iter(
                    self.skills.iter().map(|it| shell_quote(it.dir.named.display())),
                );
                note!("  help: to grant it: skillrein approve {} {caps}", dirs.join(" "));
            }
            _ => {
                let policy =
                    self.boot.home.abbreviate(&self.boot.home.config.join(PolicyFile::OPERATOR));
                note!(
                    "  help: to allow it, add an `allow` rule to {policy} for {}",
                    quoted("").join(" and ")
                );
            }
        }
    }
}
