//! OpenSSF model signatures, as evidence of who published a skill. They cover neither execute
//! bits nor the folder's name, and claim no capabilities, so they never affect a skill's status.

mod bundle;
mod publishers;
mod sigstore;
#[cfg(test)]
mod tests;

use std::path::Path;

use bundle::Bundle;
pub use publishers::Publishers;
use serde::{Deserialize, Serialize};
pub use sigstore::{Identity, KeylessPublisher};

use crate::skill::Tree;

const FILE: &str = "skill.oms.sig";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Unsigned,
    /// Malformed, of a kind that is not read here, or not made by the key that it names.
    Invalid,
    UnknownSigner,
    /// A known publisher signed other bytes.
    Changed,
    Verified,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub result: Outcome,
    /// Only ever a known publisher: anyone can put any name in a certificate.
    pub signer: Option<String>,
    pub message: Option<String>,
    /// What changed; or, where nothing did, the files that the signer left out.
    pub files: Vec<String>,
}

impl Origin {
    pub fn check(root: &Path, tree: &Tree, publishers: &Publishers) -> Self {
        if !tree.entries.contains_key(Path::new(FILE)) {
            return Self::default();
        }
        Self::of_signed(root, tree, publishers).unwrap_or_else(|cause| Self {
            result: Outcome::Invalid,
            message: Some(format!("{FILE} is not a valid signature: {cause}")),
            ..Self::default()
        })
    }

    fn of_signed(root: &Path, tree: &Tree, publishers: &Publishers) -> Result<Self, String> {
        let bundle = Bundle::read(root, tree)?;
        let signer = publishers.identify(&bundle)?;
        let (changes, left_out) = bundle.compare(tree);
        let stale = format!("its files changed after {FILE} was made");
        let (result, message) = match (&signer, changes.is_empty()) {
            (Ok(name), true) => (Outcome::Verified, format!("signed by {name}")),
            (Ok(name), false) => (Outcome::Changed, format!("signed by {name}, but {stale}")),
            (Err(claim), true) => (Outcome::UnknownSigner, format!("unknown signer ({claim})")),
            (Err(claim), false) => {
                (Outcome::UnknownSigner, format!("unknown signer ({claim}), and {stale}"))
            }
        };
        let files = if changes.is_empty() { left_out } else { changes };
        Ok(Self { result, signer: signer.ok(), message: Some(message), files })
    }
}
