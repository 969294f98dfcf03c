//! A formal skill's command: its view, the proof before it starts, and the log of what it was denied.

use std::{collections::BTreeSet, path::Path};

use skillrein_core::{
    audit::Cause,
    base::{Error, Result, files, home::resolve, text::abridge},
    gate::{Call, Proposal, Target},
    model::{Kind, RawPath},
    skill::is_litter,
};
use skillrein_sandbox::{self as sandbox, Attempt, Mounted, Staging, View};

use crate::{Denial, Gated, session::Session};

/// For one command. Each costs a sync of the log.
const MAX_LOGGED: usize = 100;

/// In place of the `open` one. It has a /tmp of its own, so that no other command's files are there.
pub fn view(session: &Session<'_>, open: &View) -> Result<View> {
    let (boot, table) = (session.boot, session.gate.table());
    let scratch = session.scratch.join(format!("closed-{:.16}", session.grants_key()));
    let is_labelled = |path: &Path| {
        path.starts_with(&boot.workspace.root)
            || !table.lacks_label(&Call::new(Kind::FsRead, Target::Path(path.to_owned())))
    };
    let grants = table.granted().filter(|it| it.paths.iter().all(|glob| is_labelled(&glob.base)));
    let (skills, grants) = (Vec::from_iter(session.acting()), Vec::from_iter(grants));
    let is_denied = |name: &str| {
        table.denial(&Call::new(Kind::SpawnProc, Target::Name(name.to_owned()))).is_some()
    };
    open.close(&scratch, &skills, &grants, (table.places(), &boot.environment), is_denied)
}

/// For a sandbox that has been built, before its command starts.
pub fn prove(session: &mut Session<'_>, staging: &Staging, mounted: &mut Mounted) -> Gated<()> {
    let exposed = staging.exposed().ok_or_else(|| Error::runtime("the sandbox is not closed"))?;
    let proved = match mounted.confinement()?.seccomp_listener {
        true => session.gate.table().prove(Some(&exposed)),
        false => Err("this kernel gives the sandbox no seccomp listener".to_owned()),
    };
    session.obligations =
        proved.map_err(|why| session.refuse(format!("the command cannot run closed: {why}")))?;
    Ok(())
}

/// Only the shell knows what `~/run`, `$DIR/run` or a function's name will start. Where no program has
/// such a name, the gate is asked for the shell, and the sandbox judges what is really started.
pub fn leave_to_shell(session: &Session<'_>, programs: &mut Vec<String>) {
    let (table, count) = (session.gate.table(), programs.len());
    let folders = Vec::from_iter(sandbox::program_folders(&session.boot.environment));
    programs.retain(|name| {
        let call = Call::new(Kind::SpawnProc, Target::Name(name.clone()));
        !table.is_shut_out(&call)
            || table.has_restriction(&call)
            || folders.iter().any(|folder| sandbox::is_program(&folder.join(name)))
    });
    if programs.len() < count && !programs.iter().any(|name| name == "bash") {
        programs.push("bash".to_owned());
    }
}

/// Puts what the command tried in vain to the gate, which denies and logs it.
pub fn log_attempts(
    session: &mut Session<'_>,
    attempts: &[(Attempt, RawPath)],
    cause: &Cause,
    has_failed: bool,
) -> Result<()> {
    let (table, root) = (session.gate.table(), &session.workspace().root);
    let folders = BTreeSet::from_iter(sandbox::program_folders(&session.boot.environment));
    let call = |(attempt, path): &(Attempt, RawPath)| {
        let (folder, real) = (files::parent(path), resolve(path));
        let is_bare = folders.contains(folder) || folder.ends_with("shims");
        let name = if is_bare { path.file_name()? } else { path.as_os_str() };
        let start = Call::new(Kind::SpawnProc, Target::Name(name.display().to_string()));
        let kind = match attempt {
            Attempt::Start => return Some(start),
            Attempt::Find if is_bare && sandbox::is_program(path) => return Some(start),
            Attempt::Find => real.exists().then_some(Kind::FsRead)?,
            Attempt::Write if is_litter(path) || !folder.is_dir() => return None,
            Attempt::Write if real.starts_with(root) && !real.exists() => return None,
            Attempt::Write => Kind::FsWriteIrrev,
        };
        Some(Call::new(kind, Target::Path(real)))
    };
    let mut seen = BTreeSet::new();
    let calls = attempts.iter().filter_map(call).filter(|call| table.is_shut_out(call));
    let mut calls = Vec::from_iter(calls.filter(|call| seen.insert(call.to_string())));
    calls.sort_by_key(|call| is_probe(call, root));
    let is_told = |call: &Call| has_failed || !is_probe(call, root);
    let told = Vec::from_iter(
        calls.iter().filter(|it| is_told(it)).map(|it| table.places().spell_call(it)),
    );
    // A record has one target, so each has a request of its own.
    for call in calls.into_iter().take(MAX_LOGGED) {
        match session.decide(Proposal::delegate(vec![call], cause), "") {
            Ok(grant) => grant.failed(&mut session.log, "the sandbox is closed")?,
            Err(Denial::Refused(_)) => {}
            Err(Denial::Failed(error)) => return Err(error),
        }
    }
    if !told.is_empty() {
        let all = abridge(told.into_iter(), 10).join(", ");
        session.tell(format!(
            "skillrein: denied, since a formal skill gets only what its manifest lists: {all}"
        ));
    }
    Ok(())
}

/// Programs look for optional settings all over the machine, and do without them.
pub fn is_probe(call: &Call, workspace: &Path) -> bool {
    call.kind == Kind::FsRead && call.target.path().is_some_and(|path| !path.starts_with(workspace))
}
