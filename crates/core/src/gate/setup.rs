//! What a session's decision tables are built from. It is fixed before any skill is read.

use std::path::{Path, PathBuf};

use super::{Active, Flow, Matcher, Places, Table};
use crate::{
    admitted::Admitted,
    base::home::resolve,
    model::{Level, Profile, Rule},
    policy::Labels,
};

pub struct Setup {
    pub profile: Profile,
    pub places: Places,
    pub rules: Vec<Rule>,
    pub labels: Labels,
    /// For a test: the only folder that it may change.
    pub fence: Option<PathBuf>,
    pub closing: Closing,
}

/// Which calls are denied, and never asked about, when no manifest covers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Closing {
    /// Those of a command that runs a proved skill's files. An agent has other work too.
    #[default]
    OwnCommands,
    /// All others too, while only proved skills are active.
    AllCalls,
    /// All, whatever the skills' levels. This is how a skill earns its proof.
    Trial,
}

impl Setup {
    /// For a session that has loaded these skills.
    pub fn table_of(&self, skills: &[Admitted]) -> Table {
        let active = skills.iter().enumerate().filter(|(_, skill)| skill.is_active);
        let active = active.map(|(place, skill)| Active::admitted(skill).at(place)).collect();
        self.table(active).wary(skills.iter().any(|skill| skill.level() == Level::Unverified))
    }

    pub(super) fn table(&self, active: Vec<Active>) -> Table {
        let forms = |matcher, restricts| self.forms(matcher, restricts);
        Table::new(self.profile, self.places.clone(), active, &self.rules, forms)
            .labelled(Flow::new(&self.labels, &self.places, forms))
            .fenced(self.fence.clone())
            .closing(self.closing)
    }

    /// A restriction follows every symlink, and a grant only those outside the workspace.
    pub(super) fn forms(&self, matcher: Matcher, restricts: bool) -> Vec<Matcher> {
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
        if path.starts_with(&self.places.workspace) {
            return path.to_owned();
        }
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
