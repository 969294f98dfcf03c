//! A throwaway workspace and state, in which `doctor` and `demo` run this very binary.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use skillrein_core::base::{Context, Result, files};

pub struct Trial {
    root: PathBuf,
    state: PathBuf,
    pub workspace: PathBuf,
}

pub struct Ran {
    pub status: Option<i32>,
    /// Standard output and standard error, in the order written.
    pub output: String,
}

impl Trial {
    /// skillrein's state goes under `state_in`, since its file system decides whether staging works.
    pub fn new(state_in: &Path) -> Result<Self> {
        let temporary = |parent: &Path| {
            let dir = tempfile::Builder::new().prefix("skillrein-").tempdir_in(parent);
            dir.and_then(|dir| dir.keep().canonicalize()).at("create a folder in", parent)
        };
        let state = temporary(state_in)?;
        let root = temporary(&env::temp_dir())?;
        let trial = Self { workspace: root.join("project"), root, state };
        files::private_dir(&trial.workspace).map(|()| trial)
    }

    /// `path` is relative to the workspace.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.workspace.join(path);
        fs::create_dir_all(files::parent(&path))
            .and_then(|()| fs::write(&path, text))
            .at("write", &path)
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Ran> {
        let run = || {
            let (reader, writer) = std::io::pipe()?;
            let mut child = Command::new(env::current_exe()?)
                .args(arguments)
                .current_dir(&self.workspace)
                .env("SKILLREIN_HOME", &self.state)
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?;
            let output = std::io::read_to_string(reader)?;
            child.wait().map(|status| Ran { status: status.code(), output })
        };
        run().doing("run skillrein")
    }

    /// The latest session's first record of this type.
    pub fn record(&self, kind: &str) -> Result<Option<serde_json::Value>> {
        let log = self.run(&["audit", "show", "--json"])?.output;
        let mut records =
            log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        Ok(records.find(|record| record.get("type").is_some_and(|found| found == kind)))
    }

    /// Why a command cannot be confined here, if it cannot.
    pub fn sandbox_fault(&self) -> Result<Option<String>> {
        let ran = self.run(&["exec", "--broker", "deny-all", "--", "sh", "-c", ":"])?;
        if ran.status == Some(0) {
            return Ok(None);
        }
        let logged = self.record("sandbox.unavailable")?;
        let cause = logged.as_ref().and_then(|record| record.get("message")?.as_str());
        Ok(Some(cause.unwrap_or(ran.output.trim()).to_owned()))
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        [&self.root, &self.state].into_iter().for_each(|dir| drop(files::remove_tree(dir)));
    }
}
