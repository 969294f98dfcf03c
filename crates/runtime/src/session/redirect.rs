//! `skillrein exec -- cmd > out`: the person's shell opened that file, so it cannot be staged.
//! What was written there is recorded afterwards, so that the log still matches the workspace.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use skillrein_core::{
    audit::{self, Known, Ruling, disk},
    base::{Context, Result, files},
    gate::OpenRequest,
    model::{Effect, Node},
};
use skillrein_sandbox as sandbox;

use super::Session;

pub fn record(session: &mut Session<'_>) -> Result<()> {
    let (home, workspace) = (&session.boot.home, session.workspace());
    let mut paths = BTreeSet::from_iter(
        [1, 2].iter().filter_map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).ok()),
    );
    paths.retain(|path| path.starts_with(&workspace.root) && path.is_file());
    if paths.is_empty() {
        return Ok(());
    }
    let lock = session.lock_workspace()?;
    session.log.seal()?;
    let records = audit::read_commits(home, session.log.id())?;
    let logged = audit::commits_in(&records);
    let mut effects = Vec::new();
    for path in paths.iter().map(|path| workspace.relative(path)) {
        let last =
            logged.iter().flat_map(|commit| commit.effects).rfind(|effect| *effect.path == *path);
        let before = last
            .map_or_else(|| session.baseline.get(path), |effect| Known::Is(effect.after.clone()));
        let after =
            disk::observe(&workspace.absolute(path)).at("read", path)?.map(|seen| seen.node);
        if let Known::Is(before) = before
            && !Node::agree(before.as_ref(), after.as_ref())
        {
            effects.push(Effect::new(path.into(), before, after));
        }
    }
    if effects.is_empty() {
        return Ok(());
    }

    let number = workspace.next_commit(&lock, session.log.id())?;
    let kept = session.old_bytes().join(number.to_string());
    for (index, effect) in effects.iter().enumerate() {
        let (file, old) = (workspace.absolute(&effect.path), kept.join(sandbox::old_name(index)));
        files::private_dir(files::parent(&old))?;
        keep_start(&file, effect.before.as_ref(), &old).at("write", &old)?;
    }
    let log = &mut session.log;
    OpenRequest::after_the_fact(log, "operator", Ruling::REDIRECTED, effects)?
        .executed(log, Some(number))?;
    log.seal()
}

/// Output is appended, so the old bytes are the start of the new. `undo` checks that they are.
fn keep_start(file: &Path, before: Option<&Node>, old: &Path) -> io::Result<()> {
    let Some(Node::File { mode, size, .. }) = before else { return Ok(()) };
    let mut copy = File::create(old)?;
    io::copy(&mut File::open(file)?.take(*size), &mut copy)?;
    copy.set_permissions(fs::Permissions::from_mode(mode.bits()))
}
