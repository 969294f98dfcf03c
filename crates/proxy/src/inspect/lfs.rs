//! Telling Git LFS's downloads from its uploads and locks.

use serde_json::Value;
use skillrein_core::model::{Capability, Repository};

const BATCH: &str = "objects/batch";
const OPERATION: &str = "operation";

/// The field of the body that `amounts_to` needs on this `route`.
pub fn field(route: &str) -> Option<&'static str> {
    (route == BATCH).then_some(OPERATION)
}

/// `None` for a request that only reads.
pub fn amounts_to(
    method: &str,
    route: &str,
    fields: &Value,
    repository: &Repository,
) -> Option<Result<Capability, String>> {
    let only_reads = match (method, route) {
        ("GET" | "HEAD", _) | ("POST", "locks/verify") => true,
        ("POST", BATCH) => fields.get(OPERATION).is_some_and(|it| it == "download"),
        _ => false,
    };
    (!only_reads).then(|| format!("publish({repository}:lfs)").parse())
}
