//! Commands about the skills that are on this machine.

mod verify;

use std::path::PathBuf;

use super::{Exit, SUCCESS};
use crate::{
    base::{Result, text::say},
    skill::{SkillDir, Tree},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a skill folder's digest
    Digest { dir: PathBuf },
    /// Check that skills are approved and unchanged
    Verify(verify::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Digest { dir } => {
                say!("{}", Tree::read(&SkillDir::open(&dir)?.path)?.digest());
                Ok(SUCCESS)
            }
            Self::Verify(args) => verify::run(&args),
        }
    }
}
