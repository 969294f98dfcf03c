//! Approving and revoking, on the terms of `approve` and `trust revoke`.

use std::collections::BTreeSet;

use serde::Deserialize;
use skillrein_core::{
    approval::{Reviewed, Revocation},
    base::{Error, Result},
    ledger::Terms,
    model::{Capability, Digest, Level},
    skill::Tree,
    trust::Attested,
};
use skillrein_scan as scan;

use super::{Inventory, versions::changed_meanwhile};
use crate::{
    console::{Caller, team},
    install::{Earlier, Sessions, needs::Needs},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    /// Of the bytes that the page showed.
    digest: String,
    pub level: Level,
    caps: Vec<String>,
    /// The `deny` findings that the person accepted.
    pub accept: BTreeSet<String>,
}

impl Approve {
    pub fn caps(&self) -> Result<BTreeSet<Capability>> {
        let parse = |text: &String| {
            let capability: Capability = text.parse()?;
            capability.fit_for_manifest().map(|()| capability)
        };
        self.caps.iter().map(parse).collect::<Result<_, String>>().map_err(Error::input)
    }

    pub fn check_accepts(&self, denials: &[String]) -> Result<()> {
        let open =
            Vec::from_iter(denials.iter().filter(|denial| !self.accept.contains(*denial)).cloned());
        if open.is_empty() {
            return Ok(());
        }
        Err(Error::check("it is not approved: it has deny findings that you did not accept")
            .details(open))
    }
}

pub fn approve(caller: Caller<'_>, id: &str, order: Approve) -> Result<()> {
    if let Some((team, id)) = caller.team.zip(team::own(id)) {
        return team.approve(id, &order);
    }
    let mut inventory = Inventory::load(caller.console)?;
    let skill = inventory.find(id)?.found.skill()?;
    let tree = Tree::read(&skill.path)?;
    let digest = tree.digest();
    if digest.to_string() != order.digest {
        return Err(changed_meanwhile());
    }
    let (assessment, sessions) =
        (inventory.assess(&skill)?, Sessions::read(&inventory.operator.home));
    let earlier =
        Earlier::find(&skill, &tree, assessment.pinned(), &inventory.operator, &sessions)?;
    let (mut offered, label, evidence) = earlier
        .map(|Earlier { declined, terms, .. }| {
            (&declined | &terms.caps, terms.label, terms.evidence)
        })
        .unwrap_or_default();
    let evidence = evidence.filter(|_| order.level > Level::Declared);
    let terms = Terms { level: order.level, label, caps: order.caps()?, evidence };
    let attested = Attested { name: &skill.name, digest, caps: &terms.caps, level: terms.level };
    inventory.operator.trust.check_evidence(attested, terms.evidence.as_deref())?;
    inventory.operator.trust.check_digest(digest)?;
    inventory.operator.trust.check_clearance(&terms.label)?;
    let report = scan::skill(&skill.path, &tree)?;
    let accepted = Vec::from_iter(report.denials().map(scan::Finding::record));
    let suggestions = Needs::new(&report, &sessions, Some(digest)).suggestions();
    offered.extend(suggestions.into_iter().map(|suggestion| suggestion.capability));
    let declined = Vec::from_iter(&offered - &terms.caps);
    order.check_accepts(&accepted)?;

    caller.record(format!("approve {} {digest} at {}", skill.name, terms.level))?;
    inventory.operator.approve(&skill, Reviewed { tree, terms, accepted, declined }).map(drop)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    digest: String,
}

pub fn revoke(caller: Caller<'_>, id: &str, order: &Revoke) -> Result<()> {
    if let Some((team, id)) = caller.team.zip(team::own(id)) {
        return team.revoke(id);
    }
    let inventory = Inventory::load(caller.console)?;
    let row = inventory.find(id)?;
    let digest: Digest = order.digest.parse().map_err(Error::input)?;
    let skill = row.found.skill()?;
    let is_known =
        inventory.operator.ledger.manifests(&skill).iter().any(|known| known.digest == digest);
    if row.facts.digest != Some(digest) && !is_known {
        return Err(changed_meanwhile());
    }
    caller.record(format!("revoke {} {digest}", skill.name))?;
    inventory.operator.revoke(Revocation::Digest(digest)).map(drop)
}
