//! Running git on folders that a command may have written.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{ChildStdout, Command, Stdio},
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
    let mut output = Vec::new();
    run_with(git, input, |mut from| from.read_to_end(&mut output).map(drop)).map(|()| output)
}

/// For output of any length, in which each field ends with a NUL.
pub fn for_each_field(git: &mut Command, input: &[u8], mut take: impl FnMut(&[u8])) -> Result<()> {
    run_with(git, input, |from| {
        BufReader::new(from).split(0).try_for_each(|field| field.map(|field| take(&field)))
    })
}

fn run_with(
    git: &mut Command,
    input: &[u8],
    read: impl FnOnce(ChildStdout) -> io::Result<()>,
) -> Result<()> {
    let finish = || {
        // A pipe could fill up while git waits for its output to be read.
        let in_memory = || memfd_create("git", MemfdFlags::CLOEXEC).map(File::from);
        let (mut given, mut errors, mut complaint) = (in_memory()?, in_memory()?, Vec::new());
        given.write_all(input).and_then(|()| given.rewind())?;
        let mut git =
            git.stdin(given).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
        let status = git.stdout.take().map_or(Ok(()), read).and(git.wait())?;
        errors
            .rewind()
            .and_then(|()| errors.read_to_end(&mut complaint))
            .map(|_| (status, complaint))
    };
    let (status, complaint) = finish().doing("run git")?;
    if status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&complaint);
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
