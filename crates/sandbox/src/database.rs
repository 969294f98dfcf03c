//! SQLite's files for one database, which only make sense together. A journal that is replayed onto
//! another version of its database destroys rows without a word.

use std::{
    ffi::OsStr,
    io::{ErrorKind::PermissionDenied, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use skillrein_core::{base::nofollow::open_to_read, model::Node};

const JOURNALS: [&str; 2] = ["-wal", "-journal"];
const INDEX: &str = "-shm";

/// The path itself, unless it is a database's journal or the index of one.
pub fn database_of(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let stem =
        JOURNALS.iter().chain([&INDEX]).find_map(|suffix| bytes.strip_suffix(suffix.as_bytes()));
    stem.filter(|stem| !stem.is_empty() && !stem.ends_with(b"/"))
        .map_or(path, |stem| Path::new(OsStr::from_bytes(stem)))
}

pub fn journals_of(database: &Path) -> [PathBuf; 2] {
    JOURNALS.map(|suffix| {
        let mut journal = database.as_os_str().to_owned();
        journal.push(suffix);
        journal.into()
    })
}

pub fn is_journal(path: &Path) -> bool {
    JOURNALS.iter().any(|suffix| path.as_os_str().as_bytes().ends_with(suffix.as_bytes()))
}

/// Whether `node`, at `path`, is a journal that is not empty.
pub fn has_rows(path: &Path, node: Option<&Node>) -> bool {
    is_journal(path) && matches!(node, Some(Node::File { size: 1.., .. }))
}

pub fn has_journal(database: &Path) -> bool {
    journals_of(database)
        .iter()
        .any(|journal| journal.symlink_metadata().is_ok_and(|meta| meta.len() > 0))
}

pub fn is_database(file: &Path) -> bool {
    let mut start = [0; 16];
    open_to_read(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"SQLite format 3\0"
}

/// A file that cannot be read counts as one, so that it is protected like one.
pub fn may_be_database(file: &Path) -> bool {
    is_database(file) || open_to_read(file).is_err_and(|e| e.kind() == PermissionDenied)
}

/// An empty journal, or a journal's index, such as a program that only reads leaves behind.
pub fn holds_no_rows(file: &Path) -> bool {
    let database = database_of(file);
    database != file
        && is_database(database)
        && (!is_journal(file) || file.symlink_metadata().is_ok_and(|meta| meta.len() == 0))
}
