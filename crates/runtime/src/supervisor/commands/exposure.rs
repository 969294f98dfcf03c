//! A sandbox's masks are fixed when it is built, so a command can read a secret file that comes
//! later. Once it has opened one, nothing leaves it until the person has allowed the file.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::Cause,
    base::{Context, Result},
};
use skillrein_sandbox::{Area, Frozen, SandboxRoot};

use super::{Job, Jobs, Message, Placement};
use crate::{
    Denial, Gated,
    session::{
        Session,
        secret_files::{self, Unmasked, Watch},
    },
};

const ENDED: &str = "That file, a copy such as git makes, or a folder whose file was gone again at once, was written \
    while the command ran, too late to give it placeholders, and the command may have read it. So it was ended, and the rest of its output was withheld. \
    Run it again to give it placeholders; in a session, allow the file or start a new one first.";
const SHUT: &str = "An earlier command could read that file, and may have left a copy in /tmp. \
    Allow the file, or start a new session.";
/// The older a marker is, the sooner the kernel evicts it.
const MARK_EVERY: Duration = Duration::from_secs(5);
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// For the threads that pass on a command's output and traffic.
#[derive(Clone)]
pub struct ExposureCheck {
    watch: Arc<Watch>,
    sender: Sender<Message>,
}

impl ExposureCheck {
    pub fn new(session: &Session<'_>, sender: &Sender<Message>) -> Self {
        Self { watch: secret_files::watch(session), sender: sender.clone() }
    }

    /// For a command that is about to start at this `root`. The check is also made while it is silent,
    /// since a file may be gone again by the time that it speaks.
    pub fn follow<'a>(
        self,
        root: &SandboxRoot,
        areas: impl Iterator<Item = &'a Area>,
    ) -> Result<Arc<Mutex<Unmasked>>> {
        let unmasked = self.watch.add_command(root, areas);
        let (command, mut due) = (Arc::downgrade(&unmasked), Instant::now());
        let keep_checking = move || {
            let mut marked = Instant::now();
            loop {
                thread::sleep(CHECK_EVERY);
                if command.strong_count() == 0 {
                    return;
                }
                if Instant::now() < due {
                    self.watch.catch_up();
                    continue;
                }
                if marked.elapsed() > MARK_EVERY {
                    self.watch.mark_lookups();
                    marked = Instant::now();
                }
                let began = Instant::now();
                self.passes();
                due = Instant::now() + (began.elapsed() * 4).min(25 * CHECK_EVERY);
            }
        };
        thread::Builder::new().spawn(keep_checking).doing("start a thread").map(|_| unmasked)
    }

    /// Whether the bytes that have been read from commands so far may go on. It waits for the person.
    pub fn passes(&self) -> bool {
        self.watch.is_quiet() || {
            let (reply, answer) = mpsc::channel();
            let _ = self.sender.send(Message::CheckExposure(reply));
            loop {
                match answer.recv_timeout(CHECK_EVERY) {
                    // The supervisor may be busy for minutes, with a question or a large commit.
                    Err(RecvTimeoutError::Timeout) => self.watch.catch_up(),
                    answer => break answer.unwrap_or(false),
                }
            }
        }
    }
}

/// The secret files that were refused to a command which could read them.
#[derive(Default)]
pub struct Exposure(BTreeSet<PathBuf>);

impl Exposure {
    /// Asks about the unmasked files that running commands may have read, and ends each command that is
    /// refused one. False while any such refusal stands.
    pub fn check(&mut self, session: &mut Session<'_>, jobs: &mut Jobs) -> bool {
        let watch = secret_files::watch(session);
        let (changes, mut is_clear) = (watch.take(), true);
        secret_files::note_copies(session, &changes);
        for Job { cause, placement, .. } in jobs.by_id.values_mut() {
            let Placement::Confined(command) = placement else { continue };
            if !command.is_exposed
                && let Some(unmasked) = &command.unmasked
                && let Err(denial) = session.acting_for(command.owners.clone(), |session| {
                    let unmasked = Unmasked::read(unmasked, session, &command.masks, &changes)?;
                    if unmasked.is_empty() {
                        return Ok(());
                    }
                    // One refusal holds for all the commands.
                    if unmasked.iter().any(|path| self.0.contains(path)) {
                        return Err(Denial::Refused(Vec::new()));
                    }
                    let _frozen = Frozen::new([&command.running]);
                    secret_files::ask(session, unmasked.clone(), cause, ENDED)
                        .inspect_err(|_| self.0.extend(unmasked))
                })
            {
                command.running.kill();
                command.is_exposed = true;
                session.tell_all(denial.into_lines());
            }
            is_clear &= !command.is_exposed;
        }
        is_clear &= self.0.is_empty();
        if is_clear {
            watch.resolve();
        }
        is_clear
    }

    /// Comes before each command and tool call, any of which could fetch a copy.
    pub fn admit(&mut self, session: &mut Session<'_>, jobs: &mut Jobs) -> Gated<()> {
        let was_refused = !self.0.is_empty();
        if self.check(session, jobs) || self.0.is_empty() {
            return Ok(());
        }
        if !was_refused {
            let mut lines = std::mem::take(&mut session.notices);
            lines.push(format!("skillrein: this call was not made. {SHUT}"));
            return Err(Denial::Refused(lines));
        }
        let refused = self.0.iter().filter(|path| !secret_files::is_named(session, path));
        let refused = Vec::from_iter(refused.cloned());
        if !refused.is_empty() {
            secret_files::ask(session, refused, &Cause::default(), SHUT)?;
        }
        self.0.clear();
        Ok(())
    }
}
