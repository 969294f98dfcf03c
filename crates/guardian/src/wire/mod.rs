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

use std::{fmt, ops::Deref, str::FromStr, time::Duration};

use skillrein_core::{
    base::{Error, Result, text::is_deceptive},
    model::serde_as_text,
};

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

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Name);

/// Held in lower case, so that another spelling is not another id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(String);

impl Uuid {
    pub fn random() -> Result<Self> {
        let bits = u128::from_be_bytes(random()?);
        let bits = bits & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
        let mut text = format!("{bits:032x}");
        [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
        Ok(Self(text))
    }
}

impl FromStr for Uuid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Counting, since branches on random digits are mispredicted.
        let digits = text.bytes().filter(u8::is_ascii_hexdigit).count();
        let has_dashes = [8, 13, 18, 23].iter().all(|at| text.as_bytes().get(*at) == Some(&b'-'));
        if text.len() != 36 || digits != 32 || !has_dashes {
            return Err("a UUID is expected, as in 123e4567-e89b-42d3-a456-426614174000");
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl Deref for Uuid {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Uuid);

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
