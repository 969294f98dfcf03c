//! A command's effects as one transaction: read, judged, and committed or dropped.

use std::{
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::{Cause, Event, WorkspaceLock},
    base::{Error, Result, nofollow, text::abridge},
    gate::{Call, Guard, Outcome, Proposal, Target},
    model::{Effect, Effects, Kind, Node, Op},
    skill::{Entry, META_DIR, is_litter, is_outside_digest},
};
use skillrein_sandbox::{self as sandbox, Area, Origin, SetAside, Source, Staged, StartState};

use super::{Admitted, Session, git::Bookkeeper, long_work::Waiter, protect::Protected, settle};
use crate::broker::diff_lines;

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
    /// They may include other commands' writes, or a server's, so even refused ones are kept.
    pub is_mixed: bool,
    pub waiter: &'a Waiter,
}

/// For each effect, the call that it amounts to and where its bytes are.
pub struct Proposed<'a> {
    pub calls: Vec<Call>,
    pub effects: Vec<Effect>,
    pub origins: &'a [Origin],
    pub cause: &'a Cause,
}

pub enum Transacted {
    /// With what to say.
    Committed(Effects, Vec<String>),
    Discarded,
    /// With what to say.
    Refused(Vec<String>),
}

impl Session<'_> {
    /// The command's work is not thrown away over something that it could not help.
    pub(super) fn transact(&mut self, work: &Work<'_>) -> Result<Transacted> {
        if work.areas.iter().all(Area::is_untouched) {
            return Ok(Transacted::Committed(Effects::default(), Vec::new()));
        }
        let mut aside = SetAside::new(self.workspace(), &self.old_bytes());
        match self.judge(work, &mut aside) {
            Err(error) => {
                let help = error.help.clone().unwrap_or_else(|| "run the command again".to_owned());
                let kept = set_aside(work.areas, &mut aside).map(|kept| format!("; {kept}"));
                let message = format!("{}. Nothing was written.", error.message);
                Err(Error { message, ..error }.help(help + &kept.unwrap_or_default()))
            }
            Ok(Transacted::Refused(mut lines)) if work.is_mixed => {
                lines.extend(set_aside(work.areas, &mut aside).map(|kept| format!("  {kept}")));
                Ok(Transacted::Refused(lines))
            }
            transacted => transacted,
        }
    }

    fn judge(&mut self, work: &Work<'_>, aside: &mut SetAside<'_>) -> Result<Transacted> {
        let Work { areas, start, cause, discard, placeholders, waiter, .. } = work;
        // Held from reading to committing, so that two commands that both made a folder take turns.
        let lock = settle(&self.boot.home, self.workspace())?;
        let Staged { effects, origins, conflicts } = self
            .long_work(waiter)
            .run("reading the command's writes", || Staged::read(areas, start))?;
        if discard.is_some() || !conflicts.is_empty() {
            self.mutations(&effects).into_iter().try_for_each(|note| self.books.log.note(note))?;
            let reasons = discard.map_or_else(|| conflicts.clone(), |why| vec![why.to_owned()]);
            self.books.log.note(Event::SandboxDiscarded { effects: effects.len(), reasons })?;
            if discard.is_some() {
                return Ok(Transacted::Discarded);
            }
            return Err(Error::runtime("conflict")
                .help(sandbox::way_out(&conflicts))
                .details(abridge(conflicts.into_iter(), 20)));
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
            return Ok(Transacted::Committed(Effects::default(), Vec::new()));
        }
        self.commit_for(waiter, Proposed { calls, effects, origins: &origins, cause }, aside, lock)
    }

    /// Asks the gate, and carries out what it grants.
    pub(super) fn commit(
        &mut self,
        proposed: Proposed<'_>,
        lock: WorkspaceLock,
    ) -> Result<Transacted> {
        let mut aside = SetAside::new(self.workspace(), &self.old_bytes());
        self.commit_for(&Waiter::default(), proposed, &mut aside, lock).map_err(|error| {
            error.details(aside.place().map(|folder| format!("the new version is in {}", folder)))
        })
    }

    fn commit_for(
        &mut self,
        waiter: &Waiter,
        Proposed { calls, effects, origins, cause }: Proposed<'_>,
        aside: &mut SetAside<'_>,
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
        let lock = match lock.map_or_else(|| settle(home, workspace), Ok) {
            Ok(lock) => lock,
            Err(error) => return grant.failed(&mut self.books.log, &error.message).and(Err(error)),
        };
        let (kept, effects) = (self.old_bytes(), grant.effects().clone());
        let remarks = self.long_work(waiter).run("committing", || {
            sandbox::commit(grant, origins, (workspace, &lock), &kept, aside, &mut self.books.log)
        })?;
        // The closing checkpoint covers this one, and its failure is reported.
        let _ = self.lodge(false);
        Ok(Transacted::Committed(
            effects,
            remarks.iter().map(|line| format!("skillrein: {line}")).collect(),
        ))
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

/// Says where the files went, if there were any.
pub fn set_aside(areas: &[Area], aside: &mut SetAside<'_>) -> Option<String> {
    let failure = areas.iter().find_map(|area| area.set_aside(aside).err());
    let kept = aside.place().map(|folder| format!("the files that it wrote are in {}", folder));
    match (kept, failure) {
        (Some(kept), Some(error)) => Some(format!("{kept}, but not all: {}", error.message)),
        (None, Some(error)) => Some(format!("the files that it wrote are lost: {}", error.message)),
        (kept, None) => kept,
    }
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
    let file = nofollow::open_to_read(path).ok()?;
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
        _ if effect.after.as_ref().is_some_and(Node::is_unhashed) => {
            vec!["the tool works out the new text itself, so it cannot be shown".to_owned()]
        }
        (Op::Rename | Op::Chmod | Op::Touch, ..) => Vec::new(),
        (_, (Some(old), _), (Some(new), _)) => diff_lines(&old, &new),
        (_, (_, old), (_, new)) => {
            vec![format!("binary or too large to show: {old} bytes -> {new} bytes")]
        }
    }
}
