//! The commands that change what a fleet may do.

use std::{collections::BTreeSet, path::Path};

use serde_json::json;
use skillrein_core::{
    base::{
        Error, Result,
        text::{count, note, say},
    },
    ledger,
    model::{Digest, Level},
    skill::{SkillDir, Tree},
    trust::read_evidence,
};
use skillrein_guardian::{
    inspect,
    operator::{
        AdminRequest,
        report::{Skill, SkillInSession, StoredQuestion},
    },
    registry::{Approval, Terms},
    upload::Upload,
    wire::{Name, digest::AnyDigest},
};
use skillrein_scan::Rule;

use super::{Fleet, reports};
use crate::{
    cli::{
        Exit, Operator, confirm, named,
        vet::{Review, ReviewArgs},
    },
    install::{Earlier, Sessions},
};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// A skill's folder, to review; or, without its bytes, what `fleet pending` shows
    #[arg(value_name = "DIR|NAME@DIGEST")]
    skill: String,
    /// The id that agents register the folder under [default: its name]
    #[arg(long, value_name = "ID")]
    id: Option<Name>,
    /// It may load exactly these skills [default: as before, or those that it registers as
    /// composed]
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
pub enum AllowOrDeny {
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
    let registry = fleet.client.send::<Vec<Skill>>(AdminRequest::Skills {})?;
    let mut approval = match pair {
        Some((name, digest)) => {
            let name = args.id.map_or_else(|| name.parse().map_err(Error::input), Ok)?;
            unseen(fleet, &registry, name, digest, &args.review)?
        }
        None => reviewed(fleet, &registry, Path::new(&args.skill), args.id, &args.review)?,
    };
    if let Some((known, was)) = Skill::earlier(&registry, &approval.name, approval.digest.as_str())
    {
        // A finding is accepted for one set of bytes.
        if known.digest == approval.digest.as_str() {
            approval.terms.accepted.extend(was.accepted.clone());
        }
        approval.terms.composes.clone_from(&was.composes);
    }
    approval.terms.composes = args.composes.map(BTreeSet::from_iter).or(approval.terms.composes);
    fleet.change(AdminRequest::Approve(approval), |approved: &Approval| {
        say!("approved {} at {} for the fleet", approved.name, approved.terms.level);
        [&approved.digest].into_iter().chain(&approved.twin).for_each(|digest| say!("  {digest}"));
    })
}

fn find<'r>(registry: &'r [Skill], name: &str, digest: &AnyDigest) -> Option<&'r Skill> {
    registry.iter().find(|skill| skill.name == name && skill.digest == digest.as_str())
}

/// The rules among what `--accept` names. It may also name single findings of a folder's review.
fn rules_in(args: &ReviewArgs) -> BTreeSet<String> {
    args.accept
        .iter()
        .filter(|name| Rule::ALL.iter().any(|rule| rule.id() == *name))
        .cloned()
        .collect()
}

fn earlier(registry: &[Skill], name: &str, digest: Digest) -> Option<Earlier> {
    let new = AnyDigest::from(digest);
    let (known, was) = Skill::earlier(registry, name, new.as_str())?;
    let Terms { level, label, caps, declined, proof, .. } = was.clone();
    // An approval that came from a ledger has no refusals, so those of all versions count.
    let versions = registry.iter().filter(|skill| skill.name == name);
    let others = versions.filter_map(|skill| skill.terms.as_ref()?.declined.clone());
    Some(Earlier {
        digest: known.digest.parse().ok(),
        terms: ledger::Terms { level, label, caps, evidence: proof },
        is_complete: declined.is_some(),
        declined: others.chain(declined).flatten().collect(),
        only_narrows: known.terms.is_none(),
        origin: (known.digest != new.as_str()).then(|| origin(known)),
    })
}

fn origin(known: &Skill) -> String {
    format!("{}@{:.19}, which is {}", known.name, known.digest, known.status)
}

fn reviewed(
    fleet: &Fleet,
    registry: &[Skill],
    dir: &Path,
    id: Option<Name>,
    args: &ReviewArgs,
) -> Result<Approval> {
    let (skill, operator) = (SkillDir::open(&named::folder(dir)?)?, Operator::load()?);
    let name: Name = id.map_or_else(|| skill.name.as_str().parse().map_err(Error::input), Ok)?;
    let earlier = |tree: &Tree| Ok(earlier(registry, &name, tree.digest()));
    let sessions = Sessions::read(&operator.home);
    let review = Review::prepare_after(&skill, None, args, &operator, &sessions, earlier)?;
    say!("{}  {}", skill.name, skill.path.display());
    let agreed = review.ask()?;
    let accepted = &inspect::accepted_in(&skill.path, &agreed.tree)? | &rules_in(args);
    let upload = Upload::read(name.clone(), &skill.path, &agreed.tree)?;
    if let Err(error) = fleet.client.send::<()>(AdminRequest::Upload(upload)) {
        note!("note: the Guardian's console will not show its files: {}", error.message);
    }
    let (level, label, caps) = (agreed.terms.level, agreed.terms.label, agreed.terms.caps);
    let declined = Some(BTreeSet::from_iter(agreed.declined));
    let proof = agreed.terms.evidence.filter(|evidence| evidence.certificate().is_some());
    Ok(Approval {
        name,
        digest: agreed.tree.digest().into(),
        twin: Some(inspect::sha512_of(&skill.path, &agreed.tree)?),
        terms: Terms { level, label, caps, accepted, composes: None, declined, proof },
    })
}

fn unseen(
    fleet: &Fleet,
    registry: &[Skill],
    name: Name,
    digest: &str,
    review: &ReviewArgs,
) -> Result<Approval> {
    let digest: AnyDigest = digest.parse().map_err(Error::input)?;
    let known = find(registry, &name, &digest);
    let (earlier, was) = Skill::earlier(registry, &name, digest.as_str()).unzip();
    let other = earlier.filter(|earlier| earlier.digest != digest.as_str());
    // Evidence is for one set of bytes.
    let ceiling = if other.is_some() { Level::Declared } else { Level::Formal };
    let level = review.level.or(was.map(|was| was.level.min(ceiling))).unwrap_or(Level::Declared);
    let label = review.label.as_ref().or(was.map(|was| &was.label)).cloned().unwrap_or_default();
    let caps = match earlier.and_then(|earlier| earlier.terms.as_ref()) {
        Some(was) if review.caps.is_empty() => was.caps.clone(),
        _ => review.caps.iter().cloned().collect(),
    };
    let caps = review.change(caps)?;
    let accepted = rules_in(review);
    review.check()?;
    if let Some(other) = review.accept.iter().find(|name| !accepted.contains(*name)) {
        return Err(Error::input(format!("`{other}` is not a rule of the scanner"))
            .help("name a rule that `skillrein fleet pending` shows"));
    }
    if !fleet.json {
        match known {
            Some(known) => reports::skill(known),
            None => say!("{name}@{digest}  not registered by any client yet"),
        }
        other.iter().for_each(|other| say!("  follows   {}", origin(other)));
        say!("  level {level}, label {label}");
        if let Some(was) = was.filter(|was| (was.level, &was.label) != (level, &label)) {
            say!("    before: level {}, label {}", was.level, was.label);
        }
        caps.iter().for_each(|cap| say!("  grant {cap}"));
    }
    let claims = known.iter().flat_map(|skill| &skill.claims);
    let denying = claims.flat_map(|claims| claims.inspection.denying_rules());
    let open = denying.filter(|rule| !accepted.contains(*rule));
    let open = Vec::from_iter(open.map(|rule| format!("--accept {rule}")));
    if !open.is_empty() {
        let findings = count(open.len(), "deny finding");
        return Err(Error::check(format!("{name} is not approved: it has {findings}"))
            .help(format!("if you have read the skill and trust it, add {}", open.join(" "))));
    }
    if !review.yes && !confirm(&format!("Approve {name} without its bytes?"))? {
        return Err(Error::check(format!("{name} was not approved, so nothing changed")));
    }
    let declined = was.and_then(|was| was.declined_after(&caps));
    let named = review.evidence.as_deref().map(read_evidence).transpose()?.map(Box::new);
    let proof = named.or(was.and_then(|was| was.proof.clone())).filter(|_| level == Level::Formal);
    let terms = Terms { level, label, caps, accepted, composes: None, declined, proof };
    Ok(Approval { name, digest, twin: None, terms })
}

pub fn upload(fleet: &Fleet, dir: &Path, id: Option<Name>) -> Result<Exit> {
    let skill = SkillDir::open(&named::folder(dir)?)?;
    let name: Name = id.map_or_else(|| skill.name.as_str().parse().map_err(Error::input), Ok)?;
    let tree = Tree::read(&skill.path)?;
    let upload = Upload::read(name.clone(), &skill.path, &tree)?;
    let (digest, files, texts) =
        (tree.digest(), tree.entries.len(), upload.texts.len() + upload.redacted.len());
    fleet.client.send::<()>(AdminRequest::Upload(upload))?;
    fleet.show(&json!({ "name": name, "digest": digest, "files": files, "texts": texts }), |_| {
        say!("uploaded {name}@{digest}, with the text of {texts} of {}", count(files, "file"));
        say!("`skillrein ui --guardian {}` opens the console that shows it", fleet.address);
    })
}

pub fn revoke(fleet: &Fleet, RevokeArgs { skill, reason }: RevokeArgs) -> Result<Exit> {
    // A revocation is for good, so a name will not do: the copy here may not be the fleet's.
    let (digest, twin): (AnyDigest, _) = if Path::new(&skill).exists() {
        let dir = SkillDir::open(Path::new(&skill))?.path;
        let tree = Tree::read(&dir)?;
        (tree.digest().into(), Some(inspect::sha512_of(&dir, &tree)?))
    } else {
        let digest = skill.rsplit('@').next().unwrap_or_default().parse();
        let help = "`skillrein fleet skills` lists the digests";
        (digest.map_err(|cause| Error::input(cause).help(help))?, None)
    };
    let order = AdminRequest::Revoke { digest: digest.clone(), twin, reason };
    fleet.change(order, |found: &Vec<SkillInSession>| {
        say!("revoked {digest} for the fleet");
        if !found.is_empty() {
            say!("it is loaded in {}, whose calls are now denied:", count(found.len(), "session"));
            reports::skill_presence(found);
        }
    })
}

pub fn answer(fleet: &Fleet, question: Name, answer: AllowOrDeny) -> Result<Exit> {
    let allow = answer == AllowOrDeny::Allow;
    fleet.change(
        AdminRequest::Answer { question, allow, lasting: false, reason: None },
        |answered: &StoredQuestion| {
            say!("{}:", if allow { "allowed once" } else { "denied" });
            answered.prompt.calls.iter().for_each(|call| say!("  {call}"));
            if let Some(part) = answered.part {
                say!("this is {part}: nothing is carried out unless every part is allowed");
            }
            if answered.last_sent.is_none() {
                say!("its client learns this when it sends the call again");
            }
        },
    )
}

pub fn prune(fleet: &Fleet, days: u16) -> Result<Exit> {
    fleet.change(AdminRequest::Prune { days }, |pruned: &serde_json::Value| {
        let sessions = pruned.get("sessions").and_then(serde_json::Value::as_u64).unwrap_or(0);
        say!("deleted {}", count(sessions as usize, "session"));
    })
}
