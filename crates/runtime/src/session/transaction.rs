//! A command's effects as one transaction: read, judged, and committed or dropped.

use std::{collections::HashSet, io::Read, path::Path};

use skillrein_core::{
    admitted::Admitted,
    audit::{Cause, Event, WorkspaceLock, disk},
    base::{Error, nofollow, text::abridge},
    gate::{Call, Commit, Grant, Guard, Proposal},
    model::{Effect, Effects, Node, Op},
    skill::{Entry, META_DIR, is_litter, is_outside_digest},
};
use skillrein_sandbox::{self as sandbox, Area, Origin, SetAside, Staged, StartState};

use super::{
    Denial, Gated, Session,
    git::{Bookkeeper, Worktrees, needless_shared_indexes},
    long_work::{LongWork, Waiter},
    protected::Protected,
    runs_later::RunsLater,
    secret_files,
};
use crate::SessionKind;

/// A larger file is described, not diffed.
const MAX_DIFFED: u64 = 1 << 20;

/// What a command left in its staging layers.
pub struct Transaction<'a> {
    pub areas: &'a [Area],
    pub start: StartState<'a>,
    pub cause: &'a Cause,
    /// With a reason to discard them, the effects are only logged.
    pub discard: Option<&'a str>,
    /// They may include other commands' writes, or a server's, so even refused ones are kept.
    pub is_mixed: bool,
    /// The command could read a secret file that it was refused, and may have copied that.
    pub is_exposed: bool,
    pub waiter: &'a Waiter,
}

#[derive(Default)]
pub struct Committed {
    pub effects: Effects,
    /// What to say about it.
    pub remarks: Vec<String>,
}

impl Transaction<'_> {
    /// The command's work is not thrown away over something that it could not help.
    pub fn carry_out(&self, session: &mut Session<'_>) -> Gated<Committed> {
        let mut aside = SetAside::new(session.workspace(), &session.old_bytes());
        self.judge(session, &mut aside).map_err(|denial| match denial {
            Denial::Failed(error) => {
                let help = error.help.clone().unwrap_or_else(|| "run the command again".to_owned());
                let kept = set_aside(self.areas, &mut aside).map(|kept| format!("; {kept}"));
                let message = format!("{}. Nothing was written.", error.message);
                Denial::Failed(Error { message, ..error }.help(help + &kept.unwrap_or_default()))
            }
            Denial::Refused(mut lines) => {
                if self.is_mixed || self.is_exposed || session.withdrawal.has_happened() {
                    lines.extend(set_aside(self.areas, &mut aside).map(|kept| format!("  {kept}")));
                }
                Denial::Refused(lines)
            }
        })
    }

    fn judge(&self, session: &mut Session<'_>, aside: &mut SetAside<'_>) -> Gated<Committed> {
        if self.is_exposed {
            return Err(
                session.refuse("the command may have copied a secret file, so nothing was written")
            );
        }
        // Held from reading to committing, so that two commands that both made a folder take turns.
        let lock = session.lock_workspace()?;
        secret_files::restore_indexes(session, self.areas)?;
        let Staged { effects, origins, mut conflicts } = LongWork::new(session, self.waiter)
            .run("reading the command's writes", || Staged::read(self.areas, &self.start))?;
        // A database and its journal are named as one.
        conflicts.dedup();
        if !conflicts.is_empty() {
            // A closed command that writes over a file which it was not shown has met no conflict.
            let table = session.gate.table();
            let calls = effects.iter().map(|effect| Call::of_effect(effect, Guard::None, table));
            let calls = Vec::from_iter(calls.filter(|call| table.is_shut_out(call)));
            if !calls.is_empty() {
                let proposal = Proposal::delegate(calls, self.cause);
                session
                    .decide(proposal, "Nothing was written.")?
                    .failed(&mut session.log, "conflict")?;
            }
        }
        if self.discard.is_some() || !conflicts.is_empty() {
            for mutation in mutations(session, &effects) {
                session.log.note(mutation)?;
            }
            let reasons =
                self.discard.map_or_else(|| conflicts.clone(), |why| vec![why.to_owned()]);
            session.log.note(Event::SandboxDiscarded { effects: effects.len(), reasons })?;
            if let Some(why) = self.discard {
                let remarks = vec![format!("skillrein: {why}. Nothing was written.")];
                return Ok(Committed { remarks, ..Committed::default() });
            }
            let error = Error::runtime("conflict").help(sandbox::way_out(&conflicts));
            return Err(error.details(abridge(conflicts.into_iter(), 20)).into());
        }

        let needless = needless_shared_indexes(&session.workspace().root, &effects);
        let all = guards(session, &effects, &origins).into_iter().zip(effects).zip(origins);
        // From the inside out, so that a cache's new folder goes when nothing is left in it.
        let mut wanted = Vec::<((Guard, Effect), Origin)>::new();
        for ((guard, effect), origin) in all.rev() {
            let is_empty =
                wanted.last().is_none_or(|((_, next), _)| !next.path.starts_with(&effect.path));
            if !needless.contains(&*effect.path)
                && !self.is_incidental(session, &effect, guard, is_empty)
            {
                wanted.push(((guard, effect), origin));
            }
        }
        let ((guards, effects), origins): ((Vec<_>, Vec<_>), Vec<_>) =
            wanted.into_iter().rev().unzip();
        if effects.is_empty() {
            return Ok(Committed::default());
        }
        Changes { effects, guards, origins: &origins, cause: self.cause }.commit_locked(
            session,
            self.waiter,
            aside,
            lock,
        )
    }

    /// Whether the effect is dropped. Refreshing a cache such as __pycache__ is not worth a question.
    fn is_incidental(
        &self,
        session: &Session<'_>,
        effect: &Effect,
        guard: Guard,
        is_empty: bool,
    ) -> bool {
        let (table, is_cache) = (session.gate.table(), is_litter(&effect.path));
        match effect.op {
            Op::Create if is_cache && effect.after.as_ref().is_some_and(Node::is_dir) => {
                is_empty && table.has_skill()
            }
            Op::Overwrite | Op::Touch | Op::Create if is_cache => {
                !session.gate.would_approve(&Call::of_effect(effect, guard, table))
            }
            _ => {
                effect.after.is_none()
                    && self.start.placeholders.contains(&session.workspace().absolute(&effect.path))
            }
        }
    }
}

/// Effects to put to the gate, each with what is special about its path and where its bytes are.
pub struct Changes<'a> {
    pub effects: Vec<Effect>,
    pub guards: Vec<Guard>,
    pub origins: &'a [Origin],
    pub cause: &'a Cause,
}

impl Changes<'_> {
    /// Asks the gate, and carries out what it grants.
    pub fn commit(self, session: &mut Session<'_>) -> Gated<Committed> {
        let lock = session.lock_workspace()?;
        let mut aside = SetAside::new(session.workspace(), &session.old_bytes());
        match self.commit_locked(session, &Waiter::default(), &mut aside, lock) {
            Err(Denial::Failed(error)) => Err(error
                .details(aside.place().map(|folder| format!("the new version is in {folder}")))
                .into()),
            decided => decided,
        }
    }

    fn commit_locked(
        self,
        session: &mut Session<'_>,
        waiter: &Waiter,
        aside: &mut SetAside<'_>,
        lock: WorkspaceLock,
    ) -> Gated<Committed> {
        let (origins, mut lock) = (self.origins, Some(lock));
        let grant = self.decide(session, |session, proposal| {
            // A person may take minutes, here or at a Guardian, and other sessions should not wait.
            if session.gate.overseer.is_some() || session.gate.would_ask(proposal.calls()) {
                lock = None;
            }
            proposal
        })?;
        let request = grant.request().id().clone();
        let lock = match lock.map_or_else(|| session.lock_workspace(), Ok) {
            Ok(lock) => lock,
            Err(error) => {
                session.gate.conclude(&request, Some(&error));
                grant.failed(&mut session.log, &error.message)?;
                return Err(error.into());
            }
        };
        let (workspace, kept, effects) =
            (session.workspace(), session.old_bytes(), grant.request().effects().clone());
        let committed = LongWork::new(session, waiter).run("committing", || {
            sandbox::commit(grant, origins, (workspace, &lock), &kept, aside, &mut session.log)
        });
        session.gate.conclude(&request, committed.as_ref().err());
        let remarks = committed?;
        if session.boot.is_lasting() {
            session.created.record(workspace, &effects, session.grants_key());
        }
        session.lodge_checkpoint();
        Ok(Committed {
            effects,
            remarks: remarks.iter().map(|line| format!("skillrein: {line}")).collect(),
        })
    }

    /// Asks the gate about what `finish` makes of the proposal to commit these.
    pub fn decide<A>(
        self,
        session: &mut Session<'_>,
        finish: impl for<'p> FnOnce(&Session<'_>, Proposal<'p, Commit>) -> Proposal<'p, A>,
    ) -> Gated<Grant<A>> {
        let Self { effects, guards, origins, cause } = self;
        secret_files::refuse_over_values(session, &effects, origins)?;
        secret_files::note_writes(session, &effects);
        session.created.forget_touched(session.workspace(), &effects);
        let (root, notes) = (&session.workspace().root, mutations(session, &effects));
        let diff = |index, effect: &Effect| diff(effect, origins.get(index), root);
        let mut proposal =
            Proposal::commit(effects.into_iter().zip(guards), session.gate.table(), cause);
        proposal.notes = notes;
        proposal.diff = Some(&diff);
        let proposal = finish(session, proposal);
        session.decide(proposal, "Nothing was written.")
    }
}

/// What the session knows of each effect's path, beyond what the gate can tell from its name.
pub fn guards(session: &Session<'_>, effects: &[Effect], origins: &[Origin]) -> Vec<Guard> {
    let mut guards = guards_by_path(session, effects, origins);
    mark_worktrees(session, effects, origins, &mut guards);
    mark_own_files(session, effects, origins, &mut guards);
    mark_drafts(session, effects, &mut guards);
    guards
}

/// A file of a worktree that comes or goes is judged as its namesake in the workspace would be. If it
/// is a copy of that, it brings nothing that the project lacks, and takes nothing away.
fn mark_worktrees(
    session: &Session<'_>,
    effects: &[Effect],
    origins: &[Origin],
    guards: &mut [Guard],
) {
    let (gate, workspace) = (&session.gate, session.workspace());
    let Worktrees { tops, .. } = &Worktrees::find(workspace, effects, origins);
    let judge = |effect: &Effect, guard| Call::of_effect(effect, guard, gate.table()).guard;
    for top in tops {
        let (mut files, mut namesakes, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for ((effect, origin), guard) in effects.iter().zip(origins).zip(&mut *guards) {
            let path = workspace.absolute(&effect.path);
            let Ok(inside) = path.strip_prefix(top) else { continue };
            if inside.file_name().is_some() && inside != ".git" {
                let (before, after) = (effect.before.clone(), effect.after.clone());
                namesakes.push(Effect::new(inside.into(), before, after));
                sources.push(origin.clone());
                files.push((effect, guard));
            }
        }
        let judged = namesakes.iter().zip(guards_by_path(session, &namesakes, &sources));
        for ((effect, guard), (namesake, theirs)) in files.into_iter().zip(judged) {
            let (own, theirs) = (judge(effect, *guard), judge(namesake, theirs));
            let real = disk::observe(&workspace.absolute(&namesake.path)).ok().flatten();
            let node = effect.after.as_ref().or(effect.before.as_ref());
            let is_copy = real
                .zip(node)
                .is_some_and(|(real, node)| real.node == *node || real.node.is_alike(node));
            // A place can give a file a meaning that its namesake lacks, as `.vscode` does.
            if is_copy && (own == theirs || theirs.is_guarded()) {
                *guard = Guard::Checkout;
            } else if theirs == Guard::Protected && !own.is_guarded() {
                *guard = Guard::Protected;
            }
        }
    }
}

/// A change to the session's own work is judged as the creation of its result would be.
fn mark_own_files(
    session: &Session<'_>,
    effects: &[Effect],
    origins: &[Origin],
    guards: &mut [Guard],
) {
    let (gate, workspace) = (&session.gate, session.workspace());
    let is_own = |effect: &Effect, guard: Guard| {
        let call = || Call::of_effect(effect, guard, gate.table());
        guard == Guard::None
            && effect.path.is_relative()
            && session.created.is_changed_by(&workspace.absolute(&effect.path), effect)
            && call().guard == Guard::None
            && !gate.would_approve(&call())
    };
    let own = Vec::from_iter(effects.iter().zip(&*guards).map(|(it, guard)| is_own(it, *guard)));
    if !own.contains(&true) {
        return;
    }
    // The rest stay in the list, since a file's guard can depend on what comes with it.
    let anew = |(effect, is_own): (&Effect, &bool)| match &effect.after {
        Some(after) if *is_own => Effect::new(effect.path.clone(), None, Some(after.clone())),
        _ => effect.clone(),
    };
    let anew = Vec::from_iter(effects.iter().zip(&own).map(anew));
    let judged = anew.iter().zip(guards_by_path(session, &anew, origins));
    for (((effect, as_new), is_own), guard) in judged.zip(own).zip(guards) {
        let is_free = || gate.would_approve(&Call::of_effect(effect, as_new, gate.table()));
        if is_own && (effect.after.is_none() || is_free()) {
            *guard = Guard::OwnFile;
        }
    }
}

/// A draft is a folder that an agent's session has made among the project's or the person's skills.
fn mark_drafts(session: &Session<'_>, effects: &[Effect], guards: &mut [Guard]) {
    if session.boot.kind != SessionKind::Agent {
        return;
    }
    let (places, workspace) = (&session.boot.setup.places, session.workspace());
    let is_draft = |effect: &Effect| {
        let path = workspace.absolute(&effect.path);
        let Some(folder) = places.skill_folder_at(&path) else { return false };
        if path.strip_prefix(&folder).is_ok_and(|inside| places.has_protected_name(inside, false)) {
            return false;
        }
        match path.ancestors().find(|entry| entry.parent() == Some(&folder)) {
            Some(entry) => session.created.has(entry) || entry.symlink_metadata().is_err(),
            None => effect.op == Op::Create && effect.is_dir(),
        }
    };
    for (effect, guard) in effects.iter().zip(guards) {
        if matches!(guard, Guard::None | Guard::Code)
            && !matches!(effect.after, Some(Node::Symlink { .. }))
            && matches!(effect.path.as_os_str().as_encoded_bytes(), [b'.' | b'/', ..])
            && is_draft(effect)
        {
            *guard = Guard::Draft;
        }
    }
}

fn guards_by_path(session: &Session<'_>, effects: &[Effect], origins: &[Origin]) -> Vec<Guard> {
    if effects.is_empty() {
        return Vec::new();
    }
    let (workspace, protected) = (session.workspace(), Protected::new(session, effects));
    // Git would record what the command was shown of such a skill, and not what is in its folder. It
    // runs behind the view of one that is shown to an agent.
    let misleads_git = |skill: &Admitted| {
        let folder = &skill.dir().path;
        skill.shown_at.is_empty()
            && folder.starts_with(&workspace.root)
            && (!skill.is_current() || folder.join(META_DIR).exists())
    };
    let is_misled = session.skills.iter().any(misleads_git);
    let mut git = Bookkeeper::new(&workspace.root, effects, origins, &session.scratch, is_misled);
    let skills = HashSet::<&Path>::from_iter(session.skills.iter().flat_map(Admitted::folders));
    let worktrees = Worktrees::find(workspace, effects, origins);
    let runs_later = session.gate.table().has_skill().then(|| RunsLater::new(session, effects));
    let guard = |(effect, origin): (&Effect, &Origin)| {
        let path = workspace.absolute(&effect.path);
        if path.ancestors().any(|folder| skills.contains(folder)) {
            return Guard::LoadedSkill;
        }
        if protected.covers(&path, effect) {
            return Guard::Protected;
        }
        if let Some(guard) = worktrees.guard(&path) {
            return guard;
        }
        let staged = origin.source.file();
        match (git.guard(&path, effect, staged), &runs_later) {
            (Guard::None, _) if git.is_in_repository(&path) => Guard::Repository,
            (Guard::None, Some(runs_later)) => runs_later.guard(&path, effect, staged),
            (guard, _) => guard,
        }
    };
    effects.iter().zip(origins).map(guard).collect()
}

fn mutations(session: &Session<'_>, effects: &[Effect]) -> Vec<Event> {
    let root = &session.workspace().root;
    session.skills.iter().filter_map(|skill| mutation(skill, effects, root)).collect()
}

/// Says where the files went, if there were any.
pub fn set_aside(areas: &[Area], aside: &mut SetAside<'_>) -> Option<String> {
    let failure = areas.iter().find_map(|area| area.set_aside(aside).err());
    let kept = aside.place().map(|folder| format!("the files that it wrote are in {folder}"));
    match (kept, failure) {
        (Some(kept), Some(error)) => Some(format!("{kept}, but not all: {}", error.message)),
        (None, Some(error)) => Some(format!("the files that it wrote are lost: {}", error.message)),
        (kept, None) => kept,
    }
}

/// The digests before and after, if these effects change a loaded skill (G12).
fn mutation(skill: &Admitted, effects: &[Effect], root: &Path) -> Option<Event> {
    let mut tree = None;
    let folders =
        Vec::from_iter(skill.folders().map(|folder| folder.strip_prefix(root).unwrap_or(folder)));
    for effect in effects {
        let inside = folders.iter().find_map(|folder| effect.path.strip_prefix(folder).ok());
        let Some(path) = inside.map(Path::to_owned) else { continue };
        let entries = &mut tree.get_or_insert_with(|| skill.tree().clone()).entries;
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
        name: skill.dir().name.clone(),
        before: skill.tree().digest(),
        after: tree?.digest(),
    })
}

/// A small regular file's text.
pub fn read_text(path: &Path) -> Option<String> {
    let file = nofollow::open_to_read(path).ok()?;
    let mut text = String::new();
    file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= MAX_DIFFED)?;
    file.take(MAX_DIFFED).read_to_string(&mut text).ok().map(|_| text)
}

fn diff(effect: &Effect, origin: Option<&Origin>, root: &Path) -> Vec<String> {
    if effect.after.as_ref().is_some_and(Node::is_unhashed) {
        return vec!["the tool works out the new text itself, so it cannot be shown".to_owned()];
    }
    let new = origin.and_then(|origin| origin.source.file());
    crate::diff::of_effect(effect, &root.join(&effect.path), new)
}
