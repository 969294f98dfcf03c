//! What acts outside the sandbox: naming it, and recording its file changes afterwards.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    rc::Rc,
};

use rustix::{
    fs::{Access, access},
    process::{Signal, getpid, kill_process},
};
use skillrein_core::{
    audit::{Event, Known, Replay, Snapshot},
    base::{Result, home::resolve},
    gate::Grant,
    model::{Effect, Node},
    skill::Tree,
};

use super::{Bootstrap, Session, live::script, settle};

/// The workspace just before something acts outside the sandbox.
pub struct Before {
    pub snapshot: Rc<Snapshot>,
    /// How many commits it had seen by then.
    commits: u64,
}

impl Session<'_> {
    pub(super) fn before_unconfined(&self, cache: &Snapshot) -> Result<Before> {
        let workspace = self.workspace();
        let lock = settle(&self.boot.home, workspace)?;
        let snapshot = Rc::new(Snapshot::take(&workspace.root, Some(cache))?);
        Ok(Before { snapshot, commits: workspace.commit_count(&lock)? })
    }

    /// Whatever changed since `before`, and no commit explains, is put down to this request.
    /// Without a snapshot, that is since the session began.
    pub(super) fn record_observed(
        &mut self,
        grant: Grant,
        before: Option<&Before>,
    ) -> Result<Vec<Effect>> {
        let (home, workspace, log) = (&self.boot.home, &self.boot.workspace, &mut self.books.log);
        for skill in self.skills.iter().filter(|it| it.is_active && it.is_current) {
            let (before, after) =
                (skill.tree.digest(), Tree::read(&skill.dir.path).unwrap_or_default().digest());
            if before != after {
                let name = skill.dir.name.clone();
                log.append(grant.ticket().id(), Event::SkillMutation { name, before, after })?;
            }
        }
        let lock = settle(home, workspace)?;
        let snapshot = before.map_or(&self.books.baseline, |before| &before.snapshot);
        let changed = HashSet::<PathBuf>::from_iter(
            snapshot.changed(&Snapshot::take(&workspace.root, Some(snapshot))?),
        );
        let mut effects = Vec::new();
        if !changed.is_empty() {
            log.seal()?;
            let replay = Replay::of(home, workspace, log.id())?;
            effects = replay.differences()?;
            effects.retain(|effect| changed.contains(&*effect.path));
            // What the person had changed beforehand is no part of this request.
            for effect in &mut effects {
                if before
                    .is_some_and(|before| replay.last_commit_to(&effect.path) <= before.commits)
                    && let Known::Is(found) = snapshot.get(&effect.path)
                    && !Node::agree(found.as_ref(), effect.before.as_ref())
                {
                    *effect = Effect::new(effect.path.clone(), found, effect.after.clone());
                }
            }
        }
        let number =
            (!effects.is_empty()).then(|| workspace.next_commit(&lock, log.id())).transpose()?;
        grant.with_observed(effects.clone()).executed(log, number)?;
        log.seal().map(|()| effects)
    }
}

/// Stops this process until the shell continues it.
pub fn suspend() {
    let _ = kill_process(getpid(), Signal::STOP);
}

/// The programs that a script names, or else its shell.
pub fn programs_of(script: &str, boot: &Bootstrap, on_host: bool) -> Vec<String> {
    let mut names = script::programs(script);
    names.extend(names.is_empty().then(|| "bash".to_owned()));
    let spell = |name: String| match on_host || name.contains('/') {
        true => program_name(&[name.into()], boot, on_host),
        false => name,
    };
    names.into_iter().map(spell).collect()
}

/// What a capability calls the command's program: its bare name if that is what PATH finds,
/// and otherwise its whole path, so that `./git` cannot pass for `git`.
pub fn program_name(command: &[OsString], boot: &Bootstrap, on_host: bool) -> String {
    let program = Path::new(command.first().map_or("".as_ref(), OsString::as_os_str));
    let name = program.file_name().unwrap_or_default();
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let search = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search).map(|dir| boot.cwd.join(dir).join(name)).find(runnable);
    let path =
        if program.as_os_str() == name { on_path.clone() } else { Some(boot.cwd.join(program)) };
    // Any command can create a program in the workspace, so one there never gets a bare name.
    let in_workspace =
        |path: &Path| [path, &resolve(path)].iter().any(|it| it.starts_with(&boot.workspace.root));
    match path {
        Some(path)
            if on_path.map(|it| resolve(&it)) != Some(resolve(&path))
                || on_host && in_workspace(&path) =>
        {
            PathBuf::from_iter(path.components()).display().to_string()
        }
        _ => name.display().to_string(),
    }
}
