//! Agents' own settings files.

use std::path::Path;

use serde_json::Value;
use skillrein_core::base::{Result, files};

/// Reads JSON, with the comments, bare keys and trailing commas that agents allow.
pub fn settings(path: &Path) -> Result<Option<Value>> {
    let Some(text) = files::read_text(path)? else { return Ok(None) };
    files::parse_json(path, &text)
        .or_else(|strict| serde_saphyr::from_str(&as_yaml(&text)).map_err(|_| strict))
        .map(Some)
}

/// Without its comments, and with a space after each colon, such JSON is YAML.
fn as_yaml(json: &str) -> String {
    let (mut yaml, mut rest, mut quote) = (String::new(), json.chars(), None);
    while let Some(c) = rest.next() {
        let past =
            |end| rest.as_str().get(1..).and_then(|it| it.split_once(end)).unwrap_or_default().1;
        match (quote, c) {
            (Some(_), '\\') => yaml.extend([Some(c), rest.next()].into_iter().flatten()),
            (None, '/') if rest.as_str().starts_with('/') => rest = past("\n").chars(),
            (None, '/') if rest.as_str().starts_with('*') => rest = past("*/").chars(),
            (None, ':') => yaml.push_str(": "),
            (None, _) if c.is_whitespace() => yaml.push(' '),
            _ => {
                quote = match quote {
                    None => Some(c).filter(|c| matches!(c, '"' | '\'')),
                    Some(open) => Some(open).filter(|open| *open != c),
                };
                yaml.push(c);
            }
        }
    }
    yaml
}
