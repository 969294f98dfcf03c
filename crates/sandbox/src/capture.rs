//! Collecting a command's output, of which there may be no end.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use skillrein_core::base::sync::lock;

pub struct Capture {
    tail: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnects when the last writer is gone.
    drained: mpsc::Receiver<()>,
}

impl Capture {
    /// Gives a command's streams. Of what it writes to them, the last `kept` bytes are kept.
    pub fn start(kept: usize) -> io::Result<([OwnedFd; 3], Self)> {
        let ((mut reader, writer), (reading, drained)) = (io::pipe()?, mpsc::channel());
        let capture = Self { tail: Arc::default(), drained };
        let tail = Arc::clone(&capture.tail);
        thread::Builder::new().spawn(move || {
            let (_reading, mut buffer) = (reading, [0; 1 << 14]);
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let mut tail = lock(&tail);
                tail.extend(buffer.iter().take(length));
                let excess = tail.len().saturating_sub(kept);
                tail.drain(..excess);
            }
        })?;
        Ok(([File::open("/dev/null")?.into(), writer.try_clone()?.into(), writer.into()], capture))
    }

    /// A server that the command left running keeps the pipe open, hence the `timeout`.
    pub fn finish(self, timeout: Duration) -> String {
        let _ = self.drained.recv_timeout(timeout);
        let mut tail = lock(&self.tail);
        String::from_utf8_lossy(tail.make_contiguous()).into_owned()
    }
}
