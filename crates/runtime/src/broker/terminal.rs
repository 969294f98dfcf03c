//! The person's terminal, taken over for one question.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::AsFd,
    sync::MutexGuard,
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{self, Signal},
    termios::{
        self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios,
    },
};
use skillrein_core::base::text;

use super::{
    Dialog, PendingQuestion, Reply, Screen,
    person::{MISSED_NOTICE, QUIET},
};

const CTRL_C: u8 = 3;
const SLICE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// Ends any escape sequence that the command left unfinished, and undoes what it could have set
/// to hide or disguise the question: colours, character sets, line wrapping, scroll margins.
const RESET: &str = "\x18\x1b\\\x1b[0m\x0f\x1b(B\x1b[?7h\x1b[?25h\x1b7\x1b[r\x1b8\x1b[J";

/// Asks line by line, where nothing else is drawing.
pub struct Terminal;

impl Screen for Terminal {
    fn open(&self) -> io::Result<Box<dyn Dialog>> {
        Ok(Box::new(Tty::open()?))
    }
}

impl Dialog for Tty {
    fn converse(
        &mut self,
        question: &PendingQuestion,
        follows_missed: bool,
        is_over: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>> {
        if follows_missed && self.ask(&format!("{MISSED_NOTICE} "), is_over)?.is_none() {
            return Ok(None);
        }
        self.show(&question.lines())?;
        if !await_quiet(&self.file, is_over)? {
            return Ok(Some(Reply::default()));
        }
        loop {
            match self.ask(
                &format!("Allow? (refused in {} s) [y/N] ", question.seconds_left()),
                is_over,
            )? {
                Some(line) if line == "d" => {
                    self.show(&[question.diff(), question.lines()].concat())?
                }
                line => return Ok(line.map(|line| question.reply_to(&line))),
            }
        }
    }
}

/// Discards keys until there is a pause: they were meant for an earlier question or for the
/// command, since nobody has read this one yet. False if one of them was Ctrl-C.
pub fn await_quiet(tty: impl AsFd, is_over: &dyn Fn() -> bool) -> io::Result<bool> {
    let saved = termios::tcgetattr(&tty)?;
    let mut modes = saved.clone();
    // Half a line counts too, and no signal leaves the terminal like this.
    modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    termios::tcsetattr(&tty, OptionalActions::Flush, &modes)?;
    let discard = || {
        let (mut last, mut keys) = (Instant::now(), [0; 256]);
        while last.elapsed() < QUIET && !is_over() {
            match poll(&mut [PollFd::new(&tty, PollFlags::IN)], Some(&SLICE)) {
                Ok(0) | Err(Errno::INTR) => continue,
                ready => ready?,
            };
            if rustix::io::read(&tty, &mut keys)? == 0 || keys.contains(&CTRL_C) {
                return Ok(false);
            }
            last = Instant::now();
        }
        Ok(true)
    };
    let paused = discard();
    termios::tcsetattr(&tty, OptionalActions::Flush, &saved)?;
    if matches!(paused, Ok(false)) && saved.local_modes.contains(LocalModes::ISIG) {
        process::kill_current_process_group(Signal::INT)?;
    }
    paused
}

struct Tty {
    file: File,
    saved: Termios,
    _turn: MutexGuard<'static, ()>,
}

impl Tty {
    /// Fails unless we have a terminal and are in its foreground.
    fn open() -> io::Result<Self> {
        let file = match File::options().read(true).write(true).open("/dev/tty") {
            Ok(file) if termios::tcgetpgrp(&file)? == process::getpgrp() => file,
            Ok(_) => return Err(io::Error::other("skillrein is in the background")),
            // Some launchers give a program a terminal without making it the controlling one.
            Err(_) if io::stdin().is_terminal() && io::stderr().is_terminal() => {
                io::stdin().as_fd().try_clone_to_owned()?.into()
            }
            Err(cause) => return Err(cause),
        };
        let (_turn, saved) = (crate::terminal::take_turn(), termios::tcgetattr(&file)?);
        // The command may have left any mode. Ctrl-C ends the line, and so denies.
        let mut modes = saved.clone();
        modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE;
        modes.local_modes -= LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.input_modes -= InputModes::IGNCR;
        modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        modes.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        termios::tcsetattr(&file, OptionalActions::Drain, &modes)?;
        let mut tty = Self { file, saved, _turn };
        tty.file.write_all(RESET.as_bytes())?;
        Ok(tty)
    }

    fn show(&mut self, lines: &[String]) -> io::Result<()> {
        lines.iter().try_for_each(|line| writeln!(self.file, "{}", text::escape(line)))
    }

    /// Reads one line typed after the prompt appeared.
    fn ask(&mut self, prompt: &str, is_over: &dyn Fn() -> bool) -> io::Result<Option<String>> {
        termios::tcflush(&self.file, termios::QueueSelector::IFlush)?;
        write!(self.file, "{}", text::escape(prompt))?;
        while !is_over() {
            match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&SLICE)) {
                Ok(0) | Err(Errno::INTR) => {}
                Err(e) => return Err(e.into()),
                Ok(_) => {
                    let mut line = vec![0; 4096];
                    let length = self.file.read(&mut line)?;
                    line.truncate(length);
                    // Only Enter gives an answer: "y" and then Ctrl-C or Ctrl-D is not one.
                    if line.last() != Some(&b'\n') {
                        line.clear();
                        writeln!(self.file)?;
                    }
                    return Ok(Some(String::from_utf8_lossy(&line).trim().to_lowercase()));
                }
            }
        }
        writeln!(self.file).map(|()| None)
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        // Flushing keeps a half-typed answer from reaching the command or the shell.
        let _ = termios::tcsetattr(&self.file, OptionalActions::Flush, &self.saved);
    }
}
