//! A split index, which holds only what differs from a shared index beside it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use super::{Index, IndexEntry, MAX_SIZE, take};
use crate::base::nofollow;

const PREFIX: &str = "sharedindex.";
/// Among an entry's flags.
const NAME_LENGTH: u16 = 0x0fff;
const STAGE: u16 = 0x3000;
/// For a shared index, and for its paths once they are spelled out.
const MAX_SHARED: usize = 4 * MAX_SIZE as usize;

/// Git makes and removes these whenever it writes the index, as even `git status` does.
pub fn is_shared(path: impl AsRef<Path>) -> bool {
    let id = path.as_ref().file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
    id.is_some_and(|id| matches!(id.len(), 40 | 64) && id.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The file that this index needs beside it.
pub fn shared_name(index: &[u8]) -> Option<String> {
    Index::parse_part(index)?.link().map(|(name, _)| name)
}

/// The bytes of the index at `path`, as one file if it is split.
pub fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    Ok(join(&bytes, |name| nofollow::open_to_read(&path.with_file_name(name))).unwrap_or(bytes))
}

/// The one file that stages what a split index does. `open` is given its shared index's name.
pub fn join(index: &[u8], open: impl FnOnce(&str) -> io::Result<File>) -> Option<Vec<u8>> {
    let (split, mut bytes) = (Index::parse_part(index)?, Vec::new());
    let (name, mut bitmaps) = split.link()?;
    open(&name).ok()?.take(MAX_SHARED as u64).read_to_end(&mut bytes).ok()?;
    let shared = Index::parse_with(split.hash, &bytes).filter(|shared| shared.link.is_none())?;
    let deleted = take_bitmap(&mut bitmaps, shared.entries.len())?;
    let replaced = take_bitmap(&mut bitmaps, shared.entries.len())?;

    let (mut own, mut all, mut size) = (split.each_path().zip(&split.entries), BTreeMap::new(), 0);
    let mut add = |path: Vec<u8>, entry, is_deleted: bool| {
        let &IndexEntry { flags, .. } = entry;
        size += path.len();
        all.extend((!is_deleted).then_some(((path, flags & STAGE), entry)));
        (size < MAX_SHARED).then_some(())
    };
    let changes = deleted.into_iter().zip(replaced);
    for ((path, entry), (is_deleted, is_replaced)) in
        shared.each_path().zip(&shared.entries).zip(changes)
    {
        add(path, if is_replaced { own.next()?.1 } else { entry }, is_deleted)?;
    }
    own.try_for_each(|(path, entry)| add(path, entry, false))?;

    let mut previous = &[][..];
    let names = Vec::from_iter(all.keys().map(|(path, _)| {
        stored_name(
            path,
            Some(std::mem::replace(&mut previous, path)).filter(|_| split.version == 4),
        )
    }));
    let entries = all.iter().zip(&names).map(|(((path, _), entry), stored_name)| {
        let length = path.len().min(NAME_LENGTH.into()) as u16;
        IndexEntry { flags: entry.flags & !NAME_LENGTH | length, stored_name, ..**entry }
    });
    let extensions = split.extensions.clone();
    Some(Index { entries: entries.collect(), extensions, link: None, ..split }.to_bytes())
}

impl Index<'_> {
    /// The shared index's name, and the bitmaps of its deleted and its replaced entries.
    fn link(&self) -> Option<(String, &[u8])> {
        let (id, bitmaps) = self.link?.split_at_checked(self.hash.output_len())?;
        Some((format!("{PREFIX}{}", hex::encode(id)), bitmaps))
    }
}

/// The first `length` bits of an EWAH bitmap, as git's bitmap-format document lays it out.
fn take_bitmap(rest: &mut &[u8], length: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if !rest.is_empty() {
        let count = u32::from_be_bytes(*take::<8>(rest)?.last_chunk()?) as usize;
        let words = rest.split_off(..8 * count + 4)?.as_chunks().0;
        let mut words = words.iter().map(|word| u64::from_be_bytes(*word));
        while let Some(marker) = words.next().filter(|_| bits.len() < length) {
            let run = 64 * (marker >> 1 & 0xffff_ffff) as usize;
            bits.resize(length.min(bits.len() + run), marker & 1 == 1);
            for word in words.by_ref().take((marker >> 33) as usize) {
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
            }
        }
    }
    bits.resize(length, false);
    Some(bits)
}

/// Version 4 says how much of the `previous` path to drop, and what to add.
fn stored_name(path: &[u8], previous: Option<&[u8]>) -> Vec<u8> {
    let Some(previous) = previous else { return [path, b"\0"].concat() };
    let common = path.iter().zip(previous).take_while(|(a, b)| a == b).count();
    let mut dropped = previous.len() - common;
    let mut name = vec![dropped as u8 & 0x7f];
    while dropped >= 0x80 {
        dropped = (dropped >> 7) - 1;
        name.insert(0, dropped as u8 | 0x80);
    }
    name.extend(path.iter().skip(common).chain(b"\0"));
    name
}
