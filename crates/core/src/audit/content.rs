//! Hashing a file's bytes. SHA-256 cannot skip a hole, and a terabyte of them would take a quarter
//! of an hour, so a file with that many zeros gets a hash that can. Which hash a file gets depends
//! only on its bytes, and not on how they are stored.

use std::{fs::File, io, os::unix::fs::FileExt};

use sha2::{Digest, Sha256};

use crate::{
    base::{
        progress::{self, Counted},
        sparse,
    },
    model::Hash,
};

const BLOCK: usize = 64 << 10;
/// A file is sparse if its blocks of zeros come to more than this.
const MAX_ZEROS: u64 = 1 << 30;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentHash {
    Whole(Hash),
    /// Of each block that is not all zeros, after its offset as eight bytes, big-endian.
    Sparse(Hash),
}

impl ContentHash {
    pub fn of(file: &File, size: u64) -> io::Result<Self> {
        if size <= MAX_ZEROS {
            return Self::sha256(file).map(Self::Whole);
        }
        let (mut hasher, mut zeros, mut buffer) = (Sha256::new(), 0, vec![0; BLOCK]);
        for offset in (0..size).step_by(BLOCK) {
            let block = read_block(file, offset, size, &mut buffer)?;
            zeros += if is_zeros(block) { block.len() as u64 } else { 0 };
            if zeros > MAX_ZEROS {
                return Self::sparse(file, size);
            }
            hasher.update(block);
        }
        Ok(Self::Whole(Hash(hasher.finalize().into())))
    }

    pub fn sha256(file: &File) -> io::Result<Hash> {
        Hash::of_reader(Counted(file)).map(|(hash, _)| hash)
    }

    fn sparse(file: &File, size: u64) -> io::Result<Self> {
        let (mut hasher, mut done, mut buffer) = (Sha256::new(), 0, vec![0; BLOCK]);
        while let Some(data) = sparse::next_data(file, done, size)? {
            for offset in (data.start - data.start % BLOCK as u64..data.end).step_by(BLOCK) {
                let block = read_block(file, offset, size, &mut buffer)?;
                if !is_zeros(block) {
                    hasher.update(offset.to_be_bytes());
                    hasher.update(block);
                }
                done = offset + BLOCK as u64;
            }
        }
        Ok(Self::Sparse(Hash(hasher.finalize().into())))
    }
}

/// Shorter at the file's end, or if the file has shrunk.
fn read_block<'b>(
    file: &File,
    offset: u64,
    size: u64,
    buffer: &'b mut [u8],
) -> io::Result<&'b [u8]> {
    let (wanted, mut filled) = ((size - offset).min(BLOCK as u64) as usize, 0);
    while let Some(rest) = buffer.get_mut(filled..wanted).filter(|rest| !rest.is_empty()) {
        match file.read_at(rest, offset + filled as u64)? {
            0 => break,
            read => filled += read,
        }
    }
    progress::bytes_done(filled as u64)?;
    Ok(buffer.get(..filled).unwrap_or_default())
}

fn is_zeros(block: &[u8]) -> bool {
    ZEROS.starts_with(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(size: u64, writes: &[(u64, &[u8])]) -> ContentHash {
        let file = tempfile::tempfile().unwrap();
        file.set_len(size).unwrap();
        writes.iter().for_each(|(offset, bytes)| file.write_all_at(bytes, *offset).unwrap());
        ContentHash::sparse(&file, size).unwrap()
    }

    #[test]
    fn a_sparse_hash_goes_by_the_bytes_and_not_by_the_holes() {
        let (size, far) = (1 << 40, 1 << 39);
        let plain = hash(size, &[(far, b"x")]);
        assert_eq!(plain, hash(size, &[(5000, &[0; 200_000]), (far, b"x"), (far + 9000, &[0])]));
        assert_ne!(plain, hash(size, &[(far, b"y")]));
        assert_ne!(plain, hash(size, &[(far + BLOCK as u64, b"x")]));
        assert_ne!(plain, hash(size, &[(far, b"x"), (far + 9000, b"x")]));
        assert_ne!(plain, hash(size, &[(far, b"x"), (size - 1, b"x")]));
    }
}
