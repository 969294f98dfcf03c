//! The operator's `config.toml`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

use super::Label;
use crate::base::{Result, files, home::Home};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The highest label that the operator may load or approve.
    #[serde(deserialize_with = "label_from_text")]
    pub clearance: Label,
    /// Variables that commands may see although they look like credentials.
    pub pass_env: Vec<String>,
    prompt_timeout_seconds: u32,
    keep_days: u32,
    keep_mib: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clearance: Label::default(),
            pass_env: Vec::new(),
            prompt_timeout_seconds: 120,
            keep_days: 14,
            keep_mib: 4096,
        }
    }
}

impl Settings {
    pub const FILE: &str = "config.toml";

    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config.join(Self::FILE);
        files::parse_toml(&path, &files::read_text(&path)?.unwrap_or_default())
    }

    pub fn prompt_timeout(&self) -> Duration {
        Duration::from_secs(self.prompt_timeout_seconds.into())
    }

    /// How long old bytes are kept for `undo`.
    pub fn keep_for(&self) -> Duration {
        Duration::from_secs(u64::from(self.keep_days) * 86_400)
    }

    /// How many old bytes are kept for `undo`, over all sessions.
    pub fn keep_bytes(&self) -> u64 {
        u64::from(self.keep_mib) << 20
    }
}

fn label_from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Label, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}
