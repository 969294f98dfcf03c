//! A command to run, and how it is started.

use std::{
    ffi::{CString, OsStr, OsString},
    io,
    os::{
        fd::BorrowedFd,
        unix::{
            ffi::OsStrExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use skillrein_core::model::RawPath;

use crate::sys;

/// A command, with everything but its streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<RawPath>,
    pub environment: Vec<(RawPath, RawPath)>,
    pub cwd: RawPath,
}

impl Job {
    pub fn new(
        command: impl IntoIterator<Item = impl Into<OsString>>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        cwd: &Path,
    ) -> Self {
        let raw = |text: OsString| RawPath(PathBuf::from(text));
        Self {
            command: command.into_iter().map(|word| raw(word.into())).collect(),
            environment: environment.into_iter().map(|(k, v)| (raw(k), raw(v))).collect(),
            cwd: cwd.into(),
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.environment.iter().map(|(k, v)| (k.as_os_str().into(), v.as_os_str().into()))
    }

    pub(super) fn to_command(&self) -> Command {
        self.command_for(self.program())
    }

    /// Starts it after `prepare`. Given a bare name, the standard library would copy this whole
    /// process to search PATH, so the search is made here. `execvp` still has the last word. Give
    /// a `ruleset` only if `prepare` does no more than apply that, start a process group and set
    /// variables, and the working folder is ours.
    pub(super) fn spawn(
        &self,
        prepare: impl Fn(&mut Command) -> &mut Command,
        ruleset: Option<BorrowedFd<'_>>,
    ) -> io::Result<Pid> {
        let name = self.program();
        let path = self.environment.iter().rfind(|(variable, _)| variable.as_os_str() == "PATH");
        let found = path.filter(|_| !name.as_bytes().contains(&b'/')).and_then(|(_, path)| {
            std::env::split_paths(&**path)
                .map(|dir| self.cwd.join(dir).join(name))
                .find(|file| file.exists())
        });
        let spawn = |command: &mut Command| command.spawn().map(|child| Pid::from_child(&child));
        let quick = found.and_then(|file| {
            let mut command = self.command_for(file.as_ref());
            prepare(command.arg0(name));
            match ruleset {
                Some(ruleset) => self.spawn_under(ruleset, &command).ok(),
                None => spawn(&mut command).ok(),
            }
        });
        quick.map_or_else(|| spawn(prepare(&mut self.to_command())), Ok)
    }

    fn spawn_under(&self, ruleset: BorrowedFd<'_>, command: &Command) -> io::Result<Pid> {
        let text = |text: &OsStr| CString::new(text.as_bytes());
        let arguments = self.command.iter().map(|word| text(word.as_os_str()));
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some(text(&[name, value?].join("=".as_ref()))));
        let (arguments, variables): (Result<Vec<_>, _>, Result<Vec<_>, _>) =
            (arguments.collect(), variables.collect());
        sys::spawn_under(ruleset, &text(command.get_program())?, &arguments?, &variables?)
    }

    fn program(&self) -> &OsStr {
        self.command.first().map(|word| word.as_os_str()).unwrap_or_default()
    }

    fn command_for(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command.args(self.command.iter().skip(1).map(|word| word.as_os_str()));
        command.env_clear().envs(self.variables()).current_dir(&self.cwd);
        command
    }
}

/// A process's status as a shell reports it.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(1) as u8
}
