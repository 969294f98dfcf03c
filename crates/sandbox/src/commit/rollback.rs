//! Taking back whatever a commit has done. This can itself be interrupted and run again.

use std::{fs, io};

use skillrein_core::{
    audit::{Workspace, disk},
    base::{Context, Result, files},
    model::Node,
};

use super::journal::{Journal, Step, exists};
use crate::{
    SetAside, Writers,
    moves::{Displaced, displace, make_dir, move_in, remove_dir, set_mode},
};

/// The new files for which `is_only_copy` holds go `aside`. Returns a line for each path that is
/// not as it was, which says where its old bytes are.
pub fn roll_back(
    journal: &Journal,
    workspace: &Workspace,
    aside: &mut SetAside<'_>,
    is_only_copy: impl Fn(&Step<'_>) -> bool,
) -> Result<Vec<String>> {
    // A new mode may shut us out. If it is not a folder yet, there is nothing to open.
    let folders = journal.steps().filter(Step::is_dir).map(|step| step.target());
    for dir in folders.chain(journal.opened.keys().map(|dir| dir.to_path_buf())) {
        let _ = set_mode(&dir, |mode| mode | 0o700);
    }
    let (writers, mut left, mut needed) = (Writers::default(), Vec::new(), Vec::new());
    for step in journal.steps().rev() {
        let reason = try_later_if_full(&step, take_back(&step, &writers))?;
        // For a file that had old bytes, the next loop says more.
        left.extend(reason.filter(|_| !exists(&step.old_slot())));
    }
    for step in journal.steps() {
        let reason = try_later_if_full(&step, restore(&step))?;
        let (old, new) = (step.old_slot(), step.new_slot());
        if let Some(reason) = reason {
            let is_kept = exists(&old);
            needed.extend(is_kept.then_some(step.slots));
            left.push(match is_kept {
                true => format!("{reason}; its old bytes are in {}", old.display()),
                false => reason,
            });
        }
        if step.has_new() && exists(&new) {
            if is_only_copy(&step) {
                aside.take(&new, &step.target())?;
            }
            let _ = fs::remove_file(&new);
        }
    }
    journal.close(workspace, false, &needed).map(|()| left)
}

/// A full or read-only disk passes, so the journal stays for another try. Any other failure would
/// block the workspace for good, and is only reported.
fn try_later_if_full(step: &Step<'_>, outcome: io::Result<Option<&str>>) -> Result<Option<String>> {
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let name = step.name().display();
    match outcome {
        Ok(reason) => Ok(reason.map(|reason| format!("{name} {reason}"))),
        Err(e) if matches!(e.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem) => {
            Err(e).at("take back", step.name())
        }
        Err(e) => Ok(Some(format!("{name} cannot be put back: {e}"))),
    }
}

const EDITED: &str = "was edited meanwhile, and stays";

/// Removes what a step put in place, unless someone has changed that since.
fn take_back(step: &Step<'_>, writers: &Writers) -> io::Result<Option<&'static str>> {
    let (target, old, new) = (step.target(), step.old_slot(), step.new_slot());
    if step.is_dir() && !step.was_dir() {
        // It stays if it was never made, or if someone has put a file in it.
        let _ = remove_dir(&target);
    }
    if !step.has_new() || exists(&new) || !exists(files::parent(&new)) {
        return Ok(None);
    }
    if step.has_old() && !exists(&old) {
        // Either it was never staged, or someone has removed the slots.
        let is_placed =
            !Node::agree(step.before(), step.after()) && disk::holds(&target, step.after())?;
        return Ok(is_placed.then_some("stays as it was written, since its old bytes are gone"));
    }
    let Some(seen) = disk::observe_like(&target, step.after())? else { return Ok(None) };
    if !Node::agree(Some(&seen.node), step.after()) {
        return Ok((!step.has_old() && !seen.node.is_dir()).then_some(EDITED));
    }
    let with = step.has_old().then_some(&*old);
    Ok(match displace(&target, Some(seen.stamp), with, &new, writers)? {
        Displaced::Done { .. } => None,
        _ => Some(EDITED),
    })
}

/// Brings back what a step took away, unless something else has taken its name.
fn restore(step: &Step<'_>) -> io::Result<Option<&'static str>> {
    let (target, old) = (step.target(), step.old_slot());
    let restored = match () {
        () if step.was_dir() => make_dir(&target),
        () if exists(&old) => move_in(&old, &target),
        () => Ok(()),
    };
    match restored.map_err(|e| (e.kind(), e)) {
        Ok(()) => Ok(None),
        Err((io::ErrorKind::AlreadyExists, _)) => {
            let is_back =
                if step.was_dir() { target.is_dir() } else { disk::holds(&target, step.before())? };
            // An earlier rollback died just after the two had changed places again.
            if is_back && step.has_new() && exists(&old) && disk::holds(&old, step.after())? {
                fs::rename(&old, step.new_slot())?;
            }
            Ok((!is_back).then_some(EDITED))
        }
        Err((io::ErrorKind::NotFound | io::ErrorKind::NotADirectory, _)) => {
            Ok(Some("has lost its folder"))
        }
        Err((_, e)) => Err(e),
    }
}

/// A crash just after two files have changed places leaves the old one in the new one's slot.
pub fn rename_exchanged(journal: &Journal) -> Result<()> {
    for step in journal.steps().filter(|step| step.has_old() && step.has_new()) {
        let (old, new) = (step.old_slot(), step.new_slot());
        let is_exchanged = || {
            io::Result::Ok(
                !disk::holds(&new, step.after())? && !disk::holds(&step.target(), step.before())?,
            )
        };
        if !exists(&old) && exists(&new) && is_exchanged().unwrap_or(true) {
            fs::rename(&new, &old).at("keep the old", step.name())?;
        }
    }
    Ok(())
}
