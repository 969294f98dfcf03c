//! `skillrein run` and `skillrein mcp`: whole sessions.

use std::{
    env,
    ffi::OsString,
    io::{self, BufRead, IsTerminal, Write},
    path::Path,
    process::Command,
};

use skillrein_core::base::{
    Context, Error, Result,
    text::{abridge, count, note},
};
use skillrein_runtime::session::{
    Terms,
    live::{FrontEnd, Habits, Survey},
};

use super::{
    Exit,
    terms::{TermsArgs, fail},
};
use crate::harness::{Harness, mcp::Mcp};

#[derive(clap::Args)]
#[command(after_help = "Exits with the harness's status, or 125 if skillrein failed.")]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// claude, codex, gemini or opencode, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "HARNESS")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct SessionArgs {
    #[command(flatten)]
    terms: TermsArgs,
    /// What to do with skills that nobody has approved [default: ask; with no terminal, hide]
    #[arg(long, value_enum)]
    unapproved: Option<Unapproved>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Unapproved {
    /// The agent does not see them
    Hide,
    /// It sees them, at the level `unverified`, which is granted nothing
    Admit,
}

pub fn run(args: Args) -> Exit {
    let run = || {
        let (name, arguments) =
            args.command.split_first().ok_or_else(|| Error::input("no harness"))?;
        let (mut harness, terms) = (Harness::new(name, arguments)?, args.session.terms.terms()?);
        let mut choice = args.session.unapproved;
        let survey = loop {
            // After a review, the trust root is locked anew before the skills are read again.
            let survey = Survey::take(&terms, |home, workspace| harness.habits(home, workspace))?;
            if choice.is_some()
                || survey.unapproved().is_empty()
                || !io::stdin().is_terminal()
                || !io::stderr().is_terminal()
            {
                break survey;
            }
            choice = offer(&survey)?;
            if choice.is_some() {
                break survey;
            }
        };
        session(survey, terms, choice, &mut harness)
    };
    run().unwrap_or_else(fail)
}

pub fn mcp(args: SessionArgs) -> Exit {
    let run = || {
        let terms = args.terms.terms()?;
        session(
            Survey::take(&terms, |_: &Path, _: &Path| Habits::default())?,
            terms,
            args.unapproved,
            &mut Mcp,
        )
    };
    run().unwrap_or_else(fail)
}

fn session(
    survey: Survey,
    terms: Terms,
    choice: Option<Unapproved>,
    front: &mut dyn FrontEnd,
) -> Result<Exit> {
    let admit = choice == Some(Unapproved::Admit);
    if admit && !survey.may_admit_unapproved() {
        return Err(Error::input("the enclaved profile admits no unapproved skill")
            .help("approve them first"));
    }
    let closing = survey.run(terms, admit, front, fail)?;
    closing.summary.iter().for_each(|line| note!("{line}"));
    Ok(closing.status)
}

/// `None` once the person has been through a review.
fn offer(survey: &Survey) -> Result<Option<Unapproved>> {
    let skills = survey.unapproved();
    note!("skillrein: {} not approved:", count(skills.len(), "skill"));
    let paths = skills.iter().map(|it| format!("  {}  {}", it.name, it.named.display()));
    abridge(paths, 15).iter().for_each(|line| note!("{line}"));
    note!("");
    note!("  [r] review them now   [h] leave them hidden");
    if survey.may_admit_unapproved() {
        note!("  [u] admit them as unverified: you are then asked about every change");
    }
    loop {
        let mut answer = String::new();
        write!(io::stderr(), "Which? [r/H] ")
            .and_then(|()| io::stdin().lock().read_line(&mut answer))
            .doing("ask on the terminal")?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "" | "h" => return Ok(Some(Unapproved::Hide)),
            "u" if survey.may_admit_unapproved() => return Ok(Some(Unapproved::Admit)),
            "r" => break,
            _ => {}
        }
    }
    // One at a time, so that a skill that cannot be reviewed does not hold up the others.
    for skill in skills {
        let approve =
            || Command::new(env::current_exe()?).args(["approve", "--"]).arg(&skill.named).status();
        approve().doing("start the review")?;
    }
    Ok(None)
}
