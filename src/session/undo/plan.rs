//! Which paths can be put back without harming what has happened since.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use crate::{
    audit::disk::{self, Seen, Stamp},
    base::{Context, Result, files},
    model::Node,
    sandbox::Opened,
};

/// A path over the whole session.
pub struct Net {
    /// What was there at first, and where its bytes are kept.
    pub first: Option<Node>,
    pub kept: PathBuf,
    pub last: Option<Node>,
}

pub struct Step {
    pub now: Option<Seen>,
    pub wanted: Option<Node>,
    pub kept: PathBuf,
}

/// All paths are absolute.
#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<PathBuf, Step>,
    pub blocked: BTreeMap<PathBuf, &'static str>,
}

impl Plan {
    /// `repositories` are the git folders among the changes; the session `began` at that time, in nanoseconds.
    pub fn new(
        changes: &BTreeMap<PathBuf, Net>,
        repositories: &BTreeSet<PathBuf>,
        began: i128,
    ) -> Result<Self> {
        let (mut plan, mut opened, mut entered) =
            (Self::default(), Opened::default(), BTreeSet::new());
        for (path, Net { first, kept, last }) in changes {
            let above =
                Vec::from_iter(path.ancestors().skip(1).take_while(|dir| entered.insert(*dir)));
            above.into_iter().rev().for_each(|dir| opened.open(dir));
            let now = disk::observe(path).at("read", path)?;
            let is = |state: &Option<Node>| {
                Node::agree(now.as_ref().map(|seen| &seen.node), state.as_ref())
            };
            // A hash that was never taken proves nothing about the file being back already.
            if is(first) && !matches!(first, Some(Node::File { sha256: None, .. })) {
                continue;
            }
            let obstacle = if !is(last) {
                "was edited since"
            } else if disk::is_locked(path) || has_foreign_journal(path, changes) {
                "is in use, as an open database is"
            } else if first.is_some() && !plan.has_folder_for(path) {
                "has lost its folder"
            } else if !is_kept(kept, first.as_ref())? {
                "has no old bytes: they expired, or a --host command or an MCP tool changed it"
            } else {
                plan.steps
                    .insert(path.clone(), Step { now, wanted: first.clone(), kept: kept.clone() });
                continue;
            };
            plan.blocked.insert(path.clone(), obstacle);
        }
        plan.spare_last_copies(changes);
        plan.spare_occupied_folders(&mut opened);
        repositories.iter().for_each(|dir| plan.keep_repository_whole(dir, changes, began));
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

    /// Half of a rename is not undone: that would take away the only copy.
    fn spare_last_copies(&mut self, changes: &BTreeMap<PathBuf, Net>) {
        let first = |path| changes.get(path)?.first.as_ref();
        let unrestored = self.blocked.keys().filter_map(first).filter_map(|node| match node {
            Node::File { size: size @ 1.., sha256, .. } => Some((*size, *sha256)),
            _ => None,
        });
        let unrestored: HashSet<_> = unrestored.collect();
        let holds_them =
            |_: &PathBuf, step: &mut Step| match step.now.as_ref().map(|seen| &seen.node) {
                Some(Node::File { size, sha256, .. }) => {
                    [*sha256, None].iter().any(|it| unrestored.contains(&(*size, *it)))
                }
                _ => false,
            };
        for (path, _) in self.steps.extract_if(.., holds_them) {
            self.blocked.insert(path, "holds the bytes of a file that cannot be put back");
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
        for folder in folders.into_iter().rev() {
            opened.open(&folder);
            let mut staying = files::children(&folder);
            staying.retain(|child| self.steps.get(child).is_none_or(|step| step.wanted.is_some()));
            if !staying.is_empty() {
                self.steps.remove(&folder);
            }
            for child in staying {
                if !self.is_blocked_in(&child) {
                    self.blocked.insert(child, "was added since");
                }
            }
        }
    }

    /// A git folder's files only make sense together, and later work may need its new objects.
    fn keep_repository_whole(&mut self, dir: &Path, changes: &BTreeMap<PathBuf, Net>, began: i128) {
        let objects = |path: &Path| {
            path.strip_prefix(dir).is_ok_and(|it| it.iter().any(|name| name == "objects"))
        };
        if self.is_blocked_in(dir) {
            self.steps.retain(|path, _| !path.starts_with(dir));
            self.blocked.insert(dir.to_owned(), "is left whole, since git has moved on");
        } else if was_used(
            dir,
            &|path| objects(path) || changes.contains_key(path) && !path.is_dir(),
            began,
        ) {
            self.steps.retain(|path, step| !objects(path) || step.wanted.is_some());
        }
    }

    fn is_blocked_in(&self, dir: &Path) -> bool {
        self.blocked.range(dir.to_owned()..).next().is_some_and(|(path, _)| path.starts_with(dir))
    }
}

/// Whether any file under `path`, apart from the `ignored`, was written after `time`.
fn was_used(path: &Path, ignored: &dyn Fn(&Path) -> bool, time: i128) -> bool {
    match disk::stat(path).ok().flatten().filter(|_| !ignored(path)) {
        Some(stat) if disk::kind(&stat).is_dir() => {
            files::children(path).iter().any(|it| was_used(it, ignored, time))
        }
        stat => stat.is_some_and(|stat| Stamp::of(&stat).mtime > time),
    }
}

/// SQLite would replay someone else's journal onto the restored database, and corrupt it.
fn has_foreign_journal(path: &Path, changes: &BTreeMap<PathBuf, Net>) -> bool {
    ["-wal", "-journal"].iter().any(|suffix| {
        let mut journal = path.as_os_str().to_owned();
        journal.push(suffix);
        let journal = Path::new(&journal);
        journal.metadata().is_ok_and(|meta| meta.len() > 0) && !changes.contains_key(journal)
    })
}

fn is_kept(kept: &Path, wanted: Option<&Node>) -> Result<bool> {
    let Some(wanted) = wanted.filter(|node| !node.is_dir()) else { return Ok(true) };
    Ok(disk::observe(kept).at("read", kept)?.is_some_and(|seen| seen.node.agrees_with(wanted)))
}
