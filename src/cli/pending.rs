//! `skillrein pending`: answering a session's questions from another terminal.

use std::{thread, time::Duration};

use skillrein_core::base::{
    Context, Error, Result,
    home::Home,
    text::{note, say},
};
use skillrein_runtime::broker::{Card, Inbox, Reply, Screen, Terminal};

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
        inbox.cards()?.into_iter().find(|card| card.id == id).ok_or_else(|| {
            Error::check(format!("question {id} is not open"))
                .help("`skillrein pending` lists the open ones")
        })
    };
    match args.command {
        Some(Command::Show { id }) => {
            let card = find(&id)?;
            card.lines().iter().chain(&card.diff()).for_each(|line| say!("{line}"));
        }
        Some(Command::Approve { id, choice }) => {
            let card = find(&id)?;
            let Some(chosen) = card.choices.iter().find(|it| it.key == choice) else {
                let offered = card.choices.iter().map(|it| format!("{}: {}", it.key, it.label));
                return Err(Error::input(format!("`{choice}` is not offered")).details(offered));
            };
            inbox.answer(&id, &Reply { choice: Some(choice), reason: None })?;
            say!("answered {id}: {}", chosen.label);
        }
        Some(Command::Deny { id, reason }) => {
            inbox.answer(&find(&id)?.id, &Reply { choice: None, reason })?;
            say!("refused {id}");
        }
        None if args.json => print_json(&inbox.cards()?)?,
        None if args.watch => watch(&inbox)?,
        None => list(&inbox.cards()?),
    }
    Ok(SUCCESS)
}

fn list(cards: &[Card]) {
    for card in cards {
        say!("question {} of session {} in {}", card.id, card.session, card.workspace.display());
        card.lines().iter().skip(1).for_each(|line| say!("{line}"));
        say!("  answer within {} s: skillrein pending approve|deny|show {}", card.left(), card.id);
        say!("");
    }
    if cards.is_empty() {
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
        let Some(card) = inbox.cards()?.into_iter().next() else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        say!("session {} in {}", card.session, card.workspace.display());
        let is_over = || !inbox.is_open(&card.id);
        let reply = Terminal.open().and_then(|mut it| it.converse(&card, &is_over));
        match reply.doing("ask on the terminal")?.map(|reply| inbox.answer(&card.id, &reply)) {
            Some(Ok(())) => {}
            _ => note!("that question was answered elsewhere, or has expired"),
        }
    }
}
