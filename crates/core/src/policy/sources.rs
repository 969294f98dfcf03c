//! Where policy lets skills come from.

use std::path::{Component, Path, PathBuf};

use super::Policy;
use crate::{
    base::{Error, Result, home::Home},
    lock::SkillSource,
    model::PolicyFile,
};

/// One file's `[sources]` table. A source must be on each list, so a project can only tighten.
#[derive(Clone, Debug)]
pub struct SourceList {
    file: PathBuf,
    allowed: Vec<PathBuf>,
}

impl SourceList {
    /// Relative folders start at `base`.
    pub fn of(file: &Path, content: &PolicyFile, base: &Path, home: &Home) -> Result<Option<Self>> {
        let Some(sources) = &content.sources else { return Ok(None) };
        let identity = |prefix: &str| {
            let is_whole =
                prefix.starts_with(['/', '.']) || prefix.contains("://") || prefix.contains('@');
            let source = match prefix.strip_prefix("~/") {
                Some(rest) => SkillSource::Local(home.user.join(rest)),
                None if is_whole => prefix.parse()?,
                None => format!("https://{prefix}").parse()?,
            };
            Ok(source.identity(base))
        };
        let allowed: Result<_, String> =
            sources.allow.iter().map(|prefix| identity(prefix.as_str())).collect();
        let allowed = allowed.map_err(|why| Error::input(format!("{}: {why}", file.display())))?;
        Ok(Some(Self { file: file.to_owned(), allowed }))
    }
}

impl Policy {
    /// Judges the skill in `folder`, which a trusted signer may have `approved` as from elsewhere.
    /// Another tool's lock file is unsigned, so its word does not count here.
    pub fn check_installed(&self, folder: &Path, approved: Option<&str>) -> Result<()> {
        if self.sources.is_empty() {
            return Ok(());
        }
        let (here, approved) =
            (SkillSource::Local(folder.into()), approved.and_then(|text| text.parse().ok()));
        self.check_source(&here).or_else(|_| self.check_source(&approved.unwrap_or(here)))
    }

    pub fn check_source(&self, source: &SkillSource) -> Result<()> {
        let identity = source.identity(&self.project);
        // A folder that does not exist keeps its `..`, which a prefix says nothing about.
        let is_plain = identity.components().all(|part| part != Component::ParentDir);
        let allows =
            |list: &[PathBuf]| is_plain && list.iter().any(|prefix| identity.starts_with(prefix));
        let Some(SourceList { file, allowed }) =
            self.sources.iter().find(|list| !allows(&list.allowed))
        else {
            return Ok(());
        };
        let allowed = Vec::from_iter(allowed.iter().map(|prefix| prefix.display().to_string()));
        Err(Error::check(format!("{} does not allow skills from {source}", file.display())).help(
            match allowed.is_empty() {
                true => "it allows no source; ask whoever keeps that policy".to_owned(),
                false => format!("install it from one of: {}", allowed.join(", ")),
            },
        ))
    }
}
