//! Which of the files that git has written while a command runs hold a version of a secret file.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    Changes, Masks,
    history::index_has,
    repository::{loose_name, repositories},
    unmasked::Source,
};
use crate::session::Session;

/// Git may remove a pack while we read it.
const TRIES: usize = 3;

/// They are kept, since an object comes before the commit that tells what it is.
#[derive(Default)]
pub struct NewObjects(BTreeSet<PathBuf>);

impl NewObjects {
    /// `masks` are the command's, and `now` those that a new one would get.
    pub fn with_secrets(
        &mut self,
        session: &Session<'_>,
        (masks, now): (&Masks, &Masks),
        changes: &Changes,
    ) -> Vec<(PathBuf, Source)> {
        let mut found = Vec::new();
        for (repository, files) in repositories(now) {
            let objects = repository.common.join("objects");
            let written =
                changes.written.iter().filter(|path| path.starts_with(&repository.common));
            self.0.extend(written.clone().filter(|path| path.starts_with(&objects)).cloned());
            let new = self.0.iter().filter(|path| path.starts_with(&objects));
            let new = Vec::from_iter(new.filter(|path| !masks.covers(path)));
            if new.is_empty() || written.count() == 0 {
                continue;
            }
            let source = |file: &PathBuf, only_if_opened| Source {
                file: file.clone(),
                only_if_opened,
                git_folder: Some(repository.common.clone()),
            };
            let search = |_| repository.secret_versions(session, files.clone()).ok();
            let Some((history, mut versions)) = (0..TRIES).find_map(search) else {
                found.extend(new.into_iter().map(|path| (path.clone(), source(&objects, false))));
                continue;
            };
            // As after `git stash`, the file may no longer be what git has just stored.
            for file in session.secret_files.versions.values() {
                let ids = file.blob.iter().filter(|id| id.len() == history.id_length());
                versions.extend(ids.map(|id| (id.clone(), file.path.clone())));
                if session.secret_files.is_own(file) {
                    versions.retain(|(id, _)| !file.blob.contains(id));
                }
            }
            for path in new {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let is_temporary = name.starts_with("tmp_obj_") || name.starts_with("tmp_pack_");
                for (id, file) in &versions {
                    let holds = match name.ends_with(".pack") {
                        true => index_has(&path.with_extension("idx"), id).ok(),
                        false => (!is_temporary).then(|| path.ends_with(loose_name(id))),
                    };
                    // What cannot be told about counts only if it has just been written.
                    if holds.unwrap_or_else(|| changes.written.contains(path)) {
                        found.push((path.clone(), source(file, holds.is_none())));
                    }
                }
            }
        }
        found
    }
}
