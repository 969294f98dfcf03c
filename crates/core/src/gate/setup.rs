//! What a session's decision tables are built from. It is fixed before any skill is read.

use std::path::{Path, PathBuf};

use super::{Active, Flow, Matcher, Places, Table};
use crate::{
    base::home::resolve,
    model::{Profile, Rule},
    policy::Labels,
};

pub struct Setup {
    pub profile: Profile,
    pub places: Places,
    pub rules: Vec<Rule>,
    pub labels: Labels,
    /// For a test: the only folder that it may change.
    pub fence: Option<PathBuf>,
}

impl Setup {
    pub(super) fn table(&self, active: Vec<Active>) -> Table {
        let forms = |matcher, restricts| self.forms(matcher, restricts);
        Table::new(self.profile, self.places.clone(), active, &self.rules, forms)
            .labelled(Flow::new(&self.labels, &self.places, forms))
            .fenced(self.fence.clone())
    }

    /// A restriction follows every symlink, and a grant only those outside the workspace.
    fn forms(&self, matcher: Matcher, restricts: bool) -> Vec<Matcher> {
        let Some(glob) = &matcher.paths else { return vec![matcher] };
        let mut bases = vec![self.resolve_outside_workspace(&glob.base)];
        if restricts {
            bases.push(resolve(&glob.base));
            bases.dedup();
        }
        let rebased = |base| {
            let mut paths = glob.clone();
            paths.base = base;
            Matcher { capability: matcher.capability.clone(), paths: Some(paths) }
        };
        bases.into_iter().map(rebased).collect()
    }

    /// The workspace's contents are untrusted: were `out` a link to ~/.ssh, a grant of `out/**`
    /// must not follow it.
    fn resolve_outside_workspace(&self, path: &Path) -> PathBuf {
        let mut resolved = PathBuf::new();
        for name in path.components() {
            let is_outside = !resolved.starts_with(&self.places.workspace);
            resolved.push(name);
            if is_outside && resolved.is_symlink() {
                resolved = resolve(&resolved);
            }
        }
        resolved
    }
}
