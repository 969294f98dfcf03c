//! The provider's side of the protocol: the ledger's decisions, for a file system to enforce.

mod meta;
mod undigested;

use std::{collections::BTreeSet, fs, path::Path};

use meta::MetaDir;
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    admission::Admission,
    approval::{Operator, Reviewed},
    base::{Context, Error, Result, files, home::Home},
    ledger::{Assessment, Decision, Pinned, Status, Terms},
    model::{Digest, Hash, Label, Level},
    policy::Policy,
    skill::{Frontmatter, SkillDir, Tree},
    trust::Reason,
};
use skillrein_scan::{self as scan, Verdict};

use super::protocol::{Mapping, ProviderAnswer};

/// The operator's trust and policy, fixed before any skill is read.
pub struct Provider {
    operator: Operator,
    policy: Policy,
}

#[derive(Clone, Copy, Debug)]
pub struct ProviderRequest<'a> {
    pub dir: &'a Path,
    /// `scan`, which alone may approve, and not `resolve`.
    pub is_scan: bool,
    pub writes_activation: bool,
}

impl Provider {
    pub fn load(home: &Home) -> Result<Self> {
        Ok(Self { operator: Operator::at(home)?, policy: Policy::operators(home, None)? })
    }

    /// Differs whenever the same bytes and the same ledger could get another decision.
    pub(super) fn fingerprint(&self) -> Hash {
        Hash::of(format!("{} {:?}", self.operator.trust.fingerprint(), self.policy))
    }

    pub(super) fn is_revoked(&self, digest: Digest) -> bool {
        self.operator.trust.check_digest(digest).is_err()
    }

    fn assess(&self, skill: &SkillDir) -> Result<Assessment> {
        let Operator { home, ledger, trust, .. } = &self.operator;
        let admission = Admission::load(home, files::parent(&skill.path), &AGENT_FILES)?;
        // An editor's temporary file can go between being listed and being read.
        for _ in 0..2 {
            let assessment = admission.assess(ledger, skill, trust)?;
            if assessment.tree.is_some() {
                return Ok(assessment);
            }
        }
        admission.assess(ledger, skill, trust)
    }

    /// Whether `digest` is what the skill would fall back to, whatever its folder holds.
    pub(super) fn falls_back_to(&self, skill: &SkillDir, digest: Digest) -> bool {
        let assessment =
            self.operator.ledger.assess_tree(skill, Tree::default(), &self.operator.trust);
        assessment.is_ok_and(|assessment| {
            assessment.pinned().is_some_and(|pinned| pinned.manifest().digest == digest)
        })
    }

    /// The ledger's decision, after any approval that the policy gives to a clean scan.
    pub(super) fn scan(&mut self, skill: &SkillDir) -> Result<Assessment> {
        let assessment = self.assess(skill)?;
        // A scan does not overrule a revocation, a sign of tampering, or a person's review.
        let is_open = match &assessment.decision {
            Decision::Hidden(why) => why.reason == Reason::NotApproved,
            Decision::Fallback(last, why) => {
                why.reason == Reason::Drifted && last.manifest().verification == Level::Unverified
            }
            Decision::Current(_) => false,
        };
        let may_approve = self.policy.approves_clean_scans();
        let tree = assessment.tree.as_ref().filter(|tree| tree.skill_md().is_some());
        let Some(tree) = tree.filter(|_| is_open && may_approve) else {
            return Ok(assessment);
        };
        // A skill that changes under the scanner has had no clean scan.
        if !scan::skill(&skill.path, tree).is_ok_and(|report| report.verdict() == Verdict::Pass) {
            return Ok(assessment);
        }
        let terms = Terms {
            level: Level::Unverified,
            label: Label::default(),
            caps: BTreeSet::new(),
            evidence: None,
        };
        let reviewed =
            Reviewed { tree: tree.clone(), terms, accepted: Vec::new(), declined: Vec::new() };
        match self.operator.approve(skill, reviewed) {
            Err(_) if self.operator.ledger.read(&skill.path).is_ok_and(|now| now != *tree) => {
                Ok(assessment)
            }
            approved => approved.and_then(|_| self.assess(skill)),
        }
    }

    /// Whatever goes wrong, there is an answer: `error`, and so `hidden`. Only a record that was
    /// asked for and not written is a failure, since an older one may still be in force.
    pub fn answer(home: &Home, request: ProviderRequest<'_>) -> Result<ProviderAnswer> {
        let ProviderRequest { dir, is_scan, writes_activation } = request;
        let resolved = dir.canonicalize().at("open the skill", dir);
        let name = dir.file_name().or(resolved.as_ref().ok().and_then(|path| path.file_name()));
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let decide = || {
            let mut provider = Self::load(home)?;
            let name = name.parse().map_err(Error::input)?;
            let skill = SkillDir { name, named: dir.to_owned(), path: resolved.clone()? };
            let assessment = match is_scan {
                true => provider.scan(&skill)?,
                false => provider.assess(&skill)?,
            };
            provider.translate(&skill, &assessment, writes_activation)
        };
        let (answer, snapshot) = decide().unwrap_or_else(|error: Error| {
            (ProviderAnswer::hidden(name, Status::Error, Some(error.to_string())), Mapping::Hidden)
        });
        if writes_activation && fs::metadata(dir).is_ok_and(|meta| meta.is_dir()) {
            MetaDir::of(dir)?.activate(&snapshot)?;
        }
        Ok(answer)
    }

    /// Also returns the snapshot, if one was needed or `wants_snapshot`.
    fn translate(
        &self,
        skill: &SkillDir,
        assessment: &Assessment,
        wants_snapshot: bool,
    ) -> Result<(ProviderAnswer, Mapping)> {
        let reason = assessment.refusal().map(|refusal| refusal.message.clone());
        let mut answer =
            ProviderAnswer::hidden(skill.name.to_string(), assessment.status(), reason);
        let Some(tree) = &assessment.tree else { return Ok((answer, Mapping::Hidden)) };
        answer.declared_name = Frontmatter::read(&skill.path, tree).0.name;
        let Some(pinned) = assessment.pinned() else {
            if answer.status == Status::None {
                add_scan_status(skill, tree, &mut answer)?;
            }
            return Ok((answer, Mapping::Hidden));
        };

        let version = self.version_of(pinned)?;
        answer.trusted_version = Some(version.clone());
        if answer.status == Status::Pass {
            answer.current_version = Some(version.clone());
            answer.reason = undigested::first_runnable(&skill.path)?
                .map(|path| format!("{} can be run, and is outside the digest", path.display()));
        }
        let is_current = answer.reason.is_none();
        if is_current && !wants_snapshot {
            return Ok((answer.mapped(&Mapping::Current), Mapping::Hidden));
        }
        match MetaDir::of(&skill.path).and_then(|meta| meta.snapshot(&version, pinned)) {
            Ok(target) => {
                let snapshot = Mapping::Fallback(target);
                let served = if is_current { &Mapping::Current } else { &snapshot };
                Ok((answer.mapped(served), snapshot))
            }
            Err(error) => {
                let why = answer.reason.map(|reason| reason + ", and ").unwrap_or_default();
                answer.reason = Some(format!("{why}there is no snapshot of {version}: {error}"));
                Ok((answer, Mapping::Hidden))
            }
        }
    }

    fn version_of(&self, pinned: &Pinned) -> Result<String> {
        let number = self.operator.ledger.number_of(pinned.verified())?;
        let number = number.ok_or_else(|| Error::runtime("the ledger lost its approval"))?;
        Ok(format!("v{number:06}"))
    }
}

/// Gives a skill that was never approved the scan's status.
fn add_scan_status(skill: &SkillDir, tree: &Tree, answer: &mut ProviderAnswer) -> Result<()> {
    if tree.skill_md().is_none() {
        return Err(Error::input(format!("{} has no SKILL.md", skill.named.display())));
    }
    let report = scan::skill(&skill.path, tree)?;
    answer.status = match report.verdict() {
        Verdict::Pass => return Ok(()),
        Verdict::Warn => Status::Warn,
        Verdict::Deny => Status::Deny,
    };
    let gravest = report.findings.first();
    answer.reason = gravest.map(|finding| {
        format!("it has not been approved, and {}: {}", finding.place, finding.message)
    });
    Ok(())
}
