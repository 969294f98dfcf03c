//! Finding the files whose names mark them as secret. It is done before each command, so
//! only the folders that have changed since the last search or snapshot are listed again.

use std::{
    collections::HashMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use rustix::fs::{CWD, FileType};
use skillrein_core::{
    audit::{Snapshot, disk},
    base::{stamp::Stamp, walk::Folder},
    model::{NameList, secret_file::SecretFormat},
};

use super::{Watch, scope::Scope};

/// What is in these came from a registry. A mount there would keep `npm ci` from removing it.
pub static PACKAGES: NameList = NameList::new("node_modules site-packages __pycache__");
/// In a git folder. A branch may have a secret file's name.
const GIT_DATA: [&str; 5] = ["objects", "refs", "logs", "lfs", "worktrees"];

#[derive(Default)]
pub struct Finder {
    listings: HashMap<PathBuf, Listing>,
    pub watch: Arc<Watch>,
}

impl Drop for Finder {
    fn drop(&mut self) {
        self.watch.close();
    }
}

#[derive(Default)]
struct Listing {
    /// If the same stamp is sure to mean the same names.
    stamp: Option<Stamp>,
    folders: Vec<PathBuf>,
    files: Vec<(PathBuf, SecretFormat)>,
    is_repository: bool,
    has_head: bool,
}

/// Absolute paths.
#[derive(Default)]
pub struct Found {
    /// Each may be a link.
    pub files: Vec<(PathBuf, SecretFormat)>,
    /// A command could open these up, since a change of mode is only staged.
    pub unlisted: Vec<PathBuf>,
    /// The folders that have a `.git`, or may be git folders themselves.
    pub repositories: Vec<PathBuf>,
}

impl Finder {
    pub fn search(&mut self, root: &Path, scope: &Scope, snapshot: &Snapshot) -> Found {
        let mut earlier = std::mem::take(&mut self.listings);
        let (mut found, mut pending) = (Found::default(), Vec::from_iter(scope.roots().cloned()));
        while let Some(folder) = pending.pop() {
            if self.listings.contains_key(&folder) || !scope.reaches_into(&folder) {
                continue;
            }
            let known = earlier
                .remove(&folder)
                .filter(|listing| listing.stamp.is_some() && listing.stamp == Stamp::at(&folder));
            let inside = folder.strip_prefix(root).unwrap_or(&folder);
            let read = || Listing::read(&folder, inside, snapshot, &self.watch);
            match known.map_or_else(read, Ok) {
                Ok(listing) => {
                    pending.extend_from_slice(&listing.folders);
                    found
                        .files
                        .extend(listing.files.iter().filter(|(it, _)| scope.has(it)).cloned());
                    found.repositories.extend(listing.is_repository.then(|| folder.clone()));
                    self.listings.insert(folder, listing);
                }
                Err(e) if e.kind() == io::ErrorKind::NotFound => {}
                Err(_) => found.unlisted.extend(scope.has(&folder).then_some(folder)),
            }
        }
        found.files.sort_by(|(a, _), (b, _)| a.cmp(b));
        found
    }
}

impl Listing {
    fn read(path: &Path, inside: &Path, snapshot: &Snapshot, watch: &Watch) -> io::Result<Self> {
        let (now, folder) = (Timestamp::now(), Folder::open(CWD, path.as_os_str())?);
        watch.add(path, inside.is_absolute());
        // Through `.`, which fails for a folder that can be listed and not entered.
        let stamp = Stamp::of(&rustix::fs::statat(&folder.0, ".", rustix::fs::AtFlags::empty())?);
        let mut listing = Self::default();
        if let Some(names) = snapshot.names_in(inside, stamp) {
            listing.stamp = Some(stamp);
            names.into_iter().for_each(|entry| listing.add(path, inside, entry));
        } else {
            listing.stamp = (stamp.is_settled(now) && disk::is_local(&folder.0)).then_some(stamp);
            if listing.stamp.is_none() && disk::may_change_elsewhere(&folder.0) {
                watch.mark_incomplete();
            }
            for (name, kind) in folder.list()? {
                let is_folder = kind.is_dir()
                    || kind == FileType::Unknown
                        && disk::stat(&path.join(&name))?
                            .is_some_and(|stat| disk::kind(&stat).is_dir());
                listing.add(path, inside, (&name, is_folder));
            }
        }
        // A submodule's git folder, or a bare repository.
        if listing.has_head && path.join("objects").is_dir() {
            listing.is_repository = true;
            listing.files.push((path.join("config"), SecretFormat::Settings));
            listing.folders.retain(|folder| !GIT_DATA.iter().any(|name| folder.ends_with(name)));
        }
        Ok(listing)
    }

    fn add(&mut self, path: &Path, inside: &Path, (name, is_folder): (&OsStr, bool)) {
        self.is_repository |= name == ".git";
        self.has_head |= name == "HEAD";
        if !is_folder {
            let format = SecretFormat::of(&inside.join(name));
            self.files.extend(format.map(|format| (path.join(name), format)));
        } else if name == ".git" {
            self.files.push((path.join(".git/config"), SecretFormat::Settings));
            self.folders.push(path.join(".git/modules"));
        } else if !PACKAGES.has(&name.to_string_lossy()) {
            self.folders.push(path.join(name));
        }
    }
}
