//! How other threads reach the supervisor's.

use std::{
    fs::File,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc::{self, Sender},
    },
    time::Instant,
};

use serde::Deserialize;
use skillrein_core::{admitted::Admitted, base::Result, model::Level, skill::Frontmatter};
use skillrein_sandbox::Ending;

use super::{Client, Command, Finished, ToolCall};
use crate::{
    IsCancelled,
    session::{long_work::Waiter, undo::control::QueuedUndo},
};

pub enum HookEvent {
    /// What the person sent, which may name skills and files.
    Prompt {
        text: String,
        cwd: PathBuf,
    },
    /// The person's slash command.
    Slash(String),
    /// A subagent of this name is about to start, or to make a call.
    Subagent {
        name: String,
        is_starting: bool,
    },
    /// The harness is about to run a command from the text of a skill that it is loading.
    InlineCommand {
        skill: String,
        command: String,
    },
    /// Whether the harness will send `SkillLoad` for the skills that it loads from now on.
    ReportsOrigins(bool),
    /// The harness has read a skill, and is about to give its text to the model.
    SkillLoad(LoadedSkill),
    /// The harness is about to tell the model to read the skills in these folders as it sees fit.
    SkillsOffered(Vec<PathBuf>),
    /// The harness is about to work in this folder, and may look for skills there.
    Entering(PathBuf),
    Before(ToolCall),
    /// The result of the call with this id.
    After {
        id: String,
        error: Option<String>,
    },
    /// A hook's payload could not be understood.
    Malformed(String),
}

#[derive(Clone, Deserialize)]
pub struct LoadedSkill {
    pub name: String,
    /// Its file or folder, as the harness sees it. One that is built in or remote has none.
    pub path: Option<PathBuf>,
    /// Whether the harness would still run its hooks, or send its text, after a refusal.
    #[serde(default)]
    pub ignores_refusal: bool,
}

/// An admitted skill.
pub struct ListedSkill {
    pub name: String,
    pub description: Option<String>,
    pub level: Level,
    /// Where commands find it, and its pinned bytes.
    pub path: PathBuf,
    pub bytes: PathBuf,
}

impl ListedSkill {
    pub(super) fn of(skill: &Admitted) -> Self {
        Self {
            name: skill.dir().name.to_string(),
            description: Frontmatter::read(skill.bytes(), skill.tree()).0.description,
            level: skill.level(),
            path: skill.shown_path().to_owned(),
            bytes: skill.bytes().to_owned(),
        }
    }
}

pub(super) struct Reply {
    pub verdict: Sender<Result<(), String>>,
    pub waiter: Waiter,
}

/// The numbers are commands' ids.
pub(super) enum Message {
    Hook(HookEvent, Reply),
    Undo(QueuedUndo),
    List(Sender<Vec<ListedSkill>>),
    Command(u64, Box<Command>, Client),
    Signal(u64, i32),
    /// Whoever waited for the command is gone, or its time is up.
    Hangup(u64),
    Ended(u64, Result<Ending>),
    /// From the network of closed commands, it comes with their owners.
    Proxy(skillrein_proxy::Event, Option<skillrein_core::gate::Owners>),
    /// The answer is whether what commands have sent or printed so far may go on.
    CheckExposure(Sender<bool>),
    /// A signal to this process.
    OwnSignal(i32),
    HarnessEnded(Result<Ending>),
    Quit,
}

pub(super) fn new_command_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone)]
pub struct Handle(pub(super) Sender<Message>);

/// A command that was handed in. Dropping this before it has finished ends it.
pub struct Started {
    id: u64,
    handle: Handle,
    /// The supervisor reads these also while it is busy.
    interrupts: Arc<AtomicU64>,
    has_given_up: Arc<AtomicBool>,
}

impl Handle {
    /// Waits for the verdict. The error is a denial, in words for the agent.
    pub fn hook(&self, event: HookEvent, is_cancelled: Option<IsCancelled>) -> Result<(), String> {
        let ((verdict, answer), waiter) =
            (mpsc::channel(), Waiter { is_cancelled, ..Waiter::default() });
        let _ = self.0.send(Message::Hook(event, Reply { verdict, waiter }));
        answer.recv().unwrap_or_else(|_| Err("skillrein: the session has ended".to_owned()))
    }

    pub fn skills(&self) -> Vec<ListedSkill> {
        let (reply, answer) = mpsc::channel();
        let _ = self.0.send(Message::List(reply));
        answer.recv().unwrap_or_default()
    }

    /// `done` is called once its effects have been judged, or dropped if the session ends first.
    pub fn command(
        &self,
        command: Command,
        is_cancelled: Option<IsCancelled>,
        done: impl FnOnce(Finished) + Send + 'static,
    ) -> Started {
        let output = command
            .streams
            .as_ref()
            .and_then(|[.., errors]| errors.try_clone().ok())
            .map(File::from);
        let (id, waiter) = (new_command_id(), Waiter { output, is_cancelled, ..Waiter::default() });
        let (interrupts, has_given_up) =
            (Arc::clone(&waiter.interrupts), Arc::clone(&waiter.has_given_up));
        let client = Client { done: Some(Box::new(done)), waiter, is_foreground: false };
        let command = Command { arrived: Some(Instant::now()), ..command };
        let _ = self.0.send(Message::Command(id, Box::new(command), client));
        Started { id, handle: self.clone(), interrupts, has_given_up }
    }

    pub fn quit(&self) {
        let _ = self.0.send(Message::Quit);
    }
}

impl Started {
    /// Ends the command, for a caller who still waits to hear what comes of its writes.
    pub fn end(&self) {
        let _ = self.handle.0.send(Message::Hangup(self.id));
    }

    pub fn signal(&self, signal: i32) {
        let is_interrupt =
            matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTERM | libc::SIGHUP);
        self.interrupts.fetch_add(is_interrupt.into(), Ordering::Relaxed);
        let _ = self.handle.0.send(Message::Signal(self.id, signal));
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.has_given_up.store(true, Ordering::Relaxed);
        self.interrupts.fetch_add(1, Ordering::Relaxed);
        self.end();
    }
}
