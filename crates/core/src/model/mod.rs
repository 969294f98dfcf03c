//! Names, digests, labels, capabilities, manifests and effects: pure values, parsed once.

mod agent_files;
mod amount;
mod capability;
pub mod certificate;
pub mod credential;
mod digest;
mod effect;
mod evidence;
#[cfg(test)]
mod fuzz;
mod host;
mod label;
pub mod language;
mod lattice;
mod level;
pub mod logins;
mod macros;
mod manifest;
mod name;
mod name_list;
mod path;
mod pattern;
mod policy;
mod profile;
mod repository;
mod request;
mod request_map;
pub mod secret_file;
pub mod secrets;
pub mod services;
mod settings;
mod tool_map;

pub use agent_files::AgentFiles;
pub use amount::Amount;
pub use capability::{Capability, Kind, Scope};
pub use digest::{Digest, Hash};
pub use effect::{Effect, Effects, Mode, Node, Op};
pub use evidence::{EnsembleRun, Evidence, Method, Statement};
pub use host::{Endpoint, HostPattern};
pub use label::Label;
pub use lattice::Lattice;
pub use level::Level;
pub use manifest::{KeyId, Manifest};
pub use name::SkillName;
pub use name_list::NameList;
pub use path::RawPath;
pub use pattern::{NamePattern, PathGlob, PathPattern};
pub use policy::{GuardianPolicy, Marking, Origin, PolicyFile, ProviderPolicy, Rule, RuleEffect};
pub use profile::Profile;
pub use repository::Repository;
pub use request::{HttpRequest, RequestPattern};
pub use request_map::RequestMap;
pub use settings::Settings;
pub use tool_map::ToolMap;

pub use crate::serde_as_text;
