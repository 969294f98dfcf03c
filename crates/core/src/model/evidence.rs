//! What a level above `declared` rests on: a signed statement about exact bytes and capabilities.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Capability, Digest, Hash, KeyId, Level, Profile, SkillName, certificate::Certificate};
use crate::base::format::{self, Format, Stored};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    pub format: Format<Self>,
    pub name: SkillName,
    pub digest: Digest,
    pub caps: BTreeSet<Capability>,
    pub signer: KeyId,
    pub method: Method,
}

impl Stored for Statement {
    const NAME: &str = "evidence";
    const VERSION: u32 = 2;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
pub enum Method {
    /// A passing `skillrein test`.
    Ensemble(EnsembleRun),
    /// A passing `skillrein prove`. It is checked again wherever the skill is loaded.
    Certificate(Certificate),
    /// Someone's word that another tool proved the bound. Only its signature can be checked.
    Proof { tool: String, version: String, sha256: Hash },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnsembleRun {
    pub driver: String,
    /// 32 bits, because RFC 8785 rounds integers above 2^53.
    pub seed: u32,
    /// The paper's N, K and R.
    pub documents: u32,
    pub agents: u32,
    pub rounds: u32,
    pub profile: Profile,
    pub examples: Vec<String>,
    /// The run's log, its length and the hash of its last record.
    pub log: String,
    pub records: u64,
    pub head: Hash,
}

impl Method {
    /// The one level that it earns.
    pub fn level(&self) -> Level {
        match self {
            Self::Ensemble(_) => Level::Tested,
            Self::Certificate(_) | Self::Proof { .. } => Level::Formal,
        }
    }
}

/// Well-formed, but not yet checked against any key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Evidence {
    /// Shared, since a manifest is copied several times as its skill loads.
    claim: Arc<Statement>,
    written: Arc<Written>,
}

/// The signature covers the statement as it was written, whatever order or spelling that has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    statement: Value,
    signature: String,
}

impl Stored for Evidence {
    const NAME: &str = Statement::NAME;
    const VERSION: u32 = Statement::VERSION;
    const VERSION_AT: &str = "/statement/format";
}

impl Evidence {
    pub fn new(statement: Value, signature: String) -> Result<Self, String> {
        Written { statement, signature }.try_into()
    }

    pub fn claim(&self) -> &Statement {
        &self.claim
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        match &self.claim.method {
            Method::Certificate(certificate) => Some(certificate),
            _ => None,
        }
    }

    pub fn statement(&self) -> &Value {
        &self.written.statement
    }

    pub fn signature(&self) -> &str {
        &self.written.signature
    }
}

impl TryFrom<Written> for Evidence {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let claim: Statement =
            format::from_value(&written.statement).map_err(|e| format!("in the evidence, {e}"))?;
        // RFC 8785 rounds a larger number, so one signature would fit several statements.
        if matches!(&claim.method, Method::Ensemble(run) if run.records > 1 << 53) {
            return Err("in the evidence, `records` is above 2^53".to_owned());
        }
        Ok(Self { claim: claim.into(), written: written.into() })
    }
}

impl From<Evidence> for Written {
    fn from(evidence: Evidence) -> Self {
        Arc::unwrap_or_clone(evidence.written)
    }
}
