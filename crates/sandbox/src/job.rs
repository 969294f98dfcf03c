//! A command to run, and how it is started.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::unix::{
        ffi::OsStrExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use serde::{Deserialize, Serialize};
use skillrein_core::model::RawPath;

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
    /// process to search PATH, so the search is made here. `execvp` still has the last word.
    pub(super) fn spawn(
        &self,
        prepare: impl Fn(&mut Command) -> &mut Command,
    ) -> io::Result<Child> {
        let name = self.program();
        let path = self.environment.iter().rfind(|(variable, _)| variable.as_os_str() == "PATH");
        let found = path.filter(|_| !name.as_bytes().contains(&b'/')).and_then(|(_, path)| {
            std::env::split_paths(&**path)
                .map(|dir| self.cwd.join(dir).join(name))
                .find(|file| file.exists())
        });
        let quick =
            found.and_then(|file| prepare(self.command_for(file.as_ref()).arg0(name)).spawn().ok());
        quick.map_or_else(|| prepare(&mut self.to_command()).spawn(), Ok)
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
