//! The one thread that decides steps and writes them down.
//!
//! It takes every request that is waiting, and decides them all in one transaction, so that they
//! share one sync of the disk. Nobody is answered before that commit. Each session is locked in the
//! database meanwhile, which is what keeps replicas from forking a chain or missing a replay.

mod agbom;
mod calls;
mod context;
mod handshake;
mod questions;
mod session;
mod sessions;
mod skills;
mod state;
mod webhook;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

pub use questions::{MAX_SILENCE, StoredQuestion};
use serde_json::Value;
pub use session::{history, prune};
use skillrein_core::{
    base::{Context, Error, Result, text::note},
    model::Hash,
};
pub use state::State;
use tokio::sync::oneshot;
pub use webhook::{WebhookAnswer, WebhookQuestion};

use self::{calls::Tables, context::StepContext, sessions::Sessions};
use super::{
    Rules,
    metrics::Metrics,
    step::{Request, Step},
    store::{Db, Sql},
    wire::{
        fault::{Code, Fault},
        verdict::Verdict,
    },
};

const MAX_BATCH: usize = 512;
/// A request that waited this long is denied undecided, so that a backlog drains.
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Response {
    Hello(Value),
    /// With the chain's new head, if the step entered it.
    Verdict(Verdict, Option<Hash>),
    Refused(Fault),
}

impl Response {
    /// A client may go ahead after an error, so a step gets a denial instead.
    pub fn fault(request: &Request) -> Self {
        match request.step {
            Step::Hello(..) => Self::Refused(Code::INTERNAL.because(Verdict::fault().reasoning)),
            _ => Self::Verdict(Verdict::fault(), None),
        }
    }
}

/// A step's answer; or else the question that it hangs on, and then nothing of it was recorded.
pub type StepResult = Result<Response, WebhookQuestion>;

enum Job {
    Step(Arc<Request>, Instant, oneshot::Sender<StepResult>),
    Task(Box<dyn FnOnce(&mut Db) + Send>),
}

#[derive(Clone)]
pub struct Engine(mpsc::Sender<Job>);

impl Engine {
    pub fn start(db: Db, rules: Arc<Rules>, metrics: Arc<Metrics>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let work = move || {
            let (sessions, tables) = (Sessions::default(), Tables::default());
            Sequencer { db, rules, metrics, sessions, tables, last_error: None }.serve(&queue);
        };
        thread::Builder::new().name("engine".into()).spawn(work).doing("start the engine")?;
        Ok(Self(jobs))
    }

    /// Requests are decided in the order of these calls. A dropped sender means a fault.
    pub fn submit(&self, request: Arc<Request>) -> oneshot::Receiver<StepResult> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(Job::Step(request, Instant::now(), sender));
        answer
    }

    /// Runs `work` in a transaction of its own, between two batches. It blocks.
    pub fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((sender, outcome), sent) = (mpsc::channel(), Instant::now());
        let _ = self.0.send(Job::Task(Box::new(move |db| {
            if sent.elapsed() < MAX_WAIT {
                let _ = sender.send(db.write(|db| db.registry_version().and_then(|_| work(db))));
            }
        })));
        outcome.recv().unwrap_or_else(|_| Err(Error::runtime("the database does not answer")))
    }
}

struct Sequencer {
    db: Db,
    rules: Arc<Rules>,
    metrics: Arc<Metrics>,
    sessions: Sessions,
    tables: Tables,
    /// The last failure, so that an outage is one line in the log.
    last_error: Option<String>,
}

impl Sequencer {
    fn serve(mut self, queue: &mpsc::Receiver<Job>) {
        let (mut requests, mut senders) = (Vec::new(), Vec::new());
        while let Ok(first) = queue.recv() {
            for job in [first].into_iter().chain(queue.try_iter().take(MAX_BATCH - 1)) {
                match job {
                    Job::Step(request, sent, sender) if sent.elapsed() < MAX_WAIT => {
                        requests.push(request);
                        senders.push(sender);
                    }
                    Job::Step(..) => {}
                    Job::Task(task) => {
                        if catch_unwind(AssertUnwindSafe(|| task(&mut self.db))).is_err() {
                            self.db.abandon();
                        }
                    }
                }
            }
            if requests.is_empty() {
                continue;
            }
            let answers = self.decide_and_commit(&requests);
            // First, so that each request is freed by the thread that made it.
            requests.clear();
            for (sender, answer) in senders.drain(..).zip(answers) {
                let _ = sender.send(answer);
            }
            senders.clear();
            self.sessions.trim();
        }
    }

    /// No answers at all, if they could not be made durable.
    fn decide_and_commit(&mut self, requests: &[Arc<Request>]) -> Vec<StepResult> {
        let started = Instant::now();
        let mut decided = self.attempt(requests);
        // A clash with another replica is over at once. A failed commit is never tried again,
        // since it may have gone through.
        if decided.is_err() && started.elapsed() < MAX_WAIT / 2 {
            decided = self.attempt(requests);
        }
        match decided.and_then(|answers| self.db.commit().map(|()| answers)) {
            Ok(answers) => {
                self.metrics.committed(self.sessions.len());
                if self.last_error.take().is_some() {
                    note!("skillrein: deciding again");
                }
                answers
            }
            Err(error) => {
                self.forget(requests);
                self.metrics.failed();
                if self.last_error.as_ref() != Some(&error.message) {
                    note!("skillrein: denying, because {error}");
                    self.last_error = Some(error.message);
                }
                Vec::new()
            }
        }
    }

    fn attempt(&mut self, requests: &[Arc<Request>]) -> Result<Vec<StepResult>> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.decide(requests)));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::runtime("the engine panicked")));
        outcome.inspect_err(|_| self.forget(requests))
    }

    /// What is remembered of these sessions may now be ahead of the database.
    fn forget(&mut self, requests: &[Arc<Request>]) {
        self.db.abandon();
        self.sessions.forget(requests);
    }

    fn decide(&mut self, requests: &[Arc<Request>]) -> Result<Vec<StepResult>> {
        let Self { db, rules, sessions, tables, .. } = self;
        db.begin()?;
        if requests.iter().any(|request| matches!(request.step, Step::Register(..))) {
            // Two replicas that register the same skills in another order would deadlock.
            let postgres = "SELECT pg_advisory_xact_lock(8788)";
            db.run(Sql { sqlite: "SELECT 1", postgres }, &[])?;
        }
        sessions.lock(db, requests)?;
        // Read in every batch, so that a revocation holds everywhere once it is acknowledged.
        tables.expire_unless(db.registry_version()?);
        let decide = |request: &Arc<Request>| -> Result<StepResult> {
            if let Step::Hello(hello, hash) = &request.step {
                return handshake::negotiate(db, rules, sessions, request, hello, *hash).map(Ok);
            }
            let session = match sessions.admit(request) {
                Ok(session) => session,
                Err(refusal) => return Ok(Ok(*refusal)),
            };
            let mut step =
                StepContext { db, rules, tables, request, session, subject: String::new() };
            let verdict = match step.decide()? {
                Ok(verdict) => verdict,
                Err(question) => return Ok(Err(question)),
            };
            let decided = (verdict.decision, step.detail(&verdict)?);
            Ok(Ok(Response::Verdict(verdict, sessions.append(request, Some(decided)))))
        };
        let answers = requests.iter().map(decide).collect::<Result<_>>()?;
        sessions.flush(db)?;
        Ok(answers)
    }
}
