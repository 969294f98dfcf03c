//! The workspace's staging layer in a whole session. Commands that run at the same time share one
//! overlay, so they see one another's writes and share locks. Each one's writes are still a
//! transaction of their own, and nothing reaches the workspace unjudged.
//!
//! Locks and shared memory belong to one inode, hence one overlay. Writing through to the real
//! files would share them with the host too, but a refused write would then have landed. Folders of
//! skills, and granted folders outside the workspace, have a layer for each command.

pub mod claims;
mod extract;
mod overlay;
mod pending;
mod refresh;

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

pub use claims::{Claims, Selection};
pub use extract::{Extracted, Taken};
use rustix::fs::Stat;
use skillrein_core::{
    audit::{Known, Snapshot, disk},
    base::{Context, Error, Result, stamp::Stamp},
    model::{Effect, Node, Op, PathGlob},
};

use self::{extract::Extraction, overlay::Overlay, refresh::Refresh};
use super::{
    Area, Frozen, Moment, MountService, SetAside, WorkspaceMount,
    area::{is_whiteout, join},
    database::database_of,
    effects::{has_changed_since, was_removed_since},
};

/// Past this, a change is an install or a build, and no edit that a server should be told of.
const MAX_ANNOUNCED: usize = 2000;
const MAX_HELD_FOLDERS: usize = 128;

pub struct SharedLayer {
    area: Area,
    mount: WorkspaceMount,
    service: MountService,
    overlay: OnceCell<Overlay>,
    started: Moment,
    /// The workspace at the last `follow` or, before the first, at some time before `started`.
    seen: Rc<Snapshot>,
    has_followed: bool,
    /// Whether it holds more than one command's writes, or anything of ours.
    is_mixed: bool,
    mount_points: HashSet<PathBuf>,
    /// What no command may read. In the layer itself, renaming its folder would uncover it.
    hidden: Vec<PathGlob>,
    left_behind: BTreeSet<PathBuf>,
    /// Those of them that have been reported.
    diverged: BTreeSet<PathBuf>,
    /// When each was last found changed by something outside the session.
    edited: HashMap<PathBuf, Instant>,
    /// Folders that began in the layer. Looked up again after their commit, they would be other
    /// inodes, and a server's inotify watches on them would go dead.
    held_folders: Vec<OwnedFd>,
}

impl SharedLayer {
    /// `earlier` is from before the first command `started`.
    pub fn new(
        area: Area,
        mount: WorkspaceMount,
        service: MountService,
        earlier: Rc<Snapshot>,
        started: Moment,
    ) -> Self {
        Self {
            area,
            mount,
            service,
            overlay: OnceCell::new(),
            started,
            seen: earlier,
            has_followed: false,
            is_mixed: false,
            mount_points: HashSet::new(),
            hidden: Vec::new(),
            left_behind: BTreeSet::new(),
            diverged: BTreeSet::new(),
            edited: HashMap::new(),
            held_folders: Vec::new(),
        }
    }

    pub fn area(&self) -> &Area {
        &self.area
    }

    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    /// The workspace as the layer shows it, if that is known.
    pub fn baseline(&self) -> Option<Rc<Snapshot>> {
        self.has_followed.then(|| Rc::clone(&self.seen))
    }

    pub fn earlier(&self) -> Rc<Snapshot> {
        Rc::clone(&self.seen)
    }

    pub fn edited_since(&self, time: Instant) -> HashSet<PathBuf> {
        self.edited.iter().filter(|(_, at)| **at > time).map(|(path, _)| path.clone()).collect()
    }

    /// What keeps it mounted. Unmounting takes a while.
    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        let overlay = self.overlay.into_inner().map(|overlay| overlay.0);
        self.held_folders
            .into_iter()
            .chain(overlay)
            .chain([self.mount.root, self.mount.namespace])
            .collect()
    }

    /// The files that someone else has changed while a command is writing them, each once.
    pub fn newly_diverged(&mut self) -> Vec<PathBuf> {
        let is_diverged = |path: &&PathBuf| {
            self.edited.contains_key(*path)
                && database_of(path) == *path
                && !self.mount_points.contains(*path)
                && !self.hidden.iter().any(|glob| glob.matches(&self.area.target.join(path)))
        };
        let diverged = BTreeSet::from_iter(self.left_behind.iter().filter(is_diverged).cloned());
        let new = diverged.difference(&self.diverged).cloned().collect();
        self.diverged = diverged;
        new
    }

    /// A detached mount of it, for another command's sandbox.
    pub fn share(&mut self) -> Result<OwnedFd> {
        self.is_mixed = true;
        self.service.clone_mount(&self.mount).doing("share the running commands' files")
    }

    /// The running sandboxes have mounts at these absolute paths.
    pub fn set_mount_points<'p>(&mut self, paths: impl Iterator<Item = &'p Path>) {
        let inside = paths.filter_map(|path| path.strip_prefix(&self.area.target).ok());
        self.mount_points =
            inside.filter(|path| !path.as_os_str().is_empty()).map(Path::to_owned).collect();
    }

    /// Brings back what was erased for a command in an empty workspace, where one of these absolute
    /// paths needs it.
    pub fn restore_erased<'p>(
        &mut self,
        paths: impl Iterator<Item = &'p Path>,
        freeze: impl FnOnce() -> Frozen,
    ) -> Result<()> {
        let tops = paths.filter_map(|path| {
            Some(PathBuf::from(path.strip_prefix(&self.area.target).ok()?.iter().next()?))
        });
        let is_deleted = |name: &PathBuf| {
            disk::stat(&self.area.upper.join(name))
                .is_ok_and(|stat| stat.is_some_and(|stat| is_whiteout(&stat)))
        };
        let wanted = HashSet::from_iter(
            tops.filter(|name| self.area.erased.contains(name) && is_deleted(name)),
        );
        if wanted.is_empty() {
            return Ok(());
        }
        self.area.erased.retain(|name| !wanted.contains(name));
        self.refresh(wanted.iter().cloned().collect(), &wanted, &|_| false, &|_| false, freeze)
    }

    /// Fails unless the overlay has those of these absolute paths that the workspace has. A sandbox
    /// would make the missing ones to mount on, and they would pass for a command's writes.
    pub fn check_mount_points<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> Result<()> {
        let overlay = open(&self.overlay, &self.service, &self.mount)
            .doing("reach the running commands' files")?;
        let kind =
            |stat: io::Result<Option<Stat>>| stat.ok().flatten().map(|stat| disk::kind(&stat));
        for (path, inside) in
            paths.filter_map(|path| Some((path, path.strip_prefix(&self.area.target).ok()?)))
        {
            if kind(disk::stat(path)).is_some_and(|real| kind(overlay.stat(inside)) != Some(real)) {
                return Err(Error::runtime(format!("they do not have {}", inside.display())));
            }
        }
        Ok(())
    }

    /// Takes the selected writes out. While any command still runs they must all be `frozen`, and
    /// the writes are copied.
    pub fn extract(
        &mut self,
        selection: &Selection,
        folder: &Path,
        frozen: Option<&Frozen>,
    ) -> io::Result<Extracted> {
        self.is_mixed = true;
        let overlay =
            frozen.map(|_| open(&self.overlay, &self.service, &self.mount)).transpose()?;
        Extraction {
            from: &self.area,
            selection,
            baseline: self.has_followed.then_some(&self.seen),
            is_in_use: frozen.is_some(),
            is_locked: &|path| overlay.is_some_and(|overlay| overlay.is_locked(path)),
        }
        .write_to(folder)
    }

    /// These effects have been committed, from what was `taken`.
    pub fn settle(&mut self, effects: &[Effect], taken: &Taken) {
        let root = self.area.target.clone();
        self.area.settle(effects, taken, &root);
        for effect in effects {
            self.edited.remove(&*effect.path);
        }
        let is_new_folder = |effect: &&Effect| {
            self.hidden.is_empty()
                && effect.op == Op::Create
                && effect.after.as_ref().is_some_and(Node::is_dir)
        };
        let folders = Vec::from_iter(effects.iter().filter(is_new_folder));
        if let Some(overlay) = self
            .overlay
            .get()
            .filter(|_| self.held_folders.len() + folders.len() <= MAX_HELD_FOLDERS)
        {
            self.held_folders.extend(
                folders
                    .iter()
                    .filter_map(|folder| overlay.open(&folder.path).ok())
                    .map(OwnedFd::from),
            );
        }
    }

    /// Shows the commands the workspace as it is `now`, apart from what they are writing. `own` are
    /// changes that the session has just made itself. After an error they see something else.
    pub fn follow<F>(
        &mut self,
        now: Rc<Snapshot>,
        own: &[Effect],
        hidden: Vec<PathGlob>,
        may_be_secret: &dyn Fn(&Path) -> bool,
        freeze: impl FnOnce() -> F,
    ) -> Result<()> {
        self.hidden = hidden;
        if !self.hidden.is_empty() {
            // Such a folder would not show a hidden file that appears in it, to be covered.
            self.held_folders.clear();
        }
        let mut touched = self.seen.touched(&now);
        // What was committed and removed again since the last look is in neither snapshot.
        let recent = std::mem::take(&mut Arc::make_mut(&mut self.area.settled).recent);
        touched.extend(recent.iter().filter(|path| self.is_outdated(path, &now)).cloned());
        let mut paths = BTreeSet::new();
        for path in touched.iter().map(|path| if path == "." { Path::new("") } else { path }) {
            if !self.is_committed_from_here(path, &now) {
                paths.insert(path.to_owned());
            }
        }
        let is_news = |path: &Path| {
            self.has_followed
                || has_changed_since(&self.area.target, path, self.started, &self.seen)
                || was_removed_since(&self.area, (path, path), self.started, &self.seen)
        };
        let changed = HashSet::<PathBuf>::from_iter(self.seen.changed(&now));
        let mut edits = HashSet::new();
        // Before the first time, most of these had happened when the overlay was mounted. A command
        // that wrote to one after it was sorted out here would seem to have seen the older version.
        let mut freeze = Some(freeze);
        let frozen = freeze.take_if(|_| !self.has_followed && !paths.is_empty()).map(|it| it());
        paths.retain(|path| {
            let is_gone = now.get(path) == Known::Is(None);
            let is_edit = self.area.settled.shown(path).is_some()
                || changed.contains(path)
                    && if is_gone { self.has_followed } else { is_news(path) };
            edits.extend(is_edit.then(|| path.clone()));
            is_edit || self.has_followed || is_news(path) || !self.is_in_layer(path)
        });
        let own = HashSet::<&Path>::from_iter(own.iter().map(|effect| &*effect.path));
        let is_foreign_file = |path: &&PathBuf| {
            !own.contains(path.as_path())
                && !matches!(now.get(path), Known::Is(Some(Node::Dir { .. })))
        };
        let found = Instant::now();
        self.edited.retain(|path, _| !own.contains(path.as_path()));
        self.edited.extend(edits.iter().filter(is_foreign_file).map(|path| (path.clone(), found)));

        if !touched.is_empty() || !self.left_behind.is_empty() {
            let announces = |path: &Path| {
                edits.len() <= MAX_ANNOUNCED && edits.contains(path) && !path.starts_with(".git")
            };
            let freeze = || frozen.or_else(|| freeze.map(|it| it()));
            let refreshed = self.refresh(paths, &HashSet::new(), &announces, may_be_secret, freeze);
            refreshed
                .inspect_err(|_| Arc::make_mut(&mut self.area.settled).recent.extend(recent))?;
        }
        (self.seen, self.has_followed) = (now, true);
        Ok(())
    }

    /// Drops the writes that were `taken` and not committed. Those that the running commands have
    /// added to since are first copied `aside`. After an error, some may be left.
    pub fn discard(
        &mut self,
        taken: &Taken,
        aside: &mut SetAside<'_>,
        frozen: Frozen,
    ) -> Result<()> {
        for (path, (mtime, _)) in &taken.paths {
            let upper = join(&self.area.upper, path);
            let stat = disk::stat(&upper).at("read", &upper)?;
            if stat.is_some_and(|stat| {
                disk::kind(&stat).is_file() && Some(Stamp::of(&stat).mtime) != *mtime
            }) {
                aside.copy(&upper, &join(&self.area.target, path))?;
            }
        }
        let discarded = HashSet::from_iter(taken.paths.keys().cloned());
        self.refresh(
            taken.paths.keys().cloned().collect(),
            &discarded,
            &|_| false,
            &|_| false,
            || frozen,
        )
    }

    fn refresh<F>(
        &mut self,
        mut paths: BTreeSet<PathBuf>,
        discarded: &HashSet<PathBuf>,
        announces: &dyn Fn(&Path) -> bool,
        may_be_secret: &dyn Fn(&Path) -> bool,
        freeze: impl FnOnce() -> F,
    ) -> Result<()> {
        let overlay = open(&self.overlay, &self.service, &self.mount)
            .doing("reach the running commands' files")?;
        let waiting = self.left_behind.clone();
        let mut refresh = Refresh {
            overlay,
            root: &self.area.target,
            upper: &self.area.upper,
            settled: Arc::make_mut(&mut self.area.settled),
            baseline: &self.seen,
            has_followed: self.has_followed,
            mount_points: &self.mount_points,
            hidden: &self.hidden,
            may_be_secret,
            discarded,
            left_behind: &mut self.left_behind,
            copied: 0,
        };
        let is_free = |path: &PathBuf| {
            !self.mount_points.contains(path)
                && refresh.is_pending(path).is_ok_and(|pending| !pending)
        };
        paths.extend(Vec::from_iter(waiting.into_iter().filter(is_free)));
        let drop_cached = || {
            self.service.drop_cached_names(&self.mount).doing("refresh the running commands' files")
        };
        if paths.is_empty() {
            return drop_cached();
        }
        self.is_mixed = true;
        let _frozen = freeze();
        for path in &paths {
            // Where this fails, the file is copied instead.
            let _ = refresh.uncover(path);
        }
        drop_cached()?;
        let mut follow_all = || {
            let mut first_error: Option<Error> = None;
            for path in &paths {
                if let Err(error) =
                    refresh.follow_within_shut_folders(path, announces(path)).at("follow", path)
                {
                    first_error.get_or_insert(error);
                }
            }
            first_error.map_or(Ok(()), Err)
        };
        follow_all().or_else(|_| {
            // It may be we who keep a removed folder in use.
            self.held_folders.clear();
            drop_cached().and_then(|()| follow_all())
        })
    }

    fn is_outdated(&self, path: &Path, now: &Snapshot) -> bool {
        match (self.area.settled.shown(path), now.get(path)) {
            (Some(shown), Known::Is(real)) => !Node::agree(shown.node.as_ref(), real.as_ref()),
            _ => false,
        }
    }

    /// Whether the layer's own entry is what the workspace `now` has, because it came from there.
    fn is_committed_from_here(&self, path: &Path, now: &Snapshot) -> bool {
        let (Some(shown), Known::Is(real)) = (self.area.settled.shown(path), now.get(path)) else {
            return false;
        };
        let is_file = matches!(real, Some(Node::File { .. }));
        shown.is_in_layer
            && !real.as_ref().is_some_and(Node::is_dir)
            && Node::agree(shown.node.as_ref(), real.as_ref())
            && (!is_file || shown.mtime == now.stamp(path).map(|stamp| stamp.mtime))
    }

    fn is_in_layer(&self, path: &Path) -> bool {
        // A file or a whiteout above it counts too.
        disk::stat(&join(&self.area.upper, path)).is_ok_and(|stat| stat.is_some())
            || self.area.has_replaced_folder_of(&join(&self.area.target, path))
    }
}

fn open<'a>(
    cell: &'a OnceCell<Overlay>,
    service: &MountService,
    mount: &WorkspaceMount,
) -> io::Result<&'a Overlay> {
    match cell.get() {
        Some(overlay) => Ok(overlay),
        None => service.clone_mount(mount).map(|root| cell.get_or_init(|| Overlay(root))),
    }
}
