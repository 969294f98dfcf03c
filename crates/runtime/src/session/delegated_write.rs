//! A granted write that someone else carries out: a harness's file tool, or the library's caller.
//! The old files are kept beforehand, and the write is logged afterwards, even after a crash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::{self, Log, LogId, RequestId, Stage, Workspace, WorkspaceLock, disk},
    base::{Context, Error, Result, files, home::Home, stamp::Stamp, text::note},
    gate::{Delegate, Grant, OpenRequest},
    model::{Effect, Node, Op},
};
use skillrein_sandbox::{self as sandbox, Origin};

use super::Session;

/// With the request's number, the folder of a write's old files.
const PENDING: &str = "pending-";

pub struct DelegatedWrite {
    request: OpenRequest,
    root: PathBuf,
    granted: Vec<Effect>,
    /// The old files, by their place in `granted`.
    old: PathBuf,
}

impl DelegatedWrite {
    /// If the old files cannot be kept, the request ends in that error.
    pub fn begin(
        session: &mut Session<'_>,
        grant: Grant<Delegate>,
        origins: &[Origin],
    ) -> Result<Self> {
        let (Delegate, request) = grant.redeem();
        let write = Self::of(request, &session.workspace().root, &session.old_bytes());
        let kept = write.keep_old_files(origins);
        session.gate.conclude(write.id(), kept.as_ref().err());
        match kept {
            Ok(()) => Ok(write),
            Err(error) => {
                write.request.failed(&mut session.log, &error.message)?;
                files::remove_tree(&write.old).and(Err(error))
            }
        }
    }

    fn of(request: OpenRequest, root: &Path, kept: &Path) -> Self {
        let old = kept.join(format!("{PENDING}{}", request.id().number()));
        Self { root: root.to_owned(), granted: request.effects().to_vec(), old, request }
    }

    fn keep_old_files(&self, origins: &[Origin]) -> Result<()> {
        files::private_dir(&self.old)?;
        for (place, (effect, origin)) in self.granted.iter().zip(origins).enumerate() {
            if effect.after.as_ref().is_some_and(Node::is_dir) {
                continue;
            }
            let (path, copy) = (self.root.join(&effect.path), self.old.join(place.to_string()));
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
        }
        Ok(())
    }

    pub fn id(&self) -> &RequestId {
        self.request.id()
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.granted.iter().map(|effect| self.root.join(&effect.path))
    }

    /// Whether it writes this file, or may make this folder. `path` is as the log spells it.
    pub fn covers(&self, path: &Path) -> bool {
        self.granted.iter().any(|effect| effect.path.starts_with(path))
    }

    /// What has become of the granted paths, each with its place among them.
    pub fn observed(&self) -> impl Iterator<Item = (usize, Effect)> {
        self.granted.iter().enumerate().filter_map(|(place, Effect { path, before, .. })| {
            let after = disk::observe(&self.root.join(path)).ok()?.map(|seen| seen.node);
            (after != *before).then(|| (place, Effect::new(path.clone(), before.clone(), after)))
        })
    }

    /// The granted effects, for an executor that says it made them. Only the mode of a new file or
    /// folder is taken from the disk, as that is the umask's to choose.
    pub fn as_granted(&self) -> Vec<(usize, Effect)> {
        let mut effects = self.granted.clone();
        for effect in effects.iter_mut().filter(|effect| effect.op == Op::Create) {
            if let Ok(Some(seen)) = disk::observe(&self.root.join(&effect.path))
                && effect.after.as_ref().is_some_and(|granted| seen.node.is_alike(granted))
            {
                effect.after = Some(seen.node);
            }
        }
        effects.into_iter().enumerate().collect()
    }

    /// Whether the files now hold just what was predicted.
    pub fn has_happened(&self) -> bool {
        let content = |node: Option<&Node>| node.map(|node| (node.is_dir(), node.content_hash()));
        let is_made = |effect: &Effect| {
            let now = disk::observe(&self.root.join(&effect.path));
            now.is_ok_and(|now| {
                content(now.as_ref().map(|seen| &seen.node)) == content(effect.after.as_ref())
            })
        };
        self.granted.iter().all(is_made) && self.observed().next().is_some()
    }

    /// Something else has changed these paths since the grant.
    pub fn rebase(&mut self, effects: &[Effect]) {
        for own in &mut self.granted {
            if let Some(other) = effects.iter().find(|effect| effect.path == own.path) {
                own.before.clone_from(&other.after);
            }
        }
    }

    /// Logs that the write failed. Where a path has changed all the same, as by a write that
    /// stopped half-way, the old file stays. Returns a line for each that says where.
    pub fn fail(self, why: &str, log: &mut Log) -> Result<Vec<String>> {
        let stranded = self.observed().filter_map(|(place, effect)| {
            let copy = Some(self.old.join(place.to_string())).filter(|copy| copy.exists())?;
            Some(format!(
                "{} has changed, and its old bytes are in {}",
                effect.path.display(),
                copy.display()
            ))
        });
        let stranded = Vec::from_iter(stranded);
        self.request.failed(log, [&[why.to_owned()], stranded.as_slice()].concat().join("; "))?;
        if stranded.is_empty() {
            files::remove_tree(&self.old)?;
        }
        Ok(stranded)
    }

    /// Logs these effects as one commit, with their old files where `undo` looks for them.
    pub fn record(
        self,
        effects: Vec<(usize, Effect)>,
        (workspace, lock): (&Workspace, &WorkspaceLock),
        log: &mut Log,
    ) -> Result<Vec<Effect>> {
        if effects.is_empty() {
            self.request.with_observed(Vec::new()).executed(log, None)?;
            return files::remove_tree(&self.old).map(|()| Vec::new());
        }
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
        self.request.with_observed(effects.clone()).executed(log, Some(number))?;
        log.seal()?;
        files::remove_tree(&self.old).map(|()| effects)
    }
}

/// Gives an outcome to each write that was under way when a session died. Only a file that holds
/// just what was granted is put down to it: anything else may be the person's own later edit.
pub fn recover(home: &Home, workspace: &Workspace, lock: &WorkspaceLock, id: &LogId) -> Result<()> {
    let kept = id.old_bytes(home);
    let is_pending = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PENDING))
    };
    if !files::children(&kept).iter().any(is_pending) {
        return Ok(());
    }
    let (mut log, records) = (Log::open(home, id)?, audit::read(home, id)?);
    let requests = OpenRequest::all_in(&records).into_iter();
    let mut open =
        Vec::from_iter(requests.map(|request| DelegatedWrite::of(request, &workspace.root, &kept)));
    open.retain(|write| write.old.is_dir());
    for write in &mut open {
        let request = write.id().clone();
        for record in records.iter().skip_while(|record| record.request_id != request) {
            if let Some(Stage::Executed(done)) = record.event.stage() {
                write.rebase(&done.effects);
            }
        }
    }
    while let Some(place) = open.iter().position(DelegatedWrite::has_happened) {
        let write = open.remove(place);
        let observed = write.observed().collect();
        let effects = write.record(observed, (workspace, lock), &mut log)?;
        open.iter_mut().for_each(|other| other.rebase(&effects));
    }
    for write in open {
        for line in write.fail("the session died before any result", &mut log)? {
            note!("skillrein: session {id} died during a write: {line}");
        }
    }
    log.close()
}
