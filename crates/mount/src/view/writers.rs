//! Files that are open for writing.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use rustix::io::Errno;

use super::{
    Outcome, View, live,
    nodes::{Role, State},
};

pub struct Writer {
    pub ino: u64,
    file: Arc<File>,
    /// The view's clock at its last write.
    pub clock: Option<u64>,
}

impl View {
    /// Returns the new handle.
    pub(super) fn hold(&mut self, ino: u64, file: File, has_written: bool) -> u64 {
        let file = Arc::new(file);
        if let Some(Role::Draft(_, held)) = self.nodes.get_mut(ino).map(|node| &mut node.role) {
            *held = Arc::downgrade(&file);
        }
        let clock = has_written.then_some(self.clock);
        // The clock never repeats, and never reads 0, which is every reader's handle.
        self.clock += 1;
        self.writers.insert(self.clock, Writer { ino, file, clock });
        self.clock
    }

    pub fn write(&mut self, handle: u64, offset: u64, bytes: &[u8]) -> Outcome<()> {
        let writer = self.writers.get(&handle).ok_or(Errno::BADF)?;
        let written = writer.file.write_all_at(bytes, offset).map_err(live::errno);
        self.wrote(handle);
        written
    }

    pub fn file(&self, handle: u64) -> Option<Arc<File>> {
        self.writers.get(&handle).map(|it| it.file.clone())
    }

    pub fn release(&mut self, handle: u64) {
        self.writers.remove(&handle);
    }

    pub(super) fn wrote(&mut self, handle: u64) {
        let node = self.writers.get(&handle).and_then(|it| self.nodes.get(it.ino));
        if let Some(path) = node.filter(|it| it.state != State::Gone).map(|it| it.path.clone()) {
            self.touch(&path);
        }
        self.writers.entry(handle).and_modify(|it| it.clock = Some(self.clock));
    }
}
