//! What a mount was asked to be.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{
        Context, Error, Result,
        home::{Home, resolve},
    },
    model::RawPath,
};

use super::{DecisionCommand, Views, open_source};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Hide the skill until a decision succeeds
    #[default]
    Hide,
    /// Go on serving the bytes of the last decision
    #[value(alias = "keep_previous")]
    KeepPrevious,
}

/// Passed from each of a mount's processes to the next. Its paths are absolute and resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub source: RawPath,
    pub point: RawPath,
    /// `None` for the built-in ledger.
    pub command: Option<DecisionCommand>,
    pub on_failure: OnFailure,
    pub read_only: bool,
    pub allow_other: bool,
    pub managed: bool,
    pub verbose: bool,
    pub pid_file: Option<RawPath>,
    /// Where skill-discover says that the skills are.
    pub discover_root: Option<RawPath>,
}

impl Plan {
    /// Resolves a path that may be a dead mount.
    pub fn locate(path: &Path) -> Result<PathBuf> {
        let absolute = path::absolute(path).at("resolve", path).map_err(Error::blame_input)?;
        Ok(resolve(&absolute.components().collect::<PathBuf>()))
    }

    pub fn is_in_place(&self) -> bool {
        self.source == self.point
    }

    /// The folder that an agent should read.
    pub fn skills(&self) -> PathBuf {
        if self.is_in_place() { self.point.to_path_buf() } else { self.point.join("skills") }
    }

    /// The mount must cover nothing that it needs itself.
    pub fn check_paths(&self, home: &Home) -> Result<()> {
        let (source, point) = (&self.source, &self.point);
        if !self.is_in_place() && (source.starts_with(point) || point.starts_with(source)) {
            let message = format!("{} and {} overlap", source.display(), point.display());
            return Err(Error::input(message)
                .help("choose a mount point outside the source, or the source itself"));
        }
        if [&home.config, &home.state]
            .iter()
            .any(|own| own.starts_with(source) || own.starts_with(point))
        {
            return Err(Error::input(
                "the source or the mount point holds skillrein's keys and logs",
            )
            .help("name the folder that holds only skills, or move SKILLREIN_HOME"));
        }
        if self.pid_file.as_ref().is_some_and(|path| path.starts_with(point)) {
            return Err(Error::input("the mount would cover its own --pid-file")
                .help("name a file outside the mount point"));
        }
        Ok(())
    }

    /// To be called once nothing is mounted there.
    pub fn check_folders(&self) -> Result<()> {
        Views::load(&open_source(&self.source)?)?;
        let point = &self.point;
        let mut entries = fs::create_dir_all(point)
            .and_then(|()| fs::read_dir(point))
            .at("use the mount point", point)
            .map_err(|e| e.blame_input().help("name an empty folder that you own"))?;
        if !self.is_in_place() && entries.next().is_some() {
            return Err(Error::input(format!("{} is not empty", point.display()))
                .help("name an empty folder: a mount hides what is under it"));
        }
        Ok(())
    }
}
