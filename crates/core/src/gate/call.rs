//! One use of a capability.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::{Places, Table};
use crate::model::{
    Amount, Capability, Effect, Endpoint, HttpRequest, Kind, Node, Op, Repository, Scope, ToolMap,
    credential::{GIT_GRANT, SECRET_GRANT, SecretName},
    secrets,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Absolute, with symlinks resolved.
    Path(PathBuf),
    /// A folder being created. A grant for something inside it needs it to exist.
    NewFolder(PathBuf),
    Endpoint(Endpoint),
    Request(HttpRequest),
    /// A tool, program, channel or schema.
    Name(String),
    /// A program to run outside the sandbox.
    HostProgram(String),
    Payment {
        token: String,
        amount: Amount,
    },
}

impl Target {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) | Self::NewFolder(path) => Some(path),
            _ => None,
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Endpoint(endpoint) => Some(endpoint),
            Self::Request(request) => Some(request.endpoint()),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) | Self::NewFolder(path) => path.display().fmt(f),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Request(request) => request.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::HostProgram(program) => write!(f, "host:{program}"),
            Self::Payment { token, amount } => write!(f, "{token}, {amount}"),
        }
    }
}

/// What is special about a call's path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guard {
    #[default]
    None,
    /// Git adding to its own records, or a fetch from the project's own remote or registry.
    Bookkeeping,
    /// The session created what it changes, nobody else has touched that, and it could create the
    /// result unasked.
    OwnFile,
    /// A worktree comes or goes with it, and the workspace has the same file under the same name.
    Checkout,
    /// Elsewhere in git's folder, where even a new file can lose history, as a ref that overrides a
    /// packed one does.
    Repository,
    /// A harness's temporary files and plans, which nothing obeys although they lie among its settings.
    Scratch,
    /// Something that later runs outside the sandbox.
    Protected,
    LoadedSkill,
    /// It is protected only for lying in a skill that the session is writing.
    Draft,
    /// A tool would read what no command can see.
    OutOfView,
    /// No grant stands for it: it reads credentials, or its tool matches a policy `ask`.
    Asked,
    /// It would send arguments that hold a secret.
    Secret,
    /// It reads a loaded skill, whose manifest labels it.
    OfSkill,
    /// A skill creates something other than a document or data.
    Code,
    /// A skill adds a program or a start-up hook to a dependency folder.
    Install,
    /// A skill would get at a secret file's values.
    SecretFile,
    /// A request would carry one of the person's credentials.
    Credential,
}

impl Guard {
    pub fn is_guarded(self) -> bool {
        matches!(
            self,
            Self::Protected | Self::LoadedSkill | Self::Draft | Self::Asked | Self::Secret
        ) || self.is_nameable()
    }

    /// Whether a manifest or an answer covers the call too, if it spells out the target.
    pub fn is_nameable(self) -> bool {
        matches!(self, Self::Install | Self::SecretFile | Self::Credential)
    }

    pub fn remark(self) -> &'static str {
        match self {
            Self::Protected => "  [protected: can run outside the sandbox]",
            Self::LoadedSkill => "  [changes a loaded skill]",
            Self::Draft => "  [a new skill: an agent outside skillrein would load it]",
            Self::Secret => "  [sends a secret]",
            Self::Code => "  [code or configuration]",
            Self::Install => "  [installed: can run outside the sandbox]",
            Self::SecretFile => "  [holds secrets]",
            _ => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub kind: Kind,
    pub target: Target,
    pub guard: Guard,
}

impl Call {
    pub fn new(kind: Kind, target: Target) -> Self {
        Self { kind, target, guard: Guard::None }
    }

    pub fn egress(endpoint: Endpoint) -> Self {
        Self::new(Kind::NetEgress, Target::Endpoint(endpoint))
    }

    pub fn on_host(program: String) -> Self {
        Self::new(Kind::ToolInvoke, Target::HostProgram(program))
    }

    /// For a harness that will not say which file it loads for a name.
    pub fn load_skills_by_name() -> Self {
        Self::new(Kind::ToolInvoke, Target::Name("skills-by-name".to_owned()))
    }

    pub fn read_secret_file(path: PathBuf) -> Self {
        Self { kind: Kind::FsRead, target: Target::Path(path), guard: Guard::SecretFile }
    }

    pub fn use_credential(name: &SecretName) -> Self {
        let target = Target::Name(format!("{SECRET_GRANT}{name}"));
        Self { kind: Kind::ToolInvoke, target, guard: Guard::Credential }
    }

    /// The person's SSH keys or stored password, for this repository alone.
    pub fn use_git_login(repository: &Repository) -> Self {
        let target = Target::Name(format!("{GIT_GRANT}{repository}"));
        Self { kind: Kind::ToolInvoke, target, guard: Guard::Credential }
    }

    /// `guard` is what the caller knows of the path.
    pub fn of_effect(effect: &Effect, guard: Guard, table: &Table) -> Self {
        let places = table.places();
        let path = PathBuf::from_iter(places.workspace.join(&effect.path).components());
        let creates = effect.op == Op::Create;
        let guard = match &effect.after {
            Some(node) if guard == Guard::None && table.has_skill() && !node.is_dir() => {
                let is_inert = matches!(node, Node::File { mode, .. } if mode.bits() & 0o111 == 0);
                let is_link = matches!(node, Node::Symlink { .. });
                match places.guard_for_skill(&path, !is_inert, is_link) {
                    // Any other change needs a grant already.
                    Guard::Code if !creates => Guard::None,
                    guard => guard,
                }
            }
            _ => guard,
        };
        let is_reversible = creates
            && effect.path.is_relative()
            && matches!(guard, Guard::None | Guard::Bookkeeping | Guard::Checkout | Guard::Code);
        let is_new_folder = creates && effect.after.as_ref().is_some_and(Node::is_dir);
        let call = Self {
            kind: if is_reversible { Kind::FsWriteRev } else { Kind::FsWriteIrrev },
            target: if is_new_folder { Target::NewFolder(path) } else { Target::Path(path) },
            guard,
        };
        call.guarded(places, None)
    }

    /// What the policy's `[[tool]]` tables say that a tool's call amounts to, if they say anything.
    /// The error is why its arguments do not fit the table for it.
    pub fn of_mapped_tool(
        maps: &[ToolMap],
        name: &str,
        arguments: &serde_json::Value,
    ) -> Result<Option<Self>, String> {
        let mapped = maps.iter().find_map(|map| map.apply(name, arguments)).transpose()?;
        Ok(mapped.as_ref().and_then(Self::of_mapped))
    }

    /// The use of just this payment or name.
    pub fn of_mapped(capability: &Capability) -> Option<Self> {
        let target = match capability.scope().clone() {
            Scope::Budget { token, amount } => Target::Payment { token, amount },
            Scope::Names(name) => Target::Name(name.as_str().to_owned()),
            _ => return None,
        };
        Some(Self::new(capability.kind(), target))
    }

    /// Whether it tells something to a party outside the session. The request that carries a
    /// credential is a call of its own.
    pub fn is_outbound(&self) -> bool {
        self.target.path().is_none()
            && self.kind != Kind::SpawnProc
            && self.guard != Guard::Credential
    }

    /// The path that it changes, if it does.
    pub fn written(&self) -> Option<&Path> {
        self.target.path().filter(|_| self.kind != Kind::FsRead)
    }

    /// The same call, guarded if it writes a protected path, or would send a secret that is in its
    /// target or in the `command` that led to it. The gate does this to every call.
    #[must_use]
    pub fn guarded(self, places: &Places, command: Option<&str>) -> Self {
        let has_secret = |text: &str| secrets::find(text).is_some();
        if self.is_outbound()
            && (command.is_some_and(has_secret) || has_secret(&self.target.to_string()))
        {
            return Self { guard: Guard::Secret, ..self };
        }
        let is_settled = self.guard.is_guarded() && !self.guard.is_nameable()
            || matches!(self.guard, Guard::Scratch | Guard::Checkout);
        if !is_settled && self.written().is_some_and(|path| places.is_protected(path)) {
            return Self { kind: Kind::FsWriteIrrev, guard: Guard::Protected, ..self };
        }
        self
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kind, self.target)
    }
}
