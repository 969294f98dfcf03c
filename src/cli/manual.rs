//! Shell completions and man pages, made from the arguments' own descriptions.

use std::{fs, io, path::PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;
use skillrein_core::base::{Context, Result};

use super::{Cli, Exit, SUCCESS};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the completion script for a shell
    Completions { shell: Shell },
    /// Write the man pages into a folder
    Man { dir: PathBuf },
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Completions { shell } => {
                // Made in memory, since the generator panics if its reader goes away.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "skillrein", &mut script);
                io::Write::write_all(&mut io::stdout(), &script).doing("print the script")?;
            }
            Self::Man { dir } => fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .at("write the man pages in", &dir)?,
        }
        Ok(SUCCESS)
    }
}
