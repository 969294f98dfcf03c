//! Envelopes that read and write files.

use std::path::{Component, Path, PathBuf};

use skillrein_core::{
    audit::{Cause, disk},
    base::{Error, Result, home::resolve},
    gate::{Call, Grant, Guard, Target},
    model::{Effect, Kind, Op},
};
use skillrein_sandbox::Sight;

use super::{Dispatcher, Executor, Status, Step, Watch};
use crate::session::{
    live::draft::Draft,
    settle,
    transaction::{Proposed, Transacted, read_text},
    writing::Writing,
};

impl Dispatcher<'_> {
    /// Where a path leads.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let (home, root) = (&self.session.boot.home, &self.session.workspace().root);
        let full = path.strip_prefix("~").map_or_else(|_| root.join(path), |it| home.user.join(it));
        let found = resolve(&full);
        // Below a folder that does not exist yet, `..` has no one meaning.
        if found.components().any(|it| it == Component::ParentDir) {
            return Err(Error::input(format!(
                "{} has `..` after a missing folder",
                path.display()
            )));
        }
        Ok(found)
    }

    fn is_own(&self, path: &Path) -> bool {
        let home = &self.session.boot.home;
        path.starts_with(&home.config) || path.starts_with(&home.state)
    }

    pub(super) fn read(&mut self, path: &Path, cause: &Cause, executor: Executor) -> Result<Step> {
        let path = self.locate(path)?;
        if self.is_own(&path) {
            return self.turn_away(Status::Refused, "skillrein's own files cannot be read");
        }
        self.session.gate.evict(&mut self.session.books.log)?;
        let revoked = self.session.revoked().find(|(_, skill, _)| skill.holds(&path).is_some());
        if let Some(why) = revoked.map(|(.., why)| format!("that skill was evicted: {why}")) {
            return self.turn_away(Status::Refused, &why);
        }
        self.session.uncover_path(&path)?;
        let pinned = self.skills().iter().find_map(|it| Some(it.bytes.join(it.holds(&path)?)));
        let guard = match self.view()?.sight(&path) {
            Sight::Withheld => Guard::Asked,
            _ if pinned.is_some() => Guard::OfSkill,
            // A command's /tmp and /proc are its own, so seeing those says nothing of the host's.
            Sight::Shown if !self.is_private(&path) => Guard::None,
            _ => Guard::OutOfView,
        };
        let call = Call { kind: Kind::FsRead, target: Target::Path(path.clone()), guard };
        let (grant, path) = match self.decide(vec![call], cause)? {
            Ok(grant) => (grant, pinned.unwrap_or(path)),
            Err(ended) => return Ok(Step::Ended(ended)),
        };
        if executor == Executor::Caller {
            return Ok(Step::Granted(grant, Watch::Nothing, Some(path)));
        }
        const UNREADABLE: &str = "there is no UTF-8 file of at most 1 MiB there";
        Ok(Step::Ended(match read_text(&path) {
            Some(text) => grant.executed(self.log(), None).map(|()| (Status::Executed, text))?,
            None => grant
                .failed(self.log(), UNREADABLE)
                .map(|()| (Status::Failed, UNREADABLE.into()))?,
        }))
    }

    fn is_private(&self, path: &Path) -> bool {
        !path.starts_with(&self.session.workspace().root)
            && ["/tmp", "/var/tmp", "/proc", "/dev", "/run"].iter().any(|it| path.starts_with(it))
    }

    pub(super) fn write(
        &mut self,
        path: &Path,
        content: Option<String>,
        cause: &Cause,
        executor: Executor,
    ) -> Result<Step> {
        let (boot, path) = (self.session.boot, self.locate(path)?);
        if self.is_own(&path) {
            return self.turn_away(Status::Refused, "skillrein's own files cannot be written");
        }
        self.claim(|watch| watch.covers(boot.workspace.relative(&path)))?;
        let mut draft = Draft::new(&self.session.books.scratch)?;
        draft.add(&path, content.map(Some), &boot.workspace.root)?;
        let (effects, origins) = (std::mem::take(&mut draft.effects), &draft.origins);
        if effects.is_empty() {
            return Err(Error::input(format!("{} does not exist", path.display())));
        }
        let calls = self.session.calls(&effects, origins);
        if executor == Executor::Sandbox {
            let lock = settle(&boot.home, &boot.workspace)?;
            return Ok(Step::Ended(
                match self.session.commit(Proposed { calls, effects, origins, cause }, lock)? {
                    Transacted::Committed(effects, remarks) => (
                        Status::Executed,
                        Vec::from_iter(effects.iter().map(Effect::to_string).chain(remarks))
                            .join("\n"),
                    ),
                    Transacted::Refused(lines) => (Status::Refused, lines.join("\n")),
                    Transacted::Discarded => (Status::Failed, "nothing was written".to_owned()),
                },
            ));
        }
        self.claim(|watch| effects.iter().any(|it| watch.covers(&it.path)))?;
        let outcome = self.session.propose(calls, effects, origins, cause)?;
        let grant = match self.granted(outcome) {
            Ok(grant) => grant,
            Err(ended) => return Ok(Step::Ended(ended)),
        };
        let (grant, writing) = self.session.begin_writing(grant, origins)?;
        Ok(Step::Granted(grant, Watch::Paths(writing), Some(path)))
    }

    /// Logs the approved effects, since the executor says that it made them. Only the mode of a
    /// new file or folder is taken from the disk, as that is the umask's to choose.
    pub(super) fn record_write(&mut self, grant: Grant, writing: Writing) -> Result<()> {
        let (home, workspace) = (&self.session.boot.home, self.session.workspace());
        let (lock, log) = (settle(home, workspace)?, &mut self.session.books.log);
        let mut effects = grant.effects().to_vec();
        for effect in effects.iter_mut().filter(|it| it.op == Op::Create) {
            let seen = disk::observe(&workspace.absolute(&effect.path)).ok().flatten();
            let seen = seen.map(|it| it.node);
            if seen.as_ref().zip(effect.after.as_ref()).is_some_and(|(a, b)| a.is_alike(b)) {
                effect.after = seen;
            }
        }
        writing.record(
            grant,
            effects.into_iter().enumerate().collect(),
            (workspace, &lock),
            log,
        )?;
        // The closing checkpoint covers this one, and its failure is reported.
        let _ = self.session.lodge(false);
        Ok(())
    }
}
