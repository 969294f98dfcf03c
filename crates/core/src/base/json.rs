//! JSON from another program.

use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_DEPTH: usize = 64;

/// Reads one object. The error may quote the input, so it is kept short.
pub fn object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text: &str = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
    // Serde would also read a struct's fields from an array.
    if !text.trim_start().starts_with('{') {
        return Err("it is not one JSON object".into());
    }
    if depth(bytes) > MAX_DEPTH {
        return Err("it is over the limit of 64 levels of JSON".into());
    }
    serde_json::from_str(text).map_err(|e| format!("{:.200}", e.to_string()))
}

/// To JSON Schema, `5.0` is an integer too.
pub fn whole_number(value: &Value) -> Option<u64> {
    let is_whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
    value.as_u64().or_else(|| value.as_f64().filter(is_whole).map(|number| number as u64))
}

fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
