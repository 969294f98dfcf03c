//! Which folders a session renamed. Its log has only the paths that went and those that came.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
};

use skillrein_core::{
    audit::{Commit, Workspace, disk},
    base::{files, stamp::Stamp},
    model::{Effect, Node},
};

/// For each folder from before the session, its old name and its last one. A folder comes before
/// those inside it. The session `began` at that time, in nanoseconds.
pub fn renamed_folders<'a>(
    commits: &[Commit<'a>],
    workspace: &Workspace,
    began: i128,
) -> Vec<(&'a Path, &'a Path)> {
    let effects = commits.iter().flat_map(|commit| commit.effects);
    let mut replay = Replay { workspace, began, logged: BTreeMap::new() };
    for effect in effects {
        replay.logged.entry(&effect.path).or_insert(effect.before.as_ref());
    }
    // By the name that each has now.
    let mut first_names = HashMap::<&Path, &Path>::new();
    let (mut made, mut all) = (HashSet::<&Path>::new(), Vec::new());
    for commit in commits {
        let pairs = replay.renamed_by(commit.effects);
        // One commit can give a folder the name that another has just left.
        let firsts = pairs.iter().filter_map(|&(old, new)| {
            Some((new, first_names.get(old).copied().or((!made.contains(old)).then_some(old))?))
        });
        let firsts = Vec::from_iter(firsts);
        for (old, _) in pairs {
            first_names.remove(old);
            made.insert(old);
        }
        for (new, first) in firsts {
            all.extend(first_names.insert(new, first).map(|other| (other, new)));
        }
        for effect in commit.effects {
            replay.logged.insert(&effect.path, effect.after.as_ref());
            if is_dir(&effect.after) && !is_dir(&effect.before) {
                made.insert(&effect.path);
            }
        }
    }
    all.extend(first_names.into_iter().map(|(last, first)| (first, last)));
    all.retain(|(first, last)| first != last);
    all.sort_unstable();
    all
}

/// The workspace just before one of the session's commits.
struct Replay<'a, 'w> {
    workspace: &'w Workspace,
    began: i128,
    /// What is at each path that the session ever changed.
    logged: BTreeMap<&'a Path, Option<&'a Node>>,
}

impl<'a> Replay<'a, '_> {
    /// A folder was renamed if a file of it arrived unchanged in another, which has at least half of
    /// its names. One that was removed and made again has no effect of its own, so it is enough
    /// that neither kept a file.
    fn renamed_by(&self, effects: &'a [Effect]) -> BTreeSet<(&'a Path, &'a Path)> {
        let by_path = BTreeMap::from_iter(effects.iter().map(|effect| (&*effect.path, effect)));
        let mut pairs = parents_of_moved_files(&by_path);
        let has_kept_a_file = |folder: &Path, other: &Path| {
            let is_replaced = |effect: &&Effect| is_dir(&effect.before) != is_dir(&effect.after);
            let is_kept = |file: &Path| {
                let twin = file.strip_prefix(folder).map(|name| other.join(name));
                !by_path.contains_key(file) && !twin.is_ok_and(|twin| by_path.contains_key(&*twin))
            };
            !by_path.get(folder).is_some_and(is_replaced) && self.has_file(folder, &is_kept)
        };
        pairs.retain(|(from, to)| {
            let inside = by_path
                .range(*from..)
                .filter(|(path, effect)| *path != from && effect.before.is_some())
                .map_while(|(path, _)| path.strip_prefix(from).ok());
            let arrived = inside.clone().filter(|name| {
                by_path.get(&*to.join(name)).is_some_and(|effect| effect.after.is_some())
            });
            2 * arrived.count() >= inside.count()
                && !has_kept_a_file(from, to)
                && !has_kept_a_file(to, from)
        });
        pairs
    }

    fn has_file(&self, folder: &Path, is_meant: &impl Fn(&Path) -> bool) -> bool {
        let logged = self.logged.range::<&Path, _>(folder..);
        let mut inside = logged.take_while(|(path, _)| path.starts_with(folder));
        inside.any(|(path, node)| node.is_some_and(|node| !node.is_dir()) && is_meant(path))
            || self.has_unlogged_file(&self.workspace.absolute(folder), is_meant)
    }

    /// One that is older than the session was there all along.
    fn has_unlogged_file(&self, target: &Path, is_meant: &impl Fn(&Path) -> bool) -> bool {
        let Ok(Some(stat)) = disk::stat(target) else { return false };
        if disk::kind(&stat).is_dir() {
            let children = files::children(target);
            return children.iter().any(|child| self.has_unlogged_file(child, is_meant));
        }
        let path = self.workspace.relative(target);
        Stamp::of(&stat).mtime <= self.began && !self.logged.contains_key(path) && is_meant(path)
    }
}

/// The pairs of folders beneath which a file left the one and came to the other, at the same path.
fn parents_of_moved_files<'a>(
    effects: &BTreeMap<&'a Path, &'a Effect>,
) -> BTreeSet<(&'a Path, &'a Path)> {
    let changed = effects.iter().filter(|(_, effect)| effect.before != effect.after);
    let mut arrivals = HashMap::<_, Vec<&Path>>::new();
    for (path, effect) in changed.clone().rev() {
        if let Some(node) = effect.after.as_ref().filter(|node| !node.is_dir()) {
            arrivals.entry((path.file_name(), node)).or_default().push(path);
        }
    }
    let mut pairs = BTreeSet::new();
    for (&(mut from), effect) in changed {
        let Some(node) = &effect.before else { continue };
        let arrival = arrivals.get_mut(&(from.file_name(), node)).and_then(Vec::pop);
        let Some(mut to) = arrival else { continue };
        while from.file_name() == to.file_name() {
            (from, to) = (files::parent(from), files::parent(to));
            let are_apart = |a: &Path, b: &Path| a.file_name().is_some() && !b.starts_with(a);
            if !(are_apart(from, to) && are_apart(to, from)) {
                break;
            }
            pairs.insert((from, to));
        }
    }
    pairs
}

fn is_dir(node: &Option<Node>) -> bool {
    node.as_ref().is_some_and(Node::is_dir)
}
