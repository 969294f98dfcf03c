//! One use of a capability.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use crate::{
    audit::Cause,
    model::{Amount, Endpoint, Kind, secrets},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Absolute, with symlinks resolved.
    Path(PathBuf),
    /// A folder being created. A grant for something inside it needs it to exist.
    NewFolder(PathBuf),
    Endpoint(Endpoint),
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
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) | Self::NewFolder(path) => path.display().fmt(f),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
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
    /// Git adding to its own records.
    Bookkeeping,
    /// Something that later runs outside the sandbox.
    Protected,
    LoadedSkill,
    /// A tool would read what no command can see.
    OutOfView,
    /// No grant stands for it: it reads credentials, or its tool matches a policy `ask`.
    Asked,
    /// It would send arguments that hold a secret.
    Secret,
    /// It reads a loaded skill, whose manifest labels it.
    OfSkill,
}

impl Guard {
    pub fn is_guarded(self) -> bool {
        matches!(self, Self::Protected | Self::LoadedSkill | Self::Asked | Self::Secret)
    }

    pub fn remark(self) -> &'static str {
        match self {
            Self::Protected => "  [protected: can run outside the sandbox]",
            Self::LoadedSkill => "  [changes a loaded skill]",
            Self::Secret => "  [sends a secret]",
            Self::None | Self::Bookkeeping | Self::OutOfView | Self::Asked | Self::OfSkill => "",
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

    /// Whether it tells something to a party outside the session.
    pub fn is_outbound(&self) -> bool {
        self.target.path().is_none() && self.kind != Kind::SpawnProc
    }

    /// The path that it changes, if it does.
    pub fn written(&self) -> Option<&Path> {
        self.target.path().filter(|_| self.kind != Kind::FsRead)
    }

    /// The same call, guarded if it would send a secret that is in its target or its cause.
    #[must_use]
    pub fn because_of(self, cause: &Cause) -> Self {
        let holds_one = |text: &String| secrets::find(text).is_some();
        let leaks = self.is_outbound()
            && cause.command.iter().chain([&self.target.to_string()]).any(holds_one);
        if leaks { Self { guard: Guard::Secret, ..self } } else { self }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kind, self.target)
    }
}
