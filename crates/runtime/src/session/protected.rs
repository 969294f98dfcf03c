//! The protected paths that only this machine can tell: where links lead, what is on PATH, and
//! skillrein's own files. The gate knows the rest by name, and git's own are in `git`.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::home::resolve,
    gate::{Places, is_under},
    model::{Effect, Node},
};

use super::{Session, git};

/// What a harness runs by name, unconfined. These and the agents' own programs count in a folder of
/// the workspace that is on PATH.
const RUN_BY_NAME: &str = "bash sh zsh env git rg node npx uvx skillrein";

pub struct Protected<'a> {
    places: &'a Places,
    /// Absolute, with everything under them.
    trees: Vec<PathBuf>,
    /// Absolute, and only where they are no folders.
    programs: HashSet<PathBuf>,
}

impl<'a> Protected<'a> {
    pub fn new(session: &Session<'a>, effects: &[Effect]) -> Self {
        let (boot, baseline) = (session.boot, &session.baseline);
        let (home, root, places) = (&boot.home, &boot.workspace.root, &boot.setup.places);
        let named = places.protected_trees().map(|tree| home.user.join(tree));
        let on_path = boot.environment.paths("PATH").filter(|dir| !resolve(dir).starts_with(root));
        // A workspace may itself lie in one of these, as /usr/src/app does.
        let around =
            named.chain(on_path).map(both_forms).filter(|[real, _]| !root.starts_with(real));
        let mut trees = Vec::new();
        for dir in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            let dir = boot.cwd.join(dir);
            if resolve(&dir).starts_with(root) {
                let programs =
                    RUN_BY_NAME.split_whitespace().chain(places.agents.programs.iter().copied());
                trees.extend(programs.map(|name| dir.join(name)));
            }
        }
        trees.extend([home.config.clone(), home.state.clone()]);
        trees.extend(boot.policy_files.iter().cloned());
        trees.extend(env::current_exe());
        let configured = git::Configured::find(session, effects);
        trees.extend(configured.trees.into_iter().flat_map(with_target));
        // A protected name is often a link, as an agent's instructions to a page of the docs, or a
        // hook to a script.
        for link in baseline.symlinks() {
            let path = root.join(&link);
            if places.has_protected_name(&path, true) || git::is_hook(&link) {
                trees.push(follow(&path));
            }
        }
        let programs = configured.programs.into_iter().flat_map(with_target);
        Self {
            places,
            trees: around.chain(trees.into_iter().map(both_forms)).flatten().collect(),
            programs: programs.flat_map(both_forms).collect(),
        }
    }

    pub fn covers(&self, path: &Path, effect: &Effect) -> bool {
        let is_file = effect.before.iter().chain(&effect.after).any(|node| !node.is_dir());
        if self.trees.iter().any(|tree| is_under(path, tree))
            || is_file && self.programs.contains(path)
        {
            return true;
        }
        // A link can stand in for a folder above a protected path. Outside the project it could
        // also redirect a later session's grant.
        matches!(effect.after, Some(Node::Symlink { .. }))
            && (!path.starts_with(&self.places.workspace)
                && !git::is_in_checkout(path, &self.places.workspace)
                || self.places.has_protected_name(path, true)
                || self.trees.iter().chain(&self.programs).any(|tree| tree.starts_with(path)))
    }
}

fn both_forms(path: PathBuf) -> [PathBuf; 2] {
    [resolve(&path), path].map(|path| path.components().collect())
}

fn with_target(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    path.is_symlink().then(|| follow(&path)).into_iter().chain([path])
}

/// Where a link leads, also when nothing is there yet.
fn follow(link: &Path) -> PathBuf {
    let target = link.with_file_name(link.read_link().unwrap_or_default());
    link.canonicalize().unwrap_or_else(|_| resolve(&target))
}
