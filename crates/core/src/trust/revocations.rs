//! Signers and digests that are no longer accepted. Kept apart from the trust root, since this
//! list can only deny.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        Result,
        files::{self, Lock},
        format::{self, Format, Stored},
        home::Home,
    },
    model::{Digest, KeyId},
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revocations {
    format: Format<Self>,
    pub signers: BTreeSet<KeyId>,
    pub digests: BTreeSet<Digest>,
}

impl Stored for Revocations {
    const NAME: &str = "revocation list";
}

impl Revocations {
    fn path(home: &Home) -> PathBuf {
        home.config.join("revoked.json")
    }

    pub fn load(home: &Home) -> Result<Self> {
        Ok(format::load_json(&Self::path(home))?.unwrap_or_default())
    }

    /// Adds to this list, so that shortening the file brings nothing back.
    pub fn absorb(&mut self, more: Self) {
        self.signers.extend(more.signers);
        self.digests.extend(more.digests);
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        files::private_dir(&home.config)?;
        files::save_json(&Self::path(home), self)
    }
}

/// Keeps two commands from losing each other's change to the trust files.
pub fn lock(home: &Home) -> Result<Lock> {
    files::private_dir(&home.config)?;
    Lock::exclusive(&home.config.join(".trust.lock"))
}
