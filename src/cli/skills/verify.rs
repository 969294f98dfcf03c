//! `skillrein verify`.

use std::path::PathBuf;

use crate::{
    base::{
        Result,
        text::{abridge, say},
    },
    cli::{Exit, FAILED_CHECK, Operator, SUCCESS},
    skill::SkillDir,
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "DIR", default_value = ".")]
    dirs: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let Operator { trust, ledger, .. } = Operator::load()?;
    let mut exit = SUCCESS;
    for skill in args.dirs.iter().map(|dir| SkillDir::open(dir)).collect::<Result<Vec<_>>>()? {
        let assessment = ledger.assess(&skill, &trust)?;
        say!("{:<8} {}  {}", assessment.status(), skill.name, skill.path.display());
        if let Some(refusal) = assessment.refusal() {
            exit = FAILED_CHECK;
            say!("  {}", refusal.message);
            abridge(assessment.changes().into_iter(), 50).iter().for_each(|line| say!("  {line}"));
            say!("  help: {}", refusal.reason.help());
        }
    }
    Ok(exit)
}
