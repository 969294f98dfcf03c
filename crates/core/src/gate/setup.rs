//! What a session's decision tables are built from. It is fixed before any skill is read.

use std::{
    collections::HashSet,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{Active, Flow, Matcher, Places, Table};
use crate::{
    admitted::Admitted,
    base::{files, home::resolve},
    model::{Capability, Kind, Level, PathPattern, Profile, Rule, Scope},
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
    /// The agent does not say when it uses a skill, so any that is loaded may be steering it.
    pub is_use_unreported: bool,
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
        let may_steer = |it: &Admitted| self.is_use_unreported || it.level() == Level::Unverified;
        self.table(active).wary(skills.iter().any(may_steer))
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
        let Some(glob) = &matcher.paths else {
            let bare = if restricts { by_bare_names(&matcher.capability) } else { Vec::new() };
            let bare = bare.into_iter().map(|capability| Matcher { capability, paths: None });
            return [matcher].into_iter().chain(bare).collect();
        };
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

/// A call names a program by its bare name if that is what `PATH` finds. So a restriction of programs
/// by their paths holds for those names too.
fn by_bare_names(restricted: &Capability) -> Vec<Capability> {
    let (names, lead) = match restricted.scope() {
        Scope::Names(names) if restricted.kind() == Kind::SpawnProc => {
            (names.as_str(), "spawn.proc(")
        }
        Scope::HostProgram(name) => (name.as_str(), "tool.invoke(host:"),
        _ => return Vec::new(),
    };
    let Some(pattern) = names.parse::<PathPattern>().ok().filter(|_| names.starts_with('/')) else {
        return Vec::new();
    };
    let mut glob = pattern.place(Path::new("/"), Path::new("/"));
    glob.base = resolve(&glob.base);
    let (search, mut seen) = (env::var_os("PATH").unwrap_or_default(), HashSet::new());
    let programs = env::split_paths(&search).flat_map(|folder| files::children(&resolve(&folder)));
    let found = programs.filter(|path| seen.insert(path.file_name().map(OsStr::to_owned)));
    let covered = found.filter(|path| glob.matches(path) || glob.matches(&resolve(path)));
    covered
        .filter_map(|path| format!("{lead}{})", path.file_name()?.to_str()?).parse().ok())
        .collect()
}
