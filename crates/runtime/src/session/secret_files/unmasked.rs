//! The secret files that a running command can read, since they came after its masks were mounted.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::Result,
    model::{Effect, secret_file::SecretFormat},
};

use super::{Changes, Masks, SecretFile, is_open_to_skills};
use crate::session::Session;

/// What editors add to a file's name for a swap file, a backup or the next version.
const EDITOR_SUFFIXES: [&str; 4] = ["~", ".sw", ".tmp", "___jb_"];

impl Masks {
    pub fn lacks(&self, session: &mut Session<'_>, changes: &Changes) -> Result<Vec<PathBuf>> {
        if !self.is_in_force {
            return Ok(Vec::new());
        }
        let (now, workspace) = (Self::for_tool(session)?, session.workspace());
        let own = &session.secret_files.written;
        let is_foreign = |file: &SecretFile| own.get(&file.path) != Some(&file.hash);
        let is_unmasked = |path: &Path| {
            self.of(path).is_none() || changes.replaced.contains(workspace.relative(path))
        };
        let present = now.files.iter().filter(|file| is_foreign(file) && is_unmasked(&file.path));
        let mut paths = BTreeSet::from_iter(present.map(|file| edited_file(&file.path)));
        // Of a file that has come and gone, only the name is left to tell by.
        for inside in &changes.written {
            let path = workspace.absolute(inside);
            let is_telling = !matches!(
                SecretFormat::of(inside),
                Some(SecretFormat::Key | SecretFormat::Settings)
            );
            if is_telling && is_unmasked(&path) && !path.exists() && !own.contains_key(&path) {
                let edited = edited_file(&path);
                let is_secret = edited == path || now.of(&edited).is_some_and(is_foreign);
                paths.extend(is_secret.then_some(edited));
            }
        }
        Ok(paths.into_iter().filter(|path| !is_open_to_skills(session, path)).collect())
    }
}

/// What the session writes by itself is no news to its commands.
pub fn note_writes(session: &mut Session<'_>, effects: &[Effect]) {
    if !session.gate.table().has_skill() {
        return;
    }
    let workspace = session.workspace();
    for effect in effects {
        if let Some(hash) = effect.after.as_ref().and_then(|node| node.content_hash())
            && SecretFormat::of(&effect.path).is_some()
        {
            session.secret_files.written.insert(workspace.absolute(&effect.path), hash);
        }
    }
}

/// The file that the person knows: `.env` for `.env.swp`.
fn edited_file(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stems = EDITOR_SUFFIXES.iter().filter_map(|suffix| Some(name.rsplit_once(suffix)?.0));
    let names = stems.flat_map(|stem| [stem, stem.trim_start_matches('.')]);
    let mut files = names.map(|name| path.with_file_name(name));
    files.find(|file| file.is_file()).unwrap_or_else(|| path.to_owned())
}
