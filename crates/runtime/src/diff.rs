//! What changes in a file, as lines for a person.

use std::{path::Path, time::Duration};

use similar::TextDiff;
use skillrein_core::{
    base::text::count,
    model::{Effect, Node, Op, secrets::redact_versions},
};

use crate::session::read_text;

/// One side of a diff: its text if that can be shown, and its size.
pub type Side = (Option<String>, u64);

/// `old` and `new` hold the effect's bytes before and after. Secrets are redacted.
pub fn of_effect(effect: &Effect, old: &Path, new: Option<&Path>) -> Vec<String> {
    let side = |node: &Option<Node>, path: Option<&Path>| match node {
        Some(Node::File { size, .. }) => {
            (path.and_then(read_text).filter(|text| !text.contains('\0')), *size)
        }
        _ => (Some(String::new()), 0),
    };
    if matches!(effect.op, Op::Rename | Op::Chmod | Op::Touch) {
        return Vec::new();
    }
    match (side(&effect.before, Some(old)), side(&effect.after, new)) {
        ((Some(old), _), (Some(new), _)) => {
            let [shown_old, shown_new] = redact_versions([&old, &new]);
            unified([&old, &new], [&shown_old, &shown_new])
        }
        (old, new) => between(old, new),
    }
}

/// What stands for the diff where a file's bytes are not at hand.
pub fn sizes_of(effect: &Effect) -> Option<String> {
    let size = |node: &Option<Node>| match node {
        Some(Node::File { size, .. }) => *size,
        _ => 0,
    };
    let (old, new) = (size(&effect.before), size(&effect.after));
    (matches!(effect.op, Op::Create | Op::Overwrite | Op::Delete) && (old, new) != (0, 0))
        .then(|| sizes(old, new))
}

/// A unified diff, or one line that says why there is none.
pub fn between(old: Side, new: Side) -> Vec<String> {
    match (old, new) {
        ((Some(old), _), (Some(new), _)) => unified([&old, &new], [&old, &new]),
        ((_, old), (_, new)) => vec![format!("binary or too large to show: {}", sizes(old, new))],
    }
}

fn sizes(old: u64, new: u64) -> String {
    let bytes = |size: u64, noun| count(size as usize, noun);
    match (old, new) {
        (0, _) => format!("it gets {}", bytes(new, "byte")),
        (_, 0) => format!("it loses its {}", bytes(old, "byte")),
        _ => format!(
            "it loses its {}, and gets {}",
            bytes(old, "byte"),
            bytes(new, "different byte")
        ),
    }
}

/// Compares the `texts`, and prints the same lines of those that are `shown`. Only a line feed ends
/// a line, so a carriage return stays in the text.
fn unified<'t>(texts: [&'t str; 2], shown: [&'t str; 2]) -> Vec<String> {
    let split = |text: &'t str| Vec::from_iter(text.split_inclusive('\n'));
    let ([old, new], [shown_old, shown_new]) = (texts.map(split), shown.map(split));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let old = change.old_index().and_then(|index| shown_old.get(index));
            let new = change.new_index().and_then(|index| shown_new.get(index));
            // A line that both have may be known for a secret in only one.
            let redacted = old.filter(|line| **line != change.value());
            let line = redacted.or(new).or(old).unwrap_or(&"");
            let ended = line.strip_suffix('\n');
            lines.push(format!("{}{}", change.tag(), ended.unwrap_or(line)));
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
