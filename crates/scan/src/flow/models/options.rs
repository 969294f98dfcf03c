//! Splits a command's words into options and operands.

use crate::{flow::value::Value, paths::among};

pub struct Options {
    options: Vec<(String, Option<Value>)>,
    pub operands: Vec<Value>,
}

impl Options {
    /// `valued` lists the options that take a value, as in `-o --output`.
    pub fn parse(words: &[Value], valued: &str) -> Self {
        let (mut options, mut operands, mut words) = (Vec::new(), Vec::new(), words.iter());
        while let Some(word) = words.next() {
            let text = &*word.text;
            if text.starts_with("--") {
                options.push(match text.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(word.with_text(value))),
                    None if among(text, valued) => (text.to_owned(), words.next().cloned()),
                    None => (text.to_owned(), None),
                });
            } else if text.starts_with('-') && text.len() > 1 {
                for (at, letter) in text.char_indices().skip(1).take(32) {
                    let name = format!("-{letter}");
                    if !among(&name, valued) {
                        options.push((name, None));
                        continue;
                    }
                    let attached =
                        text.get(at + letter.len_utf8()..).filter(|rest| !rest.is_empty());
                    let value =
                        attached.map(|rest| word.with_text(rest)).or_else(|| words.next().cloned());
                    options.push((name, value));
                    break;
                }
            } else {
                operands.push(word.clone());
            }
        }
        Self { options, operands }
    }

    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(name, _)| among(name, names))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Value> {
        self.options
            .iter()
            .filter(|(name, _)| among(name, names))
            .filter_map(|(_, value)| value.as_ref())
    }

    pub fn value(&self, names: &str) -> Option<&Value> {
        self.values(names).next()
    }

    pub fn operand(&self, n: usize) -> &str {
        self.operands.get(n).map_or("", |operand| &operand.text)
    }
}
