//! Which files one command has opened. Inotify reports that on the sandbox's own overlays, where the
//! person's programs raise no event, and it has queued the event before the open returns.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsStr,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use skillrein_core::base::{files, nofollow::proc_path};
use skillrein_sandbox::{Area, close_in_background};

/// Each watch delays the command's start.
const MAX_FOLDERS: usize = 1500;
const MAX_OPENED: usize = 200_000;

/// Paths are absolute. Where there is no evidence, a file counts as read.
pub struct Opens {
    events: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    /// The folders in which no open can have been missed.
    watched: HashSet<PathBuf>,
    opened: BTreeSet<PathBuf>,
    /// Each staged folder, with its upper layer.
    layers: Vec<(PathBuf, PathBuf)>,
}

impl Opens {
    /// The first of the `folders` matter most.
    pub fn watch<'a>(
        root: &OwnedFd,
        folders: Vec<&PathBuf>,
        areas: impl Iterator<Item = &'a Area>,
    ) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let root = PathBuf::from(proc_path(root));
        let watch = |folder: &PathBuf| {
            // What is moved, or linked and removed, can be opened under another name.
            let flags = WatchFlags::OPEN | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
            let inside = root.join(folder.strip_prefix("/").ok()?);
            let id = inotify::add_watch(events.as_ref()?, inside, flags | WatchFlags::DONT_FOLLOW);
            Some((id.ok()?, folder.clone()))
        };
        let folders = HashMap::from_iter(folders.into_iter().take(MAX_FOLDERS).filter_map(watch));
        let layers = areas.filter_map(|it| Some((it.target.clone(), it.staged_path(&it.target)?)));
        let watched = folders.values().cloned().collect();
        Self { events, folders, watched, opened: BTreeSet::new(), layers: layers.collect() }
    }

    /// For a folder that has come since, whose files could be opened before a watch was set.
    pub fn forget(&mut self, folder: &Path) {
        self.watched.retain(|watched| !watched.starts_with(folder));
    }

    pub fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) || self.opened.len() >= MAX_OPENED {
                self.watched.clear();
            } else if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name())
                // The names in a folder tell nothing, except for the ids of git's objects.
                && (!flags.contains(ReadFlags::ISDIR) || folder.ends_with("objects"))
            {
                self.opened.insert(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
    }

    pub fn has_opened(&self, path: &Path) -> bool {
        self.opened.contains(path)
    }

    pub fn may_have_read(&self, path: &Path) -> bool {
        // Making a hard link opens nothing, but it copies the file to the upper layer.
        let is_in_layer = |(target, upper): &(PathBuf, PathBuf)| {
            path.strip_prefix(target).is_ok_and(|it| upper.join(it).symlink_metadata().is_ok())
        };
        self.has_opened(path)
            || !self.watched.contains(files::parent(path))
            || self.layers.iter().any(is_in_layer)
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
