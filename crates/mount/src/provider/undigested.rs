//! Files that the digest leaves out and that could still be run. skillrein never serves them, but
//! another file system that is told `current` would.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{
        Context, Result,
        walk::{Entry, Walk},
    },
    skill::{MAX_DEPTH, is_outside_digest, is_skill_md, open_file},
};

use crate::protocol::{SNAPSHOT_SUFFIX, VERSIONS};

const CODE: [&str; 21] = [
    "bash", "cjs", "class", "jar", "js", "lua", "mjs", "node", "php", "pl", "ps1", "pth", "py",
    "pyc", "pyo", "rb", "sh", "so", "ts", "wasm", "zsh",
];

pub fn first_runnable(skill: &Path) -> Result<Option<PathBuf>> {
    let root = File::open(skill).at("open", skill)?;
    let mut walk = Walk::new(skill);
    while let Some(entry) = walk.next() {
        // What cannot be searched may hold anything.
        let entry = match entry {
            Ok(entry) => entry,
            Err(unlisted) => return Ok(Some(unlisted.path)),
        };
        if entry.kind.is_dir() {
            if is_snapshot(&entry.path) {
                walk.skip_contents();
            } else if entry.depth > MAX_DEPTH {
                return Ok(Some(entry.path));
            }
        } else if is_outside_digest(&entry.path) && is_runnable(&root, &entry) {
            return Ok(Some(entry.path));
        }
    }
    Ok(None)
}

/// The protocol keeps these from the agent until one is named as a target.
fn is_snapshot(path: &Path) -> bool {
    let name = path.strip_prefix(VERSIONS).ok().and_then(Path::to_str);
    name.is_some_and(|name| name.ends_with(SNAPSHOT_SUFFIX) || name == ".incoming")
}

fn is_runnable(root: &File, entry: &Entry) -> bool {
    // It may have been a lock file that has just gone.
    let Ok(stat) = entry.stat() else { return false };
    let path = &entry.path;
    let extension = path.extension().unwrap_or_default();
    if path.starts_with(".git/hooks") && extension == "sample" {
        return false;
    }
    let starts_like_a_program = || {
        let mut start = Vec::new();
        let read = open_file(root, path).and_then(|file| file.take(4).read_to_end(&mut start));
        read.is_err() || start.starts_with(b"#!") || start == b"\x7fELF"
    };
    // A branch may be called `next.js`.
    let is_named_as_code =
        !["refs", "logs"].iter().any(|dir| path.starts_with(Path::new(".git").join(dir)))
            && CODE.iter().any(|code| extension.eq_ignore_ascii_case(code));
    entry.kind.is_symlink()
        || entry.kind.is_file()
            && (stat.st_mode & 0o111 != 0
                || is_named_as_code
                || is_skill_md(entry.name())
                || starts_like_a_program())
}
