//! `steps/skillLoad` and `steps/skillUnload`.

use std::collections::BTreeSet;

use serde_json::json;
use skillrein_core::{
    base::Result,
    model::{Level, Profile},
};

use super::{
    register::{malformed_digest, revoked},
    state::Held,
    turn::Turn,
};
use crate::{
    registry::{self, Standing},
    wire::{
        Name,
        digest::AnyDigest,
        hooks::{Load, Trigger},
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

impl Turn<'_> {
    pub fn load(&mut self, it: &Load) -> Result<Verdict> {
        let name = &it.skill_id;
        self.subject = name.to_string();
        let Some(digest) = it.digest.digest() else {
            return Ok(malformed_digest().noting(UNVERIFIABLE));
        };
        self.subject = format!("{name} {digest}");
        let level = match self.eligible(name, &digest)? {
            Ok(eligible) => eligible.level,
            Err(verdict) => return Ok(verdict),
        };
        let path = Vec::from_iter(it.load_path.iter().map(|it| &it.skill_id));
        if let Some(why) = misshapen(it, &path) {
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
                    Ok(it) if it.composes.contains(child) => {}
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

        let skills = &mut self.session.state.footing.skills;
        let find = |all: &[Held], it: &Held| {
            all.iter().position(|old| (&old.name, &old.digest) == (&it.name, &it.digest))
        };
        if skills.len() + joining.iter().filter(|it| find(skills, it).is_none()).count()
            > MAX_SKILLS
        {
            return Ok(Verdict::deny(
                "too_many_skills",
                "over the limit of 1,024 skills in a session",
            ));
        }
        for it in joining {
            match find(skills, &it).and_then(|at| skills.get_mut(at)) {
                Some(old) => old.is_loaded |= it.is_loaded,
                None => skills.push(it),
            }
        }
        self.save()?;
        self.place(name, digest.as_str(), "loaded")?;
        Ok(Verdict::allow().with_data(json!({ "level": level })))
    }

    /// Unloads those digests of a skill that `which` picks.
    pub fn unload(&mut self, name: &Name, which: impl Fn(&AnyDigest) -> bool) -> Result<()> {
        let skills = self.session.state.footing.skills.iter_mut();
        let leaving = skills.filter(|it| it.is_loaded && it.name == *name && which(&it.digest));
        let digests = Vec::from_iter(leaving.map(|it| {
            it.is_loaded = false;
            it.digest.clone()
        }));
        digests.iter().try_for_each(|digest| self.place(name, digest.as_str(), "unloaded"))?;
        if digests.is_empty() { Ok(()) } else { self.save() }
    }

    /// A load path names no digests. A name means what the session has loaded under it, or else
    /// what the client last registered.
    fn digests_of(&mut self, name: &Name) -> Result<Vec<AnyDigest>> {
        let held = || self.session.state.footing.skills.iter().filter(|it| it.name == *name);
        let is_any_loaded = held().any(|it| it.is_loaded);
        let digests = held().filter(|it| it.is_loaded == is_any_loaded).map(|it| it.digest.clone());
        match Vec::from_iter(digests) {
            none if none.is_empty() => {
                Ok(Vec::from_iter(registry::last_registered(self.db, name, &self.request.client)?))
            }
            digests => Ok(digests),
        }
    }

    fn eligible(&mut self, name: &Name, digest: &AnyDigest) -> Result<Result<Eligible, Verdict>> {
        let (standing, client) = (Standing::read(self.db, name, digest)?, &*self.request.client);
        let refuse = |verdict: Verdict| Ok(Err(verdict.noting(UNVERIFIABLE)));
        if standing.is_revoked {
            return refuse(revoked(name));
        }
        if let Some(why) = standing.denial(self.db, name, client)? {
            return refuse(Verdict::deny(
                "skill_denied",
                format!("{name} was denied, because {why}"),
            ));
        }
        let Some(registered) = standing.composes(self.db, name, client)? else {
            return refuse(match registry::last_registered(self.db, name, client)? {
                Some(other) => {
                    Verdict::deny("digest_mismatch", format!("{name} was registered as {other}"))
                }
                None => {
                    Verdict::deny("skill_not_registered", format!("{name} was never registered"))
                }
            });
        };
        if standing.approval.is_none() && self.rules.profile == Profile::Enclaved {
            return refuse(Verdict::deny(
                "skill_not_approved",
                format!("no operator has approved {name}"),
            ));
        }
        let composes = standing.terms().and_then(|it| it.composes.clone()).unwrap_or(registered);
        Ok(Ok(Eligible { level: standing.level(), composes }))
    }
}

fn misshapen(load: &Load, path: &[&Name]) -> Option<&'static str> {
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
