//! A command's effects as one transaction: read, judged, and committed or dropped.

use std::{io::Read, path::Path};

use super::{Admitted, Session, git::Bookkeeper, keeping, protect::Protected, settle};
use crate::{
    audit::{Event, disk},
    base::{
        Error, Result,
        text::{abridge, note},
    },
    broker::diff_lines,
    gate::{Call, Guard, Outcome, Proposal, Target},
    model::{Effect, Kind, Node, Op},
    sandbox::{self, Area, Origin, Source, Staged, StartState},
    skill::{Entry, META_DIR, is_litter, is_outside_digest},
};

/// A larger file is described, not diffed.
const MAX_DIFFED: u64 = 1 << 20;

impl Session<'_> {
    /// Returns false if the effects were refused. With a reason to `discard` them, they are only logged.
    pub(super) fn transact(&mut self, areas: &[Area], discard: Option<&str>) -> Result<bool> {
        if areas.iter().all(Area::is_untouched) {
            return Ok(true);
        }
        let (home, workspace) = (&self.boot.home, self.workspace());
        let kept = keeping::old_bytes(home, self.books.log.id());
        // Held from reading to committing, so that two commands that both made a folder take turns.
        let lock = settle(home, workspace)?;
        let start =
            StartState { workspace, baseline: &self.books.baseline, time: self.books.started };
        let Staged { effects, origins, conflicts } =
            Staged::read(areas, &start).map_err(|error| set_aside(areas, &kept, error))?;
        let notes = Vec::from_iter(
            self.skills.iter().filter_map(|skill| mutation(skill, &effects, &workspace.root)),
        );
        if discard.is_some() || !conflicts.is_empty() {
            notes.into_iter().try_for_each(|note| self.books.log.note(note))?;
            let reasons = discard.map_or_else(|| conflicts.clone(), |why| vec![why.to_owned()]);
            self.books.log.note(Event::SandboxDiscarded { effects: effects.len(), reasons })?;
            if let Some(why) = discard {
                note!("skillrein: {why}. Nothing was written.");
                return Ok(true);
            }
            let error = Error::runtime("conflict").details(abridge(conflicts.into_iter(), 20));
            return Err(set_aside(areas, &kept, error));
        }

        // Refreshing a cache such as __pycache__ is not worth a question, and does no harm if dropped.
        let wanted = |(call, (effect, _)): &(Call, (Effect, Origin))| {
            let refresh = matches!(effect.op, Op::Overwrite | Op::Touch) && is_litter(&effect.path);
            !refresh || self.gate.would_approve(call)
        };
        let all = self.calls(&effects, &origins).into_iter().zip(effects.into_iter().zip(origins));
        let (calls, (effects, origins)): (Vec<_>, (Vec<_>, Vec<_>)) = all.filter(wanted).unzip();
        if effects.is_empty() {
            return Ok(true);
        }
        // A person may take minutes, and other sessions should not wait for that.
        let lock = (!self.gate.would_ask(&calls)).then_some(lock);
        let diff = |index, effect: &Effect| diff(effect, origins.get(index), &workspace.root);
        let proposal = Proposal { calls, effects, notes, diff: Some(&diff) };
        let grant = match self.gate.decide(proposal, &mut self.books.log)? {
            Outcome::Approved(grant) => grant,
            Outcome::Refused(refused) => {
                self.explain(&refused, "Nothing was written.");
                return Ok(false);
            }
        };
        let lock = lock.map_or_else(|| settle(home, workspace), Ok)?;
        let committed =
            sandbox::commit(grant, &origins, (workspace, &lock), &kept, &mut self.books.log);
        committed.map(|()| true).map_err(|error| set_aside(areas, &kept, error))
    }

    fn calls(&self, effects: &[Effect], origins: &[Origin]) -> Vec<Call> {
        let root = &self.workspace().root;
        let protected = Protected::new(self.boot, &self.books.baseline);
        // Git would record what the command was shown of such a skill, and not what is in its folder.
        let misleading = |it: &Admitted| {
            it.dir.path.starts_with(root) && (!it.is_current || it.dir.path.join(META_DIR).exists())
        };
        let mut git =
            Bookkeeper::new(root, effects, &self.books.scratch, self.skills.iter().any(misleading));
        let mut call = |(effect, origin): (&Effect, &Origin)| {
            let path = self.workspace().absolute(&effect.path);
            let guard = if self.skills.iter().any(|skill| path.starts_with(&skill.dir.path)) {
                Guard::LoadedSkill
            } else if protected.covers(&path, effect) {
                Guard::Protected
            } else {
                git.guard(&path, effect, staged_file(origin))
            };
            let creates = effect.op == Op::Create;
            // A new file in git's folder can lose history, as a ref that overrides a packed one does.
            let additive =
                guard == Guard::Bookkeeping || guard == Guard::None && !git.is_in_repository(&path);
            let reversible = creates && additive && effect.path.is_relative();
            let is_folder = creates && effect.after.as_ref().is_some_and(Node::is_dir);
            Call {
                kind: if reversible { Kind::FsWriteRev } else { Kind::FsWriteIrrev },
                target: if is_folder { Target::NewFolder(path) } else { Target::Path(path) },
                guard,
            }
        };
        effects.iter().zip(origins).map(&mut call).collect()
    }
}

/// The command's work is not thrown away over something that it could not help.
fn set_aside(areas: &[Area], kept: &Path, error: Error) -> Error {
    let folder = kept.join("uncommitted");
    let help = match Staged::set_aside(areas, &folder) {
        Ok(()) => format!("run the command again; its own versions are under {}", kept.display()),
        Err(_) => return error,
    };
    Error { message: format!("{}. Nothing was written.", error.message), ..error }.help(help)
}

/// The digests before and after, if these effects change a loaded skill (G12).
fn mutation(skill: &Admitted, effects: &[Effect], root: &Path) -> Option<Event> {
    let mut tree = None;
    for effect in effects {
        let Ok(path) = root.join(&effect.path).strip_prefix(&skill.dir.path).map(Path::to_owned)
        else {
            continue;
        };
        let entries = &mut tree.get_or_insert_with(|| skill.tree.clone()).entries;
        match &effect.after {
            _ if is_outside_digest(&path) => None,
            Some(Node::File { mode, size, sha256: Some(hash), .. }) => {
                entries.insert(path, Entry::file(mode.bits(), *size, *hash))
            }
            Some(Node::Symlink { target }) => {
                entries.insert(path, Entry::symlink(target.to_path_buf()))
            }
            _ => entries.remove(&path),
        };
    }
    Some(Event::SkillMutation {
        name: skill.dir.name.clone(),
        before: skill.tree.digest(),
        after: tree?.digest(),
    })
}

fn staged_file(origin: &Origin) -> Option<&Path> {
    match &origin.source {
        Source::Take(path) | Source::Copy(path) => Some(path),
        Source::None => None,
    }
}

/// A small regular file's text.
pub fn read_text(path: &Path) -> Option<String> {
    let spot = disk::Spot::open(path).ok()?;
    let file = disk::open_file(&spot.dir, spot.name).ok()?;
    let mut text = String::new();
    file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= MAX_DIFFED)?;
    file.take(MAX_DIFFED).read_to_string(&mut text).ok().map(|_| text)
}

fn diff(effect: &Effect, origin: Option<&Origin>, root: &Path) -> Vec<String> {
    let side = |node: &Option<Node>, path: Option<&Path>| match node {
        Some(Node::File { size, .. }) => {
            (path.and_then(read_text).filter(|it| !it.contains('\0')), *size)
        }
        _ => (Some(String::new()), 0),
    };
    let old = side(&effect.before, Some(&root.join(&effect.path)));
    match (effect.op, old, side(&effect.after, origin.and_then(staged_file))) {
        (Op::Rename | Op::Chmod | Op::Touch, ..) => Vec::new(),
        (_, (Some(old), _), (Some(new), _)) => diff_lines(&old, &new),
        (_, (_, old), (_, new)) => {
            vec![format!("binary or too large to show: {old} bytes -> {new} bytes")]
        }
    }
}
