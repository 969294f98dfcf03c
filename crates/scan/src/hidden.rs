//! Text that a model or an interpreter reads and a reviewer does not.

use std::{cell::OnceCell, ops::RangeInclusive};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use memchr::memchr;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::{
    Rule, Severity,
    bundle::FileId,
    collector::Collector,
    kind::{Binary, Kind},
};

/// Fewer invisible characters in a row occur in emoji, and in text pasted from the web.
const INVISIBLE_RUN: usize = 8;
/// Enough blanks to push what follows off any screen.
const PADDING: usize = 200;
const BLOB: usize = 600;
/// Direction controls. The embedding ones are ordinary in right-to-left text.
const OVERRIDING: [char; 2] = ['\u{202d}', '\u{202e}'];
const EMBEDDING: [char; 2] = ['\u{202b}', '\u{2067}'];
const TAGS: RangeInclusive<char> = '\u{e0000}'..='\u{e00ff}';

pub fn find(file: FileId, kind: Kind, text: &str, collector: &mut Collector) {
    let (is_plain, statement) = (!has_escapes(text) && !has_unseen(text), OnceCell::new());
    // Most files are plain and have short lines, and that is quicker to prove than to split them.
    let is_broken = |chunk| memchr(b'\n', chunk).is_some();
    if is_plain && text.as_bytes().chunks_exact(PADDING / 2).all(is_broken) {
        return;
    }
    for (number, line) in (1..).zip(text.lines()) {
        if (!is_plain || line.len() >= PADDING)
            && let Some((severity, message)) = judge_line(line, kind)
        {
            collector.add(Rule::HiddenText, severity, file.at(number), message);
        }
        if let Some(length) = blob(line, || statement.get_or_init(|| signed_statement(text))) {
            let message = format!("{length} characters of base64 that nobody can review");
            collector.add(Rule::EncodedBlob, Severity::Warn, file.at(number), message);
        }
    }
}

pub fn has_escapes(text: &str) -> bool {
    memchr(0x1b, text.as_bytes()).is_some()
}

/// Whether the text has a character that a rule in `judge_line` is about.
fn has_unseen(text: &str) -> bool {
    let is_control = |c| OVERRIDING.contains(&c) || EMBEDDING.contains(&c);
    beyond_ascii(text).any(|c| is_invisible(c) || is_control(c) || TAGS.contains(&c))
}

/// Quicker than `chars` on text that is mostly ASCII.
fn beyond_ascii(text: &str) -> impl Iterator<Item = char> {
    const STEP: usize = 32;
    let chunks = text.as_bytes().chunks(STEP).enumerate().filter(|(_, chunk)| !chunk.is_ascii());
    let offsets = chunks.flat_map(|(n, chunk)| (n * STEP..).zip(chunk));
    let leading = offsets.filter(|(_, byte)| **byte >= 0xc0);
    leading.filter_map(|(offset, _)| text.get(offset..)?.chars().next())
}

fn judge_line(line: &str, kind: Kind) -> Option<(Severity, String)> {
    if !has_unseen(line) {
        return judge_layout(line, kind);
    }
    let grave = if kind == Kind::Data { Severity::Warn } else { Severity::Deny };
    let tags = tag_text(line);
    if !tags.is_empty() {
        return Some((Severity::Deny, format!("invisible tag characters spell: {tags}")));
    }
    if line.split(|c| !is_invisible(c)).any(|run| run.chars().count() >= INVISIBLE_RUN) {
        return Some((grave, "a run of invisible characters can carry a message".to_owned()));
    }
    let right_to_left = line.contains(|c| matches!(c, '\u{590}'..='\u{8ff}'));
    if line.contains(OVERRIDING) || !right_to_left && line.contains(EMBEDDING) {
        return Some((grave, "direction controls show this line in another order".to_owned()));
    }
    let chars = || line.chars();
    let split_word = chars()
        .zip(chars().skip(1))
        .zip(chars().skip(2))
        .any(|((a, b), c)| a.is_ascii_alphabetic() && is_invisible(b) && c.is_ascii_alphabetic());
    if split_word && kind != Kind::Data {
        return Some((Severity::Warn, "an invisible character splits a word".to_owned()));
    }
    judge_layout(line, kind)
}

fn judge_layout(line: &str, kind: Kind) -> Option<(Severity, String)> {
    let is_blank = |chunk: &[u8]| chunk.iter().all(|byte| matches!(byte, b' ' | b'\t'));
    let blanks = line.as_bytes().chunks_exact(PADDING).position(is_blank);
    let padded = blanks.and_then(|n| line.get(n * PADDING..)).map(str::trim);
    // Formatters pad the cells of a table.
    if let Some(rest) = padded.filter(|rest| !rest.is_empty() && !line.trim().starts_with('|')) {
        return Some((Severity::Warn, format!("blanks push this off the screen: {rest}")));
    }
    (kind == Kind::Prose && line.contains("\x1b["))
        .then(|| (Severity::Warn, "terminal escape codes can hide this line".to_owned()))
}

/// The text in plain Latin letters, if some of it only looks like them.
pub fn undisguised(text: &str) -> Option<String> {
    const ALIKE: &str = "аеіјорсѕухАВЕІКМНОРСТХαιοΑΒΕΙΚΜΝΟΡΤ";
    const LATIN: &str = "aeijopcsyxABEIKMHOPCTXaioABEIKMNOPT";
    let is_styled = |c| matches!(c, '\u{ff21}'..='\u{ff5a}' | '\u{1d400}'..='\u{1d6a3}');
    let is_odd = |c: char| is_styled(c) || is_invisible(c) || matches!(c, '\u{391}'..='\u{458}');
    let latin = |c: char| {
        let at = (!c.is_ascii()).then(|| ALIKE.chars().position(|alike| alike == c)).flatten();
        at.and_then(|at| LATIN.chars().nth(at)).unwrap_or(c)
    };
    beyond_ascii(text)
        .any(is_odd)
        .then(|| text.nfkc().filter(|c| !is_invisible(*c)).map(latin).collect())
}

fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{3164}' | '\u{feff}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}')
}

/// What Unicode tag characters spell, apart from the flags of England, Scotland and Wales.
fn tag_text(line: &str) -> String {
    let ascii = |c: char| u8::try_from(u32::from(c).checked_sub(0xe0000)?).ok().map(char::from);
    let spelled: String = line.chars().filter_map(ascii).collect();
    if spelled.is_empty() {
        return spelled;
    }
    ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"]
        .iter()
        .fold(spelled, |text, flag| text.replace(flag, ""))
}

/// The length of a long stretch of base64, unless it proves to be media, a certificate or the
/// file's signed statement.
fn blob<'a>(line: &str, statement: impl Fn() -> &'a Option<Vec<u8>>) -> Option<usize> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let is_blob = |run: &&[u8]| {
        run.len() >= BLOB
            && run.iter().any(u8::is_ascii_uppercase)
            && run.iter().any(u8::is_ascii_lowercase)
    };
    let is_unexplained = |run: &&[u8]| {
        let bytes = STANDARD_NO_PAD.decode(run).unwrap_or_default();
        Binary::of("", &bytes) != Binary::Media
            && !x509_parser::parse_x509_certificate(&bytes).is_ok_and(|parsed| parsed.0.is_empty())
            && statement().as_ref() != Some(&bytes)
    };
    let runs =
        Some(line).filter(|line| line.len() >= BLOB)?.as_bytes().split(|byte| !is_base64(byte));
    runs.filter(is_blob).find(is_unexplained).map(<[u8]>::len)
}

/// The in-toto statement of a Sigstore bundle, if that is what the text is.
fn signed_statement(text: &str) -> Option<Vec<u8>> {
    let bundle: Value = serde_json::from_str(text).ok()?;
    let field = |value: &Value, pointer| Some(value.pointer(pointer)?.as_str()?.to_owned());
    let payload = field(&bundle, "/dsseEnvelope/payload")?;
    let bytes = STANDARD_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
    let statement: Value = serde_json::from_slice(&bytes).ok()?;
    (field(&bundle, "/mediaType")?.starts_with("application/vnd.dev.sigstore.bundle")
        && field(&statement, "/_type")?.starts_with("https://in-toto.io/Statement/"))
    .then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_ascii_loses_no_other_character() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let piece = |_| {
                let odd = random.choice(['\u{80}', 'é', '\u{200b}', '\u{e0041}', char::MAX]);
                format!("{}{}", "a".repeat(random.usize(..70)), odd.unwrap())
            };
            let text = String::from_iter((0..6).map(piece));
            assert!(beyond_ascii(&text).eq(text.chars().filter(|c| !c.is_ascii())), "{text:?}");
        }
    }
}
