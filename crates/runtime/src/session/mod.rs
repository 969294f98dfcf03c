//! A session: bootstrap and admission, the supervisor, and undo.

mod admit;
mod advice;
mod books;
mod bootstrap;
pub mod dispatch;
mod exec;
mod git;
mod host;
mod invocation;
mod keeping;
mod labels;
pub mod live;
mod locate;
mod long_work;
mod network;
mod protect;
mod redirect;
mod rounds;
mod traffic;
mod transaction;
mod undo;
mod view;
mod writing;

use std::{
    ffi::OsString,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

pub use admit::Admitted;
pub use bootstrap::Bootstrap;
pub use exec::{Exec, exec};
pub use host::suspend;
pub use keeping::settle;
pub use protect::is_protected;
pub use transaction::read_text;
pub use undo::{UndoPreview, preview_undo, undo};

use skillrein_core::{
    audit::{Event, Finding, Workspace},
    base::Result,
    gate::{Broker, BrokerChoice, Gate, Overseer},
    model::{PolicyFile, Profile},
    trust::Revocations,
};

use self::books::Books;
use crate::broker::{Inbox, Person, Screen, Webhook};

/// A command's status when an effect or a host was refused.
pub const REFUSED: u8 = 77;
/// When skillrein failed or met a conflict. Apart from what commands use, as with `env`.
pub const FAILED: u8 = 125;

/// What the operator sets for a session.
pub struct Terms {
    pub workspace: Option<PathBuf>,
    pub profile: Profile,
    pub policy: Option<PathBuf>,
    pub broker: BrokerChoice,
    /// Variables to pass although they look like credentials.
    pub env: Vec<String>,
    pub overseer: Option<Box<dyn Overseer>>,
}

/// The supervisor. It alone holds the gate and the log, on one thread.
struct Session<'a> {
    boot: &'a Bootstrap,
    books: Books,
    skills: Vec<Admitted>,
    gate: Gate,
    /// Set when skillrein is told to stop.
    stop: Arc<AtomicBool>,
    /// How often the keyboard has interrupted it.
    interrupts: Arc<AtomicU64>,
    /// What the last check between rounds found, so that each finding is logged once.
    reported: Vec<Finding>,
}

impl<'a> Session<'a> {
    fn open(
        boot: &'a Bootstrap,
        terms: Terms,
        command: &[OsString],
        screen: Option<Box<dyn Screen>>,
    ) -> Result<Self> {
        Self::open_with(boot, terms, command, screen, None)
    }

    /// `own` is the broker of a program that uses the library.
    fn open_with(
        boot: &'a Bootstrap,
        terms: Terms,
        command: &[OsString],
        screen: Option<Box<dyn Screen>>,
        mut own: Option<Box<dyn Broker>>,
    ) -> Result<Self> {
        if terms.broker == BrokerChoice::Webhook {
            own = Some(Box::new(Webhook::new(
                &boot.home,
                &boot.settings,
                Some(&boot.workspace.root),
            )?));
        }
        let (books, stop) = (Books::open(boot, command, terms.broker)?, Arc::default());
        let person = Person {
            screen,
            inbox: Inbox::new(&boot.home),
            is_patient: boot.is_lasting && terms.broker == BrokerChoice::Interactive,
            session: books.log.id().to_string(),
            timeout: boot.settings.prompt_timeout(),
            policy_file: boot.home.config.join(PolicyFile::OPERATOR),
            is_lasting: boot.is_lasting,
            stop: Arc::clone(&stop),
        };
        let mut gate =
            Gate::new(boot.table(Vec::new()), terms.broker, own.unwrap_or(Box::new(person)));
        let home = boot.home.clone();
        gate.revoked = Some(Box::new(move || Revocations::load(&home)));
        gate.overseer = terms.overseer;
        Ok(Self {
            boot,
            books,
            skills: Vec::new(),
            gate,
            stop,
            interrupts: Arc::default(),
            reported: Vec::new(),
        })
    }

    /// Before any skill is admitted.
    fn start_overseer(&mut self) -> Result<()> {
        let (places, stop) = (self.gate.table().places().clone(), Arc::clone(&self.stop));
        let Some(overseer) = &mut self.gate.overseer else { return Ok(()) };
        overseer.start(&places, stop, &mut self.books.log)
    }

    fn workspace(&self) -> &'a Workspace {
        &self.boot.workspace
    }

    fn old_bytes(&self) -> PathBuf {
        self.books.log.id().old_bytes(&self.boot.home)
    }

    fn active(&self) -> impl Iterator<Item = &Admitted> + Clone {
        self.skills.iter().filter(|skill| skill.is_active)
    }

    /// Hands the overseer the log's head, which must be sealed.
    fn lodge(&mut self, closed: bool) -> Result<()> {
        let (log, (records, head)) = (self.books.log.id(), self.books.log.head());
        self.gate.overseer.as_mut().map_or(Ok(()), |it| it.lodge(log, records, head, closed))
    }

    /// Fails, once the log is closed, if the last round's check does.
    fn close(mut self, status: u8) -> Result<()> {
        self.books.tidy(self.boot)?;
        let was_aborted = self.gate.halted().is_some();
        let checked = self.between_rounds(|_| false).and_then(|()| self.ensure_running());
        let checked = if was_aborted { Ok(()) } else { checked };
        let status = if checked.is_ok() { status } else { FAILED };
        if let Some(overseer) = &mut self.gate.overseer {
            for skill in self.skills.iter().filter(|skill| skill.is_active) {
                overseer.unload(skill.subject(), &mut self.books.log);
            }
            overseer.end(status, &mut self.books.log);
        }
        self.books.log.note(Event::SessionEnd { status })?;
        let (id, (records, head)) = (self.books.log.id().clone(), self.books.log.head());
        self.books.log.close()?;
        self.gate.overseer.as_mut().map_or(Ok(()), |it| it.lodge(&id, records, head, true))?;
        checked
    }
}
