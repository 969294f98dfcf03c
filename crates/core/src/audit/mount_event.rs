//! What a mount logs. `docs/mount.md` describes the records.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::{
    base::format::Format,
    ledger::{Decision, Status},
    model::{Digest, RawPath, SkillName},
};

/// Which bytes of a skill are shown, in the decision protocol's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    Current,
    Fallback,
    Hidden,
}

impl From<&Decision> for Exposure {
    fn from(decision: &Decision) -> Self {
        match decision {
            Decision::Current(_) => Self::Current,
            Decision::Fallback(..) => Self::Fallback,
            Decision::Hidden(_) => Self::Hidden,
        }
    }
}

crate::display_as_serde!(Exposure);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum MountEvent {
    #[serde(rename = "mount.start")]
    Start {
        format: Format<Record>,
        source: RawPath,
        mount_point: RawPath,
        /// The decision command; `None` for the built-in ledger.
        provider: Option<String>,
    },
    #[serde(rename = "mount.stop")]
    Stop {},
    #[serde(rename = "mount.decision")]
    Decision {
        name: SkillName,
        status: Status,
        decision: Exposure,
        /// Of the live folder.
        found: Option<Digest>,
        served: Option<Digest>,
        reason: Option<String>,
    },
    /// There was no usable decision.
    #[serde(rename = "mount.failure")]
    Failure { name: SkillName, message: String, served: Option<Digest> },
    /// Logged before it is tried.
    #[serde(rename = "mount.write")]
    Write {
        op: String,
        /// Relative to the mount point.
        path: RawPath,
        /// A rename's or a link's other name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        other: Option<RawPath>,
        uid: Option<u32>,
        pid: u32,
        refused: Option<String>,
    },
}

impl fmt::Display for MountEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { source, mount_point, provider, .. } => {
                let by = provider.as_deref().unwrap_or("the ledger");
                write!(f, "{} at {}, decided by {by}", source.display(), mount_point.display())
            }
            Self::Stop {} => f.write_str("unmounted"),
            Self::Decision { name, status, decision, served, reason, .. } => {
                write!(f, "{name}: {decision} (status {status})")?;
                served.iter().try_for_each(|digest| write!(f, " {}", digest.short()))?;
                reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
            }
            Self::Failure { name, message, served: None } => write!(f, "{name}: hidden: {message}"),
            Self::Failure { name, message, served: Some(digest) } => {
                write!(f, "{name}: keeps {}: {message}", digest.short())
            }
            Self::Write { op, path, other, pid, refused, .. } => {
                write!(f, "{op} {}", path.display())?;
                other.iter().try_for_each(|other| write!(f, " -> {}", other.display()))?;
                write!(f, " by process {pid}")?;
                refused.iter().try_for_each(|why| write!(f, ", refused: {why}"))
            }
        }
    }
}
