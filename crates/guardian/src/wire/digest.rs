//! A skill's digest as ACS names it, in either algorithm.

use std::str::FromStr;

use base64::{Engine as _, engine::general_purpose::STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use skillrein_core::model::Digest;

use super::checked_string;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[serde(rename = "sha-256")]
    Sha256,
    #[serde(rename = "sha-512")]
    Sha512,
}

impl Algorithm {
    fn prefix_and_length(self) -> (&'static str, usize) {
        match self {
            Self::Sha256 => ("sha256", 32),
            Self::Sha512 => ("sha512", 64),
        }
    }
}

/// As a client sent it. The standard leaves the value's encoding open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub algorithm: Algorithm,
    pub value: String,
}

impl Claim {
    /// `None` unless the value is hex or base64 of the right length, after an optional prefix.
    pub fn digest(&self) -> Option<AnyDigest> {
        let (prefix, length) = self.algorithm.prefix_and_length();
        let prefixed =
            self.value.strip_prefix(prefix).and_then(|rest| rest.strip_prefix([':', '-']));
        let decode = |text: &str| {
            let base64 = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
            let readings = [hex::decode(text).ok(), STANDARD_NO_PAD.decode(base64).ok()];
            readings.into_iter().flatten().find(|bytes| bytes.len() == length)
        };
        let bytes = prefixed.and_then(decode).or_else(|| decode(&self.value))?;
        Some(AnyDigest(format!("{prefix}:{}", hex::encode(bytes))))
    }
}

/// `sha256:HEX` or `sha512:HEX`, in lower case: one spelling, so that no other escapes a denial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnyDigest(String);

impl AnyDigest {
    pub fn sha512(bytes: [u8; 64]) -> Self {
        Self(format!("sha512:{}", hex::encode(bytes)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The form that the ledger knows.
    pub fn sha256(&self) -> Option<Digest> {
        self.0.parse().ok()
    }

    pub fn claim(&self) -> Claim {
        let (prefix, value) = self.0.split_once(':').unwrap_or_default();
        let algorithm = if prefix == "sha256" { Algorithm::Sha256 } else { Algorithm::Sha512 };
        Claim { algorithm, value: value.to_owned() }
    }
}

impl From<Digest> for AnyDigest {
    fn from(digest: Digest) -> Self {
        Self(digest.to_string())
    }
}

impl FromStr for AnyDigest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |algorithm| Claim { algorithm, value: text.trim().to_owned() }.digest();
        read(Algorithm::Sha256).or_else(|| read(Algorithm::Sha512)).ok_or_else(|| {
            format!("`{text}` is not a digest: write sha256:HEX or sha512:HEX, in full")
        })
    }
}

checked_string!(AnyDigest);
