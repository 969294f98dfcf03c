//! Which folders a session renamed. Its log has only the paths that went and those that came.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use skillrein_core::{
    audit::Commit,
    base::files,
    model::{Effect, Node},
};

/// Each folder's old name and its last one. A folder comes before those inside it.
pub fn renamed_folders<'a>(commits: &[Commit<'a>]) -> Vec<(&'a Path, &'a Path)> {
    let (mut last_names, mut all) = (HashMap::new(), Vec::new());
    for commit in commits.iter().rev() {
        for (old, new) in renamed_by(commit.effects) {
            let last = last_names.remove(new).unwrap_or(new);
            last_names.insert(old, last);
            all.push((old, last));
        }
    }
    all.sort_unstable();
    all
}

/// A folder was renamed if it went, a file of it arrived unchanged in a folder that came, and that
/// folder has at least half of its names.
fn renamed_by(effects: &[Effect]) -> BTreeSet<(&Path, &Path)> {
    let (mut gone, mut new) = (BTreeMap::<&Path, _>::new(), BTreeMap::<&Path, _>::new());
    for effect in effects {
        match (&effect.before, &effect.after) {
            (Some(node), None) => gone.insert(&effect.path, node),
            (None, Some(node)) => new.insert(&effect.path, node),
            _ => None,
        };
    }
    let mut arrivals = HashMap::<_, Vec<&Path>>::new();
    for (path, node) in new.iter().rev().filter(|(_, node)| !node.is_dir()) {
        arrivals.entry((path.file_name(), *node)).or_default().push(path);
    }
    let mut pairs = BTreeSet::new();
    for (&(mut from), node) in &gone {
        let arrival = arrivals.get_mut(&(from.file_name(), *node)).and_then(Vec::pop);
        let Some(mut to) = arrival else { continue };
        while from.file_name() == to.file_name() {
            (from, to) = (files::parent(from), files::parent(to));
            if ![gone.get(from), new.get(to)]
                .iter()
                .all(|node| node.copied().is_some_and(Node::is_dir))
            {
                break;
            }
            pairs.insert((from, to));
        }
    }
    pairs.retain(|(from, to)| {
        let inside =
            gone.range(*from..).skip(1).map_while(|(path, _)| path.strip_prefix(from).ok());
        let arrived = inside.clone().filter(|name| new.contains_key(&*to.join(name)));
        2 * arrived.count() >= inside.count()
    });
    pairs
}
