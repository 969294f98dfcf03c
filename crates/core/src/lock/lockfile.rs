//! `skillrein.lock`. `docs/installing.md` describes the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Commit, SkillSource};
use crate::{
    base::{
        Context, Error, Result, files,
        format::{self, Format, Stored},
    },
    model::{AgentFiles, Digest, SkillName},
    skill::Listing,
    trust::{Reason, Refusal, Signed, Trust, Verified},
};

pub const FILE: &str = "skillrein.lock";
const LARGEST: u64 = 64 << 20;
const HEADER: &str = "# Written by skillrein. Commit it, and review changes to it like code.\n";

/// One of the agents' skill folders. A lock file that names any other is refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "PathBuf")]
pub struct Root(PathBuf);

impl From<PathBuf> for Root {
    fn from(path: PathBuf) -> Self {
        Self(path.components().filter(|part| *part != Component::CurDir).collect())
    }
}

impl Root {
    pub fn all(agents: &AgentFiles) -> impl Iterator<Item = Self> {
        agents.skill_folders.iter().map(|folder| Self(folder.into()))
    }

    pub fn known(self, agents: &AgentFiles) -> Result<Self, String> {
        if Self::all(agents).any(|root| root == self) {
            return Ok(self);
        }
        let known = agents.skill_folders.join(", ");
        Err(format!("`{self}` is not an agent's skill folder: use one of {known}"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// One skill's entry. Until `verify` has passed, all of it is only a claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Locked {
    pub source: SkillSource,
    /// The skill's folder within a repository.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// What `update` follows.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Absent when the source is a plain folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    pub digest: Digest,
    pub into: BTreeSet<Root>,
    /// The manifest, as JSON.
    pub approval: String,
    pub signature: String,
    pub files: Listing,
}

impl Locked {
    pub fn signed(&self) -> Result<Signed, Refusal> {
        Signed::parse(Path::new("its approval"), &self.approval, self.signature.clone())
            .map_err(|e| Reason::MalformedManifest.because(e.message))
    }

    /// Proves that a trusted signer approved this name, source, digest and list of files.
    pub fn verify(&self, name: &SkillName, trust: &Trust) -> Result<Verified, Refusal> {
        let signed = self.signed()?;
        let edited =
            |what| Reason::BadSignature.because(format!("its {what} in the lock was not approved"));
        if signed.claim().digest != self.digest {
            return Err(edited("digest"));
        }
        let verified = trust.verify(&signed, name, self.digest)?;
        if verified.manifest().source != Some(self.source.to_string()) {
            return Err(edited("source"));
        }
        if self.files.digest() != self.digest {
            return Err(edited("list of files"));
        }
        Ok(verified)
    }

    /// As in `https://example.com/skills, pdf at 1a2b3c4d5e6f`.
    pub fn describe(&self) -> String {
        let Self { source, path, commit, .. } = self;
        let comma = if path.is_empty() { "" } else { ", " };
        let commit = commit.as_ref().map(|commit| format!(" at {commit:.12}")).unwrap_or_default();
        format!("{source}{comma}{path}{commit}")
    }

    /// The way out of a refusal by `verify`, where the usual one is a publisher's.
    pub fn help(reason: Reason) -> &'static str {
        match reason {
            Reason::UnknownSigner | Reason::LevelNotAuthorised => {
                "get the approver's operator_ed25519.pub from them, and run `skillrein trust add \
                 FILE --level declared`; or review it yourself with `skillrein update NAME`"
            }
            Reason::MalformedManifest
            | Reason::BadSignature
            | Reason::NameMismatch
            | Reason::SignerRevoked
            | Reason::DigestRevoked
            | Reason::Replayed => {
                "restore the current skillrein.lock from version control, or review the skill \
                 afresh with `skillrein update NAME [--ref REF]`"
            }
            _ => reason.help(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    format: Format<Self>,
    #[serde(default, rename = "skill")]
    pub skills: BTreeMap<SkillName, Locked>,
}

impl Stored for LockFile {
    const NAME: &str = "lock file";
}

impl LockFile {
    pub fn load(path: &Path, agents: &AgentFiles) -> Result<Option<Self>> {
        let Some(meta) = files::optional(fs::metadata(path)).at("read", path)? else {
            return Ok(None);
        };
        let bad = |what: String| {
            Error::input(format!("{}{what}", path.display()))
                .help("restore it from version control")
        };
        if !meta.is_file() || meta.len() > LARGEST {
            return Err(bad(" is not a file within the limit of 64 MiB".to_owned()));
        }
        let bytes = fs::read(path).at("read", path).map_err(Error::blame_input)?;
        let text =
            files::decode(&bytes).map_err(|line| bad(format!(":{line}: not valid UTF-8")))?;
        if let Some(line) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(bad(format!(":{}: a merge conflict", line + 1))
                .help("keep one side's whole entry for each skill, then run `skillrein sync`"));
        }
        let lock: Self = format::parse_toml(path, &text)
            .map_err(|e| e.help("correct that line, or restore the file from version control"))?;
        for (name, locked) in &lock.skills {
            let path = PathBuf::from(&locked.path);
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(bad(format!(": the path of {name} leaves its source")));
            }
            if locked.into.is_empty() {
                return Err(bad(format!(": {name} has no folder in `into`")));
            }
            for root in &locked.into {
                root.clone().known(agents).map_err(|why| bad(format!(": {name}: {why}")))?;
            }
            if locked.commit.is_none() && matches!(locked.source, SkillSource::Remote { .. }) {
                return Err(bad(format!(": {name} has no commit")));
            }
        }
        Ok(Some(lock))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let text = toml::to_string(self).map_err(std::io::Error::other).at("encode", path)?;
        files::replace(path, (HEADER.to_owned() + &text).as_bytes(), 0o644)
    }
}
