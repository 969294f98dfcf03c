//! A skill's status, and which bytes may be served for it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{History, Ledger, resolver::Resolver};
use crate::{
    base::Result,
    model::Manifest,
    skill::{Listing, SkillDir, Tree, is_all_in_digest},
    trust::{Reason, Refusal, Trust, Verified},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    None,
    /// Never approved, and the scan has doubts. The ledger itself never says this.
    Warn,
    Drifted,
    Tampered,
    Deny,
    Error,
}

impl From<Reason> for Status {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::NotApproved => Self::None,
            Reason::Drifted | Reason::ReplacedInLock | Reason::NotInLock => Self::Drifted,
            Reason::Unreadable | Reason::NewerFormat => Self::Error,
            Reason::DigestRevoked | Reason::SignerRevoked | Reason::SourceNotAllowed => Self::Deny,
            _ => Self::Tampered,
        }
    }
}

crate::display_as_serde!(Status);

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

    /// Whether the folder `copy` holds these bytes, and nothing that the digest overlooks.
    pub fn is_copied_at(&self, copy: &Path) -> bool {
        Tree::read(copy).is_ok_and(|tree| tree == self.tree) && is_all_in_digest(copy)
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
        self.refusal().map_or(Status::Pass, |refusal| refusal.reason.into())
    }

    /// How the `folder` differs from the approved bytes, a line for each path.
    pub fn changes_in(&self, folder: &Path) -> Vec<String> {
        let (Some(now), Decision::Fallback(pinned, _)) = (&self.tree, &self.decision) else {
            return Vec::new();
        };
        Listing::of(now).changes_since(&Listing::of(&pinned.tree), Some(folder))
    }
}

impl Ledger {
    /// Judges a folder. A pass is remembered, so that later edits there count as drift and older
    /// versions as replays; nothing is approved that a trusted signer had not.
    pub fn assess(&self, skill: &SkillDir, trust: &Trust) -> Result<Assessment> {
        match self.read(&skill.path) {
            Ok(tree) => self.assess_tree(skill, tree, trust),
            Err(error) => {
                let decision = Decision::Hidden(Reason::Unreadable.because(error));
                Ok(Assessment { tree: None, decision })
            }
        }
    }

    /// As `assess`, where `tree` was just read from the folder.
    pub fn assess_tree(&self, skill: &SkillDir, tree: Tree, trust: &Trust) -> Result<Assessment> {
        let history = match self.load_history(&skill.name) {
            Ok(history) => history,
            Err(damage) => {
                return Ok(Assessment { tree: Some(tree), decision: Decision::Hidden(damage) });
            }
        };
        let resolver = Resolver { skill, trust, history: &history };
        let current = match resolver.verify(tree.digest()) {
            Ok(verified) => {
                self.remember(&history, &verified, false, skill, &tree)?;
                self.pin(verified)
            }
            Err(refusal) => Err(refusal),
        };
        let decision = match current {
            Ok(pinned) => Decision::Current(pinned),
            Err(newer) if newer.reason == Reason::NewerFormat => Decision::Hidden(newer),
            Err(refusal) => match resolver.last_approved().map(|last| self.pin(last?)) {
                Some(Ok(pinned)) => Decision::Fallback(pinned, refusal),
                // The damage says more than the drift does.
                Some(Err(damage)) if refusal.reason == Reason::Drifted => Decision::Hidden(damage),
                _ => Decision::Hidden(refusal),
            },
        };
        Ok(Assessment { tree: Some(tree), decision })
    }

    pub(super) fn remember(
        &self,
        known: &History,
        verified: &Verified,
        locked: bool,
        at: &SkillDir,
        tree: &Tree,
    ) -> Result<()> {
        let entry = known.find(verified.signed());
        let is_recorded = |number| match locked {
            // The operator's own approval of the same bytes may have come after it.
            true => {
                let same_bytes = known
                    .at(&at.path)
                    .take_while(|(_, it)| it.digest == verified.manifest().digest);
                same_bytes.map(|(here, _)| here).any(|here| here == number)
            }
            false => known.is_latest_at(number, &at.path),
        };
        if entry.is_some_and(is_recorded) {
            return Ok(());
        }
        let _lock = self.lock()?;
        if entry.is_none() {
            self.store.put(tree, &at.path)?;
        }
        self.history(&at.name)?.record(verified.signed(), locked, &at.path)
    }

    /// The stored copy of the bytes that `verified` covers.
    pub fn pin(&self, verified: Verified) -> Result<Pinned, Refusal> {
        let (dir, tree) = self.store.get(verified.manifest().digest).ok_or_else(|| {
            Reason::StoredCopyDamaged.because("the ledger's copy of it is missing or was changed")
        })?;
        Ok(Pinned { verified, dir, tree })
    }
}
