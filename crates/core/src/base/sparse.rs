//! Reading and copying a file without touching its holes.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use rustix::{fs::SeekFrom as Whence, io::Errno};

use super::progress;

/// Between two reports of progress.
const COPIED_AT_ONCE: u64 = 32 << 20;

/// The next run of data that ends after `from`, cut off at `size`. A file system that keeps no
/// holes has one run.
pub fn next_data(file: &File, from: u64, size: u64) -> io::Result<Option<Range<u64>>> {
    if from >= size {
        return Ok(None);
    }
    let run = rustix::fs::seek(file, Whence::Data(from))
        .and_then(|start| Ok(start..rustix::fs::seek(file, Whence::Hole(start))?.min(size)));
    match run {
        Ok(run) => Ok(Some(run).filter(|run| !run.is_empty())),
        Err(Errno::NXIO) => Ok(None),
        Err(e) => Err(e.into()),
    }
}

/// Copies the first `size` bytes of `from` into the empty file `to`.
pub fn copy(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    let mut done = 0;
    while let Some(data) = next_data(from, done, size)? {
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        let length = (data.end - data.start).min(COPIED_AT_ONCE);
        io::copy(&mut from.take(length), &mut to)?;
        progress::bytes_done(length)?;
        done = data.start + length;
    }
    if done < size { to.set_len(size) } else { Ok(()) }
}
