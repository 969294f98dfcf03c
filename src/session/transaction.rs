//! A command's effects as one transaction: read, judged, and committed or dropped.

use std::{
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
};

use super::{Admitted, Session, git::Bookkeeper, keeping, protect::Protected, settle};
use crate::{
    audit::{Cause, Event, WorkspaceLock, disk},
    base::{Error, Result, text::abridge},
    broker::diff_lines,
    gate::{Call, Guard, Outcome, Proposal, Target},
    model::{Effect, Kind, Node, Op},
    sandbox::{self, Area, Origin, Source, Staged, StartState},
    skill::{Entry, META_DIR, is_litter, is_outside_digest},
};

/// A larger file is described, not diffed.
const MAX_DIFFED: u64 = 1 << 20;

/// What a command left in its staging layers.
pub struct Work<'a> {
    pub areas: &'a [Area],
    pub start: StartState<'a>,
    pub cause: &'a Cause,
    /// With a reason to discard them, the effects are only logged.
    pub discard: Option<&'a str>,
    /// Empty folders of ours, which `git clean` and its like remove without meaning to.
    pub placeholders: &'a [PathBuf],
}

pub enum Transacted {
    Committed(Vec<Effect>),
    Discarded,
    /// With what to say.
    Refused(Vec<String>),
}

impl Session<'_> {
    pub(super) fn transact(&mut self, work: &Work<'_>) -> Result<Transacted> {
        let Work { areas, start, cause, discard, placeholders } = work;
        if areas.iter().all(Area::is_untouched) {
            return Ok(Transacted::Committed(Vec::new()));
        }
        let (home, workspace) = (&self.boot.home, self.workspace());
        let kept = keeping::old_bytes(home, self.books.log.id());
        // Held from reading to committing, so that two commands that both made a folder take turns.
        let lock = settle(home, workspace)?;
        let Staged { effects, origins, conflicts } =
            Staged::read(areas, start).map_err(|error| set_aside(areas, &kept, error))?;
        if discard.is_some() || !conflicts.is_empty() {
            self.mutations(&effects).into_iter().try_for_each(|note| self.books.log.note(note))?;
            let reasons = discard.map_or_else(|| conflicts.clone(), |why| vec![why.to_owned()]);
            self.books.log.note(Event::SandboxDiscarded { effects: effects.len(), reasons })?;
            if discard.is_some() {
                return Ok(Transacted::Discarded);
            }
            let error = Error::runtime("conflict").details(abridge(conflicts.into_iter(), 20));
            return Err(set_aside(areas, &kept, error));
        }

        // Refreshing a cache such as __pycache__ is not worth a question, and does no harm if dropped.
        let wanted = |(call, (effect, _)): &(Call, (Effect, Origin))| {
            let refresh = matches!(effect.op, Op::Overwrite | Op::Touch) && is_litter(&effect.path);
            let is_ours = |it: &PathBuf| effect.after.is_none() && call.target.path() == Some(it);
            (!refresh || self.gate.would_approve(call)) && !placeholders.iter().any(is_ours)
        };
        let all = self.calls(&effects, &origins).into_iter().zip(effects.into_iter().zip(origins));
        let (calls, (effects, origins)): (Vec<_>, (Vec<_>, Vec<_>)) = all.filter(wanted).unzip();
        if effects.is_empty() {
            return Ok(Transacted::Committed(effects));
        }
        let transacted = self.commit(calls, effects, &origins, cause, lock);
        transacted.map_err(|error| set_aside(areas, &kept, error))
    }

    /// Asks the gate, and carries out what it grants.
    pub(super) fn commit(
        &mut self,
        calls: Vec<Call>,
        effects: Vec<Effect>,
        origins: &[Origin],
        cause: &Cause,
        lock: WorkspaceLock,
    ) -> Result<Transacted> {
        let (home, workspace) = (&self.boot.home, self.workspace());
        // A person may take minutes, and other sessions should not wait for that.
        let lock = (!self.gate.would_ask(&calls)).then_some(lock);
        let grant = match self.propose(calls, effects, origins, cause)? {
            Outcome::Approved(grant) => grant,
            Outcome::Refused(refused) => {
                return Ok(Transacted::Refused(self.explain(&refused, "Nothing was written.")));
            }
        };
        let lock = lock.map_or_else(|| settle(home, workspace), Ok)?;
        let (kept, effects) =
            (keeping::old_bytes(home, self.books.log.id()), grant.effects().to_vec());
        sandbox::commit(grant, origins, (workspace, &lock), &kept, &mut self.books.log)?;
        // The closing checkpoint covers this one, and its failure is reported.
        let _ = self.lodge(false);
        Ok(Transacted::Committed(effects))
    }

    pub(super) fn propose(
        &mut self,
        calls: Vec<Call>,
        effects: Vec<Effect>,
        origins: &[Origin],
        cause: &Cause,
    ) -> Result<Outcome> {
        let (root, notes) = (&self.workspace().root, self.mutations(&effects));
        let diff = |index, effect: &Effect| diff(effect, origins.get(index), root);
        let proposal = Proposal { calls, effects, notes, diff: Some(&diff), cause: cause.clone() };
        self.gate.decide(proposal, &mut self.books.log)
    }

    fn mutations(&self, effects: &[Effect]) -> Vec<Event> {
        let root = &self.workspace().root;
        self.skills.iter().filter_map(|skill| mutation(skill, effects, root)).collect()
    }

    pub(super) fn calls(&self, effects: &[Effect], origins: &[Origin]) -> Vec<Call> {
        let root = &self.workspace().root;
        let protected = Protected::new(self.boot, &self.books.baseline);
        // Git would record what the command was shown of such a skill, and not what is in its folder.
        let misleading = |it: &Admitted| {
            it.dir.path.starts_with(root) && (!it.is_current || it.dir.path.join(META_DIR).exists())
        };
        let is_misled = !self.boot.is_lasting && self.skills.iter().any(misleading);
        let mut git = Bookkeeper::new(root, effects, &self.books.scratch, is_misled);
        let skills = HashSet::<&Path>::from_iter(
            self.skills
                .iter()
                .flat_map(|it| it.shown_at.iter().chain([&it.dir.path]))
                .map(PathBuf::as_path),
        );
        let mut call = |(effect, origin): (&Effect, &Origin)| {
            let path = self.workspace().absolute(&effect.path);
            let guard = if path.ancestors().any(|up| skills.contains(up)) {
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
    let folders = skill.shown_at.iter().chain([&skill.dir.path]);
    let folders = Vec::from_iter(folders.map(|it| it.strip_prefix(root).unwrap_or(it)));
    for effect in effects {
        let inside = folders.iter().find_map(|folder| effect.path.strip_prefix(folder).ok());
        let Some(path) = inside.map(Path::to_owned) else { continue };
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
        _ if matches!(effect.after, Some(Node::File { sha256: None, .. })) => {
            vec!["the tool works out the new text itself, so it cannot be shown".to_owned()]
        }
        (Op::Rename | Op::Chmod | Op::Touch, ..) => Vec::new(),
        (_, (Some(old), _), (Some(new), _)) => diff_lines(&old, &new),
        (_, (_, old), (_, new)) => {
            vec![format!("binary or too large to show: {old} bytes -> {new} bytes")]
        }
    }
}
