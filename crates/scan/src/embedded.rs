//! Code in a language that is parsed, inside a file that is not: notebooks and makefiles.

use std::path::Path;

use serde_json::Value;

use super::{bundle::Lines, kind::Language, prose::pattern};

pattern!(MAKE_VARIABLE, r"\$\((\w+)\)");

/// Each piece with its first line.
pub fn code_in(path: &Path, text: &str) -> Vec<(usize, Language, String)> {
    match path.extension() {
        Some(extension) if extension == "ipynb" => cells(text).unwrap_or_default(),
        _ if path.ends_with("Makefile") => vec![(1, Language::Shell, recipes(text))],
        _ => Vec::new(),
    }
}

fn cells(text: &str) -> Option<Vec<(usize, Language, String)>> {
    let (notebook, lines): (Value, _) = (serde_json::from_str(text).ok()?, Lines::of(text));
    let starts = text.match_indices("\"source\":").map(|(offset, _)| lines.at(offset) + 1);
    let code = |(cell, line): (&Value, usize)| {
        let source =
            cell.get("source").filter(|_| cell.get("cell_type").is_some_and(|it| it == "code"))?;
        let parts = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice);
        Some((line, Language::Python, parts.iter().filter_map(Value::as_str).collect()))
    };
    Some(notebook.get("cells")?.as_array()?.iter().zip(starts).filter_map(code).collect())
}

/// The recipes as one script, each on its own line.
fn recipes(text: &str) -> String {
    let recipe = |line| {
        str::strip_prefix(line, '\t').unwrap_or_default().trim_start_matches(['@', '-', '+'])
    };
    let script = Vec::from_iter(text.lines().map(recipe)).join("\n");
    let script = MAKE_VARIABLE.replace_all(script.as_bytes(), b"$${$1}");
    String::from_utf8_lossy(&script).replace("$$", "$")
}
