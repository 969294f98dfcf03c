//! The four verification levels.

use std::fmt;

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

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unverified => "unverified",
            Self::Declared => "declared",
            Self::Tested => "tested",
            Self::Formal => "formal",
        })
    }
}
