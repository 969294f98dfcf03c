//! Orders that change what a fleet may do.

use std::{collections::BTreeSet, path::Path};

use skillrein_core::{
    base::{
        Error, Result,
        text::{count, say},
    },
    skill::{SkillDir, Tree},
};
use skillrein_guardian::{
    inspect,
    operator::{
        Order,
        report::{Sighting, Skill, StoredQuestion},
    },
    registry::{Approval, Terms},
    wire::{Name, digest::AnyDigest},
};
use skillrein_scan::Rule;

use super::{Fleet, reports};
use crate::{
    cli::{
        Exit, Operator, confirm,
        vet::{Review, ReviewArgs},
    },
    install::Sessions,
};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// A skill's folder, to review; or, without its bytes, what `fleet pending` shows
    #[arg(value_name = "DIR|NAME@DIGEST")]
    skill: String,
    /// The id that agents register the folder under [default: its name]
    #[arg(long, value_name = "ID")]
    id: Option<Name>,
    /// It may load exactly these skills [default: those that it registers as composed]
    #[arg(long, value_name = "ID", num_args = 0.., value_delimiter = ',')]
    composes: Option<Vec<Name>>,
    #[command(flatten)]
    review: ReviewArgs,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    #[arg(value_name = "DIGEST|DIR")]
    skill: String,
    /// For the record
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Answer {
    Allow,
    Deny,
}

/// A digest that was cut short would pass for a name, and be found nowhere.
pub fn in_full(skill: Name) -> Result<Name> {
    if skill.starts_with("sha256:") || skill.starts_with("sha512:") {
        skill.parse::<AnyDigest>().map_err(Error::input)?;
    }
    Ok(skill)
}

pub fn approve(fleet: &Fleet, args: ApproveArgs) -> Result<Exit> {
    let pair = args.skill.rsplit_once('@').filter(|_| !Path::new(&args.skill).exists());
    let mut approval = match pair {
        Some((name, digest)) => unseen(
            fleet,
            name.parse().map_err(Error::input)?,
            digest.parse().map_err(Error::input)?,
            &args,
        )?,
        None => reviewed(Path::new(&args.skill), &args.review)?,
    };

    approval.name = args.id.unwrap_or(approval.name);
    approval.terms.composes = args.composes.map(BTreeSet::from_iter);
    fleet.order(Order::Approve(approval), |it: &Approval| {
        say!("approved {} at {} for the fleet", it.name, it.terms.level);
        [&it.digest].into_iter().chain(&it.twin).for_each(|digest| say!("  {digest}"));
    })
}

/// The rules among what `--accept` names. It may also name single findings of a folder's review.
fn rules_in(args: &ReviewArgs) -> BTreeSet<String> {
    args.accept.iter().filter(|it| Rule::ALL.iter().any(|rule| rule.id() == *it)).cloned().collect()
}

fn reviewed(dir: &Path, args: &ReviewArgs) -> Result<Approval> {
    let (skill, operator) = (SkillDir::open(dir)?, Operator::load()?);
    let review = Review::prepare(&skill, None, args, &operator, &Sessions::read(&operator.home))?;
    say!("{}  {}", skill.name, skill.path.display());
    let it = review.ask()?;
    let accepted = &inspect::accepted_in(&skill.path, &it.tree)? | &rules_in(args);
    let (level, label, caps) = (it.terms.level, it.terms.label, it.terms.caps);
    Ok(Approval {
        name: skill.name.as_str().parse().map_err(Error::input)?,
        digest: it.tree.digest().into(),
        twin: Some(inspect::sha512_of(&skill.path, &it.tree)?),
        terms: Terms { level, label, caps, accepted, composes: None },
    })
}

fn unseen(fleet: &Fleet, name: Name, digest: AnyDigest, args: &ApproveArgs) -> Result<Approval> {
    let (review, accepted) = (&args.review, rules_in(&args.review));
    review.check()?;
    if let Some(other) = review.accept.iter().find(|it| !accepted.contains(*it)) {
        return Err(Error::input(format!("`{other}` is not a rule of the scanner"))
            .help("name a rule that `skillrein fleet pending` shows"));
    }
    let known = fleet.console.send::<Vec<Skill>>(Order::Skills {})?;
    let known = known.iter().find(|it| it.name == *name && it.digest == digest.as_str());
    if !fleet.json {
        match known {
            Some(known) => reports::skill(known),
            None => say!("{name}@{digest}  not registered by any client yet"),
        }
        say!("  level {}, label {}", review.level(), review.label.clone().unwrap_or_default());
        review.caps.iter().for_each(|cap| say!("  grant {cap}"));
    }
    let denying =
        known.iter().flat_map(|it| &it.claims).flat_map(|it| it.inspection.denying_rules());
    let open = Vec::from_iter(
        denying.filter(|it| !accepted.contains(*it)).map(|it| format!("--accept {it}")),
    );
    if !open.is_empty() {
        return Err(Error::check(format!(
            "{name} is not approved: it has {}",
            count(open.len(), "deny finding")
        ))
        .help(format!("if you have read the skill and trust it, add {}", open.join(" "))));
    }
    if !review.yes && !confirm(&format!("Approve {name} without its bytes?"))? {
        return Err(Error::check(format!("{name} was not approved, so nothing changed")));
    }
    let (level, label) = (review.level(), review.label.clone().unwrap_or_default());
    let terms = Terms {
        level,
        label,
        caps: review.caps.iter().cloned().collect(),
        accepted,
        composes: None,
    };
    Ok(Approval { name, digest, twin: None, terms })
}

pub fn revoke(fleet: &Fleet, RevokeArgs { skill, reason }: RevokeArgs) -> Result<Exit> {
    let (digest, twin): (AnyDigest, _) = if Path::new(&skill).exists() {
        let dir = SkillDir::open(Path::new(&skill))?.path;
        let tree = Tree::read(&dir)?;
        (tree.digest().into(), Some(inspect::sha512_of(&dir, &tree)?))
    } else {
        let digest = skill.rsplit('@').next().unwrap_or_default().parse();
        (
            digest
                .map_err(|e| Error::input(e).help("`skillrein fleet skills` lists the digests"))?,
            None,
        )
    };
    let order = Order::Revoke { digest: digest.clone(), twin, reason };
    fleet.order(order, |found: &Vec<Sighting>| {
        say!("revoked {digest} for the fleet");
        if !found.is_empty() {
            say!("it is loaded in {}, whose calls are now denied:", count(found.len(), "session"));
            reports::sightings(found);
        }
    })
}

pub fn answer(fleet: &Fleet, question: Name, answer: Answer) -> Result<Exit> {
    let allow = answer == Answer::Allow;
    fleet.order(
        Order::Answer { question, allow, lasting: false, reason: None },
        |it: &StoredQuestion| {
            say!("{}:", if allow { "allowed once" } else { "denied" });
            it.prompt.calls.iter().for_each(|call| say!("  {call}"));
        },
    )
}

pub fn prune(fleet: &Fleet, days: u16) -> Result<Exit> {
    fleet.order(Order::Prune { days }, |it: &serde_json::Value| {
        let sessions = it.get("sessions").and_then(serde_json::Value::as_u64).unwrap_or(0);
        say!("deleted {}", count(sessions as usize, "session"));
    })
}
