//! `skillrein prove`.

use std::path::PathBuf;

use serde_json::json;
use skillrein_core::{
    base::{
        Result, files,
        text::{count, say},
    },
    gate::{BrokerChoice, Obligation},
    model::{Level, Manifest, Method, certificate::check_provable},
    skill::SkillDir,
};
use skillrein_runtime::Terms;

use super::{
    Exit, FAILED_CHECK, Operator, SUCCESS, named, print_json,
    test::{check_writable, own_approval, raise, write_evidence},
};
use crate::ensemble::{self, Examples, Proof};

#[derive(clap::Args)]
#[command(
    after_help = "For a skill that has its certificate, and with no --example, it checks that \
                        again and changes nothing."
)]
pub struct Args {
    /// A skill that you have approved, by its name or folder
    dir: PathBuf,
    /// A command that must succeed closed [default: those of its test, or else each of its scripts]
    #[arg(long = "example", value_name = "CMD")]
    examples: Vec<String>,
    /// Run the examples on a copy of this folder [default: generated documents, as for `test`]
    #[arg(long, value_name = "DIR")]
    sample: Option<PathBuf>,
    /// Run them in this new folder, and keep it
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Also write the signed certificate here
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Write the proof's obligations here in SMT-LIB, for a solver such as Z3
    #[arg(long, value_name = "FILE")]
    smt: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    let (operator, skill) = (Operator::load()?, SkillDir::open(&named::folder(&args.dir)?)?);
    args.evidence.iter().chain(&args.smt).try_for_each(|file| check_writable(file))?;
    let only_checks = |manifest: &Manifest| manifest.is_proved() && args.examples.is_empty();
    let approved = own_approval(&operator, &skill, Level::Formal, only_checks)?.manifest().clone();
    let (only_checks, mut evidence) =
        (only_checks(&approved), approved.evidence.as_deref().cloned());
    let examples = match evidence.as_ref().map(|evidence| &evidence.claim().method) {
        _ if only_checks || !args.examples.is_empty() => Examples::Named(args.examples),
        Some(Method::Ensemble(run)) if !run.examples.is_empty() => {
            Examples::Named(run.examples.clone())
        }
        _ => Examples::Scripts,
    };
    let terms =
        Terms { workspace: args.workspace, broker: BrokerChoice::Policy, ..Terms::default() };
    let proof = match check_provable(&approved.caps) {
        Ok(()) => ensemble::prove(
            &operator.home,
            (&skill, &approved),
            examples,
            args.sample.as_deref(),
            terms,
        )?,
        Err(why) => Err(vec![why, "help: approve it with narrower grants".to_owned()]),
    };
    if let Ok(Proof { certificate, obligations }) = &proof {
        if !only_checks {
            evidence = Some(raise(&skill, &approved, Method::Certificate(certificate.clone()))?.0);
        }
        args.evidence.iter().zip(&evidence).try_for_each(|(file, it)| write_evidence(file, it))?;
        let write =
            |file: &PathBuf| files::replace(file, Obligation::smt(obligations).as_bytes(), 0o644);
        args.smt.iter().try_for_each(write)?;
    }
    let level = if proof.is_ok() { Level::Formal } else { approved.verification };
    if args.json {
        print_json(&json!({
            "name": skill.name,
            "passed": proof.is_ok(),
            "level": level,
            "failure": proof.as_ref().err().cloned().unwrap_or_default(),
            "evidence": evidence.filter(|_| proof.is_ok()),
        }))?;
    } else {
        show(&approved, &proof, only_checks);
    }
    Ok(if proof.is_ok() { SUCCESS } else { FAILED_CHECK })
}

fn show(approved: &Manifest, proof: &Result<Proof, Vec<String>>, only_checks: bool) {
    let name = &approved.name;
    say!("{name} {}", approved.digest.short());
    match proof {
        Ok(Proof { certificate, obligations }) => {
            obligations.iter().for_each(|obligation| say!("  proved  {}", obligation.claim));
            certificate.examples.iter().for_each(|example| say!("  ran     {example}"));
            say!("  log     skillrein audit show {}", certificate.log);
            if only_checks {
                say!("pass: the certificate of {name} holds on this machine");
            } else {
                say!(
                    "pass, with {}: {name} is now formal",
                    count(certificate.examples.len(), "example")
                );
                if certificate.examples.is_empty() {
                    say!(
                        "  nothing shows that it still works closed: name a command with --example"
                    );
                }
            }
        }
        Err(lines) => {
            lines.iter().take(1).for_each(|why| say!("fail: {why}"));
            lines.iter().skip(1).for_each(|line| say!("  {line}"));
            say!("{name} stays {}", approved.verification);
        }
    }
}
