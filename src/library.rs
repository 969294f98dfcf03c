//! The public library: a session of envelopes on a thread of its own.

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
};

use serde_json::Value;
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    audit,
    base::{self, Context, home::Home},
    gate::{Answer, Broker, BrokerChoice, Question},
    model::Profile,
};
use skillrein_guardian::client::Choice;
use skillrein_runtime::{Asked, Bootstrap, Deciders, Executor, SessionKind, Terms};

use crate::dispatch::{Action, Dispatched, Dispatcher, Reply};

/// Why a session could not start or go on. A refused envelope is a [`Reply`], and not this.
#[derive(Clone, Debug)]
pub struct Error(base::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&base::text::escape(&self.0.to_string()))
    }
}

impl std::error::Error for Error {}

/// A way in which the log and the workspace differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The paper's failure mode: `F1`, `F2`, `F3` or `F4`.
    pub failure: &'static str,
    /// Relative to the workspace, when it is inside it.
    pub path: PathBuf,
    /// All of it, in words.
    pub message: String,
}

/// The terms of a session. The trust root, the policy, the settings and any Guardian are
/// the operator's own.
#[must_use]
pub struct Options {
    terms: Terms,
    skills: Vec<PathBuf>,
    home: Option<PathBuf>,
    broker: Option<OwnBroker>,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Options").field("workspace", &self.terms.workspace))
            .field("skills", &self.skills)
            .finish_non_exhaustive()
    }
}

struct OwnBroker(Box<dyn FnMut(&Value) -> bool + Send>);

impl Broker for OwnBroker {
    fn name(&self) -> &'static str {
        "library"
    }

    fn ask(&mut self, question: &Question<'_>) -> Answer {
        if (self.0)(&question.to_json()) {
            Answer::once("the harness's broker approved".to_owned())
        } else {
            Answer::Deny { reason: "the harness's broker refused".to_owned() }
        }
    }
}

impl Options {
    /// A session in the folder `workspace`, in the `open` profile, with the policy as its broker.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        let terms = Terms {
            workspace: Some(workspace.into()),
            broker: BrokerChoice::Policy,
            ..Terms::default()
        };
        Self { terms, skills: Vec::new(), home: None, broker: None }
    }

    /// Makes a skill active, by folder or by name.
    pub fn skill(mut self, skill: impl Into<PathBuf>) -> Self {
        self.skills.push(skill.into());
        self
    }

    /// Uses the `enclaved` profile.
    pub fn enclaved(mut self) -> Self {
        self.terms.profile = Profile::Enclaved;
        self
    }

    /// Adds the rules in this file to the operator's, as `--policy` does.
    pub fn policy(mut self, file: impl Into<PathBuf>) -> Self {
        self.terms.policy = Some(file.into());
        self
    }

    /// Keeps configuration and state in this folder, as `SKILLREIN_HOME` does.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home = Some(folder.into());
        self
    }

    /// Decides what neither a manifest nor the policy does; `true` approves. It is given the JSON
    /// that a webhook gets, and runs on the session's thread, so it must not call the [`Runtime`].
    pub fn broker(mut self, decide: impl FnMut(&Value) -> bool + Send + 'static) -> Self {
        self.broker = Some(OwnBroker(Box::new(decide)));
        self.terms.broker = BrokerChoice::Library;
        self
    }

    /// Locks the trust root and the policy, admits the skills, and opens the log.
    pub fn bootstrap(self) -> Result<Runtime, Error> {
        let ((jobs, queue), (ready, started)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || self.serve(&ready, &queue));
        let thread = thread.doing("start a thread").map_err(Error)?;
        match started.recv() {
            Ok((session, log)) => Ok(Runtime { supervisor: Some((jobs, thread)), session, log }),
            Err(_) => join(thread).and(Err(gone())),
        }
    }

    fn serve(self, ready: &Sender<(String, PathBuf)>, queue: &Receiver<Job>) -> base::Result<()> {
        let boot = Bootstrap::new(
            SessionKind::Envelopes,
            Home::open(self.home)?,
            &self.terms,
            &AGENT_FILES,
        )?;
        let deciders = Deciders {
            asked: self
                .broker
                .map_or(Asked::Person(None), |broker| Asked::Program(Box::new(broker))),
            overseer: Choice::default().overseer(&boot.home, boot.policy())?,
        };
        let name: Vec<OsString> = std::env::args_os().collect();
        let mut dispatcher = Dispatcher::open(&boot, &self.skills, &name, deciders)?;
        let id = dispatcher.supervisor.log().id();
        let _ = ready.send((id.to_string(), id.path(&boot.home)));
        queue.iter().for_each(|job| job(&mut dispatcher));
        dispatcher.supervisor.close(0)
    }
}

type Job = Box<dyn FnOnce(&mut Dispatcher<'_>) + Send>;

/// A running session. Threads may share it: decisions take turns, and executors run side by side.
pub struct Runtime {
    supervisor: Option<(Sender<Job>, JoinHandle<base::Result<()>>)>,
    session: String,
    log: PathBuf,
}

impl Runtime {
    /// Gates one `{op, args, reasoning}` envelope, given as JSON, and calls `execute` only if it is
    /// approved. That returns its output, or why it failed.
    ///
    /// With a `tested` or `formal` skill, the log is first checked against the workspace. If that
    /// fails the session is aborted, and this and every later call is an error.
    pub fn dispatch(
        &self,
        envelope: &str,
        execute: impl FnOnce(&Action) -> Result<String, String>,
    ) -> Result<Reply, Error> {
        let text = envelope.to_owned();
        let gated = self.call(move |dispatcher| {
            dispatcher.supervisor.between_rounds()?;
            dispatcher.dispatch(&text, Executor::Caller)
        });
        match gated? {
            Dispatched::Done(reply) => Ok(reply),
            Dispatched::Approved(action) => {
                let mut unfinished = Unfinished(self, Some(action.request.clone()));
                let result = execute(&action);
                unfinished.1 = None;
                self.call(move |dispatcher| dispatcher.finish(&action.request, result))
            }
        }
    }

    /// The biconditional: compares the log with the workspace. No finding is a pass.
    pub fn check(&self) -> Result<Vec<Finding>, Error> {
        let finding = |found: audit::Finding| Finding {
            failure: found.failure.code(),
            message: found.to_string(),
            path: found.path.0,
        };
        Ok(self
            .call(|dispatcher| dispatcher.supervisor.check())?
            .into_iter()
            .map(finding)
            .collect())
    }

    /// The id that `skillrein audit` and `skillrein undo` take.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The log's file.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Ends the session and closes its log. Dropping it does the same, but cannot report an error.
    pub fn close(mut self) -> Result<(), Error> {
        self.end()
    }

    fn end(&mut self) -> Result<(), Error> {
        let Some((jobs, thread)) = self.supervisor.take() else { return Ok(()) };
        drop(jobs);
        join(thread)
    }

    fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Dispatcher<'_>) -> base::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let ((reply, answer), (jobs, _)) =
            (mpsc::channel(), self.supervisor.as_ref().ok_or_else(gone)?);
        let _ = jobs.send(Box::new(move |dispatcher| drop(reply.send(job(dispatcher)))));
        answer.recv().map_err(|_| gone())?.map_err(Error)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("session", &self.session).finish_non_exhaustive()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Gives a request its last record if the executor panics.
struct Unfinished<'a>(&'a Runtime, Option<String>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(request) = self.1.take() {
            let _ = self.0.call(move |dispatcher| {
                dispatcher.finish(&request, Err("the executor panicked".into()))
            });
        }
    }
}

fn join(thread: JoinHandle<base::Result<()>>) -> Result<(), Error> {
    thread.join().map_err(|_| gone())?.map_err(Error)
}

fn gone() -> Error {
    Error(base::Error::runtime("the session's thread has ended"))
}
