//! A harness's file tools. What they would write is worked out and gated beforehand, and what they
//! did write is recorded afterwards.

use std::path::{Path, PathBuf};

use skillrein_core::{
    audit::Cause,
    base::{Result, home::resolve},
    gate::{Call, Grant, Outcome, Target},
    model::{Effect, Kind, Node},
};

use super::{Change, Edit, Live, draft::Draft, mentions::Verdict, tools::Watch};
use crate::session::{
    settle,
    transaction::{Proposed, Transacted},
    writing::Writing,
};

pub const SAVED: &str = "the change was saved in the skill's own folder, where it waits for the person's \
    approval. This session goes on seeing the approved files, so do not make it again";

impl Live<'_, '_> {
    pub(super) fn write(
        &mut self,
        id: String,
        edits: Vec<Edit>,
        cwd: &Path,
        cause: Cause,
    ) -> Verdict {
        let (home, workspace) = (&self.session.boot.home, self.session.workspace());
        let (mut draft, mut loose) = (Draft::new(&self.session.books.scratch)?, Vec::new());
        let mut is_shelved = false;
        for Edit { path, change } in edits {
            let path = self.locate(&path, cwd)?;
            if self.is_ours(&path) {
                return self.turn_away(format!(
                    "{} is skillrein's own, and no tool may write to it",
                    path.display()
                ));
            }
            if self.is_temporary(&path) || self.is_note(&path) {
                loose.push(Call::new(Kind::FsWriteRev, Target::Path(path)));
                continue;
            }
            is_shelved |= self.shelves.holding(&path).is_some();
            let text = match change {
                Change::Delete => None,
                Change::Put(text) => Some(Some(text)),
                Change::From(source, predict) => {
                    let source = self.locate(&source, cwd)?;
                    Some(
                        draft
                            .text_at(&self.behind_view(source), &workspace.root)
                            .and_then(|old| predict(&old)),
                    )
                }
            };
            draft.add(&self.behind_view(path), text, &workspace.root)?;
        }
        let (effects, origins) = (std::mem::take(&mut draft.effects), &draft.origins);
        if effects.is_empty() {
            return if loose.is_empty() {
                Ok(Ok(()))
            } else {
                self.request(id, loose, cause, Watch::Nothing)
            };
        }

        let calls = self.session.calls(&effects, origins);
        let is_unknown = |effect: &Effect| effect.after.as_ref().is_some_and(Node::is_unhashed);
        let blind = calls
            .iter()
            .zip(&effects)
            .find(|(call, it)| is_unknown(it) && (is_shelved || call.guard.is_guarded()));
        if let Some((_, effect)) = blind {
            return self.turn_away(format!(
                "the edit does not fit {} exactly, so the person cannot be shown it. Read the file, and try again",
                effect.path.display()
            ));
        }
        if is_shelved {
            // The harness sees a read-only copy there, so the write is made for it.
            let lock = settle(home, workspace)?;
            return Ok(Err(
                match self
                    .session
                    .commit(Proposed { calls, effects, origins, cause: &cause }, lock)?
                {
                    Transacted::Refused(lines) => lines.join("\n"),
                    Transacted::Committed(effects, mut lines) => {
                        self.changed(&effects, None);
                        lines.insert(0, format!("skillrein: {SAVED}."));
                        lines.join("\n")
                    }
                    Transacted::Discarded => String::new(),
                },
            ));
        }
        match self.session.propose([calls, loose].concat(), effects, origins, &cause)? {
            Outcome::Refused(refused) => {
                Ok(Err(self.session.explain(&refused, "Nothing was written.").join("\n")))
            }
            Outcome::Approved(grant) => {
                let (grant, writing) = self.session.begin_writing(grant, origins)?;
                self.expect(id, grant, Watch::Paths(writing)).map(Ok)
            }
        }
    }

    fn is_note(&self, path: &Path) -> bool {
        let is_calm =
            self.session.skills.iter().all(|it| !it.is_active && it.level() > Default::default());
        let memory = self.habits.memory.iter().filter(|_| is_calm);
        self.habits.notes.iter().chain(memory).any(|dir| path.starts_with(resolve(dir)))
    }

    /// The real file for one that the view shows, which differs where a skill's folder is a link.
    fn behind_view(&self, path: PathBuf) -> PathBuf {
        let real =
            self.session.skills.iter().find_map(|it| Some(it.dir.path.join(it.holds(&path)?)));
        real.unwrap_or(path)
    }

    pub(super) fn record_write(
        &mut self,
        grant: Grant,
        writing: Writing,
        error: Option<String>,
    ) -> Result<Vec<Effect>> {
        let (home, workspace) = (&self.session.boot.home, self.session.workspace());
        let (lock, log) = (settle(home, workspace)?, &mut self.session.books.log);
        let effects = Vec::from_iter(writing.observed());
        if effects.is_empty() {
            match error {
                Some(error) => grant.failed(log, error)?,
                None => grant.with_observed(Vec::new()).executed(log, None)?,
            }
            return writing.abandon().map(|()| Vec::new());
        }
        let effects = writing.record(grant, effects, (workspace, &lock), log)?;
        // The closing checkpoint covers this one, and its failure is reported.
        let _ = self.session.lodge(false);
        Ok(effects)
    }
}
