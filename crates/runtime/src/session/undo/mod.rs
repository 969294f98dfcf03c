//! Taking back a session's own changes, as one more logged transaction.
//!
//! It keeps a copy of what it takes away whenever that might hold the person's work: when it undoes
//! only a part, and for what changed while a host command or an MCP tool ran.

pub mod control;
mod history;
mod plan;
mod renames;

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    audit::{
        self, Cause, Event, Log, LogId, Record, RequestId, Steps, UNDO, Workspace, WorkspaceLock,
        disk,
    },
    base::{
        Context, Error, Result,
        home::Home,
        stamp::Stamp,
        text::{abridge, count},
    },
    gate::{Gate, Guard, Outcome, Proposal},
    model::{Effect, Effects},
};
use skillrein_sandbox::{self as sandbox, Claims, Origin, SetAside, Source};

use self::{
    history::Slot,
    plan::{Plan, Restoration},
};
use super::settle;

/// How far back to go. A step is a request that changed files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Extent {
    Session,
    LastSteps(NonZeroUsize),
    /// To just before the request with this number.
    Request(String),
    /// To just before the last undo, which is a redo.
    LastUndo,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UndoRequest {
    pub extent: Extent,
    pub skip_edited: bool,
    /// It only tells what it would change and skip.
    pub is_dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undone {
    pub effects: Effects,
    /// A line for each path that was left as it is, with the reason.
    pub skipped: Vec<String>,
    /// What else the person must be told.
    pub remarks: Vec<String>,
}

/// What an undo would do, at the moment of asking.
pub struct UndoPreview {
    /// Each with the file that holds the bytes to be put back.
    pub effects: Vec<(Effect, PathBuf)>,
    /// The paths that cannot be put back, with the reason.
    pub blocked: Vec<(PathBuf, String)>,
}

/// A plan that no longer needs the log's records.
#[derive(Default)]
struct Reversal {
    from: Option<RequestId>,
    effects: Vec<Effect>,
    /// For each effect, where its bytes are kept and the file that it replaces.
    slots: Vec<(Slot, Option<Box<Stamp>>)>,
    /// The effects whose files go, and may hold someone else's bytes: they were written outside the
    /// sandbox, or the session may have filled them from a file that cannot be put back.
    doubtful: Vec<usize>,
    blocked: BTreeMap<PathBuf, String>,
}

pub fn preview_undo(
    home: &Home,
    workspace: &Workspace,
    id: &LogId,
    extent: &Extent,
) -> Result<UndoPreview> {
    let lock = settle(home, workspace)?;
    let Reversal { effects, slots, blocked, .. } =
        reversal(home, (workspace, &lock), id, extent, &Claims::default())?;
    let kept = id.old_bytes(home);
    let old_bytes = slots.into_iter().map(|(slot, _)| slot.path(&kept));
    Ok(UndoPreview {
        effects: effects.into_iter().zip(old_bytes).collect(),
        blocked: blocked.into_iter().collect(),
    })
}

fn reversal(
    home: &Home,
    (workspace, _): (&Workspace, &WorkspaceLock),
    id: &LogId,
    extent: &Extent,
    unjudged: &Claims,
) -> Result<Reversal> {
    let (records, kept) = (audit::read_commits(home, id)?, id.old_bytes(home));
    let steps = Steps::of(&records);
    let (earlier, commits) = steps.commits.split_at(extent.first_of(&steps, id)?);
    let ends_earlier =
        |record: &&Record| earlier.last().is_some_and(|last| *last.request == record.request_id);
    // After the clock was set back, any time may be a later one.
    let began = records.iter().rfind(ends_earlier).or(records.first()).map(|record| record.time);
    let began = began.filter(|time| *time < jiff::Timestamp::now());
    let mut plan = Plan::new(
        commits,
        workspace,
        &kept,
        unjudged,
        began.map_or(0, |time| time.as_nanosecond()),
    )?;

    let from = commits.first().filter(|_| !earlier.is_empty()).map(|it| it.request.clone());
    let mut reversal =
        Reversal { from, blocked: std::mem::take(&mut plan.blocked), ..Reversal::default() };
    let is_partial = !reversal.blocked.is_empty();
    for Restoration { history, now } in plan.into_restorations() {
        if (history.is_observed || is_partial)
            && now.as_ref().is_some_and(|seen| !seen.node.is_dir())
        {
            reversal.doubtful.push(reversal.effects.len());
        }
        reversal.slots.push((history.first.slot, now.as_ref().map(|seen| Box::new(seen.stamp))));
        let (now, wanted) = (now.map(|seen| seen.node), history.original().cloned());
        reversal.effects.push(Effect::new(history.path().into(), now, wanted));
    }
    Ok(reversal)
}

impl Extent {
    /// The place of the first commit to reverse. Undos among the later ones cancel out.
    fn first_of(&self, steps: &Steps<'_>, id: &LogId) -> Result<usize> {
        let list = format!("`skillrein audit show {id}` lists its requests");
        match self {
            Self::Session => Ok(0),
            Self::LastSteps(wanted) => {
                let step = steps.in_force.iter().nth_back(wanted.get() - 1).copied();
                step.ok_or_else(|| match steps.in_force.len() {
                    0 => Error::input(format!("session {id} has no step left to undo"))
                        .help("to undo an earlier one, name it; `skillrein audit list` shows them"),
                    left => Error::input(format!(
                        "session {id} has only {} left to undo",
                        count(left, "step")
                    ))
                    .help(list),
                })
            }
            Self::Request(number) => {
                let is_it = |step: &usize| {
                    steps.commits.get(*step).is_some_and(|it| it.request.number() == number)
                };
                // After an undo that skipped files, the same one may be tried again.
                let retried = steps.redoable.last().filter(|_| steps.has_skipped);
                let retried = retried.and_then(|(_, removed)| removed.first());
                steps.in_force.iter().chain(retried).copied().find(is_it).ok_or_else(|| {
                    let why = match steps.own.iter().any(is_it) {
                        true => "has been undone already",
                        false => "changed no file",
                    };
                    Error::input(format!("request {number} of session {id} {why}")).help(list)
                })
            }
            Self::LastUndo => steps.redoable.last().map(|(undo, _)| *undo).ok_or_else(|| {
                Error::input(format!("session {id} has no undo to take back"))
                    .help("a redo must come before the session changes a file again")
            }),
        }
    }
}

pub fn undo(
    home: &Home,
    workspace: &Workspace,
    id: &LogId,
    request: &UndoRequest,
) -> Result<Undone> {
    let lock = settle(home, workspace)?;
    if Log::is_in_use(home, id) {
        drop(lock);
        return control::ask(workspace, id, request);
    }
    let mut log = None;
    let undone = carry_out(home, (workspace, &lock), id, request, &Claims::default(), || {
        Ok(log.insert(Log::open(home, id)?))
    });
    let closed = log.map_or(Ok(()), Log::close);
    undone.and_then(|undone| closed.map(|()| undone))
}

/// The session's log is opened only if there is something to do. Its running commands would go on
/// seeing their own versions of the `unjudged` files, so those stay.
pub fn carry_out<'l>(
    home: &Home,
    (workspace, lock): (&Workspace, &WorkspaceLock),
    id: &LogId,
    UndoRequest { extent, skip_edited, is_dry_run }: &UndoRequest,
    unjudged: &Claims,
    open_log: impl FnOnce() -> Result<&'l mut Log>,
) -> Result<Undone> {
    let Reversal { from, effects, slots, doubtful, blocked } =
        reversal(home, (workspace, lock), id, extent, unjudged)?;
    let skipped =
        Vec::from_iter(blocked.iter().map(|(path, why)| format!("{} {why}", path.display())));
    if *is_dry_run {
        let files = count(doubtful.len(), "file");
        let remark = format!("in case they hold edits of yours, copies of {files} would be kept");
        let remarks = Vec::from_iter((!doubtful.is_empty()).then_some(remark));
        return Ok(Undone { effects: effects.into(), skipped, remarks });
    }
    if !skipped.is_empty() && !skip_edited {
        return Err(Error::check("nothing was undone, because of these files")
            .details(abridge(skipped.into_iter(), 50))
            .help(if effects.is_empty() {
                "nothing else of this session is left to undo. To undo an earlier one, name it; \
                 `skillrein audit list` shows them"
            } else {
                "add --skip-edited to leave them as they are and undo the rest"
            }));
    }
    if effects.is_empty() {
        return Ok(Undone { effects: Effects::default(), skipped, remarks: Vec::new() });
    }

    let kept = id.old_bytes(home);
    let origin = |(effect, (slot, replaces)): (&Effect, (Slot, Option<Box<Stamp>>))| {
        let source = match &effect.after {
            Some(node) if !node.is_dir() => Source::Copy(slot.path(&kept)),
            _ => Source::None,
        };
        Origin::new(source, replaces.map(|stamp| *stamp))
    };
    let mut origins = Vec::from_iter(effects.iter().zip(slots).map(origin));
    let mut copies = SetAside::new(workspace, &kept);
    for place in &doubtful {
        let Some((effect, origin)) = effects.get(*place).zip(origins.get_mut(*place)) else {
            continue;
        };
        let file = workspace.absolute(&effect.path);
        copies.copy(&file, &file)?;
        // Reading one whose mode shuts us out has moved its ctime.
        let now = disk::stat(&file).at("read", &file)?.map(|stat| Stamp::of(&stat));
        origin.replaces = now
            .filter(|now| origin.replaces.is_some_and(|then| then.has_same_bytes(now)))
            .or(origin.replaces);
    }
    let mut remarks = Vec::from_iter(copies.place().map(|folder| {
        format!(
            "in case they held edits of yours, copies of the {} that it took away are in {folder}",
            count(doubtful.len(), "file")
        )
    }));

    let (log, redo) = (open_log()?, matches!(extent, Extent::LastUndo));
    log.note(Event::SessionUndo {
        skipped: blocked.into_keys().map(Into::into).collect(),
        from,
        redo,
    })?;
    let (mut gate, cause) = (Gate::for_operator(&workspace.root, UNDO), Cause::default());
    let changes = effects.into_iter().map(|effect| (effect, Guard::Asked));
    let proposal = Proposal::commit(changes, gate.table(), &cause);
    let grant = match gate.decide(proposal, log)? {
        Outcome::Approved(grant) => grant,
        Outcome::Refused(refused) => return Err(Error::check(refused.reason)),
    };
    let (effects, mut aside) = (grant.request().effects().clone(), SetAside::new(workspace, &kept));
    let committed = sandbox::commit(grant, &origins, (workspace, lock), &kept, &mut aside, log);
    let committed = committed.map_err(|error| {
        let exposed =
            aside.place().map(|folder| format!("what was written to it meanwhile is in {folder}"));
        Error { message: format!("{}. Nothing was undone.", error.message), ..error }
            .details(exposed)
    })?;
    remarks.extend(committed);
    Ok(Undone { effects, skipped, remarks })
}
