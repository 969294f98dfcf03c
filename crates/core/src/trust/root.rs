//! The signers that the operator trusts, and how far.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{OwnKey, PublicKey, Reason, Refusal};
use crate::{
    base::{
        Result, files,
        format::{self, Format, Stored},
        home::Home,
    },
    model::{KeyId, Label, Level},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Signer {
    pub name: String,
    pub public_key: PublicKey,
    pub max_clearance: Label,
    pub max_level: Level,
    pub expires: Option<Timestamp>,
}

impl Signer {
    pub(super) fn check_level(&self, level: Level) -> Result<(), Refusal> {
        if level > self.max_level {
            let message = format!("{} may attest {}, not {level}", self.name, self.max_level);
            return Err(Reason::LevelNotAuthorised.because(message));
        }
        Ok(())
    }
}

/// The stored list. It only grows: a later entry for a key replaces that key's bounds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustRoot {
    format: Format<Self>,
    signers: Vec<Signer>,
}

impl Stored for TrustRoot {
    const NAME: &str = "trust root";
}

impl TrustRoot {
    fn path(home: &Home) -> PathBuf {
        home.config.join("trust.json")
    }

    pub fn load(home: &Home) -> Result<Self> {
        Ok(format::load_json(&Self::path(home))?.unwrap_or_default())
    }

    pub fn add(mut self, signer: Signer, home: &Home) -> Result<()> {
        self.signers.push(signer);
        files::private_dir(&home.config)?;
        files::save_json(&Self::path(home), &self)
    }

    /// Adds the operator's own key, which reaches as far as their clearance, and ends all change.
    pub fn lock(self, home: &Home, clearance: &Label) -> Result<LockedRoot> {
        let operator = OwnKey::Operator.public(home)?.map(|public_key| Signer {
            name: "operator".to_owned(),
            public_key,
            max_clearance: clearance.clone(),
            max_level: Level::Formal,
            expires: None,
        });
        let operator_id = operator.as_ref().map(|signer| signer.public_key.id());
        Ok(LockedRoot::new(self.signers.into_iter().chain(operator), operator_id))
    }
}

/// The trust root after bootstrap. It has no method that changes it (G1).
#[derive(Debug)]
pub struct LockedRoot {
    signers: std::collections::BTreeMap<KeyId, Signer>,
    operator: Option<KeyId>,
}

impl LockedRoot {
    pub(super) fn new(signers: impl IntoIterator<Item = Signer>, operator: Option<KeyId>) -> Self {
        Self { signers: signers.into_iter().map(|s| (s.public_key.id(), s)).collect(), operator }
    }

    pub fn get(&self, id: &KeyId) -> Option<&Signer> {
        self.signers.get(id)
    }

    pub fn signers(&self) -> impl Iterator<Item = (&KeyId, &Signer)> {
        self.signers.iter()
    }

    pub fn is_operator(&self, id: &KeyId) -> bool {
        self.operator.as_ref() == Some(id)
    }
}
