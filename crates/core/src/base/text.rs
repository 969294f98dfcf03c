//! Terminal output. Every line is escaped as it is printed, so no caller can forget to.

use std::{borrow::Cow, fmt, io::Write};

/// Prints one escaped line on standard output.
#[macro_export]
macro_rules! say {
    ($($arg:tt)*) => { $crate::base::text::print(std::io::stdout().lock(), format_args!($($arg)*)) };
}

/// Prints one escaped line on standard error.
#[macro_export]
macro_rules! note {
    ($($arg:tt)*) => { $crate::base::text::print(std::io::stderr().lock(), format_args!($($arg)*)) };
}

pub use crate::{note, say};

pub fn print(mut out: impl Write, line: fmt::Arguments<'_>) {
    let mut line = escape(&line.to_string()).into_owned();
    line.push('\n');
    // A reader that went away, as in `| head`, is no reason to stop half-way through the work.
    let _ = out.write_all(line.as_bytes());
}

/// Whether a character moves the cursor, reorders its neighbours or takes no space.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}')
}

fn replace_deceptive(text: &str, spell: impl Fn(char, &mut String)) -> Cow<'_, str> {
    // Without an early exit, this check is vectorised.
    let is_plain = text.bytes().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_deceptive) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_deceptive(c) { spell(c, &mut out) } else { out.push(c) }
    }
    Cow::Owned(out)
}

pub fn escape(text: &str) -> Cow<'_, str> {
    replace_deceptive(text, |c, out| out.extend(c.escape_default()))
}

/// One line of JSON that is also safe to print: it decodes to the same strings.
pub fn json_line(value: &impl serde::Serialize) -> std::io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(match printable_json(&json) {
        Cow::Owned(safe) => safe,
        Cow::Borrowed(_) => json,
    })
}

/// The same for JSON that is already encoded, or any part of it.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    replace_deceptive(json, |c, out| {
        for unit in c.encode_utf16(&mut [0; 2]) {
            out.push_str(&format!("\\u{unit:04x}"));
        }
    })
}

/// "1 file", "2 files".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The first `most` lines, then one that says how many were left out.
pub fn abridge(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let hidden = lines.len().saturating_sub(most);
    lines.take(most).chain((hidden > 0).then(|| format!("… and {hidden} more"))).collect()
}

/// Quotes a word so that a suggested command can be pasted into a shell.
pub fn shell_quote(word: impl fmt::Display) -> String {
    let word = word.to_string();
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_reordering_characters_become_visible() {
        assert_eq!(escape("a\x1b[2J\n\u{202e}é\u{9b}"), r"a\u{1b}[2J\n\u{202e}é\u{9b}");
    }

    #[test]
    fn json_is_printable_and_keeps_its_meaning() {
        let text = "a\u{202e}\u{7f}\u{e0041}\n";
        let line = json_line(&text).unwrap();
        assert!(line.is_ascii() && !line.contains(is_deceptive));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }

    #[test]
    fn quoting_keeps_a_word_one_word() {
        assert_eq!(shell_quote("a/b.txt"), "a/b.txt");
        assert_eq!(shell_quote("it's $(x)"), r"'it'\''s $(x)'");
    }
}
