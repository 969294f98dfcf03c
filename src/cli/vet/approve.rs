//! `skillrein approve`.

use std::path::PathBuf;

use crate::{
    audit::{Event, Log},
    base::{
        Error, Result,
        text::{abridge, count, say},
    },
    cli::{Exit, FAILED_CHECK, Operator, SUCCESS, confirm},
    ledger::{Assessment, Terms},
    model::{Capability, Label, Level},
    skill::{SkillDir, Tree},
    trust::{OwnKey, Refusal, Trust, require_evidence},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// How far you vouch for it
    #[arg(long, value_enum, default_value_t = Level::Declared)]
    level: Level,
    /// Grant exactly these, as in 'fs.write.irrev(out/**)' [default: what it was granted before]
    #[arg(long = "cap", value_name = "CAP")]
    caps: Vec<Capability>,
    /// Its classification: RANK[:COMPARTMENT,…][/AUDIENCE,…] [default: as before, or public]
    #[arg(long)]
    label: Option<Label>,
    /// Approve without being asked
    #[arg(long, short)]
    yes: bool,
}

struct Candidate {
    skill: SkillDir,
    tree: Tree,
    terms: Terms,
    assessment: Assessment,
}

pub fn run(args: &Args) -> Result<Exit> {
    args.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)?;
    require_evidence(args.level).map_err(refused)?;
    let operator = Operator::load()?;
    // Every folder is read first, so that one bad argument approves nothing.
    let candidates =
        args.dirs.iter().map(|dir| Candidate::new(SkillDir::open(dir)?, args, &operator));
    let mut exit = SUCCESS;
    for candidate in candidates.collect::<Result<Vec<_>>>()? {
        candidate.review();
        if args.yes || confirm(&format!("Approve {}?", candidate.skill.name))? {
            candidate.approve(&operator)?;
        } else {
            say!("not approved");
            exit = FAILED_CHECK;
        }
    }
    Ok(exit)
}

impl Candidate {
    fn new(skill: SkillDir, args: &Args, operator: &Operator) -> Result<Self> {
        let tree = Tree::read(&skill.path)?;
        if let Some(link) = tree.escaping_links().next() {
            let link = skill.path.join(link);
            return Err(Error::check(format!("the symlink {} leaves the skill", link.display()))
                .help("replace it with a copy of what it points to"));
        }
        let assessment = operator.ledger.assess(&skill, &operator.trust)?;
        let before = assessment.pinned().map(|pinned| pinned.manifest());
        let terms = Terms {
            level: args.level,
            label: args.label.as_ref().or(before.map(|m| &m.label)).cloned().unwrap_or_default(),
            caps: match before {
                Some(manifest) if args.caps.is_empty() => manifest.caps.clone(),
                _ => args.caps.iter().cloned().collect(),
            },
        };
        operator.trust.check_digest(tree.digest()).map_err(refused)?;
        operator.trust.check_clearance(&terms.label).map_err(refused)?;
        Ok(Self { skill, tree, terms, assessment })
    }

    fn review(&self) {
        let Self { skill, tree, terms, assessment } = self;
        say!("{}  {}", skill.name, skill.path.display());
        say!("  {}, {}", tree.digest(), count(tree.entries.len(), "file"));
        let lines = match assessment.pinned() {
            Some(pinned) => tree.changes_since(pinned.tree()),
            None => tree.entries.keys().map(|path| path.display().to_string()).collect(),
        };
        abridge(lines.into_iter(), 20).iter().for_each(|line| say!("    {line}"));
        say!("  level {}, label {}", terms.level, terms.label);
        terms.caps.iter().for_each(|cap| say!("  grant {cap}"));
    }

    fn approve(self, operator: &Operator) -> Result<()> {
        let Operator { home, settings, ledger, .. } = operator;
        let key = OwnKey::Operator.load_or_create(home)?;
        // The key may be new, and the trust root that was locked earlier would lack it.
        let trust = Trust::bootstrap(home, settings)?;
        let path = self.skill.path.clone().into();
        let verified =
            ledger.approve(&self.skill, &self.tree, self.terms, &key, &trust, |manifest| {
                let manifest = manifest.clone();
                Log::announce(home, Event::SkillApproved { path, manifest, accepted: Vec::new() })
            })?;
        let manifest = verified.manifest();
        say!(
            "approved {} at {}, version {}",
            manifest.name,
            manifest.verification,
            manifest.version
        );
        Ok(())
    }
}

fn refused(refusal: Refusal) -> Error {
    Error::check(refusal.message).help(refusal.reason.help())
}
