//! The policy file's `[provider]` table.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderPolicy {
    /// A scan without findings is enough to approve a skill, at `unverified`.
    pub approve_clean_scans: bool,
}
