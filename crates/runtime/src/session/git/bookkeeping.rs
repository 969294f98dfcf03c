//! Writes to git's folders. Some only add to its records, and some make it run programs later.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use skillrein_core::{
    gate::Guard,
    model::{Effect, Hash, Node, Op},
};
use skillrein_sandbox::system_git;

use super::{config::changes_only_inert_keys, dir_of, linked_dir, read_text};

/// Git's notes on where it is and what it is in the middle of.
const STATE: &str = "index HEAD ORIG_HEAD FETCH_HEAD COMMIT_EDITMSG TAG_EDITMSG MERGE_HEAD MERGE_MSG MERGE_MODE \
    MERGE_RR AUTO_MERGE SQUASH_MSG CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD";
/// Data that runs nothing. Adding to it is bookkeeping, and changing it is an ordinary write.
const DATA: &str = "objects refs logs packed-refs shallow description branches info lfs rr-cache reftable \
    rebase-merge rebase-apply sequencer gc.log gc.pid";
/// Within those, files that name programs to run or other places to trust.
const NOT_DATA: [&str; 2] = ["info/attributes", "objects/info/alternates"];
/// What a paused rebase or cherry-pick has still to do, which can include commands.
const PLANS: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];

pub struct Bookkeeper<'a> {
    linked: Option<PathBuf>,
    /// Folders that this transaction gives a HEAD.
    new_heads: HashSet<PathBuf>,
    has_head: HashMap<PathBuf, bool>,
    /// Git folders below the workspace's own that this transaction removes whole.
    removed: HashSet<PathBuf>,
    scratch: &'a Path,
    /// Whether git saw files that differ from the real ones.
    is_misled: bool,
}

impl<'a> Bookkeeper<'a> {
    pub fn new(workspace: &Path, effects: &[Effect], scratch: &'a Path, is_misled: bool) -> Self {
        let clones = effects.iter().filter(|effect| {
            effect.op == Op::Delete && effect.path.ends_with(".git") && *effect.path != *".git"
        });
        let removed = clones.map(|clone| workspace.join(&clone.path)).collect();
        let heads = effects.iter().filter(|effect| effect.path.ends_with("HEAD"));
        let new_heads =
            heads.filter_map(|head| Some(workspace.join(head.path.parent()?))).collect();
        Self {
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
        let stages = path.ends_with("index") || path.iter().any(|name| name == "refs");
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
        &self,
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
        let bookkeeping_if =
            |additive: bool| if additive { Guard::Bookkeeping } else { Guard::None };
        match (top, staged) {
            _ if !plain || NOT_DATA.iter().any(|name| inner == Path::new(name)) => Guard::Protected,
            (_, Some(plan))
                if PLANS.iter().any(|name| inner == Path::new(name)) && runs_commands(plan) =>
            {
                Guard::Protected
            }
            _ if is_new_folder(effect) => Guard::Bookkeeping,
            ("hooks", _) if inner.extension().is_some_and(|extension| extension == "sample") => {
                bookkeeping_if(adds)
            }
            ("config" | "config.worktree", Some(new)) if changes_only_inert_keys(&real, new) => {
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
            ("refs", Some(new)) => bookkeeping_if(self.moves_forward(dir, inner, new)),
            ("logs", Some(new)) if !adds => bookkeeping_if(extends(effect, new)),
            _ if among(DATA) => bookkeeping_if(adds),
            _ if top.ends_with(".lock") => Guard::None,
            _ => Guard::Protected,
        }
    }

    /// Whether a ref is new, or its old commit is an ancestor of its new one.
    fn moves_forward(&self, dir: &Path, name: &Path, staged: &Path) -> bool {
        let packed = || {
            let (all, suffix) =
                (fs::read_to_string(dir.join("packed-refs")).ok()?, format!(" {}", name.display()));
            all.lines().find_map(|line| line.strip_suffix(&suffix)).map(str::to_owned)
        };
        let Some(old) = read_text(&dir.join(name)).or_else(packed) else {
            return !dir.join(name).exists();
        };
        let (old, new) = (old.trim(), read_text(staged).unwrap_or_default());
        let staged_dir = staged.ancestors().nth(name.iter().count()).unwrap_or(staged);
        old == new.trim()
            || is_id(old)
                && is_id(new.trim())
                && self.is_ancestor(dir, staged_dir, old, new.trim()).unwrap_or(false)
    }

    /// Asks git in a repository of our own that borrows the objects, so no configuration applies.
    fn is_ancestor(&self, real: &Path, staged: &Path, old: &str, new: &str) -> io::Result<bool> {
        let repository = tempfile::tempdir_in(self.scratch)?;
        let at = |name: &str| repository.path().join(name);
        ["objects/info", "refs"].iter().try_for_each(|name| fs::create_dir_all(at(name)))?;
        symlink(real.join("objects"), at("real"))?;
        symlink(staged.join("objects"), at("staged"))?;
        symlink(real.join("shallow"), at("shallow"))?;
        fs::write(at("objects/info/alternates"), "../real\n../staged\n")?;
        fs::write(at("HEAD"), "ref: refs/heads/none\n")?;
        let format = if old.len() == 64 { "sha256" } else { "sha1" };
        fs::write(
            at("config"),
            format!(
                "[core]\nrepositoryformatversion=1\ncommitGraph=false\n[extensions]\nobjectformat={format}\n"
            ),
        )?;

        let mut git = system_git();
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_DIR", repository.path());
        let mut git = git.args(["merge-base", "--is-ancestor", old, new]).spawn()?;
        // A FIFO among the objects would hold it for ever.
        let start = Instant::now();
        while git.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(5) {
            thread::sleep(Duration::from_millis(1));
        }
        git.kill()?;
        Ok(git.wait()?.success())
    }
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
}

fn runs_commands(plan: &Path) -> bool {
    let is_exec = |line: &str| matches!(line.split_whitespace().next(), Some("exec" | "x"));
    read_text(plan).is_none_or(|text| text.lines().any(is_exec))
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
