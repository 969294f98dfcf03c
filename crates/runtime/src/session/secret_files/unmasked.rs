//! The secret files that a running command can read, since they came after its masks were mounted.
//!
//! Mounting a copy over one would race with the command's read, so what leaves the command is held
//! back instead.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Mutex,
};

use skillrein_core::{
    base::{Result, files, sync::lock},
    model::{Effect, secret_file::SecretFormat},
};

use super::{
    Changes, Masks, SecretFile, is_open_to_skills, new_objects::NewObjects, opens::Opens,
    placeholders::bytes_of, repository::repositories, watch,
};
use crate::session::Session;

/// What editors add to a file's name for a swap file, a backup or the next version.
const EDITOR_SUFFIXES: [&str; 4] = ["~", ".sw", ".tmp", "___jb_"];

pub struct Unmasked {
    pub(super) opens: Opens,
    /// Each path that has or had a secret's values. An overlay may go on showing one that is gone.
    paths: BTreeMap<PathBuf, BTreeSet<Source>>,
    objects: NewObjects,
    /// New folders that the command entered before they were watched, and that lost a file meanwhile.
    unseen: BTreeSet<PathBuf>,
}

/// The secret file whose values a path has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub file: PathBuf,
    /// The path is masked or only suspect, so a lack of evidence does not count against the command.
    pub only_if_opened: bool,
    /// Of an object.
    pub git_folder: Option<PathBuf>,
}

impl Unmasked {
    pub(super) fn new(opens: Opens) -> Self {
        Self {
            opens,
            paths: BTreeMap::new(),
            objects: NewObjects::default(),
            unseen: BTreeSet::new(),
        }
    }

    pub(super) fn add_unseen(&mut self, folder: &Path) {
        self.unseen.insert(folder.to_owned());
    }

    /// Takes in the `changes`, and gives the files that a command with these `masks` may have read.
    pub fn read(
        this: &Mutex<Self>,
        session: &mut Session<'_>,
        masks: &Masks,
        changes: &Changes,
    ) -> Result<Vec<PathBuf>> {
        // These lock the watch, which locks this.
        let now = Masks::for_tool(session)?;
        repositories(&now).keys().for_each(|it| watch(session).add_git_folder(&it.common));
        watch(session).catch_up();
        let mut this = lock(this);
        let mut found = new_files(session, (masks, &now), changes);
        found.extend(this.objects.with_secrets(session, (masks, &now), changes));
        for (path, source) in found {
            this.paths.entry(path).or_default().insert(source);
        }
        this.paths.retain(|_, sources| {
            sources.retain(|it| !is_open_to_skills(session, &it.file));
            !sources.is_empty()
        });
        this.unseen.retain(|folder| masks.scope.has(folder) && !is_open_to_skills(session, folder));
        Ok(Vec::from_iter(this.files_read()))
    }

    pub(super) fn has_been_read(&mut self) -> bool {
        !self.files_read().is_empty()
    }

    fn files_read(&mut self) -> BTreeSet<PathBuf> {
        self.opens.track_again(|path| self.paths.contains_key(path));
        self.opens.read_events();
        let is_read = |path: &Path, source: &Source| match source.only_if_opened {
            true => self.opens.has_opened(path),
            false => {
                source.git_folder.as_ref().is_none_or(|folder| self.opens.may_have_used(folder))
                    && self.opens.may_have_read(path)
            }
        };
        let read = self
            .paths
            .iter()
            .flat_map(|(path, sources)| sources.iter().filter(move |source| is_read(path, source)));
        read.map(|source| source.file.clone()).chain(self.unseen.iter().cloned()).collect()
    }
}

fn new_files(
    session: &Session<'_>,
    (masks, now): (&Masks, &Masks),
    changes: &Changes,
) -> Vec<(PathBuf, Source)> {
    let source = |path: &Path, only_if_opened| Source {
        file: edited_file(path),
        only_if_opened,
        git_folder: None,
    };
    let is_foreign = |file: &SecretFile| !session.secret_files.is_own(file);
    let mut found = Vec::new();
    for file in now.files.iter().filter(|file| is_foreign(file)) {
        found.push((file.path.clone(), source(&file.path, masks.covers(&file.path))));
    }
    // Of a file that has come and gone, only the name is left to tell by.
    for path in changes.written.iter().filter(|path| masks.scope.has(path)) {
        if let Some(format) = SecretFormat::of(session.workspace().relative(path))
            && !path.exists()
            && !session.secret_files.written.contains_key(path)
        {
            let edited = edited_file(path);
            let is_telling = !matches!(format, SecretFormat::Key | SecretFormat::Settings);
            if edited == *path || now.of(&edited).is_some_and(is_foreign) {
                found.push((path.clone(), source(path, !is_telling || masks.covers(path))));
            }
        }
    }
    for (path, original) in &changes.copies {
        if masks.scope.has(path)
            && now.of(path).is_none()
            && !is_open_to_skills(session, path)
            && is_foreign(original)
        {
            found.push((path.clone(), source(&original.path, masks.covers(path))));
        }
    }
    for (old, new) in changes.renamed.iter().filter(|(_, new)| now.of(new).is_some_and(is_foreign))
    {
        found.push((old.clone(), source(new, true)));
    }
    // Once the command has deleted one of these, what it opens there is its own.
    found.retain(|(path, _)| !masks.built.contains(path));
    found
}

/// An exact copy of a secret file is one from now on.
pub fn note_copies(session: &mut Session<'_>, changes: &Changes) {
    for path in &changes.written {
        if let Some(original) = watch(session).original_of(path) {
            session.secret_files.also.entry(path.clone()).or_insert(original.format);
        }
    }
}

/// Whether it would count against a command to open this path of the workspace.
pub fn may_be_secret(session: &Session<'_>, inside: &Path) -> bool {
    if !session.gate.table().has_skill() {
        return false;
    }
    let path = session.workspace().absolute(inside);
    if path.is_dir() {
        return files::parent(&path).ends_with("objects") && is_in_git_folder(&path);
    }
    let has_values = match SecretFormat::of(inside) {
        Some(format) => {
            // One that is empty, or an editor's, may be about to get them.
            let bytes = bytes_of(&path);
            bytes.is_empty() || edited_file(&path) != path || format.mask(&bytes, "").is_some()
        }
        None => {
            session.secret_files.also.contains_key(&path)
                || watch(session).original_of(&path).is_some()
        }
    };
    has_values
        && !session.secret_files.written.contains_key(&path)
        && !is_open_to_skills(session, &path)
        || is_in_git_folder(&path)
}

fn is_in_git_folder(path: &Path) -> bool {
    let is_git_folder = |up: &Path| up.join("HEAD").is_file() && up.join("objects").is_dir();
    files::parent(path).ancestors().any(|up| up.ends_with(".git") || is_git_folder(up))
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
