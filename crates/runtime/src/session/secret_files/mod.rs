//! While a skill is active, each secret file is masked by a copy with placeholders, unless a manifest,
//! a rule or the person has named it.

mod build_output;
mod committed;
mod finder;
mod history;
mod lookups;
mod new_objects;
mod opens;
mod placeholders;
mod question;
mod repository;
mod scope;
mod unmasked;
mod unreachable;
mod watch;

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use placeholders::{refuse_over_values, restore_indexes};
pub use question::{after_command, ask};
use skillrein_core::{
    audit::git_index::blob_ids,
    base::{Context, Error, Result, files, nofollow, stamp::Stamp},
    gate::Call,
    model::{
        Hash,
        secret_file::{Masked, PLACEHOLDER, SecretFormat, is_example},
    },
};
use skillrein_sandbox::{Environment, MASKS, MAX_MATCHES, Sight, View};
pub use unmasked::{Unmasked, may_be_secret, note_copies, note_writes};
pub use watch::Watch;

use self::{finder::Finder, repository::GitMasks, scope::Scope, watch::Changes};
use super::{Session, read_text};

/// Nothing of a larger file is shown.
const MAX_READ: u64 = 64 << 20;
/// A shorter value in a variable is a coincidence.
const SHORTEST_VALUE: usize = 8;
const EXAMPLES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];

#[derive(Default)]
pub struct SecretFiles {
    finder: Finder,
    /// What is secret for what it was, or was a copy of, and not for its name.
    also: BTreeMap<PathBuf, SecretFormat>,
    read: HashMap<PathBuf, LastRead>,
    /// All that have been read, by their hashes.
    versions: HashMap<Hash, Arc<SecretFile>>,
    /// The files with a secret's name that the session itself has written, with their hashes.
    written: HashMap<PathBuf, Hash>,
    /// The copies in build output, which a rebuild may delete or replace.
    built: HashSet<PathBuf>,
    /// What commands have been shown of repositories, for when their writes are judged.
    shown_to_git: Vec<Arc<GitMasks>>,
    /// The files that the person was asked about, and those that a notice has named.
    asked: HashSet<PathBuf>,
    noticed: HashSet<PathBuf>,
}

impl SecretFiles {
    fn is_own(&self, file: &SecretFile) -> bool {
        self.written.values().any(|hash| *hash == file.hash)
    }
}

struct LastRead {
    /// The file's, and its example's.
    stamps: [Option<Stamp>; 2],
    /// Absent if it held nothing to hide.
    file: Option<Arc<SecretFile>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SecretFile {
    pub path: PathBuf,
    /// The copy with placeholders.
    pub copy: PathBuf,
    format: SecretFormat,
    values: Vec<String>,
    hash: Hash,
    size: u64,
    /// What git would call it, and its copy.
    blob: [String; 2],
    copy_blob: [String; 2],
}

/// What is kept from the calls that are being judged now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Masks {
    scope: Scope,
    pub files: Vec<Arc<SecretFile>>,
    /// Paths with a secret's name and nothing to hide, whose earlier versions may have.
    emptied: Vec<(PathBuf, SecretFormat)>,
    /// Those of the `files` that a command may delete.
    built: Vec<PathBuf>,
    unlisted: Vec<PathBuf>,
    repositories: Vec<PathBuf>,
    git: Option<Arc<GitMasks>>,
}

impl Masks {
    /// For a tool, which reads no git objects.
    pub fn for_tool(session: &mut Session<'_>) -> Result<Self> {
        if !session.gate.table().has_skill() {
            return Ok(Self::default());
        }
        let (scope, root) = (Scope::of(session), &session.boot.workspace.root);
        let found = session.secret_files.finder.search(root, &scope, &session.latest);
        let mut masks = Self {
            scope,
            unlisted: found.unlisted,
            repositories: found.repositories,
            ..Self::default()
        };
        let linked = session
            .boot
            .setup
            .places
            .repository
            .iter()
            .map(|dir| (dir.join("config"), SecretFormat::Settings));
        let mut pending = Vec::from_iter(
            found.files.into_iter().chain(linked).chain(session.secret_files.also.clone()),
        );
        let mut seen = HashSet::new();
        while let Some((named, format)) = pending.pop() {
            let Some(path) = named.canonicalize().ok().filter(|path| path.is_file()) else {
                continue;
            };
            if is_named(session, &named)
                || is_open_to_skills(session, &path)
                || !seen.insert(path.clone())
            {
                continue;
            }
            match read(session, &path, format, &mut pending)? {
                Some(file) => masks.files.push(file),
                None if format != SecretFormat::Key => masks.emptied.push((path, format)),
                None => {}
            }
        }
        masks.files.sort_by(|a, b| a.path.cmp(&b.path));
        if masks.files.len() + masks.unlisted.len() > MAX_MATCHES {
            return Err(Error::runtime("the workspace and the granted folders have more than 2,000 secret files, which is too many to keep from a skill")
                .help("move them out, grant a smaller folder, or choose one with --workspace"));
        }
        Ok(masks)
    }

    /// `base` is the command's view so far.
    pub fn for_command(session: &mut Session<'_>, base: &View) -> Result<Self> {
        let mut masks = Self::for_tool(session)?;
        masks.git = GitMasks::of(session, &masks, base)?.map(Arc::new);
        masks.built = build_output::copies(&masks);
        session.secret_files.built.extend(masks.built.clone());
        let shown = &mut session.secret_files.shown_to_git;
        shown.extend(masks.git.clone().filter(|git| !shown.contains(git)));
        Ok(masks)
    }

    pub fn of(&self, path: &Path) -> Option<&SecretFile> {
        self.files.iter().find(|file| file.path == path).map(Arc::as_ref)
    }

    fn covers(&self, path: &Path) -> bool {
        self.of(path).is_some() || self.git.as_ref().is_some_and(|git| git.covers(path))
    }

    pub fn show_in(&self, view: &mut View) {
        for file in &self.files {
            if view.sight(&file.path) != Sight::Withheld {
                view.mask(&file.path, &file.copy);
            }
        }
        view.removable_masks = self.built.iter().map(|path| path.clone().into()).collect();
        self.unlisted.iter().for_each(|folder| view.hide(folder));
        self.git.iter().for_each(|git| git.show_in(view));
    }

    /// What they need in git names the secret files, and holds the masks of tracked ones.
    pub fn leave_out_git(view: &mut View) {
        view.leave_out(repository::SHOWN_AT.as_ref());
    }

    pub fn has_value_in(&self, text: &[u8]) -> bool {
        let (text, mut values) =
            (String::from_utf8_lossy(text), self.files.iter().flat_map(|file| &file.values));
        values.any(|value| value.len() >= SHORTEST_VALUE && text.contains(value))
    }

    pub fn apply_to(&self, environment: &mut Environment, is_approved: impl Fn(&str) -> bool) {
        let values = HashSet::<&str>::from_iter(
            self.files.iter().flat_map(|file| &file.values).map(String::as_str),
        );
        environment.withhold_values(
            |value| value.len() >= SHORTEST_VALUE && values.contains(value),
            is_approved,
        );
        self.git.iter().for_each(|git| git.apply_to(environment));
    }
}

pub fn watch(session: &Session<'_>) -> Arc<Watch> {
    Arc::clone(&session.secret_files.finder.watch)
}

/// By a manifest, a rule or an answer.
pub fn is_named(session: &Session<'_>, path: &Path) -> bool {
    session.gate.would_approve(&Call::read_secret_file(path.to_owned()))
}

/// A skill's own files were reviewed with it.
fn is_open_to_skills(session: &Session<'_>, path: &Path) -> bool {
    session.skills.iter().any(|skill| skill.holds(path).is_some()) || is_named(session, path)
}

/// The copies of a file that is read anew are added to `pending`.
fn read(
    session: &mut Session<'_>,
    path: &Path,
    format: SecretFormat,
    pending: &mut Vec<(PathBuf, SecretFormat)>,
) -> Result<Option<Arc<SecretFile>>> {
    let (example, now) = (example_for(path), jiff::Timestamp::now());
    let stamps = [Stamp::at(path), example.as_deref().and_then(Stamp::at)];
    if let Some(last) = session.secret_files.read.get(path).filter(|last| last.stamps == stamps) {
        return Ok(last.file.clone());
    }
    let mut bytes = Vec::new();
    let length =
        nofollow::open_to_read(path).and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
    let masked = match length {
        Ok(length) if (length as u64) < MAX_READ => {
            format.mask(&bytes, &example.and_then(|file| read_text(&file)).unwrap_or_default())
        }
        Ok(_) if format == SecretFormat::Key => None,
        _ => Some(Masked { text: format!("{PLACEHOLDER}\n"), values: Vec::new() }),
    };
    let mut file = None;
    if let Some(Masked { text, values }) = masked {
        let copy =
            masks_folder(session)?.join(format!("{:.16}", Hash::of(format!("{path:?}{text}"))));
        if !copy.exists() {
            fs::write(&copy, &text).at("write", &copy)?;
        }
        let (blob, copy_blob) = (blob_ids(&bytes), blob_ids(text.as_bytes()));
        file = Some(Arc::new(SecretFile {
            path: path.to_owned(),
            copy,
            format,
            values,
            hash: Hash::of(&bytes),
            size: bytes.len() as u64,
            blob,
            copy_blob,
        }));
        if let Some(file) = file.as_ref().filter(|file| !file.values.is_empty()) {
            let watch = watch(session);
            watch.notice_use_of(file);
            if let Entry::Vacant(version) = session.secret_files.versions.entry(file.hash) {
                watch.add_original(version.insert(Arc::clone(file)));
            }
        }
        let copies = copies_of(session, path)?
            .into_iter()
            .chain([path.to_owned()])
            .map(|copy| (copy, format));
        let copies = Vec::from_iter(copies);
        session.secret_files.also.extend(copies.clone());
        pending.extend(copies);
    }
    if stamps.iter().flatten().all(|stamp| stamp.is_settled(now)) {
        session.secret_files.read.insert(path.to_owned(), LastRead { stamps, file: file.clone() });
    }
    Ok(file)
}

/// Hard links too.
fn copies_of(session: &mut Session<'_>, path: &Path) -> Result<Vec<PathBuf>> {
    let workspace = session.workspace();
    let inside = workspace.relative(path);
    // The first time, copies may have been made since the last snapshot.
    let is_known =
        !session.secret_files.also.is_empty() && session.latest.stamp(inside) == Stamp::at(path);
    if session.boot.is_lasting() && inside.is_relative() && !is_known {
        session.snapshot()?;
    }
    let copies = session.latest.copies_of(inside).into_iter().filter(|copy| !is_example(copy));
    Ok(copies.map(|copy| workspace.absolute(&copy)).collect())
}

fn example_for(path: &Path) -> Option<PathBuf> {
    EXAMPLES.iter().map(|name| path.with_file_name(name)).find(|example| example.is_file())
}

/// A harness sees it too.
fn masks_folder(session: &Session<'_>) -> Result<PathBuf> {
    let folder = session.kit().join(MASKS);
    files::private_dir(&folder).map(|()| folder)
}
