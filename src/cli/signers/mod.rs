//! Commands of publishers, and about them.

mod sign;
mod trust;

use skillrein_core::base::Result;

use super::{Exit, SUCCESS};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign a skill as its publisher, into its .skill-meta folder
    Sign(sign::Args),
    /// Manage the signers that you trust
    #[command(subcommand)]
    Trust(trust::Command),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Sign(args) => sign::run(args),
            Self::Trust(command) => command.run(),
        }?;
        Ok(SUCCESS)
    }
}
