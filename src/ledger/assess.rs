//! A skill's status, and which bytes may be served for it.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{History, Ledger, history::Summary, source_of};
use crate::{
    base::Result,
    model::{Digest, Manifest, SkillName},
    skill::{SkillDir, Tree},
    trust::{Reason, Refusal, Signed, Trust, Verified},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    None,
    Drifted,
    Tampered,
    Deny,
    Error,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::None => "none",
            Self::Drifted => "drifted",
            Self::Tampered => "tampered",
            Self::Deny => "deny",
            Self::Error => "error",
        })
    }
}

/// Approved bytes, in a stored copy that was just proved. Only the ledger makes one.
#[derive(Clone, Debug)]
pub struct Pinned {
    verified: Verified,
    dir: PathBuf,
    tree: Tree,
}

impl Pinned {
    pub fn verified(&self) -> &Verified {
        &self.verified
    }

    pub fn manifest(&self) -> &Manifest {
        self.verified.manifest()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }
}

/// The decision protocol's table, with the reason wherever the folder's own bytes do not pass.
#[derive(Clone, Debug)]
#[must_use]
pub enum Decision {
    Current(Pinned),
    Fallback(Pinned, Refusal),
    Hidden(Refusal),
}

#[derive(Clone, Debug)]
pub struct Assessment {
    /// What is in the folder now; `None` if it could not be read.
    pub tree: Option<Tree>,
    pub decision: Decision,
}

impl Assessment {
    pub fn pinned(&self) -> Option<&Pinned> {
        match &self.decision {
            Decision::Current(pinned) | Decision::Fallback(pinned, _) => Some(pinned),
            Decision::Hidden(_) => None,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.decision {
            Decision::Fallback(_, refusal) | Decision::Hidden(refusal) => Some(refusal),
            Decision::Current(_) => None,
        }
    }

    pub fn status(&self) -> Status {
        match self.refusal().map(|refusal| refusal.reason) {
            None => Status::Pass,
            Some(Reason::NotApproved) => Status::None,
            Some(Reason::Drifted) => Status::Drifted,
            Some(Reason::Unreadable) => Status::Error,
            Some(Reason::DigestRevoked | Reason::SignerRevoked) => Status::Deny,
            Some(_) => Status::Tampered,
        }
    }

    /// How the folder differs from the approved bytes, a line for each path.
    pub fn changes(&self) -> Vec<String> {
        let both = self.tree.as_ref().zip(self.pinned());
        both.map(|(now, pinned)| now.changes_since(&pinned.tree)).unwrap_or_default()
    }
}

impl Ledger {
    /// Judges a folder. A pass is remembered, so that later edits there count as drift and older
    /// versions as replays; nothing is approved that a trusted signer had not.
    pub fn assess(&self, skill: &SkillDir, trust: &Trust) -> Result<Assessment> {
        let tree = match Tree::read(&skill.path) {
            Ok(tree) => tree,
            Err(error) => {
                let decision = Decision::Hidden(Reason::Unreadable.because(error));
                return Ok(Assessment { tree: None, decision });
            }
        };
        let history = self.history(&skill.name)?;
        let judge = Judge { skill, trust, history: &history };
        let current = match judge.attest(tree.digest()) {
            Ok(verified) => {
                self.remember(&history, &verified, skill, &tree)?;
                self.pin(verified)
            }
            Err(refusal) => Err(refusal),
        };
        let decision = match current {
            Ok(pinned) => Decision::Current(pinned),
            Err(refusal) => match judge.last_approved().map(|last| self.pin(last?)) {
                Some(Ok(pinned)) => Decision::Fallback(pinned, refusal),
                // The damage says more than the drift does.
                Some(Err(damage)) if refusal.reason == Reason::Drifted => Decision::Hidden(damage),
                _ => Decision::Hidden(refusal),
            },
        };
        Ok(Assessment { tree: Some(tree), decision })
    }

    fn remember(&self, known: &History, it: &Verified, at: &SkillDir, tree: &Tree) -> Result<()> {
        let entry = known.find(it.signed());
        if entry.is_some_and(|(_, entry)| entry.was_at(&at.path)) {
            return Ok(());
        }
        let _lock = self.lock()?;
        if entry.is_none() {
            self.store.put(tree, &at.path)?;
        }
        self.history(&at.name)?.record(it.signed(), &at.path)
    }

    fn pin(&self, verified: Verified) -> Result<Pinned, Refusal> {
        let (dir, tree) = self.store.get(verified.manifest().digest).ok_or_else(|| {
            Reason::StoredCopyDamaged.because("the ledger's copy of it is missing or was changed")
        })?;
        Ok(Pinned { verified, dir, tree })
    }
}

struct Judge<'a> {
    skill: &'a SkillDir,
    trust: &'a Trust,
    history: &'a History,
}

impl Judge<'_> {
    /// Finds who vouches for these bytes: the operator first, then the publisher.
    fn attest(&self, digest: Digest) -> Result<Verified, Refusal> {
        self.trust.check_digest(digest)?;
        let name = &self.skill.name;
        let mut approvals = self.history.entries().filter(|(_, entry)| self.is_approval(entry));
        if let Some((number, entry)) = approvals.find(|(_, entry)| entry.digest == digest) {
            let verified = self.stored(number, entry, name)?;
            // An approval holds wherever its bytes sit, except in a folder that has moved on.
            if self.is_superseded_here(entry) {
                let why = "it went back to an older version than the one approved last";
                return Err(Reason::Drifted.because(why));
            }
            return Ok(verified);
        }

        let published = Signed::read_published(&self.skill.path)
            .map_err(|e| Reason::MalformedManifest.because(e.message))
            .transpose()
            .map(|signed| {
                let verified = self.trust.verify(&signed?, name, digest)?;
                self.history.check_replay(verified.manifest(), self.trust.revoked())?;
                Ok(verified)
            });
        let drifted = Reason::Drifted.because("it changed since it was approved");
        match (published, self.here().next()) {
            (Some(Ok(verified)), _) => Ok(verified),
            // The operator's approval took the place of the publisher's manifest.
            (_, Some((_, last))) if self.is_approval(last) => Err(drifted),
            (Some(Err(refusal)), _) => Err(refusal),
            (None, Some(_)) => {
                Err(Reason::MalformedManifest.because("its publisher's manifest was removed"))
            }
            (None, None) => Err(Reason::NotApproved.because("it has not been approved")),
        }
    }

    /// The newest unrevoked manifest accepted in this folder. Another source's skill of the same
    /// name is never a fallback, and neither is an older version when the newest is damaged.
    fn last_approved(&self) -> Option<Result<Verified, Refusal>> {
        let (number, entry) = self.unrevoked_here().next()?;
        Some(self.stored(number, entry, &self.skill.name).and_then(|verified| {
            if !self.is_approval(entry) {
                self.history.check_replay(verified.manifest(), self.trust.revoked())?;
            }
            Ok(verified)
        }))
    }

    fn stored(&self, number: u32, entry: &Summary, name: &SkillName) -> Result<Verified, Refusal> {
        self.trust.verify(&self.history.signed(number)?, name, entry.digest)
    }

    fn is_approval(&self, entry: &Summary) -> bool {
        self.trust.root().is_operator(&entry.signer)
    }

    fn is_superseded_here(&self, entry: &Summary) -> bool {
        let source = Some(source_of(self.skill));
        let mut line = self.unrevoked_here().filter(|(_, other)| other.source == source);
        line.next().is_some_and(|(_, newest)| {
            entry.source == source
                && newest.signer == entry.signer
                && newest.version > entry.version
        })
    }

    fn here(&self) -> impl Iterator<Item = (u32, &Summary)> {
        self.history.entries().filter(|(_, entry)| entry.was_at(&self.skill.path))
    }

    fn unrevoked_here(&self) -> impl Iterator<Item = (u32, &Summary)> {
        self.here().filter(|(_, entry)| !entry.is_revoked(self.trust.revoked()))
    }
}
