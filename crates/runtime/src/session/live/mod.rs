//! A whole session: many tool calls and commands under one gate. `docs/sessions.md` is the manual.
//!
//! A front end describes its harness as `Habits`, and sends `Step`s through a `Handle`.

mod closing;
mod commands;
mod conclusion;
pub(super) mod draft;
mod habits;
mod housekeeping;
mod jobs;
mod kit;
mod layers;
mod mentions;
mod parties;
mod placeholders;
mod rounds;
pub(super) mod script;
mod shelves;
mod step;
mod survey;
mod tools;
mod writes;
pub(super) mod yard;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap, VecDeque},
    ffi::OsString,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use crate::session::network::Served;

pub use closing::Closing;
pub use habits::{Habits, Outfit, Temporary};
pub use step::{Act, Change, Edit, Finished, Handle, Listed, Shell, Step, ToolCall};
pub use survey::Survey;

use skillrein_core::{
    audit::{Cause, Snapshot},
    base::{Context, Error, Result, text::note},
    model::Profile,
};
use skillrein_sandbox::{self as sandbox, Enclosure, Ending, Network, View};

use self::{
    layers::Layer, placeholders::Placeholders, shelves::Shelves, step::Message, yard::Yard,
};
use super::{Session, Terms, host::Before, traffic::Traffic};
use crate::{broker::Screen, session::network::Report};

/// What drives a session: a harness, or an MCP client.
pub trait FrontEnd {
    /// The command line, for the log.
    fn command(&self) -> Vec<OsString>;

    fn screen(&self) -> Option<Box<dyn Screen>>;

    /// Begins to serve. A harness's files go in `kit`, which it sees at `sandbox::KIT`.
    fn open(&mut self, kit: &Path, workspace: &Path, handle: Handle) -> Result<Option<Outfit>>;

    /// Takes over the terminal, if there is one, and gives the streams of the harness's own.
    fn streams(&mut self) -> Result<Option<[OwnedFd; 3]>>;

    /// Hands the terminal back to the shell until that continues us.
    fn suspend(&self);

    /// Nothing more will be drawn or asked.
    fn close(&mut self);
}

impl Survey {
    /// Runs the session to its end. `report` prints an error that ends it, and gives the status.
    pub fn run(
        self,
        terms: Terms,
        admit_unapproved: bool,
        front: &mut dyn FrontEnd,
        report: fn(Error) -> u8,
    ) -> Result<Closing> {
        let Self { boot, habits, found } = self;
        let (reporter, reports) = mpsc::channel();
        let (network, listeners) = Network::open()?;
        let network =
            (network, Served::start(listeners, &reporter, boot.profile == Profile::Open)?);
        let mut session = Session::open(&boot, terms, &front.command(), front.screen())?;
        let (sender, messages) = mpsc::channel();
        let relayed = sender.clone();
        let relay = move || reports.iter().for_each(|it| drop(relayed.send(Message::Report(it))));

        let mut unsaid = Vec::new();
        let run = || {
            thread::Builder::new().spawn(relay).doing("start a thread")?;
            sandbox::catch_signals(
                move |signal| drop(reporter.send(Report::Signal(signal))),
                Arc::clone(&session.stop),
                Arc::clone(&session.interrupts),
            )?;
            session.start_overseer()?;
            let shelves = Shelves::stock(&mut session, &habits, found, admit_unapproved)?;
            let mut live = Live::new(&mut session, &habits, shelves, network, sender)?;
            let status = live.start(front).and_then(|()| live.serve(&messages, front));
            let ended = live.end(&messages);
            unsaid = live.unsaid;
            status.and_then(|status| ended.map(|()| status))
        };
        let outcome = run();
        front.close();
        unsaid.iter().for_each(|line| note!("{line}"));
        let status = outcome.unwrap_or_else(report);
        closing::close(session, status)
    }
}

struct Live<'s, 'a> {
    session: &'s mut Session<'a>,
    habits: &'s Habits,
    shelves: Shelves,
    /// What each skill's frontmatter calls it.
    declared_names: OnceCell<Vec<String>>,
    sender: Sender<Message>,
    enclosure: Option<Enclosure>,
    /// The names in /tmp that are not the session's own.
    reserved: Vec<PathBuf>,
    /// What every command sees, before skills and grants.
    view: View,
    yard: Yard,
    jobs: BTreeMap<u64, jobs::Job>,
    /// Endings that wait for a file tool, oldest first.
    held: VecDeque<(u64, Result<Ending>)>,
    /// Writes that wait for an earlier one to the same file.
    queued: Vec<(ToolCall, Sender<Result<(), String>>)>,
    traffic: Traffic,
    layers: BTreeMap<u64, Layer>,
    /// When the layers are next brought up to date with the workspace.
    next_follow: Option<Instant>,
    /// Granted tool calls whose result has not been reported, by the harness's id.
    pending: HashMap<String, tools::Pending>,
    /// The last shell call that was announced, whose reason goes with its command.
    announced: Cause,
    /// For the agent, with the next command's output.
    unsaid: Vec<String>,
    /// Those in the workspace, whose coming and going is logged, and those elsewhere.
    placeholders: (Placeholders, Placeholders),
    /// The next snapshot's cache.
    latest: Rc<Snapshot>,
}

impl<'s, 'a> Live<'s, 'a> {
    fn new(
        session: &'s mut Session<'a>,
        habits: &'s Habits,
        shelves: Shelves,
        network: (Network, Served),
        sender: Sender<Message>,
    ) -> Result<Self> {
        Ok(Self {
            placeholders: (
                Placeholders::join(&session.workspace().state)?,
                Placeholders::join(&session.boot.home.state)?,
            ),
            view: session.plain_view()?,
            yard: Yard::open(network, session)?,
            latest: Rc::clone(&session.books.baseline),
            session,
            habits,
            shelves,
            sender,
            declared_names: OnceCell::new(),
            enclosure: None,
            reserved: Vec::new(),
            jobs: BTreeMap::new(),
            held: VecDeque::new(),
            queued: Vec::new(),
            traffic: Traffic::default(),
            layers: BTreeMap::new(),
            next_follow: None,
            pending: HashMap::new(),
            announced: Cause::default(),
            unsaid: Vec::new(),
        })
    }

    /// Until the harness, or the front end, is done.
    fn serve(&mut self, messages: &Receiver<Message>, front: &dyn FrontEnd) -> Result<u8> {
        loop {
            self.session.ensure_running()?;
            self.release_held();
            for (call, reply) in std::mem::take(&mut self.queued) {
                self.handle(Message::Step(Step::Before(call), reply))?;
            }
            let held = (!self.held.is_empty() || !self.queued.is_empty())
                .then_some(Duration::from_millis(100));
            let follow_in =
                self.next_follow.map(|due| due.saturating_duration_since(Instant::now()));
            let message = match held.or(follow_in) {
                Some(wait) => messages.recv_timeout(wait),
                None => messages.recv().map_err(RecvTimeoutError::from),
            };
            match message {
                Err(_) => self.follow_if_due(),
                Ok(Message::Quit) => return Ok(0),
                Ok(Message::Report(Report::Ended(ending))) => match ending? {
                    Ending::Gone { status, .. } => return Ok(status),
                    _ => self.suspend(front),
                },
                Ok(Message::Report(Report::Signal(signal))) => match &self.enclosure {
                    _ if signal == libc::SIGTSTP => front.suspend(),
                    Some(enclosure) if !came_from_terminal(signal) => {
                        enclosure.harness.signal(signal)
                    }
                    None if matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP) => {
                        return Ok(128 + signal as u8);
                    }
                    _ => {}
                },
                Ok(message) => self.handle(message)?,
            }
        }
    }

    fn suspend(&self, front: &dyn FrontEnd) {
        front.suspend();
        self.enclosure.iter().for_each(|it| it.harness.signal(libc::SIGCONT));
    }

    /// What goes wrong with one call is that call's denial. Were it the log, every later call
    /// would be denied too.
    fn handle(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Step(Step::Before(call), reply) if self.must_queue(&call) => {
                self.queued.push((call, reply))
            }
            Message::Step(step, reply) => {
                let answer =
                    self.step(step).unwrap_or_else(|error| Err(lines_of(&error).join("\n")));
                let _ = reply.send(answer);
            }
            Message::List(reply) => drop(reply.send(self.list())),
            Message::Command(id, shell, done, interrupts) => {
                self.command(id, *shell, done, interrupts)
            }
            Message::Signal(id, signal) => {
                self.jobs.get(&id).into_iter().for_each(|it| it.signal(signal))
            }
            Message::Hangup(id) => self.jobs.get(&id).into_iter().for_each(jobs::Job::hang_up),
            Message::Ended(id, ending) => self.held.push_back((id, ending)),
            Message::Report(report) => {
                if matches!(report, Report::Proxy(skillrein_proxy::Event::Published(_))) {
                    // Any of them may be the one that listens.
                    self.jobs.values_mut().for_each(jobs::Job::take_for_server);
                    self.follow_soon(true);
                }
                let cause =
                    self.jobs.values().next_back().map(|job| job.cause.clone()).unwrap_or_default();
                self.unsaid.extend(self.session.carry(report, &cause, &mut self.traffic)?);
            }
            Message::Quit => {}
        }
        Ok(())
    }

    /// Ends what still runs, and judges what it wrote.
    fn end(&mut self, messages: &Receiver<Message>) -> Result<()> {
        self.enclosure.iter_mut().for_each(|it| it.harness.finish());
        self.jobs.values().for_each(jobs::Job::kill);
        self.settle_pending(|_| true)?;
        self.release_held();
        while !self.jobs.is_empty() {
            let message = messages.recv().map_err(|_| Error::runtime("lost track of a command"))?;
            if matches!(
                message,
                Message::Ended(..)
                    | Message::Report(Report::Proxy(skillrein_proxy::Event::Dialled(..)))
            ) {
                self.handle(message)?;
                self.release_held();
            }
        }
        self.traffic.abandon(&mut self.session.books.log)?;
        self.yard.close();
        self.tidy_workspace()
    }

    fn before_unconfined(&mut self) -> Result<Before> {
        let before = self.session.before_unconfined(&self.latest)?;
        self.latest = Rc::clone(&before.snapshot);
        Ok(before)
    }

    fn snapshot(&mut self) -> Result<Rc<Snapshot>> {
        self.latest = Rc::new(Snapshot::take(&self.session.workspace().root, Some(&self.latest))?);
        Ok(Rc::clone(&self.latest))
    }
}

/// A terminal signals its whole foreground, so the harness has had these already.
fn came_from_terminal(signal: i32) -> bool {
    let foreground =
        std::fs::File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH)
        && foreground == Some(rustix::process::getpgrp())
}

fn lines_of(error: &Error) -> Vec<String> {
    let help = error.help.iter().map(|help| format!("help: {help}"));
    let rest = error.details.iter().cloned().chain(help).map(|line| format!("  {line}"));
    [format!("skillrein: {}", error.message)].into_iter().chain(rest).collect()
}
