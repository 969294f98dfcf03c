//! The policy file's format. The gate gives the rules their meaning.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Capability, SkillName};
use crate::base::{Result, files};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyFile {
    #[serde(default, rename = "rule")]
    pub rules: Vec<Rule>,
}

impl PolicyFile {
    /// The operator's policy, in the configuration folder.
    pub const OPERATOR: &str = "policy.toml";
    /// A project's policy, in its workspace. It can only tighten the operator's.
    pub const PROJECT: &str = ".skillrein/policy.toml";

    /// An absent file is an empty policy.
    pub fn load(path: &Path) -> Result<Self> {
        files::parse_toml(path, &files::read_text(path)?.unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub effect: RuleEffect,
    pub capability: Capability,
    /// Limits the rule to sessions in which this skill is active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<SkillName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleEffect {
    Allow,
    Ask,
    Deny,
}
