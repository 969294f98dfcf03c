//! Carrying out a granted transaction: all of it, or none.

mod finish;
mod journal;
mod recovery;
mod rollback;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use skillrein_core::gate;

pub use journal::old_name;
pub use recovery::{interrupted_session, may_be_interrupted_in, recover};
use rustix::{
    fs::{self as sys, Access, FileType, Stat},
    io::Errno,
    process::geteuid,
};
use skillrein_core::{
    audit::{Log, Workspace, WorkspaceLock, disk},
    base::{Context, Error, Result, files, progress, stamp::Stamp, text::abridge},
    gate::Grant,
    model::{Effect, Mode, Node},
};

use self::journal::{Journal, Step, exists};
use super::{
    SetAside, Writers,
    moves::{Displaced, displace, make_dir, move_in, remove_dir, set_mode, stage},
};

/// How many lines about single files a message lists.
const LISTED: usize = 20;

/// Where an effect's new file comes from.
#[derive(Clone, Debug)]
pub enum Source {
    None,
    /// A staged file, which may be moved.
    Take(PathBuf),
    /// Kept bytes, which must still be there if the commit fails.
    Copy(PathBuf),
}

impl Source {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Take(path) | Self::Copy(path) => Some(path),
            Self::None => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    /// The file that was at the path when the effect was worked out.
    pub replaces: Option<Stamp>,
    /// Its folder may have been elsewhere for a while, so that the command never saw that file.
    pub(crate) is_doubtful: bool,
}

impl Origin {
    pub fn new(source: Source, replaces: Option<Stamp>) -> Self {
        Self { source, replaces, is_doubtful: false }
    }
}

/// Applies the grant's effects, logs the outcome, and keeps displaced files in a new folder,
/// named by the commit's number, under `kept`. If it fails, the staged files that it had taken
/// go `aside`. Returns what the person must be told.
pub fn commit(
    grant: Grant<gate::Commit>,
    origins: &[Origin],
    (workspace, lock): (&Workspace, &WorkspaceLock),
    kept: &Path,
    aside: &mut SetAside<'_>,
    log: &mut Log,
) -> Result<Vec<String>> {
    let (gate::Commit, request) = grant.redeem();
    let mut number = workspace.next_commit(lock, log.id())?;
    // Were the list of commits lost, its numbers would come again.
    while exists(&kept.join(number.to_string())) {
        number = workspace.next_commit(lock, log.id())?;
    }
    let journal = Journal::new(&request, log.id(), number, &workspace.root, kept);
    let mut commit = Commit { journal, workspace, origins, writers: Writers::default() };
    let mut reached = Reached::default();
    if let Err(error) = commit.apply(request.effects(), &mut reached) {
        // A file that was in the workspace for a moment may have been written to there.
        let is_only_copy =
            |step: &Step<'_>| match origins.get(step.index).map(|origin| &origin.source) {
                _ if reached.exposed.contains(&step.index) => true,
                Some(Source::Take(staged)) => !exists(staged),
                _ => false,
            };
        let left = progress::without_stopping(|| {
            rollback::roll_back(&commit.journal, workspace, aside, is_only_copy)
        })?;
        let left = abridge(left.into_iter(), LISTED);
        request.failed(log, [std::slice::from_ref(&error.message), &left].concat().join("; "))?;
        // Recovery would take its slots for those of a commit that is still half done.
        log.seal()?;
        return Err(error.details(left));
    }
    // Sealing this record is the commit point. If that fails, only the disk knows whether it
    // happened, so the journal stays for recovery to settle.
    request.executed(log, Some(number))?;
    log.seal()?;
    let mut remarks = abridge(reached.unverified.into_iter(), LISTED);
    let replaced = |step: &Step<'_>| origins.get(step.index)?.replaces;
    match finish::finish(&commit.journal, workspace, replaced) {
        Ok(late) => remarks.extend(late),
        Err(error) => remarks.push(format!(
            "the changes were made, and the next command here will finish tidying up: {error}"
        )),
    }
    Ok(remarks)
}

struct Commit<'a> {
    journal: Journal,
    workspace: &'a Workspace,
    origins: &'a [Origin],
    writers: Writers,
}

/// What the renames have come upon.
#[derive(Default)]
struct Reached {
    /// The steps whose new file changed places with the old one and back.
    exposed: Vec<usize>,
    /// A line for each replaced file that may hold work which the command never saw.
    unverified: Vec<String>,
}

impl Commit<'_> {
    fn apply(&mut self, effects: &[Effect], reached: &mut Reached) -> Result<()> {
        if effects.len() != self.origins.len() {
            return Err(Error::runtime("the staged files are not those that were granted"));
        }
        self.check(effects)?;
        self.journal.assign_slots(self.workspace)?;
        self.journal.save(self.workspace)?;
        let slot_folders = self.stage()?;
        progress::without_stopping(|| self.rename(reached))?;

        let journal = &self.journal;
        journal.set_modes(true)?;
        let mut folders = BTreeSet::new();
        for step in journal.steps() {
            let target = step.target();
            folders.insert(files::parent(&target).to_owned());
            folders.extend(step.is_dir().then_some(target));
        }
        let slots = slot_folders.iter().flat_map(|slots| slots.ancestors().take(4));
        folders.extend(slots.map(Path::to_owned));
        journal.sync(folders)
    }

    /// Everything must still be as it was when the person was asked.
    fn check(&mut self, effects: &[Effect]) -> Result<()> {
        let mut visited = BTreeSet::new();
        for (effect, origin) in effects.iter().zip(self.origins) {
            let target = self.workspace.absolute(&effect.path);
            let parent = files::parent(&target);
            if !visited.contains(parent) {
                let above = Vec::from_iter(parent.ancestors().skip(1));
                above.into_iter().rev().try_for_each(|dir| self.open(dir, Access::EXEC_OK))?;
                self.open(parent, Access::WRITE_OK | Access::EXEC_OK)?;
                visited.insert(parent.to_owned());
            }
            let now = disk::stat(&target).at("read", &target)?;
            let unchanged = match now {
                Some(stat) if effect.before.as_ref().is_some_and(Node::is_dir) => {
                    disk::kind(&stat) == FileType::Directory
                }
                _ => now.as_ref().map(Stamp::of) == origin.replaces,
            };
            if !unchanged {
                return Err(conflict(&effect.path, CHANGED));
            }
        }
        Ok(())
    }

    /// Lets us into a folder that the command itself must have opened with `chmod`.
    fn open(&mut self, dir: &Path, needed: Access) -> Result<()> {
        if sys::access(dir, needed) == Err(Errno::ACCESS)
            && let Some(stat) = disk::stat(dir)
                .at("read", dir)?
                .filter(|stat| disk::kind(stat) == FileType::Directory)
        {
            self.journal.opened.entry(dir.into()).or_insert(Mode::of(stat.st_mode));
            self.journal.save(self.workspace)?;
            set_mode(dir, |mode| mode | 0o700).at("write to", dir)?;
        }
        Ok(())
    }

    /// Puts each new file in its slot, durably, and returns the slots' folders.
    fn stage(&self) -> Result<BTreeSet<PathBuf>> {
        let (mut folders, linked) = (BTreeSet::new(), linked_to_leftovers(self.origins));
        for (step, origin) in self.journal.steps().zip(self.origins) {
            let (slot, target) = (step.new_slot(), step.target());
            if folders.insert(files::parent(&slot).to_owned()) {
                files::private_dir(files::parent(&slot))?;
            }
            let staged = stage(&origin.source, linked.contains(&step.index), &slot, &target);
            staged.and_then(|()| progress::path_done()).at("stage", &target)?;
        }
        let files =
            self.journal.steps().filter(|step| matches!(step.after(), Some(Node::File { .. })));
        self.journal.sync(files.map(|step| step.new_slot())).map(|()| folders)
    }

    /// What goes is taken away from the inside out, and then what comes is put in place.
    fn rename(&self, reached: &mut Reached) -> Result<()> {
        for step in self.journal.steps().rev() {
            if step.was_dir() && !step.is_dir() {
                remove_dir(&step.target()).at("remove", step.name())?;
            } else if step.has_old() && !step.has_new() {
                self.displace(&step, None, reached)?;
            }
        }
        for step in self.journal.steps() {
            if step.is_dir() && !step.was_dir() {
                make_dir(&step.target()).at("write", step.name())?;
            } else if step.has_new() && step.has_old() {
                self.displace(&step, Some(&step.new_slot()), reached)?;
            } else if step.has_new() {
                move_in(&step.new_slot(), &step.target()).at("write", step.name())?;
            }
            progress::path_done().doing("commit")?;
        }
        Ok(())
    }

    fn displace(&self, step: &Step<'_>, with: Option<&Path>, reached: &mut Reached) -> Result<()> {
        let origin = self.origins.get(step.index);
        let expected = origin.and_then(|origin| origin.replaces);
        let (name, slot) = (step.name(), step.old_slot());
        match displace(&step.target(), expected, with, &slot, &self.writers).at("replace", name)? {
            Displaced::Done { is_leased, owner } => {
                let is_file = matches!(step.before(), Some(Node::File { .. }));
                let doubt = if is_file && !is_leased && owner != geteuid().as_raw() {
                    "was another user's, so a program that has it open cannot be noticed"
                } else if origin.is_some_and(|origin| origin.is_doubtful) {
                    "is in a folder that something else changed meanwhile, and may have moved"
                } else {
                    return Ok(());
                };
                let kept = self.journal.slots.first().cloned().unwrap_or_default();
                reached.unverified.push(format!(
                    "{} {doubt}. The old file is now {}",
                    name.display(),
                    kept.join(old_name(step.index)).display()
                ));
                Ok(())
            }
            Displaced::InUse(why) => Err(conflict(name, &why)),
            Displaced::Changed { was_exposed } => {
                reached.exposed.extend(was_exposed.then_some(step.index));
                Err(conflict(name, CHANGED))
            }
        }
    }
}

/// The places of the staged files that have a hard link which is not committed. Clearing that away
/// later would move the real file's ctime, and the next command would take it for someone's edit.
fn linked_to_leftovers(origins: &[Origin]) -> BTreeSet<usize> {
    let mut taken: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (place, origin) in origins.iter().enumerate() {
        if let Source::Take(staged) = &origin.source
            && let Ok(stat @ Stat { st_nlink: 2.., .. }) = sys::lstat(staged)
        {
            taken.entry((stat.st_ino, stat.st_nlink as usize)).or_default().push(place);
        }
    }
    taken.retain(|(_, links), places| places.len() < *links);
    taken.into_values().flatten().collect()
}

pub const CHANGED: &str = "was changed by something else meanwhile";

fn conflict(path: &Path, why: &str) -> Error {
    Error::runtime(format!("conflict: {} {why}", path.display())).help(way_out(&[why]))
}

/// For conflicts with these reasons.
pub fn way_out(reasons: &[impl AsRef<str>]) -> &'static str {
    match reasons.iter().any(|why| why.as_ref().contains(super::writers::IN_USE)) {
        true => "close that program, or start it in the same session, and run the command again",
        false => "run the command again",
    }
}
