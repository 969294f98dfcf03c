//! Links from a skill to other files of the repository or folder that it was published in. The
//! bytes that they lead to count as the skill's own.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use super::{Entry, EntryKind, Tree, is_litter, is_outside_digest};
use crate::{
    audit::git_index::{self, Index},
    base::{files, home::resolve, walk::Walk},
    model::secret_file::SecretFormat,
};

/// Hidden files that ordinary folders hold, and that say nothing of a person.
const COMMONPLACE: [&str; 6] =
    [".gitkeep", ".keep", ".gitignore", ".gitattributes", ".editorconfig", ".env.example"];

/// Whether a link may bring in this path of a repository. A stranger's skill may have been committed
/// to a person's own, such as that of their dotfiles.
pub fn is_linkable(path: &Path) -> bool {
    let is_commonplace = COMMONPLACE.iter().any(|name| path.ends_with(name));
    let mut names = path.iter().rev().skip(is_commonplace.into());
    let is_hidden = names.any(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_of_skill = path.iter().any(|name| name == "skills");
    // An archive can bring an index that git never wrote.
    path.components().all(|name| matches!(name, Component::Normal(_)))
        && SecretFormat::of(path).is_none()
        && !is_outside_digest(path)
        && (is_of_skill || !is_hidden)
}

impl Tree {
    /// A line for each file that a link brought in from outside `root`, where this was read.
    pub fn linked_files(&self, root: &Path) -> Vec<String> {
        let root = resolve(root);
        let line = |(path, entry): (&PathBuf, &Entry)| {
            let real = root.join(path).canonicalize().ok()?;
            (matches!(entry.kind, EntryKind::File { .. }) && !real.starts_with(&root))
                .then(|| format!("{} from {}", path.display(), real.display()))
        };
        self.entries.iter().filter_map(line).collect()
    }
}

/// The working tree around a skill.
pub(super) struct Checkout {
    skill: PathBuf,
    top: PathBuf,
    /// Relative to the top.
    tracked: BTreeSet<PathBuf>,
}

impl Checkout {
    pub fn around(skill: &Path) -> Option<Self> {
        let skill = skill.canonicalize().ok()?;
        let top = skill.ancestors().skip(1).find(|top| top.join(".git").exists())?.to_owned();
        // In a worktree or a submodule, `.git` is a file that names the folder.
        let git = match files::read_text(&top.join(".git")) {
            Ok(pointer) => top.join(pointer?.strip_prefix("gitdir:")?.trim()),
            Err(_) => top.join(".git"),
        };
        let index = git_index::read_whole(&git.join("index")).ok()?;
        let paths = Index::parse(&index)?.paths().into_iter();
        Some(Self { skill, top, tracked: paths.map(|it| OsString::from_vec(it).into()).collect() })
    }

    /// A plain folder that the person named as a source, in which every file counts as tracked.
    pub fn of_folder(skill: &Path, top: &Path) -> Option<Self> {
        let (skill, top) = (skill.canonicalize().ok()?, top.canonicalize().ok()?);
        let files = Walk::new(&top).flatten().filter(|entry| !entry.kind.is_dir());
        let tracked =
            files.map(|entry| entry.path).filter(|path| !is_outside_digest(path)).collect();
        Some(Self { skill, top, tracked })
    }

    /// The files that this link of the skill stands for: each path in the skill, with the real one.
    /// Git must track both ends.
    pub fn files_behind(&self, link: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
        let (named, real) = (self.skill.join(link), self.skill.join(link).canonicalize().ok()?);
        let target = real.strip_prefix(&self.top).ok()?;
        let is_published = self.tracked.contains(named.strip_prefix(&self.top).ok()?)
            && named.read_link().ok()?.is_relative()
            && !named.starts_with(&real);
        let below = self.tracked.range(target.to_owned()..);
        let files = below.map_while(|path| Some((path, path.strip_prefix(target).ok()?)));
        let files = files.filter(|(_, rest)| !is_litter(rest));
        let file = |(path, rest): (&PathBuf, &Path)| {
            let real = self.top.join(path);
            let is_plain = is_linkable(path) && real.symlink_metadata().ok()?.is_file();
            is_plain.then(|| (link.iter().chain(rest).collect(), real))
        };
        let files: Vec<_> = files.map(file).collect::<Option<_>>()?;
        (is_published && !files.is_empty()).then_some(files)
    }
}
