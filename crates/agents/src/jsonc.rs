//! Agents' own settings files.

use std::path::Path;

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::Value;
use skillrein_core::base::{Error, Result, files};

/// Reads JSON, with the comments, bare keys and trailing commas that agents allow.
pub fn settings(path: &Path) -> Result<Option<Value>> {
    let Some(text) = files::read_text(path)? else { return Ok(None) };
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    parse_to_serde_value(&text, &options).map(Some).map_err(|error| {
        let (line, column) = (error.line_display(), error.column_display());
        Error::input(format!("{}:{line}:{column}: {}", path.display(), error.kind()))
    })
}

/// A file that is missing says nothing, and nor does one that is added to the `errors`.
pub fn settings_or_null(path: &Path, errors: &mut Vec<Error>) -> Value {
    settings(path).map_err(|error| errors.push(error)).ok().flatten().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn loose_json_opens_and_broken_json_names_its_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            settings(file.path()).map(Option::unwrap)
        };
        let loose = "{$include: './a', /* b */ é_1-x:\u{a0}[+1, 0x10, .5,], // c\r\n}";
        assert_eq!(read(loose).unwrap(), json!({"$include": "./a", "é_1-x": [1, 16, 0.5]}));
        assert_eq!(read("// nothing yet").unwrap(), Value::Null);
        assert!(read("{\"a\": 1\n\"b\": [").unwrap_err().message.contains(":1:8: "));
        assert!(read(&"[".repeat(100_000)).is_err());
    }
}
