//! Cleaning up after a session that crashed.

use skillrein_core::{
    audit::{Log, LogId, Workspace, WorkspaceLock},
    base::{
        Result,
        error::Fault,
        files::{self, children},
        home::Home,
        text::note,
    },
};
use skillrein_sandbox::{self as sandbox, Area, SetAside};

use super::{
    delegated_write,
    retention::{LIVE, scratch},
};

/// Locks a workspace, after finishing whatever a crashed session left half-done there.
pub fn settle(home: &Home, workspace: &Workspace) -> Result<WorkspaceLock> {
    let lock = workspace.lock()?;
    let recovered = sandbox::recover(home, workspace, &lock)?;
    recovered.first().iter().for_each(|what| note!("skillrein: {what}"));
    recovered.iter().skip(1).for_each(|detail| note!("{detail}"));
    for folder in children(&workspace.state.join(LIVE)) {
        let id = folder.file_name().and_then(|name| name.to_str()?.parse::<LogId>().ok());
        if let Some(id) = id.filter(|id| !Log::is_in_use(home, id)) {
            let closed = delegated_write::recover(home, workspace, &lock, &id)
                .and_then(|()| Log::close_abandoned(home, &id));
            if closed.as_ref().is_err_and(|error| error.is_newer) {
                continue;
            }
            if let Err(error) = keep_unjudged(home, workspace, &id) {
                note!(
                    "skillrein: what session {id} was writing when it died stays in {}: {error}",
                    folder.display()
                );
                continue;
            }
            let _ = files::remove_tree(&folder);
            // A log that does not verify stays as it is, for `audit verify` to report. After any
            // other failure, such as a full disk, the empty folder has the next command try again.
            if closed.is_err_and(|error| error.fault != Fault::Check) {
                let _ = files::private_dir(&folder);
            }
        }
    }
    Ok(lock)
}

/// A server may have been taking people's data for hours when its session died.
fn keep_unjudged(home: &Home, workspace: &Workspace, id: &LogId) -> Result<()> {
    let mut aside = SetAside::new(workspace, &id.old_bytes(home));
    let areas = Area::abandoned(&scratch(workspace, id), workspace);
    let kept = areas.iter().try_for_each(|area| area.set_aside(&mut aside));
    // It may have died before it could name those that it had made itself.
    for folder in aside.all_folders() {
        note!(
            "skillrein: session {id} died; files that it wrote and did not commit are in {}",
            folder.display()
        );
    }
    kept
}

/// For a workspace with no history, which may be a half-committed one that was copied here.
pub fn warn_of_copied_commit(home: &Home, workspace: &Workspace) {
    for state in Workspace::missing(home) {
        if let Some(id) = sandbox::may_be_interrupted_in(&state, &workspace.root) {
            note!(
                "skillrein: a commit of session {id} was interrupted in a folder that is now gone, and this one looks like it"
            );
            note!(
                "  help: if it is a copy of that folder, settle the commit with `skillrein audit check {id} --workspace .`"
            );
        }
    }
}
