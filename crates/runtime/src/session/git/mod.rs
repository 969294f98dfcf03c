//! Finding git's folders, and telling what a write to one amounts to.

mod bookkeeping;
mod config;
mod configured;
mod objects;
mod program;
mod references;
pub mod remotes;
mod worktrees;

use std::path::{Path, PathBuf};

pub use bookkeeping::{Bookkeeper, needless_shared_indexes};
pub use config::object_format;
pub use configured::Configured;
pub use objects::Objects;
pub use program::{for_each_field, git_in, run, scratch_repository};
pub use worktrees::{Worktrees, is_in_checkout};

use super::transaction::read_text;

/// The repository outside a workspace that is a linked worktree or a submodule. The workspace's
/// `.git` file is untrusted, so the repository must claim it back.
pub fn linked_dir(workspace: &Path) -> Option<PathBuf> {
    let pointer = workspace.join(".git");
    let own = follow(workspace, ".git", "gitdir:")?;
    let is_worktree = follow(&own, "gitdir", "") == Some(pointer);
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

/// The git folder of the working tree at `top`, and the one that it shares with other worktrees.
pub fn folders_of(top: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = follow(top, ".git", "gitdir:").or_else(|| top.join(".git").canonicalize().ok())?;
    let common = follow(&own, "commondir", "").unwrap_or_else(|| own.clone());
    Some((own, common))
}

/// The path that a file in `folder` has after `prefix`.
fn follow(folder: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    folder.join(read_text(&folder.join(file))?.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

/// The git folder that `path` lies in.
pub fn dir_of<'p>(path: &'p Path, linked: Option<&Path>) -> Option<&'p Path> {
    let is_named =
        |dir: &Path| dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
    path.ancestors().find(|dir| is_named(dir) || Some(*dir) == linked)
}

pub fn is_hook(path: &Path) -> bool {
    path.ancestors().any(|up| up.ends_with(".git/hooks"))
}
