//! What SkillFS has and skillrein does not. Each is refused by name, never ignored.

use clap::{Arg, ArgMatches, Command};
use skillrein_core::base::{Error, Result};

const LOG: &str =
    "every mount has a chained log: `skillrein audit show --json --workspace MOUNTPOINT`";
const ACTIVATION: &str =
    "leave it out: the ledger, or --decision-command, decides after each change";
const TRUSTED: &str = "leave it out: a provider writes .skill-meta in the source, behind the mount";
const BACKING: &str = "leave it out: a provider always sees the physical folder";

const FLAGS: [(&str, &str); 15] = [
    ("audit-log", LOG),
    ("audit-queue-capacity", LOG),
    ("events-log", LOG),
    ("log-file", "redirect standard error instead"),
    ("activation-mode", ACTIVATION),
    ("activation-reload-mode", ACTIVATION),
    ("activation-events-log", ACTIVATION),
    ("notify-socket", ACTIVATION),
    ("ledger-backing-root", BACKING),
    ("trusted-writer", TRUSTED),
    ("trusted-writer-exe", TRUSTED),
    ("control-socket", TRUSTED),
    ("trusted-peer-exe", TRUSTED),
    ("trusted-peer-uid", TRUSTED),
    ("trusted-peer-gid", TRUSTED),
];

/// The first such flag that was given, and what to do instead.
pub struct UnsupportedFlags(Option<(&'static str, &'static str)>);

impl UnsupportedFlags {
    pub fn refuse(&self) -> Result<()> {
        self.0.map_or(Ok(()), |(flag, help)| {
            Err(Error::input(format!("SkillFS's --{flag} is not supported")).help(help))
        })
    }
}

/// Refuses a key of SkillFS's configuration file.
pub fn key(name: &str) -> Error {
    let help = match name.split('.').next() {
        Some("transforms") => "remove it: served bytes always equal vetted bytes",
        Some("audit" | "events" | "activation_events") => LOG,
        Some("activation" | "notify") => ACTIVATION,
        Some("trusted_writer" | "control_socket") => TRUSTED,
        Some("ledger") => BACKING,
        _ => "remove it: only decision.command, policy.on_failure and skills.layout are read",
    };
    Error::input(format!("`{name}` is not supported")).help(help)
}

impl clap::FromArgMatches for UnsupportedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(FLAGS.into_iter().find(|(flag, _)| matches.contains_id(flag))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl clap::Args for UnsupportedFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.map(|(flag, _)| Arg::new(flag).long(flag).num_args(0..=1).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
