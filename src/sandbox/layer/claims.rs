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

/// Each entry of a list is one of these, a path relative to the workspace, and a NUL.
pub const PATH: u8 = b'p';
/// With all that is under it.
pub const TREE: u8 = b't';
const MAX_LIST: u64 = 256 << 20;
/// SQLite's files for one database, which only make sense together.
const COMPANIONS: [&str; 3] = ["-wal", "-shm", "-journal"];

#[derive(Debug, Default)]
pub struct Claims {
    paths: HashSet<PathBuf>,
    trees: HashSet<PathBuf>,
    /// Those that lead to either.
    folders: HashSet<PathBuf>,
}

impl Claims {
    pub fn read(list: &Path) -> io::Result<Self> {
        let (mut bytes, mut claims) = (Vec::new(), Self::default());
        File::open(list)?.take(MAX_LIST).read_to_end(&mut bytes)?;
        for (kind, path) in bytes.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
            let path = Path::new(OsStr::from_bytes(path));
            let set = if *kind == TREE { &mut claims.trees } else { &mut claims.paths };
            set.insert(database_of(path).to_owned());
            for folder in path.ancestors().skip(1) {
                if !claims.folders.insert(folder.to_owned()) {
                    break;
                }
            }
        }
        Ok(claims)
    }

    fn covers(&self, path: &Path) -> bool {
        let path = database_of(path);
        self.paths.contains(path) || path.ancestors().any(|up| self.trees.contains(up))
    }
}

/// The paths that go into one command's transaction.
pub enum Selection {
    All,
    Claimed(Claims),
    /// Its own claims, and what none of the `others` has claimed.
    Rest {
        own: Claims,
        others: Vec<Claims>,
    },
}

impl Selection {
    pub(super) fn includes(&self, path: &Path) -> bool {
        match self {
            Self::All => true,
            Self::Claimed(own) => own.covers(path),
            Self::Rest { own, others } => {
                own.covers(path) || !others.iter().any(|other| other.covers(path))
            }
        }
    }

    pub(super) fn reaches_into(&self, folder: &Path) -> bool {
        match self {
            Self::Claimed(own) => own.folders.contains(folder) || own.covers(folder),
            _ => true,
        }
    }
}

/// The path itself, unless it is a database's companion.
pub(super) fn database_of(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let stem = COMPANIONS.iter().find_map(|suffix| bytes.strip_suffix(suffix.as_bytes()));
    stem.filter(|stem| !stem.is_empty() && !stem.ends_with(b"/"))
        .map_or(path, |stem| Path::new(OsStr::from_bytes(stem)))
}
