//! Finding git's folders, and telling what a write to one amounts to.

mod bookkeeping;
mod config;

use std::path::{Path, PathBuf};

pub use bookkeeping::Bookkeeper;
pub use config::configured_paths;

use super::transaction::read_text;

/// The repository outside a workspace that is a linked worktree or a submodule. The workspace's
/// `.git` file is untrusted, so the repository must claim it back.
pub fn linked_dir(workspace: &Path) -> Option<PathBuf> {
    let pointer = workspace.join(".git");
    let follow = |base: &Path, file: &Path, prefix| {
        base.join(read_text(file)?.strip_prefix(prefix)?.trim()).canonicalize().ok()
    };
    let own = follow(workspace, &pointer, "gitdir:")?;
    let is_worktree = follow(&own, &own.join("gitdir"), "") == Some(pointer);
    let is_submodule =
        workspace.ancestors().skip(1).any(|up| own.starts_with(up.join(".git/modules")));
    let common = if is_worktree {
        own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?
    } else {
        &own
    };
    ((is_worktree || is_submodule)
        && !own.starts_with(workspace)
        && common.join("objects").is_dir())
    .then(|| common.to_owned())
}

/// The git folder that `path` lies in.
pub fn dir_of<'p>(path: &'p Path, linked: Option<&Path>) -> Option<&'p Path> {
    let is_named =
        |dir: &Path| dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
    path.ancestors().find(|dir| is_named(dir) || Some(*dir) == linked)
}

pub fn is_hook(path: &Path) -> bool {
    path.ancestors().any(|up| up.ends_with(".git/hooks") || up.ends_with(".git/config"))
}
