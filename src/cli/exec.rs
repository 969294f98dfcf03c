//! `skillrein exec`.

use std::{ffi::OsString, path::PathBuf};

use skillrein_core::base::{
    Result,
    text::{note, shell_quote},
};
use skillrein_runtime::{
    Command, Finished, REFUSED, SandboxPool, SessionKind, Supervisor, broker::Terminal,
};

use super::{
    Exit,
    terms::{self, TermsArgs, fail},
};
use crate::discovery;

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
    exec(args).unwrap_or_else(fail)
}

fn exec(args: Args) -> Result<Exit> {
    let (terms, guardian) = args.terms.split();
    let boot = terms::bootstrap(SessionKind::OneCommand, &terms)?;
    let deciders = terms::deciders(&boot, guardian, Some(Box::new(Terminal)))?;
    let skills = discovery::locate(&args.skills, &boot)?;
    let pool = if args.host { SandboxPool::default() } else { SandboxPool::alone()? };
    let mut supervisor = Supervisor::open(&boot, &args.command, deciders, pool)?;

    let command = Command {
        script: Vec::from_iter(args.command.iter().map(|word| shell_quote(word.display())))
            .join(" "),
        programs: args.command.iter().take(1).cloned().collect(),
        on_host: args.host.then(|| args.command.clone()),
        words: args.command,
        cwd: boot.cwd.clone(),
        is_atomic: args.atomic,
        ..Command::default()
    };
    let run = || {
        supervisor.catch_signals()?;
        supervisor.start_with(skills)?;
        let Finished { status, is_refused, notices } = supervisor.run(command, None)?;
        for line in notices {
            note!("{line}");
        }
        status.map(|status| if is_refused { REFUSED } else { status })
    };
    // Reported before the log closes, since it may go to a file whose final state is logged.
    let status = run().unwrap_or_else(fail);
    supervisor.close(status).map(|()| status)
}
