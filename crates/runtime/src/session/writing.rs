//! A granted write that someone else carries out: a harness's file tool, or the library's caller.
//! The old files are kept beforehand, and the write is logged afterwards, even after a crash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::{self, Log, LogId, Stage, Workspace, WorkspaceLock, disk},
    base::{Context, Error, Result, files, home::Home, stamp::Stamp, text::note},
    gate::Grant,
    model::{Effect, Node},
};
use skillrein_sandbox::{self as sandbox, Origin};

use super::Session;

/// With the request's number, the folder of a write's old files.
const PENDING: &str = "pending-";

pub struct Writing {
    root: PathBuf,
    granted: Vec<Effect>,
    /// The old files, by their place in `granted`.
    old: PathBuf,
}

impl Session<'_> {
    /// If the old files cannot be kept, the request ends in that error.
    pub(super) fn begin_writing(
        &mut self,
        grant: Grant,
        origins: &[Origin],
    ) -> Result<(Grant, Writing)> {
        let kept = self.old_bytes();
        match Writing::begin(&grant, origins, &self.workspace().root, &kept) {
            Ok(writing) => Ok((grant, writing)),
            Err(error) => grant.failed(&mut self.books.log, &error.message).and(Err(error)),
        }
    }
}

impl Writing {
    fn of(grant: &Grant, root: &Path, kept: &Path) -> Self {
        let old = kept.join(format!("{PENDING}{}", grant.ticket().id().number()));
        Self { root: root.to_owned(), granted: grant.effects().to_vec(), old }
    }

    fn begin(grant: &Grant, origins: &[Origin], root: &Path, kept: &Path) -> Result<Self> {
        let it = Self::of(grant, root, kept);
        files::private_dir(&it.old)?;
        let all = it.granted.iter().zip(origins).enumerate();
        let keep = |(place, (effect, origin)): (usize, (&Effect, &Origin))| {
            let (path, copy) = (root.join(&effect.path), it.old.join(place.to_string()));
            let now = disk::stat(&path).at("read", &path)?;
            if now.as_ref().map(Stamp::of) != origin.replaces {
                let message =
                    format!("conflict: {} was changed by something else meanwhile", path.display());
                return Err(Error::runtime(message).help("read it, and make the edit again"));
            }
            if effect.before.is_some() {
                sandbox::copy_node(&path, &copy).at("keep the old", &path)?;
                files::sync(&copy)?;
            }
            Ok(())
        };
        match all
            .filter(|(_, (it, _))| !it.after.as_ref().is_some_and(Node::is_dir))
            .try_for_each(keep)
        {
            Ok(()) => Ok(it),
            Err(error) => files::remove_tree(&it.old).and(Err(error)),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.granted.iter().map(|it| self.root.join(&it.path))
    }

    /// Whether it writes this file, or may make this folder. `path` is as the log spells it.
    pub fn covers(&self, path: &Path) -> bool {
        self.granted.iter().any(|it| it.path.starts_with(path))
    }

    /// What has become of the granted paths, each with its place among them.
    pub fn observed(&self) -> impl Iterator<Item = (usize, Effect)> {
        self.granted.iter().enumerate().filter_map(|(place, Effect { path, before, .. })| {
            let after = disk::observe(&self.root.join(path)).ok()?.map(|seen| seen.node);
            (after != *before).then(|| (place, Effect::new(path.clone(), before.clone(), after)))
        })
    }

    /// Whether the files now hold just what was predicted.
    pub fn has_happened(&self) -> bool {
        let content =
            |node: &Option<Node>| node.as_ref().map(|it| (it.is_dir(), it.content_hash()));
        let is_made = |it: &Effect| {
            disk::observe(&self.root.join(&it.path))
                .is_ok_and(|now| content(&now.map(|it| it.node)) == content(&it.after))
        };
        self.granted.iter().all(is_made) && self.observed().next().is_some()
    }

    /// Something else has changed these paths since the grant.
    pub fn rebase(&mut self, effects: &[Effect]) {
        for own in &mut self.granted {
            if let Some(other) = effects.iter().find(|it| it.path == own.path) {
                own.before.clone_from(&other.after);
            }
        }
    }

    /// Logs that the write failed. Where a path has changed all the same, as by a write that
    /// stopped half-way, the old file stays. Returns a line for each that says where.
    pub fn fail(self, grant: Grant, why: &str, log: &mut Log) -> Result<Vec<String>> {
        let stranded = self.observed().filter_map(|(place, effect)| {
            let copy = Some(self.old.join(place.to_string())).filter(|it| it.exists())?;
            Some(format!(
                "{} has changed, and its old bytes are in {}",
                effect.path.display(),
                copy.display()
            ))
        });
        let stranded = Vec::from_iter(stranded);
        grant.failed(log, [&[why.to_owned()], stranded.as_slice()].concat().join("; "))?;
        if stranded.is_empty() { self.abandon().map(|()| stranded) } else { Ok(stranded) }
    }

    /// For a write that changed nothing.
    pub fn abandon(self) -> Result<()> {
        files::remove_tree(&self.old)
    }

    /// Logs these effects as one commit, with their old files where `undo` looks for them.
    pub fn record(
        self,
        grant: Grant,
        effects: Vec<(usize, Effect)>,
        (workspace, lock): (&Workspace, &WorkspaceLock),
        log: &mut Log,
    ) -> Result<Vec<Effect>> {
        let (places, effects): (Vec<_>, Vec<_>) = effects.into_iter().unzip();
        let number = workspace.next_commit(lock, log.id())?;
        let kept = self.old.with_file_name(number.to_string());
        for (index, place) in places.into_iter().enumerate() {
            let (copy, slot) =
                (self.old.join(place.to_string()), kept.join(sandbox::old_name(index)));
            if copy.exists() {
                files::private_dir(files::parent(&slot))?;
                // A crash before the record must still find the copy.
                let linked = fs::hard_link(&copy, &slot);
                linked.or_else(|_| fs::rename(&copy, &slot)).at("keep", &copy)?;
                slot.ancestors().skip(1).take(3).try_for_each(files::sync)?;
            }
        }
        grant.with_observed(effects.clone()).executed(log, Some(number))?;
        log.seal()?;
        files::remove_tree(&self.old).map(|()| effects)
    }
}

/// Gives an outcome to each write that was under way when a session died. Only a file that holds
/// just what was granted is put down to it: anything else may be the person's own later edit.
pub fn recover(home: &Home, workspace: &Workspace, lock: &WorkspaceLock, id: &LogId) -> Result<()> {
    let kept = id.old_bytes(home);
    let is_pending =
        |it: &PathBuf| it.file_name().is_some_and(|it| it.to_string_lossy().starts_with(PENDING));
    if !files::children(&kept).iter().any(is_pending) {
        return Ok(());
    }
    let (mut log, records) = (Log::open(home, id)?, audit::read(home, id)?);
    let resume = |grant: Grant| {
        let mut writing =
            Some(Writing::of(&grant, &workspace.root, &kept)).filter(|it| it.old.is_dir())?;
        for record in records.iter().skip_while(|it| it.request_id != *grant.ticket().id()) {
            if let Some(Stage::Executed(done)) = record.event.stage() {
                writing.rebase(&done.effects);
            }
        }
        Some((grant, writing))
    };
    let mut open = Vec::from_iter(Grant::unfinished(&records).into_iter().filter_map(resume));
    while let Some(place) = open.iter().position(|(_, writing)| writing.has_happened()) {
        let (grant, writing) = open.remove(place);
        let effects = writing.observed().collect();
        let effects = writing.record(grant, effects, (workspace, lock), &mut log)?;
        open.iter_mut().for_each(|(_, other)| other.rebase(&effects));
    }
    for (grant, writing) in open {
        for line in writing.fail(grant, "the session died before any result", &mut log)? {
            note!("skillrein: session {id} died during a write: {line}");
        }
    }
    log.close()
}
