//! Changes to the workspace that are nobody's request. They are logged, so that the log still matches.

use skillrein_core::{
    audit::{Replay, Ruling, WorkspaceLock},
    base::Result,
    gate::OpenRequest,
    model::Effect,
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
    let lock = session.lock_workspace()?;
    session.log.seal()?;
    let mut effects = Replay::of(&boot.home, workspace, session.log.id())?.differences()?;
    effects.retain(|effect| {
        let is_new = effect.before.is_none();
        own.iter()
            .any(|own| effect.path.starts_with(own) || is_new && own.starts_with(&effect.path))
    });
    record(session, "the harness's own files", effects, &lock)
}
