//! Commands of the ACS Guardian.

mod client;

pub(super) use client::ClientArgs;

use super::Exit;
use crate::base::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {}
    }
}
