//! The session chain: one ContextEntry for each governed step.

use serde::{Serialize, Serializer};
use serde_json::Value;
use skillrein_core::model::Hash;

use super::json;

/// An entry without its two hashes. The members are in canonical order.
#[derive(Serialize)]
pub struct Entry<'a> {
    /// From 1.
    #[serde(serialize_with = "as_text")]
    pub entry_id: i64,
    pub request_hash: &'a str,
    pub step_id: &'a str,
    pub step_type: &'a str,
    pub timestamp: jiff::Timestamp,
}

fn as_text<S: Serializer>(number: &i64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(number)
}

impl Entry<'_> {
    pub fn hash(&self, previous: Option<Hash>) -> Hash {
        let mut bytes = Vec::with_capacity(512);
        let _ = serde_json::to_writer(&mut bytes, self);
        hash_after(bytes, previous)
    }
}

/// The hash of an entry that was read.
pub fn link(entry: &Value, previous: Option<Hash>) -> Hash {
    hash_after(json::canonical(entry), previous)
}

fn hash_after(mut canonical: Vec<u8>, previous: Option<Hash>) -> Hash {
    canonical.extend(previous.iter().flat_map(|hash| hash.0));
    Hash::of(canonical)
}
