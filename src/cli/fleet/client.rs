//! The flags that put a session under a Guardian.

use crate::{base::Result, gate::Overseer};

#[derive(clap::Args)]
pub struct ClientArgs {}

impl ClientArgs {
    pub fn overseer(self) -> Result<Option<Box<dyn Overseer>>> {
        Ok(None)
    }
}
