//! A harness's own tools, gated through its hooks.

use std::{
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::{Cause, Event},
    base::{Error, Result, home::resolve},
    gate::{Call, Grant, Guard, Outcome, Proposal, Target},
    model::{Effect, Kind},
};
use skillrein_sandbox::{KIT, Sight};

use super::{Act, Live, Step, ToolCall, mentions::Verdict};
use crate::session::{host::Before, traffic::egress, writing::Writing};

/// A harness that turns a call down after we allowed it reports no result.
const FORGOTTEN: Duration = Duration::from_secs(3600);
/// By then it has opened the path that it was allowed, or never will.
const OPENING: Duration = Duration::from_secs(10);
/// How long a write waits for an earlier one, which may have failed without a word.
const QUEUEING: Duration = Duration::from_secs(3);
const MAX_PENDING: usize = 256;
const UNREPORTED: &str = "the harness reported no result";

pub struct Pending {
    grant: Grant,
    since: Instant,
    watch: Watch,
}

/// What a call may do to files.
pub enum Watch {
    Nothing,
    Read,
    Paths(Writing),
    /// Anything, since it runs unconfined.
    Workspace(Before),
}

impl Pending {
    pub fn is_opening(&self) -> bool {
        matches!(self.watch, Watch::Read | Watch::Paths(_)) && self.since.elapsed() < OPENING
    }

    pub fn has_written(&self) -> bool {
        matches!(&self.watch, Watch::Paths(writing) if writing.has_happened())
    }

    /// Whether it has changed files, or may have, and is still to be recorded.
    pub fn is_unrecorded(&self) -> bool {
        self.has_written() || matches!(self.watch, Watch::Workspace(_))
    }

    pub fn rebase(&mut self, effects: &[Effect]) {
        if let Watch::Paths(writing) = &mut self.watch {
            writing.rebase(effects);
        }
    }
}

impl Live<'_, '_> {
    pub(super) fn step(&mut self, step: Step) -> Verdict {
        match step {
            Step::Malformed(why) => self.turn_away(why),
            Step::Prompt { text, cwd } => {
                self.settle_pending(|it| it.since.elapsed() > OPENING)?;
                self.prompt(&text, &cwd)
            }
            Step::Slash(name) => {
                self.check_view(self.plugin_roots()).and_then(|()| self.load_by_name(&name))
            }
            Step::After { id, error } => self
                .pending
                .remove(&id)
                .map(|it| self.finish(it, error))
                .transpose()
                .map(|_| Ok(())),
            Step::Before(call) => {
                let limit = if self.pending.len() < MAX_PENDING { FORGOTTEN } else { OPENING };
                self.settle_pending(|it| it.since.elapsed() > limit)?;
                self.between_rounds()?;
                self.before(call)
            }
        }
    }

    /// A write's effect can be worked out only once the one before it to that file has been made.
    pub(super) fn must_queue(&self, call: &ToolCall) -> bool {
        let Act::Write(edits) = &call.act else { return false };
        let is_edited = |path: &Path| {
            edits.iter().any(|it| resolve(&self.absolute(&it.path, &call.cwd)) == path)
        };
        self.pending.values().any(|it| match &it.watch {
            Watch::Paths(writing) => {
                it.since.elapsed() < QUEUEING
                    && writing.paths().any(|it| is_edited(&it))
                    && !writing.has_happened()
            }
            _ => false,
        })
    }

    fn before(&mut self, call: ToolCall) -> Verdict {
        let ToolCall { id, cwd, cause, act } = call;
        match act {
            Act::Internal => Ok(Ok(())),
            Act::Shell => {
                self.announced = cause;
                Ok(Ok(()))
            }
            Act::Skill(name) => self.step(Step::Slash(name)),
            Act::Read { paths, searches } => self.read(id, &paths, searches, &cwd, cause),
            Act::Write(edits) => {
                self.settle_pending(Pending::has_written)?;
                self.write(id, edits, &cwd, cause)
            }
            Act::Fetch(hosts) => {
                self.request(id, hosts.iter().map(egress).collect(), cause, Watch::Nothing)
            }
            Act::Invoke { name, arguments } => match self.session.invocation(&name, &arguments) {
                Ok(call) => {
                    let before = self.before_unconfined()?;
                    self.request(id, vec![call], cause, Watch::Workspace(before))
                }
                Err(why) => self.turn_away(why),
            },
        }
    }

    /// A denial that is no request's decision.
    pub(super) fn turn_away(&mut self, message: String) -> Verdict {
        self.session
            .books
            .log
            .note(Event::HarnessRefused { message: format!("{message:.2000}") })?;
        self.session.books.log.seal().map(|()| Err(format!("skillrein: refused: {message}.")))
    }

    pub(super) fn request(
        &mut self,
        id: String,
        calls: Vec<Call>,
        cause: Cause,
        watch: Watch,
    ) -> Verdict {
        let (was_asked, session) = (self.session.gate.would_ask(&calls), &mut *self.session);
        match session
            .gate
            .decide(Proposal { calls, cause, ..Proposal::default() }, &mut session.books.log)?
        {
            Outcome::Refused(refused) => {
                Ok(Err(session.explain(&refused, "The tool was not run.").join("\n")))
            }
            // A person may have taken long, and edited meanwhile.
            Outcome::Approved(grant) if was_asked && matches!(watch, Watch::Workspace(_)) => {
                let before = self.before_unconfined()?;
                self.expect(id, grant, Watch::Workspace(before)).map(Ok)
            }
            Outcome::Approved(grant) => self.expect(id, grant, watch).map(Ok),
        }
    }

    pub(super) fn expect(&mut self, id: String, grant: Grant, watch: Watch) -> Result<()> {
        // Gemini's calls have no id, so two that are alike share one.
        let earlier = self.pending.insert(id, Pending { grant, since: Instant::now(), watch });
        earlier.map_or(Ok(()), |it| self.finish(it, None))
    }

    pub(super) fn settle_pending(&mut self, is_due: impl Fn(&Pending) -> bool) -> Result<()> {
        let due = Vec::from_iter(
            self.pending.iter().filter(|(_, it)| is_due(it)).map(|(id, _)| id.clone()),
        );
        due.iter().try_for_each(|id| match self.pending.remove(id) {
            // Anything else that has changed by now may well be the person's own doing.
            Some(pending) if pending.has_written() => self.finish(pending, None),
            Some(Pending { grant, watch: Watch::Paths(writing), .. }) => {
                writing.fail(grant, UNREPORTED, &mut self.session.books.log).map(drop)
            }
            Some(Pending { grant, .. }) => grant.failed(&mut self.session.books.log, UNREPORTED),
            None => Ok(()),
        })
    }

    /// The files say what happened, whatever the harness does.
    fn finish(&mut self, pending: Pending, error: Option<String>) -> Result<()> {
        let Pending { grant, watch, .. } = pending;
        let error = error.map(|it| format!("{it:.500}"));
        let effects = match (watch, error) {
            (Watch::Paths(writing), error) => self.record_write(grant, writing, error)?,
            (Watch::Workspace(before), error)
                if error.is_none() || !before.snapshot.changed(&*self.snapshot()?).is_empty() =>
            {
                self.settle_pending(Pending::has_written)?;
                self.session.record_observed(grant, Some(&before))?
            }
            (_, Some(error)) => return grant.failed(&mut self.session.books.log, error),
            (_, None) => return grant.executed(&mut self.session.books.log, None),
        };
        self.changed(&effects, None);
        Ok(())
    }

    /// Where a tool's path leads. Any skill folder on the way is covered first.
    pub(super) fn locate(&mut self, path: &Path, cwd: &Path) -> Result<PathBuf> {
        let spelled = self.absolute(path, cwd);
        self.check_view(self.roots_above(&spelled))?;
        let follow = |path: &Path| {
            let found =
                self.enclosure.as_ref().map_or_else(|| Ok(resolve(path)), |it| it.resolve(path));
            found.map_err(|why| {
                Error::check(format!("refused: {} cannot be used: {why}", path.display()))
            })
        };
        let found = follow(&spelled)?;
        // Whether a harness drops `link/..` or follows it is its own affair.
        if path.components().any(|it| it == Component::ParentDir)
            && follow(&cwd.join(path))? != found
        {
            return Err(Error::check(format!("refused: {} has `..` after a link", path.display()))
                .help("name it in full"));
        }
        Ok(found)
    }

    /// Keys, policy, logs, and the session's own programs.
    pub(super) fn is_ours(&self, path: &Path) -> bool {
        let boot = self.session.boot;
        [&boot.home.config, &boot.home.state].iter().any(|own| path.starts_with(own))
            || boot.policy_files.iter().any(|it| it == path)
                && !path.starts_with(&boot.workspace.root)
            || path.starts_with(KIT) && !self.is_temporary(path)
    }

    /// In the session's own /tmp, which goes when it ends.
    pub(super) fn is_temporary(&self, path: &Path) -> bool {
        let is_lent = self.habits.temporary.iter().any(|(at, _)| path.starts_with(at));
        let is_reserved =
            self.reserved.iter().any(|at| path.starts_with(at)) || path.starts_with(KIT);
        self.enclosure.is_some() && (is_lent || path.starts_with("/tmp") && !is_reserved)
    }

    fn read(
        &mut self,
        id: String,
        paths: &[PathBuf],
        searches: bool,
        cwd: &Path,
        cause: Cause,
    ) -> Verdict {
        let mut calls = Vec::new();
        for path in paths {
            let path = self.locate(path, cwd)?;
            if self.is_ours(&path) {
                return self.turn_away(format!(
                    "{} is skillrein's own, and no tool may read it",
                    path.display()
                ));
            }
            if let Err(why) = self.activate(self.holding(&path))? {
                return Ok(Err(why));
            }
            self.session.uncover_path(&path)?;
            let view = self.current_view()?;
            if let Some(withheld) = view.withheld_in(&path).filter(|it| searches && *it != path) {
                return self.turn_away(format!(
                    "a search there would read {}. Search a narrower folder, or with a shell command",
                    withheld.display()
                ));
            }
            let mut own =
                [&self.habits.notes, &self.habits.memory, &self.habits.shown].into_iter().flatten();
            let is_own = own.any(|dir| path.starts_with(resolve(dir)))
                || self.shelves.holding(&path).is_some();
            let guard = match view.sight(&path) {
                Sight::Withheld => Guard::Asked,
                Sight::Absent if !is_own && !self.is_temporary(&path) && path.exists() => {
                    Guard::OutOfView
                }
                _ if !self.holding(&path).is_empty() => Guard::OfSkill,
                _ => Guard::None,
            };
            calls.push(Call { kind: Kind::FsRead, target: Target::Path(path), guard });
        }
        self.request(id, calls, cause, Watch::Read)
    }
}
