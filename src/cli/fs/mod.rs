//! Commands of the decision protocol: the provider and the mount.

use super::Exit;
use crate::base::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {}
    }
}
