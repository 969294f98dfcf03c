//! Carrying out a granted transaction: all of it, or none.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self as sys, Access, AtFlags, CWD, FileType, StatxFlags},
    io::Errno,
};

use super::{
    journal::{Journal, Step},
    moves::{make_dir, move_in, move_out, remove_dir, set_mode, stage},
};
use crate::{
    audit::{
        Log, Workspace, WorkspaceLock,
        disk::{self, Stamp},
    },
    base::{Context, Error, Result, files, format::Format, text::note},
    gate::Grant,
    model::{Effect, Mode, Node},
};

/// Where an effect's new file comes from.
#[derive(Clone, Debug)]
pub enum Source {
    None,
    /// A staged file, which may be moved.
    Take(PathBuf),
    /// Kept bytes, which must still be there if the commit fails.
    Copy(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    /// The file that was at the path when the effect was worked out.
    pub replaces: Option<Stamp>,
}

/// Applies the grant's effects, logs the outcome, and keeps displaced files in a new folder,
/// named by the commit's number, under `kept`.
pub fn commit(
    grant: Grant,
    origins: &[Origin],
    (workspace, lock): (&Workspace, &WorkspaceLock),
    kept: &Path,
    log: &mut Log,
) -> Result<()> {
    let number = workspace.next_commit(lock, log.id())?;
    let step = |effect: &Effect| Step {
        target: workspace.absolute(&effect.path).into(),
        before: effect.before.clone(),
        after: effect.after.clone(),
        slots: 0,
    };
    let journal = Journal {
        format: Format::CURRENT,
        log: log.id().clone(),
        ticket: grant.ticket().clone(),
        commit: number,
        slots: vec![kept.join(number.to_string()).into()],
        steps: Vec::new(),
        opened: BTreeMap::new(),
    };
    let mut commit = Commit { journal, workspace, origins };
    if let Err(error) = commit.apply(grant.effects().iter().map(step).collect()) {
        commit.journal.roll_back(workspace)?;
        grant.failed(log, &error.message)?;
        return Err(error);
    }
    // Sealing this record is the commit point. If that fails, only the disk knows whether it
    // happened, so the journal stays for recovery to settle.
    grant.executed(log, Some(number))?;
    log.seal()?;
    if let Err(error) = commit.journal.finish(workspace) {
        note!(
            "skillrein: the changes were made, and the next command here will finish tidying up: {error}"
        );
    }
    Ok(())
}

struct Commit<'a> {
    journal: Journal,
    workspace: &'a Workspace,
    origins: &'a [Origin],
}

impl Commit<'_> {
    fn apply(&mut self, mut steps: Vec<Step>) -> Result<()> {
        if steps.len() != self.origins.len() {
            return Err(Error::runtime("the staged files are not those that were granted"));
        }
        self.check(&steps)?;
        self.assign_slots(&mut steps)?;
        self.journal.steps = steps;
        self.journal.save(self.workspace)?;

        let journal = &self.journal;
        let mut slot_folders = BTreeSet::new();
        let steps = || journal.steps.iter().zip(self.origins).enumerate();
        let mut staged = Vec::new();
        for (index, (step, origin)) in steps() {
            let new = journal.slot_pair(index, step).1;
            if slot_folders.insert(files::parent(&new).to_owned()) {
                files::private_dir(files::parent(&new))?;
            }
            stage(&origin.source, &new, &step.target).at("stage", &step.target)?;
            staged.extend(matches!(step.after, Some(Node::File { .. })).then_some(new));
        }
        journal.sync(&staged)?;

        for (index, (step, origin)) in steps().rev().filter(|(_, (step, _))| step.before.is_some())
        {
            match (step.was_dir(), step.is_dir()) {
                (true, false) => remove_dir(&step.target).at("remove", &step.target)?,
                (false, _) if step.after.is_none() || step.is_dir() => {
                    self.displace(index, step, origin)?
                }
                _ => {}
            }
        }
        for (index, (step, origin)) in steps().filter(|(_, (step, _))| step.after.is_some()) {
            match (step.was_dir(), step.is_dir()) {
                (true, true) => continue,
                (false, true) => make_dir(&step.target),
                (was_dir, false) => {
                    if step.before.is_some() && !was_dir {
                        self.displace(index, step, origin)?;
                    }
                    move_in(&journal.slot_pair(index, step).1, &step.target)
                }
            }
            .at("write", &step.target)?;
        }
        journal.set_modes(true)?;

        let changed = journal.steps.iter().flat_map(|step| {
            [files::parent(&step.target)].into_iter().chain(step.is_dir().then_some(&*step.target))
        });
        let slots = slot_folders.iter().flat_map(|slots| slots.ancestors().take(4));
        journal.sync(&Vec::from_iter(
            BTreeSet::from_iter(changed.chain(slots)).into_iter().map(Path::to_owned),
        ))
    }

    /// Everything must still be as it was when the person was asked.
    fn check(&mut self, steps: &[Step]) -> Result<()> {
        let mut visited = BTreeSet::new();
        for (step, origin) in steps.iter().zip(self.origins) {
            let parent = files::parent(&step.target);
            if visited.insert(parent) {
                let above = Vec::from_iter(parent.ancestors().skip(1));
                above.into_iter().rev().try_for_each(|dir| self.open(dir, Access::EXEC_OK))?;
                self.open(parent, Access::WRITE_OK | Access::EXEC_OK)?;
            }
            let now = disk::stat(&step.target).at("read", &step.target)?;
            let unchanged = match now {
                Some(stat) if step.was_dir() => disk::kind(&stat) == FileType::Directory,
                _ => now.as_ref().map(Stamp::of) == origin.replaces,
            };
            if !unchanged {
                return Err(conflict(&step.target));
            }
        }
        Ok(())
    }

    /// Lets us into a folder that the command itself must have opened with `chmod`.
    fn open(&mut self, dir: &Path, needed: Access) -> Result<()> {
        if sys::access(dir, needed) == Err(Errno::ACCESS)
            && let Some(stat) =
                disk::stat(dir).at("read", dir)?.filter(|it| disk::kind(it) == FileType::Directory)
        {
            self.journal.opened.entry(dir.into()).or_insert(Mode::of(stat.st_mode));
            self.journal.save(self.workspace)?;
            set_mode(dir, |mode| mode | 0o700).at("write to", dir)?;
        }
        Ok(())
    }

    /// A rename cannot cross file systems, so each one involved gets a folder of slots.
    fn assign_slots(&mut self, steps: &mut [Step]) -> Result<()> {
        let identify = |dir: &Path| {
            let it = sys::statx(CWD, dir, AtFlags::empty(), StatxFlags::MNT_ID).at("read", dir)?;
            Ok::<_, Error>((it.stx_mnt_id, it.stx_dev_major, it.stx_dev_minor))
        };
        let mut known = HashMap::from([(identify(&self.workspace.state)?, 0)]);
        let mut by_folder: HashMap<PathBuf, usize> = HashMap::new();
        for step in steps {
            let parent = files::parent(&step.target);
            if step.was_dir() && step.is_dir() {
                continue;
            }
            // A folder that this transaction makes or removes came earlier, and passed its slots on.
            if !by_folder.contains_key(parent) {
                let slots = &mut self.journal.slots;
                let number = *known.entry(identify(parent)?).or_insert_with(|| {
                    slots.push(parent.join(format!(".skillrein-{}", self.journal.log)).into());
                    slots.len() - 1
                });
                by_folder.insert(parent.to_owned(), number);
            }
            step.slots = by_folder.get(parent).copied().unwrap_or_default();
            if step.was_dir() || step.is_dir() {
                by_folder.insert(step.target.to_path_buf(), step.slots);
            }
        }
        Ok(())
    }

    fn displace(&self, index: usize, step: &Step, origin: &Origin) -> Result<()> {
        let old = self.journal.slot_pair(index, step).0;
        move_out(&step.target, &old).at("replace", &step.target)?;
        // Someone may have saved it since the check. The rename itself moves only the ctime.
        let identity = |stamp: Stamp| (stamp.inode, stamp.size, stamp.mtime);
        let moved = disk::stat(&old).at("read", &old)?.map(|stat| identity(Stamp::of(&stat)));
        if moved == origin.replaces.map(identity) { Ok(()) } else { Err(conflict(&step.target)) }
    }
}

fn conflict(path: &Path) -> Error {
    Error::runtime(format!("conflict: {} was changed by something else meanwhile", path.display()))
        .help("run the command again")
}
