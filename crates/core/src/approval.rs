//! Approving and revoking under the operator's name. Each is logged before it takes effect.

use crate::{
    audit::{Event, Log},
    base::{Error, Result, home::Home},
    ledger::{Ledger, Subject, Terms},
    lock::{Locked, Project},
    model::{Capability, Digest, KeyId, Manifest, RawPath, Settings, SkillName},
    skill::{SkillDir, Tree},
    trust::{self, Revocations, SecretKey, Trust, Verified},
};

/// The operator's configuration, with the trust root already locked.
pub struct Operator {
    pub home: Home,
    pub settings: Settings,
    pub trust: Trust,
    pub ledger: Ledger,
}

/// What an approval is given to, and on which terms.
pub struct Reviewed {
    pub tree: Tree,
    pub terms: Terms,
    /// The `deny` findings that a person accepted, as the log records them.
    pub accepted: Vec<String>,
    /// The grants that a person left out or took away. No later review adds them unasked.
    pub declined: Vec<Capability>,
}

pub enum Revocation {
    Digest(Digest),
    Signer(KeyId),
}

impl Operator {
    /// The operator whom the environment names.
    pub fn load() -> Result<Self> {
        Self::at(&Home::from_env()?)
    }

    pub fn at(home: &Home) -> Result<Self> {
        let settings = Settings::load(home)?;
        let trust = Trust::bootstrap(home, &settings)?;
        Ok(Self { home: home.clone(), settings, trust, ledger: Ledger::new(home) })
    }

    /// Approves the reviewed bytes in the skill's own folder.
    pub fn approve(&mut self, skill: &SkillDir, reviewed: Reviewed) -> Result<Verified> {
        let Reviewed { tree, terms, accepted, declined } = reviewed;
        let key = self.signing_key()?;
        self.ledger.approve(skill, &tree, terms, &key, &self.trust, |manifest| {
            self.log_approval(skill.path.clone().into(), manifest, accepted, declined)
        })
    }

    /// Signs an approval into `entry`. It takes effect once that is in the project's lock file.
    pub fn approve_entry(
        &mut self,
        project: &Project,
        name: &SkillName,
        entry: &mut Locked,
        terms: Terms,
        accepted: Vec<String>,
        declined: Vec<Capability>,
    ) -> Result<Verified> {
        let key = self.signing_key()?;
        let last = project.get(name).and_then(|last| last.verify(name, &self.trust).ok());
        let after = last.map_or(0, |last| last.manifest().version);
        let subject =
            Subject { name, digest: entry.digest, source: entry.source.to_string(), after };
        let verified = self.ledger.sign(subject, terms, &key, &self.trust)?;
        self.log_approval(project.lock_path().into(), verified.manifest(), accepted, declined)?;
        entry.approval = verified.signed().canonical().to_owned();
        entry.signature = verified.signed().signature().to_owned();
        Ok(verified)
    }

    /// Returns what was revoked, as the log names it.
    pub fn revoke(&self, revocation: Revocation) -> Result<String> {
        let _lock = trust::lock(&self.home)?;
        let mut revoked = Revocations::load(&self.home)?;
        let subject = match revocation {
            Revocation::Digest(digest) => {
                revoked.digests.insert(digest);
                digest.to_string()
            }
            Revocation::Signer(id) => {
                revoked.signers.insert(id.clone());
                id.to_string()
            }
        };
        Log::announce(&self.home, Event::TrustRevoked { subject: subject.clone() })?;
        revoked.save(&self.home)?;
        Ok(subject)
    }

    /// Lifts a revocation, and returns its subject.
    pub fn restore(&self, revocation: Revocation) -> Result<String> {
        let _lock = trust::lock(&self.home)?;
        let mut revoked = Revocations::load(&self.home)?;
        let (subject, was_revoked) = match revocation {
            Revocation::Digest(digest) => (digest.to_string(), revoked.digests.remove(&digest)),
            Revocation::Signer(id) => (id.to_string(), revoked.signers.remove(&id)),
        };
        if !was_revoked {
            return Err(Error::input(format!("{subject} is not revoked"))
                .help("`skillrein trust list` shows what is"));
        }
        Log::announce(&self.home, Event::TrustRestored { subject: subject.clone() })?;
        revoked.save(&self.home)?;
        Ok(subject)
    }

    /// The key is made on first use, so the trust root is read again to be sure that it holds it.
    fn signing_key(&mut self) -> Result<SecretKey> {
        let (key, trust) = Trust::for_approving(&self.home, &self.settings)?;
        self.trust = trust;
        Ok(key)
    }

    fn log_approval(
        &self,
        path: RawPath,
        manifest: &Manifest,
        accepted: Vec<String>,
        declined: Vec<Capability>,
    ) -> Result<()> {
        let manifest = manifest.clone();
        Log::announce(&self.home, Event::SkillApproved { path, manifest, accepted, declined })
    }
}
