//! Whether a command may have opened a file before its folder could be watched. An open leaves the
//! name in the overlay's cache, which `RESOLVE_CACHED` asks without adding to it.

use std::{
    collections::HashMap,
    fs::File,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, ResolveFlags, openat2, statat},
    io::{Errno, Result},
};
use skillrein_core::{audit::disk, base::files::parent};
use skillrein_sandbox::{SandboxRoot, close_in_background};

const MISSES: usize = 5;
const MAX_ATTEMPTS: usize = 200;

/// Paths are absolute.
pub struct Lookups {
    /// The sandbox's root, and the namespace that keeps its mounts after the command has ended.
    fds: Vec<OwnedFd>,
    /// For each tree, a name that we have looked up there and that no command knows. The kernel evicts
    /// the oldest names first, so while that one is cached, no later one has gone.
    markers: HashMap<PathBuf, PathBuf>,
}

impl Lookups {
    pub fn new(root: &SandboxRoot, trees: impl Iterator<Item = PathBuf>) -> Self {
        let fds = [&root.folder, &root.namespace].map(OwnedFd::try_clone);
        let fds = fds.into_iter().collect::<std::io::Result<_>>().unwrap_or_default();
        let mut this = Self { fds, markers: trees.map(|tree| (tree, PathBuf::new())).collect() };
        this.markers = this.new_markers();
        this
    }

    /// They are to be used once all that was written before has been judged by the old ones.
    pub fn new_markers(&self) -> HashMap<PathBuf, PathBuf> {
        let mark = |tree: &PathBuf| {
            let marker = tree.join(format!(".{:x}", getrandom::u64().ok()?));
            let _ = statat(self.fds.first()?, marker.strip_prefix("/").ok()?, AtFlags::empty());
            Some(marker)
        };
        self.markers.keys().map(|tree| (tree.clone(), mark(tree).unwrap_or_default())).collect()
    }

    pub fn use_markers(&mut self, markers: HashMap<PathBuf, PathBuf>) {
        self.markers = markers;
    }

    /// Whether nothing has found this file since the markers were made. Its folder has just been
    /// looked up, and `has_folder` says if that was found.
    pub fn is_unfound(&self, path: &Path, has_folder: bool) -> bool {
        // A mount anywhere on the machine also makes an attempt fail, so one counts only between two
        // that find the folder, and it takes several.
        let folder = parent(path).join(".");
        let attempt = |_| {
            self.cached(&folder).ok()?;
            let is_missed = matches!(self.cached(path), Err(Errno::AGAIN | Errno::NOENT));
            (!is_missed || self.cached(&folder).is_ok()).then_some(is_missed)
        };
        let misses = (0..MAX_ATTEMPTS).filter_map(attempt).take(MISSES).filter(|it| *it);
        let is_unfound = !has_folder || misses.count() == MISSES;
        let marker = path.ancestors().find_map(|up| Some((up, self.markers.get(up)?)));
        // A network file system answers nothing from the cache alone.
        is_unfound
            && marker.is_some_and(|(tree, marker)| {
                (0..MAX_ATTEMPTS).any(|_| matches!(self.cached(marker), Err(Errno::NOENT)))
                    && File::open(tree).is_ok_and(disk::is_local)
            })
    }

    pub fn birth_of_cached(&self, path: &Path) -> Option<SystemTime> {
        let found = (0..MISSES).find_map(|_| self.cached(path).ok())?;
        File::from(found).metadata().ok()?.created().ok()
    }

    pub fn open_folder(&self, path: &Path) -> Result<OwnedFd> {
        self.open(path, ResolveFlags::empty())
    }

    fn cached(&self, path: &Path) -> Result<OwnedFd> {
        self.open(path, ResolveFlags::CACHED)
    }

    fn open(&self, path: &Path, how: ResolveFlags) -> Result<OwnedFd> {
        let root = self.fds.first().ok_or(Errno::BADF)?;
        // As bytes, which keeps a last dot.
        let inside = path.as_os_str().as_encoded_bytes().strip_prefix(b"/").ok_or(Errno::INVAL)?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat2(root, inside, flags, Mode::empty(), how | ResolveFlags::NO_SYMLINKS)
    }
}

impl Drop for Lookups {
    fn drop(&mut self) {
        self.fds.drain(..).for_each(close_in_background);
    }
}
