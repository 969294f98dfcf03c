//! `skillrein run` and `skillrein mcp`: whole sessions.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    io::{self, BufRead, IsTerminal, Write},
    process::Command,
};

use skillrein_core::{
    base::{
        Context, Error, Result,
        text::{abridge, count, note},
    },
    ledger::Status,
    model::Profile,
    skill::{SkillDir, Tree},
};
use skillrein_runtime::{
    Bootstrap, Deciders, Discovery, FrontEnd, HarnessLayout, SandboxPool, SessionKind, Supervisor,
};

use super::{
    Exit,
    summary::Summary,
    terms::{self, TermsArgs, fail},
};
use crate::{
    discovery::{self, SkillSearch},
    harness::{self, mcp::Mcp},
};

#[derive(clap::Args)]
#[command(after_help = "Exits with the harness's status, or 125 if skillrein failed.")]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// claude, codex, gemini, opencode or any other agent, and its arguments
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
    run_harness(args).unwrap_or_else(fail)
}

fn run_harness(args: Args) -> Result<Exit> {
    let (name, arguments) = args.command.split_first().ok_or_else(|| Error::input("no harness"))?;
    let (mut harness, (mut terms, guardian)) =
        (harness::agent_program(name, arguments)?, args.session.terms.split());
    harness.prepare(&mut terms)?;
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    // After a review, the trust root is locked anew before the skills are read again.
    loop {
        let boot = terms::bootstrap(SessionKind::Agent, &terms)?;
        let discovery = harness.discover(&boot)?;
        let unapproved = to_review(&discovery);
        let choice = match args.session.unapproved {
            None if can_ask && !unapproved.is_empty() => {
                offer(&unapproved, terms.profile == Profile::Open)?
            }
            chosen => chosen.or(Some(Unapproved::Hide)),
        };
        if let Some(choice) = choice {
            let deciders = terms::deciders(&boot, guardian, Some(harness.screen()))?;
            return serve(&boot, &args.command, deciders, (discovery, choice), &mut *harness);
        }
    }
}

pub fn mcp(args: SessionArgs) -> Exit {
    let run = || {
        let (terms, guardian) = args.terms.split();
        let boot = terms::bootstrap(SessionKind::Agent, &terms)?;
        // Any terminal belongs to the client, so questions go to `pending`.
        let deciders = terms::deciders(&boot, guardian, None)?;
        let folders = discovery::folders_of(&boot);
        let discovery =
            SkillSearch::default().discover(&boot, folders, HarnessLayout::default())?;
        serve(
            &boot,
            &["mcp".into()],
            deciders,
            (discovery, args.unapproved.unwrap_or(Unapproved::Hide)),
            &mut Mcp,
        )
    };
    run().unwrap_or_else(fail)
}

fn serve(
    boot: &Bootstrap,
    name: &[OsString],
    deciders: Deciders,
    (mut discovery, unapproved): (Discovery, Unapproved),
    front: &mut dyn FrontEnd,
) -> Result<Exit> {
    discovery.admits_unapproved = unapproved == Unapproved::Admit;
    if discovery.admits_unapproved && boot.setup.profile != Profile::Open {
        return Err(Error::input("the enclaved profile admits no unapproved skill")
            .help("approve them first"));
    }
    let mut supervisor = Supervisor::open(boot, name, deciders, SandboxPool::shared()?)?;
    let status = supervisor
        .catch_signals()
        .and_then(|()| supervisor.serve(front, discovery))
        .unwrap_or_else(fail);
    let summary = Summary::begin(&mut supervisor);
    supervisor.close(status)?;
    summary.print(boot).map(|()| status)
}

/// The skills that nobody has approved, and the commands that the person has probably just edited.
fn to_review(discovery: &Discovery) -> Vec<&SkillDir> {
    // One approval holds for every copy of the same bytes.
    let mut seen = BTreeSet::new();
    let wanted = discovery.found.iter().filter_map(|found| {
        let skill = found.candidate.as_ref().ok()?;
        let is_edited = found.holds_commands && skill.assessment().status() == Status::Drifted;
        let digest = skill.assessment().tree.as_ref().map(Tree::digest);
        let is_wanted = skill.is_unapproved() || is_edited;
        (is_wanted && seen.insert((&skill.dir().name, digest))).then(|| skill.dir())
    });
    wanted.collect()
}

/// `None` once the person has been through a review.
fn offer(skills: &[&SkillDir], may_admit: bool) -> Result<Option<Unapproved>> {
    note!("skillrein: {} not approved:", count(skills.len(), "skill"));
    let paths = skills.iter().map(|skill| format!("  {}  {}", skill.name, skill.named.display()));
    abridge(paths, 15).iter().for_each(|line| note!("{line}"));
    note!("");
    note!("  [r] review them now   [h] leave them hidden");
    if may_admit {
        note!("  [u] admit them as unverified: you are then asked about every change");
    }
    loop {
        let mut answer = String::new();
        write!(io::stderr(), "Which? [r/H] ")
            .and_then(|()| io::stdin().lock().read_line(&mut answer))
            .doing("ask on the terminal")?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "" | "h" => return Ok(Some(Unapproved::Hide)),
            "u" if may_admit => return Ok(Some(Unapproved::Admit)),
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
