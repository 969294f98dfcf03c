//! Commands about the skills that are on this machine.

mod add;
mod install;
pub mod overview;
mod status;
mod sync;
mod verify;

use std::path::PathBuf;

use skillrein_core::{
    base::{Result, text::say},
    model::SkillName,
    skill::{SkillDir, Tree},
};

use super::{Exit, SUCCESS, named, progress, reference};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every skill that an agent here would load, and how each stands
    #[command(after_long_help = reference::STATUS)]
    Status(status::Args),
    /// Check that skills are approved, unchanged and as locked
    #[command(after_long_help = reference::VERIFY)]
    Verify(verify::Args),
    /// Review a skill from a git URL or a folder, install it, and pin it in skillrein.lock
    #[command(after_long_help = reference::ADD)]
    Add(add::Args),
    /// Install exactly what skillrein.lock pins
    Sync,
    /// Review what has changed at a skill's source, and pin that
    #[command(after_long_help = reference::UPDATE)]
    Update(sync::UpdateArgs),
    /// Go back to the version of a skill that was installed before
    #[command(after_long_help = reference::ROLLBACK)]
    Rollback(sync::RollbackArgs),
    /// Take a skill out of its folders and skillrein.lock, keeping a copy of your edits
    Remove {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<SkillName>,
    },
    /// Print a skill folder's digest
    #[command(after_long_help = reference::DIGEST)]
    Digest { dir: PathBuf },
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Status(args) => status::run(&args),
            Self::Verify(args) => verify::run(&args),
            Self::Add(args) => add::run(&args),
            Self::Sync => sync::sync(),
            Self::Update(args) => sync::update(&args),
            Self::Rollback(args) => sync::rollback(&args),
            Self::Remove { names } => sync::remove(&names),
            Self::Digest { dir } => {
                let skill = SkillDir::open(&named::folder(&dir)?)?;
                say!("{}", progress::showing(|_| Tree::read(&skill.path))?.digest());
                Ok(SUCCESS)
            }
        }
    }
}
