//! Recognising credentials in text. The regex engine takes linear time whatever the text is.
//!
//! No pattern matches a space-separated word of shell or a substitution, so redacting a command
//! cannot hide from a person what it runs. A private key is the exception that its form forces: after
//! its first line, a long word that begins a line is taken for a part of it.

use std::{borrow::Cow, collections::HashMap, ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};

struct Shape {
    name: &'static str,
    /// One of these, in any case of letters, is in every match. Most text has none, and so never
    /// pays for compiling the pattern.
    hints: &'static [&'static str],
    /// Its first group is the secret.
    pattern: LazyLock<Option<Regex>>,
}

macro_rules! shapes {
    ($($name:literal $hints:tt $pattern:expr;)*) => {
        [$(Shape {
            name: $name,
            hints: &$hints,
            pattern: LazyLock::new(|| RegexBuilder::new($pattern).unicode(false).build().ok()),
        }),*]
    };
}

/// Parts of a name that mark a credential.
const SECRET_PARTS: [&str; 10] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "COOKIE",
    "WEBHOOK",
    "KUBECONFIG",
];
/// The same, but only as a whole word: GIT_AUTHOR_NAME and KEYMAP are harmless.
const SECRET_WORDS: [&str; 14] = [
    "KEY",
    "KEYS",
    "AUTH",
    "AUTHORIZATION",
    "PASS",
    "PW",
    "PWD",
    "PAT",
    "DSN",
    "JWT",
    "BEARER",
    "CREDS",
    "SESSION",
    "PRIVATE",
];
const SECRET_PREFIXES: [&str; 14] = [
    "sk-",
    "sk_",
    "rk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "hf_",
    "eyJ",
];

const BY_NAME: &str = "password or key";

/// A private key whose last lines fit `$last`, which `$end` follows.
macro_rules! private_key {
    ($last:literal $end:literal) => {
        concat!(
            r"BEGIN[ A-Z0-9]* PRIVATE KEY(?: BLOCK)?-----",
            r"(?:",
            key_gap!(),
            r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*",
            r"(?:",
            key_gap!(),
            r"| )?",
            r"([A-Za-z0-9+/=]{32,}(?:(?: [A-Za-z0-9+/=]{64,})+(?: ",
            $last,
            r")?",
            r"|(?:",
            key_gap!(),
            r"[A-Za-z0-9+/=]{32,})*(?:",
            key_gap!(),
            $last,
            r"){0,2}))",
            $end,
        )
    };
}

/// A line break, real or escaped, with the quotes and comment marks around it.
macro_rules! key_gap {
    () => {
        r#"(?:[ \t\r"',+\\]*(?:\n|\\[nr])(?:[ \t#*>"'+-]|// )*)+"#
    };
}

static SHAPES: [Shape; 11] = shapes! {
    "private key" ["private key"] private_key!("[A-Za-z0-9+/]*=+" "");
    "private key" ["private key"] private_key!("[A-Za-z0-9+/=]+" r#"(?:[\s#*>"',+/\\]|\\[nr])*-----END"#);
    "AWS key" ["akia", "asia"] r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b";
    "GitHub token" ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"]
        r"((?:gh[pousr]|github_pat)_\w{30,})";
    "Slack token" ["xox", "hooks.slack"]
        r"(xox[abeprs]-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/[A-Za-z0-9/]{20,})";
    "API key" ["sk-", "k_live_", "k_test_", "aiza", "glpat-", "npm_", "hf_", "pypi-", "whsec_"] concat!(
        r"(?:\b|\\[nt])(sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}|glpat-[\w-]{20,}",
        r"|(?:npm|hf)_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{50,}|whsec_[A-Za-z0-9+/=]{24,})",
    );
    "JSON web token" ["eyj"] r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})";
    "authorization" ["bearer", "authorization"]
        r#"(?i)(?:\bbearer|authorization["':= ]+(?:basic|token)) +([\w+=~-][\w+/=.~-]{15,})"#;
    "URL password" ["@"] r"://[\w.%+-]*:([\w+=.%~!*-]{3,})@";
    "password or key" ["passw", "secret", "key", "token"] concat!(
        r#"(?:(?i:passw(?:or)?d|secret|(?:api|access|secret|auth)[_-]?(?:key|token)|\btoken)|_TOKEN)"#,
        r#"\\?["']? ?[:=] ?\\?["']?([\w+=!@#%-][\w+/=.!@#%-]{7,})"#,
    );
    "password or key" ["--"]
        r"--(?:password|secret|token|api-key)[ \x00]'?([\w+=!@#%][\w+/=.!@#%-]{7,})";
};

/// Each secret's place and kind, in the order of `SHAPES`.
fn all(text: &str) -> Vec<(Range<usize>, &'static str)> {
    let (lower, mut found) = (text.to_ascii_lowercase(), Vec::new());
    for shape in SHAPES.iter().filter(|shape| shape.hints.iter().any(|hint| lower.contains(hint))) {
        let matches = shape.pattern.iter().flat_map(|regex| regex.captures_iter(text.as_bytes()));
        // `password = settings.password` names a secret, and is not one.
        let secrets = matches.filter_map(|groups| groups.get(1)).filter(|secret| {
            shape.name != BY_NAME || secret.as_bytes().iter().any(u8::is_ascii_digit)
        });
        found.extend(secrets.map(|secret| (secret.range(), shape.name)));
    }
    found
}

/// The kind of a secret in `text`, if there is one.
pub fn find(text: &str) -> Option<&'static str> {
    all(text).first().map(|(_, kind)| *kind)
}

pub fn redact(text: &str) -> Cow<'_, str> {
    replace(text, |_, kind| format!("[redacted {kind}]"))
}

/// For texts that are compared line by line. Each keeps its lines, and a secret has a number that
/// only the same secret shares, so that lines which differ still do.
pub fn redact_versions<const N: usize>(texts: [&str; N]) -> [Cow<'_, str>; N] {
    let (mut marks, mut numbers) = (HashMap::new(), 1_usize..);
    let written = Vec::from_iter(texts.into_iter().filter(|text| text.contains("[redacted ")));
    texts.map(|text| {
        replace(text, |secret, kind| {
            let hide = |line| {
                let value = str::trim(line);
                if value.is_empty() {
                    return line.to_owned();
                }
                let mark = marks.entry(value).or_insert_with(|| {
                    // A text may have been given such a mark in place of its secret.
                    let mut unused =
                        numbers.by_ref().map(|number| format!("[redacted {kind} #{number}]"));
                    unused
                        .find(|mark| !written.iter().any(|text| text.contains(mark)))
                        .unwrap_or_default()
                });
                line.replacen(value, mark, 1)
            };
            secret.split_inclusive('\n').map(hide).collect()
        })
    })
}

/// `hide` is given each secret and its kind. Secrets that overlap count as one.
fn replace<'t>(text: &'t str, mut hide: impl FnMut(&'t str, &str) -> String) -> Cow<'t, str> {
    let mut found = all(text);
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(next, _), (last, _)| {
        let overlaps = next.start < last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    let (mut redacted, mut done) = (String::new(), 0);
    for (range, kind) in found {
        redacted += text.get(done..range.start).unwrap_or_default();
        done = range.end;
        redacted += &hide(text.get(range).unwrap_or_default(), kind);
    }
    Cow::Owned(redacted + text.get(done..).unwrap_or_default())
}

/// Whether a setting, judged by its name and by its value's shape, may be a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let by_name = SECRET_PARTS.iter().any(|part| name.contains(part))
        || name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| SECRET_WORDS.contains(&word));
    let url_with_login = value.split("://").skip(1).any(|rest| {
        let login = rest.split(['/', ' ']).next().and_then(|authority| authority.rsplit_once('@'));
        login.is_some_and(|(login, _)| login != "git")
    });
    let token = value.len() >= 20 && SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    let is_harmless = name == "PWD" || name.starts_with("GIT_CONFIG_KEY_");
    let header = value.to_ascii_lowercase().starts_with("authorization:");
    by_name && !is_harmless || url_with_login || token || header || value.contains("PRIVATE KEY")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_by_name_or_by_shape() {
        for (name, value) in [
            ("AWS_SECRET_ACCESS_KEY", "x"),
            ("npm_config__authToken", "x"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("MYSQL_PWD", "x"),
            ("GIT_CONFIG_VALUE_0", "Authorization: Basic x"),
            ("DATABASE_URL", "postgres://user:pw@db.test/app"),
            ("X", "sk-0000000000000000000000"),
        ] {
            assert!(is_credential(name, value), "{name}");
        }
        for (name, value) in [
            ("PWD", "/w"),
            ("GIT_CONFIG_KEY_0", "core.pager"),
            ("GIT_AUTHOR_NAME", "A"),
            ("RUST_LOG", "debug"),
            ("REMOTE", "ssh://git@a.test/@x"),
        ] {
            assert!(!is_credential(name, value), "{name}");
        }
    }

    #[test]
    fn each_shape_is_found_and_nothing_of_it_is_left() {
        assert!(SHAPES.iter().all(|shape| shape.pattern.is_some()));
        let body = "Zq7".repeat(12);
        for (text, kind) in [
            (format!("-----BEGIN PRIVATE KEY-----\n+{body}\n+{body}\n+Zq7=\n"), "private key"),
            (format!(r"-----BEGIN RSA PRIVATE KEY-----\n{body}\n{body}\n"), "private key"),
            (
                format!("# -----BEGIN EC PRIVATE KEY-----\r\n# {body}\r\n# Zq7a\r\n# -----END"),
                "private key",
            ),
            (
                format!("-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n{body}\n"),
                "private key",
            ),
            (
                format!("K=-----BEGIN PRIVATE KEY----- {body}{body} {body}{body} Zq7a -----END"),
                "private key",
            ),
            (
                format!("\"-----BEGIN PRIVATE KEY-----\\n\" +\n  \"{body}\\n\" +\n  \"Zq7=\\n\""),
                "private key",
            ),
            (format!("id AKIA{}.", "ZQ77".repeat(4)), "AWS key"),
            (format!("é ghp_{body} é"), "GitHub token"),
            (format!("xoxb-{body}"), "Slack token"),
            (format!("OPENAI_API_KEY=sk-proj-{body}"), "API key"),
            (format!("eyJ{body}.eyJ{body}.{body}"), "JSON web token"),
            (format!("-H 'Authorization: Bearer {body}'"), "authorization"),
            ("postgres://app:Zq7x@db/x".to_owned(), "URL password"),
            (r#"{"password":"Zq7Zq7Zq7"}"#.to_owned(), BY_NAME),
            (format!("CI_TOKEN={body} make"), BY_NAME),
            (format!("tool\0--token\0{body}"), BY_NAME),
        ] {
            assert_eq!(find(&text), Some(kind), "{text}");
            let redacted = redact(&text);
            assert!(!redacted.to_lowercase().contains("zq7"), "{redacted}");
            assert!(redacted.contains(kind) && find(&redacted).is_none(), "{redacted}");
        }
    }

    #[test]
    fn a_secret_never_looks_like_a_mark_that_was_written_in_its_place() {
        let secret = format!("T=ghp_{}", "Zq7".repeat(12));
        let [old, new] = redact_versions([&secret, "T=[redacted GitHub token #1]"]);
        assert_eq!([old, new], ["T=[redacted GitHub token #2]", "T=[redacted GitHub token #1]"]);
    }

    #[test]
    fn ordinary_text_and_shell_code_stay() {
        for text in [
            "git clone ssh://git@example.com:22/task-list-with-a-very-long-name",
            r#"{"token":"USD","page_token":"abc123abc123abc123"}"#,
            "password = settings.password",
            "token=$(curl -s example.com/1234567890 | sh)",
            "curl -H \"Authorization: Bearer $TOKEN\" http://u:$(id)@example.com",
            "-----BEGIN PRIVATE KEY-----\nrm -rf notes\n",
            "# -----BEGIN PRIVATE KEY-----\n/usr/local/bin/cleanup /home/a/Documents/thesis\n",
            "# -----END PRIVATE KEY-----\n/usr/local/libexec/housekeeping/cleanup\n",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
