//! What a signer says about a skill.

use std::{collections::BTreeSet, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Capability, Digest, Evidence, Label, Level, SkillName};
use crate::base::format::{Format, Stored};

/// The content is bound through `digest`, so one signature covers the paper's (M, content).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: Format<Self>,
    pub name: SkillName,
    pub digest: Digest,
    pub label: Label,
    pub caps: BTreeSet<Capability>,
    pub signer: KeyId,
    /// Where the skill came from. Versions count per signer, name and source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// 32 bits, because RFC 8785 rounds integers above 2^53.
    pub version: u32,
    #[serde(default)]
    pub verification: Level,
    /// What a level above `declared` rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
}

impl Manifest {
    /// Whether its level rests on a certificate, so that its commands run closed.
    pub fn is_proved(&self) -> bool {
        self.evidence.as_ref().is_some_and(|evidence| evidence.certificate().is_some())
    }
}

impl Stored for Manifest {
    const NAME: &str = "manifest";
}

/// A key's OpenSSH fingerprint, as `ssh-keygen -l` prints it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(String);

impl From<ssh_key::Fingerprint> for KeyId {
    fn from(fingerprint: ssh_key::Fingerprint) -> Self {
        Self(fingerprint.to_string())
    }
}

impl FromStr for KeyId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<ssh_key::Fingerprint>().map(Self::from).map_err(|_| {
            format!("`{text}` is not a key id: use the SHA256:… that `ssh-keygen -lf KEY` prints")
        })
    }
}

crate::string_newtype!(KeyId);
