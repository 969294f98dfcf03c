//! A scan's results as text, short enough to be read to the end.

use std::{cmp::Reverse, collections::BTreeMap};

use skillrein_core::{
    base::text::{abridge, say},
    model::{Digest, Hash},
};
use skillrein_scan::{Activity, Finding, Severity, Verb};

use crate::install::needs::Excess;

/// Names one finding in one version of a skill, so that accepting it covers nothing else.
pub fn finding_id(finding: &Finding, digest: Digest) -> String {
    let hash = Hash::of(format!("{digest} {} {}", finding.rule, finding.place));
    format!("{}@{hash:.16}", finding.rule)
}

pub fn activities<'a>(activities: impl IntoIterator<Item = &'a Activity>) {
    let mut all = Vec::from_iter(activities);
    // What lies outside the workspace must not be the part that is cut.
    all.sort_by_key(|activity| {
        (!activity.target.starts_with('~'), !activity.target.starts_with('/'), activity.voice)
    });
    for verb in Verb::ALL {
        let alike = all.iter().filter(|activity| activity.verb == verb);
        let targets = Vec::from_iter(alike.map(|activity| activity.target.clone()));
        if !targets.is_empty() {
            let most = if matches!(verb, Verb::Contacts | Verb::Runs) { 100 } else { 16 };
            say!("  {verb:<8}  {}", abridge(targets.into_iter(), most).join(", "));
        }
    }
}

/// Every `deny` is shown; the rest are cut to a few for each rule.
pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for finding in findings {
        groups.entry((Reverse(finding.severity), finding.rule)).or_default().push(finding);
    }
    for ((Reverse(severity), rule), group) in groups {
        let most = match severity {
            Severity::Deny => group.len(),
            Severity::Warn => 10,
            Severity::Note => 3,
        };
        group.iter().copied().take(most).for_each(finding);
        if group.len() > most {
            let more = group.len() - most;
            say!("  {severity}  {rule}  … and {more} more, which `scan --format json` lists");
        }
    }
}

fn finding(Finding { rule, severity, place, message, excerpt, origin }: &Finding) {
    let origin = origin.as_ref().map(|origin| format!(" (from {origin})")).unwrap_or_default();
    say!("  {severity}  {rule}  {place}: {message}{origin}");
    if !excerpt.is_empty() && *severity > Severity::Note {
        say!("        | {excerpt}");
    }
}

pub fn excesses(excesses: &[Excess]) {
    for Excess { capability, message } in excesses {
        say!("  broader than the evidence: {capability}: {message}");
    }
}
