//! The gate's question, in the form in which it is shown and stored.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{
        format::{Format, Stored},
        text::{abridge, count},
    },
    gate::{Call, Guard, Question, Table, Target, dependency_folder},
    model::{
        Effect, Kind, Level, RawPath,
        credential::{GIT_GRANT, SECRET_GRANT},
        secrets::redact,
    },
};

use super::{Choice, Reply};
use crate::diff::mark_spaces;

/// So that a question fits on one screen; the diff lists everything.
const PATHS_PER_GROUP: usize = 6;
const PROGRAMS_SHOWN: usize = 12;
const COMMAND_SHOWN: usize = 300;
/// Diffs are made before anyone asks for them, so they get this much time and text.
const DIFF_TIME: Duration = Duration::from_secs(1);
const DIFF_BYTES: usize = 8 << 20;

/// Who asks for what, and why, leaving out the files. The inbox, the console and the Guardian all
/// hold a question as this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    /// The active skills.
    pub skills: Vec<(String, Level)>,
    /// The harness's tool, whose arguments `command` then holds.
    pub tool: Option<String>,
    pub command: Option<String>,
    /// Why, in the agent's own words.
    pub reason: Option<String>,
    /// What is in question besides files, in words.
    pub calls: Vec<String>,
}

impl Prompt {
    fn of(question: &Question<'_>) -> Self {
        let (skills, cause) = (question.table.skills(), question.cause);
        let calls = question.open.iter().filter(|index| question.effects.get(**index).is_none());
        Self {
            skills: skills.map(|(name, level)| (name.to_string(), level)).collect(),
            tool: cause.tool.clone(),
            command: cause.command.clone(),
            reason: cause.reason.clone(),
            calls: calls
                .filter_map(|index| question.calls.get(*index))
                .map(|call| describe(call, question.table))
                .collect(),
        }
    }
}

/// A session's question, with all that is needed to answer it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingQuestion {
    format: Format<Self>,
    /// Short enough to type, and never used again.
    pub id: String,
    pub session: String,
    pub workspace: RawPath,
    #[serde(default)]
    pub asked: Timestamp,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub prompt: Prompt,
    pub summary: Vec<String>,
    pub changes: Vec<Change>,
    /// The rest of the transaction, which needs no approval.
    #[serde(default)]
    pub settled: Vec<Effect>,
    /// The ways to say yes.
    pub choices: Vec<Choice>,
    /// The way to say no for the rest of the session, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Choice>,
}

impl Stored for PendingQuestion {
    const NAME: &str = "question";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub effect: Effect,
    pub guarded: bool,
    /// Why it is guarded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub guard: String,
    /// Absent once the diffs before it have used up their room; `Inbox::diff` then asks for it.
    pub diff: Option<Vec<String>>,
}

impl Change {
    pub fn new(effect: Effect, guard: Guard, diff: Option<Vec<String>>) -> Self {
        let why = guard.remark().trim_matches([' ', '[', ']']).to_owned();
        Self { effect, guarded: guard.is_guarded(), guard: why, diff }
    }
}

impl PendingQuestion {
    pub(super) fn new(
        question: &Question<'_>,
        id: String,
        session: String,
        timeout: Duration,
        choices: Vec<Choice>,
    ) -> Self {
        let (prompt, [open, settled]) = (Prompt::of(question), effect_order(question));
        let effects = as_shown(question.effects);
        let changes = changes(question, &effects, &open);
        let asked = Timestamp::now();
        Self {
            format: Format::CURRENT,
            id,
            session,
            workspace: question.table.places().workspace.clone().into(),
            asked,
            expires: asked.checked_add(timeout).unwrap_or(Timestamp::MAX),
            summary: summary(question, &effects, &prompt),
            prompt,
            changes,
            settled: settled
                .iter()
                .filter_map(|at| effects.get(*at))
                .map(|it| Effect::clone(it))
                .collect(),
            choices,
            refusal: None,
        }
    }

    /// The question and its choices.
    pub fn lines(&self) -> Vec<String> {
        let diff = if self.changes.is_empty() { "" } else { "   [d] show the diff" };
        [self.summary.clone(), vec![String::new()], self.choice_lines(diff)].concat()
    }

    /// `more` goes on the line of the plain yes and no.
    pub(super) fn choice_lines(&self, more: &str) -> Vec<String> {
        let line = |choice: &Choice| format!("  [{}] {choice}", choice.key);
        let mut lines = vec![format!("  [y] allow   [n] refuse{more}")];
        lines.extend(self.choices.iter().skip(1).chain(&self.refusal).map(line));
        lines
    }

    pub fn diff(&self) -> Vec<String> {
        let lines = |Change { effect, diff, .. }: &Change| {
            let omitted = || {
                vec![
                    "the diffs before this one left no room for it: `skillrein ui` shows it"
                        .to_owned(),
                ]
            };
            let lines = diff.clone().unwrap_or_else(omitted).into_iter();
            [format!("=== {effect}")].into_iter().chain(lines.map(|line| mark_spaces(&line)))
        };
        let settled = self.settled.iter().map(|effect| format!("=== needs no approval: {effect}"));
        self.changes.iter().flat_map(lines).chain(settled).collect()
    }

    pub fn has_expired(&self) -> bool {
        self.expires <= Timestamp::now()
    }

    pub fn seconds_left(&self) -> u64 {
        self.expires.duration_since(Timestamp::now()).as_secs_f64().ceil() as u64
    }

    pub fn choice(&self, key: &str) -> Option<&Choice> {
        self.choices.iter().find(|choice| choice.key == key)
    }

    /// What a typed line means: a refusal, unless it is one of the choices.
    pub(super) fn reply_to(&self, line: &str) -> Reply {
        let choice = self.choice(if line == "yes" { "y" } else { line });
        let is_lasting = self.refusal.as_ref().is_some_and(|refusal| refusal.key == line);
        Reply { choice: choice.map(|choice| choice.key.clone()), is_lasting, ..Reply::default() }
    }
}

/// A rename's `after` becomes what arrives at its other end, so that a change of mode is named.
pub fn as_shown(effects: &[Effect]) -> Vec<Cow<'_, Effect>> {
    let mut shown = Vec::from_iter(effects.iter().map(Cow::Borrowed));
    let renames = effects.iter().enumerate().filter_map(|(at, it)| Some((it.to.as_ref()?, at)));
    let renames = HashMap::<_, _>::from_iter(renames);
    for arrival in effects {
        if let Some(rename) = renames.get(&arrival.path).and_then(|at| shown.get_mut(*at)) {
            rename.to_mut().after.clone_from(&arrival.after);
        }
    }
    shown
}

fn summary(question: &Question<'_>, effects: &[Cow<'_, Effect>], prompt: &Prompt) -> Vec<String> {
    let skills = prompt.skills.iter().map(|(name, level)| format!("{name} ({level})"));
    let who = match &prompt.tool {
        _ if !prompt.skills.is_empty() => Vec::from_iter(skills).join(", "),
        Some(_) => "the agent".to_owned(),
        None => "the command".to_owned(),
    };
    let mut lines = vec![String::new(), format!("skillrein: {who} wants to")];
    lines.extend(prompt.calls.iter().map(|call| format!("  {call}")));

    let open = Vec::from_iter(
        question.open.iter().filter_map(|at| question.calls.get(*at).zip(effects.get(*at))),
    );
    let installed =
        BTreeSet::from_iter(open.iter().filter_map(|(call, effect)| installed_into(call, effect)));
    let (mut groups, mut installs) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (call, effect) in open {
        let is_part = matches!(call.guard, Guard::None | Guard::Code | Guard::Install);
        match installed.iter().find(|folder| is_part && effect.path.starts_with(folder)) {
            Some(folder) => installs.entry(folder).or_default().push((call, effect)),
            None => {
                // Guarded effects come first, and no number of ordinary ones can crowd them out.
                for part in effect.parts() {
                    let group = (!call.guard.is_guarded(), call.guard.remark(), part.op);
                    groups.entry(group).or_default().push(part);
                }
            }
        }
    }
    for (folder, changes) in installs {
        let programs = changes.iter().filter(|(call, _)| call.guard == Guard::Install);
        let names = BTreeSet::from_iter(programs.filter_map(|(_, effect)| effect.path.file_name()));
        let names =
            abridge(names.into_iter().map(|name| name.display().to_string()), PROGRAMS_SHOWN)
                .join(", ");
        let with = if names.is_empty() {
            names
        } else {
            format!(", of which these can run outside the sandbox: {names}")
        };
        lines.push(format!(
            "  install into {}/: {}{with}",
            folder.display(),
            count(changes.len(), "path")
        ));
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
    if let Some(command) = &prompt.command {
        // On the host, or for a tool, the call's own words are all that the person has to go by.
        let has_target = |call: &Call| call.target.path().is_some() || call.kind == Kind::NetEgress;
        let what = prompt.tool.as_deref().unwrap_or("command");
        if question.calls.iter().any(has_target) && command.chars().count() > COMMAND_SHOWN {
            lines.push(format!("  {what}: {command:.COMMAND_SHOWN$}…"));
        } else {
            lines.push(format!("  {what}: {command}"));
        }
    }
    lines.extend(prompt.reason.iter().map(|reason| format!("  the agent says: {reason:.200}")));
    lines
}

/// The dependency folder that this effect adds to.
fn installed_into(call: &Call, effect: &Effect) -> Option<PathBuf> {
    let is_package =
        effect.path.iter().any(|name| name == "node_modules" || name == "site-packages");
    let adds = effect.after.is_some()
        && effect.to.is_none()
        && (is_package || call.guard == Guard::Install);
    adds.then(|| dependency_folder(&effect.path))
        .flatten()
        .filter(|folder| folder.file_name().is_some())
}

fn describe(call: &Call, table: &Table) -> String {
    let words = match &call.target {
        Target::Endpoint(to) if to.is_private() => format!("connect to {to}, a private address"),
        Target::Endpoint(to) => format!("connect to {to}"),
        // A yes then holds for the host.
        Target::Request(request) if !table.narrows(request.endpoint()) => {
            format!("connect to {}, starting with {request}", request.endpoint())
        }
        Target::Request(request) => format!("send {request}"),
        Target::Name(name)
            if call.guard == Guard::Credential
                && let Some(secret) = name.strip_prefix(SECRET_GRANT) =>
        {
            format!(
                "use your {secret}, which goes only to its own hosts and is not shown to the command"
            )
        }
        Target::Name(name)
            if call.guard == Guard::Credential
                && let Some(repository) = name.strip_prefix(GIT_GRANT) =>
        {
            format!("use your git login for {repository}, which is not shown to the command")
        }
        Target::HostProgram(program) if program == "docker" => {
            "run docker OUTSIDE the sandbox, with all your access. A container can read and change \
             any file on this machine, often as root, reach any host, and outlast the session"
                .to_owned()
        }
        Target::HostProgram(program) => {
            format!("run {program} OUTSIDE the sandbox, with all your access")
        }
        Target::Path(path) if call.kind == Kind::FsRead && path.is_dir() => {
            format!("read {} and all that is in it", path.display())
        }
        Target::Path(path) if call.kind == Kind::FsRead => format!("read {}", path.display()),
        Target::Path(path) if call.kind == Kind::FsWriteIrrev => {
            format!("read, change or delete {}", path.display())
        }
        _ if *call == Call::load_skills_by_name() => {
            "load skills by name alone. The harness does not say which file it loads, so an \
             unvetted skill of the same name could load in a vetted one's place"
                .to_owned()
        }
        Target::Name(channel) if call.kind == Kind::Publish => format!("publish to {channel}"),
        _ => format!("use {call}"),
    };
    format!("{}{}", redact(&words), call.guard.remark())
}

/// The indices of the effects in question, the guarded ones first; and those of the rest.
fn effect_order(question: &Question<'_>) -> [Vec<usize>; 2] {
    let asked = HashSet::<&usize>::from_iter(question.open);
    let (mut open, settled): (Vec<_>, _) =
        (0..question.effects.len()).partition(|index| asked.contains(index));
    open.sort_by_key(|at| !question.calls.get(*at).is_some_and(|call| call.guard.is_guarded()));
    [open, settled]
}

fn diff_of(question: &Question<'_>, index: usize) -> Vec<String> {
    let effect = question.effects.get(index);
    question.diff.zip(effect).map(|(diff, effect)| diff(index, effect)).unwrap_or_default()
}

/// `place` counts through a pending question's changes, and then its settled effects.
pub(super) fn diff_at(question: &Question<'_>, place: usize) -> Vec<String> {
    let order = effect_order(question).concat();
    order.get(place).map(|index| diff_of(question, *index)).unwrap_or_default()
}

fn changes(question: &Question<'_>, effects: &[Cow<'_, Effect>], open: &[usize]) -> Vec<Change> {
    let (start, mut bytes) = (Instant::now(), 0);
    let change = |&index: &usize| {
        let (effect, guard) = (effects.get(index)?, question.calls.get(index)?.guard);
        let has_room = start.elapsed() < DIFF_TIME && bytes < DIFF_BYTES;
        let diff = has_room.then(|| diff_of(question, index));
        bytes += diff.iter().flatten().map(String::len).sum::<usize>();
        Some(Change::new(Effect::clone(effect), guard, diff))
    };
    open.iter().filter_map(change).collect()
}
