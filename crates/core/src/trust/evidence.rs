//! The second half of step 6: a signature alone never earns a level above `declared`.

use std::{collections::BTreeSet, path::Path};

use super::{Reason, Refusal, SecretKey, Trust};
use crate::{
    base::{Context, Error, Result, files, format},
    model::{Capability, Digest, Evidence, Level, Method, SkillName, Statement},
};

const NAMESPACE: &str = "skillrein-evidence";

/// What a manifest says that its evidence must bear out.
#[derive(Clone, Copy, Debug)]
pub struct Attested<'a> {
    pub name: &'a SkillName,
    pub digest: Digest,
    pub caps: &'a BTreeSet<Capability>,
    pub level: Level,
}

pub fn sign_evidence(statement: &Statement, key: &SecretKey) -> Result<Evidence> {
    let is_certificate = matches!(statement.method, Method::Certificate(_));
    let mut statement = serde_json::to_value(statement).doing("encode the evidence")?;
    // Only a certificate needs the second format, so a team's other releases can read the rest.
    if let Some(format) = statement.get_mut("format").filter(|_| !is_certificate) {
        *format = 1.into();
    }
    let canonical = serde_json_canonicalizer::to_vec(&statement).doing("encode the evidence")?;
    Evidence::new(statement, key.sshsig(NAMESPACE, &canonical)?).map_err(Error::runtime)
}

pub fn read_evidence(path: &Path) -> Result<Evidence> {
    format::parse_json(path, &files::require_text(path)?)
        .map_err(|e| e.help("name the file that `skillrein test` or `skillrein prove` wrote"))
}

/// For where no evidence can be given.
pub fn require_evidence(level: Level) -> Result<(), Refusal> {
    if level > Level::Declared {
        return Err(Reason::EvidenceMissing.because(format!("the level {level} needs evidence")));
    }
    Ok(())
}

impl Attested<'_> {
    /// Whether the evidence is about this very skill and level. Its signature is not looked at.
    pub fn fits(&self, evidence: Option<&Evidence>) -> Result<(), Refusal> {
        let Some(claim) = evidence.map(Evidence::claim) else {
            return require_evidence(self.level);
        };
        let earned = claim.method.level();
        let why = match () {
            () if earned != self.level => format!("is for the level {earned}, not {}", self.level),
            () if claim.name != *self.name => format!("is for a skill named {}", claim.name),
            () if claim.digest != self.digest => {
                format!("is for other bytes, {}", claim.digest.short())
            }
            () if claim.caps != *self.caps => "is for other capabilities".to_owned(),
            () => match evidence.and_then(Evidence::certificate).map(|it| it.check(self.caps)) {
                Some(Err(why)) => format!("proves nothing: {why}"),
                _ => return Ok(()),
            },
        };
        Err(Reason::EvidenceMissing.because(format!("its evidence {why}")))
    }
}

impl Trust {
    /// The evidence must fit, and come from a signer who may attest its level.
    pub fn check_evidence(
        &self,
        attested: Attested<'_>,
        evidence: Option<&Evidence>,
    ) -> Result<(), Refusal> {
        attested.fits(evidence)?;
        let Some(evidence) = evidence else { return Ok(()) };
        let of_evidence = |refusal: Refusal| {
            refusal.reason.because(format!("its evidence is refused: {}", refusal.message))
        };
        let signer = self.signer(&evidence.claim().signer).map_err(of_evidence)?;
        let is_signed = serde_json_canonicalizer::to_vec(evidence.statement()).is_ok_and(|text| {
            signer.public_key.verifies_sshsig(NAMESPACE, &text, evidence.signature())
        });
        if !is_signed {
            return Err(Reason::BadSignature.because("the signature does not match its evidence"));
        }
        signer.check_level(attested.level).map_err(of_evidence)
    }
}
