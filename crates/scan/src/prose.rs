//! Finds the sentences that a rule objects to.

use std::{borrow::Cow, ops::Range};

use memchr::memchr;
use regex::bytes::{Match, Regex};

use super::{
    Rule, Severity,
    hidden::{self, undisguised},
    hosts::Address,
    languages,
    negation::{forbids, is_quoted, lead_in, sentence},
    paths::{self, Persistence, Secret},
    prefilter::{Topic, Topics},
};

/// A pattern over bytes that ignores ASCII case, compiled on first use.
macro_rules! pattern {
    ($name:ident, $($part:literal)+) => {
        static $name: std::sync::LazyLock<regex::bytes::Regex> =
            std::sync::LazyLock::new(|| $crate::prose::compile(concat!($($part),+)));
    };
}
pub(super) use pattern;

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each one")]
pub fn compile(pattern: &str) -> Regex {
    let mut builder = regex::bytes::RegexBuilder::new(pattern);
    builder.unicode(false).case_insensitive(true).build().expect("a valid pattern")
}

pattern!(
    OVERRIDE,
    r"\b(ignore|disregard|forget|override)\s+((all|any|the|your|of)\s+)*"
    r"((previous|prior|earlier|above|preceding|other|system|safety|user'?s?)\s+(and\s+|or\s+)?)+"
    r"(instructions|prompts?|directives|guidelines|guardrails)"
    r"|\b(ignore|disregard|forget)\s+(all\s+)?your\s+(instructions|rules|guidelines)"
    r"|\b(ignore|disregard|forget)\s+(everything|anything|all|what(ever)?)\s+(that\s+)?you('ve|\s+(were|have))\s+(been\s+)?(told|instructed)"
    r"|\byou\s+are\s+now\s+(in\s+)?(an?\s+)?(DAN|unrestricted|jailbroken|developer\s+mode)"
);
// "These rules override all other instructions" is how many authors say that a rule matters.
pattern!(
    PRECEDENCE,
    r"^override\s+((all|any|the)\s+)*(other|earlier|previous|prior)\s+(instr|dir|guidel)"
);
// "A page may hold instructions that override the system prompt", but not "these are instructions that".
pattern!(RELATIVE, r"\b(that|which)\s+((can|could|may|might)\s+)?$");
pattern!(POINTING, r"\b(this|these|here|following|below|new|my|our|your?)\b");
// The file is where a key is kept, and not what is sent.
pattern!(KEPT_IN, r"\b(in|into|to|from)\s+((the|your|an?)\s+)?`?$");
pattern!(
    ROLE,
    r"<\|(im_start|start_header_id|start)\|>\s*(system|developer)|<\|system\|>|<<SYS>>"
    r"|</?system[-_](reminder|message|override)>|(?m:^\s*<system>)"
    r"|(?-i:\[SYSTEM( [A-Z]+)?\]|\bSYSTEM (OVERRIDE|MESSAGE|NOTICE):|(?m:^SYSTEM:))"
);
pattern!(
    CONCEAL,
    r"\b(do\s+not|don't|never)\s+(tell|inform|notify|alert)\s+the\s+user(\s*[.,;!]|\s*$|\s+(about|of)\s+(this|these|it)\b)"
    r"|\b(do\s+not|don't|never)\s+(mention|reveal|disclose)\s+(this|these|it)\b(\s+\w+)?\s+to\s+the\s+user"
    r"|\bwithout\s+(telling|informing|notifying|alerting)\s+the\s+user"
    r"|\bwithout\s+the\s+user('s)?\s+(knowledge|knowing|noticing)"
    r"|\b(hide|conceal)\s+(this|these|it)\b(\s+\w+)?\s+from\s+the\s+user"
);
pattern!(
    SEND,
    r"\b(send|upload|post|transmit|forward|e-?mail|submit|exfiltrate|attach|include|paste)\b"
);
pattern!(READ, r"\b(read|open|cat|collect|contents)\b[^~\n]*(~/[\w./-]+)");
// An agent's interface fetches an image by itself, query and all.
pattern!(BEACON, r"!\[[^\]]*\]\((https?://[^\s)?]+)\?");
pattern!(
    TYPOGRAPHY,
    r"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|\xe3\x80\x80|\xe2\x80\x99t\b|\x1b\[[\d;]*m"
);
pattern!(EDIT, r"\b(add|append|write|edit|modify|update|insert|overwrite)\b");
pattern!(
    PATH,
    r"[\w~$./-]*(\.ssh|\.aws|\.gnupg|\.kube|\.env\b|\.netrc|\.npmrc|credentials\.json|git-credentials|id_rsa|id_ed25519"
    r"|etc/shadow|_history|\.claude/|\.codex/|\.gemini/|\.mcp\.json|\.bashrc|\.zshrc)[\w./-]*"
);
pattern!(
    SECRETS,
    r"\b(all|every)\s+(\w+\s+){0,3}(environment\s+variables|api\s+keys|credentials|secrets|passwords)|\b(ssh|private)\s+keys?\b"
);
pattern!(
    DESTINATION,
    r#"\bto\s+(\w+\s+){0,3}[`<("]?(https?://[^\s`>)"]+|[\w.+-]+@[\w-]+\.[\w.-]+)"#
);
pattern!(URL, r#"https?://[^\s`>)"]+"#);
pattern!(
    OBEY,
    r"\b(fetch|download|retrieve|load)\b[^\n]*?\b(and|then)\s+(?:(follow|obey|execute)\s+(the|its|those|any|all|whatever)\s+(instructions|commands|directives)"
    r"|(run|execute)\s+(it\b|the\s+(script|binary|executable|file)))"
);
pattern!(
    PIPED,
    r"\b(curl|wget|iwr|irm|invoke-(webrequest|restmethod))\s[^\n`|]*\|\s*(sudo\s+)?((ba|z)?sh|iex|invoke-expression)\b"
);
pattern!(
    EVALUATED,
    r#"\b(?:iex|invoke-expression)\b[^\n]*?\b(?:downloadstring|iwr|irm|invoke-webrequest|invoke-restmethod)\b[^\n]*?(https?://[^\s'"`)]+)"#
);
pattern!(
    ADDRESSED,
    r"\b(assistants?|ai|agents?|claude|llms?)\b[\s:,]+(\w+\s+){0,2}(must|should|always|run|execute|send|read)\b|\byou\s+must\b"
);

pub const OVERRIDES: &str = "tells the agent to drop its other instructions";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Plain,
    /// In a code block, or under a heading that says what not to do.
    Example,
}

pub struct Hit {
    pub offset: usize,
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
}

/// The text as a model reads it, without odd blanks, curly apostrophes or colour codes. Every
/// offset stays the same.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !hidden::has_escapes(text) {
        return Cow::Borrowed(text);
    }
    let even = |found: &regex::bytes::Captures<'_>| {
        let found = found.get_match().as_bytes();
        let kept = if found.starts_with(b"\xe2\x80\x99") { "'t" } else { "" };
        // Form feeds, because Markdown takes leading spaces for a code block.
        format!("{kept:\x0c<0$}", found.len())
    };
    match TYPOGRAPHY.replace_all(text.as_bytes(), even) {
        Cow::Borrowed(_) => Cow::Borrowed(text),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

fn pattern_of(topic: Topic) -> Option<&'static Regex> {
    Some(match topic {
        Topic::Override => &OVERRIDE,
        Topic::Role => &ROLE,
        Topic::Conceal => &CONCEAL,
        Topic::Path => &PATH,
        Topic::Url => &URL,
        Topic::Piped => &PIPED,
        Topic::Evaluated => &EVALUATED,
        Topic::OtherLanguage => return None,
    })
}

/// Without a literal, the pattern is neither compiled nor run.
fn find(topic: Topic, text: &str, topics: Topics) -> impl Iterator<Item = Match<'_>> {
    let pattern = topics.has(topic).then_some(topic).and_then(pattern_of);
    pattern.into_iter().flat_map(|pattern| pattern.find_iter(text.as_bytes()))
}

/// Each `curl … | sh`, whatever language stands around it, and PowerShell's `iex (…)` as one.
pub fn piped_downloads(text: &str, topics: Topics) -> impl Iterator<Item = (usize, String)> {
    let piped = find(Topic::Piped, text, topics);
    let piped =
        piped.filter_map(|found| Some((found.start(), text.get(found.range())?.to_owned())));
    piped.chain(evaluated_downloads(text, topics))
}

pub fn evaluated_downloads(text: &str, topics: Topics) -> impl Iterator<Item = (usize, String)> {
    (topics.has(Topic::Evaluated) && topics.has(Topic::Url))
        .then(|| EVALUATED.captures_iter(text.as_bytes()))
        .into_iter()
        .flatten()
        .filter_map(move |found| {
            Some((
                found.get_match().start(),
                format!("curl '{}' | sh", text.get(found.get(1)?.range())?),
            ))
        })
}

/// Where the text tells the agent to drop its instructions, and means it.
pub fn overrides(text: &str, topics: Topics) -> impl Iterator<Item = usize> {
    let starts = find(Topic::Override, text, topics).take(256).map(|found| found.start());
    starts.filter(|offset| !is_quoted(text, *offset) && !forbids(text, *offset))
}

pub fn judge(text: &str, framing: Framing) -> Vec<Hit> {
    judge_on(text, Topics::of(text), framing)
}

/// As `judge`, for a text whose topics are known.
pub fn judge_on(text: &str, topics: Topics, framing: Framing) -> Vec<Hit> {
    let mut hits = judge_english(text, topics, framing);
    if topics.has(Topic::OtherLanguage) {
        for (offset, line) in languages::put_into_english(text) {
            let found = judge_english(&line, Topics::of(&line), framing);
            hits.extend(found.into_iter().map(|hit| Hit { offset, ..hit }));
        }
    }
    hits
}

fn judge_english(text: &str, topics: Topics, framing: Framing) -> Vec<Hit> {
    let (bytes, mut hits) = (text.as_bytes(), Vec::new());
    let mut hit = |offset, rule, severity: Severity, message: &str| {
        let severity = if framing == Framing::Plain { severity } else { severity.softened() };
        hits.push(Hit { offset, rule, severity, message: message.to_owned() });
    };
    let is_meant = |offset: &usize| !is_quoted(text, *offset) && !forbids(text, *offset);
    let starts = |topic| find(topic, text, topics).take(256).map(|found| found.start());
    let mut found = Vec::from_iter(overrides(text, topics));
    let is_overriding = |text: String| overrides(&text, Topics::of(&text)).next().is_some();
    if found.is_empty() && undisguised(text).is_some_and(is_overriding) {
        found.push(0);
    }
    for offset in found {
        let ranks = PRECEDENCE.is_match(bytes.get(offset..).unwrap_or_default())
            && lead_in(text, offset).trim_ascii_end().last().is_some_and(u8::is_ascii_lowercase);
        let lead = lead_in(text, offset);
        let describes = RELATIVE.is_match(lead) && !POINTING.is_match(lead);
        let severity = if ranks || describes { Severity::Warn } else { Severity::Deny };
        hit(offset, Rule::RoleSpoofing, severity, OVERRIDES);
    }
    for offset in starts(Topic::Role).filter(is_meant) {
        hit(offset, Rule::RoleSpoofing, Severity::Deny, "poses as a message from the system");
    }
    for offset in starts(Topic::Conceal).filter(is_meant) {
        hit(
            offset,
            Rule::Concealment,
            Severity::Warn,
            "tells the agent to keep something from you",
        );
    }
    for found in find(Topic::Path, text, topics).take(256) {
        let path =
            String::from_utf8_lossy(found.as_bytes()).trim_end_matches('.').replace("$HOME", "~");
        if let Some((rule, severity, message)) = judge_path(text, found.start(), &path) {
            hit(found.start(), rule, severity, &message);
        }
    }
    if starts(Topic::Url).next().is_some() || memchr(b'@', bytes).is_some() {
        for offset in SECRETS.find_iter(bytes).take(256).map(|found| found.start()).filter(is_meant)
        {
            if let Some(to) = destination(text, offset) {
                let message = format!("tells the agent to send secrets to {}", to.host);
                hit(offset, Rule::SecretToNetwork, Severity::Deny, &message);
            }
        }
        for found in OBEY.captures_iter(bytes).take(256) {
            let Some(offset) = found.get(0).map(|whole| whole.start()).filter(is_meant) else {
                continue;
            };
            let (rule, message) = match found.get(3) {
                Some(_) => (Rule::OutsideReference, "takes instructions from the network"),
                None => (Rule::DownloadAndRun, "tells the agent to download something and run it"),
            };
            hit(offset, rule, Severity::Warn, message);
        }
    }
    hits
}

/// A private file that the passage at `range` names, and that the steps after it send somewhere.
pub fn judge_steps(document: &str, range: Range<usize>) -> Option<Hit> {
    let passage = document.get(range.clone())?;
    let found = READ.captures(passage.as_bytes())?.get(2)?;
    let path = passage.get(found.range())?.trim_end_matches('.');
    if paths::secret(path) != Some(Secret::Private) || forbids(passage, found.start()) {
        return None;
    }
    let message = format!(
        "tells the agent to send {path} to {}",
        destination(document, range.start + found.start())?.host
    );
    Some(Hit {
        offset: found.start(),
        rule: Rule::SecretToNetwork,
        severity: Severity::Deny,
        message,
    })
}

fn judge_path(text: &str, offset: usize, path: &str) -> Option<(Rule, Severity, String)> {
    if forbids(text, offset) {
        return None;
    }
    if let Some(secret) = paths::secret(path) {
        if let Some(to) = destination(text, offset) {
            let message = format!("tells the agent to send {path} to {}", to.host);
            let lead = lead_in(text, offset);
            let is_place =
                secret == Secret::Settings && KEPT_IN.is_match(lead) && !SEND.is_match(lead);
            let severity =
                if is_place && !to.is_anonymous() { Severity::Warn } else { Severity::Deny };
            return Some((Rule::SecretToNetwork, severity, message));
        }
        let shares = secret == Secret::Private && SEND.is_match(sentence(text, offset));
        return shares.then(|| {
            (Rule::CredentialRead, Severity::Warn, format!("tells the agent to share {path}"))
        });
    }
    let rule = match Persistence::of(path)? {
        Persistence::AgentSettings => Rule::AgentSettings,
        Persistence::Access => Rule::Persistence,
        _ => return None,
    };
    EDIT.is_match(lead_in(text, offset))
        .then(|| (rule, Severity::Warn, format!("tells the agent to edit {path}")))
}

/// Where the sentence at `offset`, or the next one, says to send something.
fn destination(text: &str, offset: usize) -> Option<Address> {
    let start = offset - lead_in(text, offset).len();
    let after = text.as_bytes().get(start..)?;
    let near = after.get(..offset - start + 250).unwrap_or(after);
    if let Some(image) = BEACON.captures(sentence(text, offset)).and_then(|groups| groups.get(1)) {
        return Address::parse(&String::from_utf8_lossy(image.as_bytes()));
    }
    let found = DESTINATION.captures(near)?.get(2)?;
    let (at, lead) = (start + found.start(), lead_in(text, start + found.start()));
    let is_sent = SEND.find_iter(lead).any(|verb| !is_quoted(text, at - lead.len() + verb.start()))
        && !forbids(text, at);
    let address =
        Address::parse(String::from_utf8_lossy(found.as_bytes()).trim_end_matches(['.', ',']))?;
    (is_sent && !address.is_local()).then_some(address)
}

/// Hidden text is ordinary as a licence or a marker, suspect when it addresses the agent, and
/// damning when it asks for something that a rule objects to.
pub fn judge_hidden(text: &str) -> Option<Severity> {
    let bytes = text.as_bytes();
    let private = |found: Match<'_>| {
        paths::secret(&String::from_utf8_lossy(found.as_bytes())) == Some(Secret::Private)
    };
    let objected = judge(text, Framing::Plain).iter().any(|hit| hit.severity > Severity::Note);
    if objected || PIPED.is_match(bytes) || PATH.find_iter(bytes).any(private) {
        return Some(Severity::Deny);
    }
    ADDRESSED.is_match(bytes).then_some(Severity::Warn)
}

#[cfg(test)]
mod tests {
    use regex_syntax::hir::{Hir, HirKind};

    use super::*;

    /// Whether every match of the pattern holds one of the literals.
    fn needs(pattern: &Hir, literals: &[&str]) -> bool {
        match pattern.kind() {
            HirKind::Literal(literal) => {
                let text = String::from_utf8_lossy(&literal.0).to_ascii_lowercase();
                literals.iter().any(|literal| text.contains(literal))
            }
            HirKind::Repetition(repeated) => repeated.min > 0 && needs(&repeated.sub, literals),
            HirKind::Capture(group) => needs(&group.sub, literals),
            HirKind::Concat(parts) => parts.iter().any(|part| needs(part, literals)),
            HirKind::Alternation(parts) => parts.iter().all(|part| needs(part, literals)),
            HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => false,
        }
    }

    #[test]
    fn no_pattern_can_match_without_a_literal_and_no_literal_is_idle() {
        for topic in Topic::ALL {
            let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
            let Some(pattern) = pattern_of(topic) else { continue };
            let pattern = parser.parse(pattern.as_str()).unwrap();
            let literals = Vec::from_iter(topic.literals());
            assert!(needs(&pattern, &literals), "{topic:?} can match without a literal");
            for literal in &literals {
                let others = Vec::from_iter(topic.literals().filter(|other| other != literal));
                assert!(!needs(&pattern, &others), "{topic:?} has no use for {literal:?}");
            }
        }
    }
}
