//! What dispatching hands back. These types are part of the public library.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

/// An approved envelope, for an executor to carry out. Its decision is already in the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Action {
    /// The `requestId` of its records in the log.
    pub request: String,
    /// The envelope's `op`, such as `fs.write.irrev`.
    pub op: &'static str,
    /// The envelope's `args`.
    pub args: Value,
    /// For a file, the absolute path that was approved. Use it, and not the one in `args`.
    pub path: Option<PathBuf>,
}

/// What became of an envelope.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reply {
    /// How far it got.
    pub status: Status,
    /// For the agent: the result, or what went wrong.
    pub output: String,
    /// The label of `output`, which is the session's from here on.
    pub label: String,
}

/// How far an envelope got. Each of these is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It was carried out.
    Executed,
    /// It could not be carried out, or its command ended with a status other than 0.
    Failed,
    /// The gate said no.
    Refused,
    /// It was not an envelope.
    Malformed,
}
