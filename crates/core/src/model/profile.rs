//! The two deployment profiles (G9).

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Reversible work runs, and whatever else was not granted is asked about
    #[default]
    Open,
    /// Only approved skills load, and what they did not declare is denied
    Enclaved,
}
