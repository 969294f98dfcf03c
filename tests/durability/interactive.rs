//! Commands that a test drives one step at a time: each is a shell that reads its input.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Stdio},
};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::World;

/// In a harness's place. For each name that it reads, it runs a shell on that name's two FIFOs.
const HARNESS: &str = r#"#!/bin/bash
[ "$1" = --version ] && exec echo 1.19.5
echo ready
while read -r name; do
    (/tmp/.skillrein/shell -c sh; echo "ended $?") <"$name.in" >"$name.out" 2>&1 &
done
"#;

pub struct Shell {
    input: Option<Box<dyn Write + Send>>,
    output: BufReader<Box<dyn Read + Send>>,
    /// Under `exec`.
    pub supervisor: Option<Child>,
    /// All that it and skillrein have printed.
    pub transcript: String,
}

/// A whole session.
pub struct Session {
    pub supervisor: Child,
    fifos: PathBuf,
    /// The file that gets the supervisor's own messages.
    pub messages: PathBuf,
    started: usize,
}

impl World {
    pub fn session(&self) -> Session {
        let program = self.root.join("bin/opencode");
        if !program.exists() {
            // By a child, since a descriptor of ours could be inherited and keep the file busy.
            let text = self.write(self.root.join("harness"), HARNESS);
            fs::set_permissions(&text, fs::Permissions::from_mode(0o755)).unwrap();
            self.sh(&format!(
                "mkdir {0}/bin; cp {0}/harness {0}/bin/opencode",
                self.root.display()
            ));
        }
        let fifos = tempfile::tempdir_in(&self.root).unwrap().keep();
        let messages = fifos.join("messages");
        let mut command = self.command(&["run", "--", program.to_str().unwrap()]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&messages).unwrap());
        let (mut supervisor, mut ready) = (command.spawn().unwrap(), String::new());
        BufReader::new(supervisor.stdout.as_mut().unwrap()).read_line(&mut ready).unwrap();
        assert_eq!(ready, "ready\n", "{}", fs::read_to_string(&messages).unwrap());
        Session { supervisor, fifos, messages, started: 0 }
    }

    /// A session of one command.
    pub fn exec_shell(&self) -> Shell {
        let (output, written) = io::pipe().unwrap();
        let mut command = self.command(&["exec", "--", "sh"]);
        command.stdin(Stdio::piped()).stdout(written.try_clone().unwrap()).stderr(written);
        let mut child = command.spawn().unwrap();
        drop(command);
        Shell::new(Box::new(child.stdin.take().unwrap()), Box::new(output), Some(child))
    }
}

impl Session {
    pub fn shell(&mut self) -> Shell {
        self.started += 1;
        let name = self.fifos.join(self.started.to_string());
        let [input, output] = ["in", "out"].map(|end| name.with_extension(end));
        for fifo in [&input, &output] {
            mknodat(CWD, fifo, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
        }
        writeln!(self.supervisor.stdin.as_mut().unwrap(), "{}", name.display()).unwrap();
        let input = File::options().write(true).open(input).unwrap();
        Shell::new(Box::new(input), Box::new(File::open(output).unwrap()), None)
    }

    /// Returns what it said.
    pub fn close(mut self) -> String {
        drop(self.supervisor.stdin.take());
        self.supervisor.wait().unwrap();
        fs::read_to_string(self.messages).unwrap()
    }
}

impl Shell {
    fn new(
        input: Box<dyn Write + Send>,
        output: Box<dyn Read + Send>,
        supervisor: Option<Child>,
    ) -> Self {
        let mut shell = Self {
            input: Some(input),
            output: BufReader::new(output),
            supervisor,
            transcript: String::new(),
        };
        assert!(shell.try_step(":").is_some(), "{}", shell.transcript);
        shell
    }

    /// Whether the script succeeded, and what it printed. `None` if the shell has been ended.
    pub fn try_step(&mut self, script: &str) -> Option<(bool, String)> {
        let line = format!("{{ {script}\n}} </dev/null; echo \"step $?\"\n");
        self.input.as_mut()?.write_all(line.as_bytes()).ok()?;
        let mut printed = String::new();
        loop {
            let mut line = String::new();
            self.output.read_line(&mut line).ok().filter(|read| *read > 0)?;
            self.transcript += &line;
            match line.strip_prefix("step ") {
                Some(status) => return Some((status == "0\n", printed)),
                None if line.starts_with("ended ") => return None,
                None => printed += &line,
            }
        }
    }

    #[track_caller]
    pub fn step(&mut self, script: &str) -> String {
        match self.try_step(script) {
            Some((true, printed)) => printed,
            _ => panic!("`{script}` failed:\n{}", self.transcript),
        }
    }

    /// Lets the command end, without waiting for its commit.
    pub fn hang_up(&mut self) {
        self.input = None;
    }

    /// Its status, unless skillrein was killed.
    pub fn finish(&mut self) -> Option<i32> {
        self.hang_up();
        let ended =
            |text: &str| text.lines().find_map(|line| line.strip_prefix("ended ")?.parse().ok());
        while ended(&self.transcript).is_none()
            && self.output.read_line(&mut self.transcript).unwrap() > 0
        {}
        match &mut self.supervisor {
            Some(child) => child.wait().unwrap().code(),
            None => ended(&self.transcript),
        }
    }
}
