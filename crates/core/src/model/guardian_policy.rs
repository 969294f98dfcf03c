//! The policy file's `[guardian]` table.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::policy::SourcePrefix;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GuardianPolicy {
    /// The Guardian that this machine's sessions obey, and their key's id. The rest is for `serve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// Without this list, a skill may have any origin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<BTreeSet<Origin>>,
    /// Where a registration's `source_id` must lie.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<Vec<SourcePrefix>>,
    pub require_provenance: bool,
    pub deny_unscanned: bool,
    pub deny_excess_capabilities: bool,
    pub deny_unlisted_models: bool,
    /// The key ids of clients that would take an `ask` for an `allow`.
    pub clients_without_ask: BTreeSet<String>,
}

/// How a skill, or any other data, reached an agent, in the words of ACS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    UserInput,
    System,
    ToolOutput,
    Retrieved,
    AgentGenerated,
    A2aInbound,
    External,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
