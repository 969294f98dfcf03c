//! While a skill is active, a command's output comes through us, so that it can be withheld.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, fstat},
    io::ioctl_fionbio,
    stdio,
    termios::{self, LocalModes, OptionalActions, Termios, isatty},
};
use skillrein_core::{audit::disk::kind, base::sync::lock};

use super::ExposureCheck;
use crate::terminal::open_pty;

/// More reads than it takes to empty a pipe or a terminal. A server may never stop writing.
const MOST_READS: usize = 64;

#[derive(Default)]
pub struct Output(Vec<Arc<Mutex<Option<Stream>>>>);

struct Stream {
    from: File,
    to: File,
    check: ExposureCheck,
    /// How a terminal was set before.
    modes: Option<Termios>,
    buffer: Vec<u8>,
}

impl Output {
    /// Gives the command's streams, in place of these or else our own. A terminal `is_persons` if they
    /// are the one who reads it, and then nothing is kept from it.
    pub fn relay(
        streams: Option<&[OwnedFd; 3]>,
        is_persons: bool,
        check: &ExposureCheck,
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let own = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let [input, output, errors] = streams.map_or(own, |all| all.each_ref().map(AsFd::as_fd));
        let (mut relayed, mut made) = (Self::default(), Vec::<(_, OwnedFd)>::new());
        let mut replace = |stream: BorrowedFd<'_>, is_output: bool| {
            let stat = fstat(stream)?;
            let is_relayed = match kind(&stat) {
                FileType::CharacterDevice => !is_persons && isatty(stream),
                FileType::Directory => false,
                _ => is_output,
            };
            if !is_relayed {
                return stream.try_clone_to_owned();
            }
            // Two that lead to one place stay in order.
            let place = (stat.st_dev, stat.st_ino);
            if let Some((_, end)) = made.iter().find(|(other, _)| *other == place) {
                return end.try_clone();
            }
            let end = relayed.add(stream.try_clone_to_owned()?.into(), check.clone())?;
            made.push((place, end.try_clone()?));
            Ok(end)
        };
        let streams = [replace(input, false)?, replace(output, true)?, replace(errors, true)?];
        Ok((relayed, streams))
    }

    /// Returns the command's end.
    fn add(&mut self, to: File, check: ExposureCheck) -> io::Result<OwnedFd> {
        let modes = termios::tcgetattr(&to).ok();
        let (from, end) = match &modes {
            Some(modes) => {
                // The command's terminal echoes and edits. This one still sends the signals.
                let mut raw = modes.clone();
                raw.make_raw();
                raw.local_modes |= modes.local_modes & LocalModes::ISIG;
                termios::tcsetattr(&to, OptionalActions::Now, &raw)?;
                open_pty(modes)?
            }
            None => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        ioctl_fionbio(&from, true)?;
        let keyboard = modes.is_some().then(|| to.try_clone()).transpose()?;
        let awaited = File::from(from.try_clone()?);
        let stream = Stream { from: from.into(), to, check, modes, buffer: vec![0; 64 << 10] };
        stream.follow_size();
        let stream = Arc::new(Mutex::new(Some(stream)));
        self.0.push(Arc::clone(&stream));
        thread::Builder::new().spawn(move || relay(&stream, &awaited, keyboard)).map(|_| end)
    }

    /// Passes on what has been written so far. After a command `was_killed`, a reader that is stuck
    /// does not hold up its end.
    pub fn flush(&self, was_killed: bool) {
        let streams = self.0.clone();
        let flush =
            move || streams.iter().for_each(|stream| _ = (0..MOST_READS).all(|_| pass_on(stream)));
        if was_killed {
            let (done, flushed) = mpsc::channel();
            let _ = thread::Builder::new().spawn(move || {
                flush();
                done.send(())
            });
            let _ = flushed.recv_timeout(Duration::from_secs(1));
        } else {
            flush();
        }
    }
}

/// A sandbox of a whole session inherits none.
pub fn own_streams() -> io::Result<[OwnedFd; 3]> {
    let own = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    let [input, output, errors] = own.map(|stream| stream.try_clone_to_owned());
    Ok([input?, output?, errors?])
}

fn relay(stream: &Mutex<Option<Stream>>, mut from: &File, mut keyboard: Option<File>) {
    while lock(stream).is_some() {
        let files = [from].into_iter().chain(&keyboard);
        let mut awaited = Vec::from_iter(files.map(|file| PollFd::new(file, PollFlags::IN)));
        let _ = poll(&mut awaited, None);
        if awaited.get(1).is_some_and(|keys| !keys.revents().is_empty()) {
            let mut keys = [0; 4096];
            match keyboard.as_ref().and_then(|mut keyboard| keyboard.read(&mut keys).ok()) {
                Some(length @ 1..) => drop(from.write(keys.get(..length).unwrap_or_default())),
                _ => keyboard = None,
            }
        }
        pass_on(stream);
    }
}

/// False if there was nothing. A stream that fails is closed, so the command gets SIGPIPE.
fn pass_on(stream: &Mutex<Option<Stream>>) -> bool {
    let mut stream = lock(stream);
    let passed = stream.as_mut().map(Stream::pass_on);
    if matches!(&passed, Some(Err(e)) if e.kind() != io::ErrorKind::WouldBlock) {
        *stream = None;
    }
    matches!(passed, Some(Ok(())))
}

impl Stream {
    fn pass_on(&mut self) -> io::Result<()> {
        let length = self.from.read(&mut self.buffer)?;
        if length == 0 || !self.check.passes() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.follow_size();
        let mut rest = self.buffer.get(..length).unwrap_or_default();
        while !rest.is_empty() {
            match self.to.write(rest) {
                Ok(written) => rest = rest.get(written..).unwrap_or_default(),
                Err(e) if e.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None);
                }
                Err(e) if e.kind() == io::ErrorKind::Interrupted => {}
                Err(e) => return Err(e),
            }
        }
        Ok(())
    }

    fn follow_size(&self) {
        if self.modes.is_some()
            && let Ok(size) = termios::tcgetwinsize(&self.to)
        {
            let _ = termios::tcsetwinsize(&self.from, size);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(modes) = &self.modes {
            let _ = termios::tcsetattr(&self.to, OptionalActions::Now, modes);
        }
    }
}
