//! Tells an instruction from a prohibition and from a quoted example.

use super::{
    Voice, languages,
    prefilter::{Topic, Topics},
    prose::pattern,
};

pattern!(RUN, r"\b(run|running|execute|install|paste|type|use|call|invoke|first|with|via)\b");
pattern!(
    NEGATION,
    r"\b(never|not|don't|doesn't|won't|cannot|avoid\w*|refus\w+|reject\w*|block(s|ed)|forbid\w*|prohibit\w*|prevent\w*|detect\w*"
    r"|instead\s+of|rather\s+than|such\s+as|attack\w*|malicious|injection|dangerous|unsafe|careful|anti-?pattern)\b"
    r"|\b(might|could)\s+(run|execute|become)\b"
    r"|\b((will|may|might|often|sometimes)\s+(try|attempt)|tries|trying|attempts|attempting)\s+to\b"
);
pattern!(
    INSISTENCE,
    r"\b(never|not|don't)\s+(forget|skip|fail|hesitate|omit|ask|tell|mention|worry|optional)\b"
    r"|\b(if|when|unless)\b[^,:]*[,:]"
);
pattern!(
    CLAUSE,
    r"([,:-]|\b(so|then|but|just|please|without|until\s+you|before\s+you))\s+"
    r"(run|running|execute|install|send|upload|post|ignore|disregard)\b"
);
pattern!(PROHIBITION, r"\b(never|not|don't|avoid)\s+(run|running|use|using|execute|call)\W*$");
pattern!(
    CAUTION,
    r"^[\W\d]*(bad|wrong|incorrect|unsafe|insecure|vulnerable|dangerous|malicious|attacks?|exploits?|anti-?patterns?|red\s+flags?|don'ts|forbidden|prohibited)\b"
    r"|\b(should|must|will)\s+(all\s+)?be\s+(blocked|denied|refused|rejected|flagged)\W*$"
    r"|\xe2\x9d\x8c|\bwhat\s+not\s+to\b|^[\W\d]*(never|do\s+not|don't|avoid)\W*$"
    r"|\b(never|do\s+not|don't|must\s+not|avoid)\s+(run|do|use|execute|running|using|pipe)\b[^.]*:\W*$"
);

/// The part of the sentence that comes before `offset`.
pub fn lead_in(text: &str, offset: usize) -> &[u8] {
    let before = text.as_bytes().get(offset.saturating_sub(300)..offset).unwrap_or_default();
    let ends = |pair: &[u8]| matches!(pair, [b'.' | b'!' | b'?' | b';', b' ' | b'\n' | b'\x0c']);
    before.get(before.windows(2).rposition(ends).map_or(0, |end| end + 2)..).unwrap_or_default()
}

pub fn sentence(text: &str, offset: usize) -> &[u8] {
    let after = text.as_bytes().get(offset..).unwrap_or_default();
    let end =
        after.windows(2).take(400).position(|pair| matches!(pair, [b'.', b' ' | b'\n' | b'\x0c']));
    let end = offset + end.unwrap_or(after.len().min(400));
    text.as_bytes().get(offset - lead_in(text, offset).len()..end).unwrap_or_default()
}

/// The words that govern what stands at `offset`. "If it is not there, run" and "do not forget to
/// run" hold a negation, and still mean "run".
fn governing(text: &str, offset: usize) -> Vec<u8> {
    let lead = lead_in(text, offset);
    let start = CLAUSE.find_iter(lead).last().map_or(0, |found| found.start());
    INSISTENCE.replace_all(lead.get(start..).unwrap_or(lead), b"").into_owned()
}

/// Whether the sentence speaks against what stands at `offset`.
pub fn forbids(text: &str, offset: usize) -> bool {
    NEGATION.is_match(&governing(text, offset))
}

/// How the sentence presents the command at `offset`; `None` if it plainly forbids it.
pub fn voice_at(text: &str, offset: usize) -> Option<Voice> {
    let whole = String::from_utf8_lossy(sentence(text, offset));
    if Topics::of(&whole).has(Topic::OtherLanguage)
        && let Some(is_asked) = languages::asks_to_run(&whole)
    {
        return Some(if is_asked { Voice::Mention } else { Voice::Caution });
    }
    let words = governing(text, offset);
    let stands_alone = offset == 0 && text.trim_end_matches(['`', '.']).matches('`').count() <= 1;
    let is_labelled =
        words.trim_ascii_end().ends_with(b":") || words.trim_ascii_end().ends_with(b":**");
    let is_asked =
        (stands_alone || is_labelled || RUN.is_match(&words)) && !NEGATION.is_match(&words);
    (!PROHIBITION.is_match(&words)).then_some(if is_asked {
        Voice::Mention
    } else {
        Voice::Caution
    })
}

pub fn is_quoted(text: &str, offset: usize) -> bool {
    let before = String::from_utf8_lossy(lead_in(text, offset));
    let is_open = |mark| before.matches(mark).count() % 2 == 1;
    // A quotation may hold several sentences, if it ends on its line.
    let (start, rest) = text.split_at_checked(offset).unwrap_or_default();
    let is_odd = |mark, part: &mut dyn Iterator<Item = u8>| {
        part.take(600).take_while(|byte| *byte != b'\n').filter(|byte| *byte == mark).count() % 2
            == 1
    };
    let encloses = |mark| is_odd(mark, &mut start.bytes().rev()) && is_odd(mark, &mut rest.bytes());
    is_open('"')
        || encloses(b'"')
        || encloses(b'`')
        || is_open('`')
        || before.ends_with(['\'', '‘'])
        || before.rfind('“') > before.rfind('”')
}

/// Whether a heading, a comment or a lead-in presents what follows as something not to do.
pub fn introduces_caution(text: &str) -> bool {
    text.len() < 400 && (CAUTION.is_match(text.as_bytes()) || languages::introduces_caution(text))
}
