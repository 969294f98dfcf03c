//! The front end for envelopes, behind the library, `skillrein dispatch` and the ensemble.
//! `docs/library.md` is the manual.

mod envelope;
mod reply;

use std::{
    ffi::OsString,
    path::{Component, Path, PathBuf},
    time::Duration,
};

pub use envelope::MAX_ENVELOPE;
pub use reply::{Action, Reply, Status};
use skillrein_core::{
    audit::{Cause, Event},
    base::{Context, Error, Result, home::resolve},
    gate::Call,
    model::{Effect, Label, secrets},
};
use skillrein_runtime::{
    Act, Bootstrap, Change, Command, Deciders, Denial, Edit, Executor, FAILED, Finished, Gated,
    Permit, SandboxPool, Supervisor, ToolCall, session::read_text,
};
use skillrein_sandbox::Capture;

use self::envelope::{Envelope, Intent};
use crate::{discovery, shell};

/// Of a command's output, this much of the end is kept.
const KEPT: usize = 64 << 10;

#[must_use]
pub enum Dispatched {
    Done(Reply),
    /// The caller carries it out, and then calls `finish`.
    Approved(Action),
}

pub struct Dispatcher<'a> {
    boot: &'a Bootstrap,
    pub supervisor: Supervisor<'a>,
}

impl<'a> Dispatcher<'a> {
    /// The `skills` are active from the start. `name` is the session's command line in its log.
    pub fn open(
        boot: &'a Bootstrap,
        skills: &[PathBuf],
        name: &[OsString],
        deciders: Deciders,
    ) -> Result<Self> {
        let skills = discovery::locate(skills, boot)?;
        let mut supervisor = Supervisor::open(boot, name, deciders, SandboxPool::default())?;
        match supervisor.start_with(skills) {
            Ok(()) => Ok(Self { boot, supervisor }),
            Err(error) => supervisor.close(FAILED).and(Err(error)),
        }
    }

    /// With `Executor::Supervisor`, files and commands are carried out here, and the rest is the
    /// caller's. An error means that the session cannot go on; what is wrong with the envelope is a
    /// reply.
    pub fn dispatch(&mut self, text: &str, executor: Executor) -> Result<Dispatched> {
        self.supervisor.ensure_running()?;
        let parsed = Envelope::parse(text).and_then(|(envelope, intent)| {
            let label = envelope
                .label
                .as_deref()
                .map(|label| self.boot.settings.lattice.label(label))
                .transpose()?;
            Ok((envelope, intent, label.unwrap_or_default()))
        });
        let reply = match parsed {
            Err(why) => self.malformed(&why),
            Ok((envelope, intent, label)) => {
                match self.carry_out(envelope, intent, &label, executor) {
                    Ok(dispatched) => return Ok(dispatched),
                    Err(Denial::Refused(lines)) => self.reply(Status::Refused, lines.join("\n")),
                    // Were the fault the log's, saying so would fail too, and that ends the session.
                    Err(Denial::Failed(error)) => {
                        let message = [vec![error.to_string()], error.details].concat().join("\n");
                        self.log_and_reply(
                            Status::Failed,
                            format!("{:.2000}", secrets::redact(&message)),
                        )
                    }
                }
            }
        };
        reply.map(Dispatched::Done)
    }

    pub fn malformed(&mut self, why: &str) -> Result<Reply> {
        self.log_and_reply(
            Status::Malformed,
            format!("malformed envelope: {:.500}", secrets::redact(why)),
        )
    }

    /// Logs what the caller says became of an `Action`. The check tells whether that is true.
    pub fn finish(&mut self, request: &str, result: Result<String, String>) -> Result<Reply> {
        if !self.supervisor.report(request, result.as_ref().err().map(String::as_str))? {
            return self.malformed(&format!("no request {request} is waiting for its result"));
        }
        match result {
            Ok(output) => self.reply(Status::Executed, output),
            Err(why) => self.reply(Status::Failed, why),
        }
    }

    fn carry_out(
        &mut self,
        envelope: Envelope,
        intent: Intent,
        label: &Label,
        executor: Executor,
    ) -> Gated<Dispatched> {
        self.supervisor.raise(label, "an envelope")?;
        let (cause, is_here) = (envelope.cause(&intent), executor == Executor::Supervisor);
        let reads_here = is_here && matches!(intent, Intent::Read(_));
        let act = match intent {
            Intent::Run { script, timeout } if is_here => {
                return self.run(script, timeout, cause).map(Dispatched::Done);
            }
            Intent::Run { script, .. } => Act::RunUnconfined(shell::programs_on_host(&script)),
            Intent::Read(path) => Act::Read { paths: vec![self.locate(&path)?], searches: false },
            Intent::Write(path, content) => Act::Write(vec![Edit {
                path: self.locate(&path)?,
                change: content.map_or(Change::Delete, Change::Put),
            }]),
            Intent::Tool(name) => Act::Invoke { name, arguments: envelope.args.clone().into() },
            Intent::Send(target) => Act::Send(vec![Call::new(envelope.op, target)]),
        };
        let call = ToolCall { executor, cwd: self.boot.cwd.clone(), cause, act };
        let reply = match self.supervisor.decide(call)? {
            Permit::NotNeeded => {
                return Err(Error::input("the file to delete does not exist").into());
            }
            Permit::Committed { effects, remarks } => {
                let lines = Vec::from_iter(effects.iter().map(Effect::to_string).chain(remarks));
                self.reply(Status::Executed, lines.join("\n"))
            }
            Permit::Delegated { id, path: Some(path) } if reads_here => self.finish(
                &id,
                read_text(&path)
                    .ok_or_else(|| "there is no UTF-8 file of at most 1 MiB there".to_owned()),
            ),
            Permit::Delegated { id, path } => {
                let action = Action {
                    request: id,
                    op: envelope.op.as_str(),
                    args: envelope.args.into(),
                    path,
                };
                return Ok(Dispatched::Approved(action));
            }
        };
        Ok(Dispatched::Done(reply?))
    }

    /// Where a path leads.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let found = match path.strip_prefix("~") {
            Ok(rest) => resolve(&self.boot.home.user.join(rest)),
            Err(_) => resolve(&self.boot.cwd.join(path)),
        };
        // Below a folder that does not exist yet, `..` has no one meaning.
        if found.components().any(|name| name == Component::ParentDir) {
            return Err(Error::input(format!(
                "{} has `..` after a missing folder",
                path.display()
            )));
        }
        Ok(found)
    }

    fn run(&mut self, script: String, timeout: Duration, cause: Cause) -> Gated<Reply> {
        let (streams, output) = Capture::start(KEPT).doing("make a pipe")?;
        let command = Command {
            streams: Some(streams),
            reason: cause.reason,
            ..shell::confined(script, &self.boot.cwd)
        };
        let Finished { status, is_refused, mut notices } =
            self.supervisor.run(command, Some(timeout))?;
        let exit_status = status?;
        if exit_status != 0 {
            notices.push(format!("exit status {exit_status}"));
        }
        let status = match exit_status {
            _ if is_refused => Status::Refused,
            0 => Status::Executed,
            _ => Status::Failed,
        };
        Ok(self.reply(status, output.finish(Duration::MAX) + &notices.join("\n"))?)
    }

    /// For an envelope that is no request, or whose request has its own last record.
    fn log_and_reply(&mut self, status: Status, message: String) -> Result<Reply> {
        self.supervisor.log().note(Event::HarnessRefused { message: message.clone() })?;
        self.reply(status, message)
    }

    fn reply(&mut self, status: Status, output: String) -> Result<Reply> {
        self.supervisor.log().flush()?;
        Ok(Reply { status, output, label: self.supervisor.gate().table().label().to_string() })
    }
}
