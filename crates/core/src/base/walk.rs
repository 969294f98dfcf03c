//! Walking a tree. Each folder is opened through its parent's descriptor, so no symlink below the
//! root is followed, even one that is swapped in meanwhile.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    rc::Rc,
    vec,
};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, RawDir, Stat};

use super::nofollow;

const LISTABLE: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open folder: the step that every walk repeats.
pub struct Folder(pub OwnedFd);

impl Folder {
    pub fn open(parent: impl AsFd, name: &OsStr) -> io::Result<Self> {
        Ok(Self(nofollow::open_last(parent, name, LISTABLE)?))
    }

    /// Its entries, in no order. Some file systems leave their types `Unknown`.
    pub fn list(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let (mut listed, mut buffer) = (Vec::new(), Vec::with_capacity(32 << 10));
        let mut entries = RawDir::new(&self.0, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next().transpose()? {
            match entry.file_name().to_bytes() {
                b"." | b".." => {}
                name => listed.push((OsStr::from_bytes(name).to_owned(), entry.file_type())),
            }
        }
        Ok(listed)
    }

    fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        Ok(sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

#[derive(Clone)]
pub struct Entry {
    /// Relative to the root.
    pub path: PathBuf,
    /// 1 for what is directly in the root.
    pub depth: usize,
    pub kind: FileType,
    parent: Rc<Folder>,
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn stat(&self) -> io::Result<Stat> {
        self.parent.stat(self.name())
    }
}

/// A folder that could not be listed. The walk goes on without it.
#[derive(Debug)]
pub struct Unlisted {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// All that is below a root, each folder before its contents. A folder is listed only when the
/// entry after it is asked for.
pub struct Walk {
    open: Vec<Level>,
    /// The folder that was yielded last.
    next_folder: Option<Entry>,
    failure: Option<Unlisted>,
}

struct Level {
    path: PathBuf,
    folder: Rc<Folder>,
    rest: vec::IntoIter<(OsString, FileType)>,
}

impl Walk {
    /// `root` itself may lead through symlinks.
    pub fn new(root: &Path) -> Self {
        let mut walk = Self { open: Vec::new(), next_folder: None, failure: None };
        let folder = sys::open(root, LISTABLE, Mode::empty()).map(Folder);
        walk.enter(PathBuf::new(), folder.map_err(Into::into));
        walk
    }

    /// Leaves out the contents of the entry that was yielded last.
    pub fn skip_contents(&mut self) {
        self.next_folder = None;
    }

    fn enter(&mut self, path: PathBuf, folder: io::Result<Folder>) {
        match folder.and_then(|folder| Ok((folder.list()?.into_iter(), Rc::new(folder)))) {
            Ok((rest, folder)) => self.open.push(Level { path, folder, rest }),
            Err(cause) => self.failure = Some(Unlisted { path, cause }),
        }
    }
}

impl Iterator for Walk {
    type Item = Result<Entry, Unlisted>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(entry) = self.next_folder.take() {
            let folder = Folder::open(&entry.parent.0, entry.name());
            self.enter(entry.path, folder);
        }
        if let Some(failure) = self.failure.take() {
            return Some(Err(failure));
        }
        while self.open.pop_if(|level| level.rest.len() == 0).is_some() {}
        let depth = self.open.len();
        let Level { path, folder, rest } = self.open.last_mut()?;
        let (name, mut kind) = rest.next()?;
        if kind == FileType::Unknown {
            match folder.stat(&name) {
                Ok(stat) => kind = FileType::from_raw_mode(stat.st_mode),
                Err(cause) => return Some(Err(Unlisted { path: path.clone(), cause })),
            }
        }
        let entry = Entry { path: path.join(name), depth, kind, parent: Rc::clone(folder) };
        self.next_folder = kind.is_dir().then(|| entry.clone());
        Some(Ok(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_walk_enters_no_link_and_no_skipped_folder() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["plain/deep", "skipped/deep", "swapped"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        symlink("plain", at("link")).unwrap();

        let (mut walk, mut seen) = (Walk::new(root.path()), Vec::new());
        while let Some(entry) = walk.next() {
            seen.push(match entry {
                Ok(entry) => format!("{} {}", entry.depth, entry.path.display()),
                Err(unlisted) => format!("unlisted {}", unlisted.path.display()),
            });
            match seen.last().unwrap().as_str() {
                "1 skipped" => walk.skip_contents(),
                "1 swapped" => fs::remove_dir(at("swapped"))
                    .and_then(|()| symlink("plain", at("swapped")))
                    .unwrap(),
                _ => {}
            }
        }
        seen.sort();
        assert_eq!(
            seen,
            ["1 link", "1 plain", "1 skipped", "1 swapped", "2 plain/deep", "unlisted swapped"]
        );
    }
}
