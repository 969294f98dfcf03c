//! The program that is mounted as a session's hook, shell, git and docker. It runs for every tool call,
//! and loading all of skillrein would take longer than the call, so `build.rs` compiles `client`,
//! `protocol` and `sys` by themselves. They can use only the standard library.

mod client;
mod protocol;
mod sys;

use std::{
    env,
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

pub use client::main;
pub use protocol::{
    Answer, BLOCK, Call, DOCKER, GIT_SOCKET, KIT, Role, SOCKET, SOCKET_TOOLS, descriptor_in,
};
use rustix::fs::{StatVfsMountFlags, statvfs};
use skillrein_core::base::{Context, Result};

use crate::Environment;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stand-in"));

/// The files to mount it over: every program of this `name` that a command is likely to find.
pub fn places(name: &str, environment: &Environment, workspace: &Path) -> Vec<PathBuf> {
    let folders =
        environment.paths("PATH").chain(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
    let mut found = Vec::from_iter(folders.filter_map(|dir| dir.join(name).canonicalize().ok()));
    found.retain(|it| it.is_file() && it.ends_with(name) && !it.starts_with(workspace));
    found.sort();
    found.dedup();
    found
}

/// Gives the program's path. Where nothing in `folder` may run, skillrein itself plays the part.
pub fn install(folder: &Path) -> Result<PathBuf> {
    if statvfs(folder).at("read", folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return env::current_exe().doing("find skillrein's own program");
    }
    let path = folder.join("stand-in");
    let file = File::options().write(true).create_new(true).mode(0o755).open(&path);
    file.and_then(|mut file| file.write_all(PROGRAM)).at("write", &path).map(|()| path)
}
