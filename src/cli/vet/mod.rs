//! Commands that look into a skill before it is trusted.

mod approve;
mod diff;
mod review;
mod sarif;
mod scan;
mod show;

use std::path::Path;

pub(super) use review::{Review, ReviewArgs, Reviewed};

use skillrein_core::{
    base::{Result, files},
    skill::is_skill_md,
};

use super::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what skills do, and what a reviewer should look at
    Scan(scan::Args),
    /// Review skills, then approve their exact bytes under your own key
    Approve(approve::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Scan(args) => scan::run(&args),
            Self::Approve(args) => approve::run(&args),
        }
    }
}

/// Editors, pre-commit hooks and tab completion name a skill's SKILL.md, and not its folder.
fn folder_of(path: &Path) -> &Path {
    let is_main = path.file_name().is_some_and(is_skill_md) && !path.is_dir();
    if is_main { files::parent(path) } else { path }
}
