//! The lines that a digest is taken over. `skillrein help digest` specifies them.

use std::{
    collections::BTreeMap, fmt, fs::File, io::Read, os::unix::ffi::OsStrExt, path::Path,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use super::{Entry, EntryKind, Tree, tree::open_file};
use crate::model::{Digest, Hash, RawPath, serde_as_text};

/// Past this size a file is not compared again with other line ends.
const LARGEST_TEXT: u64 = 8 << 20;

/// `KIND HASH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedFile {
    kind: u8,
    pub hash: Hash,
}

impl ListedFile {
    fn of(entry: &Entry) -> Self {
        let kind = match entry.kind {
            EntryKind::File { executable: false } => b'f',
            EntryKind::File { executable: true } => b'x',
            EntryKind::Symlink { .. } => b'l',
        };
        Self { kind, hash: entry.hash }
    }

    pub fn is_link(self) -> bool {
        self.kind == b'l'
    }

    pub fn is_executable(self) -> bool {
        self.kind == b'x'
    }
}

impl FromStr for ListedFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(' ').map(|(kind, hash)| (kind.as_bytes(), hash)) {
            Some((&[kind @ (b'f' | b'x' | b'l')], hash)) => Ok(Self { kind, hash: hash.parse()? }),
            _ => Err(format!("`{text}` is not f, x or l, a space, and a SHA-256 value")),
        }
    }
}

impl fmt::Display for ListedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", char::from(self.kind), self.hash)
    }
}

serde_as_text!(ListedFile);

/// Enough of a tree to prove its digest and to name what differs from it, without its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing(BTreeMap<RawPath, ListedFile>);

impl Listing {
    pub fn of(tree: &Tree) -> Self {
        Self(
            tree.entries
                .iter()
                .map(|(path, e)| (path.as_path().into(), ListedFile::of(e)))
                .collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RawPath, ListedFile)> {
        self.0.iter().map(|(path, file)| (path, *file))
    }

    pub fn get(&self, path: &RawPath) -> Option<ListedFile> {
        self.0.get(path).copied()
    }

    pub fn digest(&self) -> Digest {
        // By bytes, not by components as the map is, so that `LC_ALL=C sort` agrees.
        let mut entries = Vec::from_iter(&self.0);
        entries.sort_by_key(|(path, _)| path.as_os_str().as_bytes());
        let mut lines = b"skillrein-digest-v1\0".to_vec();
        for (path, file) in entries {
            lines.extend([file.kind, b' ']);
            lines.extend(file.hash.hex());
            lines.push(b' ');
            lines.extend(path.as_os_str().as_bytes());
            lines.push(0);
        }
        Digest(Hash::of(lines))
    }

    /// One line for each path that differs from `old`. Given the `folder` that this lists, it
    /// also tells which files differ only as a checkout on another system would make them.
    pub fn changes_since(&self, old: &Self, folder: Option<&Path>) -> Vec<String> {
        let present = self.0.iter().filter_map(|(path, file)| {
            let how = match old.0.get(path) {
                None => "added",
                Some(was) if was == file => return None,
                Some(was) if was.is_link() || file.is_link() => "changed",
                Some(was) if was.hash == file.hash => "mode changed",
                Some(was)
                    if folder
                        .is_some_and(|dir| matches_with_other_line_ends(dir, path, was.hash)) =>
                {
                    "only line ends changed"
                }
                Some(_) => "changed",
            };
            Some((how, path))
        });
        let missing = old.0.keys().filter(|path| !self.0.contains_key(*path));
        present
            .chain(missing.map(|path| ("missing", path)))
            .map(|(how, path)| format!("{how}: {}", path.display()))
            .collect()
    }
}

fn matches_with_other_line_ends(folder: &Path, path: &Path, expected: Hash) -> bool {
    let mut bytes = Vec::new();
    let file = File::open(folder).and_then(|dir| open_file(&dir, path));
    let read = file.and_then(|file| file.take(LARGEST_TEXT).read_to_end(&mut bytes));
    let ending_in = |end: &[u8]| {
        let mut text = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
            text.extend(bare.unwrap_or(line));
            text.extend(bare.map_or(&[][..], |_| end));
        }
        Hash::of(text)
    };
    read.is_ok_and(|n| (n as u64) < LARGEST_TEXT)
        && (ending_in(b"\n") == expected || ending_in(b"\r\n") == expected)
}
