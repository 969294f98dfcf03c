//! Noticing that a file with a secret's name has been written. The kernel queues the event during
//! the write, so whoever looks here after reading a command's bytes knows if they may hold its values.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use skillrein_core::{base::sync::lock, model::secret_file::SecretFormat};
use skillrein_sandbox::close_in_background;

#[derive(Default)]
pub struct Watch(Mutex<State>);

#[derive(Default)]
struct State {
    events: Option<OwnedFd>,
    /// Relative to the workspace, by their watch descriptors.
    folders: HashMap<i32, PathBuf>,
    /// A folder could not be watched, so only a search can tell.
    is_incomplete: bool,
    /// What has happened since the last `take`, if anything has.
    changes: Option<Changes>,
    /// The changes that were taken have not been found harmless.
    is_unresolved: bool,
}

/// Paths with a secret's name, relative to the workspace.
#[derive(Default)]
pub struct Changes {
    pub written: BTreeSet<PathBuf>,
    /// Those of them whose new bytes were under another name first.
    pub replaced: BTreeSet<PathBuf>,
}

impl Watch {
    /// Comes before the folder is listed, so that each file is in the listing or has an event.
    pub(super) fn add(&self, folder: &Path, inside: &Path) {
        let mut state = lock(&self.0);
        if state.events.is_none() {
            state.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let flags = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVED_TO;
        match state.events.as_ref().map(|events| inotify::add_watch(events, folder, flags)) {
            Some(Ok(id)) => drop(state.folders.insert(id, inside.to_owned())),
            Some(Err(rustix::io::Errno::NOENT)) => {}
            _ => state.is_incomplete = true,
        }
    }

    /// Whether no secret file can have appeared since the last search that was `resolve`d.
    pub fn is_quiet(&self) -> bool {
        let mut state = lock(&self.0);
        state.read_events();
        state.changes.is_none() && !state.is_unresolved && !state.is_incomplete
    }

    pub fn take(&self) -> Changes {
        let mut state = lock(&self.0);
        state.read_events();
        state.is_unresolved = true;
        state.changes.take().unwrap_or_default()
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

impl State {
    fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let flags = event.events();
            if flags.intersects(ReadFlags::ISDIR | ReadFlags::QUEUE_OVERFLOW) {
                self.changes.get_or_insert_default();
            } else if let Some((folder, name)) =
                self.folders.get(&event.wd()).zip(event.file_name())
                && let path = folder.join(OsStr::from_bytes(name.to_bytes()))
                && SecretFormat::of(&path).is_some()
            {
                let changes = self.changes.get_or_insert_default();
                changes.replaced.extend(flags.contains(ReadFlags::MOVED_TO).then(|| path.clone()));
                changes.written.extend((!flags.contains(ReadFlags::CREATE)).then_some(path));
            }
        }
    }
}
