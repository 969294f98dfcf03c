//! Settling a commit whose process died. Its journal and its log each say what it was doing, so
//! either is enough.

use std::path::Path;

use skillrein_core::{
    audit::{self, Event, Log, LogId, Record, Workspace, WorkspaceLock, disk},
    base::{Result, home::Home, text::abridge},
    gate::OpenRequest,
};

use super::{
    LISTED,
    finish::finish,
    journal::{Journal, Step, exists},
    rollback::{rename_exchanged, roll_back},
};
use crate::SetAside;

/// The session whose commit awaits recovery, given a workspace's state folder.
pub fn interrupted_session(state: &Path) -> Result<Option<LogId>> {
    Ok(Journal::load(state)?.map(|journal| journal.log))
}

/// The same, if the folder `root` holds a file just as that commit found or left it. So a copy of
/// the workspace does, as one that was moved to another disk.
pub fn may_be_interrupted_in(state: &Path, root: &Path) -> Option<LogId> {
    const LOOKED_AT: usize = 100;
    let mut journal = Journal::load(state).ok()??;
    let from = journal.root.clone();
    if from.is_absolute() {
        journal.relocate(&from, root);
    }
    let is_here = |step: Step<'_>| {
        let files = [step.before(), step.after()].into_iter().flatten();
        step.target().starts_with(root)
            && files
                .filter(|node| !node.is_dir())
                .any(|node| disk::holds(&step.target(), Some(node)).unwrap_or(false))
    };
    let is_similar = journal.steps().take(LOOKED_AT).any(is_here);
    is_similar.then_some(journal.log)
}

/// Completes an interrupted commit if it had been executed, and otherwise takes it back. Returns
/// what to tell the person.
pub fn recover(home: &Home, workspace: &Workspace, lock: &WorkspaceLock) -> Result<Vec<String>> {
    let (stored, is_damaged) = match Journal::load(&workspace.state) {
        Err(error) if error.is_newer => return Err(error),
        Err(_) => (None, true),
        Ok(stored) => (stored, false),
    };
    let (mut journal, records) = match (stored, workspace.last_commit(lock)?) {
        (Some(journal), _) => {
            let records = read_if_intact(home, &journal.log)?;
            (journal, records)
        }
        (None, Some((id, number)))
            if is_damaged || !Log::is_in_use(home, &id) && audit::is_open(home, &id) =>
        {
            let Some(records) = read_if_intact(home, &id)? else {
                return discard_damaged(workspace, is_damaged, Some(&id.old_bytes(home)));
            };
            match rebuild(home, workspace, &id, number, &records)? {
                Some(journal) => (journal, Some(records)),
                None => return discard_damaged(workspace, is_damaged, None),
            }
        }
        (None, _) => return discard_damaged(workspace, is_damaged, None),
    };

    let logged_root = records.iter().flatten().find_map(|record| match &record.event {
        Event::SessionStart(start) => Some(start.workspace.to_path_buf()),
        _ => None,
    });
    let from = Some(journal.root.to_path_buf()).filter(|root| root.is_absolute()).or(logged_root);
    journal.relocate(&from.unwrap_or_else(|| workspace.root.clone()), &workspace.root);
    let (id, kept) = (journal.log.clone(), journal.log.old_bytes(home));
    // The state folder may have moved too.
    journal
        .slots
        .iter_mut()
        .take(1)
        .for_each(|slots| *slots = kept.join(journal.commit.to_string()).into());

    let is_executed = match &records {
        Some(records) => {
            audit::commits_in(records).iter().any(|commit| commit.number == journal.commit)
        }
        None => is_carried_out(&journal),
    };
    let unread = records.is_none().then(|| {
        format!("  its log does not verify, so the files decided; `skillrein audit verify {id}` says why")
    });
    if is_executed {
        finish(&journal, workspace, |_| None)?;
        return Ok([format!("finished the interrupted commit of session {id}")]
            .into_iter()
            .chain(unread)
            .collect());
    }

    rename_exchanged(&journal)?;
    let mut aside = SetAside::new(workspace, &kept);
    let left = roll_back(&journal, workspace, &mut aside, |_| true)?;
    let mut details = left;
    details
        .extend(aside.place().map(|folder| format!("what it would have written is in {}", folder)));
    if records.is_some() && !Log::is_in_use(home, &id) {
        let mut log = Log::open(home, &id)?;
        let outcome = "the commit was interrupted, and has been taken back".to_owned();
        journal.ticket.failed(&mut log, [&[outcome], details.as_slice()].concat().join("; "))?;
        log.close()?;
    }
    let head = format!("took back the interrupted commit of session {id}");
    let is_abridged = details.len() > LISTED;
    let details = abridge(details.into_iter(), LISTED).into_iter().map(|line| format!("  {line}"));
    let rest = is_abridged.then(|| format!("  `skillrein audit show {id}` lists them all"));
    Ok([head].into_iter().chain(details).chain(rest).chain(unread).collect())
}

fn read_if_intact(home: &Home, id: &LogId) -> Result<Option<Vec<Record>>> {
    match audit::read(home, id) {
        Err(error) if error.is_newer => Err(error),
        records => Ok(records.ok()),
    }
}

/// The journal of the commit with this `number`, if its slots show that it is unsettled.
fn rebuild(
    home: &Home,
    workspace: &Workspace,
    id: &LogId,
    number: u64,
    records: &[Record],
) -> Result<Option<Journal>> {
    let (kept, commits) = (id.old_bytes(home), audit::commits_in(records));
    let executed =
        commits.iter().find(|commit| commit.number == number).map(|commit| commit.request);
    // With an executed request's outcome left out, it is unfinished too.
    let end = executed
        .and_then(|request| records.iter().rposition(|record| record.request_id == *request));
    let is_committed = |request: &OpenRequest| {
        // A harness's tool writes for itself, and has such a folder.
        let is_by_tool = exists(&kept.join(format!("pending-{}", request.id().number())));
        !request.effects().is_empty()
            && !is_by_tool
            && executed.is_none_or(|done| done == request.id())
    };
    let unfinished =
        OpenRequest::all_in(records.get(..end.unwrap_or(records.len())).unwrap_or_default());
    let Some(request) = unfinished.into_iter().rfind(is_committed) else { return Ok(None) };
    let mut journal = Journal::new(&request, id, number, &workspace.root, &kept);
    if journal.assign_slots(workspace).is_err() {
        // A folder of its files is gone. Old bytes on the state's file system are still found.
        journal.assign_first_slots();
    }
    // After the commit point, only temporary slots are left to do.
    let is_unsettled =
        journal.slots.iter().skip(usize::from(executed.is_some())).any(|slots| exists(slots));
    if !is_unsettled {
        return Ok(None);
    }
    journal.save(workspace).map(|()| Some(journal))
}

/// Whether every file has left or entered its slot.
fn is_carried_out(journal: &Journal) -> bool {
    let is_done = |step: Step<'_>| {
        let is_kept = exists(&step.old_slot()) || !step.has_old();
        let is_placed = !step.has_new() || !exists(&step.new_slot()) && exists(&step.target());
        let is_folder_done =
            step.was_dir() == step.is_dir() || step.target().is_dir() == step.is_dir();
        is_kept && is_placed && is_folder_done
    };
    journal.steps().next().is_some() && journal.steps().all(is_done)
}

/// `kept` holds the old bytes of a commit that nothing describes any more.
fn discard_damaged(
    workspace: &Workspace,
    is_damaged: bool,
    kept: Option<&Path>,
) -> Result<Vec<String>> {
    if !is_damaged {
        return Ok(Vec::new());
    }
    Journal::remove(workspace)?;
    Ok(vec![match kept {
        None => "removed a damaged commit journal; no commit here is half done".to_owned(),
        Some(kept) => format!(
            "a commit was interrupted, and both its journal and its log are damaged, so it may be half \
             done. The files that it replaced are the ones named old-* under {}",
            kept.display()
        ),
    }])
}
