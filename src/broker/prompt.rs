//! The words of a question.

use std::{collections::BTreeMap, time::Duration};

use similar::TextDiff;

use crate::{
    base::text::{abridge, count},
    gate::{Call, Question, Target},
};

/// So that a question fits on one screen; the diff lists everything.
const PATHS_PER_GROUP: usize = 6;

pub fn summary(question: &Question<'_>) -> Vec<String> {
    let skills =
        Vec::from_iter(question.table.skills().map(|(name, level)| format!("{name} ({level})")));
    let who = if skills.is_empty() { "the command".to_owned() } else { skills.join(", ") };
    let mut groups = BTreeMap::new();
    let mut lines = Vec::new();
    for (call, i) in question.open.iter().filter_map(|i| Some((question.calls.get(*i)?, *i))) {
        match question.effects.get(i) {
            // Guarded effects come first, and no number of ordinary ones can crowd them out.
            Some(effect) => groups
                .entry((!call.guard.is_guarded(), call.guard.remark(), effect.op))
                .or_insert_with(Vec::new)
                .push(effect),
            None => lines.push(format!("  {}", describe(call))),
        }
    }
    for ((_, remark, op), effects) in groups {
        lines.push(format!("  {op} {}{remark}", count(effects.len(), "path")));
        let paths = abridge(effects.iter().map(|effect| effect.target()), PATHS_PER_GROUP);
        lines.extend(paths.iter().map(|path| format!("      {path}")));
    }
    let settled = question.calls.len() - question.open.len();
    if settled > 0 {
        lines.push(format!("  along with {} needing no approval", count(settled, "change")));
    }
    [String::new(), format!("skillrein: {who} wants to")].into_iter().chain(lines).collect()
}

fn describe(call: &Call) -> String {
    match &call.target {
        Target::Endpoint(to) if to.is_private() => format!("connect to {to}, a private address"),
        Target::Endpoint(to) => format!("connect to {to}"),
        Target::HostProgram(program) => {
            format!("run {program} OUTSIDE the sandbox, with all your access")
        }
        _ => format!("use {call}"),
    }
}

/// Every effect in question, each with its diff.
pub fn details(question: &Question<'_>) -> impl Iterator<Item = Vec<String>> {
    question.open.iter().filter_map(|i| {
        let effect = question.effects.get(*i)?;
        let diff = question.diff.map(|diff| diff(*i, effect)).unwrap_or_default();
        Some([format!("=== {effect}")].into_iter().chain(diff).collect())
    })
}

/// A unified diff, without line ends.
pub fn diff_lines(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    diff.unified_diff().to_string().lines().map(|line| line.replace('\t', "    ")).collect()
}
