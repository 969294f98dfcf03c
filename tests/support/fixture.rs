//! What each release stored, as `scripts/make-fixture` packed it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Run, World, bin};

/// Where every fixture was made. Its signed logs name their workspaces, so it is opened there.
pub const PLACE: &str = "/var/local";

pub fn archives() -> Vec<PathBuf> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let all = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    assert!(!all.is_empty());
    all
}

impl World {
    /// Its files are as new, so nothing in it is old enough to be pruned.
    pub fn unpack(&self, archive: &Path) {
        let flags = ["--extract", "--touch", "--same-permissions", "--no-same-owner", "--file"];
        Run::of(self.program("tar").args(flags).arg(archive).arg("-C").arg(&self.root)).ok();
    }

    /// The binary, in a `folder` of this world, which it sees at `PLACE`.
    pub fn in_place(&self, folder: &str, args: &[&str]) -> Command {
        let script = format!("mount --bind \"$0\" {PLACE} && cd {PLACE}/{folder} && exec \"$@\"");
        let mut command = self.program("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(&self.root);
        command.arg(bin()).args(args).env("HOME", format!("{PLACE}/home"));
        command
    }
}
