//! Hashing files, with a memory for the large ones.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;

use super::{Contents, Entry, tree_stamp};
use crate::{
    base::{files, stamp::Stamp},
    model::Hash,
};

/// Below this, hashing again costs little more than looking the hash up.
const LARGE: u64 = 1 << 20;
/// A record that begins otherwise is a miss.
const HEADER: &[u8] = b"skillrein-hash-v1\n";

static HASHED: AtomicU64 = AtomicU64::new(0);

/// How many bytes of skills this process has hashed so far, for showing progress.
pub fn bytes_hashed() -> u64 {
    HASHED.load(Ordering::Relaxed)
}

/// The default remembers nothing, and so reads every byte.
#[derive(Clone, Debug, Default)]
pub struct Hashes {
    /// One file for each inode, so that a small skill pays nothing for another's weights.
    dir: Option<PathBuf>,
}

impl Hashes {
    pub fn remembered_in(dir: PathBuf) -> Self {
        Self { dir: Some(dir) }
    }

    pub(super) fn entry(&self, file: &File, contents: &mut Contents) -> io::Result<Entry> {
        let start = Timestamp::now();
        let stat = rustix::fs::fstat(file)?;
        let size = stat.st_size.unsigned_abs();
        if contents.has_room_for(size) {
            return contents.read(Counted(file), stat.st_mode, size);
        }
        let read = || {
            Hash::of_reader(Counted(file)).map(|(hash, size)| Entry::file(stat.st_mode, size, hash))
        };
        let Some(dir) = self.dir.as_ref().filter(|_| size >= LARGE) else {
            return read();
        };

        let path = dir.join(format!("{}-{}", stat.st_dev, stat.st_ino));
        let mut record = HEADER.to_vec();
        tree_stamp::record(&stat, &mut record);
        let stored = fs::read(&path).unwrap_or_default();
        if let Some(Ok(hash)) = stored.strip_prefix(record.as_slice()).map(<[u8; 32]>::try_from) {
            return Ok(Entry::file(stat.st_mode, size, Hash(hash)));
        }
        let entry = read()?;
        if Stamp::of(&stat).is_settled(start) && entry.size == size {
            record.extend(entry.hash.0);
            // Without the record the file is only hashed again.
            let _ = files::private_dir(dir).and_then(|()| files::replace(&path, &record, 0o600));
        }
        Ok(entry)
    }
}

struct Counted<'a>(&'a File);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let n = self.0.read(buffer)?;
        HASHED.fetch_add(n as u64, Ordering::Relaxed);
        Ok(n)
    }
}
