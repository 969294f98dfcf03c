//! A scratch machine for one test: a home folder, a workspace, and the real binary.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod fixture;
pub mod kernel;
pub mod mcp;
pub mod server;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub const BIN: &str = env!("CARGO_BIN_EXE_skillrein");

/// `scripts/test` copies the binary to where an ordinary user can reach it.
pub fn bin() -> PathBuf {
    std::env::var_os("TEST_BINARY").map_or(BIN.into(), PathBuf::from)
}

/// `scripts/test` copies the toolchain to where an ordinary user can reach it.
pub fn rust_toolchain() -> PathBuf {
    let beside_cargo = || PathBuf::from(env!("CARGO")).ancestors().nth(2).unwrap().to_owned();
    std::env::var_os("TEST_RUST_TOOLCHAIN").map_or_else(beside_cargo, PathBuf::from)
}

pub struct World {
    _dir: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    pub ws: PathBuf,
}

impl World {
    pub fn new() -> Self {
        Self::with_workspace("project")
    }

    pub fn with_workspace(name: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("skillrein-test-").tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let (home, ws) = (root.join("home"), root.join(name));
        fs::create_dir_all(&home).unwrap();
        fs::create_dir_all(&ws).unwrap();
        Self { _dir: dir, root, home, ws }
    }

    pub fn config(&self) -> PathBuf {
        self.home.join(".config/skillrein")
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/skillrein")
    }

    /// Any program, in the workspace, with this world's environment and no terminal.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("setsid");
        command.arg("--wait").arg(program).current_dir(&self.ws).stdin(Stdio::null());
        command.env_clear().env("HOME", &self.home).env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(bin());
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }

    /// Runs a script outside skillrein; it must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Run::of(self.program("sh").args(["-ec", script])).ok().stdout
    }

    /// Writes a file, relative to the workspace unless the path is absolute.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.ws.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.ws.join(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.ws.join(path).symlink_metadata().is_ok()
    }

    /// Makes a skill beside the workspace, and returns its folder.
    pub fn skill(&self, name: &str, files: &[(&str, &str)]) -> String {
        let dir = self.root.join("skills").join(name);
        self.write(dir.join("SKILL.md"), format!("---\nname: {name}\ndescription: A test.\n---\n"));
        for (path, content) in files {
            self.write(dir.join(path), content);
        }
        dir.to_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn approve(&self, dir: &str, caps: &[&str]) {
        let caps = caps.iter().flat_map(|cap| ["--cap", cap]);
        Run::of(self.command(&["approve", dir, "--yes"]).args(caps)).ok();
    }

    /// Makes an OpenSSH key, and returns the private half's path.
    pub fn keygen(&self, name: &str) -> String {
        let path = self.root.join(name).to_str().unwrap().to_owned();
        let args = ["-q", "-t", "ed25519", "-N", "", "-C", name, "-f", &path];
        Run::of(self.program("ssh-keygen").args(args)).ok();
        path
    }

    /// The records of a log, as `audit show --json` gives them.
    pub fn records(&self, session: &[&str]) -> Vec<serde_json::Value> {
        let shown = self.run(&[&["audit", "show", "--json"], session].concat()).ok();
        shown.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn of_type(&self, kind: &str) -> Vec<serde_json::Value> {
        self.records(&[]).into_iter().filter(|record| record["type"] == kind).collect()
    }

    #[track_caller]
    pub fn audit_passes(&self) {
        self.run(&["audit", "verify"]).ok();
        self.run(&["audit", "check"]).ok();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Tests leave folders that their owner cannot enter.
        let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert_ne!(self.status, 0, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(text), "`{text}` is not in:\n{all}");
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(!all.contains(text), "`{text}` is in:\n{all}");
        self
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Every path under `root` with its type, mode and bytes.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    fn walk(root: &Path, dir: &Path, found: &mut BTreeMap<PathBuf, String>) {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let meta = path.symlink_metadata().unwrap();
            let content = if meta.is_symlink() {
                format!("{:?}", fs::read_link(&path).unwrap())
            } else if meta.is_file() || meta.is_dir() {
                let locked =
                    meta.mode() & 0o500 != 0o500 && (meta.is_dir() || meta.mode() & 0o400 == 0);
                if locked {
                    fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
                }
                let content = if meta.is_dir() {
                    walk(root, &path, found);
                    String::new()
                } else {
                    fs::read(&path).unwrap().escape_ascii().to_string()
                };
                if locked {
                    fs::set_permissions(&path, meta.permissions()).unwrap();
                }
                content
            } else {
                String::new()
            };
            let relative = path.strip_prefix(root).unwrap().to_owned();
            found.insert(relative, format!("{:o} {content}", meta.mode()));
        }
    }
    let mut found = BTreeMap::new();
    walk(root, root, &mut found);
    found
}

/// Polls for something that another process will do. The limit only ends a failing test.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "never saw: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
