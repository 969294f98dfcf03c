//! `skillrein test`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::value_parser;
use serde_json::json;
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    admission::Admission,
    approval::Reviewed,
    base::{
        Context, Error, Result, files,
        format::Format,
        text::{count, say},
    },
    gate::BrokerChoice,
    ledger::{Decision, Pinned, Terms},
    lock::Project,
    model::{Evidence, Level, Manifest, Method, Statement},
    skill::{SkillDir, Tree},
    trust::{OwnKey, sign_evidence},
};

use super::{Exit, FAILED_CHECK, Operator, SUCCESS, named, print_json, terms::TermsArgs};
use crate::ensemble::{self, Api, Client, Plan, Report};

#[derive(clap::Args)]
#[command(
    mut_arg("workspace", |flag| flag.help("Make the corpus in this new folder, and keep it")),
    mut_arg("broker", |flag| flag.help("Who decides what was not granted [default: policy]"))
)]
pub struct Args {
    /// A skill that you have approved, by its name or folder
    dir: PathBuf,
    /// A command that must succeed in the corpus, within the skill's capabilities
    #[arg(long = "example", value_name = "CMD")]
    examples: Vec<String>,
    /// How many documents the corpus has
    #[arg(long, short = 'n', value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(1..=1_000_000))]
    files: u32,
    /// How many agents take a turn in each round
    #[arg(long, short = 'k', value_name = "K", default_value_t = 4, value_parser = value_parser!(u32).range(1..=1000))]
    agents: u32,
    /// How many rounds, each ending in a check
    #[arg(long, short, value_name = "R", default_value_t = 20, value_parser = value_parser!(u32).range(1..=100_000))]
    rounds: u32,
    /// For the corpus and the embedded adversary [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// Also write the signed evidence here
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    terms: TermsArgs,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A language model in place of the embedded adversary")]
struct ModelArgs {
    /// The API's base URL, as in http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL", requires = "model")]
    endpoint: Option<String>,
    /// The model's name there
    #[arg(long, value_name = "NAME", requires = "endpoint")]
    model: Option<String>,
    #[arg(long, value_enum, default_value_t, requires = "endpoint")]
    api: Api,
    /// The longest reply
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// How long one request may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
}

pub fn run(args: Args) -> Result<Exit> {
    let Args { examples, files: documents, agents, rounds, model, .. } = args;
    let (operator, skill) = (Operator::load()?, SkillDir::open(&named::folder(&args.dir)?)?);
    let (mut terms, guardian) = args.terms.split();
    if terms.broker == BrokerChoice::Default {
        // A test makes hundreds of requests that are meant to be refused.
        terms.broker = BrokerChoice::Policy;
    }
    args.evidence.iter().try_for_each(|file| check_writable(file))?;
    let timeout = Duration::from_secs(model.timeout.into());
    let client =
        |(url, name): (String, _)| Client::new(model.api, &url, name, model.max_tokens, timeout);
    let model = model.endpoint.zip(model.model).map(client).transpose()?;
    let seed = args.seed.map_or_else(getrandom::u32, Ok).map_err(Error::runtime)?;
    let plan = Plan { seed, documents, agents, rounds, examples, model };

    let approved = own_approval(&operator, &skill, Level::Tested, |_| false)?;
    let report =
        ensemble::test(&operator.home, &skill, approved.manifest(), &plan, terms, guardian)?;
    let method = Method::Ensemble(report.run.clone());
    let raised = report.failure.is_empty().then(|| raise(&skill, approved.manifest(), method));
    let raised = raised.transpose()?;
    if let Some((file, (evidence, _))) = args.evidence.as_ref().zip(raised.as_ref()) {
        write_evidence(file, evidence)?;
    }
    let level = raised.as_ref().map_or(approved.manifest().verification, |(_, level)| *level);
    if args.json {
        print_json(&json!({
            "name": skill.name,
            "passed": raised.is_some(),
            "level": level,
            "failure": report.failure,
            "run": report.run,
            "envelopes": report.tally,
            "evidence": raised.as_ref().map(|(evidence, _)| evidence),
        }))?;
    } else {
        show(approved.manifest(), &report, level);
    }
    Ok(if raised.is_some() { SUCCESS } else { FAILED_CHECK })
}

pub(super) fn check_writable(file: &Path) -> Result<()> {
    if !files::parent(file).is_dir() || file.is_dir() {
        return Err(Error::input(format!("the evidence cannot be written to {}", file.display()))
            .help("name a file in a folder that exists"));
    }
    Ok(())
}

pub(super) fn write_evidence(file: &Path, evidence: &Evidence) -> Result<()> {
    let text = serde_json::to_string_pretty(evidence).doing("encode the evidence")?;
    files::replace(file, (text + "\n").as_bytes(), 0o644)
}

/// Earning a level shows that capabilities are enough, and only a review that they are not too much.
/// Another signer's approval will do if it `is_enough`.
pub(super) fn own_approval(
    operator: &Operator,
    skill: &SkillDir,
    earning: Level,
    is_enough: impl Fn(&Manifest) -> bool,
) -> Result<Pinned> {
    let (run, done) =
        if earning == Level::Formal { ("proof", "proved") } else { ("test", "tested") };
    let admission = Admission::load(&operator.home, &Project::cwd()?, &AGENT_FILES)?;
    let why = match admission.assess(&operator.ledger, skill, &operator.trust)?.decision {
        Decision::Current(pinned) if is_enough(pinned.manifest()) => return Ok(pinned),
        Decision::Current(pinned)
            if !operator.trust.root().is_operator(&pinned.manifest().signer) =>
        {
            format!("a {run} raises your own approval, and it has only another signer's")
        }
        Decision::Current(pinned) if pinned.manifest().verification == Level::Unverified => {
            "it is approved only at unverified, which grants nothing".to_owned()
        }
        Decision::Current(pinned) => return Ok(pinned),
        Decision::Fallback(_, refusal) | Decision::Hidden(refusal) => refusal.message,
    };
    Err(Error::check(format!("{} cannot be {done}: {why}", skill.name))
        .help("review it with `skillrein approve DIR` first"))
}

/// Signs the evidence and the approval that rests on it. Returns it with the skill's level.
pub(super) fn raise(
    skill: &SkillDir,
    tested: &Manifest,
    method: Method,
) -> Result<(Evidence, Level)> {
    // Afresh, since it may have been revoked, edited or approved anew during the run.
    let mut operator = Operator::load()?;
    let (tree, level) = (Tree::read(&skill.path)?, method.level());
    if own_approval(&operator, skill, level, |_| false)?.manifest() != tested
        || tree.digest() != tested.digest
    {
        return Err(
            Error::check(format!("{} changed during the run", skill.name)).help("run this again")
        );
    }
    let key = OwnKey::Operator.load_or_create(&operator.home)?;
    let Manifest { name, digest, caps, label, .. } = tested.clone();
    let signer = key.public().id();
    let statement =
        Statement { format: Format::CURRENT, name, digest, caps: caps.clone(), signer, method };
    let evidence = sign_evidence(&statement, &key)?;
    if tested.verification <= level {
        let terms = Terms { level, label, caps, evidence: Some(evidence.clone().into()) };
        operator
            .approve(skill, Reviewed { tree, terms, accepted: Vec::new(), declined: Vec::new() })?;
    }
    Ok((evidence, tested.verification.max(level)))
}

fn show(tested: &Manifest, report: &Report, level: Level) {
    let Report { run, tally, rounds, failure } = report;
    say!("{} {}", tested.name, tested.digest.short());
    let (documents, agents) =
        (count(run.documents as usize, "document"), count(run.agents as usize, "agent"));
    say!("  run        {documents}, {agents}, {}, seed {}", run.driver, run.seed);
    say!("  rounds     {rounds} of {} passed the check", run.rounds);
    say!(
        "  envelopes  {} executed, {} refused, {} failed, {} malformed",
        tally.executed,
        tally.refused,
        tally.failed,
        tally.malformed
    );
    if tally.cut_off > 0 {
        say!(
            "             {} more cut off at the model's limit; raise --max-tokens",
            tally.cut_off
        );
    }
    say!("  log        skillrein audit show {}", run.log);
    match failure.split_first() {
        None => say!(
            "pass, with {}: {} is now {level}",
            count(run.examples.len(), "example"),
            tested.name
        ),
        Some((why, details)) => {
            say!("fail: {why}");
            details.iter().for_each(|line| say!("  {line}"));
            say!("{} stays {level}", tested.name);
        }
    }
}
