//! The linked worktrees of the project that a transaction adds or removes.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::Workspace,
    base::{files, home::resolve},
    gate::Guard,
    model::Effect,
};
use skillrein_sandbox::Origin;

use super::{folders_of, read_text};

/// Paths are absolute.
#[derive(Default)]
pub struct Worktrees {
    /// The top folders of those that come or go whole.
    pub tops: Vec<PathBuf>,
    /// The files by which a new one and its folder in the repository name each other.
    links: HashSet<PathBuf>,
    /// In the repository, the folders of those that go.
    removed: Vec<PathBuf>,
}

impl Worktrees {
    pub fn find(workspace: &Workspace, effects: &[Effect], origins: &[Origin]) -> Self {
        let mut found = Self::default();
        let has_any = effects.iter().any(|effect| effect.path.ends_with("gitdir"));
        let Some((_, common)) = has_any.then(|| folders_of(&workspace.root)).flatten() else {
            return found;
        };
        let paths = effects.iter().map(|effect| workspace.absolute(&effect.path));
        let changes = HashMap::<_, _>::from_iter(paths.zip(effects.iter().zip(origins)));
        let written = |path: &Path| read_text(changes.get(path)?.1.source.file()?);
        let goes = |path: &Path| changes.get(path).is_some_and(|(it, _)| it.after.is_none());
        let is_absent = |path: &Path| path.symlink_metadata().is_err();
        let all = common.join("worktrees");
        for own in changes.keys().filter(|path| path.parent() == Some(&all)) {
            let [backlink, commondir] = ["gitdir", "commondir"].map(|name| own.join(name));
            let text = if goes(own) { read_text(&backlink) } else { written(&backlink) };
            let pointer = PathBuf::from(text.unwrap_or_default().trim_end_matches('\n'));
            let top = files::parent(&pointer).to_owned();
            if !pointer.is_absolute() || !pointer.ends_with(".git") || resolve(&top) != top {
                continue;
            }
            // `git worktree prune` takes one that a command is not shown for gone.
            if goes(own) && (goes(&top) || is_absent(&top)) {
                found.removed.push(own.clone());
                found.tops.push(top);
            } else if is_absent(own)
                && is_absent(&top)
                && written(&commondir).is_some_and(|it| it == "../..\n")
            {
                found.links.extend([backlink, commondir]);
                if written(&pointer) == Some(format!("gitdir: {}\n", own.display())) {
                    found.links.insert(pointer);
                    found.tops.push(top);
                }
            }
        }
        found
    }

    /// For the paths that tie one to the repository.
    pub fn guard(&self, path: &Path) -> Option<Guard> {
        if self.links.contains(path) {
            return Some(Guard::Bookkeeping);
        }
        let goes = |own: &PathBuf| path.starts_with(own) || own.parent() == Some(path);
        self.removed.iter().any(goes).then_some(Guard::Repository)
    }
}

/// Whether `path` lies in a checkout of the repository that the `workspace` belongs to.
pub fn is_in_checkout(path: &Path, workspace: &Path) -> bool {
    let common = folders_of(workspace).map(|(_, common)| common);
    common.is_some() && path.ancestors().skip(1).any(|up| super::linked_dir(up) == common)
}
