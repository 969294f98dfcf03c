//! Commands that look into a skill before it is trusted.

pub mod approve;
mod diff;
mod keys;
mod review;
mod sarif;
pub mod scan;
mod show;

use std::path::Path;

pub(super) use review::{Review, ReviewArgs};

use skillrein_core::{base::files, skill::is_skill_md};

/// Editors, pre-commit hooks and tab completion name a skill's SKILL.md, and not its folder.
fn folder_of(path: &Path) -> &Path {
    let is_main = path.file_name().is_some_and(is_skill_md) && !path.is_dir();
    if is_main { files::parent(path) } else { path }
}
