//! A skill registered with the gate: step 7 of §3.4.

use std::path::{Path, PathBuf};

use crate::{
    admitted::Admitted,
    model::{Capability, Digest, KeyId, Label, Level, SkillName},
    trust::{Revocations, Verified},
};

#[derive(Clone, Debug)]
pub struct Active {
    /// Among the session's skills, as `Owners` counts them.
    pub(super) place: usize,
    pub(super) name: SkillName,
    pub(super) level: Level,
    pub(super) label: Label,
    pub(super) declared: Vec<Capability>,
    /// It is not the skill that was approved under its name.
    pub(super) is_namesake: bool,
    /// Its level rests on a certificate.
    pub(super) is_proved: bool,
    /// Where its own files are.
    pub(super) folders: Vec<PathBuf>,
    /// Revoking its bytes, or anyone who vouched for them, evicts it.
    digest: Option<Digest>,
    signers: Vec<KeyId>,
}

impl Active {
    pub(super) fn admitted(skill: &Admitted) -> Self {
        let folders = skill.folders().chain([&*skill.dir().named]).map(Path::to_owned).collect();
        let active = match skill.verified() {
            Some(verified) => Self::verified(verified),
            None => Self::unverified(skill.dir().name.clone(), skill.is_namesake())
                .of(skill.tree().digest()),
        };
        Self { folders, ..active }
    }

    pub(super) fn verified(verified: &Verified) -> Self {
        let manifest = verified.manifest();
        let attester = manifest.evidence.iter().map(|evidence| evidence.claim().signer.clone());
        let caps = manifest.caps.iter().cloned().collect();
        Self {
            signers: attester.chain([manifest.signer.clone()]).collect(),
            ..Self::approved(
                manifest.name.clone(),
                manifest.verification,
                manifest.label.clone(),
                caps,
            )
            .of(manifest.digest)
            .proved(manifest.is_proved())
        }
    }

    /// On the word of a registry that keeps no manifests, as a Guardian's is. That is enough to
    /// evaluate calls, but a gate takes only admitted skills, so it leads to no grant.
    pub fn approved(
        name: SkillName,
        level: Level,
        label: Label,
        declared: Vec<Capability>,
    ) -> Self {
        let (place, is_namesake, is_proved, folders, digest, signers) = Default::default();
        Self {
            place,
            name,
            level,
            label,
            declared,
            is_namesake,
            is_proved,
            folders,
            digest,
            signers,
        }
    }

    #[must_use]
    pub fn proved(self, is_proved: bool) -> Self {
        Self { is_proved, ..self }
    }

    /// A folder that nobody vouched for.
    pub fn unverified(name: SkillName, is_namesake: bool) -> Self {
        let bare = Self::approved(name, Level::Unverified, Label::default(), Vec::new());
        Self { is_namesake, ..bare }
    }

    #[must_use]
    pub(super) fn at(self, place: usize) -> Self {
        Self { place, ..self }
    }

    #[must_use]
    pub(super) fn of(self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self }
    }

    pub(super) fn revocation(&self, revoked: &Revocations) -> Option<String> {
        let digest = self.digest.filter(|digest| revoked.digests.contains(digest));
        let signer = self.signers.iter().find(|signer| revoked.signers.contains(signer));
        digest
            .map(|digest| format!("{} is revoked", digest.short()))
            .or_else(|| signer.map(|signer| format!("its signer {signer} is revoked")))
    }

    /// What is left of it after eviction. The model has read it, so it stays, as a stranger.
    pub(super) fn evicted(&self) -> Self {
        let stranger = Self::unverified(self.name.clone(), true);
        Self { place: self.place, label: self.label.clone(), ..stranger }.proved(self.is_proved)
    }
}
