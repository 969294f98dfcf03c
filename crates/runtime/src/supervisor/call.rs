//! What a front end hands the supervisor, and what it gets back. None of it approves anything.

use std::{ffi::OsString, os::fd::OwnedFd, path::PathBuf, time::Instant};

use rustix::process::Pid;
use skillrein_core::{audit::Cause, base::Result, gate::Call, model::Effects};

use crate::Denial;

/// A command's status when an effect or a host was refused.
pub const REFUSED: u8 = 77;
/// When skillrein failed or met a conflict. Apart from what commands use, as with `env`.
pub const FAILED: u8 = 125;

#[derive(Default)]
pub struct Command {
    pub words: Vec<OsString>,
    pub cwd: PathBuf,
    /// Those that a harness gave it, in place of our own.
    pub variables: Option<Vec<(OsString, OsString)>>,
    /// Without them it has ours, and so the person's terminal.
    pub streams: Option<[OwnedFd; 3]>,
    /// As its author wrote it, without what a harness wraps it in.
    pub script: String,
    /// The programs that it names, as it spells them.
    pub programs: Vec<OsString>,
    /// The paths that it names. Those outside the workspace are asked about before it starts.
    pub paths: Vec<(PathBuf, PathUse)>,
    pub reason: Option<String>,
    /// It asks to run outside the sandbox, as these words.
    pub on_host: Option<Vec<OsString>>,
    /// Commit only if it succeeds.
    pub is_atomic: bool,
    /// The process of a confined command that asks for this one.
    pub asked_by: Option<Pid>,
    /// It is the session's agent. Its writes are judged as it goes, and it outlives a refusal.
    pub is_agent: bool,
    /// When it was handed in, if it then waited in line.
    pub arrived: Option<Instant>,
}

/// What a command line seems to do with a path. It decides only which question is put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathUse {
    Read,
    Write,
    /// As `Write`, but a folder only gains files.
    Output,
    /// It makes a worktree there, for later commands to work in, or removes one.
    Worktree,
}

impl Command {
    /// Whatever in the script might be a path: its words, both split at the shell's marks and unquoted.
    pub(crate) fn possible_paths(&self) -> Vec<String> {
        const MOST: usize = 1000;
        let split = self.script.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=".contains(c));
        let split = split.filter(|word| !word.is_empty()).take(MOST).map(str::to_owned);
        let unquoted = shlex::Shlex::new(&self.script).filter(|word| !word.is_empty()).take(MOST);
        split.chain(unquoted).collect()
    }
}

/// A command whose effects have been judged.
#[derive(Debug)]
pub struct Finished {
    /// Its own, or 0 if it never ran. The error is skillrein's, or a conflict.
    pub status: Result<u8>,
    pub is_refused: bool,
    /// skillrein's own lines, for the end of standard error.
    pub notices: Vec<String>,
}

impl Finished {
    /// The status for a shell, and all the lines to say.
    pub fn for_shell(mut self) -> (u8, Vec<String>) {
        let status = match self.status {
            Ok(_) if self.is_refused => REFUSED,
            Ok(status) => status,
            Err(error) => {
                self.notices.extend(Denial::Failed(error).into_lines());
                FAILED
            }
        };
        (status, self.notices)
    }
}

pub struct ToolCall {
    pub executor: Executor,
    /// What its relative paths are relative to.
    pub cwd: PathBuf,
    pub cause: Cause,
    pub act: Act,
}

/// Who carries out a tool's call once it is approved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Executor {
    /// A harness, which knows the call by this id. It may never report, and the files say what
    /// happened whatever it does report.
    Harness(String),
    /// A program whose report is logged as it stands. The check tells whether that is true.
    Caller,
    /// The same, except that the supervisor makes writes itself.
    Supervisor,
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
    /// These calls, which change no file: a fetch, a payment or a message.
    Send(Vec<Call>),
    Invoke {
        name: String,
        arguments: serde_json::Value,
    },
    /// The executor runs these programs, and has no sandbox.
    RunUnconfined(Vec<OsString>),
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

/// What became of a tool's call that was not denied.
#[must_use]
pub enum Permit {
    /// It has no effect to gate.
    NotNeeded,
    /// The executor may go ahead, and then reports under this `id`. For a file, `path` is where the
    /// approved one really is.
    Delegated { id: String, path: Option<PathBuf> },
    /// The supervisor has made the write.
    Committed { effects: Effects, remarks: Vec<String> },
}
