//! Approved bytes by content, the approvals over them, and each skill's status and decision.

mod assess;
mod history;
mod store;

use std::{collections::BTreeSet, path::PathBuf};

pub use assess::{Assessment, Decision, Pinned, Status};
use history::History;
use store::Store;

use crate::{
    base::{
        Error, Result,
        files::{self, Format, Lock},
        home::Home,
    },
    model::{Capability, Label, Level, Manifest, SkillName},
    skill::{SkillDir, Tree},
    trust::{SecretKey, Signed, Trust, Verified},
};

/// What the operator grants in an approval.
#[derive(Clone, Debug)]
pub struct Terms {
    pub level: Level,
    pub label: Label,
    pub caps: BTreeSet<Capability>,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    dir: PathBuf,
    store: Store,
}

impl Ledger {
    pub fn new(home: &Home) -> Self {
        let dir = home.state.join("ledger");
        Self { store: Store::new(dir.join("store")), dir }
    }

    /// Signs and stores exactly the bytes in `tree`, which is what the operator reviewed.
    /// `announce` logs the approval before it can take effect.
    pub fn approve(
        &self,
        skill: &SkillDir,
        tree: &Tree,
        terms: Terms,
        key: &SecretKey,
        trust: &Trust,
        announce: impl FnOnce(&Manifest) -> Result<()>,
    ) -> Result<Verified> {
        let _lock = self.lock()?;
        let mut history = self.history(&skill.name)?;
        let (signer, source) = (key.public().id(), Some(source_of(skill)));
        let manifest = Manifest {
            format: Format,
            name: skill.name.clone(),
            digest: tree.digest(),
            label: terms.label,
            caps: terms.caps,
            version: history.next_version(&signer, &source),
            signer,
            source,
            verification: terms.level,
        };
        let verified = trust
            .verify(&Signed::sign(manifest, key)?, &skill.name, tree.digest())
            .map_err(|refusal| Error::check(refusal.message).help(refusal.reason.help()))?;
        self.store.put(tree, &skill.path)?;
        announce(verified.manifest())?;
        history.record(verified.signed(), &skill.path)?;
        Ok(verified)
    }

    /// The folders in which approved bytes of this name have been seen.
    pub fn places(&self, name: &SkillName) -> Result<Vec<PathBuf>> {
        Ok(self.history(name)?.places().collect())
    }

    fn history(&self, name: &SkillName) -> Result<History> {
        History::load(self.dir.join("skills").join(name.as_str()))
    }

    fn lock(&self) -> Result<Lock> {
        files::private_dir(&self.dir)?;
        Lock::exclusive(&self.dir.join("lock"))
    }
}

/// The source of a folder that the operator approves where it sits.
fn source_of(skill: &SkillDir) -> String {
    crate::model::RawPath::from(skill.path.clone()).into()
}
