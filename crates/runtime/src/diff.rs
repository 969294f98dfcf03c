//! What changes in a file, as lines for a person.

use std::{path::Path, time::Duration};

use similar::TextDiff;
use skillrein_core::{
    base::text::count,
    model::{Effect, Node, Op},
};

use crate::session::read_text;

/// One side of a diff: its text if that can be shown, and its size.
pub type Side = (Option<String>, u64);

/// `old` and `new` hold the effect's bytes before and after.
pub fn of_effect(effect: &Effect, old: &Path, new: Option<&Path>) -> Vec<String> {
    let side = |node: &Option<Node>, path: Option<&Path>| match node {
        Some(Node::File { size, .. }) => {
            (path.and_then(read_text).filter(|text| !text.contains('\0')), *size)
        }
        _ => (Some(String::new()), 0),
    };
    match effect.op {
        Op::Rename | Op::Chmod | Op::Touch => Vec::new(),
        _ => between(side(&effect.before, Some(old)), side(&effect.after, new)),
    }
}

/// A unified diff, or one line that says why there is none.
pub fn between(old: Side, new: Side) -> Vec<String> {
    let bytes = |size: u64, noun| count(size as usize, noun);
    let change = match (old, new) {
        ((Some(old), _), (Some(new), _)) => return unified(&old, &new),
        ((_, 0), (_, new)) => format!("it gets {}", bytes(new, "byte")),
        ((_, old), (_, 0)) => format!("it loses its {}", bytes(old, "byte")),
        ((_, old), (_, new)) => {
            format!(
                "it loses its {}, and gets {}",
                bytes(old, "byte"),
                bytes(new, "different byte")
            )
        }
    };
    vec![format!("binary or too large to show: {change}")]
}

/// Only a line feed ends a line, so a carriage return stays in the text.
fn unified(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let ended = change.value().strip_suffix('\n');
            lines.push(format!("{}{}", change.tag(), ended.unwrap_or(change.value())));
            lines.extend(ended.is_none().then(|| r"\ No newline at end of file".to_owned()));
        }
    }
    lines
}

/// Spells out the white space of an added or removed line, which may be all that tells two apart.
pub fn mark_spaces(line: &str) -> String {
    if !line.starts_with(['+', '-']) {
        return line.trim_end_matches('\r').replace('\t', "    ");
    }
    let (trailing, mut marked) = (line.trim_end().len(), String::new());
    for (place, c) in line.char_indices() {
        match c {
            '\t' => marked.push_str("→   "),
            ' ' if place >= trailing => marked.push('·'),
            _ if c.is_whitespace() && !c.is_ascii() => marked.extend(c.escape_unicode()),
            _ => marked.push(c),
        }
    }
    marked
}
