//! A session's gate, log and admitted skills, and the steps that change them. The supervisor says
//! when each step is due.

pub(crate) mod admission;
pub(crate) mod advice;
pub(crate) mod check;
mod created;
mod credentials;
pub(crate) mod delegated_write;
pub(crate) mod fetch;
pub(crate) mod git;
pub(crate) mod labels;
pub(crate) mod long_work;
mod protected;
pub(crate) mod push;
mod recovery;
mod redirect;
mod registries;
pub(crate) mod retention;
mod runs_later;
mod scripts;
pub(crate) mod secret_files;
mod spare_copies;
pub(crate) mod transaction;
pub(crate) mod unconfined;
pub(crate) mod undo;
pub(crate) mod withdrawal;

use std::{
    collections::HashMap,
    ffi::OsString,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

pub use recovery::settle;
use skillrein_core::{
    admitted::Admitted,
    audit::{Event, Finding, Log, LogId, RunningCheck, Snapshot, Start, Workspace, WorkspaceLock},
    base::{Error, Result, files, format::Format, text::note},
    gate::{Broker, BrokerChoice, Gate, Grant, Obligation, Outcome, Overseer, Owners, Proposal},
    model::{Hash, PolicyFile, secrets},
};
use skillrein_sandbox::Moment;
pub use transaction::read_text;
pub use undo::{Extent, UndoPreview, UndoRequest, Undone, preview_undo, undo};
pub use withdrawal::IsCancelled;

use self::{
    created::Created, credentials::Credentials, registries::Registries, secret_files::SecretFiles,
    spare_copies::SpareCopies, withdrawal::Withdrawal,
};
use crate::{
    Bootstrap, FAILED,
    broker::{Inbox, Person, Screen, Webhook},
};

/// Who is there to be asked.
pub enum Asked {
    /// On this screen, if there is one, and in the inbox.
    Person(Option<Box<dyn Screen>>),
    /// The broker of a program that uses the library.
    Program(Box<dyn Broker>),
}

/// Who has a say besides the manifests and the policy.
pub struct Deciders {
    pub asked: Asked,
    pub overseer: Option<Box<dyn Overseer>>,
}

/// Why a call was not carried out.
#[derive(Debug)]
pub enum Denial {
    /// With the lines that say so. The log has the refusal already.
    Refused(Vec<String>),
    Failed(Error),
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Denial {
    pub fn into_lines(self) -> Vec<String> {
        match self {
            Self::Refused(lines) => lines,
            Self::Failed(error) => {
                let help = error.help.map(|help| format!("help: {help}"));
                let rest = error.details.into_iter().chain(help).map(|line| format!("  {line}"));
                [format!("skillrein: {}", error.message)].into_iter().chain(rest).collect()
            }
        }
    }
}

pub type Gated<T> = Result<T, Denial>;

pub(crate) struct Session<'a> {
    pub boot: &'a Bootstrap,
    pub log: Log,
    pub gate: Gate,
    pub skills: Vec<Admitted>,
    /// The workspace when the session began, and a moment from before that was read.
    pub baseline: Rc<Snapshot>,
    pub started: Moment,
    /// The last snapshot, which is the next one's cache.
    pub latest: Rc<Snapshot>,
    /// Its staging folder. One that outlives its log's writer marks a crash.
    pub scratch: PathBuf,
    spare_copies: SpareCopies,
    check: RunningCheck,
    /// For the agent, with the next command's output.
    pub notices: Vec<String>,
    /// Set when skillrein is told to stop.
    pub stop: Arc<AtomicBool>,
    /// How often the keyboard, or the end of the harness, has interrupted it.
    pub interrupts: Arc<AtomicU64>,
    pub withdrawal: Withdrawal,
    pub created: Created,
    /// What was proved of the last closed command.
    pub obligations: Vec<Obligation>,
    registries: Registries,
    secret_files: SecretFiles,
    credentials: Credentials,
    /// By the top of each repository.
    fetched: HashMap<PathBuf, fetch::Fetched>,
    /// A repository for each push, with its objects. A later push leaves those out.
    pushed: Vec<tempfile::TempDir>,
    /// What the last check between rounds found, so that each finding is logged once.
    reported: Vec<Finding>,
}

impl<'a> Session<'a> {
    /// `command` names the session in its log.
    pub fn open(boot: &'a Bootstrap, command: &[OsString], deciders: Deciders) -> Result<Self> {
        let Bootstrap { home, workspace, .. } = boot;
        let asked = match boot.broker {
            BrokerChoice::Webhook => {
                Asked::Program(Box::new(Webhook::new(home, &boot.settings, Some(&workspace.root))?))
            }
            _ => deciders.asked,
        };
        let lock = settle(home, workspace)?;
        if workspace.commit_count(&lock)? == 0 && workspace.sessions()?.is_empty() {
            recovery::warn_of_copied_commit(home, workspace);
        }
        let started = Moment::now();
        let (hash, baseline) = workspace.record_baseline(&lock)?;
        let id = LogId::new_session()?;
        let mut log = Log::open(home, &id)?;
        log.note(Event::SessionStart(Start {
            format: Format::CURRENT,
            workspace: workspace.root.clone().into(),
            command: command.iter().map(|word| Path::new(word).into()).collect(),
            profile: boot.setup.profile,
            broker: boot.broker.to_string(),
            baseline: hash,
            commits: workspace.commit_count(&lock)?,
        }))?;
        log.seal()?;
        let scratch = retention::scratch(workspace, &id);
        files::private_dir(&scratch)?;
        workspace.add_session(&lock, &id)?;

        let (stop, withdrawal) = (Arc::default(), Withdrawal::default());
        let broker: Box<dyn Broker> = match asked {
            Asked::Program(broker) => {
                Box::new(withdrawal::WhileAwaited(broker, withdrawal.clone()))
            }
            Asked::Person(screen) => Box::new(Person {
                screen,
                inbox: Inbox::new(home),
                is_patient: boot.is_lasting() && boot.broker == BrokerChoice::Interactive,
                session: id.to_string(),
                timeout: boot.settings.prompt_timeout(),
                policy_file: home.config.join(PolicyFile::OPERATOR),
                is_lasting: boot.is_lasting(),
                stop: Arc::clone(&stop),
                withdrawal: withdrawal.clone(),
                last_approved: None,
            }),
        };
        let mut gate = Gate::new(&boot.setup, home.clone(), boot.broker, broker);
        gate.overseer = deciders.overseer;
        let registries = Registries::new(boot, &baseline);
        let baseline = Rc::new(baseline);
        Ok(Self {
            boot,
            log,
            gate,
            skills: Vec::new(),
            latest: Rc::clone(&baseline),
            baseline,
            started,
            scratch,
            spare_copies: SpareCopies::default(),
            check: RunningCheck::default(),
            notices: Vec::new(),
            stop,
            interrupts: Arc::default(),
            withdrawal,
            created: Created::default(),
            obligations: Vec::new(),
            registries,
            secret_files: SecretFiles::default(),
            credentials: Credentials::default(),
            fetched: HashMap::new(),
            pushed: Vec::new(),
            reported: Vec::new(),
        })
    }

    pub fn workspace(&self) -> &'a Workspace {
        &self.boot.workspace
    }

    pub fn lock_workspace(&self) -> Result<WorkspaceLock> {
        settle(&self.boot.home, self.workspace())
    }

    pub fn snapshot(&mut self) -> Result<Rc<Snapshot>> {
        self.latest = Rc::new(Snapshot::take(&self.workspace().root, Some(&self.latest))?);
        Ok(Rc::clone(&self.latest))
    }

    pub fn old_bytes(&self) -> PathBuf {
        self.log.id().old_bytes(&self.boot.home)
    }

    pub fn active(&self) -> impl Iterator<Item = &Admitted> + Clone {
        self.skills.iter().filter(|skill| skill.is_active)
    }

    /// The folder that a harness sees at `sandbox::KIT`.
    pub fn kit(&self) -> PathBuf {
        self.scratch.join("kit")
    }

    /// The owners of what is being judged, or else all active skills.
    pub fn acting(&self) -> impl Iterator<Item = &Admitted> + Clone {
        let all = self.skills.iter().enumerate();
        all.filter(|(place, skill)| skill.is_active && self.gate.table().owners().include(*place))
            .map(|(_, skill)| skill)
    }

    /// Does `work` with only what these `owners` are granted.
    pub fn acting_for<T>(&mut self, owners: Owners, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.gate.act_for(owners);
        let outcome = work(self);
        self.gate.act_for(before);
        outcome
    }

    /// The same `owners`, or none while their grants are all that the session has.
    pub fn distinct(&self, owners: &Owners) -> Owners {
        let first = self.active().next().map(Admitted::manifest);
        let is_alone = self.active().all(|skill| Some(skill.manifest()) == first);
        if is_alone && !self.gate.table().has_agent_only_rule() {
            Owners::default()
        } else {
            owners.clone()
        }
    }

    /// The same for all commands that have the grants of the one that is being judged.
    pub fn grants_key(&self) -> Hash {
        let table = self.gate.table();
        let skills = Vec::from_iter(self.acting().map(|skill| (&skill.dir().path, skill.level())));
        let owners = self.distinct(table.owners());
        Hash::of(format!("{:?}", (owners, skills, table.level(), table.is_closed())))
    }

    /// The skills that were revoked since they were admitted.
    pub fn revoked(&self) -> impl Iterator<Item = &Admitted> {
        self.skills.iter().filter(|skill| self.gate.revocation_of(skill).is_some())
    }

    /// A person reads it at once, and an agent with its next command's output.
    pub fn tell(&mut self, line: String) {
        if self.boot.is_lasting() {
            self.notices.push(line);
        } else {
            note!("{line}");
        }
    }

    pub fn tell_all(&mut self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.tell(line));
    }

    /// Puts a proposal to the gate. `if_refused` says what then has not happened.
    pub fn decide<A>(&mut self, proposal: Proposal<'_, A>, if_refused: &str) -> Gated<Grant<A>> {
        match self.gate.decide(proposal, &mut self.log)? {
            Outcome::Approved(grant) => Ok(grant),
            Outcome::Refused(refused) => {
                Err(Denial::Refused(advice::explain(self, &refused, if_refused)))
            }
        }
    }

    /// Logs the refusal of something that never became a request.
    pub fn refuse(&mut self, why: impl AsRef<str>) -> Denial {
        let message = format!("{:.2000}", secrets::redact(why.as_ref()));
        let line = format!("skillrein: refused: {message}.");
        match self.log.note(Event::HarnessRefused { message }).and_then(|()| self.log.seal()) {
            Ok(()) => Denial::Refused(vec![line]),
            Err(error) => Denial::Failed(error),
        }
    }

    /// Hands the overseer the log's head, after a commit. The closing checkpoint covers this one,
    /// and its failure is reported.
    pub fn lodge_checkpoint(&mut self) {
        if let Some(overseer) = &mut self.gate.overseer {
            let (records, head) = self.log.head();
            let _ = overseer.lodge(self.log.id(), records, head, false);
        }
    }

    /// Fails once the session was aborted.
    pub fn ensure_running(&self) -> Result<()> {
        let Some(why) = self.gate.halted() else { return Ok(()) };
        let id = self.log.id();
        Err(Error::check(why).help(format!(
            "`skillrein audit check {id}` lists what differs, and `skillrein undo {id}` puts files back"
        )))
    }

    /// Fails, once the log is closed, if the last round's check does.
    pub fn close(mut self, status: u8) -> Result<()> {
        redirect::record(&mut self)?;
        // What is left in the folder goes when the next command settles the workspace.
        if files::remove_tree(&self.scratch).is_ok() {
            retention::prune(&self.boot.home, &self.boot.settings, self.log.id(), self.started);
        }
        // The last check reads all of the log.
        self.check = RunningCheck::default();
        let checked = match self.gate.halted() {
            Some(_reported_already) => Ok(()),
            None => check::between_rounds(&mut self, |_| false),
        };
        let status = if checked.is_ok() { status } else { FAILED };
        if let Some(overseer) = &mut self.gate.overseer {
            for skill in self.skills.iter().filter(|skill| skill.is_active) {
                overseer.unload(skill.into(), &mut self.log);
            }
            overseer.end(status, &mut self.log);
        }
        self.log.note(Event::SessionEnd { status })?;
        let (id, (records, head)) = (self.log.id().clone(), self.log.head());
        self.log.close()?;
        if let Some(overseer) = &mut self.gate.overseer {
            overseer.lodge(&id, records, head, true)?;
        }
        checked
    }
}
