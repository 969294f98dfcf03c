//! Taking back a session's own changes, as one more logged transaction.

mod history;
mod plan;
mod renames;

use std::{collections::BTreeMap, path::PathBuf};

use skillrein_core::{
    audit::{self, Cause, Event, Log, LogId, Workspace, WorkspaceLock, disk},
    base::{
        Context, Error, Result,
        home::Home,
        stamp::Stamp,
        text::{abridge, count},
    },
    gate::{Gate, Guard, Outcome, Proposal},
    model::{Effect, Effects},
};
use skillrein_sandbox::{self as sandbox, Origin, SetAside, Source};

use self::{
    history::Slot,
    plan::{Plan, Restoration},
};
use super::settle;

#[derive(Debug)]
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
    effects: Vec<Effect>,
    /// For each effect, where its bytes are kept and the file that it replaces.
    slots: Vec<(Slot, Option<Box<Stamp>>)>,
    /// The effects whose files go, and may hold someone else's bytes: they were written outside the
    /// sandbox, or the session may have filled them from a file that cannot be put back.
    doubtful: Vec<usize>,
    blocked: BTreeMap<PathBuf, String>,
}

pub fn preview_undo(home: &Home, workspace: &Workspace, id: &LogId) -> Result<UndoPreview> {
    let lock = settle(home, workspace)?;
    let Reversal { effects, slots, blocked, .. } = reversal(home, (workspace, &lock), id)?;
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
) -> Result<Reversal> {
    if Log::is_in_use(home, id) {
        return Err(
            Error::check(format!("session {id} is still running")).help("wait for it to end")
        );
    }
    let (records, kept) = (audit::read_commits(home, id)?, id.old_bytes(home));
    let mut commits = audit::commits_in(&records);
    commits.retain(|commit| !commit.is_housekeeping);
    // After the clock was set back, any time may be a later one.
    let began =
        records.first().map(|record| record.time).filter(|time| *time < jiff::Timestamp::now());
    let mut plan =
        Plan::new(&commits, workspace, &kept, began.map_or(0, |time| time.as_nanosecond()))?;

    let mut reversal =
        Reversal { blocked: std::mem::take(&mut plan.blocked), ..Reversal::default() };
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

pub fn undo(
    home: &Home,
    (workspace, lock): (&Workspace, &WorkspaceLock),
    id: &LogId,
    skip_edited: bool,
) -> Result<Undone> {
    let Reversal { effects, slots, doubtful, blocked } = reversal(home, (workspace, lock), id)?;
    let skipped =
        Vec::from_iter(blocked.iter().map(|(path, why)| format!("{} {why}", path.display())));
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

    let mut log = Log::open(home, id)?;
    log.note(Event::SessionUndo { skipped: blocked.into_keys().map(Into::into).collect() })?;
    let (mut gate, cause) = (Gate::for_operator(&workspace.root, "undo"), Cause::default());
    let changes = effects.into_iter().map(|effect| (effect, Guard::Asked));
    let proposal = Proposal::commit(changes, gate.table(), &cause);
    let grant = match gate.decide(proposal, &mut log)? {
        Outcome::Approved(grant) => grant,
        Outcome::Refused(refused) => return Err(Error::check(refused.reason)),
    };
    let (effects, mut aside) = (grant.request().effects().clone(), SetAside::new(workspace, &kept));
    let committed =
        sandbox::commit(grant, &origins, (workspace, lock), &kept, &mut aside, &mut log);
    let closed = log.close();
    let committed = committed.map_err(|error| {
        let exposed =
            aside.place().map(|folder| format!("what was written to it meanwhile is in {folder}"));
        Error { message: format!("{}. Nothing was undone.", error.message), ..error }
            .details(exposed)
    })?;
    remarks.extend(committed);
    closed.map(|()| Undone { effects, skipped, remarks })
}
