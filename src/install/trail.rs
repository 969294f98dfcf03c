//! The versions of a skill that were installed in one project, so that `rollback` has a way back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{
        Result, files,
        format::{self, Format, Stored},
    },
    lock::Locked,
    model::{Digest, SkillName},
};

use super::Kept;

const MOST_STEPS: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub locked: Locked,
    /// The folders that had local edits when this version was replaced.
    pub kept: Vec<Kept>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trail {
    format: Format<Self>,
    /// The oldest first.
    steps: Vec<Step>,
    #[serde(skip)]
    file: PathBuf,
}

impl Stored for Trail {
    const NAME: &str = "install trail";
}

impl Trail {
    pub fn load(dir: &Path, name: &SkillName) -> Result<Self> {
        let file = dir.join("trail").join(name.as_str());
        Ok(Self { file: file.clone(), ..format::load_json(&file)?.unwrap_or_default() })
    }

    pub fn save(&self) -> Result<()> {
        files::private_dir(files::parent(&self.file))?;
        files::save_json(&self.file, self)
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.steps.iter().any(|step| step.locked.digest == digest)
    }

    /// The latest step with other bytes than `current`.
    pub fn before(&self, current: Digest) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.locked.digest != current)
    }

    /// Forgets the step that `before` gives, and all after it.
    pub fn step_back(&mut self, current: Digest) {
        let back = self.steps.iter().rposition(|step| step.locked.digest != current);
        self.steps.truncate(back.unwrap_or(0));
    }

    pub fn arrive(&mut self, locked: &Locked, kept: Vec<Kept>) {
        self.steps.pop_if(|last| last.locked.digest == locked.digest);
        self.steps.push(Step { locked: locked.clone(), kept });
        self.steps.drain(..self.steps.len().saturating_sub(MOST_STEPS));
    }
}
