//! The versions of a skill that were installed in one project, so that `rollback` has a way back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{
        Result, files,
        format::{self, Format, Stored},
    },
    lock::Locked,
    model::{Digest, RawPath, SkillName},
};

const MOST_VERSIONS: usize = 20;

/// A folder that held something of the person's own, and where its copy is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    pub place: RawPath,
    pub copy: RawPath,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstalledVersion {
    pub locked: Locked,
    /// The folders that had local edits when this version was replaced.
    pub kept: Vec<Backup>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstallHistory {
    format: Format<Self>,
    /// The oldest first.
    steps: Vec<InstalledVersion>,
    #[serde(skip)]
    file: PathBuf,
}

impl Stored for InstallHistory {
    const NAME: &str = "install trail";
}

impl InstallHistory {
    pub fn load(dir: &Path, name: &SkillName) -> Result<Self> {
        let file = dir.join("trail").join(name.as_str());
        Ok(Self { file: file.clone(), ..format::load_json(&file)?.unwrap_or_default() })
    }

    pub fn save(&self) -> Result<()> {
        files::private_dir(files::parent(&self.file))?;
        files::save_json(&self.file, self)
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.steps.iter().any(|version| version.locked.digest == digest)
    }

    /// The latest version with other bytes than `current`.
    pub fn before(&self, current: Digest) -> Option<&InstalledVersion> {
        self.steps.iter().rfind(|version| version.locked.digest != current)
    }

    /// Forgets the version that `before` gives, and all after it.
    pub fn step_back(&mut self, current: Digest) {
        let back = self.steps.iter().rposition(|version| version.locked.digest != current);
        self.steps.truncate(back.unwrap_or(0));
    }

    pub fn push(&mut self, locked: &Locked, kept: Vec<Backup>) {
        self.steps.pop_if(|last| last.locked.digest == locked.digest);
        self.steps.push(InstalledVersion { locked: locked.clone(), kept });
        self.steps.drain(..self.steps.len().saturating_sub(MOST_VERSIONS));
    }
}
