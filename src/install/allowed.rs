//! Where policy lets skills come from.

use std::path::{Component, Path, PathBuf};

use super::Source;
use crate::{
    base::{Error, Result, home::Home},
    model::PolicyFile,
};

/// The operator's list of sources and the project's. A source must be on each that exists, so a
/// project can only tighten.
pub struct SourcePolicy {
    project: PathBuf,
    lists: Vec<(PathBuf, Vec<PathBuf>)>,
}

impl SourcePolicy {
    pub fn load(home: &Home, project: &Path, named: Option<&Path>) -> Result<Self> {
        let mut lists = Vec::new();
        let usual = [home.config.join(PolicyFile::OPERATOR), project.join(PolicyFile::PROJECT)];
        for file in usual.into_iter().chain(named.map(Path::to_owned)) {
            let Some(sources) = PolicyFile::load(&file)?.sources else { continue };
            let identity = |prefix: &str| {
                let source = match prefix.strip_prefix("~/") {
                    Some(rest) => Source::Local(home.user.join(rest)),
                    None if prefix.starts_with(['/', '.'])
                        || prefix.contains("://")
                        || prefix.contains('@') =>
                    {
                        prefix.parse()?
                    }
                    None => format!("https://{prefix}").parse()?,
                };
                Ok(source.identity(project))
            };
            let allowed: Result<_, String> =
                sources.allow.iter().map(|it| identity(it.as_str())).collect();
            let allowed = allowed.map_err(|e| Error::input(format!("{}: {e}", file.display())))?;
            lists.push((file, allowed));
        }
        Ok(Self { project: project.to_owned(), lists })
    }

    /// Judges the skill in `folder`, which a trusted signer may have `approved` as from elsewhere.
    /// Another tool's lock file is unsigned, so its word does not count here.
    pub fn check_installed(&self, folder: &Path, approved: Option<&str>) -> Result<()> {
        if self.lists.is_empty() {
            return Ok(());
        }
        let (here, approved) =
            (Source::Local(folder.into()), approved.and_then(|it| it.parse().ok()));
        self.check(&here).or_else(|_| self.check(&approved.unwrap_or(here)))
    }

    pub fn check(&self, source: &Source) -> Result<()> {
        let identity = source.identity(&self.project);
        // A folder that does not exist keeps its `..`, which a prefix says nothing about.
        let is_plain = identity.components().all(|it| it != Component::ParentDir);
        let allows = |list: &[PathBuf]| is_plain && list.iter().any(|it| identity.starts_with(it));
        let Some((file, allowed)) = self.lists.iter().find(|(_, list)| !allows(list)) else {
            return Ok(());
        };
        let allowed = Vec::from_iter(allowed.iter().map(|it| it.display().to_string()));
        Err(Error::check(format!("{} does not allow skills from {source}", file.display())).help(
            match allowed.is_empty() {
                true => "it allows no source; ask whoever keeps that policy".to_owned(),
                false => format!("install it from one of: {}", allowed.join(", ")),
            },
        ))
    }
}
