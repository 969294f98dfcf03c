//! Collects findings as the passes make them, within a fixed amount of memory.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{
    Finding, Place, Report, Rule, Severity,
    bundle::{Bundle, Spot},
};
use crate::base::Result;

/// Counted for each rule and severity, so that a flood of one finding cannot crowd out another.
const MAX_ALIKE: usize = 200;

struct Draft {
    severity: Severity,
    message: String,
    origin: Option<Spot>,
}

#[derive(Default)]
pub struct Notes {
    drafts: BTreeMap<(Spot, Rule), Draft>,
    counts: HashMap<(Rule, Severity), usize>,
}

impl Notes {
    pub fn add(&mut self, rule: Rule, severity: Severity, spot: Spot, message: impl AsRef<str>) {
        self.add_flow(rule, severity, None, spot, message);
    }

    /// A line keeps one finding for each rule: the gravest.
    pub fn add_flow(
        &mut self,
        rule: Rule,
        severity: Severity,
        origin: Option<Spot>,
        spot: Spot,
        message: impl AsRef<str>,
    ) {
        if self.drafts.get(&(spot, rule)).is_some_and(|known| known.severity >= severity) {
            return;
        }
        let count = self.counts.entry((rule, severity)).or_default();
        *count += 1;
        let mut message = shorten(message.as_ref(), 400);
        match *count {
            ..MAX_ALIKE => {}
            MAX_ALIKE => message.push_str(" (any more like this are not listed)"),
            _ => return,
        }
        let origin = origin.filter(|origin| *origin != spot);
        self.drafts.insert((spot, rule), Draft { severity, message, origin });
    }

    pub fn finish(self, bundle: &Bundle<'_>) -> Result<Report> {
        let place = |spot: Spot| Place {
            file: bundle.path(spot.file).to_string_lossy().into_owned(),
            line: spot.line,
        };
        let (mut findings, mut open) = (Vec::new(), (None, String::new()));
        for ((spot, rule), Draft { severity, message, origin }) in self.drafts {
            let mut excerpt = String::new();
            if !matches!(rule, Rule::Opaque | Rule::LinkEscape) {
                if open.0 != Some(spot.file) {
                    open = (Some(spot.file), bundle.text(spot.file)?);
                }
                let line = open.1.lines().nth(spot.line.saturating_sub(1));
                excerpt = shorten(line.unwrap_or_default(), 160);
            }
            let (place, origin) = (place(spot), origin.map(place));
            findings.push(Finding { rule, severity, place, message, excerpt, origin });
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Ok(Report { findings })
    }
}

/// One line of at most `most` characters. Padding is squeezed so that it cannot push text out.
pub fn shorten(text: &str, most: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| [" ", word]).flat_map(str::chars);
    let mut short: String = chars.by_ref().skip(1).take(most).collect();
    if chars.next().is_some() {
        short.push('…');
    }
    short
}
