//! ACS v0.1.0 as it travels: what the server and the client must agree on.

pub mod agbom;
pub mod chain;
pub mod digest;
pub mod envelope;
pub mod fault;
pub mod hooks;
pub mod json;
pub mod signing;
#[cfg(test)]
mod vectors;
pub mod verdict;

use std::{str::FromStr, time::Duration};

use skillrein_core::base::{Error, Result, text::is_deceptive};

pub const VERSION: &str = "0.1.0";
pub const MAX_REQUEST: usize = 8 << 20;
/// How far a timestamp may be from the clock, either way.
pub const SKEW: Duration = Duration::from_secs(300);
/// How long a client should wait for an answer.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a peer that speaks `version` can be understood. Under 0.x the minor must match too.
pub fn is_supported(version: &str) -> bool {
    version.strip_prefix("0.1.").is_some_and(|patch| patch.parse::<u32>().is_ok())
}

/// For a string that only its `FromStr` makes.
macro_rules! checked_string {
    ($type:ty) => {
        impl std::ops::Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        skillrein_core::model::serde_as_text!($type);
    };
}
use checked_string;

/// A name that a peer chose, short and plain enough to be a key in either database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.len() > 512 || text.contains(is_deceptive) {
            return Err("an id takes 1 to 512 bytes, and no invisible characters");
        }
        Ok(Self(text.to_owned()))
    }
}

checked_string!(Name);

/// Held in lower case, so that another spelling is not another id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(String);

impl Uuid {
    pub fn random() -> Result<Self> {
        Ok(Self(uuid::Builder::from_random_bytes(random()?).into_uuid().to_string()))
    }
}

impl FromStr for Uuid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.parse::<uuid::fmt::Hyphenated>().is_err() {
            return Err("a UUID is expected, as in 123e4567-e89b-42d3-a456-426614174000");
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

checked_string!(Uuid);

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|e| Error::runtime(format!("no randomness: {e}")))?;
    Ok(bytes)
}

/// At most `most` bytes of a peer's text, marked if it was cut.
pub fn clip(text: &str, most: usize) -> String {
    match text.get(..text.floor_char_boundary(most)) {
        Some(kept) if kept.len() < text.len() => {
            format!("{kept}… ({} more bytes)", text.len() - kept.len())
        }
        _ => text.to_owned(),
    }
}
