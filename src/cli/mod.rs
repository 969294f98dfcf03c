//! Arguments and output.

mod audit;
mod demo;
mod dispatch;
mod doctor;
mod exec;
mod explain;
mod fleet;
mod fs;
mod help;
mod manual;
mod named;
mod pending;
mod progress;
mod prove;
mod reference;
mod run;
mod secret;
mod sign;
mod skills;
mod summary;
mod terms;
mod test;
mod trial;
mod trust;
mod ui;
mod vet;

use std::{
    io::{self, BufRead, IsTerminal, Write},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use skillrein_core::{
    approval::Operator,
    base::{
        Context as _, Error, Result,
        error::Fault,
        text::{self, note, say},
    },
};
use skillrein_sandbox::{git_ssh, init, stand_in};

/// Use other people's agent skills safely: vetted bytes, gated effects, a provable log
#[derive(Parser)]
#[command(name = "skillrein", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show what skills do, and what a reviewer should look at
    Scan(vet::scan::Args),
    /// Review skills, then approve their exact bytes under your own key
    #[command(after_long_help = reference::APPROVE)]
    Approve(vet::approve::Args),
    #[command(flatten)]
    Skills(skills::Command),
    /// Sign a skill as its publisher, into its .skill-meta folder
    #[command(after_long_help = reference::SIGN)]
    Sign(sign::Args),
    /// Manage the signers that you trust
    #[command(subcommand)]
    Trust(trust::Command),
    /// Let commands use a credential without ever seeing it
    #[command(subcommand)]
    Secret(secret::Command),
    /// Run one command under the gate: its writes are held back, judged, then committed
    Exec(exec::Args),
    /// Run a whole session of Claude Code, Codex, Gemini CLI, OpenCode or another agent under the gate
    Run(run::Args),
    /// Serve the vetted skills and a gated `exec` to an MCP client, on standard input and output
    Mcp(run::SessionArgs),
    /// Gate an agent's tool calls, given as JSON Lines on standard input
    Dispatch(dispatch::Args),
    /// Set hostile agents on an approved skill; a pass earns it the level `tested`
    Test(test::Args),
    /// Prove that an approved skill's commands can do only what it is granted; this earns `formal`
    Prove(prove::Args),
    /// Say what the gate would decide here, and which rule or grant decides it
    Explain(explain::Args),
    /// See and answer the open questions of your sessions
    Pending(pending::Args),
    /// Open the web console: requests, skills and sessions
    Ui(ui::Args),
    /// Read a session's log, and prove that it matches the workspace
    #[command(subcommand)]
    Audit(audit::Command),
    /// Put back the files that a session changed
    Undo(audit::UndoArgs),
    /// Take back the last undo
    Redo(audit::RedoArgs),
    /// Write a session, or a run of `test`, as one self-contained HTML file
    Report(ui::ReportArgs),
    #[command(flatten)]
    Fs(fs::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Check that this machine can run the sandbox
    Doctor,
    /// Take an example skill through all of it, in a temporary folder
    Demo,
    #[command(flatten)]
    Manual(manual::Command),
}

/// A process's exit status.
type Exit = u8;
const SUCCESS: Exit = 0;
const FAILED_CHECK: Exit = 1;
const BAD_INPUT: Exit = 2;

pub fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os());
    let outcome = match arguments.as_slice() {
        [name, ..]
            if name != "skillrein"
                && let Some(status) = stand_in::main() =>
        {
            Ok(status)
        }
        [name, rest @ ..] if name == git_ssh::PROGRAM => git_ssh::main(rest).map(|()| SUCCESS),
        [_, first, part] if first == init::ARGUMENT => init::main(part).map(|()| SUCCESS),
        _ => {
            let matches = help::by_task(Cli::command()).try_get_matches_from(arguments);
            match matches.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
                Ok(cli) => cli.command.map_or_else(skills::overview::run, Command::run),
                Err(error) => Ok(usage(&error)),
            }
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|error| fail(&error)))
}

impl Command {
    fn run(self) -> Result<Exit> {
        match self {
            Self::Scan(args) => vet::scan::run(&args),
            Self::Approve(args) => vet::approve::run(&args),
            Self::Skills(command) => command.run(),
            Self::Sign(args) => sign::run(args).map(|()| SUCCESS),
            Self::Trust(command) => command.run().map(|()| SUCCESS),
            Self::Secret(command) => command.run().map(|()| SUCCESS),
            Self::Exec(args) => Ok(exec::run(args)),
            Self::Run(args) => Ok(run::run(args)),
            Self::Mcp(args) => Ok(run::mcp(args)),
            Self::Dispatch(args) => Ok(dispatch::run(args)),
            Self::Test(args) => test::run(args),
            Self::Prove(args) => prove::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Pending(args) => pending::run(args),
            Self::Ui(args) => ui::run(args),
            Self::Report(args) => ui::report(&args),
            Self::Audit(command) => command.run(),
            Self::Undo(args) => audit::undo(&args),
            Self::Redo(args) => audit::redo(&args),
            Self::Fs(command) => command.run(),
            Self::Fleet(command) => command.run(),
            Self::Doctor => doctor::run(),
            Self::Manual(command) => command.run(),
            Self::Demo => demo::run(),
        }
    }
}

/// Prints clap's help or complaint. A complaint quotes the arguments, so it is escaped.
fn usage(error: &clap::Error) -> Exit {
    let text = error.render().to_string();
    if error.use_stderr() {
        text.lines().for_each(|line| note!("{line}"));
        return BAD_INPUT;
    }
    text.lines().for_each(|line| say!("{line}"));
    SUCCESS
}

fn report(error: &Error) {
    note!("skillrein: {}", error.message);
    error.details.iter().for_each(|line| note!("  {line}"));
    error.help.iter().for_each(|help| note!("  help: {help}"));
}

/// Reports an error, and returns the status that it calls for.
fn fail(error: &Error) -> Exit {
    report(error);
    if error.fault == Fault::Input { BAD_INPUT } else { FAILED_CHECK }
}

/// Does `work` for each item; one that fails does not hold up the rest.
fn each<T>(items: impl IntoIterator<Item = T>, work: impl FnMut(T) -> Result<()>) -> Exit {
    let errors = items.into_iter().map(work).filter_map(Result::err);
    errors.map(|error| fail(&error)).max().unwrap_or(SUCCESS)
}

/// Prints the first `most` lines, as the details of the line before.
fn print_details(lines: &[String], most: usize) {
    text::abridge(lines.iter().cloned(), most).iter().for_each(|line| say!("    {line}"));
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    say!("{}", text::json_line(value).doing("encode JSON")?);
    Ok(())
}

/// Asks a yes-or-no question; anything but a yes is a no.
fn confirm(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::input("there is no terminal to ask on")
            .help("run this in a terminal, or add --yes once you have reviewed it"));
    }
    if !skillrein_runtime::broker::await_quiet(io::stdin(), &|| false)
        .doing("ask on the terminal")?
    {
        return Ok(false);
    }
    let mut answer = String::new();
    write!(io::stderr(), "{} [y/N] ", text::escape(question))
        .and_then(|()| io::stdin().lock().read_line(&mut answer))
        .doing("ask on the terminal")?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

/// As `confirm`, where a no fails the approval of the skill `name`.
fn confirm_approval(name: &str, question: &str) -> Result<()> {
    if confirm(question)? {
        return Ok(());
    }
    Err(Error::check(format!("{name} was not approved, so nothing changed")))
}
