//! Which files one command has opened. Inotify reports that on the sandbox's own overlays, where the
//! person's programs raise no event, and it has queued the event before the open returns.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use skillrein_core::base::{files, nofollow::proc_path};
use skillrein_sandbox::{Area, SandboxRoot, close_in_background};

use super::lookups::Lookups;

/// Each watch delays the command's start.
const MAX_FOLDERS: usize = 1500;
const MAX_OPENED: usize = 200_000;

/// Paths are absolute. Where there is no evidence, a file counts as read.
pub struct Opens {
    events: Option<OwnedFd>,
    /// By their watch descriptors. One that has been moved is known to the command by each path.
    folders: HashMap<i32, BTreeSet<PathBuf>>,
    /// The folders that have been watched since the start, in which no open can have been missed.
    watched: HashSet<PathBuf>,
    /// Files in other folders that were not found before their folder's watch, if it could have one.
    unfound: HashMap<PathBuf, Option<i32>>,
    /// And those that were.
    found: HashSet<PathBuf>,
    opened: BTreeSet<PathBuf>,
    areas: Vec<Area>,
    pub lookups: Lookups,
    /// The command is frozen, so the names that are looked up or dropped are our doing.
    pub is_frozen: bool,
}

impl Opens {
    /// The first of the `folders` matter most.
    pub fn watch<'a>(
        root: &SandboxRoot,
        folders: Vec<&PathBuf>,
        areas: impl Iterator<Item = &'a Area>,
    ) -> Self {
        let all = HashSet::<&Path>::from_iter(folders.iter().map(|folder| folder.as_path()));
        let trees =
            all.iter().filter(|folder| !folder.ancestors().skip(1).any(|up| all.contains(up)));
        let mut this = Self {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            folders: HashMap::new(),
            watched: HashSet::new(),
            unfound: HashMap::new(),
            found: HashSet::new(),
            opened: BTreeSet::new(),
            areas: areas.cloned().collect(),
            lookups: Lookups::new(root, trees.map(|tree| tree.to_path_buf())),
            is_frozen: false,
        };
        for folder in folders.into_iter().take(MAX_FOLDERS) {
            if this.add_watch(folder).is_ok() {
                this.watched.insert(folder.clone());
            }
        }
        this
    }

    fn add_watch(&mut self, folder: &Path) -> rustix::io::Result<i32> {
        // What is moved, or linked and removed, can be opened under another name.
        let flags = WatchFlags::OPEN | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
        let events = self.events.as_ref().ok_or(Errno::BADF)?;
        let opened = self.lookups.open_folder(folder)?;
        // Only the lookup may say that there is no such folder.
        let id = inotify::add_watch(events, proc_path(&opened), flags).or(Err(Errno::IO))?;
        self.folders.entry(id).or_default().insert(folder.to_owned());
        Ok(id)
    }

    /// For a folder that has come since, whose files could be opened before a watch was set.
    pub fn forget(&mut self, folder: &Path) {
        self.watched.retain(|watched| !watched.starts_with(folder));
    }

    /// Whether the command has come upon the folder that was put there after `since`, and not merely
    /// upon an older one of that name.
    pub fn has_found_new(&self, folder: &Path, since: SystemTime) -> bool {
        let born = |path: &Path| path.symlink_metadata().and_then(|meta| meta.created()).ok();
        // Removing or moving it drops its name from the cache, but leaves a mark in the upper layer.
        let mut staged =
            self.areas.iter().filter_map(|area| area.staged_path(folder)?.symlink_metadata().ok());
        let is_removed = staged.any(|mark| match mark.is_dir() {
            true => mark.created().is_ok_and(|it| it >= since),
            // Whiteouts are links to one inode.
            false => Timestamp::try_from(since).is_ok_and(|it| mark.ctime() >= it.as_second()),
        });
        let found = self.lookups.birth_of_cached(folder);
        !self.is_frozen
            && (is_removed || found.is_some_and(|it| it >= since || found == born(folder)))
    }

    /// For a file that has just been written, and may be secret.
    pub fn track(&mut self, path: &Path) {
        if self.watched.contains(files::parent(path)) || self.found.contains(path) {
            return;
        }
        let watch = self.add_watch(files::parent(path));
        let is_unfound = match watch {
            Ok(id) if self.unfound.get(path) == Some(&Some(id)) => true,
            Ok(_) | Err(Errno::NOENT) if self.is_frozen => true,
            // With its folder, the command would have removed the name from the cache.
            Ok(_) | Err(Errno::NOENT) => {
                self.lookups.is_unfound(path, watch.is_ok())
                    && !self.areas.iter().any(|area| area.has_replaced_folder_of(path))
            }
            Err(_) => false,
        };
        if is_unfound {
            self.unfound.insert(path.to_owned(), watch.ok());
        } else {
            self.unfound.remove(path);
            self.found.insert(path.to_owned());
        }
    }

    /// An overlay goes on showing a folder as it first found it, or did not, until it drops that name.
    pub fn track_again(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        let paths = Vec::from_iter(self.unfound.keys().filter(|path| is_wanted(path)).cloned());
        paths.iter().for_each(|path| self.track(path));
    }

    pub fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) || self.opened.len() >= MAX_OPENED {
                self.watched.clear();
                self.found.extend(self.unfound.drain().map(|(path, _)| path));
            } else if let Some((folders, name)) =
                self.folders.get(&event.wd()).zip(event.file_name())
            {
                // The names in a folder tell nothing, except for the ids of git's objects.
                let is_telling =
                    |it: &&PathBuf| !flags.contains(ReadFlags::ISDIR) || it.ends_with("objects");
                let name = OsStr::from_bytes(name.to_bytes());
                self.opened
                    .extend(folders.iter().filter(is_telling).map(|folder| folder.join(name)));
            }
        }
    }

    pub fn has_opened(&self, path: &Path) -> bool {
        self.opened.contains(path)
    }

    pub fn may_have_read(&self, path: &Path) -> bool {
        // Making a hard link opens nothing, but it copies the file to the upper layer.
        let mut staged = self.areas.iter().filter_map(|area| area.staged_path(path));
        self.has_opened(path)
            || !self.watched.contains(files::parent(path)) && !self.unfound.contains_key(path)
            || staged.any(|staged| staged.symlink_metadata().is_ok())
    }

    /// Without that, it knows no object's id.
    pub fn may_have_used(&self, git_folder: &Path) -> bool {
        let first = self.opened.range(git_folder.to_owned()..).next();
        first.is_some_and(|path| path.starts_with(git_folder))
            || !self.watched.contains(&git_folder.join("objects"))
    }
}

impl Drop for Opens {
    fn drop(&mut self) {
        self.events.take().into_iter().for_each(close_in_background);
    }
}
