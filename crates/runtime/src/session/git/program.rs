//! Running git on folders that a command may have written.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{MemfdFlags, memfd_create};
use skillrein_core::base::{Context, Error, Result};
use skillrein_sandbox::system_git;
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(5);

/// With none of the person's variables and settings, which could point it elsewhere.
pub fn git_in(folder: &Path) -> Command {
    let mut git = system_git();
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"GIT_")) {
        git.env_remove(name);
    }
    git.current_dir("/").env("GIT_DIR", folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    git
}

/// An empty git folder of our own in `parent`, with these lines under `[extensions]`.
pub fn scratch_repository(parent: &Path, extensions: &str) -> io::Result<TempDir> {
    let folder = tempfile::tempdir_in(parent)?;
    let at = |name: &str| folder.path().join(name);
    ["objects/info", "objects/pack", "refs"]
        .iter()
        .try_for_each(|name| fs::create_dir_all(at(name)))?;
    fs::write(at("HEAD"), "ref: refs/heads/none\n")?;
    let core = "[core]\nrepositoryformatversion=1\ncommitGraph=false";
    fs::write(at("config"), format!("{core}\n[extensions]\n{extensions}\n")).map(|()| folder)
}

pub fn run(git: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut start = || {
        // A pipe could fill up while git waits for its output to be read.
        let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
        file.write_all(input).and_then(|()| file.rewind())?;
        git.stdin(file).stderr(Stdio::piped()).output()
    };
    let output = start().doing("run git")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Error::runtime(format!("git failed: {}", complaint.lines().last().unwrap_or_default())))
}

/// What git prints, if it succeeds in time. A FIFO among its files would hold it for ever.
pub(super) fn ask(git: &mut Command) -> Option<Vec<u8>> {
    let mut output = File::from(memfd_create("output", MemfdFlags::CLOEXEC).ok()?);
    let (mut git, start) = (git.stdout(output.try_clone().ok()?).spawn().ok()?, Instant::now());
    while matches!(git.try_wait(), Ok(None)) && start.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_micros(250));
    }
    git.kill().and_then(|()| git.wait()).ok().filter(|status| status.success())?;
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes)).ok().map(|_| bytes)
}
