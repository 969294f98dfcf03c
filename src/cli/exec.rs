//! `skillrein exec`.

use std::{ffi::OsString, path::PathBuf};

use super::{BAD_INPUT, Exit, report};
use crate::{
    base::{Error, error::Fault},
    gate::BrokerChoice,
    model::Profile,
    session::{self, Exec},
};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with the command's status; 77 if an effect or a host was refused; 125 if \
                        skillrein failed or met a conflict."
)]
pub struct Args {
    /// A skill to make active, by folder or by name
    #[arg(long = "skill", value_name = "DIR|NAME")]
    skills: Vec<PathBuf>,
    /// The folder that the command works in [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    profile: Profile,
    /// More rules, besides those in your policy.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Who decides what was not granted [default: the policy, then you]
    #[arg(long, value_enum)]
    broker: Option<BrokerChoice>,
    /// Pass this variable although it looks like a credential
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    /// Ask to run outside the sandbox
    #[arg(long, conflicts_with = "atomic")]
    host: bool,
    /// Write nothing unless the command succeeds
    #[arg(long)]
    atomic: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn variable_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('=') {
        return Err("give only the name, and set its value in your own environment");
    }
    Ok(text.to_owned())
}

pub fn run(args: Args) -> Exit {
    let Args { skills, workspace, profile, policy, broker, env, host, atomic, command } = args;
    let broker = broker.unwrap_or_default();
    let request = Exec { command, skills, workspace, profile, policy, broker, env, host, atomic };
    session::exec(&request, fail).unwrap_or_else(fail)
}

fn fail(error: Error) -> Exit {
    /// Apart from the statuses that commands use, as with `env` and `timeout`.
    const FAILED: Exit = 125;
    report(&error);
    if error.fault == Fault::Input { BAD_INPUT } else { FAILED }
}
