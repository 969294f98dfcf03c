//! A file's resolved bytes. Reading gives exactly those, or fails.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use rustix::fs::{CWD, FallocateFlags};
use sha2::{Digest as _, Sha256};
use skillrein_core::{
    base::{Context, Result, nofollow},
    model::Hash,
    skill::Entry,
};

const CHUNK: u64 = 64 << 10;
const BLOCK: u64 = 4 << 10;

#[derive(Debug)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    /// In the ledger, where it could be damaged at any time, so every read is hashed. The hashes
    /// of its chunks are taken in the pass that proves the whole.
    Stored {
        path: PathBuf,
        chunks: OnceLock<Option<Vec<Hash>>>,
    },
    Spooled {
        spool: Arc<Spool>,
        start: u64,
    },
    Generated(Vec<u8>),
}

/// One nameless file that holds the bytes an external provider decided on. No path leads to it,
/// and nothing is left of it when the process dies.
#[derive(Debug)]
pub struct Spool {
    file: File,
    end: AtomicU64,
}

impl Spool {
    pub fn new(dir: &Path) -> Result<Arc<Self>> {
        let file = tempfile::tempfile_in(dir).at("create a file in", dir)?;
        Ok(Arc::new(Self { file, end: AtomicU64::new(0) }))
    }

    /// Copies `file`, or gives `None` if it no longer holds `entry`.
    pub fn keep(self: &Arc<Self>, file: &File, entry: &Entry) -> io::Result<Option<Content>> {
        let start = self.end.fetch_add(entry.size.next_multiple_of(BLOCK), Ordering::Relaxed);
        let storage = Storage::Spooled { spool: self.clone(), start };
        let content = Content { hash: entry.hash, size: entry.size, storage };
        let matches =
            content.stream(file, |at, chunk| self.file.write_all_at(chunk, start + at))?;
        Ok(matches.then_some(content))
    }
}

impl Content {
    pub fn stored(path: PathBuf, entry: &Entry) -> Self {
        let storage = Storage::Stored { path, chunks: OnceLock::new() };
        Self { hash: entry.hash, size: entry.size, storage }
    }

    pub fn generated(bytes: Vec<u8>) -> Self {
        Self {
            hash: Hash::of(&bytes),
            size: bytes.len() as u64,
            storage: Storage::Generated(bytes),
        }
    }

    /// Whether a read may take long enough to hold up others.
    pub fn is_slow(&self) -> bool {
        self.size > 16 * CHUNK
    }

    pub fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let (from, to) = (offset.min(self.size), offset.saturating_add(length).min(self.size));
        match &self.storage {
            _ if from == to => Ok(Vec::new()),
            Storage::Generated(bytes) => Ok(slice(bytes, from, to)),
            Storage::Spooled { spool, start } => read_range(&spool.file, start + from, start + to),
            Storage::Stored { path, chunks } => {
                let file = nofollow::open_file(CWD, path)?;
                let chunks = chunks.get_or_init(|| self.chunks(&file)).as_deref().unwrap_or(&[]);
                let start = from - from % CHUNK;
                let bytes = read_range(&file, start, to.next_multiple_of(CHUNK).min(self.size))?;
                let mut expected = chunks.iter().skip((start / CHUNK) as usize);
                if !bytes
                    .chunks(CHUNK as usize)
                    .all(|chunk| expected.next() == Some(&Hash::of(chunk)))
                {
                    return Err(io::Error::other("the ledger's copy was changed"));
                }
                Ok(slice(&bytes, from - start, to - start))
            }
        }
    }

    /// All of it, a piece at a time.
    pub fn copy_to(&self, file: &File) -> io::Result<()> {
        let mut offsets = (0..self.size).step_by(CHUNK as usize);
        offsets.try_for_each(|at| file.write_all_at(&self.read(at, CHUNK)?, at))
    }

    /// Whether `file` holds these same bytes.
    pub fn is_in(&self, file: &File) -> io::Result<bool> {
        self.stream(file, |_, _| Ok(()))
    }

    fn chunks(&self, file: &File) -> Option<Vec<Hash>> {
        if self.size <= CHUNK {
            return Some(vec![self.hash]);
        }
        let mut chunks = Vec::new();
        let matches = self.stream(file, |_, chunk| {
            chunks.push(Hash::of(chunk));
            Ok(())
        });
        matches.ok()?.then_some(chunks)
    }

    /// Hands over each chunk of a fresh `file`, and then says whether they were the right ones.
    fn stream(
        &self,
        mut file: &File,
        mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let (mut hasher, mut chunk) = (Sha256::new(), Vec::new());
        for at in (0..self.size).step_by(CHUNK as usize) {
            chunk.resize(CHUNK.min(self.size - at) as usize, 0);
            match file.read_exact(&mut chunk) {
                Err(e) if e.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                read => read?,
            }
            hasher.update(&chunk);
            take(at, &chunk)?;
        }
        Ok(Hash(hasher.finalize().into()) == self.hash)
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let Storage::Spooled { spool, start } = &self.storage {
            let free = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Where that cannot be done, the space comes back when the mount ends.
            let _ =
                rustix::fs::fallocate(&spool.file, free, *start, self.size.next_multiple_of(BLOCK));
        }
    }
}

fn read_range(file: &File, from: u64, to: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (to - from) as usize];
    file.read_exact_at(&mut bytes, from).map(|()| bytes)
}

fn slice(bytes: &[u8], from: u64, to: u64) -> Vec<u8> {
    bytes.get(from as usize..to as usize).unwrap_or_default().to_vec()
}
