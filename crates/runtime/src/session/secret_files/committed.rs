//! Every path at which a repository's history has a file with a secret's name. The whole history is
//! read once, and after that only new commits.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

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
    let (mut searched, mut named) = (known.clone(), HashMap::new());
    history.new_objects(&mut searched.tips, &BTreeSet::new(), |id, name| {
        let path = Path::new(OsStr::from_bytes(name));
        if SecretFormat::of(path).is_some()
            && !path.iter().any(|folder| PACKAGES.has(&folder.to_string_lossy()))
        {
            named.insert(id, RawPath::from(path));
        }
    })?;
    // A folder may have such a name too.
    let blobs = history.blobs(&Vec::from_iter(named.keys().cloned()))?;
    searched.paths.extend(blobs.iter().filter_map(|(id, _)| named.remove(id)));
    if searched != known {
        files::save_json(file, &searched)?;
    }
    Ok(searched.paths)
}
