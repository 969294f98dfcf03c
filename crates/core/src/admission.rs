//! The ledger's decision on a folder, once its lock file and the policy over sources have had
//! their say. Whatever serves a skill asks here, so that `status` tells the truth about it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::PathBuf,
    sync::Mutex,
};

use crate::{
    base::{Result, home, sync::lock},
    ledger::{Assessment, Decision, Ledger},
    lock::{Locked, Project},
    model::AgentFiles,
    policy::Policy,
    skill::{SkillDir, Tree},
    trust::{Reason, Refusal, Trust},
};

pub struct Admission {
    policy: Policy,
    agents: &'static AgentFiles,
    /// Each lock file is read once.
    projects: Mutex<BTreeMap<PathBuf, Project>>,
}

impl Admission {
    pub fn new(policy: Policy, agents: &'static AgentFiles) -> Self {
        Self { policy, agents, projects: Mutex::default() }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// As `Ledger::assess`. Fails if the lock file that governs the folder cannot be read.
    pub fn assess(&self, ledger: &Ledger, skill: &SkillDir, trust: &Trust) -> Result<Assessment> {
        let locked = self.entry(skill)?;
        let (objection, mut assessment) = match ledger.read(&skill.path) {
            Ok(tree) => {
                let applied = locked.as_ref().map(|entry| entry.apply(ledger, skill, &tree, trust));
                (applied.transpose()?.flatten(), ledger.assess_tree(skill, tree, trust)?)
            }
            // An approved copy may still be served, and its source must be allowed too.
            Err(_) => {
                let objection =
                    locked.as_ref().and_then(|entry| entry.verify(&skill.name, trust).err());
                (objection, ledger.assess(skill, trust)?)
            }
        };

        let source = approved_source(&assessment, locked.as_ref(), objection.as_ref());
        let is_unapproved = assessment.refusal().is_some_and(|it| it.reason == Reason::NotApproved);
        if let Err(refused) = self.policy.check_installed(&skill.path, source.as_deref()) {
            assessment.decision =
                Decision::Hidden(Reason::SourceNotAllowed.because(refused.message));
        } else if let Some(objection) = objection.filter(|it| is_unapproved && is_damning(it)) {
            assessment.decision = Decision::Hidden(objection);
        }
        Ok(assessment)
    }

    /// The lock entry that puts a skill where this one is.
    fn entry(&self, skill: &SkillDir) -> Result<Option<Locked>> {
        let mut projects = lock(&self.projects);
        let folders = [&skill.named, &skill.path].into_iter().filter_map(|it| it.parent());
        for (dir, root) in folders.filter_map(|folder| Project::governing(folder, self.agents)) {
            let project = match projects.entry(home::resolve(dir)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let project = Project::open(new.key().clone(), self.agents)?;
                    new.insert(project)
                }
            };
            if let Some(locked) = project.get(&skill.name).filter(|it| it.into.contains(&root)) {
                return Ok(Some(locked.clone()));
            }
        }
        Ok(None)
    }
}

impl Locked {
    /// Adopts this approval for the folder, or says what stands against that. It comes before the
    /// ledger is asked, since it may bring the approval that the ledger then finds.
    pub fn apply(
        &self,
        ledger: &Ledger,
        skill: &SkillDir,
        tree: &Tree,
        trust: &Trust,
    ) -> Result<Option<Refusal>> {
        let checked = self.verify(&skill.name, trust).and_then(|verified| {
            if tree.digest() != self.digest {
                return Err(Reason::Drifted.because("it differs from its entry in skillrein.lock"));
            }
            ledger.check_current(skill, &verified, trust)?;
            Ok(verified)
        });
        match checked {
            Ok(verified) => ledger.adopt(skill, tree, &verified).map(|()| None),
            Err(refusal) => Ok(Some(refusal)),
        }
    }
}

/// Whether a lock's objection makes a never-approved folder worse than that. A signer whom the
/// operator has yet to trust is no sign of tampering.
pub fn is_damning(objection: &Refusal) -> bool {
    !matches!(objection.reason, Reason::UnknownSigner | Reason::LevelNotAuthorised)
}

/// The source that a trusted signer gave for the folder's bytes, or for those they drifted from.
pub fn approved_source(
    assessment: &Assessment,
    locked: Option<&Locked>,
    objection: Option<&Refusal>,
) -> Option<String> {
    let trusted = locked.filter(|_| objection.is_none_or(|it| it.reason == Reason::Drifted));
    let pinned = || assessment.pinned()?.manifest().source.clone();
    trusted.map(|it| it.source.to_string()).or_else(pinned)
}
