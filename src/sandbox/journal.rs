//! The record that lets a commit be finished or taken back after a crash.
//!
//! A commit only renames: old files into numbered slots, new files out of them. So which slots
//! are filled shows how far it got, and nothing is destroyed on the way.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::moves::{
    copy_node, make_dir, move_in, move_out, remove_dir, set_mode, sync_file_system,
};
use crate::{
    audit::{self, Log, LogId, Workspace, WorkspaceLock, disk},
    base::{
        Context, Result, files,
        format::{self, Format, Stored},
        home::Home,
    },
    gate::Ticket,
    model::{Mode, Node, RawPath},
};

const FILE: &str = "journal.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub target: RawPath,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// Which of the journal's slot folders is on this path's file system.
    pub slots: usize,
}

impl Step {
    pub fn was_dir(&self) -> bool {
        self.before.as_ref().is_some_and(Node::is_dir)
    }

    pub fn is_dir(&self) -> bool {
        self.after.as_ref().is_some_and(Node::is_dir)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub format: Format<Self>,
    pub log: LogId,
    pub ticket: Ticket,
    pub commit: u64,
    /// The first is where old bytes are kept. The others are temporary, on other file systems.
    pub slots: Vec<RawPath>,
    /// Each folder before what is inside it.
    pub steps: Vec<Step>,
    /// Folders that we let ourselves into, with the modes that they had.
    pub opened: BTreeMap<RawPath, Mode>,
}

impl Stored for Journal {
    const NAME: &str = "commit journal";
}

/// Where, in a folder of slots, the old bytes of a transaction's effect number `index` are kept.
pub fn old_name(index: usize) -> PathBuf {
    // Some file systems search a folder entry by entry, which would make a commit quadratic.
    const PER_FOLDER: usize = 128;
    format!("{}/old-{index}", index / PER_FOLDER).into()
}

impl Journal {
    fn path(workspace: &Workspace) -> PathBuf {
        workspace.state.join(FILE)
    }

    pub fn save(&self, workspace: &Workspace) -> Result<()> {
        let path = Self::path(workspace);
        files::replace(&path, &serde_json::to_vec(self).at("encode", &path)?, 0o600)
    }

    /// The slots for a step's old and new file.
    pub fn slot_pair(&self, index: usize, step: &Step) -> (PathBuf, PathBuf) {
        let dir = self.slots.get(step.slots).cloned().unwrap_or_default();
        let old = dir.join(old_name(index));
        let new = old.with_file_name(format!("new-{index}"));
        (old, new)
    }

    pub fn sync(&self, paths: &[PathBuf]) -> Result<()> {
        // Past this many files, one sync of the file system is quicker than one for each.
        const FEW: usize = 64;
        // A path that is gone needs no sync of its own; one that we cannot open needs the big one.
        let one =
            |path| files::optional(fs::File::open(path).and_then(|file| file.sync_all())).is_ok();
        if paths.len() <= FEW && paths.iter().all(one) {
            return Ok(());
        }
        self.slots.iter().try_for_each(|slots| sync_file_system(slots))
    }

    /// The commit is in the log: gathers the old bytes where `undo` looks for them.
    pub fn finish(&self, workspace: &Workspace) -> Result<()> {
        let mut olds = Vec::new();
        let mut names = HashMap::new();
        for (index, step) in self
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.before.is_some() && !step.was_dir())
        {
            let old = self.slot_pair(index, step).0;
            if let Ok(meta) = old.symlink_metadata() {
                *names.entry((meta.dev(), meta.ino())).or_insert(0) += 1;
                olds.push((index, step, old, meta));
            }
        }
        let mut copies = Vec::new();
        for (index, step, old, meta) in olds {
            // Through a name that is still in use, kept bytes could change.
            let shared =
                names.get(&(meta.dev(), meta.ino())).is_some_and(|ours| meta.nlink() > *ours);
            if let Some(kept) = self.slots.first().filter(|_| shared || step.slots != 0) {
                let (copy, slot) = (kept.join("copy"), kept.join(old_name(index)));
                files::private_dir(files::parent(&slot))?;
                let keep = || {
                    files::optional(fs::remove_file(&copy))?;
                    copy_node(&old, &copy)?;
                    fs::rename(&copy, &slot)
                };
                keep().at("keep the old", &step.target)?;
                copies.extend(
                    slot.ancestors().take(3).skip(usize::from(!meta.is_file())).map(Path::to_owned),
                );
            }
        }
        copies.sort();
        copies.dedup();
        self.sync(&copies)?;
        self.close(workspace, true)
    }

    /// Puts back whatever was done, in reverse. It can itself be interrupted and run again.
    pub fn roll_back(&self, workspace: &Workspace) -> Result<()> {
        for step in self.steps.iter().filter(|step| step.is_dir()) {
            // Its new mode may shut us out. If it is not a folder yet, there is nothing to open.
            let _ = set_mode(&step.target, |mode| mode | 0o700);
        }
        for dir in self.opened.keys() {
            let _ = set_mode(dir, |mode| mode | 0o700);
        }
        for (index, step) in self.steps.iter().enumerate().rev() {
            self.take_back(index, step).at("take back", &step.target)?;
        }
        for (index, step) in self.steps.iter().enumerate() {
            self.restore(index, step).at("restore", &step.target)?;
        }
        self.close(workspace, false)
    }

    /// Removes what a step put in place, unless someone has changed that since.
    fn take_back(&self, index: usize, step: &Step) -> io::Result<()> {
        let (old, new) = self.slot_pair(index, step);
        if step.is_dir() {
            if !step.was_dir() {
                // It stays if it was never made, or if someone has put a file in it.
                let _ = remove_dir(&step.target);
            }
            return Ok(());
        }
        let made_room = step.before.is_none() || step.was_dir() || exists(&old);
        if step.after.is_some() && made_room && !exists(&new) && exists(files::parent(&new)) {
            let now = disk::observe(&step.target)?.map(|seen| seen.node);
            if Node::agree(now.as_ref(), step.after.as_ref()) {
                move_out(&step.target, &new)?;
            }
        }
        Ok(())
    }

    fn restore(&self, index: usize, step: &Step) -> io::Result<()> {
        let old = self.slot_pair(index, step).0;
        let restored = match () {
            () if step.was_dir() => make_dir(&step.target),
            () if exists(&old) => move_in(&old, &step.target),
            () => Ok(()),
        };
        // Where something else has taken the name, it stays, and the old file stays in its slot.
        match restored {
            Err(e) if e.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            restored => files::optional(restored).map(drop),
        }
    }

    /// Gives folders their modes, innermost first, since a mode may shut us out.
    pub fn set_modes(&self, committed: bool) -> Result<()> {
        let mut modes = self.opened.clone();
        for step in &self.steps {
            match if committed { &step.after } else { &step.before } {
                Some(Node::Dir { mode }) => modes.insert(step.target.clone(), *mode),
                _ => modes.remove(&step.target),
            };
        }
        for (dir, mode) in modes.iter().rev() {
            match set_mode(dir, |_| mode.bits()) {
                // On a second run, a folder above has its mode already.
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => {}
                set => files::optional(set).map(drop).at("set the mode of", dir)?,
            }
        }
        Ok(())
    }

    fn close(&self, workspace: &Workspace, committed: bool) -> Result<()> {
        for (number, slots) in self.slots.iter().enumerate().skip(1) {
            let stranded = |(index, step): (usize, &Step)| {
                step.slots == number && exists(&self.slot_pair(index, step).0)
            };
            if committed || !self.steps.iter().enumerate().any(stranded) {
                let _ = set_mode(files::parent(slots), |mode| mode | 0o700);
                files::remove_tree(slots)?;
            }
        }
        if !committed || self.slots.len() > 1 {
            self.set_modes(committed)?;
        }
        if !committed {
            self.slots.iter().try_for_each(|slots| sync_file_system(files::parent(slots)))?;
        }
        let path = Self::path(workspace);
        files::optional(fs::remove_file(&path)).at("remove", &path)?;
        files::sync(&workspace.state)
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The session whose commit awaits recovery, given a workspace's state folder.
pub fn interrupted_session(state: &Path) -> Result<Option<LogId>> {
    Ok(format::load_json::<Journal>(&state.join(FILE))?.map(|journal| journal.log))
}

/// Completes an interrupted commit if the log says that it was executed, and otherwise takes it
/// back. Returns a sentence for the person if there was one.
pub fn recover(home: &Home, workspace: &Workspace, _: &WorkspaceLock) -> Result<Option<String>> {
    let Some(journal) = format::load_json::<Journal>(&Journal::path(workspace))? else {
        return Ok(None);
    };
    let (id, slots) = (&journal.log, journal.slots.first().cloned().unwrap_or_default());
    let records = audit::read(home, id).map_err(|error| {
    error.help(format!(
        "a commit of that session was interrupted, and only its log can settle it. Restore the log, or \
         check the files that {} lists against the old ones in {}, and then delete that journal",
        Journal::path(workspace).display(),
        slots.display()
    ))
})?;
    if audit::commits_in(&records).iter().any(|commit| commit.number == journal.commit) {
        journal.finish(workspace)?;
        return Ok(Some(format!("finished the interrupted commit of session {id}")));
    }
    journal.roll_back(workspace)?;
    if !Log::is_in_use(home, id) {
        let mut log = Log::open(home, id)?;
        journal.ticket.failed(&mut log, "the commit was interrupted, and has been taken back")?;
        log.close()?;
    }
    let stranded = journal.steps.iter().enumerate().filter_map(|(index, step)| {
        let old = journal.slot_pair(index, step).0;
        exists(&old).then(|| {
            format!(
                "; {} was edited meanwhile and stays, with its old bytes in {}",
                step.target.display(),
                old.display()
            )
        })
    });
    Ok(Some(format!(
        "took back the interrupted commit of session {id}{}",
        String::from_iter(stranded)
    )))
}
