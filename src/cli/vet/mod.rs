//! Commands that look into a skill before it is trusted.

mod approve;
mod review;
mod show;

pub(super) use review::{Review, ReviewArgs, Reviewed};

use super::Exit;
use crate::base::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Review skills, then approve their exact bytes under your own key
    Approve(approve::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Approve(args) => approve::run(&args),
        }
    }
}
