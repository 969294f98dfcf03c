//! The four verification levels.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nothing is claimed, and nothing is granted
    #[default]
    Unverified,
    /// A signer read the skill and vouches that its capabilities bound it
    Declared,
    /// It also passed the adversarial ensemble
    Tested,
    /// A tool proved the bound
    Formal,
}

crate::display_as_serde!(Level);
