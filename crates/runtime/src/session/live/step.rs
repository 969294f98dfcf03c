//! What a front end can ask of the supervisor. None of it approves anything.

use std::{
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Sender},
    },
};

use skillrein_core::{
    audit::Cause,
    base::Result,
    model::{Endpoint, Level},
};
use skillrein_sandbox::{Ending, Job};

use crate::session::network::Report;

pub enum Step {
    /// What the person sent, which may name skills and files.
    Prompt {
        text: String,
        cwd: PathBuf,
    },
    /// The person's slash command.
    Slash(String),
    Before(ToolCall),
    /// The result of the call with this id.
    After {
        id: String,
        error: Option<String>,
    },
    /// A hook's payload could not be understood.
    Malformed(String),
}

pub struct ToolCall {
    pub id: String,
    /// What its relative paths are relative to.
    pub cwd: PathBuf,
    pub cause: Cause,
    pub act: Act,
}

pub enum Act {
    /// It stays within the harness, as a to-do list does, or its own calls are hooked.
    Internal,
    /// Its command will come by itself, to be gated then.
    Shell,
    Skill(String),
    /// With `searches`, what is in the files beneath the paths is read too.
    Read {
        paths: Vec<PathBuf>,
        searches: bool,
    },
    Write(Vec<Edit>),
    Fetch(Vec<Endpoint>),
    Invoke {
        name: String,
        arguments: serde_json::Value,
    },
}

pub struct Edit {
    pub path: PathBuf,
    pub change: Change,
}

/// Gives the new text, unless only the tool can tell.
pub type Predict = Box<dyn Fn(&str) -> Option<String> + Send>;

pub enum Change {
    Delete,
    /// From the text at this path, which is the edit's own unless the file is being moved.
    From(PathBuf, Predict),
    Put(String),
}

pub struct Shell {
    pub job: Job,
    /// The command as the model wrote it, without what the harness wraps it in.
    pub script: String,
    pub streams: [OwnedFd; 3],
}

#[derive(Debug)]
pub struct Finished {
    pub status: u8,
    /// skillrein's own lines, for the end of standard error.
    pub said: Vec<String>,
}

pub(super) type Done = Box<dyn FnOnce(Finished) + Send>;

/// An admitted skill.
pub struct Listed {
    pub name: String,
    pub description: Option<String>,
    pub level: Level,
    /// Where commands find it, and its pinned bytes.
    pub path: PathBuf,
    pub bytes: PathBuf,
}

pub(super) enum Message {
    Step(Step, Sender<Result<(), String>>),
    List(Sender<Vec<Listed>>),
    /// With the count of its interrupts, which the supervisor reads also while it is busy.
    Command(u64, Box<Shell>, Done, Arc<AtomicU64>),
    Signal(u64, i32),
    /// Whoever waited for the command is gone.
    Hangup(u64),
    Ended(u64, Result<Ending>),
    Report(Report),
    Quit,
}

#[derive(Clone)]
pub struct Handle(pub(super) Sender<Message>);

/// A command that was handed in. Dropping this before it has finished ends it.
pub struct Started {
    id: u64,
    handle: Handle,
    interrupts: Arc<AtomicU64>,
}

impl Handle {
    /// Waits for the verdict. The error is a denial, in words for the agent.
    pub fn step(&self, step: Step) -> Result<(), String> {
        let (reply, answer) = mpsc::channel();
        let _ = self.0.send(Message::Step(step, reply));
        answer.recv().unwrap_or_else(|_| Err("skillrein: the session has ended".to_owned()))
    }

    pub fn skills(&self) -> Vec<Listed> {
        let (reply, answer) = mpsc::channel();
        let _ = self.0.send(Message::List(reply));
        answer.recv().unwrap_or_default()
    }

    /// `done` is called once its effects have been judged, or dropped if the session ends first.
    pub fn command(&self, shell: Shell, done: impl FnOnce(Finished) + Send + 'static) -> Started {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let interrupts = Arc::<AtomicU64>::default();
        let _ = self.0.send(Message::Command(
            id,
            Box::new(shell),
            Box::new(done),
            Arc::clone(&interrupts),
        ));
        Started { id, handle: self.clone(), interrupts }
    }

    pub fn quit(&self) {
        let _ = self.0.send(Message::Quit);
    }
}

impl Started {
    pub fn signal(&self, signal: i32) {
        let is_interrupt =
            matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTERM | libc::SIGHUP);
        self.interrupts.fetch_add(is_interrupt.into(), Ordering::Relaxed);
        let _ = self.handle.0.send(Message::Signal(self.id, signal));
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.interrupts.fetch_add(1, Ordering::Relaxed);
        let _ = self.handle.0.send(Message::Hangup(self.id));
    }
}
