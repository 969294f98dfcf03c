//! The record that lets a commit be finished or taken back after a crash.
//!
//! A commit only renames: old files into numbered slots, new files out of them. So what the slots
//! hold shows how far it got, and nothing is destroyed on the way.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::{self as sys, AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use skillrein_core::{
    audit::{LogId, Workspace},
    base::{
        Context, Error, Result, files,
        format::{self, Format, Stored},
    },
    gate::{OpenRequest, Ticket},
    model::{Effect, Effects, Mode, Node, RawPath},
};

use crate::moves::{set_mode, sync_file_system};

const FILE: &str = "journal.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    format: Format<Self>,
    pub log: LogId,
    pub ticket: Ticket,
    pub commit: u64,
    /// Where the workspace was. Version 1 leaves that to the log.
    #[serde(default)]
    pub root: RawPath,
    /// The first is where old bytes are kept. The others are temporary, on other file systems.
    pub slots: Vec<RawPath>,
    steps: Steps,
    /// Folders that we let ourselves into, with the modes that they had.
    pub opened: BTreeMap<RawPath, Mode>,
}

impl Stored for Journal {
    const NAME: &str = "commit journal";
    const VERSION: u32 = 2;
}

/// Each folder comes before what is inside it.
#[derive(Debug, Default)]
struct Steps {
    effects: Effects,
    /// For each effect, which of the journal's slot folders is on its file system. While this is
    /// empty, nothing has been moved, and there are no steps.
    slots: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredStep<'a> {
    target: Cow<'a, RawPath>,
    before: Cow<'a, Option<Node>>,
    after: Cow<'a, Option<Node>>,
    slots: usize,
}

impl Serialize for Steps {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.effects.iter().zip(&self.slots).map(|(effect, slots)| StoredStep {
            target: Cow::Borrowed(&effect.path),
            before: Cow::Borrowed(&effect.before),
            after: Cow::Borrowed(&effect.after),
            slots: *slots,
        }))
    }
}

impl<'de> Deserialize<'de> for Steps {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let split = |StoredStep { target, before, after, slots }| {
            (Effect::new(target.into_owned(), before.into_owned(), after.into_owned()), slots)
        };
        let (effects, slots): (Vec<_>, Vec<_>) =
            Vec::deserialize(from)?.into_iter().map(split).unzip();
        Ok(Self { effects: effects.into(), slots })
    }
}

/// One effect, and the places that it involves.
pub struct Step<'a> {
    pub index: usize,
    journal: &'a Journal,
    effect: &'a Effect,
    pub slots: usize,
}

impl Step<'_> {
    pub fn before(&self) -> Option<&Node> {
        self.effect.before.as_ref()
    }

    pub fn after(&self) -> Option<&Node> {
        self.effect.after.as_ref()
    }

    pub fn was_dir(&self) -> bool {
        self.before().is_some_and(Node::is_dir)
    }

    pub fn is_dir(&self) -> bool {
        self.after().is_some_and(Node::is_dir)
    }

    /// Whether it takes away something other than a folder, which then needs a slot.
    pub fn has_old(&self) -> bool {
        self.before().is_some() && !self.was_dir()
    }

    pub fn has_new(&self) -> bool {
        self.after().is_some() && !self.is_dir()
    }

    /// As the log spells it.
    pub fn name(&self) -> &Path {
        &self.effect.path
    }

    pub fn target(&self) -> PathBuf {
        self.journal.root.join(&self.effect.path).components().collect()
    }

    pub fn old_slot(&self) -> PathBuf {
        self.journal.slots.get(self.slots).cloned().unwrap_or_default().join(old_name(self.index))
    }

    pub fn new_slot(&self) -> PathBuf {
        self.old_slot().with_file_name(format!("new-{}", self.index))
    }
}

/// Where, in a folder of slots, the old bytes of a transaction's effect number `index` are kept.
pub fn old_name(index: usize) -> PathBuf {
    // Some file systems search a folder entry by entry, which would make a commit quadratic.
    const PER_FOLDER: usize = 128;
    format!("{}/old-{index}", index / PER_FOLDER).into()
}

impl Journal {
    /// `kept` is the session's folder of old bytes. It has no steps until `assign_slots`.
    pub fn new(request: &OpenRequest, log: &LogId, commit: u64, root: &Path, kept: &Path) -> Self {
        Self {
            format: Format::CURRENT,
            log: log.clone(),
            ticket: request.ticket().clone(),
            commit,
            root: root.into(),
            slots: vec![kept.join(commit.to_string()).into()],
            steps: Steps { effects: request.effects().clone(), slots: Vec::new() },
            opened: BTreeMap::new(),
        }
    }

    pub fn path(state: &Path) -> PathBuf {
        state.join(FILE)
    }

    /// `state` is a workspace's state folder.
    pub fn load(state: &Path) -> Result<Option<Self>> {
        format::load_json(&Self::path(state))
    }

    pub fn save(&self, workspace: &Workspace) -> Result<()> {
        let write = |file: &mut io::BufWriter<&fs::File>| Ok(serde_json::to_writer(file, self)?);
        files::replace_with(&Self::path(&workspace.state), 0o600, write)
    }

    pub fn remove(workspace: &Workspace) -> Result<()> {
        let path = Self::path(&workspace.state);
        files::optional(fs::remove_file(&path)).at("remove", &path)?;
        files::sync(&workspace.state)
    }

    /// For a workspace that was at `from` when this was written, and is now at `to`.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        let moved = |path: &RawPath| match path.strip_prefix(from) {
            Ok(inside) => RawPath(to.join(inside).components().collect()),
            Err(_) => path.clone(),
        };
        self.slots = self.slots.iter().map(moved).collect();
        self.opened = self.opened.iter().map(|(dir, mode)| (moved(dir), *mode)).collect();
        // Version 1 has every target in full.
        if self.steps.effects.iter().any(|effect| effect.path.starts_with(from)) {
            let relocated =
                |effect: &Effect| Effect { path: moved(&effect.path), ..effect.clone() };
            self.steps.effects = Vec::from_iter(self.steps.effects.iter().map(relocated)).into();
        }
        self.root = to.into();
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = Step<'_>> {
        let all = self.steps.effects.iter().zip(&self.steps.slots).enumerate();
        all.map(|(index, (effect, slots))| Step { index, journal: self, effect, slots: *slots })
    }

    /// A rename cannot cross file systems, so each one involved gets a folder of slots. The same
    /// effects get the same folders, however much of them has been carried out.
    pub fn assign_slots(&mut self, workspace: &Workspace) -> Result<()> {
        let identify = |dir: &Path| {
            let found =
                sys::statx(CWD, dir, AtFlags::empty(), StatxFlags::MNT_ID).at("read", dir)?;
            Ok::<_, Error>((found.stx_mnt_id, found.stx_dev_major, found.stx_dev_minor))
        };
        let mut known = HashMap::from([(identify(&workspace.state)?, 0)]);
        let mut by_folder: HashMap<PathBuf, usize> = HashMap::new();
        let mut assigned = Vec::with_capacity(self.steps.effects.len());
        for effect in self.steps.effects.iter() {
            let target = workspace.absolute(&effect.path);
            let parent = files::parent(&target);
            let [was_dir, is_dir] =
                [&effect.before, &effect.after].map(|node| node.as_ref().is_some_and(Node::is_dir));
            if was_dir && is_dir {
                assigned.push(0);
                continue;
            }
            // A folder that this transaction makes or removes came earlier, and passed its slots on.
            if !by_folder.contains_key(parent) {
                let number = *known.entry(identify(parent)?).or_insert_with(|| {
                    self.slots.push(temporary_slots(parent, &self.log, self.commit).into());
                    self.slots.len() - 1
                });
                by_folder.insert(parent.to_owned(), number);
            }
            let number = by_folder.get(parent).copied().unwrap_or_default();
            assigned.push(number);
            if was_dir || is_dir {
                by_folder.insert(target, number);
            }
        }
        self.steps.slots = assigned;
        Ok(())
    }

    /// For when the file systems can no longer be told.
    pub fn assign_first_slots(&mut self) {
        self.steps.slots = vec![0; self.steps.effects.len()];
    }

    pub fn sync(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        // Past this many files, one sync of the file system is quicker than one for each.
        const FEW: usize = 64;
        let paths = Vec::from_iter(paths.into_iter().take(FEW + 1));
        // A path that is gone needs no sync of its own; one that we cannot open needs the big one.
        let one =
            |path| files::optional(fs::File::open(path).and_then(|file| file.sync_all())).is_ok();
        if paths.len() <= FEW && paths.iter().all(one) {
            return Ok(());
        }
        self.slots.iter().try_for_each(|slots| sync_file_system(slots))
    }

    /// Gives folders their modes, innermost first, since a mode may shut us out.
    pub fn set_modes(&self, committed: bool) -> Result<()> {
        let mut modes = self.opened.clone();
        for step in self.steps().filter(|step| step.was_dir() || step.is_dir()) {
            match if committed { step.after() } else { step.before() } {
                Some(Node::Dir { mode }) => modes.insert(step.target().into(), *mode),
                _ => modes.remove(&RawPath(step.target())),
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

    /// Removes the journal, and the temporary slot folders whose numbers are not `needed`.
    pub fn close(&self, workspace: &Workspace, committed: bool, needed: &[usize]) -> Result<()> {
        for (number, slots) in self.slots.iter().enumerate().skip(1) {
            if !needed.contains(&number) {
                let (parent, mut mode) = (files::parent(slots), None);
                let _ = set_mode(parent, |old| *mode.insert(old) | 0o700);
                files::remove_tree(slots)?;
                let _ = set_mode(parent, |opened| mode.unwrap_or(opened));
            }
        }
        if !committed {
            self.set_modes(false)?;
            self.slots.iter().try_for_each(|slots| sync_file_system(files::parent(slots)))?;
        }
        Self::remove(workspace)
    }
}

/// A folder that had to stay holds someone's bytes, so no later commit may use its name.
fn temporary_slots(parent: &Path, log: &LogId, commit: u64) -> PathBuf {
    parent.join(format!(".skillrein-{log}-{commit}"))
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
