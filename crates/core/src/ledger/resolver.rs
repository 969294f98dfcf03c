//! Who vouches for the bytes in a folder, given all that was accepted under its name.

use std::collections::BTreeSet;

use super::{History, history::Summary};
use crate::{
    model::Digest,
    skill::SkillDir,
    trust::{Reason, Refusal, Signed, Trust, Verified},
};

pub struct Resolver<'a> {
    pub skill: &'a SkillDir,
    pub trust: &'a Trust,
    pub history: &'a History,
}

impl Resolver<'_> {
    /// Asks the operator first, then those whose approvals came by a lock file, then the publisher.
    pub fn verify(&self, digest: Digest) -> Result<Verified, Refusal> {
        self.trust.check_digest(digest)?;
        let mut refusal = None;
        for (number, entry) in self.approvals_of(digest) {
            let outcome = match self.stored(number, entry) {
                // Another signer must not stand in for a damaged approval of the operator's own.
                Err(damage) if self.trust.root().is_operator(&entry.signer) => return Err(damage),
                Ok(_) if self.is_superseded(number, entry) => Err(Reason::Drifted
                    .because("it went back to an older version than the one approved last")),
                outcome => outcome,
            };
            match outcome {
                Ok(verified) => return Ok(verified),
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        refusal.map_or_else(|| self.published(digest), Err)
    }

    /// The approval that would hold for these bytes in a folder that had taken no later one.
    pub fn latest_approval(&self, digest: Digest) -> Option<Verified> {
        self.approvals_of(digest)
            .into_iter()
            .find_map(|(number, entry)| self.stored(number, entry).ok())
    }

    fn published(&self, digest: Digest) -> Result<Verified, Refusal> {
        let published = Signed::read_published(&self.skill.path)
            .map_err(|e| Reason::MalformedManifest.because(e.message))
            .transpose()
            .map(|signed| {
                let verified = self.trust.verify(&signed?, &self.skill.name, digest)?;
                self.history.check_replay(verified.manifest(), self.trust.revoked())?;
                Ok(verified)
            });
        match (published, self.history.at(&self.skill.path).next()) {
            (Some(Ok(verified)), _) => Ok(verified),
            // An approval took the place of the publisher's manifest.
            (_, Some((_, last))) if self.is_approval(last) => {
                Err(Reason::Drifted.because("it changed since it was approved"))
            }
            (Some(Err(refusal)), _) => Err(refusal),
            (None, Some(_)) => {
                Err(Reason::MalformedManifest.because("its publisher's manifest was removed"))
            }
            (None, None) => Err(Reason::NotApproved.because("it has not been approved")),
        }
    }

    /// Each signer's latest word on these bytes, the operator's first.
    fn approvals_of(&self, digest: Digest) -> Vec<(u32, &Summary)> {
        let all =
            || self.history.entries().filter(|(_, e)| e.digest == digest && self.is_approval(e));
        let mut signers = BTreeSet::new();
        let mut latest = Vec::from_iter(all().filter(|(_, entry)| {
            !all().any(|(_, other)| other.replaces(entry)) && signers.insert(&entry.signer)
        }));
        latest.sort_by_key(|(_, entry)| !self.trust.root().is_operator(&entry.signer));
        latest
    }

    /// The latest unrevoked manifest accepted in this folder. Another source's skill of the same
    /// name is never a fallback, and neither is an older version when the newest is damaged.
    pub fn last_approved(&self) -> Option<Result<Verified, Refusal>> {
        let (number, entry) = self.unrevoked_here().next()?;
        Some(self.stored(number, entry).and_then(|verified| {
            if self.is_approval(entry) {
                // An older lock may have brought it, with grants that were taken away since.
                let why = "its approval is older than one that was accepted since";
                return self.latest_approval(entry.digest).ok_or(Reason::Replayed.because(why));
            }
            self.history.check_replay(verified.manifest(), self.trust.revoked())?;
            Ok(verified)
        }))
    }

    /// An approval holds wherever its bytes sit, except in a folder that has since taken other bytes.
    /// `number` is the approval's own.
    fn is_superseded(&self, number: u32, approval: &Summary) -> bool {
        let here = || self.unrevoked_here().filter(|(_, entry)| self.is_approval(entry));
        let has_left_it = here().next().is_some_and(|(last, latest)| {
            let came_first = |(n, old): (u32, &Summary)| {
                n == number
                    || old.replaces(approval)
                    || old.digest == approval.digest && number < last
            };
            latest.digest != approval.digest && here().any(came_first)
        });
        has_left_it || self.is_replaced_by_publisher(approval)
    }

    /// A publisher's old manifest does not escape its successor by being put in a lock file.
    pub fn is_replaced_by_publisher(&self, approval: &Summary) -> bool {
        self.history.entries().any(|(_, entry)| {
            !self.is_approval(entry)
                && !entry.is_revoked(self.trust.revoked())
                && entry.replaces(approval)
        })
    }

    fn stored(&self, number: u32, entry: &Summary) -> Result<Verified, Refusal> {
        self.trust.verify(&self.history.signed(number)?, &self.skill.name, entry.digest)
    }

    fn is_approval(&self, entry: &Summary) -> bool {
        entry.locked || self.trust.root().is_operator(&entry.signer)
    }

    fn unrevoked_here(&self) -> impl Iterator<Item = (u32, &Summary)> {
        let here = self.history.at(&self.skill.path);
        here.filter(|(_, entry)| !entry.is_revoked(self.trust.revoked()))
    }
}
