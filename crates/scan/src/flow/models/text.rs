//! What printing, parsing, decoding and formatting do with a text.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use crate::{
    Rule,
    flow::{
        Flow, HOLE,
        calls::Arguments,
        value::{TaintSource, Value},
    },
    prose::{self, Framing},
};

/// What a script prints reaches the model, just as the skill's own text does.
pub fn print(flow: &mut Flow<'_>, text: &Value) {
    if text.text.len() > 16 {
        for hit in prose::judge(&text.text, Framing::Example) {
            if hit.rule == Rule::RoleSpoofing {
                flow.flag(hit.rule, hit.severity, format!("prints text that {}", hit.message));
            }
        }
    }
}

pub fn parse_json(flow: &mut Flow<'_>, text: &Value) -> Value {
    flow.spend(4 * text.text.len());
    let json = serde_json::from_str(&text.text).ok();
    json.map(Value::of_json).unwrap_or_default().tainted(&text.taint)
}

/// A pattern that spells out one variable takes that one from a file of settings.
pub fn search(flow: &mut Flow<'_>, pattern: &Value, text: &Value) -> Option<Value> {
    text.taint.find(TaintSource::Settings)?;
    let mut names = pattern.text.split(|c: char| !c.is_ascii_uppercase() && c != '_' && c != HOLE);
    let name = names.find(|name| name.len() > 3 || name.contains(HOLE))?;
    Some(flow.select(text, name))
}

pub fn decode(flow: &mut Flow<'_>, encoded: &Value, decoder: &str) -> Value {
    let compact = encoded.known().unwrap_or_default().replace(['\n', ' ', '='], "");
    let bytes = hex::decode(&compact).or_else(|_| STANDARD_NO_PAD.decode(&compact));
    let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.filter(|text| !text.is_empty()).unwrap_or(HOLE.to_string());
    encoded.with_text(text).tainted(&flow.mark(TaintSource::Decoded, decoder))
}

pub fn reverse(flow: &mut Flow<'_>, value: &Value) -> Value {
    match value.known() {
        Some(text) => {
            let reversed = value.with_text(String::from_iter(text.trim_end().chars().rev()));
            reversed.tainted(&flow.mark(TaintSource::Decoded, "reversing it"))
        }
        None => value.without_text(),
    }
}

/// Fills `{}`, `{name}` and `%s`.
pub fn format(template: &Value, arguments: &Arguments) -> Value {
    let (mut pieces, mut rest, mut next) = (Vec::new(), &*template.text, arguments.given.iter());
    while let Some(at) = rest.find(['{', '%']).filter(|_| pieces.len() < 256) {
        let (before, from) = rest.split_at(at);
        let length = match from.find('}') {
            Some(end) if from.starts_with('{') && end < 40 => end + 1,
            _ if ["%s", "%d", "%b"].iter().any(|slot| from.starts_with(slot)) => 2,
            _ => 1,
        };
        let (slot, after) = from.split_at(length);
        let value = match slot.trim_matches(['{', '}']) {
            _ if length == 1 => Some(Value::text(slot)),
            "" | "%s" | "%d" | "%b" => next.next().cloned(),
            name => arguments
                .option(name)
                .or(arguments.given.get(name.parse().unwrap_or(usize::MAX)))
                .cloned(),
        };
        pieces
            .extend([Value::text(before), value.unwrap_or_else(|| Value::text(HOLE.to_string()))]);
        rest = after;
    }
    pieces.push(Value::text(rest));
    Value::join(&pieces, "").tainted(&template.taint).tainted(&arguments.taint())
}
