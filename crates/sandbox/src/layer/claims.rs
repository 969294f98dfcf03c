//! Which of the commands that share a layer wrote what. Each but the first lists the paths that it
//! opens for writing, makes or removes; the first has the rest, so a command that runs alone pays
//! nothing. A command can keep a path off its list, but that only changes whose transaction the
//! gate sees it in.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::database::database_of;

/// Each entry of a list is one of these, a path relative to the workspace, and a NUL.
pub const PATH: u8 = b'p';
/// With all that is under it.
pub const TREE: u8 = b't';
/// A folder to make, which two commands may both want.
pub const FOLDER: u8 = b'f';
const MAX_LIST: u64 = 256 << 20;

#[derive(Clone, Debug, Default)]
pub struct Claims {
    paths: HashSet<PathBuf>,
    trees: HashSet<PathBuf>,
    made: HashSet<PathBuf>,
    /// Those that lead to any of them.
    folders: HashSet<PathBuf>,
}

impl Claims {
    pub fn read(list: &Path) -> io::Result<Self> {
        let (mut bytes, mut claims) = (Vec::new(), Self::default());
        File::open(list)?.take(MAX_LIST).read_to_end(&mut bytes)?;
        for (kind, path) in bytes.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
            claims.add(*kind, Path::new(OsStr::from_bytes(path)));
        }
        Ok(claims)
    }

    /// A database's files are claimed together, and so are a git folder's: a ref or an index is
    /// worthless without the objects that another command made.
    pub fn add(&mut self, kind: u8, path: &Path) {
        let (set, path) = match (git_dir_of(path), kind) {
            _ if is_git_lock(path) => return,
            (Some(dir), _) => (&mut self.trees, dir),
            (None, TREE) => (&mut self.trees, database_of(path)),
            (None, FOLDER) => (&mut self.made, path),
            (None, _) => (&mut self.paths, database_of(path)),
        };
        set.insert(path.to_owned());
        for folder in path.ancestors().skip(1) {
            if !self.folders.insert(folder.to_owned()) {
                break;
            }
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.trees.extend(other.trees);
        self.made.extend(other.made);
        self.folders.extend(other.folders);
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.made.contains(path) || self.writes(database_of(path))
    }

    fn writes(&self, path: &Path) -> bool {
        self.paths.contains(path) || path.ancestors().any(|up| self.trees.contains(up))
    }

    /// Whether either has changed what the other has written, or a folder above that.
    pub fn overlaps(&self, other: &Self) -> bool {
        let reaches = |one: &Self, two: &Self| {
            let mut own =
                one.paths.iter().chain(&one.trees).filter(|path| !path.as_os_str().is_empty());
            own.any(|path| {
                two.writes(path) || two.folders.contains(path) || two.made.contains(path)
            })
        };
        reaches(self, other) || reaches(other, self)
    }
}

/// The paths that go into one transaction.
pub enum Selection {
    All,
    Claimed(Claims),
    /// Its own claims, and what the `others` have not claimed.
    Rest {
        own: Claims,
        others: Claims,
    },
}

impl Selection {
    pub(super) fn includes(&self, path: &Path) -> bool {
        match self {
            Self::All => true,
            Self::Claimed(own) => own.covers(path),
            Self::Rest { own, others } => own.covers(path) || !others.covers(path),
        }
    }

    pub(super) fn reaches_into(&self, folder: &Path) -> bool {
        match self {
            Self::Claimed(own) => own.folders.contains(folder) || own.covers(folder),
            _ => true,
        }
    }
}

fn git_dir_of(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|up| up.ends_with(".git")).last()
}

/// It says that a git is at work, which in the workspace would be untrue.
pub(super) fn is_git_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock") && git_dir_of(path).is_some()
}
