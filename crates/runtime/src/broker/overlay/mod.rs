//! A harness on a terminal of its own, relayed to the person's, so that a question can be drawn
//! over it and nothing that it runs can read or type the answer.
//!
//! The screen is emulated only so that it can be painted again after a question: a harness does not
//! repaint on request.

mod keys;
mod page;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    num::NonZero,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Signal},
    pty,
    termios::{self, OptionalActions, Termios, Winsize},
};
use skillrein_core::base::sync::lock;

use self::{
    keys::{Key, Keys},
    page::Page,
};
use super::{Dialog, PendingQuestion, Reply, Screen, person::QUIET};
use crate::terminal::PTY_FLAGS;

/// How long a question waits for a pause in typing, and how long it shows before it takes keys.
const MAX_WAIT_FOR_QUIET: Duration = Duration::from_secs(3);
const REACTION: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub struct Overlay(Arc<Shared>);

struct Shared {
    tty: File,
    master: File,
    saved: Termios,
    /// What the person's terminal shows. Whoever holds it may write there.
    screen: Mutex<vt100::Parser>,
    typing: Mutex<Typing>,
    is_relaying: AtomicBool,
}

struct Typing {
    last: Instant,
    /// Where keys go while a question is up.
    question: Option<Sender<Vec<u8>>>,
}

fn is_readable(file: &File, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap_or_default();
    poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout)).is_ok_and(|ready| ready > 0)
}

/// An error at the end of the file.
fn read_some<'a>(mut file: &File, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = file.read(buffer)?;
    buffer.get(..length).filter(|_| length > 0).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

impl Overlay {
    /// `None` unless our output is a terminal that we are in the foreground of.
    pub fn new() -> Option<Self> {
        let own = || io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let tty = match File::options().read(true).write(true).open("/dev/tty") {
            Ok(tty) => Some(tty).filter(|tty| termios::tcgetpgrp(tty) == Ok(process::getpgrp())),
            // Some launchers give a program a terminal without making it the controlling one.
            Err(_) => own().ok(),
        };
        let tty = tty.filter(|_| io::stdout().is_terminal())?;
        let master = pty::openpt(PTY_FLAGS).ok()?;
        Some(Self(Arc::new(Shared {
            saved: termios::tcgetattr(&tty).ok()?,
            tty,
            master: master.into(),
            screen: Mutex::new(vt100::Parser::default()),
            typing: Mutex::new(Typing { last: Instant::now(), question: None }),
            is_relaying: AtomicBool::new(false),
        })))
    }

    /// Starts relaying, and gives the harness's streams: the new terminal for each of ours that is one.
    pub fn start(&self) -> io::Result<[OwnedFd; 3]> {
        let shared = &self.0;
        pty::unlockpt(&shared.master)?;
        let slave = pty::ioctl_tiocgptpeer(&shared.master, PTY_FLAGS)?;
        termios::tcsetattr(&slave, OptionalActions::Now, &shared.saved)?;
        let stream = |ours: &dyn AsFd| match termios::isatty(ours.as_fd()) {
            true => slave.try_clone(),
            false => ours.as_fd().try_clone_to_owned(),
        };
        let streams = [stream(&io::stdin())?, stream(&io::stdout())?, stream(&io::stderr())?];
        shared.is_relaying.store(true, Ordering::Relaxed);
        shared.make_raw()?;
        let (output, input) = (Arc::clone(shared), Arc::clone(shared));
        thread::Builder::new()
            .spawn(move || while output.relay_output(Duration::from_secs(3600)).is_ok() {})?;
        thread::Builder::new().spawn(move || input.relay_input())?;
        let (resized, mut signals) =
            (Arc::clone(shared), signal_hook::iterator::Signals::new([libc::SIGWINCH])?);
        thread::Builder::new().spawn(move || {
            signals.forever().for_each(|_| resized.resize(&mut lock(&resized.screen)))
        })?;
        Ok(streams)
    }

    /// Stops this process, with the terminal as the shell left it.
    pub fn suspend(&self) {
        self.restore_terminal();
        let _ = process::kill_process(process::getpid(), Signal::STOP);
        let _ = self.0.make_raw();
    }

    pub fn close(&self) {
        if self.0.is_relaying.swap(false, Ordering::Relaxed) {
            self.restore_terminal();
            // A harness that was killed has not put the terminal right.
            let screen = lock(&self.0.screen);
            if screen.screen().alternate_screen() || screen.screen().hide_cursor() {
                let leave = if screen.screen().alternate_screen() { "\x1b[?1049l" } else { "" };
                let plain = vt100::Parser::default().screen().input_mode_diff(screen.screen());
                let _ = write!(&self.0.tty, "{leave}{plain}\x1b[<u\x1b[?1004l\x1b[0m\x1b[?25h");
            }
        }
    }

    fn restore_terminal(&self) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(1)
            && matches!(self.0.relay_output(Duration::from_millis(10)), Ok(true))
        {}
        let _held = lock(&self.0.screen);
        let _ = termios::tcsetattr(&self.0.tty, OptionalActions::Drain, &self.0.saved);
    }

    fn read_answer(
        &self,
        question: &PendingQuestion,
        follows_missed: bool,
        typed: &mpsc::Receiver<Vec<u8>>,
        is_over: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>> {
        let (shared, mut page, mut keys) =
            (&*self.0, Page::new(question, follows_missed), Keys::default());
        let mut armed_at = (lock(&shared.typing).last + QUIET).max(Instant::now() + REACTION);
        let (mut line, mut drawn) = (String::new(), String::new());
        while !is_over() {
            let size = shared.size();
            let shown = (Instant::now() >= armed_at).then_some(&line);
            let now = page.draw(size.ws_row.into(), size.ws_col.into(), shown);
            if now != drawn {
                (&shared.tty).write_all(now.as_bytes())?;
                drawn = now;
            }
            let bytes = typed.recv_timeout(TICK).unwrap_or_default();
            for key in keys.read(&bytes) {
                let is_start = |text: &str| {
                    let keys = question.choices.iter().chain(&question.refusal).map(|it| &*it.key);
                    keys.chain(["yes", "no", "d"]).any(|key| key.starts_with(text))
                };
                match key {
                    Key::Report(bytes) => (&shared.master).write_all(&bytes)?,
                    Key::Scroll(lines) => page.scroll(lines),
                    Key::Page(pages) => page.scroll(pages * (size.ws_row / 2) as isize),
                    Key::Ignored => {}
                    _ if Instant::now() < armed_at => armed_at = Instant::now() + QUIET,
                    Key::Enter | Key::Cancel if page.is_held_back => {
                        (page.is_held_back, armed_at) = (false, Instant::now() + QUIET);
                    }
                    _ if page.is_held_back => {}
                    Key::Cancel => return Ok(Some(question.reply_to("n"))),
                    Key::Erase => drop(line.pop()),
                    Key::Enter if line == "d" => {
                        line.clear();
                        page.scroll((size.ws_row / 2) as isize);
                    }
                    Key::Enter
                        if let reply = question.reply_to(&line)
                            && (line.starts_with('n')
                                || reply.choice.is_some()
                                || reply.is_lasting) =>
                    {
                        return Ok(Some(reply));
                    }
                    Key::Char(c) if is_start(&format!("{line}{c}")) => line.push(c),
                    _ => (line, armed_at) = (String::new(), Instant::now() + QUIET),
                }
            }
        }
        Ok(None)
    }
}

impl Shared {
    fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.saved.clone();
        raw.make_raw();
        termios::tcsetattr(&self.tty, OptionalActions::Drain, &raw)?;
        self.resize(&mut lock(&self.screen));
        Ok(())
    }

    fn size(&self) -> Winsize {
        let size =
            termios::tcgetwinsize(&self.tty).ok().filter(|size| size.ws_row > 1 && size.ws_col > 1);
        size.unwrap_or(Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
    }

    fn resize(&self, screen: &mut vt100::Parser) {
        let size = self.size();
        if let Some((rows, columns)) = NonZero::new(size.ws_row).zip(NonZero::new(size.ws_col)) {
            screen.set_size(rows, columns);
        }
        let _ = termios::tcsetwinsize(&self.master, size);
    }

    /// One burst, whole, so that a question does not begin in the middle of an escape sequence.
    fn relay_output(&self, within: Duration) -> io::Result<bool> {
        if !is_readable(&self.master, within) {
            return Ok(false);
        }
        let (mut screen, mut buffer, start) = (lock(&self.screen), [0; 1 << 14], Instant::now());
        while start.elapsed() < QUIET && is_readable(&self.master, Duration::from_millis(1)) {
            let bytes = read_some(&self.master, &mut buffer)?;
            (&self.tty).write_all(bytes)?;
            screen.process(bytes);
        }
        drop(screen);
        // The lock is not fair, and a question may be waiting for it.
        thread::yield_now();
        Ok(true)
    }

    fn relay_input(&self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        while self.is_relaying.load(Ordering::Relaxed) {
            if !is_readable(&self.tty, Duration::from_secs(1))
                || !self.is_relaying.load(Ordering::Relaxed)
            {
                continue;
            }
            let bytes = read_some(&self.tty, &mut buffer)?;
            let mut typing = lock(&self.typing);
            if typing.question.as_ref().is_none_or(|keys| keys.send(bytes.to_vec()).is_err()) {
                if Keys::default().read(bytes).iter().any(Key::is_typed) {
                    typing.last = Instant::now();
                }
                drop(typing);
                (&self.master).write_all(bytes)?;
            }
        }
        Ok(())
    }
}

impl Screen for Overlay {
    fn open(&self) -> io::Result<Box<dyn Dialog>> {
        match self.0.is_relaying.load(Ordering::Relaxed) {
            true => Ok(Box::new(self.clone())),
            false => super::Terminal.open(),
        }
    }
}

impl Dialog for Overlay {
    fn converse(
        &mut self,
        question: &PendingQuestion,
        follows_missed: bool,
        is_over: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>> {
        let (shared, asked) = (&*self.0, Instant::now());
        while lock(&shared.typing).last.elapsed() < QUIET && asked.elapsed() < MAX_WAIT_FOR_QUIET {
            thread::sleep(TICK);
        }
        // While this is held, the harness's output waits.
        let screen = lock(&shared.screen);
        let ((keys, typed), screen, mut tty) = (mpsc::channel(), screen.screen(), &shared.tty);
        lock(&shared.typing).question = Some(keys);
        // A harness that is on the alternate screen is corrupted by entering it again.
        let (enter, leave) = match screen.alternate_screen() {
            true => ("", screen.contents_formatted()),
            false => {
                let cursor = if screen.hide_cursor() { "\x1b[?25l" } else { "" };
                ("\x1b[?1049h", format!("\x1b[?1049l{cursor}{}", screen.attributes_formatted()))
            }
        };
        // End any unfinished sequence or update, and ask for plain keys.
        write!(tty, "\x18\x1b[?2026l{enter}\x1b[>0u\x1b[0m\x0f\x1b(B\x1b[?25h\x1b[2J\x07")?;
        let reply = self.read_answer(question, follows_missed, &typed, is_over);
        lock(&shared.typing).question = None;
        write!(tty, "\x1b[<u\x1b[2J{leave}").and(reply)
    }
}
