//! Noticing that a file which may be secret has been written. The kernel queues the event during the
//! write, so whoever looks here after reading a command's bytes knows if they may hold its values.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, Weak},
    time::{Duration, Instant, SystemTime},
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use skillrein_core::{
    base::{files, sync::lock},
    model::{
        Hash,
        secret_file::{SecretFormat, is_example},
    },
};
use skillrein_sandbox::{Area, SandboxRoot, close_in_background};

use super::{SecretFile, Unmasked, finder::PACKAGES, opens::Opens, placeholders::bytes_of};

/// A granted folder may be the whole home folder, and the person's editor needs watches too.
static MAX_WITH_GRANTED: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    limit.trim().parse().unwrap_or(8192) / 2
});

/// From opening a file to writing its copy.
const COPYING: Duration = Duration::from_secs(1);
/// The kernel's clock for files lags by up to this.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Watch(Mutex<State>);

#[derive(Default)]
struct State {
    events: Option<OwnedFd>,
    /// By their watch descriptors.
    folders: HashMap<i32, PathBuf>,
    git_folders: HashSet<PathBuf>,
    /// The versions of secret files, by their sizes.
    originals: HashMap<u64, Vec<Arc<SecretFile>>>,
    /// The secret files that are there now, by their watch descriptors.
    watched_originals: HashMap<i32, Arc<SecretFile>>,
    /// The one of those that was last opened, linked or moved, as making a copy takes.
    last_used: Option<(Instant, Arc<SecretFile>)>,
    /// When the events were last read.
    last_look: Option<SystemTime>,
    /// A folder could not be watched, so only a search can tell.
    is_incomplete: bool,
    /// What has happened since the last `take`.
    changes: Changes,
    /// The changes that were taken have not been found harmless.
    is_unresolved: bool,
    commands: Vec<Weak<Mutex<Unmasked>>>,
}

/// Absolute paths.
#[derive(Default)]
pub struct Changes {
    pub written: BTreeSet<PathBuf>,
    /// Each old path, with the new one.
    pub renamed: Vec<(PathBuf, PathBuf)>,
    /// What had a secret file's bytes when its event was read, and may be gone by now. A file that was
    /// gone even then counts too, if a secret file had just been used.
    pub copies: BTreeMap<PathBuf, Arc<SecretFile>>,
    has_new_folders: bool,
    /// The old path in a rename whose second event is still to come, by its cookie.
    moved: HashMap<u32, PathBuf>,
}

impl Watch {
    /// Comes before the folder is listed, so that each file is in the listing or has an event.
    pub(super) fn add(&self, folder: &Path, is_granted: bool) {
        let mut state = lock(&self.0);
        if !is_granted || state.folders.len() < *MAX_WITH_GRANTED {
            state.add(folder);
        } else if !state.is_incomplete {
            state.is_incomplete = !state.folders.values().any(|watched| watched == folder);
        }
    }

    pub(super) fn add_git_folder(&self, folder: &Path) {
        let mut state = lock(&self.0);
        if state.git_folders.insert(folder.to_owned()) {
            state.add_tree(folder, false);
        }
    }

    pub(super) fn add_original(&self, file: &Arc<SecretFile>) {
        lock(&self.0).originals.entry(file.size).or_default().push(Arc::clone(file));
    }

    pub(super) fn notice_use_of(&self, file: &Arc<SecretFile>) {
        let mut state = lock(&self.0);
        let flags = WatchFlags::OPEN | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let added = state.events.as_ref().map(|it| inotify::add_watch(it, &file.path, flags));
        if let Some(Ok(id)) = added {
            state.watched_originals.insert(id, Arc::clone(file));
        }
    }

    /// For a folder that can change with no event here.
    pub(super) fn mark_incomplete(&self) {
        lock(&self.0).is_incomplete = true;
    }

    /// The secret file whose very bytes this one has.
    pub(super) fn original_of(&self, path: &Path) -> Option<Arc<SecretFile>> {
        lock(&self.0).original_of(path)
    }

    /// For a command that is about to start at this `root`.
    pub fn add_command<'a>(
        &self,
        root: &SandboxRoot,
        areas: impl Iterator<Item = &'a Area>,
    ) -> Arc<Mutex<Unmasked>> {
        let mut state = lock(&self.0);
        state.read_events();
        let mut folders = Vec::from_iter(state.folders.values());
        folders.sort_by_cached_key(|folder| (!state.is_gits(folder), folder.iter().count()));
        let command = Arc::new(Mutex::new(Unmasked::new(Opens::watch(root, folders, areas))));
        state.commands.push(Arc::downgrade(&command));
        command
    }

    /// Whether no command can have read a secret file since the last search that was `resolve`d.
    pub fn is_quiet(&self) -> bool {
        let mut state = lock(&self.0);
        state.read_events();
        let mut commands = state.commands.iter().filter_map(Weak::upgrade);
        let is_quiet = !state.is_unresolved
            && !state.is_incomplete
            && !state.changes.has_new_folders
            && state.changes.copies.is_empty()
            && !state.changes.written.iter().any(|path| state.may_be_secret(path))
            && !commands.any(|command| lock(&command).has_been_read());
        if is_quiet {
            state.changes.written.clear();
            state.changes.renamed.clear();
        }
        is_quiet
    }

    /// Looks at the new files and folders while they are still there.
    pub fn catch_up(&self) {
        lock(&self.0).read_events();
    }

    /// Takes in what the commands' overlays have cached so far, after which they may forget it.
    pub fn mark_lookups(&self) {
        let mut state = lock(&self.0);
        let commands = Vec::from_iter(state.commands.iter().filter_map(Weak::upgrade));
        let markers =
            Vec::from_iter(commands.iter().map(|it| lock(it).opens.lookups.new_markers()));
        state.read_events();
        for (command, markers) in commands.iter().zip(markers) {
            let opens = &mut lock(command).opens;
            opens.track_again(|_| true);
            opens.lookups.use_markers(markers);
        }
    }

    /// For `commands` that have just been frozen. Until it is dropped, no lookup counts as theirs.
    pub fn while_frozen<'a>(&'a self, commands: Vec<&'a Mutex<Unmasked>>) -> WhileFrozen<'a> {
        self.mark_lookups();
        commands.iter().for_each(|command| lock(command).opens.is_frozen = true);
        WhileFrozen { watch: self, commands }
    }

    pub fn take(&self) -> Changes {
        let mut state = lock(&self.0);
        state.read_events();
        state.is_unresolved = true;
        std::mem::take(&mut state.changes)
    }

    pub fn resolve(&self) {
        lock(&self.0).is_unresolved = false;
    }

    pub(super) fn close(&self) {
        let mut state = lock(&self.0);
        state.is_incomplete = true;
        state.events.take().into_iter().for_each(close_in_background);
    }
}

pub struct WhileFrozen<'a> {
    watch: &'a Watch,
    commands: Vec<&'a Mutex<Unmasked>>,
}

impl Drop for WhileFrozen<'_> {
    fn drop(&mut self) {
        self.watch.mark_lookups();
        self.commands.iter().for_each(|command| lock(command).opens.is_frozen = false);
    }
}

impl State {
    fn add(&mut self, folder: &Path) {
        if self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let flags = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVE;
        match self.events.as_ref().map(|events| inotify::add_watch(events, folder, flags)) {
            Some(Ok(id)) => drop(self.folders.insert(id, folder.to_owned())),
            // What we cannot list is hidden from commands.
            Some(Err(rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS)) => {}
            _ => self.is_incomplete = true,
        }
    }

    /// If it `is_new`, it gives its files.
    fn add_tree(&mut self, top: &Path, is_new: bool) -> Vec<PathBuf> {
        let (mut pending, mut files) = (vec![top.to_owned()], Vec::new());
        while let Some(folder) = pending.pop() {
            let is_bulky =
                folder.ends_with("lfs") && self.git_folders.contains(files::parent(&folder));
            if is_bulky || is_packages(&folder) {
                continue;
            }
            self.add(&folder);
            if !is_new && files::parent(&folder).ends_with("objects") {
                continue;
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else if is_new {
                    files.push(entry.path());
                }
            }
        }
        files
    }

    fn is_gits(&self, path: &Path) -> bool {
        path.ancestors().any(|up| up.ends_with(".git") || self.git_folders.contains(up))
    }

    fn may_be_secret(&self, path: &Path) -> bool {
        // A folder above the workspace must not make it a key for tests.
        SecretFormat::of(path.file_name().unwrap_or_default().as_ref()).is_some()
            || SecretFormat::of(path).is_some()
            || self.is_gits(path)
            || path.metadata().is_ok_and(|meta| self.originals.contains_key(&meta.len()))
    }

    fn original_of(&self, path: &Path) -> Option<Arc<SecretFile>> {
        let originals = Some(&self.originals).filter(|all| !all.is_empty())?;
        let size = path.symlink_metadata().ok().filter(|meta| meta.is_file())?.len();
        let same_size = originals.get(&size).filter(|_| !is_example(path))?;
        let hash = Hash::of(bytes_of(path));
        same_size.iter().find(|file| file.hash == hash).cloned()
    }

    fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let (mut buffer, mut new_folders) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
        let (mut written, mut renamed) = (BTreeSet::new(), HashMap::new());
        let since =
            self.last_look.replace(SystemTime::now() - TICK).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let (flags, changes) = (event.events(), &mut self.changes);
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                new_folders.extend(self.folders.values().cloned());
            } else if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
                self.watched_originals.remove(&event.wd());
            } else if let Some(original) = self.watched_originals.get(&event.wd()) {
                self.last_used = Some((Instant::now(), Arc::clone(original)));
            }
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            if flags.contains(ReadFlags::MOVED_FROM) {
                changes.moved.insert(event.cookie(), path);
            } else if flags.contains(ReadFlags::ISDIR) {
                new_folders.insert(path);
            } else {
                renamed.extend(changes.moved.remove(&event.cookie()).zip(Some(path.clone())));
                written.insert(path);
            }
        }
        self.commands.retain(|command| command.strong_count() > 0);
        let mut new_folders = Vec::from_iter(new_folders);
        new_folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let commands = Vec::from_iter(self.commands.iter().filter_map(Weak::upgrade));
        for folder in new_folders {
            commands.iter().for_each(|command| lock(command).opens.forget(&folder));
            // With no command running, the next search comes soon enough.
            if !self.commands.is_empty() || self.is_gits(&folder) {
                written.extend(self.add_tree(&folder, !self.commands.is_empty()));
                self.note_early_visits(&commands, &folder, since);
            } else {
                self.git_folders.retain(|git| !git.starts_with(&folder));
            }
            self.changes.has_new_folders = true;
        }
        let used = self.last_used.as_ref().filter(|(when, _)| when.elapsed() < COPYING);
        let is_gone =
            |path: &PathBuf| !path.exists() && !renamed.get(path).is_some_and(|it| it.exists());
        for path in &written {
            // Every `git status` makes and removes one, and the command's own git uses the same name.
            let is_gits_lock =
                path.extension().is_some_and(|it| it == "lock") && self.is_gits(path);
            let unseen =
                used.filter(|_| !is_gits_lock && is_gone(path)).map(|(_, file)| Arc::clone(file));
            let original = self.original_of(path).or(unseen);
            if original.is_some() || !commands.is_empty() && self.may_be_secret(path) {
                commands.iter().for_each(|command| lock(command).opens.track(path));
            }
            self.changes.copies.extend(original.map(|file| (path.clone(), file)));
        }
        self.changes.written.extend(written);
        self.changes.renamed.extend(renamed);
    }

    /// Nothing tells what a new folder held and lost before its watch was set.
    fn note_early_visits(&self, commands: &[Arc<Mutex<Unmasked>>], new: &Path, since: SystemTime) {
        if self.is_gits(new) || is_packages(new) {
            return;
        }
        let mut folders = self.folders.values().filter(|it| it.starts_with(new));
        let mut visitors =
            commands.iter().filter(|it| lock(it).opens.has_found_new(new, since)).peekable();
        if visitors.peek().is_some()
            && (!new.is_dir() || folders.any(|it| has_lost_an_entry(it, since)))
        {
            visitors.for_each(|command| lock(command).add_unseen(new));
        }
    }
}

fn is_packages(folder: &Path) -> bool {
    PACKAGES.has(&folder.file_name().unwrap_or_default().to_string_lossy())
}

/// Whether the last change to the folder's names made no entry.
fn has_lost_an_entry(folder: &Path, since: SystemTime) -> bool {
    let born = |path: &Path| path.symlink_metadata().and_then(|meta| meta.created()).ok();
    let Ok(changed) = folder.metadata().and_then(|meta| meta.modified()) else { return true };
    let newest = files::children(folder).iter().filter_map(|it| born(it)).chain(born(folder)).max();
    changed >= since && newest.is_none_or(|newest| newest < changed)
}
