//! Writes to git's folders. Some only add to its records, and some make it run programs later.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::git_index,
    base::files,
    gate::Guard,
    model::{Effect, Hash, Node, Op},
};
use skillrein_sandbox::Origin;

use super::{
    config::{changes_only_inert_keys, read_file},
    dir_of, follow, linked_dir, read_text,
    references::{References, TABLE_LIST, is_id},
};

/// Git's notes on where it is and what it is in the middle of.
const STATE: &str = "index HEAD ORIG_HEAD FETCH_HEAD COMMIT_EDITMSG TAG_EDITMSG MERGE_HEAD MERGE_MSG MERGE_MODE \
    MERGE_RR AUTO_MERGE SQUASH_MSG CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD";
/// Data that runs nothing. Adding to it is bookkeeping, and changing it is an ordinary write.
const DATA: &str = "objects refs logs packed-refs shallow description info lfs rr-cache \
    rebase-merge rebase-apply sequencer gc.log gc.pid locked";
/// Within those, files that name programs to run or other places to trust.
const NOT_DATA: [&str; 2] = ["info/attributes", "objects/info/alternates"];
/// Git's own ways to merge. It runs any other as a program.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
const TABLES: &str = "reftable";

pub struct Bookkeeper<'a> {
    own: PathBuf,
    linked: Option<PathBuf>,
    /// Folders that this transaction gives a HEAD.
    new_heads: HashSet<PathBuf>,
    has_head: HashMap<PathBuf, bool>,
    /// Git folders below the workspace's own that this transaction removes whole.
    removed: HashSet<PathBuf>,
    /// The indexes that it writes.
    indexes: HashSet<PathBuf>,
    /// Its changes to reftables, each with the new file, and whether those of a folder only add.
    tables: BTreeMap<PathBuf, Option<&'a Path>>,
    tables_grow: HashMap<PathBuf, bool>,
    scratch: &'a Path,
    /// Whether git saw files that differ from the real ones.
    is_misled: bool,
}

impl<'a> Bookkeeper<'a> {
    pub fn new(
        workspace: &Path,
        effects: &[Effect],
        origins: &'a [Origin],
        scratch: &'a Path,
        is_misled: bool,
    ) -> Self {
        let clones = effects.iter().filter(|effect| {
            effect.op == Op::Delete && effect.path.ends_with(".git") && *effect.path != *".git"
        });
        let removed = clones.map(|clone| workspace.join(&clone.path)).collect();
        let heads = effects.iter().filter(|effect| effect.path.ends_with("HEAD"));
        let new_heads =
            heads.filter_map(|head| Some(workspace.join(head.path.parent()?))).collect();
        let indexes = effects.iter().filter(|effect| effect.path.ends_with("index"));
        let all = effects.iter().zip(origins);
        let tables = all.filter(|(effect, _)| files::parent(&effect.path).ends_with(TABLES));
        Self {
            own: workspace.join(".git"),
            indexes: indexes.map(|index| workspace.join(&index.path)).collect(),
            tables: tables
                .map(|(table, origin)| (workspace.join(&table.path), origin.source.file()))
                .collect(),
            tables_grow: HashMap::new(),
            linked: linked_dir(workspace),
            new_heads,
            has_head: HashMap::new(),
            removed,
            scratch,
            is_misled,
        }
    }

    pub fn is_in_repository(&self, path: &Path) -> bool {
        dir_of(path, self.linked.as_deref()).is_some()
    }

    /// `staged` is the new file, if the effect has one.
    pub fn guard(&mut self, path: &Path, effect: &Effect, staged: Option<&Path>) -> Guard {
        let Some(dir) = dir_of(path, self.linked.as_deref()) else {
            return self.guard_bare(path, effect, staged);
        };
        let is_ours = effect.path.is_relative() || Some(dir) == self.linked.as_deref();
        let stages =
            path.ends_with("index") || path.iter().any(|name| name == "refs" || name == TABLES);
        match self.guard_nested(dir, path, effect, staged) {
            // Removing a whole clone leaves nothing behind to run.
            _ if self.removed.contains(dir) => Guard::None,
            Guard::Bookkeeping if !is_ours || self.is_misled && stages => Guard::None,
            guard => guard,
        }
    }

    fn guard_nested<'p>(
        &mut self,
        mut dir: &'p Path,
        path: &'p Path,
        effect: &Effect,
        staged: Option<&Path>,
    ) -> Guard {
        // Worktrees and submodules each have a git folder inside the main one.
        let nests = |inner: &Path| inner.starts_with("worktrees") || inner.starts_with("modules");
        while path.strip_prefix(dir).is_ok_and(nests) {
            let below = Vec::from_iter(path.ancestors().take_while(|up| *up != dir));
            match below.into_iter().rev().skip(1).find(|inner| self.is_repository(inner)) {
                Some(inner) => dir = inner,
                None => {
                    return if is_new_folder(effect) {
                        Guard::Bookkeeping
                    } else {
                        Guard::Protected
                    };
                }
            }
        }
        self.guard_inside(dir, path.strip_prefix(dir).unwrap_or(path), effect, staged)
    }

    /// Any folder with a HEAD is a repository to a git that is run in it. Nothing there is
    /// bookkeeping, since a command could make one out of the workspace.
    fn guard_bare(&mut self, path: &Path, effect: &Effect, staged: Option<&Path>) -> Guard {
        let powerful =
            |up: &&Path| ["config", "hooks", "commondir"].iter().any(|name| up.ends_with(name));
        let mut dirs = path.ancestors().filter(powerful).filter_map(Path::parent);
        let Some(dir) = dirs.find(|dir| self.is_repository(dir)) else {
            // A HEAD would bring a `config` that is already there to life.
            let dir = path.parent().filter(|_| path.ends_with("HEAD") && effect.op == Op::Create);
            let wakes = dir.is_some_and(|dir| {
                ["config", "commondir"].iter().any(|file| dir.join(file).is_file())
            });
            return if wakes { Guard::Protected } else { Guard::None };
        };
        match self.guard_inside(dir, path.strip_prefix(dir).unwrap_or(path), effect, staged) {
            Guard::Protected => Guard::Protected,
            _ => Guard::None,
        }
    }

    fn is_repository(&mut self, dir: &Path) -> bool {
        self.new_heads.contains(dir)
            || *self.has_head.entry(dir.to_owned()).or_insert_with(|| dir.join("HEAD").is_file())
    }

    fn guard_inside(
        &mut self,
        dir: &Path,
        inner: &Path,
        effect: &Effect,
        staged: Option<&Path>,
    ) -> Guard {
        let top = inner.iter().next().and_then(|name| name.to_str()).unwrap_or_default();
        let among = |list: &str| list.split_whitespace().any(|name| name == top);
        let plain = effect
            .after
            .as_ref()
            .is_none_or(|node| matches!(node, Node::File { .. } | Node::Dir { .. }));
        let (real, adds) = (dir.join(inner), matches!(effect.op, Op::Create | Op::Touch));
        let is_projects = dir.starts_with(&self.own)
            || self.linked.as_ref().is_some_and(|linked| dir.starts_with(linked));
        let bookkeeping_if =
            |additive: bool| if additive { Guard::Bookkeeping } else { Guard::None };
        match (top, staged) {
            _ if !plain || NOT_DATA.iter().any(|name| inner == Path::new(name)) => Guard::Protected,
            (_, Some(new)) if runs_when_continued(inner, new) => Guard::Protected,
            _ if is_new_folder(effect) => Guard::Bookkeeping,
            ("hooks", _) if inner.extension().is_some_and(|extension| extension == "sample") => {
                bookkeeping_if(adds)
            }
            ("config" | "config.worktree", Some(new))
                if changes_only_inert_keys(&real, new, is_projects) =>
            {
                Guard::Bookkeeping
            }
            ("index" | "HEAD", None) => Guard::None,
            ("HEAD", Some(new)) => bookkeeping_if(
                read_text(new)
                    .is_some_and(|head| head.starts_with("ref: refs/") || is_id(head.trim())),
            ),
            // In a repository that has history, this hides some of it.
            ("shallow", _) => bookkeeping_if(!dir.exists()),
            _ if among(STATE) || top.starts_with("BISECT_") => Guard::Bookkeeping,
            ("refs", _) if inner.starts_with("refs/replace") => Guard::None,
            ("refs", Some(new)) => {
                bookkeeping_if(self.ask_references(dir, &real, new, |references| {
                    references.moves_forward(dir, inner, new)
                }))
            }
            (TABLES, _) => bookkeeping_if(self.tables_only_grow(dir)),
            // Git removes those that have expired when it writes the index.
            _ if git_index::is_shared(top) => bookkeeping_if(
                adds || effect.after.is_none() && self.indexes.contains(&dir.join("index")),
            ),
            ("logs", Some(new)) if !adds => bookkeeping_if(extends(effect, new)),
            _ if among(DATA) => bookkeeping_if(adds),
            _ if top.ends_with(".lock") => Guard::None,
            _ => Guard::Protected,
        }
    }

    /// Git merges tables as it adds one, so only all of a folder's changes together have a meaning.
    fn tables_only_grow(&mut self, dir: &Path) -> bool {
        let folder = dir.join(TABLES);
        if let Some(known) = self.tables_grow.get(&folder) {
            return *known;
        }
        let list = folder.join(TABLE_LIST);
        let grows = match self.tables.get(&list) {
            Some(Some(_)) if !list.exists() => true,
            Some(Some(staged)) => self.ask_references(dir, &list, staged, |references| {
                references.tables_only_grow(&folder, &self.tables)
            }),
            _ => false,
        };
        *self.tables_grow.entry(folder).or_insert(grows)
    }

    /// `staged` is the new version of `path`, which lies in the git folder `dir`.
    fn ask_references(
        &self,
        dir: &Path,
        path: &Path,
        staged: &Path,
        question: impl FnOnce(References<'_>) -> bool,
    ) -> bool {
        let common = follow(dir, "commondir", "");
        let real = common.as_deref().unwrap_or(dir);
        let depth = path.strip_prefix(real).map(|inside| inside.iter().count());
        let staged = depth.ok().and_then(|depth| staged.ancestors().nth(depth));
        staged.is_some_and(|staged| question(References { real, staged, scratch: self.scratch }))
    }
}

/// The effects on shared indexes where git only split the index anew. That stages the same and so is
/// no effect, and the real index still needs the shared one that it had.
pub fn needless_shared_indexes(workspace: &Path, effects: &[Effect]) -> HashSet<PathBuf> {
    let shared = || effects.iter().filter(|effect| git_index::is_shared(&effect.path));
    let made = shared().filter(|effect| effect.op == Op::Create);
    let mut indexes =
        HashSet::<_>::from_iter(made.map(|effect| effect.path.with_file_name("index")));
    indexes.retain(|index| {
        workspace.join(index).is_file() && !effects.iter().any(|effect| *effect.path == **index)
    });
    let paths = shared().map(|effect| effect.path.to_path_buf());
    paths.filter(|path| indexes.contains(&path.with_file_name("index"))).collect()
}

/// Whether `staged`, as this file of a paused rebase or cherry-pick, has it run a program.
fn runs_when_continued(name: &Path, staged: &Path) -> bool {
    let is_exec = |line: &str| matches!(line.split_whitespace().next(), Some("exec" | "x"));
    let is_foreign = |strategy: &str| !STRATEGIES.contains(&strategy.trim_end_matches('\n'));
    match name.to_str().unwrap_or_default() {
        "rebase-merge/git-rebase-todo" | "sequencer/todo" => {
            read_text(staged).is_none_or(|text| text.lines().any(is_exec))
        }
        "rebase-merge/strategy" => read_text(staged).is_none_or(|text| is_foreign(&text)),
        "sequencer/opts" => read_file(staged).is_none_or(|options| {
            options.iter().any(|it| it.key == "options.strategy" && is_foreign(&it.value))
        }),
        _ => false,
    }
}

fn is_new_folder(effect: &Effect) -> bool {
    effect.op == Op::Create && effect.after.as_ref().is_some_and(Node::is_dir)
}

/// Whether the new file begins with all of the old one.
fn extends(effect: &Effect, new: &Path) -> bool {
    let Some(Node::File { size, sha256, .. }) = effect.before else { return false };
    let start = fs::File::open(new).and_then(|file| Hash::of_reader(file.take(size)));
    start.is_ok_and(|(hash, _)| Some(hash) == sha256)
}
