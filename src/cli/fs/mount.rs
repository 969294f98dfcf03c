//! `skillrein mount`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::ValueEnum;
use skillrein_core::{
    base::{
        Error, Result, files,
        home::Home,
        text::{abridge, note, say, shell_quote},
    },
    model::RawPath,
};
use skillrein_mount::{
    DecisionCommand, OnFailure, Plan, Provider,
    process::{self, Ready},
};

use super::unsupported::{self, UnsupportedFlags};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds the skills' folders, directly or in categories
    source: PathBuf,
    /// An empty folder, which gets skills/NAME; or SOURCE itself, to mount in place
    #[arg(value_name = "MOUNTPOINT")]
    point: PathBuf,
    /// A provider of the decision protocol, split at spaces [default: skillrein's own ledger]
    #[arg(long, value_name = "COMMAND")]
    decision_command: Option<String>,
    /// What to do when the provider fails or its answer is rejected [default: hide]
    #[arg(long, value_name = "POLICY")]
    on_failure: Option<OnFailure>,
    /// How long each call of the provider may take
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    provider_timeout: Duration,
    /// Refuse every write; reads are faster
    #[arg(long)]
    read_only: bool,
    /// Let other users in, as far as the files' modes allow
    #[arg(long)]
    allow_other: bool,
    /// Return once mounted, and mount again after a crash; `skillrein stop` ends it
    #[arg(long)]
    managed: bool,
    /// Stay in the foreground, which is the default without --managed
    #[arg(long)]
    foreground: bool,
    /// Write the id of the process that SIGTERM ends
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Print every skill's first decision
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    skillfs: SkillFsArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in SkillFS")]
struct SkillFsArgs {
    /// Changes nothing: decisions are always enforced
    #[arg(long)]
    security: bool,
    /// Insist on a mount in place
    #[arg(long)]
    security_mode: bool,
    /// Insist on a decision command
    #[arg(long)]
    ledger_demo_mode: bool,
    /// Take decision.command and policy.on_failure from a TOML file; flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// `auto` or `flat`, which are the same
    #[arg(long, value_name = "LAYOUT")]
    skill_layout: Option<String>,
    /// Where skill-discover says that the skills are, as for a container
    #[arg(long, value_name = "DIR")]
    skill_discover_root: Option<PathBuf>,
    #[command(flatten)]
    unsupported: UnsupportedFlags,
}

#[derive(Default)]
struct Config {
    command: Option<String>,
    on_failure: Option<OnFailure>,
    layout: Option<String>,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let detaches = self.managed && !self.foreground;
        let plan = self.plan()?;
        plan.check_paths(home)?;
        if plan.command.is_none() {
            // A mistake in the operator's files would only show as every skill being hidden.
            Provider::load(home)?;
        }
        if !detaches {
            return process::supervise(home, &plan, |ready| announce(&plan, ready));
        }
        let (ready, output) = process::detach(home, &plan)?;
        announce(&plan, ready);
        let point = shell_quote(plan.point.display());
        say!("`skillrein stop {point}` ends it; its messages go to {}", home.abbreviate(&output));
        Ok(())
    }

    fn plan(self) -> Result<Plan> {
        let skillfs = self.skillfs;
        skillfs.unsupported.refuse()?;
        let config = skillfs.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let layout = skillfs.skill_layout.or(config.layout);
        if let Some(layout) = layout.filter(|layout| layout != "auto" && layout != "flat") {
            return Err(Error::input(format!("--skill-layout {layout} is not supported"))
                .help("leave it out: skills in category folders are served as skills/NAME"));
        }
        let command = self.decision_command.or(config.command);
        if skillfs.ledger_demo_mode && command.is_none() {
            return Err(Error::input("--ledger-demo-mode requires --decision-command")
                .help("name a provider, or leave out both to use skillrein's own ledger"));
        }
        let locate = |path: &Path| Plan::locate(path).map(RawPath::from);
        let plan = Plan {
            source: locate(&self.source)?,
            point: locate(&self.point)?,
            command: command
                .map(|text| DecisionCommand::parse(&text, self.provider_timeout))
                .transpose()?,
            on_failure: self.on_failure.or(config.on_failure).unwrap_or_default(),
            read_only: self.read_only,
            allow_other: self.allow_other,
            managed: self.managed,
            verbose: self.verbose,
            pid_file: self.pid_file.as_deref().map(locate).transpose()?,
            discover_root: skillfs.skill_discover_root.map(RawPath::from),
        };
        if skillfs.security_mode && !plan.is_in_place() {
            return Err(Error::input("--security-mode requires a mount in place")
                .help("give the same folder as SOURCE and MOUNTPOINT"));
        }
        Ok(plan)
    }
}

impl Config {
    fn load(path: &Path) -> Result<Self> {
        let file: toml::Table = files::parse_toml(path, &files::require_text(path)?)?;
        let in_file =
            |e: Error| Error { message: format!("{}: {}", path.display(), e.message), ..e };
        let mut config = Self::default();
        for (section, table) in &file {
            for (key, value) in
                table.as_table().ok_or_else(|| in_file(unsupported::key(section)))?
            {
                let name = format!("{section}.{key}");
                let wrong =
                    |help| in_file(Error::input(format!("`{name}` cannot be {value}")).help(help));
                let text =
                    || value.as_str().map(str::to_owned).ok_or_else(|| wrong("write it in quotes"));
                match name.as_str() {
                    "decision.command" => config.command = Some(text()?),
                    "skills.layout" => config.layout = Some(text()?),
                    "policy.on_failure" => {
                        let policy = OnFailure::from_str(&text()?, false);
                        config.on_failure =
                            Some(policy.map_err(|_| wrong("use hide or keep_previous"))?);
                    }
                    // Switching a transform off asks for what is always so.
                    _ if section == "transforms" && value.get("enabled") == Some(&false.into()) => {
                    }
                    _ => return Err(in_file(unsupported::key(&name))),
                }
            }
        }
        Ok(config)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 86400")
}

fn announce(plan: &Plan, ready: Ready) {
    let Ready { log, current, fallback, hidden, exceptions } = ready;
    let most = if plan.verbose { usize::MAX } else { 10 };
    abridge(exceptions.into_iter(), most).iter().for_each(|line| note!("{line}"));
    if plan.command.is_none() && fallback + hidden > 0 {
        let behind = format!("skillrein behind {} -- ", shell_quote(plan.point.display()));
        let behind = if plan.is_in_place() { behind.as_str() } else { "" };
        note!("`{behind}skillrein approve DIR` reviews a skill, and the mount follows at once");
    }
    let counts = format!("{current} current, {fallback} fallback, {hidden} hidden");
    say!("mounted {}: {counts}; log {log}", plan.skills().display());
}
