//! Changed files and their diffs, as every page shows them.

use serde::Serialize;
use skillrein_core::model::{Effect, Node, Op, RawPath};
use skillrein_runtime::broker::diff_lines;

#[derive(Clone, Serialize)]
pub struct File {
    pub op: Op,
    pub path: RawPath,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dir: bool,
    /// What the operation and the path leave unsaid.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl File {
    pub fn of(Effect { op, path, to, before, after }: &Effect) -> Self {
        let mode = |node: &Option<Node>| match node {
            Some(Node::File { mode, .. } | Node::Dir { mode }) => Some(*mode),
            _ => None,
        };
        let note = match (to, after, mode(before), mode(after)) {
            (Some(to), ..) => format!("to {}", to.display()),
            (_, Some(Node::Symlink { target }), ..) => format!("a link to {}", target.display()),
            (_, Some(Node::Special { .. }), ..) => "a FIFO, socket or device".to_owned(),
            (.., Some(old), Some(new)) if old != new => format!("mode {old} to {new}"),
            (_, Some(Node::File { mode, .. }), None, _) if mode.bits() & 0o111 != 0 => {
                format!("executable, mode {mode}")
            }
            _ => String::new(),
        };
        let dir = after.as_ref().or(before.as_ref()).is_some_and(Node::is_dir);
        Self { op: *op, path: path.clone(), dir, note }
    }
}

/// One side of a diff: its text if that can be shown, and its size.
pub type Side = (Option<String>, u64);

/// A unified diff, or one line that says why there is none.
pub fn diff(old: Side, new: Side) -> Vec<String> {
    match (old, new) {
        ((Some(old), _), (Some(new), _)) => diff_lines(&old, &new),
        ((_, old), (_, new)) => {
            vec![format!("binary or too large to show: {old} bytes -> {new} bytes")]
        }
    }
}
