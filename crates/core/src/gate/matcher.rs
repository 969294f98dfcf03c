//! Capabilities placed on this machine, and what each one covers.

use std::path::{Path, PathBuf};

use super::{Call, Guard, Target, dependency_folder};
use crate::model::{
    AgentFiles, Amount, Capability, Endpoint, HostPattern, Kind, PathGlob, Scope,
    credential::GIT_GRANT,
};

/// What relative and `~/` patterns are relative to.
#[derive(Clone, Debug)]
pub struct Places {
    pub workspace: PathBuf,
    /// The top of the project that holds the workspace.
    pub project: PathBuf,
    /// The workspace is just where the person happened to be in that project.
    pub works_in_project: bool,
    pub home: PathBuf,
    /// The git folder of a workspace that is a linked worktree.
    pub repository: Option<PathBuf>,
    pub agents: &'static AgentFiles,
}

impl Places {
    /// For a workspace that is its own project.
    pub fn new(workspace: PathBuf, home: PathBuf, agents: &'static AgentFiles) -> Self {
        Self {
            project: workspace.clone(),
            works_in_project: false,
            workspace,
            home,
            repository: None,
            agents,
        }
    }

    pub fn matcher(&self, capability: Capability) -> Matcher {
        let paths = match capability.scope() {
            Scope::Paths(pattern) => Some(pattern.place(&self.workspace, &self.home)),
            _ => None,
        };
        Matcher { capability, paths }
    }

    /// For this call's path, with all that is under it. No capability can spell a star.
    pub fn matcher_for(&self, call: &Call) -> Option<Matcher> {
        let path = call.target.path()?;
        let matcher = self.matcher(format!("{}({})", call.kind, self.spell(path)).parse().ok()?);
        matcher.paths.as_ref()?.names(path).then_some(matcher)
    }

    /// An absolute path as a capability would name it.
    pub fn spell(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace)
            .map_or_else(|_| self.spell_in_full(path), |inside| spelled("./", inside))
    }

    /// The same, for a capability that means this workspace and no other.
    pub fn spell_in_full(&self, path: &Path) -> String {
        path.strip_prefix(&self.home).map_or_else(|_| spelled("", path), |rest| spelled("~/", rest))
    }
}

/// A capability trims its target, so a slash keeps a last space from being lost.
fn spelled(start: &str, path: &Path) -> String {
    let text: String = format!("{start}{}", path.display());
    if text.ends_with(char::is_whitespace) { text + "/" } else { text }
}

#[derive(Clone, Debug)]
pub struct Matcher {
    pub capability: Capability,
    /// For a file capability. The session resolves the symlinks in its base.
    pub paths: Option<PathGlob>,
}

impl Matcher {
    /// Whether, as a grant or an `allow`, this covers the call. Budgets are the table's to keep.
    pub fn grants(&self, call: &Call) -> bool {
        let kind = self.capability.kind();
        kind.includes(call.kind)
            && match (self.capability.scope(), &call.target, &self.paths) {
                // `*` means the internet, not this machine and its neighbours.
                (scope, target, _)
                    if scope.hosts().is_some_and(HostPattern::is_wildcard)
                        && target.endpoint().is_some_and(Endpoint::is_private) =>
                {
                    false
                }
                (_, Target::NewFolder(dir), Some(glob)) if glob.reaches_into(dir) => true,
                _ => self.reaches(&call.target),
            }
    }

    /// As `grants`, for a session that has paid nothing yet.
    pub fn allows(&self, call: &Call) -> bool {
        self.allows_after(call, Amount::default())
    }

    pub(super) fn allows_after(&self, call: &Call, spent: Amount) -> bool {
        self.grants(call)
            && match (self.capability.scope(), &call.target) {
                (Scope::Budget { amount: budget, .. }, Target::Payment { amount, .. }) => {
                    spent.plus(*amount) <= *budget
                }
                _ => true,
            }
    }

    /// Whether this surely covers all that `other` does.
    pub fn contains(&self, other: &Self) -> bool {
        let holds_tree = |(own, theirs): (&PathGlob, &PathGlob)| {
            own.is_whole_tree() && own.matches(&theirs.base)
        };
        self.capability.kind().includes(other.capability.kind())
            && (self.capability.scope() == other.capability.scope()
                || self.paths.as_ref().zip(other.paths.as_ref()).is_some_and(holds_tree))
    }

    /// Whether, as a `deny` or an `ask`, this applies. Forbidding writes does not forbid reading.
    pub fn restricts(&self, call: &Call) -> bool {
        let kind = self.capability.kind();
        match (self.capability.scope(), &call.target) {
            // A program that may not run confined may not run unconfined either.
            (Scope::Names(names), Target::HostProgram(program)) if kind == Kind::SpawnProc => {
                names.matches(program) || names.matches(file_name(program))
            }
            (Scope::Names(names), Target::HostProgram(_)) if kind == call.kind => {
                names.matches(&call.target.to_string())
            }
            (Scope::Names(names), Target::Name(program))
                if (kind, call.kind) == (Kind::SpawnProc, kind) =>
            {
                names.matches(program) || names.matches(file_name(program))
            }
            // Servers take a repository's or a package's name in any case of letters.
            (Scope::Names(names), Target::Name(name))
                if kind == call.kind && (kind == Kind::Publish || name.starts_with(GIT_GRANT)) =>
            {
                names.matches_in_any_case(name)
            }
            (Scope::Requests(requests), Target::Request(request)) => requests.may_cover(request),
            // Its requests are not seen, so any of them may be one of these.
            (Scope::Requests(requests), Target::Endpoint(endpoint)) => requests.is_about(endpoint),
            _ if call.kind == Kind::FsRead => kind == call.kind && self.reaches(&call.target),
            _ => kind.includes(call.kind) && self.reaches(&call.target),
        }
    }

    /// Whether this spells out the call's very path, with no wildcard and not as its folder. An
    /// install is also named by its dependency folder.
    pub fn names(&self, call: &Call) -> bool {
        if let (Scope::Names(names), Guard::Credential) = (self.capability.scope(), call.guard) {
            return self.grants(call) && !names.as_str().contains('*');
        }
        self.grants(call)
            && self.paths.as_ref().zip(call.target.path()).is_some_and(|(glob, path)| {
                match call.target {
                    Target::NewFolder(_) => glob.names(&glob.base) && glob.base.starts_with(path),
                    _ if call.guard == Guard::Install => {
                        glob.names(path)
                            || dependency_folder(path).is_some_and(|up| glob.names(&up))
                    }
                    _ => glob.names(path),
                }
            })
    }

    fn reaches(&self, target: &Target) -> bool {
        match (self.capability.scope(), target) {
            (Scope::Paths(_), Target::Path(path) | Target::NewFolder(path)) => {
                self.paths.as_ref().is_some_and(|glob| glob.matches(path))
            }
            (Scope::Hosts(hosts), _) => target.endpoint().is_some_and(|to| hosts.matches(to)),
            (Scope::Requests(requests), Target::Request(request)) => requests.covers(request),
            (Scope::Names(names), Target::Name(name)) => names.matches(name),
            (Scope::HostProgram(granted), Target::HostProgram(program)) => granted == program,
            (Scope::Budget { token, .. }, Target::Payment { token: paid, .. }) => token == paid,
            _ => false,
        }
    }
}

fn file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
