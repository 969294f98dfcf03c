//! A harness's file tools. What they would write is worked out and gated beforehand, and what they
//! did write is recorded afterwards.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Change, Edit, Live, draft::Draft, mentions::Verdict, tools::Watch};
use crate::{
    audit::{Cause, disk},
    base::{Context, Error, Result, files, home::resolve},
    gate::{Call, Grant, Outcome, Target},
    model::{Effect, Kind, Node},
    sandbox::{self, Origin},
    session::{keeping, settle, transaction::Transacted},
};

pub const SAVED: &str = "the change was saved in the skill's own folder, where it waits for the person's \
    approval. This session goes on seeing the approved files, so do not make it again";

/// A granted write that the harness has still to report.
pub struct Writing {
    root: PathBuf,
    /// What was granted.
    granted: Vec<Effect>,
    /// The old files, by their place in `granted`.
    old: PathBuf,
}

impl Writing {
    fn happened(&self) -> impl Iterator<Item = (usize, Effect)> {
        self.granted.iter().enumerate().filter_map(|(index, Effect { path, before, .. })| {
            let after = disk::observe(&self.root.join(path)).ok()?.map(|seen| seen.node);
            (after != *before).then(|| (index, Effect::new(path.clone(), before.clone(), after)))
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.granted.iter().map(|it| self.root.join(&it.path))
    }

    /// Whether the files now hold just what was predicted.
    pub fn has_happened(&self) -> bool {
        let content = |node: &Option<Node>| node.as_ref().map(|it| (it.is_dir(), it.sha256()));
        let is_made = |it: &Effect| {
            disk::observe(&self.root.join(&it.path))
                .is_ok_and(|now| content(&now.map(|it| it.node)) == content(&it.after))
        };
        self.granted.iter().all(is_made) && self.happened().next().is_some()
    }

    pub fn abandon(self) -> Result<()> {
        files::remove_tree(&self.old)
    }

    /// Something else has changed these paths since the grant.
    pub fn rebase(&mut self, effects: &[Effect]) {
        for own in &mut self.granted {
            if let Some(other) = effects.iter().find(|it| it.path == own.path) {
                own.before.clone_from(&other.after);
            }
        }
    }
}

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
        let is_unknown = |it: &Effect| matches!(it.after, Some(Node::File { sha256: None, .. }));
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
            return Ok(Err(match self.session.commit(calls, effects, origins, &cause, lock)? {
                Transacted::Refused(lines) => lines.join("\n"),
                Transacted::Committed(effects) => {
                    self.changed(&effects);
                    format!("skillrein: {SAVED}.")
                }
                Transacted::Discarded => String::new(),
            }));
        }
        match self.session.propose([calls, loose].concat(), effects, origins, &cause)? {
            Outcome::Refused(refused) => {
                Ok(Err(self.session.explain(&refused, "Nothing was written.").join("\n")))
            }
            Outcome::Approved(grant) => match self.keep_old(grant.effects(), origins) {
                Ok(writing) => self.expect(id, grant, Watch::Paths(writing)).map(Ok),
                Err(error) => {
                    grant.failed(&mut self.session.books.log, &error.message).and(Err(error))
                }
            },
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

    fn keep_old(&self, effects: &[Effect], origins: &[Origin]) -> Result<Writing> {
        let (root, kept) = (
            self.session.workspace().root.clone(),
            keeping::old_bytes(&self.session.boot.home, self.session.books.log.id()),
        );
        files::private_dir(&kept)?;
        let old = tempfile::Builder::new()
            .prefix("pending-")
            .tempdir_in(&kept)
            .at("create a folder in", &kept)?;
        for (index, (effect, origin)) in effects
            .iter()
            .zip(origins)
            .enumerate()
            .filter(|(_, (it, _))| !it.after.as_ref().is_some_and(Node::is_dir))
        {
            let (path, copy) = (root.join(&effect.path), old.path().join(index.to_string()));
            if disk::stat(&path).at("read", &path)?.as_ref().map(disk::Stamp::of) != origin.replaces
            {
                let message =
                    format!("conflict: {} was changed by something else meanwhile", path.display());
                return Err(Error::runtime(message).help("read it, and make the edit again"));
            }
            if effect.before.is_some() {
                sandbox::copy_node(&path, &copy).at("keep the old", &path)?;
                files::sync(&copy)?;
            }
        }
        Ok(Writing { root, granted: effects.to_vec(), old: old.keep() })
    }

    pub(super) fn record_write(
        &mut self,
        grant: Grant,
        writing: Writing,
        error: Option<String>,
    ) -> Result<Vec<Effect>> {
        let (home, workspace, log) =
            (&self.session.boot.home, self.session.workspace(), &mut self.session.books.log);
        let lock = settle(home, workspace)?;
        let (places, effects): (Vec<_>, Vec<_>) = writing.happened().unzip();
        match error.filter(|_| effects.is_empty()) {
            Some(error) => grant.failed(log, error)?,
            None if effects.is_empty() => grant.with_observed(Vec::new()).executed(log, None)?,
            None => {
                let number = workspace.next_commit(&lock, log.id())?;
                let kept = keeping::old_bytes(home, log.id()).join(number.to_string());
                for (index, place) in places.into_iter().enumerate() {
                    let (copy, slot) =
                        (writing.old.join(place.to_string()), kept.join(sandbox::old_name(index)));
                    if copy.exists() {
                        files::private_dir(files::parent(&slot))?;
                        fs::rename(&copy, &slot).at("keep", &copy)?;
                        slot.ancestors().skip(1).take(3).try_for_each(files::sync)?;
                    }
                }
                grant.with_observed(effects.clone()).executed(log, Some(number))?;
                log.seal()?;
                // The closing checkpoint covers this one, and its failure is reported.
                let _ = self.session.lodge(false);
            }
        }
        files::remove_tree(&writing.old).map(|()| effects)
    }
}
