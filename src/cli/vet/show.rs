//! A scan's results as text.

use crate::{
    base::text::say,
    model::{Digest, Hash},
    scan::Finding,
};

/// Names one finding in one version of a skill, so that accepting it covers nothing else.
pub fn finding_id(finding: &Finding, digest: Digest) -> String {
    let hash = Hash::of(format!("{digest} {} {}", finding.rule, finding.place));
    format!("{}@{hash:.16}", finding.rule)
}

pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) {
    for Finding { rule, severity, place, message, excerpt, origin } in findings {
        say!("  {severity}  {rule}  {place}");
        match origin {
            Some(origin) => say!("        {message} (from {origin})"),
            None => say!("        {message}"),
        }
        if !excerpt.is_empty() {
            say!("        | {excerpt}");
        }
    }
}
