//! The bytes of a skill's small files, kept from when they were hashed.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use super::Entry;
use crate::model::Hash;

/// Below the size at which a file's hash is remembered and its bytes go unread.
const LARGEST: u64 = 512 << 10;
const ROOM: u64 = 4 << 20;

/// Bytes are filed under their own hash, so an entry can only get those that it names.
pub struct Contents {
    bytes: BTreeMap<Hash, Vec<u8>>,
    room: u64,
}

impl Contents {
    pub fn none() -> Self {
        Self { bytes: BTreeMap::new(), room: 0 }
    }

    pub fn for_scan() -> Self {
        Self { room: ROOM, ..Self::none() }
    }

    pub fn of(&self, entry: &Entry) -> Option<&[u8]> {
        self.bytes.get(&entry.hash).map(Vec::as_slice)
    }

    pub(super) fn has_room_for(&self, size: u64) -> bool {
        size < self.room.min(LARGEST)
    }

    /// Hashes all of `file`, and keeps it unless it has grown past `size`.
    pub(super) fn read(&mut self, mut file: impl Read, mode: u32, size: u64) -> io::Result<Entry> {
        let mut bytes = Vec::with_capacity(size as usize + 1);
        if file.by_ref().take(size + 1).read_to_end(&mut bytes)? as u64 > size {
            let (hash, size) = Hash::of_reader(bytes.as_slice().chain(file))?;
            return Ok(Entry::file(mode, size, hash));
        }
        let entry = Entry::file(mode, bytes.len() as u64, Hash::of(&bytes));
        self.room = self.room.saturating_sub(size);
        self.bytes.insert(entry.hash, bytes);
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::skill::{Hashes, Tree};

    #[test]
    fn a_file_that_changes_size_is_still_hashed_whole() {
        for (size, is_kept) in [(0, false), (4, false), (5, true), (9, true)] {
            let mut contents = Contents::for_scan();
            let entry = contents.read(&b"12345"[..], 0o644, size).unwrap();
            assert_eq!(entry, Entry::file(0o644, 5, Hash::of("12345")));
            assert_eq!(contents.of(&entry), is_kept.then_some(&b"12345"[..]));
        }
    }

    #[test]
    fn what_is_kept_is_bounded_and_leaves_the_tree_the_same() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("large"), vec![99; LARGEST as usize]).unwrap();
        for n in 0..12 {
            fs::write(dir.path().join(n.to_string()), vec![n; 400_000]).unwrap();
        }
        let mut contents = Contents::for_scan();
        let tree = Tree::read_with(dir.path(), &Hashes::default(), &mut contents).unwrap();
        assert_eq!(tree, Tree::read(dir.path()).unwrap());
        let kept =
            tree.entries.iter().filter_map(|(path, entry)| Some((path, contents.of(entry)?)));
        let kept = Vec::from_iter(kept);
        assert_eq!(kept.len(), 10);
        for (path, bytes) in kept {
            assert!(bytes == fs::read(dir.path().join(path)).unwrap());
        }
    }
}
