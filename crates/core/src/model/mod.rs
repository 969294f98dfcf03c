//! Names, digests, labels, capabilities, manifests and effects: pure values, parsed once.

/// Stores a type as the string that its `Display` writes and its `FromStr` reads.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub use serde_as_text;

mod agent_files;
mod amount;
mod capability;
mod digest;
mod effect;
mod evidence;
#[cfg(test)]
mod fuzz;
mod guardian_policy;
mod host;
mod label;
mod lattice;
mod level;
mod manifest;
mod name;
mod path;
mod pattern;
mod policy;
mod profile;
mod provider_policy;
pub mod secrets;
mod settings;
mod tool_map;

pub use agent_files::AgentFiles;
pub use amount::Amount;
pub use capability::{Capability, Kind, Scope};
pub use digest::{Digest, Hash};
pub use effect::{Effect, Effects, Mode, Node, Op};
pub use evidence::{EnsembleRun, Evidence, Method, Statement};
pub use guardian_policy::{GuardianPolicy, Origin};
pub use host::{Endpoint, HostPattern};
pub use label::Label;
pub use lattice::Lattice;
pub use level::Level;
pub use manifest::{KeyId, Manifest};
pub use name::SkillName;
pub use path::RawPath;
pub use pattern::{NamePattern, PathGlob, PathPattern};
pub use policy::{Marking, PolicyFile, Rule, RuleEffect};
pub use profile::Profile;
pub use provider_policy::ProviderPolicy;
pub use settings::Settings;
pub use tool_map::ToolMap;
