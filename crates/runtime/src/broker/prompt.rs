//! The words of a question.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use similar::TextDiff;
use skillrein_core::{
    base::text::{abridge, count},
    gate::{Call, Question, Target},
    model::{Effect, Kind, secrets::redact},
};

use super::{Card, Change, Reply};

/// So that a question fits on one screen; the diff lists everything.
const PATHS_PER_GROUP: usize = 6;
const COMMAND_SHOWN: usize = 300;
/// Diffs are made before anyone asks for them, so they get this much time and text.
const DIFF_TIME: Duration = Duration::from_secs(1);
const DIFF_BYTES: usize = 8 << 20;

pub fn summary(question: &Question<'_>) -> Vec<String> {
    let skills =
        Vec::from_iter(question.table.skills().map(|(name, level)| format!("{name} ({level})")));
    let nobody = if question.cause.tool.is_some() { "the agent" } else { "the command" };
    let who = if skills.is_empty() { nobody.to_owned() } else { skills.join(", ") };
    let mut groups = BTreeMap::new();
    let mut lines = Vec::new();
    for (call, i) in question.open.iter().filter_map(|i| Some((question.calls.get(*i)?, *i))) {
        match question.effects.get(i) {
            // Guarded effects come first, and no number of ordinary ones can crowd them out.
            Some(effect) => groups
                .entry((!call.guard.is_guarded(), call.guard.remark(), effect.op))
                .or_insert_with(Vec::new)
                .push(effect),
            None => lines.push(format!("  {}{}", redact(&describe(call)), call.guard.remark())),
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
    // On the host, or for a tool, the call's own words are all that the person has to go by.
    let is_opaque = question.calls.iter().all(|call| call.target.path().is_none())
        && !question.calls.iter().any(|call| call.kind == Kind::NetEgress);
    let shown = |text: &String| match text.char_indices().nth(COMMAND_SHOWN) {
        Some((at, _)) if !is_opaque => format!("{}…", text.get(..at).unwrap_or_default()),
        _ => text.clone(),
    };
    let cause = question.cause;
    let what = cause.tool.as_deref().unwrap_or("command");
    lines.extend(cause.command.iter().map(|it| format!("  {what}: {}", shown(it))));
    lines.extend(cause.reason.iter().map(|it| format!("  the agent says: {it:.200}")));
    [String::new(), format!("skillrein: {who} wants to")].into_iter().chain(lines).collect()
}

fn describe(call: &Call) -> String {
    match &call.target {
        Target::Endpoint(to) if to.is_private() => format!("connect to {to}, a private address"),
        Target::Endpoint(to) => format!("connect to {to}"),
        Target::HostProgram(program) => {
            format!("run {program} OUTSIDE the sandbox, with all your access")
        }
        Target::Path(path) if call.kind == Kind::FsRead => format!("read {}", path.display()),
        _ => format!("use {call}"),
    }
}

/// The calls in question that change no file.
pub fn calls(question: &Question<'_>) -> Vec<String> {
    let open = question.open.iter().filter(|i| question.effects.get(**i).is_none());
    let words = |call: &Call| format!("{}{}", redact(&describe(call)), call.guard.remark());
    open.filter_map(|i| question.calls.get(*i)).map(words).collect()
}

/// Each effect's index, in the card's order: guarded, then the others in question, then the rest.
fn order(question: &Question<'_>) -> [Vec<usize>; 2] {
    let is_guarded = |i: usize| question.calls.get(i).is_some_and(|it| it.guard.is_guarded());
    let asked = HashSet::<&usize>::from_iter(question.open);
    let (mut open, settled): (Vec<_>, _) =
        (0..question.effects.len()).partition(|i| asked.contains(i));
    open.sort_by_key(|i| !is_guarded(*i));
    [open, settled]
}

fn diff_of(question: &Question<'_>, i: usize) -> Vec<String> {
    question.diff.zip(question.effects.get(i)).map(|(diff, it)| diff(i, it)).unwrap_or_default()
}

/// By its place on the card.
pub fn diff_at(question: &Question<'_>, place: usize) -> Vec<String> {
    order(question).concat().get(place).map(|i| diff_of(question, *i)).unwrap_or_default()
}

/// Every effect in question. Guarded ones are first in line for a diff.
pub fn changes(question: &Question<'_>) -> Vec<Change> {
    let ([open, _], start, mut bytes) = (order(question), Instant::now(), 0);
    let change = |i: usize| {
        let (effect, guard) = (question.effects.get(i)?.clone(), question.calls.get(i)?.guard);
        let diff =
            (start.elapsed() < DIFF_TIME && bytes < DIFF_BYTES).then(|| diff_of(question, i));
        bytes += diff.iter().flatten().map(String::len).sum::<usize>();
        let why = guard.remark().trim_matches([' ', '[', ']']).to_owned();
        Some(Change { effect, guarded: guard.is_guarded(), guard: why, diff })
    };
    open.into_iter().filter_map(change).collect()
}

pub fn settled(question: &Question<'_>) -> Vec<Effect> {
    let [_, settled] = order(question);
    settled.into_iter().filter_map(|i| question.effects.get(i)).cloned().collect()
}

impl Card {
    /// The question and its choices.
    pub fn lines(&self) -> Vec<String> {
        let diff = if self.changes.is_empty() { "" } else { "   [d] show the diff" };
        let wider = self.choices.iter().skip(1).map(|it| format!("  [{}] {}", it.key, it.label));
        let plain = [String::new(), format!("  [y] allow   [n] refuse{diff}")];
        self.summary.iter().cloned().chain(plain).chain(wider).collect()
    }

    pub fn diff(&self) -> Vec<String> {
        let lines = |Change { effect, diff, .. }: &Change| {
            let omitted = || vec!["the diffs before this one left no room for it".to_owned()];
            [format!("=== {effect}")].into_iter().chain(diff.clone().unwrap_or_else(omitted))
        };
        self.changes.iter().flat_map(lines).collect()
    }

    /// Seconds until it is refused.
    pub fn left(&self) -> u64 {
        self.expires.duration_since(Timestamp::now()).as_secs_f64().ceil() as u64
    }

    /// What a typed line means: a refusal, unless it is one of the choices.
    pub(super) fn reply_to(&self, line: &str) -> Reply {
        let key = if line == "yes" { "y" } else { line };
        let choice = self.choices.iter().find(|it| it.key == key).map(|it| it.key.clone());
        Reply { choice, reason: None }
    }
}

/// A unified diff, without line ends.
pub fn diff_lines(old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    diff.unified_diff().to_string().lines().map(|line| line.replace('\t', "    ")).collect()
}
