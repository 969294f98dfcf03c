//! The decision protocol's one message, and the rules that it must meet to be used.

use std::path::PathBuf;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IntoDeserializer},
};
use skillrein_core::{audit::Exposure, base::json, ledger::Status, model::SkillName};

pub const VERSIONS: &str = ".skill-meta/versions";
pub const SNAPSHOT_SUFFIX: &str = ".snapshot";
pub const MAX_SKILL_NAME_LEN: usize = 64;
const RELATIVE: &str = "relative_to_skill_dir";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderAnswer {
    schema_version: u64,
    skill_name: String,
    pub declared_name: Option<String>,
    #[serde(deserialize_with = "from_string")]
    pub status: Status,
    #[serde(deserialize_with = "from_string")]
    decision: Exposure,
    pub reason: Option<String>,
    pub current_version: Option<String>,
    pub trusted_version: Option<String>,
    target: Option<String>,
    target_kind: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mapping {
    Current,
    /// `.skill-meta/versions/VERSION.snapshot`, and nothing else.
    Fallback(PathBuf),
    Hidden,
}

impl ProviderAnswer {
    pub fn hidden(skill_name: String, status: Status, reason: Option<String>) -> Self {
        Self {
            schema_version: 1,
            skill_name,
            declared_name: None,
            status,
            decision: Exposure::Hidden,
            reason,
            current_version: None,
            trusted_version: None,
            target: None,
            target_kind: None,
        }
    }

    #[must_use]
    pub fn mapped(self, mapping: &Mapping) -> Self {
        let (decision, target) = match mapping {
            Mapping::Current => (Exposure::Current, None),
            Mapping::Fallback(target) => (Exposure::Fallback, Some(target.display().to_string())),
            Mapping::Hidden => (Exposure::Hidden, None),
        };
        Self { decision, target_kind: target.as_ref().map(|_| RELATIVE.to_owned()), target, ..self }
    }

    /// Reads what a provider printed when it was asked about `name`.
    pub fn parse(output: &[u8], name: &SkillName) -> Result<(Self, Mapping), String> {
        let answer: Self = json::object(output)?;
        if answer.schema_version != 1 {
            return Err(format!("schemaVersion is {}, not 1", answer.schema_version));
        }
        // A `SkillName` is one normal component, so this also rejects every malformed name.
        if answer.skill_name != name.as_str() {
            return Err(format!("skillName is `{:.100}`, not `{name}`", answer.skill_name));
        }
        if answer.skill_name.len() > MAX_SKILL_NAME_LEN {
            return Err("skillName is over the limit of 64 bytes".into());
        }
        let mapping = answer.mapping()?;
        Ok((answer, mapping))
    }

    fn mapping(&self) -> Result<Mapping, String> {
        match (self.decision, self.target.as_deref(), self.target_kind.as_deref()) {
            (_, _, Some(kind)) if kind != RELATIVE => {
                Err(format!("targetKind `{kind:.100}` is not known"))
            }
            (Exposure::Current, None, None) => Ok(Mapping::Current),
            (Exposure::Hidden, None, None) => Ok(Mapping::Hidden),
            (Exposure::Fallback, Some(target), Some(_)) if is_snapshot(target) => {
                Ok(Mapping::Fallback(target.into()))
            }
            (Exposure::Fallback, Some(target), Some(_)) => {
                Err(format!("target `{target:.100}` is not {VERSIONS}/VERSION{SNAPSHOT_SUFFIX}"))
            }
            (Exposure::Fallback, ..) => Err("fallback needs a target and a targetKind".into()),
            (decision, ..) => Err(format!("{decision} takes no target and no targetKind")),
        }
    }
}

fn is_snapshot(target: &str) -> bool {
    let version =
        || target.strip_prefix(VERSIONS)?.strip_prefix('/')?.strip_suffix(SNAPSHOT_SUFFIX);
    !target.contains("..")
        && version().is_some_and(|name| !name.is_empty() && !name.contains(['/', '\\', '\0']))
}

/// Serde would also read `{"pass": null}` as an enum's variant.
fn from_string<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(from)?.into_deserializer())
}
