//! `skillrein approve`.

use std::path::PathBuf;

use super::{Review, ReviewArgs, Reviewed};
use crate::{
    audit::{Event, Log},
    base::{Result, error::Fault, text::say},
    cli::{Exit, FAILED_CHECK, Operator, SUCCESS, report},
    skill::SkillDir,
    trust::{OwnKey, Trust},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    review: ReviewArgs,
}

pub fn run(args: &Args) -> Result<Exit> {
    let operator = Operator::load()?;
    // Every folder is read first, so that one bad argument approves nothing.
    let skills = args.dirs.iter().map(|dir| SkillDir::open(dir)).collect::<Result<Vec<_>>>()?;
    let reviews = skills.iter().map(|skill| {
        let assessment = operator.ledger.assess(skill, &operator.trust)?;
        Review::prepare(skill, assessment.pinned(), &args.review, &operator)
    });
    let mut exit = SUCCESS;
    for (skill, review) in skills.iter().zip(reviews.collect::<Result<Vec<_>>>()?) {
        match review.ask() {
            Ok(Some(reviewed)) => {
                sign(skill, reviewed, &operator)?;
                continue;
            }
            Ok(None) => say!("not approved"),
            // One refused skill does not hold up the others.
            Err(error) if error.fault == Fault::Check => {
                report(&error);
            }
            Err(error) => return Err(error),
        }
        exit = FAILED_CHECK;
    }
    Ok(exit)
}

fn sign(skill: &SkillDir, reviewed: Reviewed, operator: &Operator) -> Result<()> {
    let Operator { home, settings, ledger, .. } = operator;
    let Reviewed { tree, terms, accepted } = reviewed;
    let key = OwnKey::Operator.load_or_create(home)?;
    // The key may be new, and the trust root that was locked earlier would lack it.
    let trust = Trust::bootstrap(home, settings)?;
    let path = skill.path.clone().into();
    let verified = ledger.approve(skill, &tree, terms, &key, &trust, |manifest| {
        Log::announce(home, Event::SkillApproved { path, manifest: manifest.clone(), accepted })
    })?;
    let manifest = verified.manifest();
    say!("approved {} at {}, version {}", manifest.name, manifest.verification, manifest.version);
    Ok(())
}
