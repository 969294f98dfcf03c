//! Changes to the workspace that are nobody's request. They are logged, so that the log still matches.

use std::{fs, path::PathBuf};

use skillrein_core::{
    audit::{Replay, Ruling, WorkspaceLock},
    base::Result,
    gate::OpenRequest,
    model::{Effect, Hash},
};

use crate::session::Session;

pub fn record(
    session: &mut Session<'_>,
    what: &str,
    effects: Vec<Effect>,
    lock: &WorkspaceLock,
) -> Result<()> {
    if effects.is_empty() {
        return Ok(());
    }
    let (workspace, log) = (session.workspace(), &mut session.log);
    let number = workspace.next_commit(lock, log.id())?;
    OpenRequest::after_the_fact(log, Ruling::HOUSEKEEPING, what, effects)?
        .executed(log, Some(number))?;
    log.seal()
}

/// The files that a harness keeps by these `names`, in the folder that it started in or one above.
pub fn record_own_files(session: &mut Session<'_>, names: &[&str]) -> Result<()> {
    let (boot, workspace) = (session.boot, session.workspace());
    let projects =
        boot.cwd.ancestors().filter_map(|folder| folder.strip_prefix(&workspace.root).ok());
    let own =
        Vec::from_iter(projects.flat_map(|project| names.iter().map(|name| project.join(name))));
    if !own.iter().any(|path| workspace.root.join(path).exists()) {
        return Ok(());
    }
    record_differences(session, |effect| {
        let is_new = effect.before.is_none();
        own.iter()
            .any(|own| effect.path.starts_with(own) || is_new && own.starts_with(&effect.path))
    })
}

/// Each of these files that holds just what the harness was expected to leave in it.
pub fn record_own_edits(session: &mut Session<'_>, edits: &[(PathBuf, Hash)]) -> Result<()> {
    let root = session.workspace().root.clone();
    let made =
        edits.iter().filter(|(file, hash)| fs::read(file).is_ok_and(|it| Hash::of(it) == *hash));
    let made = Vec::from_iter(made.filter_map(|(file, _)| file.strip_prefix(&root).ok()));
    if made.is_empty() {
        return Ok(());
    }
    record_differences(session, |effect| made.contains(&&*effect.path))
}

fn record_differences(session: &mut Session<'_>, is_own: impl Fn(&Effect) -> bool) -> Result<()> {
    let lock = session.lock_workspace()?;
    session.log.seal()?;
    let replay = Replay::of(&session.boot.home, session.workspace(), session.log.id());
    let effects = replay?.differences()?.into_iter().filter(is_own).collect();
    record(session, "the harness's own files", effects, &lock)
}
