//! Files that the digest leaves out and that could still be run. skillrein never serves them, but
//! another file system that is told `current` would.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{Context, Result},
    skill::{MAX_DEPTH, is_outside_digest, is_skill_md, open_file},
};

use crate::protocol::{SNAPSHOT_SUFFIX, VERSIONS};

const CODE: [&str; 21] = [
    "bash", "cjs", "class", "jar", "js", "lua", "mjs", "node", "php", "pl", "ps1", "pth", "py",
    "pyc", "pyo", "rb", "sh", "so", "ts", "wasm", "zsh",
];

pub fn first_runnable(skill: &Path) -> Result<Option<PathBuf>> {
    let root = File::open(skill).at("open", skill)?;
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        // What cannot be searched may hold anything.
        let entries = fs::read_dir(skill.join(&folder));
        let Some(entries) = entries.ok().filter(|_| folder.iter().count() <= MAX_DEPTH) else {
            return Ok(Some(folder));
        };
        for entry in entries {
            let entry = entry.at("list", skill.join(&folder))?;
            let path = folder.join(entry.file_name());
            // It may have been a lock file that has just gone.
            let Ok(meta) = entry.metadata() else { continue };
            if meta.is_dir() {
                folders.extend((!is_snapshot(&path)).then_some(path));
            } else if is_outside_digest(&path) && is_runnable(&root, &path, &meta) {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

/// The protocol keeps these from the agent until one is named as a target.
fn is_snapshot(path: &Path) -> bool {
    let name = path.strip_prefix(VERSIONS).ok().and_then(Path::to_str);
    name.is_some_and(|name| name.ends_with(SNAPSHOT_SUFFIX) || name == ".incoming")
}

fn is_runnable(root: &File, path: &Path, meta: &fs::Metadata) -> bool {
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
        !["refs", "logs"].iter().any(|it| path.starts_with(Path::new(".git").join(it)))
            && CODE.iter().any(|code| extension.eq_ignore_ascii_case(code));
    meta.is_symlink()
        || meta.is_file()
            && (meta.permissions().mode() & 0o111 != 0
                || is_named_as_code
                || path.file_name().is_some_and(is_skill_md)
                || starts_like_a_program())
}
