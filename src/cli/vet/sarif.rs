//! Findings as a SARIF 2.1.0 log.

use std::{env, os::unix::ffi::OsStrExt, path::Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use skillrein_scan::{Finding, Place, Rule, Severity};

use super::scan::Scanned;

pub fn log(skills: &[Scanned]) -> Value {
    let rule = |rule: &Rule| json!({"id": rule, "shortDescription": message(rule.summary())});
    let here = env::current_dir().unwrap_or_default();
    let results = skills.iter().flat_map(|skill| {
        // Code-scanning services match results to files by paths relative to the checkout.
        let root = skill.folder.strip_prefix(&here).unwrap_or(&skill.folder);
        skill.findings.iter().map(move |finding| result(&skill.name, root, finding))
    });
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "skillrein",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(Rule::ALL.iter().map(rule)),
            }},
            "results": Vec::from_iter(results),
        }],
    })
}

fn result(skill: &str, root: &Path, finding: &Finding) -> Value {
    let location = |place: &Place| {
        let uri = uri(&root.join(&place.file));
        json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": place.line}}})
    };
    json!({
        "ruleId": finding.rule,
        "ruleIndex": Rule::ALL.iter().position(|rule| *rule == finding.rule),
        "level": match finding.severity {
            Severity::Deny => "error",
            Severity::Warn => "warning",
            Severity::Note => "note",
        },
        "message": message(&finding.message),
        "locations": [location(&finding.place)],
        "relatedLocations": Vec::from_iter(finding.origin.iter().map(location)),
        "properties": {"skill": skill, "excerpt": finding.excerpt},
    })
}

/// SARIF reads `[text](target)` as a link and `{0}` as a placeholder, and a skill chose some of this text.
fn message(text: &str) -> Value {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn uri(path: &Path) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_bytes(), RESERVED))
}
