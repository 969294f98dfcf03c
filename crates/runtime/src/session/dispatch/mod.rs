//! A session of envelopes, behind the library, `skillrein dispatch` and the ensemble.
//! `docs/library.md` is the manual.

mod commands;
mod envelope;
mod files;
mod reply;

use std::{collections::HashMap, ffi::OsString, path::PathBuf};

pub use envelope::MAX_ENVELOPE;
pub use reply::{Action, Reply, Status};

use skillrein_core::{
    audit::{Cause, Event, Finding, Log},
    base::{Error, Result},
    gate::{Broker, Call, Gate, Grant, Outcome, Proposal},
    model::secrets,
};
use skillrein_sandbox::View;

use self::{
    commands::Shell,
    envelope::{Envelope, Intent},
};
use super::{Admitted, Bootstrap, Session, Terms, host::Before, locate::locate, writing::Writing};
use crate::broker::Screen;

/// Who carries out what is approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// Files and commands go through the sandbox. The rest is the caller's.
    Sandbox,
    Caller,
}

/// Who is there to be asked.
pub enum Asked {
    Person(Option<Box<dyn Screen>>),
    Program(Box<dyn Broker>),
}

#[must_use]
pub enum Dispatched {
    Done(Reply),
    /// The caller carries it out, and then calls `finish`.
    Approved(Action),
}

/// How an envelope ended, before the session's label is put on it.
type Ended = (Status, String);

/// What a call that the caller carries out may do to files.
enum Watch {
    Nothing,
    Paths(Writing),
    /// Anything, since it runs unconfined.
    Workspace(Before),
}

enum Step {
    Ended(Ended),
    Granted(Grant, Watch, Option<PathBuf>),
}

pub struct Dispatcher<'a> {
    session: Session<'a>,
    /// What a command would see before any grant, and the sandboxes' network. Made on first use.
    view: Option<View>,
    shell: Option<Shell>,
    pending: HashMap<String, (Grant, Watch)>,
}

impl<'a> Dispatcher<'a> {
    /// The `skills` are active from the start. `command` names the session in its log.
    pub fn open(
        boot: &'a Bootstrap,
        terms: Terms,
        skills: &[PathBuf],
        command: &[OsString],
        asked: Asked,
    ) -> Result<Self> {
        let skills = locate(skills, boot)?;
        let mut session = match asked {
            Asked::Person(screen) => Session::open(boot, terms, command, screen),
            Asked::Program(own) => Session::open_with(boot, terms, command, None, Some(own)),
        }?;
        match session.start_with(skills) {
            Ok(()) => Ok(Self { session, view: None, shell: None, pending: HashMap::new() }),
            Err(error) => session.close(super::FAILED).and(Err(error)),
        }
    }

    pub fn skills(&self) -> &[Admitted] {
        &self.session.skills
    }

    pub fn gate(&mut self) -> &mut Gate {
        &mut self.session.gate
    }

    pub fn log(&mut self) -> &mut Log {
        &mut self.session.books.log
    }

    /// An error means that the session cannot go on; what is wrong with the envelope is a reply.
    pub fn dispatch(&mut self, text: &str, executor: Executor) -> Result<Dispatched> {
        self.session.ensure_running()?;
        let lattice = &self.session.boot.settings.lattice;
        let parsed = Envelope::parse(text).and_then(|(envelope, intent)| {
            let label = envelope.label.as_deref().map(|it| lattice.label(it)).transpose()?;
            Ok((envelope, intent, label.unwrap_or_default()))
        });
        let (envelope, intent, label) = match parsed {
            Ok(parsed) => parsed,
            Err(why) => return self.malformed(&why).map(Dispatched::Done),
        };
        let step = match self.session.boot.trust.check_clearance(&label) {
            Ok(()) => {
                self.session.gate.raise(&label, "an envelope", &mut self.session.books.log)?;
                self.step(&envelope, intent, executor)
            }
            Err(refusal) => self.turn_away(Status::Refused, &refusal.message),
        };
        // Were the fault the log's, saying so would fail too, and that ends the session.
        match step.or_else(|error| self.turn_away(Status::Failed, &error.to_string()))? {
            Step::Ended(ended) => self.reply(ended).map(Dispatched::Done),
            Step::Granted(grant, watch, path) => {
                let (request, op) = (grant.ticket().id().to_string(), envelope.op.as_str());
                self.pending.insert(request.clone(), (grant, watch));
                Ok(Dispatched::Approved(Action { request, op, args: envelope.args.into(), path }))
            }
        }
    }

    pub fn malformed(&mut self, why: &str) -> Result<Reply> {
        let message = format!("malformed envelope: {:.500}", secrets::redact(why));
        self.log().note(Event::HarnessRefused { message: message.clone() })?;
        self.reply((Status::Malformed, message))
    }

    fn step(&mut self, envelope: &Envelope, intent: Intent, executor: Executor) -> Result<Step> {
        let cause = envelope.cause(&intent);
        let call = match intent {
            Intent::Read(path) => return self.read(&path, &cause, executor),
            Intent::Write(path, content) => return self.write(&path, content, &cause, executor),
            Intent::Run { script, timeout } if executor == Executor::Sandbox => {
                return self.run_confined(&script, timeout, &cause).map(Step::Ended);
            }
            Intent::Run { script, .. } => return self.run_unconfined(&script, &cause),
            Intent::Tool(name) => {
                match self.session.invocation(&name, &envelope.args.clone().into()) {
                    Ok(call) => call,
                    Err(why) => return self.turn_away(Status::Refused, &why),
                }
            }
            Intent::Send(target) => Call::new(envelope.op, target),
        };
        let granted = self.decide(vec![call], &cause)?;
        Ok(granted.map_or_else(Step::Ended, |grant| Step::Granted(grant, Watch::Nothing, None)))
    }

    fn decide(&mut self, calls: Vec<Call>, cause: &Cause) -> Result<Result<Grant, Ended>> {
        let proposal = Proposal { calls, cause: cause.clone(), ..Proposal::default() };
        let outcome = self.session.gate.decide(proposal, &mut self.session.books.log)?;
        Ok(self.granted(outcome))
    }

    fn granted(&self, outcome: Outcome) -> Result<Grant, Ended> {
        match outcome {
            Outcome::Approved(grant) => Ok(grant),
            Outcome::Refused(it) => {
                Err((Status::Refused, self.session.explain(&it, "Nothing was done.").join("\n")))
            }
        }
    }

    /// Ends an envelope that is no request, or whose request has its own last record.
    fn turn_away(&mut self, status: Status, why: &str) -> Result<Step> {
        let message = format!("{:.2000}", secrets::redact(why));
        self.log().note(Event::HarnessRefused { message: message.clone() })?;
        Ok(Step::Ended((status, message)))
    }

    fn reply(&mut self, (status, output): Ended) -> Result<Reply> {
        self.log().flush()?;
        Ok(Reply { status, output, label: self.session.gate.table().label().to_string() })
    }

    /// Logs what the caller says became of an `Action`. The check tells whether that is true.
    pub fn finish(&mut self, request: &str, result: Result<String, String>) -> Result<Reply> {
        let Some((grant, watch)) = self.pending.remove(request) else {
            return self.malformed(&format!("no request {request} is waiting for its result"));
        };
        match (watch, &result) {
            // A command that failed may still have written.
            (Watch::Workspace(before), _) => {
                drop(self.session.record_observed(grant, Some(&before))?)
            }
            (watch, Err(why)) => {
                let why = format!("{:.500}", secrets::redact(why));
                match watch {
                    Watch::Paths(writing) => drop(writing.fail(grant, &why, self.log())?),
                    _ => grant.failed(self.log(), why)?,
                }
            }
            (Watch::Paths(writing), Ok(_)) => self.record_write(grant, writing)?,
            (Watch::Nothing, Ok(_)) => grant.executed(self.log(), None)?,
        }
        self.reply(result.map_or_else(|why| (Status::Failed, why), |it| (Status::Executed, it)))
    }

    /// The biconditional, now. What a call that is under way may have written is left out.
    pub fn check(&mut self) -> Result<Vec<Finding>> {
        let mut findings = self.session.findings()?;
        findings.retain(|it| !self.pending.values().any(|(_, watch)| watch.excuses(it)));
        Ok(findings)
    }

    /// The check that a `tested` skill calls for. Fails if that aborts the session.
    pub fn between_rounds(&mut self) -> Result<()> {
        let pending = &self.pending;
        self.session.between_rounds(|it| pending.values().any(|(_, watch)| watch.excuses(it)))?;
        self.session.ensure_running()
    }

    pub fn close(mut self, status: u8) -> Result<()> {
        for request in Vec::from_iter(self.pending.keys().cloned()) {
            self.finish(&request, Err("no result was reported".to_owned()))?;
        }
        drop(self.shell.take());
        self.session.close(status)
    }

    /// What a command that started now would see.
    fn view(&mut self) -> Result<View> {
        let mut view = self.view.take().map_or_else(|| self.session.plain_view(), Ok)?;
        self.view = Some(view.clone());
        self.session.pin_skills(&mut view);
        self.session.apply_grants(&mut view).map(|()| view)
    }

    /// Two calls that write one path could not be told apart.
    fn claim(&self, is_claimed: impl Fn(&Watch) -> bool) -> Result<()> {
        match self.pending.iter().find(|(_, (_, watch))| is_claimed(watch)) {
            Some((request, _)) => {
                Err(Error::runtime(format!("request {request} may be writing there"))
                    .help("try again when it has finished"))
            }
            None => Ok(()),
        }
    }
}

impl Watch {
    fn covers(&self, path: &std::path::Path) -> bool {
        match self {
            Self::Nothing => false,
            Self::Paths(writing) => writing.covers(path),
            Self::Workspace(_) => true,
        }
    }

    fn excuses(&self, finding: &Finding) -> bool {
        finding.may_be_an_edit() && self.covers(&finding.path)
    }
}
