//! The operator's `config.toml`.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use serde::Deserialize;

use super::{Label, Lattice};
use crate::base::{
    Error, Result, files,
    format::{self, Format, Stored},
    home::Home,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "format")]
    _format: Format<Self>,
    /// The highest label that the operator may load or approve.
    #[serde(skip)]
    pub clearance: Label,
    /// It can be read only once the lattice is known.
    #[serde(rename = "clearance")]
    written_clearance: Option<toml::Spanned<String>>,
    pub lattice: Lattice,
    pub webhook: Option<WebhookSettings>,
    /// Variables that commands may see although they look like credentials.
    pub pass_env: Vec<String>,
    prompt_timeout_seconds: u32,
    keep_days: u32,
    keep_mib: u32,
    memory_mib: Option<NonZeroU32>,
}

impl Stored for Settings {
    const NAME: &str = "settings";
    const VERSION: u32 = 2;
}

/// Paths are relative to the configuration folder.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    pub url: String,
    pub secret_file: PathBuf,
    pub ca_file: Option<PathBuf>,
    #[serde(default = "half_a_minute")]
    pub timeout_seconds: NonZeroU32,
}

fn half_a_minute() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(29)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            _format: Format::CURRENT,
            clearance: Label::default(),
            written_clearance: None,
            lattice: Lattice::default(),
            webhook: None,
            pass_env: Vec::new(),
            prompt_timeout_seconds: 120,
            keep_days: 14,
            keep_mib: 4096,
            memory_mib: None,
        }
    }
}

impl Settings {
    pub const FILE: &str = "config.toml";

    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config.join(Self::FILE);
        let text = files::read_text(&path)?.unwrap_or_default();
        let mut settings: Self = format::parse_toml(&path, &text)?;
        if let Some(written) = &settings.written_clearance {
            settings.clearance = settings.lattice.label(written.get_ref()).map_err(|why| {
                let line = text.get(..written.span().start).unwrap_or_default().split('\n').count();
                Error::input(format!("{}:{line}: {why}", path.display()))
                    .help("correct that line and run the command again")
            })?;
        }
        settings.lattice.use_for_spelling();
        Ok(settings)
    }

    pub fn prompt_timeout(&self) -> Duration {
        Duration::from_secs(self.prompt_timeout_seconds.into())
    }

    /// How much memory a command may use, if the operator has said.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_mib.map(|mib| u64::from(mib.get()) << 20)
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
