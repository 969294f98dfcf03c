//! `skillrein pending`: answering a session's questions from another terminal.

use std::{thread, time::Duration};

use skillrein_core::base::{
    Context, Error, Result,
    home::Home,
    text::{note, say},
};
use skillrein_runtime::broker::{Inbox, PendingQuestion, Reply, Screen, Terminal};

use super::{Exit, SUCCESS, print_json};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the open questions as JSON
    #[arg(long)]
    json: bool,
    /// Stay, and put each question as it comes. Sessions with no terminal then wait for you.
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a question with its diff
    Show { id: String },
    /// Allow what a question asks
    Approve {
        id: String,
        /// The letter of the choice to take
        #[arg(long, default_value = "y", value_name = "KEY")]
        choice: String,
    },
    /// Refuse it
    Deny {
        id: String,
        /// Passed on to the agent
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub fn run(args: Args) -> Result<Exit> {
    let inbox = Inbox::new(&Home::from_env()?);
    let find = |id: &str| {
        inbox.open_questions()?.into_iter().find(|question| question.id == id).ok_or_else(|| {
            Error::check(format!("question {id} is not open"))
                .help("`skillrein pending` lists the open ones")
        })
    };
    match args.command {
        Some(Command::Show { id }) => {
            let question = find(&id)?;
            question.lines().iter().chain(&question.diff()).for_each(|line| say!("{line}"));
        }
        Some(Command::Approve { id, choice }) => {
            let question = find(&id)?;
            let Some(chosen) = question.choice(&choice) else {
                let offered = question
                    .choices
                    .iter()
                    .map(|choice| format!("{}: {}", choice.key, choice.label));
                return Err(Error::input(format!("`{choice}` is not offered")).details(offered));
            };
            inbox.answer(&id, &Reply { choice: Some(choice), ..Reply::default() })?;
            say!("answered {id}: {}", chosen.label);
        }
        Some(Command::Deny { id, reason }) => {
            inbox.answer(&find(&id)?.id, &Reply { reason, ..Reply::default() })?;
            say!("refused {id}");
        }
        None if args.json => print_json(&inbox.open_questions()?)?,
        None if args.watch => watch(&inbox)?,
        None => list(&inbox.open_questions()?),
    }
    Ok(SUCCESS)
}

fn list(questions: &[PendingQuestion]) {
    for question in questions {
        say!(
            "question {} of session {} in {}",
            question.id,
            question.session,
            question.workspace.display()
        );
        question.lines().iter().skip(1).for_each(|line| say!("{line}"));
        say!(
            "  answer within {} s: skillrein pending approve|deny|show {}",
            question.seconds_left(),
            question.id
        );
        say!("");
    }
    if questions.is_empty() {
        say!("no question is open");
    }
}

fn watch(inbox: &Inbox) -> Result<()> {
    Terminal.open().doing("ask on the terminal").map_err(|error| {
        error.blame_input().help("use `skillrein pending --json` and `pending approve ID`")
    })?;
    let _watch = inbox.watch()?;
    say!("waiting for questions; Ctrl-C ends this");
    loop {
        let Some(question) = inbox.open_questions()?.into_iter().next() else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        say!("session {} in {}", question.session, question.workspace.display());
        let is_over = || !inbox.is_open(&question.id);
        let reply = Terminal.open().and_then(|mut dialog| dialog.converse(&question, &is_over));
        match reply.doing("ask on the terminal")?.map(|reply| inbox.answer(&question.id, &reply)) {
            Some(Ok(())) => {}
            _ => note!("that question was answered elsewhere, or has expired"),
        }
    }
}
