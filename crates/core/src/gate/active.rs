//! A skill registered with the gate: step 7 of §3.4.

use crate::{
    model::{Capability, Digest, KeyId, Label, Level, SkillName},
    trust::{Revocations, Verified},
};

#[derive(Clone, Debug)]
pub struct Active {
    pub(super) name: SkillName,
    pub(super) level: Level,
    pub(super) label: Label,
    pub(super) declared: Vec<Capability>,
    /// It is not the skill that was approved under its name.
    pub(super) is_namesake: bool,
    /// Revoking its bytes, or anyone who vouched for them, evicts it.
    digest: Option<Digest>,
    signers: Vec<KeyId>,
}

impl Active {
    pub fn verified(verified: &Verified) -> Self {
        let it = verified.manifest();
        let attester = it.evidence.iter().map(|evidence| evidence.claim().signer.clone());
        let caps = it.caps.iter().cloned().collect();
        Self {
            signers: attester.chain([it.signer.clone()]).collect(),
            ..Self::approved(it.name.clone(), it.verification, it.label.clone(), caps).of(it.digest)
        }
    }

    /// On the word of a registry that keeps no manifests, as a Guardian's is.
    pub fn approved(
        name: SkillName,
        level: Level,
        label: Label,
        declared: Vec<Capability>,
    ) -> Self {
        Self { name, level, label, declared, is_namesake: false, digest: None, signers: Vec::new() }
    }

    /// A folder that nobody vouched for.
    pub fn unverified(name: SkillName, is_namesake: bool) -> Self {
        let bare = Self::approved(name, Level::Unverified, Label::default(), Vec::new());
        Self { is_namesake, ..bare }
    }

    #[must_use]
    pub fn of(self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self }
    }

    pub(super) fn revocation(&self, revoked: &Revocations) -> Option<String> {
        let digest = self.digest.filter(|it| revoked.digests.contains(it));
        let signer = self.signers.iter().find(|it| revoked.signers.contains(it));
        digest
            .map(|it| format!("{} is revoked", it.short()))
            .or_else(|| signer.map(|it| format!("its signer {it} is revoked")))
    }

    /// What is left of it after eviction. The model has read it, so it stays, as a stranger.
    pub(super) fn evicted(&self) -> Self {
        Self { label: self.label.clone(), ..Self::unverified(self.name.clone(), true) }
    }
}
