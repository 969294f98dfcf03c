//! Inside the sandbox: keeping git from taking a masked file for a change, and noticing which masks
//! the command opens.

use std::{
    fs::{self, File},
    io::{self, Write},
    mem::MaybeUninit,
    os::fd::OwnedFd,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use skillrein_core::{
    audit::git_index::{Index, read_whole},
    model::RawPath,
};

use crate::TrackedMasks;

/// Where this fails, git sees a change, and the supervisor refuses to commit a record of it.
pub fn hide_from_git(tracked: &TrackedMasks) -> io::Result<()> {
    // Git's own protocol, since another of the session's commands may be writing the index.
    let lock_path = tracked.index.with_extension("lock");
    let lock = File::create_new(&lock_path)?;
    let replaced =
        write_masked(tracked, lock).and_then(|()| fs::rename(&lock_path, &tracked.index));
    replaced.inspect_err(|_| drop(fs::remove_file(&lock_path)))
}

fn write_masked(tracked: &TrackedMasks, mut to: File) -> io::Result<()> {
    let (bytes, meta) = (read_whole(&tracked.index)?, tracked.index.metadata()?);
    let mut index = Index::parse(&bytes).ok_or(io::ErrorKind::InvalidData)?;
    for (path, entry) in index.paths().iter().zip(&mut index.entries) {
        if tracked.files.iter().any(|file| file.as_os_str().as_bytes() == path) {
            entry.mask();
        }
    }
    to.write_all(&index.to_bytes())?;
    to.set_permissions(meta.permissions())?;
    // Git reads again the files that are as new as the index.
    to.set_modified(meta.modified()?)
}

/// This only helps to tell which grant a command lacked.
pub struct OpenedMasks {
    events: Option<OwnedFd>,
    watched: Vec<(i32, RawPath)>,
}

impl OpenedMasks {
    pub fn watch(masks: &[RawPath]) -> Self {
        let init = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let events = if masks.is_empty() { None } else { init() };
        let watch = |path: &RawPath| {
            let flags = WatchFlags::OPEN | WatchFlags::ONESHOT;
            let id = inotify::add_watch(events.as_ref()?, Path::new(&**path), flags).ok()?;
            Some((id, path.clone()))
        };
        Self { watched: masks.iter().filter_map(watch).collect(), events }
    }

    /// Those that have been opened since the last call.
    pub fn take(&self) -> Vec<RawPath> {
        let Some(events) = &self.events else { return Vec::new() };
        let (mut buffer, mut ids) = ([MaybeUninit::uninit(); 1024], Vec::new());
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            ids.extend(event.events().contains(inotify::ReadFlags::OPEN).then(|| event.wd()));
        }
        self.watched
            .iter()
            .filter(|(id, _)| ids.contains(id))
            .map(|(_, path)| path.clone())
            .collect()
    }
}
