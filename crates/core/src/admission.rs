//! The ledger's decision on a folder, once its lock file and the policy over sources have had
//! their say. `status` takes the same steps as whatever serves a skill, so it tells the truth.

use std::path::Path;

use crate::{
    base::{Result, home::Home},
    ledger::{Assessment, Decision, Ledger, Pinned},
    lock::{InLock, Locked, Projects},
    model::AgentFiles,
    policy::Policy,
    skill::{SkillDir, Tree},
    trust::{Reason, Refusal, Trust},
};

pub struct Admission {
    pub policy: Policy,
    pub projects: Projects,
}

impl Admission {
    pub fn new(policy: Policy, agents: &'static AgentFiles) -> Self {
        Self { policy, projects: Projects::new(agents) }
    }

    /// Under the policy that is in force in `workspace`.
    pub fn load(home: &Home, workspace: &Path, agents: &'static AgentFiles) -> Result<Self> {
        Ok(Self::new(Policy::load(home, None, workspace)?, agents))
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// As `Ledger::assess`. Fails if the lock file that governs the folder cannot be read.
    pub fn assess(&self, ledger: &Ledger, skill: &SkillDir, trust: &Trust) -> Result<Assessment> {
        let in_lock = self.projects.locking(skill.name.as_str(), [&*skill.named, &*skill.path])?;
        // It is read once: a second try that succeeded would have to pass every check too.
        let tree = match ledger.read(&skill.path) {
            Ok(tree) => tree,
            Err(error) => {
                let decision = Decision::Hidden(Reason::Unreadable.because(error));
                return Ok(Assessment { tree: None, decision });
            }
        };
        let Provisional { mut assessment, source, .. } =
            Provisional::assess(ledger, skill, tree, &in_lock, trust)?;
        if let Err(refused) = self.policy.check_installed(&skill.path, source.as_deref()) {
            assessment.decision =
                Decision::Hidden(Reason::SourceNotAllowed.because(refused.message));
        }
        Ok(assessment)
    }
}

/// All of admission but the policy's check of `source`, so it stays true when the policy changes.
pub struct Provisional {
    pub assessment: Assessment,
    /// The source that a trusted signer gave for the folder's bytes, or for those they drifted from.
    pub source: Option<String>,
    /// Why the lock entry's approval was not adopted.
    pub objection: Option<Refusal>,
    /// The ledger has no approval of it, whatever else stands against it.
    pub is_unapproved: bool,
}

impl Provisional {
    /// `tree` was just read from the folder.
    pub fn assess(
        ledger: &Ledger,
        skill: &SkillDir,
        tree: Tree,
        in_lock: &InLock,
        trust: &Trust,
    ) -> Result<Self> {
        let locked = in_lock.entry();
        // The entry comes first, since it may bring the approval that the ledger then finds.
        let objection = match locked {
            Some(locked) => adopt(ledger, skill, &tree, locked, trust)?,
            None => None,
        };
        let mut assessment = ledger.assess_tree(skill, tree, trust)?;

        let is_entry_trusted = objection.as_ref().is_none_or(|why| why.reason == Reason::Drifted);
        let source = match locked {
            Some(locked) if is_entry_trusted => Some(locked.source.to_string()),
            _ => assessment.pinned().and_then(|pinned| pinned.manifest().source.clone()),
        };
        let is_unapproved =
            assessment.refusal().is_some_and(|why| why.reason == Reason::NotApproved);
        // A signer whom the operator has yet to trust is no sign of tampering.
        if is_unapproved
            && let Some(objection) = &objection
            && !matches!(objection.reason, Reason::UnknownSigner | Reason::LevelNotAuthorised)
        {
            assessment.decision = Decision::Hidden(objection.clone());
        }
        if let Some((locked, pinned)) = locked.zip(assessment.pinned())
            && is_withdrawn(ledger, skill, pinned, locked, trust)?
        {
            let why = "skillrein.lock now names another version";
            assessment.decision = Decision::Hidden(Reason::ReplacedInLock.because(why));
        }
        if let (InLock::Omitted, Some(pinned)) = (in_lock, assessment.pinned())
            && ledger.is_from_lock(pinned.verified())?
        {
            let why = "its approval came with a lock file, and skillrein.lock does not list it";
            assessment.decision = Decision::Hidden(Reason::NotInLock.because(why));
        }
        Ok(Self { assessment, source, objection, is_unapproved })
    }
}

/// Whether the `pinned` bytes were approved by another entry, which `locked` has replaced. A lock
/// that was edited replaces nothing.
fn is_withdrawn(
    ledger: &Ledger,
    skill: &SkillDir,
    pinned: &Pinned,
    locked: &Locked,
    trust: &Trust,
) -> Result<bool> {
    if pinned.manifest().digest == locked.digest || !ledger.is_from_lock(pinned.verified())? {
        return Ok(false);
    }
    Ok(match locked.verify(&skill.name, trust) {
        Ok(verified) => ledger.check_current(skill, &verified, trust).is_ok(),
        Err(refusal) => refusal.reason == Reason::UnknownSigner,
    })
}

/// Adopts the entry's approval for the folder, or says what stands against that.
fn adopt(
    ledger: &Ledger,
    skill: &SkillDir,
    tree: &Tree,
    locked: &Locked,
    trust: &Trust,
) -> Result<Option<Refusal>> {
    let checked = locked.verify(&skill.name, trust).and_then(|verified| {
        if tree.digest() != locked.digest {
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
