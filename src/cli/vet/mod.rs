//! Commands that look into a skill before it is trusted.

mod approve;
mod diff;
mod evidence;
mod review;
mod sarif;
mod scan;
mod show;

pub(super) use review::{Review, ReviewArgs, Reviewed};

use super::Exit;
use crate::base::Result;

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
