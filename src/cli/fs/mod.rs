//! Commands of the decision protocol: the provider and the mount.

mod inventory;
mod mount;
mod unsupported;

use std::{ffi::OsString, path::PathBuf};

use skillrein_core::base::{Context, Error, Result, home::Home, text::say};
use skillrein_mount::{Plan, Provider, ProviderRequest, process};

use super::{Exit, SUCCESS, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve a folder of skills as a file system that shows only vetted bytes
    Mount(Box<mount::Args>),
    /// End a mount
    Stop {
        #[arg(value_name = "MOUNTPOINT")]
        point: PathBuf,
    },
    /// Run a command that sees the source which a mount in place covers
    Behind {
        #[arg(value_name = "MOUNTPOINT")]
        point: PathBuf,
        #[arg(last = true, required = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// List the skills that a mount would find in a source
    List(inventory::ListArgs),
    /// Check that every skill in a source can be read
    Validate(inventory::ValidateArgs),
    /// Answer SkillFS, or another file system, in the decision protocol
    #[command(subcommand)]
    Provider(ProviderCommand),
    #[command(hide = true)]
    Classify {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<OsString>,
    },
    #[command(hide = true, name = process::SUPERVISOR)]
    Supervisor { plan: String },
    #[command(hide = true, name = process::WORKER)]
    Worker { plan: String },
}

#[derive(clap::Subcommand)]
pub enum ProviderCommand {
    /// As `resolve`, after approving a clean scan if your policy says so
    Scan(ProviderArgs),
    /// Print the decision about a skill
    Resolve(ProviderArgs),
}

#[derive(clap::Args)]
pub struct ProviderArgs {
    dir: PathBuf,
    /// Print one JSON object, which is also the default
    #[arg(long)]
    json: bool,
    /// Also write .skill-meta/activation.json, and the snapshot that it names
    #[arg(long)]
    activation: bool,
}

impl ProviderArgs {
    fn answer(&self, home: &Home, is_scan: bool) -> Result<()> {
        let request =
            ProviderRequest { dir: &self.dir, is_scan, writes_activation: self.activation };
        print_json(&Provider::answer(home, request)?)
    }
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        let home = Home::from_env()?;
        let parse =
            |plan: String| serde_json::from_str::<Plan>(&plan).doing("read the mount's plan");
        match self {
            Self::Mount(args) => args.run(&home)?,
            Self::Stop { point } => {
                let point = Plan::locate(&point)?;
                match process::stop(&home, &point)? {
                    true => say!("unmounted {}", point.display()),
                    false => say!("skillrein has nothing mounted at {}", point.display()),
                }
            }
            Self::Behind { point, command } => {
                match process::go_behind(&home, &Plan::locate(&point)?, &command)? {}
            }
            Self::List(args) => args.run()?,
            Self::Validate(args) => return args.run(),
            Self::Provider(ProviderCommand::Scan(args)) => args.answer(&home, true)?,
            Self::Provider(ProviderCommand::Resolve(args)) => args.answer(&home, false)?,
            Self::Classify { .. } => {
                return Err(Error::input("SkillFS's `classify` is not supported").help(
                    "write skillfs-views.toml yourself; skills that it does not name are listed",
                ));
            }
            Self::Supervisor { plan } => process::supervise_detached(&home, &parse(plan)?)?,
            Self::Worker { plan } => process::work(&home, &parse(plan)?)?,
        }
        Ok(SUCCESS)
    }
}
