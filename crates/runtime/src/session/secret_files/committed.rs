//! Every path at which a repository's history has a file with a secret's name. The whole history is
//! read once, and after that only new commits.

use std::{collections::BTreeSet, path::Path};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{Result, files},
    model::{RawPath, secret_file::SecretFormat},
};

use super::{
    finder::PACKAGES,
    history::{History, Tips, load},
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Searched {
    tips: Tips,
    paths: BTreeSet<RawPath>,
}

/// `file` is where the progress is kept.
pub fn secret_paths(history: &History<'_>, file: &Path) -> Result<BTreeSet<RawPath>> {
    let known: Searched = load(file);
    let mut searched = known.clone();
    history.new_versions(&mut searched.tips, &BTreeSet::new(), |_, path| {
        if SecretFormat::of(path).is_some()
            && !path.iter().any(|folder| PACKAGES.has(&folder.to_string_lossy()))
        {
            searched.paths.insert(path.into());
        }
    })?;
    if searched != known {
        files::save_json(file, &searched)?;
    }
    Ok(searched.paths)
}
