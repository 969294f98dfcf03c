//! What git's index stages, apart from its cache of file times.
//!
//! A commit gives files new inodes, so the next `git status`, even an editor's, rewrites the
//! index. Judged by its bytes, that would fail every check and block every undo.

use crate::model::Hash;

/// A larger index is judged by its bytes, which can be streamed.
pub const MAX_SIZE: u64 = 24 << 20;

/// Hashes each entry's mode, object, flags and path. `None` for anything but a whole SHA-1
/// index of version 2 to 4; gitformat-index(5) has the layout.
pub fn staged(index: &[u8]) -> Option<Hash> {
    const EXTENDED: u8 = 0x40;
    const CHECKSUM: usize = 20;
    let mut rest = index.strip_prefix(b"DIRC")?;
    let version = word(&mut rest).filter(|version| (2..=4).contains(version))?;
    let mut kept = Vec::new();
    for _ in 0..word(&mut rest)? {
        let start = rest.len();
        let fixed = rest.split_off(..62)?;
        kept.extend(fixed.get(24..28)?.iter().chain(fixed.get(40..)?));
        if fixed.get(60)? & EXTENDED != 0 {
            kept.extend(rest.split_off(..2)?);
        }
        if version == 4 {
            // How much of the previous path to drop, as a varint that may itself be a NUL.
            kept.extend(rest.split_off(..=rest.iter().position(|byte| byte & 0x80 == 0)?)?);
        }
        kept.extend(rest.split_off(..=rest.iter().position(|byte| *byte == 0)?)?);
        if version < 4 {
            let length = start - rest.len();
            rest.split_off(..length.next_multiple_of(8) - length)?;
        }
    }
    while rest.len() > CHECKSUM {
        // An extension named in lower case changes the meaning; the others are caches.
        rest.split_off(..4)?.first().filter(|letter| letter.is_ascii_uppercase())?;
        let length = word(&mut rest)?;
        rest.split_off(..length as usize)?;
    }
    (rest.len() == CHECKSUM).then(|| Hash::of(kept))
}

fn word(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?))
}
