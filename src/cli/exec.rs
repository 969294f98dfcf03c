//! `skillrein exec`.

use std::{ffi::OsString, path::PathBuf};

use skillrein_runtime::session::{self, Exec};

use super::{
    Exit,
    terms::{TermsArgs, fail},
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
    #[command(flatten)]
    terms: TermsArgs,
    /// Ask to run outside the sandbox
    #[arg(long, conflicts_with = "atomic")]
    host: bool,
    /// Write nothing unless the command succeeds
    #[arg(long)]
    atomic: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Exit {
    let Args { skills, terms, host, atomic, command } = args;
    let request = Exec { command, skills, host, atomic };
    terms.terms().and_then(|terms| session::exec(&request, terms, fail)).unwrap_or_else(fail)
}
