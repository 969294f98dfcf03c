//! Putting a session's files back, as one more logged transaction.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{keeping, settle};
use crate::{
    audit::{
        self, Event, Log, LogId, Workspace,
        disk::{self, Seen},
    },
    base::{Context, Error, Result, files, home::Home, text::abridge},
    gate::Grant,
    model::{Effect, Node},
    sandbox::{self, Opened, Origin, Source},
};

#[derive(Debug)]
pub struct Undone {
    pub effects: Vec<Effect>,
    /// A line for each path that was left as it is, with the reason.
    pub skipped: Vec<String>,
}

/// A path over the whole session.
struct Net {
    /// What was there at first, and where its bytes are kept.
    first: Option<Node>,
    kept: PathBuf,
    last: Option<Node>,
}

struct Step {
    now: Option<Seen>,
    wanted: Option<Node>,
    kept: PathBuf,
}

pub fn undo(home: &Home, workspace: &Workspace, id: &LogId, skip_edited: bool) -> Result<Undone> {
    let lock = settle(home, workspace)?;
    if Log::is_in_use(home, id) {
        return Err(
            Error::check(format!("session {id} is still running")).help("wait for it to end")
        );
    }
    let Plan { steps, blocked, .. } = Plan::new(net_changes(home, workspace, id)?)?;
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
        let grant = Grant::for_undo(&mut log, effects.clone())?;
        let kept = keeping::old_bytes(home, id);
        let committed = sandbox::commit(grant, &origins, (workspace, &lock), &kept, &mut log);
        committed.and(log.close())?;
    }
    Ok(Undone { effects, skipped: skipped.collect() })
}

/// By absolute path. An earlier undo is one of the session's commits, so it counts too.
fn net_changes(home: &Home, workspace: &Workspace, id: &LogId) -> Result<BTreeMap<PathBuf, Net>> {
    let mut changes = BTreeMap::new();
    for commit in audit::commits_in(&audit::read(home, id)?) {
        let folder = keeping::old_bytes(home, id).join(commit.number.to_string());
        for (index, effect) in commit.effects.iter().enumerate() {
            let path = PathBuf::from_iter(workspace.root.join(&effect.path).components());
            let first = || Net {
                first: effect.before.clone(),
                kept: folder.join(sandbox::old_name(index)),
                last: None,
            };
            changes.entry(path).or_insert_with(first).last = effect.after.clone();
        }
    }
    changes.retain(|_, net| net.first != net.last);
    Ok(changes)
}

#[derive(Default)]
struct Plan {
    steps: BTreeMap<PathBuf, Step>,
    blocked: BTreeMap<PathBuf, &'static str>,
}

impl Plan {
    fn new(changes: BTreeMap<PathBuf, Net>) -> Result<Self> {
        let (mut plan, mut opened, mut entered) =
            (Self::default(), Opened::default(), BTreeSet::new());
        for (path, Net { first, kept, last }) in changes {
            let above = Vec::from_iter(
                path.ancestors().skip(1).take_while(|dir| entered.insert(dir.to_path_buf())),
            );
            above.into_iter().rev().for_each(|dir| opened.open(dir));
            let now = disk::observe(&path).at("read", &path)?;
            let is = |state: &Option<Node>| {
                Node::agree(now.as_ref().map(|seen| &seen.node), state.as_ref())
            };
            // A hash that was never taken proves nothing about the file being back already.
            let unhashed = matches!(first, Some(Node::File { sha256: None, .. }));
            if is(&first) && !unhashed {
                continue;
            }
            let obstacle = if !is(&last) {
                Some("was edited since")
            } else if !plan.has_folder_for(&path) && first.is_some() {
                Some("has lost its folder")
            } else {
                (!is_kept(&kept, first.as_ref())?)
                    .then_some("has no old bytes: they expired, or a --host command changed it")
            };
            match obstacle {
                Some(why) => drop(plan.blocked.insert(path, why)),
                None => drop(plan.steps.insert(path, Step { now, wanted: first, kept })),
            }
        }
        plan.spare_occupied_folders(&mut opened);
        Ok(plan)
    }

    /// Whether the folder above `path` will be there once the steps so far are taken.
    fn has_folder_for(&self, path: &Path) -> bool {
        let parent = files::parent(path);
        match self.steps.get(parent) {
            Some(step) => step.wanted.as_ref().is_some_and(Node::is_dir),
            None => parent.canonicalize().is_ok_and(|real| real == parent && real.is_dir()),
        }
    }

    /// A folder that the session made stays if anything will be left in it.
    fn spare_occupied_folders(&mut self, opened: &mut Opened) {
        let goes = |step: &Step| {
            step.now.as_ref().is_some_and(|it| it.node.is_dir())
                && !step.wanted.as_ref().is_some_and(Node::is_dir)
        };
        let folders = Vec::from_iter(
            self.steps.iter().filter(|(_, step)| goes(step)).map(|(path, _)| path.clone()),
        );
        let mut spared = BTreeSet::new();
        for folder in folders.into_iter().rev() {
            opened.open(&folder);
            let mut staying = files::children(&folder);
            staying.retain(|child| self.steps.get(child).is_none_or(|step| step.wanted.is_some()));
            if !staying.is_empty() {
                self.steps.remove(&folder);
                for child in staying.into_iter().filter(|child| !spared.contains(child)) {
                    self.blocked.entry(child).or_insert("was added since");
                }
                spared.insert(folder);
            }
        }
    }
}

fn is_kept(kept: &Path, wanted: Option<&Node>) -> Result<bool> {
    let Some(wanted) = wanted.filter(|node| !node.is_dir()) else { return Ok(true) };
    Ok(disk::observe(kept).at("read", kept)?.is_some_and(|seen| seen.node.agrees_with(wanted)))
}
