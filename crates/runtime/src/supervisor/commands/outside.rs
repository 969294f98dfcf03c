//! The paths outside the workspace that a command line names. What is there already is shown after
//! one question. What is not needs none beforehand: it is staged, and judged like any other write.

use std::path::{Path, PathBuf};

use skillrein_core::{
    audit::Cause,
    base::{Result, files, home::resolve},
    gate::{Call, Delegate, Guard, Proposal, Target},
    model::{Kind, PathGlob, secret_file::SecretFormat},
};
use skillrein_sandbox::View;

use super::Views;
use crate::{Command, Denial, PathUse, session::Session};

/// A file is copied in order to be staged, so a larger one is read-only unless it is plainly written.
const MAX_COPIED: u64 = 32 << 20;

/// What one command is shown beyond its session's view.
#[derive(Default)]
pub struct Outside {
    /// As the command spells them, since links may lead there.
    routes: Vec<PathBuf>,
    read_only: Vec<PathGlob>,
    staged: Vec<PathGlob>,
    /// Folders that are staged without what is in them.
    empty: Vec<PathBuf>,
    /// Folders that it may mean to remove.
    removable: Vec<PathBuf>,
    /// It means to write where it may not. In a private home folder that would seem to succeed.
    pub has_barred_write: bool,
}

impl Outside {
    /// After a refusal the command runs without those paths, as it may not need them.
    pub fn ask(
        session: &mut Session<'_>,
        views: &Views,
        command: &Command,
        cause: &Cause,
    ) -> Result<Self> {
        let (mut outside, root) = (Self::default(), &session.workspace().root);
        let mut named =
            Vec::from_iter(command.paths.iter().filter(|(it, _)| !it.starts_with(root)));
        if named.is_empty() {
            return Ok(outside);
        }
        named.sort_by_key(|(path, usage)| (path, *usage == PathUse::Read));
        let (view, mut wanted) = (views.current(session)?, Vec::new());
        for (spelled, usage) in named {
            let path = resolve(spelled);
            if is_barred(session, views, &path) {
                outside.has_barred_write |= *usage != PathUse::Read;
            } else if view.lacks(&path) || is_answered(session, &path) {
                outside.routes.push(spelled.clone());
                wanted.extend(outside.plan(session, &view, path, *usage).map(|it| (it, *usage)));
            }
        }
        let mut open = Vec::<Call>::new();
        for (call, _) in wanted.iter().filter(|(call, _)| !is_settled(session, call)) {
            let places = &session.boot.setup.places;
            if !open.iter().filter_map(|it| places.matcher_for(it)).any(|it| it.grants(call)) {
                open.push(call.clone());
            }
        }
        if !open.is_empty() {
            let proposal = Proposal::delegate(open.clone(), cause);
            match session.decide(proposal, "The command runs without it.") {
                Ok(grant) => {
                    session.gate.keep_answer(&grant, &open);
                    let (Delegate, request) = grant.redeem();
                    request.executed(&mut session.log, None)?;
                }
                Err(Denial::Refused(lines)) => session.tell_all(lines),
                Err(Denial::Failed(error)) => return Err(error),
            }
        }
        for (call, usage) in wanted {
            outside.add(session, &call, usage);
        }
        Ok(outside)
    }

    /// Returns what must be allowed before the command is shown the path.
    fn plan(
        &mut self,
        session: &Session<'_>,
        view: &View,
        path: PathBuf,
        usage: PathUse,
    ) -> Option<Call> {
        let places = &session.boot.setup.places;
        if usage == PathUse::Output && path.is_dir() {
            let own =
                session.created.entries_of(&path).into_iter().filter(|it| is_own(session, it));
            self.staged.extend(own.filter_map(|it| places.matcher_for(&read(it))?.paths));
            self.empty.push(path);
            return None;
        }
        let write = Call::new(Kind::FsWriteIrrev, Target::Path(path.clone())).guarded(places, None);
        if path.symlink_metadata().is_err() {
            let folder = path.ancestors().find(|up| up.is_dir())?;
            // A hidden name that is only mentioned is more likely a profile than a result.
            let is_hidden = path
                .strip_prefix(&places.home)
                .is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(b"."));
            let is_above_home = folder != places.home && places.home.starts_with(folder);
            let is_result = (usage != PathUse::Read || !is_hidden) && !is_above_home;
            if is_result && (view.lacks(folder) || is_answered(session, folder)) {
                self.empty.push(folder.to_owned());
                if usage == PathUse::Worktree {
                    return session.gate.table().is_routine(&write).then_some(write);
                }
            }
            return None;
        }
        if session.gate.table().has_skill() && path.is_file() && SecretFormat::of(&path).is_some() {
            return Some(Call::read_secret_file(path));
        }
        let is_folder = path.is_dir() && !places.home.starts_with(&path);
        if is_folder && matches!(usage, PathUse::Write | PathUse::Worktree) {
            let above = files::parent(&path);
            if view.lacks(above) && (above == places.home || !places.home.starts_with(above)) {
                self.removable.push(path.clone());
            }
            if usage == PathUse::Worktree && session.gate.table().is_routine(&write) {
                return Some(write);
            }
        }
        // A change to a folder or a protected file is asked about afterwards, with its diff.
        if usage != PathUse::Read && path.is_file() && session.gate.table().is_routine(&write) {
            return Some(write);
        }
        (path.is_file() || is_folder).then(|| read(path))
    }

    fn add(&mut self, session: &Session<'_>, call: &Call, usage: PathUse) {
        let places = &session.boot.setup.places;
        let glob = places.matcher_for(call).and_then(|it| it.paths);
        let Some(glob) = glob.filter(|_| is_settled(session, call)) else {
            self.has_barred_write |= usage != PathUse::Read;
            return;
        };
        // Staging a file of the home folder would take the private one from this command. But one that
        // later commands are not shown would leave them its mount point there, as an empty file.
        let is_in_home =
            files::parent(&glob.base) == places.home && session.gate.would_approve(call);
        let is_costly = glob
            .base
            .metadata()
            .is_ok_and(|meta| meta.is_file() && (meta.len() > MAX_COPIED || is_in_home));
        if usage == PathUse::Read && is_costly { &mut self.read_only } else { &mut self.staged }
            .push(glob);
    }

    pub fn changes_view(&self) -> bool {
        !self.routes.is_empty() || self.has_barred_write
    }

    pub fn show_in(&self, view: &mut View) {
        self.read_only.iter().for_each(|glob| view.grant_read(glob));
        self.staged.iter().for_each(|glob| view.stage_readable(glob));
        self.empty.iter().for_each(|folder| view.stage_empty(folder));
        self.removable.iter().for_each(|folder| view.make_removable(folder));
        for spelled in &self.routes {
            view.route(spelled);
        }
    }
}

fn read(path: PathBuf) -> Call {
    Call { guard: Guard::OutOfView, ..Call::new(Kind::FsRead, Target::Path(path)) }
}

/// Credential stores, skillrein's own files and unvetted skills are never offered.
fn is_barred(session: &Session<'_>, views: &Views, path: &Path) -> bool {
    let (home, table) = (&session.boot.home, session.gate.table());
    let credentials =
        table.places().agents.all_credentials().map(|it| resolve(&home.user.join(it)));
    let own = [&home.config, &home.state].into_iter().chain(&session.boot.policy_files).cloned();
    credentials.chain(own).any(|it| path.starts_with(it))
        || table.has_restriction(&read(path.to_owned()))
        || views.agent.as_ref().is_some_and(|agent| agent.covers(path))
}

fn is_answered(session: &Session<'_>, path: &Path) -> bool {
    !path.starts_with(&session.workspace().root)
        && session.gate.answered_paths().flat_map(|it| &it.paths).any(|glob| glob.matches(path))
}

fn is_settled(session: &Session<'_>, call: &Call) -> bool {
    call.target.path().is_some_and(|it| is_own(session, it)) || session.gate.would_approve(call)
}

/// A file that was made with this command's grants tells it nothing new, and a change to it is still
/// judged. One made with others may be a copy of a secret file, and only answered paths are masked.
fn is_own(session: &Session<'_>, path: &Path) -> bool {
    session.created.is_file_of(path, session.grants_key())
}
