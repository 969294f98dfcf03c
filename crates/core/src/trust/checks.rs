//! Manifest verification: steps 2 to 6 of §3.4, in order. Step 1 is `Signed::parse`, and step 7
//! is handing the resulting `Verified` to the gate.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attested, LockedRoot, OwnKey, Revocations, SecretKey, Signed, Signer, TrustRoot};
use crate::{
    base::{Error, Result, home::Home},
    model::{Digest, Hash, KeyId, Label, Manifest, Settings, SkillName},
};

/// Why a skill did not load, as the log names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Unreadable,
    NewerFormat,
    NotApproved,
    Drifted,
    StoredCopyDamaged,
    MalformedManifest,
    UnknownSigner,
    SignerRevoked,
    SignerExpired,
    BadSignature,
    NameMismatch,
    ContentChanged,
    DigestRevoked,
    AboveSignerClearance,
    AboveOperatorClearance,
    LevelNotAuthorised,
    EvidenceMissing,
    Replayed,
    SourceNotAllowed,
    // The log has these two as `drifted`. They differ from it only in the way out.
    #[serde(rename(serialize = "drifted"))]
    ReplacedInLock,
    #[serde(rename(serialize = "drifted"))]
    NotInLock,
}

impl Reason {
    /// The step of §3.4 that refused, if one did.
    pub fn step(self) -> Option<u8> {
        Some(match self {
            Self::Unreadable
            | Self::NewerFormat
            | Self::NotApproved
            | Self::Drifted
            | Self::StoredCopyDamaged
            | Self::SourceNotAllowed
            | Self::ReplacedInLock
            | Self::NotInLock => {
                return None;
            }
            Self::MalformedManifest => 1,
            Self::UnknownSigner | Self::SignerRevoked | Self::SignerExpired => 2,
            Self::BadSignature
            | Self::NameMismatch
            | Self::ContentChanged
            | Self::DigestRevoked => 3,
            Self::AboveSignerClearance => 4,
            Self::AboveOperatorClearance => 5,
            Self::LevelNotAuthorised | Self::EvidenceMissing => 6,
            Self::Replayed => 7,
        })
    }

    pub fn because(self, message: impl fmt::Display) -> Refusal {
        Refusal { reason: self, message: message.to_string() }
    }

    /// The way out.
    pub fn help(self) -> &'static str {
        match self {
            Self::Unreadable => "make the skill's folder readable and within the limits",
            Self::NewerFormat => "use the release that last wrote to the ledger, or a later one",
            Self::NotApproved | Self::Drifted => "review it with `skillrein approve DIR`",
            Self::ReplacedInLock => "run `skillrein sync` to install that version",
            Self::NotInLock => "delete it, or review it yourself with `skillrein approve DIR`",
            Self::StoredCopyDamaged => "run `skillrein approve DIR` to store it again",
            Self::UnknownSigner => {
                "trust the publisher with `skillrein trust add KEY.pub`, or review the skill \
                 yourself with `skillrein approve DIR`"
            }
            Self::SignerExpired | Self::AboveSignerClearance | Self::LevelNotAuthorised => {
                "widen the signer's bounds with `skillrein trust add KEY.pub` and --level, \
                 --clearance or --expires, or review the skill with `skillrein approve DIR`"
            }
            Self::AboveOperatorClearance => "raise `clearance` in skillrein's config.toml",
            Self::DigestRevoked => "use another version of the skill",
            Self::SourceNotAllowed => {
                "install it with `skillrein add` from a source that the policy's [sources] allows"
            }
            Self::EvidenceMissing => {
                "approve it at `declared` and earn its level with `skillrein test DIR` or \
                 `skillrein prove DIR`, or name the evidence for these bytes and capabilities with --evidence"
            }
            Self::MalformedManifest
            | Self::SignerRevoked
            | Self::BadSignature
            | Self::NameMismatch
            | Self::ContentChanged
            | Self::Replayed => {
                "get a freshly signed copy from its publisher (`skillrein sign`), or review these \
                 bytes yourself with `skillrein approve DIR`"
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::check(refusal.message).help(refusal.reason.help())
    }
}

/// A manifest that passed every check. Only `Trust::verify` makes one.
#[derive(Clone, Debug)]
pub struct Verified(Signed);

impl Verified {
    pub fn manifest(&self) -> &Manifest {
        self.0.claim()
    }

    pub fn signed(&self) -> &Signed {
        &self.0
    }
}

/// All that verification depends on, fixed before any skill is read.
#[derive(Debug)]
pub struct Trust {
    root: LockedRoot,
    revoked: Revocations,
    clearance: Label,
    now: Timestamp,
}

impl Trust {
    pub fn bootstrap(home: &Home, settings: &Settings) -> Result<Self> {
        Ok(Self {
            root: TrustRoot::load(home)?.lock(home, &settings.clearance)?,
            revoked: Revocations::load(home)?,
            clearance: settings.clearance.clone(),
            now: Timestamp::now(),
        })
    }

    /// The operator's key, which is made on first use, and a trust root that is sure to hold it.
    pub fn for_approving(home: &Home, settings: &Settings) -> Result<(SecretKey, Self)> {
        let key = OwnKey::Operator.load_or_create(home)?;
        Ok((key, Self::bootstrap(home, settings)?))
    }

    /// Differs whenever the same manifest could get another answer.
    pub fn fingerprint(&self) -> Hash {
        let Self { root, revoked, clearance, now } = self;
        let expired =
            root.signers().map(|(_, signer)| signer.expires.is_some_and(|end| end <= *now));
        Hash::of(format!("{root:?} {revoked:?} {clearance:?} {:?}", Vec::from_iter(expired)))
    }

    pub fn root(&self) -> &LockedRoot {
        &self.root
    }

    pub fn revoked(&self) -> &Revocations {
        &self.revoked
    }

    /// Checks `signed` as a statement about the skill `name` whose bytes have this `digest`.
    pub fn verify(
        &self,
        signed: &Signed,
        name: &SkillName,
        digest: Digest,
    ) -> Result<Verified, Refusal> {
        let claim = signed.claim();
        let (id, label, level) = (&claim.signer, &claim.label, claim.verification);

        let signer = self.signer(id)?;
        let who = &signer.name;

        if !signed.is_signed_by(&signer.public_key) {
            return Err(Reason::BadSignature.because("the signature does not match its manifest"));
        }
        if claim.name != *name {
            let message = format!("its manifest was signed for a skill named {}", claim.name);
            return Err(Reason::NameMismatch.because(message));
        }
        if claim.digest != digest {
            return Err(Reason::ContentChanged.because(format!(
                "its files changed after {who} signed them: {} is now {}",
                claim.digest.short(),
                digest.short()
            )));
        }
        self.check_digest(digest)?;

        if !signer.max_clearance.dominates(label) {
            let bound = &signer.max_clearance;
            let message = format!("its label {label} is above {who}'s clearance, {bound}");
            return Err(Reason::AboveSignerClearance.because(message));
        }
        self.check_clearance(label)?;

        signer.check_level(level)?;
        let attested = Attested { name, digest, caps: &claim.caps, level };
        self.check_evidence(attested, claim.evidence.as_deref())?;
        Ok(Verified(signed.clone()))
    }

    /// Step 2.
    pub(super) fn signer(&self, id: &KeyId) -> Result<&Signer, Refusal> {
        let signer = self.root.get(id).ok_or_else(|| {
            Reason::UnknownSigner.because(format!("its signer {id} is not in the trust root"))
        })?;
        let who = &signer.name;
        if self.revoked.signers.contains(id) {
            return Err(Reason::SignerRevoked.because(format!("its signer {who} is revoked")));
        }
        if let Some(end) = signer.expires.filter(|end| *end <= self.now) {
            return Err(Reason::SignerExpired.because(format!("trust in {who} expired at {end}")));
        }
        Ok(signer)
    }

    pub fn check_digest(&self, digest: Digest) -> Result<(), Refusal> {
        if self.revoked.digests.contains(&digest) {
            return Err(Reason::DigestRevoked.because(format!("{} is revoked", digest.short())));
        }
        Ok(())
    }

    pub fn check_clearance(&self, label: &Label) -> Result<(), Refusal> {
        if !self.clearance.dominates(label) {
            let message = format!("the label {label} is above your clearance, {}", self.clearance);
            return Err(Reason::AboveOperatorClearance.because(message));
        }
        Ok(())
    }
}
