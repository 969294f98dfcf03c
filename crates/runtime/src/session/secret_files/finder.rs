//! Finding the workspace's files whose names mark them as secret. It is done before each command, so
//! only the folders that have changed are listed again.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use rustix::fs::{CWD, FileType};
use skillrein_core::{
    audit::disk,
    base::{stamp::Stamp, walk::Folder},
    model::{NameList, secret_file::SecretFormat},
};

/// What is in these came from a registry. A mount there would keep `npm ci` from removing it.
static PACKAGES: NameList = NameList::new("node_modules site-packages __pycache__");

#[derive(Default)]
pub struct Finder {
    listings: HashMap<PathBuf, Listing>,
}

#[derive(Default)]
struct Listing {
    /// If the same stamp is sure to mean the same names.
    stamp: Option<Stamp>,
    folders: Vec<PathBuf>,
    files: Vec<(PathBuf, SecretFormat)>,
}

/// Absolute paths.
#[derive(Default)]
pub struct Found {
    /// Each may be a link.
    pub files: Vec<(PathBuf, SecretFormat)>,
    /// A command could open these up, since a change of mode is only staged.
    pub unlisted: Vec<PathBuf>,
}

impl Finder {
    pub fn search(&mut self, root: &Path) -> Found {
        let (mut earlier, now) = (std::mem::take(&mut self.listings), Timestamp::now());
        let (mut found, mut pending) = (Found::default(), vec![root.to_owned()]);
        while let Some(folder) = pending.pop() {
            let known = earlier
                .remove(&folder)
                .filter(|listing| listing.stamp.is_some() && listing.stamp == Stamp::at(&folder));
            match known.map_or_else(|| Listing::read(root, &folder, now), Ok) {
                Ok(listing) => {
                    pending.extend_from_slice(&listing.folders);
                    found.files.extend_from_slice(&listing.files);
                    self.listings.insert(folder, listing);
                }
                Err(e) if e.kind() == io::ErrorKind::NotFound => {}
                Err(_) => found.unlisted.push(folder),
            }
        }
        found.files.sort_by(|(a, _), (b, _)| a.cmp(b));
        found
    }
}

impl Listing {
    fn read(root: &Path, path: &Path, now: Timestamp) -> io::Result<Self> {
        let folder = Folder::open(CWD, path.as_os_str())?;
        // Through `.`, which fails for a folder that can be listed and not entered.
        let stamp = Stamp::of(&rustix::fs::statat(&folder.0, ".", rustix::fs::AtFlags::empty())?);
        let is_reliable = stamp.is_settled(now) && disk::is_local(&folder.0);
        let mut listing = Self { stamp: is_reliable.then_some(stamp), ..Self::default() };
        let inside = path.strip_prefix(root).unwrap_or(path);
        for (name, kind) in folder.list()? {
            let is_folder = kind.is_dir()
                || kind == FileType::Unknown
                    && disk::stat(&path.join(&name))?
                        .is_some_and(|stat| disk::kind(&stat).is_dir());
            if !is_folder {
                let format = SecretFormat::of(&inside.join(&name));
                listing.files.extend(format.map(|format| (path.join(name), format)));
            } else if name == ".git" {
                listing.files.push((path.join(".git/config"), SecretFormat::Settings));
                listing.folders.push(path.join(".git/modules"));
            } else if !PACKAGES.has(&name.to_string_lossy()) {
                listing.folders.push(path.join(name));
            }
        }
        // A submodule's git folder.
        if inside.iter().any(|name| name == ".git") && path.join("HEAD").is_file() {
            listing.files = vec![(path.join("config"), SecretFormat::Settings)];
            listing.folders = vec![path.join("modules")];
        }
        Ok(listing)
    }
}
