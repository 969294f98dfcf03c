//! `steps/skillRegister`.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;
use skillrein_core::{
    base::Result,
    model::{GuardianPolicy, Level, Profile},
};

use super::turn::Turn;
use crate::{
    capabilities,
    inspect::{Artifact, Inspection},
    registry::{Claims, SCAN_DENIED, Standing},
    wire::{Name, agbom::Type, hooks::Registration, verdict::Verdict},
};

/// A registration beside the session's AgBOM.
#[derive(Default, Serialize)]
struct Comparison {
    /// Declared, although nothing that the skill composes exposes it.
    excess_capabilities: BTreeSet<Name>,
    /// Exposed by what it composes, and not declared.
    undeclared_capabilities: BTreeSet<Name>,
    /// Not in the capability table.
    unknown_capabilities: BTreeSet<Name>,
    /// Composed, and not in the AgBOM.
    unknown_components: BTreeSet<Name>,
    /// Bundled, and not in the AgBOM as a model.
    unlisted_models: BTreeSet<Name>,
}

pub fn malformed_digest() -> Verdict {
    Verdict::deny("digest_malformed", "the digest is not hex or base64 of its algorithm's length")
}

pub fn revoked(name: &str) -> Verdict {
    Verdict::deny("skill_revoked", format!("an operator has revoked this digest of {name}"))
}

fn list<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    Vec::from_iter(names.into_iter().map(|it| &**it)).join(", ")
}

impl Turn<'_> {
    pub fn register(&mut self, it: &Registration, inspection: &Inspection) -> Result<Verdict> {
        let (name, client) = (&*it.skill_id, &*self.request.client);
        self.subject = name.to_owned();
        let Some(digest) = it.definition.digest.digest() else { return Ok(malformed_digest()) };
        self.subject = format!("{name} {digest}");
        let standing = Standing::read(self.db, name, &digest)?;
        let comparison = self.compare(it)?;
        standing.register(
            self.db,
            client,
            &Claims { registration: it, inspection: inspection.clone() },
        )?;

        let verdict = if standing.is_revoked {
            revoked(name)
        } else if let Some((code, why)) = self.objection(it, inspection, &comparison, &standing) {
            standing.deny(self.db, name, client, code, &why)?;
            Verdict::deny(code, why).noting("queued_for_review")
        } else if let Some(why) = standing.denial(self.db, name, client)? {
            Verdict::deny("skill_denied", format!("it was denied before, because {why}"))
        } else {
            self.place(name, digest.as_str(), "registered")?;
            let footing = &mut self.session.state.footing;
            if standing.level() == Level::Unverified
                && !std::mem::replace(&mut footing.is_wary, true)
            {
                self.save()?;
            }
            Verdict::allow().noting(if standing.approval.is_some() {
                "approved"
            } else {
                "unverified"
            })
        };

        let remarks = [
            (!inspection.is_scanned(), "unscanned"),
            (!comparison.excess_capabilities.is_empty(), "excess_capabilities"),
            (!comparison.unlisted_models.is_empty(), "unlisted_models"),
        ];
        let remarks =
            remarks.into_iter().filter(|(applies, code)| *applies && !verdict.codes.contains(code));
        let verdict =
            Vec::from_iter(remarks).into_iter().fold(verdict, |it, (_, code)| it.noting(code));
        let data = json!({
            "level": standing.level(),
            "capabilities": Vec::from_iter(standing.terms().iter().flat_map(|it| &it.caps)),
            "scan": inspection.verdict(),
            "findings": inspection.findings,
            "artifact": inspection.artifact,
            "models": it.composition.models,
            "comparison": comparison,
        });
        Ok(verdict.with_data(data))
    }

    fn objection(
        &self,
        it: &Registration,
        inspection: &Inspection,
        comparison: &Comparison,
        standing: &Standing,
    ) -> Option<(&'static str, String)> {
        let is_accepted =
            |rule: &String| standing.terms().is_some_and(|it| it.accepted.contains(rule));
        let findings = inspection.findings.iter().filter(|it| it.denies && !is_accepted(&it.rule));
        let findings =
            Vec::from_iter(findings.map(|it| format!("{} at line {}", it.rule, it.line)));
        let policy = |has: fn(&GuardianPolicy) -> bool| self.rules.policies.iter().any(has);
        let Comparison { excess_capabilities: excess, unlisted_models: models, .. } = comparison;
        let is_approved = standing.approval.is_some();

        Some(if inspection.artifact == Artifact::Mismatch {
            ("artifact_mismatch", "the Guardian's copy of it no longer has this digest".to_owned())
        } else if !findings.is_empty() {
            (SCAN_DENIED, format!("the scanner found {}", findings.join(", ")))
        } else if let Some(objection) =
            self.rules.policies.iter().find_map(|policy| origin(policy, it))
        {
            objection
        } else if !excess.is_empty() && policy(|it| it.deny_excess_capabilities) {
            ("excess_capabilities", format!("nothing that it composes exposes {}", list(excess)))
        } else if !models.is_empty() && policy(|it| it.deny_unlisted_models) {
            ("unlisted_models", format!("the AgBOM lacks its models {}", list(models)))
        } else if !is_approved && self.rules.profile == Profile::Enclaved {
            ("skill_not_approved", "no operator has approved this name and digest".to_owned())
        } else if !is_approved && !inspection.is_scanned() && policy(|it| it.deny_unscanned) {
            ("unscanned", "it came without a body to scan".to_owned())
        } else {
            return None;
        })
    }

    fn compare(&mut self, it: &Registration) -> Result<Comparison> {
        let (composition, declared) = (&it.composition, &it.declared_capabilities);
        let (mut found, mut exposed) = (Comparison::default(), BTreeSet::new());
        let parts = self.components(composition.parts())?;
        let served = parts.values().filter_map(|part| part.mcp_server_fields.as_ref());
        let served = self.components(served.flat_map(|it| &it.tools))?;
        for part in parts.values().chain(served.values()) {
            exposed.extend(part.tool_fields.iter().map(|tool| &tool.capability));
            exposed.extend(part.skill_fields.iter().flat_map(|it| &it.declared_capabilities));
        }
        found.unknown_components =
            composition.parts().filter(|id| !parts.contains_key(id)).cloned().collect();
        let is_model = |id: &Name| parts.get(id).is_some_and(|part| part.kind == Type::Model);
        found.unlisted_models =
            composition.models.iter().filter(|id| !is_model(id)).cloned().collect();
        found.unknown_capabilities =
            declared.iter().filter(|it| capabilities::kind_of(it).is_none()).cloned().collect();

        // A skill that composes no tools gives nothing to compare with.
        if !composition.tools.is_empty() || !composition.mcp_servers.is_empty() {
            let declared = BTreeSet::from_iter(declared);
            found.excess_capabilities = uncovered(&declared, &exposed);
            found.undeclared_capabilities = uncovered(&exposed, &declared);
        }
        Ok(found)
    }
}

/// Two names in the standard's vocabulary are compared as they are, since it tells writing from
/// deleting. One of ours stands for all that the table maps to it.
fn uncovered(names: &BTreeSet<&Name>, cover: &BTreeSet<&Name>) -> BTreeSet<Name> {
    let kinds = BTreeSet::from_iter(cover.iter().filter_map(|it| capabilities::kind_of(it)));
    let own = BTreeSet::from_iter(cover.iter().map(|it| &***it));
    let is_covered = |name: &Name| {
        cover.contains(name)
            || capabilities::kind_of(name).is_some_and(|kind| {
                own.contains(kind.as_str()) || kind.as_str() == &**name && kinds.contains(&kind)
            })
    };
    names.iter().copied().filter(|it| !is_covered(it)).cloned().collect()
}

fn origin(policy: &GuardianPolicy, it: &Registration) -> Option<(&'static str, String)> {
    let Some(provenance) = &it.registration_provenance else {
        let is_required =
            policy.require_provenance || policy.origins.is_some() || policy.sources.is_some();
        let why = "the policy requires `registration_provenance`";
        return is_required.then(|| ("provenance_required", why.to_owned()));
    };
    if policy.origins.as_ref().is_some_and(|allowed| !allowed.contains(&provenance.origin)) {
        return Some((
            "origin_not_allowed",
            format!("the policy allows no skill from {}", provenance.origin),
        ));
    }
    let source = provenance.source_id.as_ref().map_or("", |it| &it.0);
    let is_foreign = policy
        .sources
        .as_ref()
        .is_some_and(|all| !all.iter().any(|it| lies_in(source, it.as_str())));
    is_foreign
        .then(|| ("source_not_allowed", "the policy does not list its `source_id`".to_owned()))
}

/// Whatever their schemes. What a server might read as a way back up lies in nothing.
fn lies_in(source: &str, prefix: &str) -> bool {
    let [source, prefix] = [source, prefix].map(|text| {
        let schemed = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
        schemed.map_or(text, |(_, rest)| rest)
    });
    source.strip_prefix(prefix.trim_end_matches('/')).is_some_and(|rest| {
        (rest.is_empty() || rest.starts_with('/'))
            && !rest.contains("..")
            && !rest.contains(['%', '\\'])
    })
}
