//! The end of a command's standard error. It is a file in memory, so that git's server, which is a
//! fork, adds to the same one.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

pub const KEPT: usize = 8 << 10;

pub struct Tail(File);

impl Tail {
    pub fn new() -> io::Result<Self> {
        let file = memfd_create("stderr", MemfdFlags::CLOEXEC)?;
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self(file.into()))
    }

    pub fn add(&self, bytes: &[u8]) -> io::Result<()> {
        if self.0.metadata()?.len() > 8 * KEPT as u64 {
            let kept = self.read()?;
            self.0.set_len(0)?;
            (&self.0).write_all(&kept)?;
        }
        (&self.0).write_all(bytes)
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let (start, mut bytes) =
            (self.0.metadata()?.len().saturating_sub(KEPT as u64), vec![0; KEPT]);
        let length = self.0.read_at(&mut bytes, start)?;
        bytes.truncate(length);
        Ok(bytes)
    }
}

#[test]
fn only_the_end_is_kept() {
    let (tail, lines) =
        (Tail::new().unwrap(), Vec::from_iter((0..40_000).map(|n| format!("{n}\n"))));
    lines.iter().for_each(|line| tail.add(line.as_bytes()).unwrap());
    let kept = tail.read().unwrap();
    assert!(kept.len() == KEPT && lines.concat().as_bytes().ends_with(&kept));
    assert!(tail.0.metadata().unwrap().len() < 9 * KEPT as u64);
}
