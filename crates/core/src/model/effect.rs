//! A change to one path.

use std::{borrow::Cow, fmt, mem::discriminant, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Hash, RawPath};

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode(u32);

impl Mode {
    pub fn of(st_mode: u32) -> Self {
        Self(st_mode & 0o7777)
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

impl FromStr for Mode {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u32::from_str_radix(text, 8).map(Self::of)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03o}", self.0)
    }
}

super::serde_as_text!(Mode);

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Node {
    File {
        mode: Mode,
        size: u64,
        /// Absent for a file that is sparse or unreadable, and in a snapshot for a huge one.
        sha256: Option<Hash>,
        /// In its place, for a file with over 1 GiB of zeros: a hash that skips them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sparse: Option<Box<Hash>>,
        /// For git's index: the hash of what it stages. Any `git status` may rewrite its bytes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        staged: Option<Box<Hash>>,
    },
    Dir {
        mode: Mode,
    },
    Symlink {
        target: RawPath,
    },
    /// A FIFO, socket or device.
    Special {
        mode: Mode,
    },
}

impl Node {
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    fn mode(&self) -> Option<Mode> {
        match self {
            Self::File { mode, .. } | Self::Dir { mode } | Self::Special { mode } => Some(*mode),
            Self::Symlink { .. } => None,
        }
    }

    /// A file or folder with the mode that the usual umasks give.
    fn is_plain(&self) -> bool {
        matches!(
            self,
            Self::File { mode: Mode(0o644 | 0o664), .. } | Self::Dir { mode: Mode(0o755 | 0o775) }
        )
    }

    fn in_words(&self) -> String {
        let noun = match self {
            Self::File { mode, .. } if mode.0 & 0o111 != 0 => "an executable file",
            Self::File { .. } => "a file",
            Self::Dir { .. } => "a folder",
            Self::Special { .. } => "a FIFO, socket or device",
            Self::Symlink { target } => return format!("a link to {}", target.display()),
        };
        let mode = self.mode().filter(|_| !self.is_plain());
        mode.map_or(noun.to_owned(), |mode| format!("{noun} with mode {mode}"))
    }

    /// The same for two files with the same bytes.
    pub fn content_hash(&self) -> Option<Hash> {
        match self {
            Self::File { sparse: Some(hash), size, .. } => {
                Some(Hash::of([&hash.0, size.to_be_bytes().as_slice()].concat()))
            }
            Self::File { sha256, .. } => *sha256,
            _ => None,
        }
    }

    /// A file whose bytes were not read.
    pub fn is_unhashed(&self) -> bool {
        matches!(self, Self::File { sha256: None, sparse: None, .. })
    }

    pub fn has_same_bytes(&self, other: &Self) -> bool {
        self.content_hash().is_some_and(|hash| other.content_hash() == Some(hash))
    }

    /// Two folders, or two files with the same bytes, whatever their modes.
    pub fn is_alike(&self, other: &Self) -> bool {
        self.is_dir() && other.is_dir() || self.has_same_bytes(other)
    }

    /// `agrees_with`, where either side may be absent.
    pub fn agree(a: Option<&Self>, b: Option<&Self>) -> bool {
        a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.agrees_with(b))
    }

    /// Equality, except that git's index is judged by what it stages, and a file whose hash is
    /// unknown by its mode and size.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { staged: Some(a), .. }, Self::File { staged: Some(b), .. }) => {
                a == b || self.has_same_bytes(other)
            }
            (Self::File { mode, size, .. }, Self::File { mode: m, size: s, .. }) => {
                (mode, size) == (m, s)
                    && (self.is_unhashed() || other.is_unhashed() || self.has_same_bytes(other))
            }
            _ => self == other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Delete,
    Overwrite,
    /// A deletion whose bytes another effect of the transaction creates elsewhere.
    Rename,
    Chmod,
    /// The same bytes with another modification time.
    Touch,
    Create,
}

crate::display_as_serde!(Op);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    pub op: Op,
    /// Relative to the workspace when inside it, otherwise absolute.
    pub path: RawPath,
    /// Where a rename went.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<RawPath>,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Effect {
    pub fn new(path: RawPath, before: Option<Node>, after: Option<Node>) -> Self {
        let op = match (&before, &after) {
            (None, _) => Op::Create,
            (_, None) => Op::Delete,
            (Some(a), Some(b)) if a == b => Op::Touch,
            (Some(Node::Dir { .. }), Some(Node::Dir { .. })) => Op::Chmod,
            (Some(a), Some(b)) if a.has_same_bytes(b) => Op::Chmod,
            _ => Op::Overwrite,
        };
        Self { op, path, to: None, before, after }
    }

    pub fn is_dir(&self) -> bool {
        self.after.as_ref().or(self.before.as_ref()).is_some_and(Node::is_dir)
    }

    fn changes_type(&self) -> bool {
        let sides = self.before.as_ref().zip(self.after.as_ref());
        sides.is_some_and(|(old, new)| discriminant(old) != discriminant(new))
    }

    /// As a person is shown it. A change of type is a deletion and a creation, since all that was
    /// there is lost.
    pub fn parts(&self) -> impl Iterator<Item = Cow<'_, Self>> {
        let part = |before, after| Some(Cow::Owned(Self::new(self.path.clone(), before, after)));
        let parts = match self.changes_type() {
            true => [part(self.before.clone(), None), part(None, self.after.clone())],
            false => [Some(Cow::Borrowed(self)), None],
        };
        parts.into_iter().flatten()
    }

    /// What the operation, the paths and a diff leave unsaid.
    pub fn note(&self) -> Option<String> {
        match (&self.before, &self.after) {
            (Some(old), Some(new)) if !self.changes_type() && old.mode().is_some() => {
                let modes = old.mode().zip(new.mode()).filter(|(old, new)| old != new);
                modes.map(|(old, new)| format!("mode {old} to {new}"))
            }
            (Some(old), Some(new)) => {
                (old != new).then(|| format!("{} replaces {}", new.in_words(), old.in_words()))
            }
            // The mode of what is deleted says nothing.
            (Some(Node::File { .. } | Node::Dir { .. }), None) if self.to.is_none() => None,
            (Some(old), None) => (!old.is_plain()).then(|| format!("was {}", old.in_words())),
            (None, new) => new.as_ref().filter(|new| !new.is_plain()).map(Node::in_words),
        }
    }

    /// The path, with a slash after a folder's, and whatever else the operation needs said.
    pub fn target(&self) -> String {
        let slash = if self.is_dir() { "/" } else { "" };
        let to = self.to.as_ref().map(|to| format!(" -> {}", to.display())).unwrap_or_default();
        let note = self.note().map(|note| format!(" ({note})")).unwrap_or_default();
        format!("{}{slash}{to}{note}", self.path.display())
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op, self.target())
    }
}

/// A transaction's effects. There can be millions, so its records and its journal share one list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<Effect>")]
pub struct Effects(Arc<Vec<Effect>>);

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Vec<Effect>> for Effects {
    fn from(effects: Vec<Effect>) -> Self {
        Self(Arc::new(effects))
    }
}

impl Deref for Effects {
    type Target = [Effect];

    fn deref(&self) -> &[Effect] {
        &self.0
    }
}

impl Serialize for Effects {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.as_slice().serialize(to)
    }
}
