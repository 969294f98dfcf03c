//! `steps/skillRegister`, `steps/skillLoad` and `steps/skillUnload`.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;
use skillrein_core::{
    base::Result,
    model::{GuardianPolicy, Level, Profile},
};

use super::{context::StepContext, state::Held};
use crate::{
    capabilities,
    inspect::{Artifact, Inspection},
    registry::{self, Claims, RegistryEntry, SCAN_DENIED},
    wire::{
        Name,
        agbom::Type,
        digest::AnyDigest,
        hooks::{Load, Registration, Trigger},
        verdict::Verdict,
    },
};

const MAX_DEPTH: usize = 64;
const MAX_SKILLS: usize = 1024;
/// The code that the standard's own Guardian gives for any load that it cannot vouch for.
const UNVERIFIABLE: &str = "skill_unverifiable";

/// A skill that may be loaded.
struct Eligible {
    level: Level,
    composes: BTreeSet<Name>,
}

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

pub fn denied(name: &str, why: &str) -> Verdict {
    Verdict::deny("skill_denied", format!("{name} was denied, because {why}"))
}

fn list<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    Vec::from_iter(names.into_iter().map(|name| &**name)).join(", ")
}

impl StepContext<'_> {
    pub fn register(
        &mut self,
        registration: &Registration,
        inspection: &Inspection,
    ) -> Result<Verdict> {
        let (name, client) = (&*registration.skill_id, &*self.request.client);
        self.subject = name.to_owned();
        let Some(digest) = registration.definition.digest.digest() else {
            return Ok(malformed_digest());
        };
        self.subject = format!("{name} {digest}");
        let registry_entry = RegistryEntry::read(self.db, name, &digest)?;
        let comparison = self.compare(registration)?;
        let claims = Claims { registration, inspection: inspection.clone() };
        registry_entry.register(self.db, client, &claims)?;

        let mut verdict = if registry_entry.is_revoked {
            revoked(name)
        } else if let Some((code, why)) =
            self.objection(registration, inspection, &comparison, &registry_entry)
        {
            registry_entry.deny(self.db, name, client, code, &why)?;
            Verdict::deny(code, why).noting("queued_for_review")
        } else if let Some(why) = registry_entry.denial(self.db, name, client)? {
            Verdict::deny("skill_denied", format!("it was denied before, because {why}"))
        } else {
            self.set_presence(name, digest.as_str(), "registered")?;
            let table_inputs = &mut self.session.state.table_inputs;
            if registry_entry.level() == Level::Unverified && !table_inputs.is_wary {
                table_inputs.is_wary = true;
                self.save()?;
            }
            let code = if registry_entry.approval.is_some() { "approved" } else { "unverified" };
            Verdict::allow().noting(code)
        };

        let remarks = [
            (!inspection.is_scanned(), "unscanned"),
            (!comparison.excess_capabilities.is_empty(), "excess_capabilities"),
            (!comparison.unlisted_models.is_empty(), "unlisted_models"),
        ];
        for (applies, code) in remarks {
            if applies && !verdict.codes.contains(&code) {
                verdict.codes.push(code);
            }
        }
        let data = json!({
            "level": registry_entry.level(),
            "capabilities": Vec::from_iter(registry_entry.terms().iter().flat_map(|terms| &terms.caps)),
            "scan": inspection.verdict(),
            "findings": inspection.findings,
            "artifact": inspection.artifact,
            "models": registration.composition.models,
            "comparison": comparison,
        });
        Ok(verdict.with_data(data))
    }

    fn objection(
        &self,
        registration: &Registration,
        inspection: &Inspection,
        comparison: &Comparison,
        registry_entry: &RegistryEntry,
    ) -> Option<(&'static str, String)> {
        let is_accepted = |rule: &String| {
            registry_entry.terms().is_some_and(|terms| terms.accepted.contains(rule))
        };
        let findings = inspection
            .findings
            .iter()
            .filter(|finding| finding.denies && !is_accepted(&finding.rule));
        let findings = Vec::from_iter(
            findings.map(|finding| format!("{} at line {}", finding.rule, finding.line)),
        );
        let policy = |has: fn(&GuardianPolicy) -> bool| self.rules.policies.iter().any(has);
        let Comparison { excess_capabilities: excess, unlisted_models: models, .. } = comparison;
        let is_approved = registry_entry.approval.is_some();

        Some(if inspection.artifact == Artifact::Mismatch {
            ("artifact_mismatch", "the Guardian's copy of it no longer has this digest".to_owned())
        } else if !findings.is_empty() {
            (SCAN_DENIED, format!("the scanner found {}", findings.join(", ")))
        } else if let Some(objection) =
            self.rules.policies.iter().find_map(|policy| origin(policy, registration))
        {
            objection
        } else if !excess.is_empty() && policy(|table| table.deny_excess_capabilities) {
            ("excess_capabilities", format!("nothing that it composes exposes {}", list(excess)))
        } else if !models.is_empty() && policy(|table| table.deny_unlisted_models) {
            ("unlisted_models", format!("the AgBOM lacks its models {}", list(models)))
        } else if !is_approved && self.rules.profile == Profile::Enclaved {
            ("skill_not_approved", "no operator has approved this name and digest".to_owned())
        } else if !is_approved && !inspection.is_scanned() && policy(|table| table.deny_unscanned) {
            ("unscanned", "it came without a body to scan".to_owned())
        } else {
            return None;
        })
    }

    fn compare(&mut self, registration: &Registration) -> Result<Comparison> {
        let (composition, declared) =
            (&registration.composition, &registration.declared_capabilities);
        let (mut found, mut exposed) = (Comparison::default(), BTreeSet::new());
        let parts = self.components(composition.parts())?;
        let served = parts.values().filter_map(|part| part.mcp_server_fields.as_ref());
        let served = self.components(served.flat_map(|server| &server.tools))?;
        for part in parts.values().chain(served.values()) {
            exposed.extend(part.tool_fields.iter().map(|tool| &tool.capability));
            exposed.extend(part.skill_fields.iter().flat_map(|skill| &skill.declared_capabilities));
        }
        found.unknown_components =
            composition.parts().filter(|id| !parts.contains_key(id)).cloned().collect();
        let is_model = |id: &Name| parts.get(id).is_some_and(|part| part.kind == Type::Model);
        found.unlisted_models =
            composition.models.iter().filter(|id| !is_model(id)).cloned().collect();
        found.unknown_capabilities =
            declared.iter().filter(|name| capabilities::kind_of(name).is_none()).cloned().collect();

        // A skill that composes no tools gives nothing to compare with.
        if !composition.tools.is_empty() || !composition.mcp_servers.is_empty() {
            let declared = BTreeSet::from_iter(declared);
            found.excess_capabilities = uncovered(&declared, &exposed);
            found.undeclared_capabilities = uncovered(&exposed, &declared);
        }
        Ok(found)
    }

    pub fn load(&mut self, load: &Load) -> Result<Verdict> {
        let name = &load.skill_id;
        self.subject = name.to_string();
        let Some(digest) = load.digest.digest() else {
            return Ok(malformed_digest().noting(UNVERIFIABLE));
        };
        self.subject = format!("{name} {digest}");
        let level = match self.eligible(name, &digest)? {
            Ok(eligible) => eligible.level,
            Err(verdict) => return Ok(verdict),
        };
        let path = Vec::from_iter(load.load_path.iter().map(|element| &element.skill_id));
        if let Some(why) = load_path_error(load, &path) {
            return Ok(Verdict::deny("load_path_invalid", why));
        }

        let mut joining = Vec::new();
        for (parent, child) in path.iter().zip(path.iter().skip(1)) {
            let digests = self.digests_of(parent)?;
            if digests.is_empty() {
                let why =
                    format!("{parent} is in the load path, and this client never registered it");
                return Ok(Verdict::deny(UNVERIFIABLE, why));
            }
            for digest in digests {
                match self.eligible(parent, &digest)? {
                    Ok(eligible) if eligible.composes.contains(child) => {}
                    Ok(_) => {
                        let why = format!("{child} is not among the `composed_skills` of {parent}");
                        return Ok(Verdict::deny("containment_violation", why));
                    }
                    Err(verdict) => return Ok(verdict),
                }
                joining.push(Held { name: (*parent).clone(), digest, is_loaded: false });
            }
        }
        joining.push(Held { name: name.clone(), digest: digest.clone(), is_loaded: true });

        let skills = &mut self.session.state.table_inputs.skills;
        let find = |all: &[Held], skill: &Held| {
            all.iter().position(|old| (&old.name, &old.digest) == (&skill.name, &skill.digest))
        };
        if skills.len() + joining.iter().filter(|skill| find(skills, skill).is_none()).count()
            > MAX_SKILLS
        {
            let why = "over the limit of 1,024 skills in a session";
            return Ok(Verdict::deny("too_many_skills", why));
        }
        for skill in joining {
            match find(skills, &skill).and_then(|at| skills.get_mut(at)) {
                Some(old) => old.is_loaded |= skill.is_loaded,
                None => skills.push(skill),
            }
        }
        self.save()?;
        self.set_presence(name, digest.as_str(), "loaded")?;
        Ok(Verdict::allow().with_data(json!({ "level": level })))
    }

    /// Unloads those digests of a skill that `which` picks.
    pub fn unload(&mut self, name: &Name, which: impl Fn(&AnyDigest) -> bool) -> Result<()> {
        let mut digests = Vec::new();
        for skill in &mut self.session.state.table_inputs.skills {
            if skill.is_loaded && skill.name == *name && which(&skill.digest) {
                skill.is_loaded = false;
                digests.push(skill.digest.clone());
            }
        }
        digests
            .iter()
            .try_for_each(|digest| self.set_presence(name, digest.as_str(), "unloaded"))?;
        if digests.is_empty() { Ok(()) } else { self.save() }
    }

    /// A load path names no digests. A name means what the session has loaded under it, or else
    /// what the client last registered.
    fn digests_of(&mut self, name: &Name) -> Result<Vec<AnyDigest>> {
        let held =
            || self.session.state.table_inputs.skills.iter().filter(|skill| skill.name == *name);
        let is_any_loaded = held().any(|skill| skill.is_loaded);
        let digests = held()
            .filter(|skill| skill.is_loaded == is_any_loaded)
            .map(|skill| skill.digest.clone());
        let mut digests = Vec::from_iter(digests);
        if digests.is_empty() {
            digests.extend(registry::last_registered(self.db, name, &self.request.client)?);
        }
        Ok(digests)
    }

    fn eligible(&mut self, name: &Name, digest: &AnyDigest) -> Result<Result<Eligible, Verdict>> {
        let (registry_entry, client) =
            (RegistryEntry::read(self.db, name, digest)?, &*self.request.client);
        let refuse = |verdict: Verdict| Ok(Err(verdict.noting(UNVERIFIABLE)));
        if registry_entry.is_revoked {
            return refuse(revoked(name));
        }
        if let Some(why) = registry_entry.denial(self.db, name, client)? {
            return refuse(denied(name, &why));
        }
        let Some(registered) = registry_entry.composes(self.db, name, client)? else {
            let (code, why) = match registry::last_registered(self.db, name, client)? {
                Some(other) => ("digest_mismatch", format!("{name} was registered as {other}")),
                None => ("skill_not_registered", format!("{name} was never registered")),
            };
            return refuse(Verdict::deny(code, why));
        };
        if registry_entry.approval.is_none() && self.rules.profile == Profile::Enclaved {
            let why = format!("no operator has approved {name}");
            return refuse(Verdict::deny("skill_not_approved", why));
        }
        let composes =
            registry_entry.terms().and_then(|terms| terms.composes.clone()).unwrap_or(registered);
        Ok(Ok(Eligible { level: registry_entry.level(), composes }))
    }
}

/// Two names in the standard's vocabulary are compared as they are, since it tells writing from
/// deleting. One of ours stands for all that the table maps to it.
fn uncovered(names: &BTreeSet<&Name>, cover: &BTreeSet<&Name>) -> BTreeSet<Name> {
    let kinds = BTreeSet::from_iter(cover.iter().filter_map(|name| capabilities::kind_of(name)));
    let own = BTreeSet::from_iter(cover.iter().map(|name| &***name));
    let is_covered = |name: &Name| {
        cover.contains(name)
            || capabilities::kind_of(name).is_some_and(|kind| {
                own.contains(kind.as_str()) || kind.as_str() == &**name && kinds.contains(&kind)
            })
    };
    names.iter().copied().filter(|name| !is_covered(name)).cloned().collect()
}

fn origin(policy: &GuardianPolicy, registration: &Registration) -> Option<(&'static str, String)> {
    let Some(provenance) = &registration.registration_provenance else {
        let is_required =
            policy.require_provenance || policy.origins.is_some() || policy.sources.is_some();
        let why = "the policy requires `registration_provenance`";
        return is_required.then(|| ("provenance_required", why.to_owned()));
    };
    if policy.origins.as_ref().is_some_and(|allowed| !allowed.contains(&provenance.origin)) {
        let why = format!("the policy allows no skill from {}", provenance.origin);
        return Some(("origin_not_allowed", why));
    }
    let source = provenance.source_id.as_ref().map_or("", |address| &address.0);
    let is_foreign = policy
        .sources
        .as_ref()
        .is_some_and(|all| !all.iter().any(|prefix| lies_in(source, prefix.as_str())));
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

fn load_path_error(load: &Load, path: &[&Name]) -> Option<&'static str> {
    if path.last() != Some(&&load.skill_id) {
        Some("`load_path` must end with the skill that is loaded")
    } else if load.load_trigger == Trigger::SkillComposition && path.len() < 2 {
        Some("`skill_composition` needs the loading skill in `load_path`")
    } else if path.len() > MAX_DEPTH {
        Some("`load_path` is over the limit of 64 skills")
    } else {
        (BTreeSet::from_iter(path).len() < path.len()).then_some("`load_path` has a cycle")
    }
}
