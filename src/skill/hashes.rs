//! Hashing files, with a memory for the large ones.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;
use sha2::{Digest as _, Sha256};

use super::{Entry, stamp::Stamp};
use crate::{base::files, model::Hash};

/// Below this, hashing again costs little more than looking the hash up.
const LARGE: u64 = 1 << 20;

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

    pub(super) fn entry(&self, file: &File) -> io::Result<Entry> {
        let start = Timestamp::now();
        let stat = rustix::fs::fstat(file)?;
        let size = stat.st_size.unsigned_abs();
        let read =
            || hash(file, size >= LARGE).map(|(hash, size)| Entry::file(stat.st_mode, size, hash));
        let Some(dir) = self.dir.as_ref().filter(|_| size >= LARGE) else {
            return read();
        };

        let stamp = Stamp::of(&stat);
        let (path, mut record) = (dir.join(stamp.identity()), Vec::new());
        stamp.write(&mut record);
        let stored = fs::read(&path).unwrap_or_default();
        if let Some(Ok(hash)) = stored.strip_prefix(record.as_slice()).map(<[u8; 32]>::try_from) {
            return Ok(Entry::file(stat.st_mode, size, Hash(hash)));
        }
        let entry = read()?;
        if stamp.is_settled(start) && entry.size == size {
            record.extend(entry.hash.0);
            // Without the record the file is only hashed again.
            let _ = files::private_dir(dir).and_then(|()| files::replace(&path, &record, 0o600));
        }
        Ok(entry)
    }
}

/// Some processors copy from the kernel at half speed into a buffer that starts just past a page
/// boundary, which is where the allocator puts a large one.
#[repr(align(4096))]
struct Pages([u8; 128 << 10]);

/// A small file is counted at its end, and a large one on the way.
fn hash(mut file: &File, is_large: bool) -> io::Result<(Hash, u64)> {
    if !is_large {
        return Hash::of_reader(file).inspect(|(_, size)| count(*size));
    }
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, Box::new(Pages([0; 128 << 10])));
    loop {
        match file.read(&mut buffer.0) {
            Ok(0) => return Ok((Hash(hasher.finalize().into()), size)),
            Ok(n) => {
                hasher.update(buffer.0.get(..n).unwrap_or_default());
                size += n as u64;
                count(n as u64);
            }
            Err(e) if e.kind() == io::ErrorKind::Interrupted => {}
            Err(e) => return Err(e),
        }
    }
}

fn count(bytes: u64) {
    HASHED.fetch_add(bytes, Ordering::Relaxed);
}
