//! Putting a session's files back, as one more logged transaction.

mod plan;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use plan::{Net, Plan, Step};

use super::{git, keeping, settle};
use crate::{
    audit::{self, Event, Log, LogId, Record, Workspace},
    base::{Error, Result, home::Home, text::abridge},
    gate::Grant,
    model::Effect,
    sandbox::{self, Origin, Source},
};

#[derive(Debug)]
pub struct Undone {
    pub effects: Vec<Effect>,
    /// A line for each path that was left as it is, with the reason.
    pub skipped: Vec<String>,
}

/// What an undo would do, at the moment of asking.
pub struct UndoPreview {
    /// Each with the file that holds the bytes to be put back.
    pub effects: Vec<(Effect, PathBuf)>,
    /// The paths that cannot be put back, with the reason.
    pub blocked: Vec<(PathBuf, &'static str)>,
}

pub fn preview_undo(home: &Home, workspace: &Workspace, id: &LogId) -> Result<UndoPreview> {
    let _lock = settle(home, workspace)?;
    let Plan { steps, blocked } = plan(home, workspace, id)?;
    let effect = |(path, Step { now, wanted, kept }): (PathBuf, Step)| {
        (Effect::new(workspace.relative(&path).into(), now.map(|it| it.node), wanted), kept)
    };
    let blocked = blocked.into_iter().map(|(path, why)| (workspace.relative(&path).into(), why));
    Ok(UndoPreview { effects: steps.into_iter().map(effect).collect(), blocked: blocked.collect() })
}

/// The caller holds the workspace's lock.
fn plan(home: &Home, workspace: &Workspace, id: &LogId) -> Result<Plan> {
    if Log::is_in_use(home, id) {
        return Err(
            Error::check(format!("session {id} is still running")).help("wait for it to end")
        );
    }
    let (records, kept) = (audit::read_commits(home, id)?, keeping::old_bytes(home, id));
    let (changes, linked) =
        (net_changes(&records, workspace, &kept), git::linked_dir(&workspace.root));
    let repositories = changes
        .keys()
        .filter_map(|path| git::dir_of(path, linked.as_deref()))
        .map(PathBuf::from)
        .collect();
    // After the clock was set back, any time may be a later one.
    let began = records.first().map(|record| record.time).filter(|it| *it < jiff::Timestamp::now());
    let began = began.map_or(0, |it| it.as_nanosecond());
    Plan::new(&changes, &repositories, began)
}

pub fn undo(home: &Home, workspace: &Workspace, id: &LogId, skip_edited: bool) -> Result<Undone> {
    let lock = settle(home, workspace)?;
    let (Plan { steps, blocked }, kept) =
        (plan(home, workspace, id)?, keeping::old_bytes(home, id));
    let skipped =
        blocked.iter().map(|(path, why)| format!("{} {why}", workspace.relative(path).display()));
    if !blocked.is_empty() && !skip_edited {
        return Err(Error::check("nothing was undone, because of these files")
            .details(abridge(skipped, 50))
            .help("add --skip-edited to leave them as they are and undo the rest"));
    }

    let (mut effects, mut origins) = (Vec::new(), Vec::new());
    for (path, Step { now, wanted, kept }) in steps {
        let source = if wanted.as_ref().is_some_and(|it| !it.is_dir()) {
            Source::Copy(kept)
        } else {
            Source::None
        };
        origins.push(Origin { source, replaces: now.as_ref().map(|seen| seen.stamp) });
        effects.push(Effect::new(
            workspace.relative(&path).into(),
            now.map(|seen| seen.node),
            wanted,
        ));
    }
    if !effects.is_empty() {
        let mut log = Log::open(home, id)?;
        let left = blocked.keys().map(|path| workspace.relative(path).into()).collect();
        log.note(Event::SessionUndo { skipped: left })?;
        let grant = Grant::by_operator(&mut log, "undo", effects.clone())?;
        let committed = sandbox::commit(grant, &origins, (workspace, &lock), &kept, &mut log);
        committed.and(log.close())?;
    }
    Ok(Undone { effects, skipped: skipped.collect() })
}

/// By absolute path. An earlier undo is one of the session's commits, so it counts too.
fn net_changes(records: &[Record], workspace: &Workspace, kept: &Path) -> BTreeMap<PathBuf, Net> {
    let mut changes = BTreeMap::new();
    for commit in audit::commits_in(records).iter().filter(|commit| !commit.is_housekeeping) {
        let folder = kept.join(commit.number.to_string());
        for (index, effect) in commit.effects.iter().enumerate() {
            let path = workspace.absolute(&effect.path);
            let first = || Net {
                first: effect.before.clone(),
                kept: folder.join(sandbox::old_name(index)),
                last: None,
            };
            changes.entry(path).or_insert_with(first).last = effect.after.clone();
        }
    }
    changes.retain(|_, net| net.first != net.last);
    changes
}
