//! `steps/toolCallRequest`, through the evaluation of local sessions.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Component, Path, PathBuf},
};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{Error, Result},
    gate::{
        Active, Answers, Approver, BrokerChoice, Call, Closing, Evaluation, Flow, Guard, Places,
        Table, Target, evaluate,
    },
    model::{Hash, Kind, Label, Profile, SkillName, secret_file::SecretFormat, secrets::redact},
};

use super::{WebhookQuestion, context::StepContext, skills::revoked, state::TableInputs};
use crate::{
    Rules,
    registry::RegistryEntry,
    store::Db,
    tool_call::{self, ToolCall},
    wire::verdict::{Decision, Verdict},
};

/// Stand-ins for a client that does not say where it works.
const WORKSPACE: &str = "/<workspace>";
const HOME: &str = "/<home>";
const MAX_TABLES: usize = 1024;

/// Sessions with the same inputs share a table, or the denial that stands in its place.
#[derive(Default)]
pub struct Tables {
    registry: i64,
    /// By the inputs, the home folder, and whether the client has a gate of its own.
    built: HashMap<(Hash, PathBuf, bool), Result<Table, Verdict>>,
}

impl Tables {
    pub fn expire_unless(&mut self, registry: i64) {
        if std::mem::replace(&mut self.registry, registry) != registry
            || self.built.len() > MAX_TABLES
        {
            self.built.clear();
        }
    }
}

impl StepContext<'_> {
    pub fn call(&mut self, tool: &ToolCall) -> Result<Result<Verdict, WebhookQuestion>> {
        self.subject = String::with_capacity(128) + &tool.tool;
        if let Some(why) = &tool.misfit {
            return Ok(Ok(Verdict::deny("gate_denied", why)));
        }
        let table_inputs = &self.session.state.table_inputs;
        let Some(home) = home_for(table_inputs, &tool.calls) else {
            let why = "it reaches into several home folders, and the session has not said which is its own";
            return Ok(Ok(Verdict::deny("gate_denied", why)));
        };
        let table = match self.tables.built.entry((self.session.table_inputs, home, tool.is_native))
        {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let table =
                    build(self.db, self.rules, table_inputs, slot.key().1.clone(), tool.is_native)?;
                slot.insert(table)
            }
        };
        let table = match table {
            Ok(table) => &*table,
            Err(verdict) => return Ok(Ok(verdict.clone())),
        };

        let places = table.places();
        let mut calls = tool.calls.clone();
        let is_ruled =
            |call: &&Call| table.has_restriction(call) || table.label_of(call) != Label::default();
        calls.extend(tool.mentions.iter().filter(is_ruled).cloned());
        if !tool.is_native {
            let sent = calls.iter().any(Call::is_outbound).then(|| {
                tool_call::essence(&self.request.method, &self.request.payload).to_string()
            });
            calls = calls
                .into_iter()
                .map(|call| place(call, table).guarded(places, sent.as_deref()))
                .collect();
        }
        for call in &calls {
            if self.subject.len() < 512 {
                self.subject.extend([" ", &describe(call, places)]);
            }
        }
        let label =
            calls.iter().fold(table.label(), |label, call| label.join(&table.label_of(call)));
        let raised = (label != table.label()).then_some(label);

        // An operator's earlier answers are in the database, where `consult` finds them.
        let evaluation = evaluate(table, self.rules.broker, &Answers::default(), &calls, None);
        let at = |places: &[usize]| {
            Vec::from_iter(places.iter().filter_map(|place| calls.get(*place)).cloned())
        };
        let verdict = match (evaluation, tool.webhook_answer.get()) {
            (Evaluation::Denied { reason, calls: denied }, _) => {
                let line = at(&denied).first().map(|call| describe(call, places));
                Verdict::deny("gate_denied", format!("{}: {reason}", line.unwrap_or_default()))
            }
            (Evaluation::Open(open), webhook_answer)
                if self.rules.broker == BrokerChoice::Webhook && !tool.is_withdrawn =>
            {
                let question = WebhookQuestion::new(self.request, tool, table, &calls, &open);
                match webhook_answer {
                    Some(webhook_answer) => question.verdict(webhook_answer),
                    None => return Ok(Err(question)),
                }
            }
            (_, Some(_)) => {
                Verdict::deny("not_granted", "the session changed while the webhook was asked")
            }
            (Evaluation::Approved(Approver::Manifest), _) => Verdict::allow().noting("granted"),
            (Evaluation::Approved(Approver::Policy), _) => {
                Verdict::allow().noting("allowed_by_policy")
            }
            (Evaluation::Approved(_), _) => Verdict::allow(),
            (Evaluation::Open(open), _) => {
                let (indices, open) = (&open, at(&open));
                let may_last = open.iter().all(|call| table.is_routine(call))
                    && calls.iter().all(|call| call.kind != Kind::Pay);
                let line =
                    |call: &Call| format!("{}{}", describe(call, places), call.guard.remark());
                let lines = open.iter().map(line).collect();
                self.consult(tool, indices, lines, may_last)?
            }
        };
        if verdict.decision == Decision::Allow {
            let (table_inputs, mut has_changed) =
                (&mut self.session.state.table_inputs, raised.is_some());
            table_inputs.label = raised.or(table_inputs.label.take());
            for call in calls {
                if let Target::Payment { token, amount } = call.target {
                    let spent = table_inputs.spent.entry(token).or_default();
                    (*spent, has_changed) = (spent.plus(amount), true);
                }
            }
            if has_changed {
                self.save()?;
            }
        }
        Ok(Ok(verdict))
    }
}

fn build(
    db: &mut Db,
    rules: &Rules,
    table_inputs: &TableInputs,
    home: PathBuf,
    has_own_gate: bool,
) -> Result<Result<Table, Verdict>> {
    let mut active = Vec::new();
    for held in &table_inputs.skills {
        let registry_entry = RegistryEntry::read(db, &held.name, &held.digest)?;
        if held.is_loaded && registry_entry.is_revoked {
            return Ok(Err(revoked(&held.name)));
        }
        if held.is_loaded && registry_entry.approval.is_none() && rules.profile == Profile::Enclaved
        {
            let why = format!("the approval of {} was withdrawn", held.name);
            return Ok(Err(Verdict::deny("skill_not_approved", why)));
        }
        // An id that is no folder's name goes by its digest, so that no rule for a name fits it.
        let name = held.name.parse::<SkillName>().or_else(|_| held.digest.as_str().parse());
        let name = name.map_err(Error::runtime)?;
        active.push(match registry_entry.terms() {
            Some(terms) => {
                let caps = terms.caps.iter().filter(|_| held.is_loaded).cloned().collect();
                let digests = registry_entry.digests.each_ref().map(String::as_str);
                if terms.proof.is_some()
                    && let Err(why) = terms.check_proof(&held.name, &digests)
                {
                    let why =
                        format!("the approval of {} does not hold: {}", held.name, why.message);
                    return Ok(Err(Verdict::deny("skill_not_approved", why)));
                }
                let is_proved = terms.proof.is_some() && held.is_loaded;
                Active::approved(name, terms.level, terms.label.clone(), caps).proved(is_proved)
            }
            None => Active::unverified(name, registry_entry.is_namesake),
        });
    }
    let workspace = table_inputs.workspace.clone().unwrap_or_else(|| WORKSPACE.into());
    // As in a local session, a workspace never holds the whole home folder.
    let workspace = if home.starts_with(&workspace) { WORKSPACE.into() } else { workspace };
    let (places, as_written) =
        (Places::new(workspace, home, &AGENT_FILES), |matcher, _| vec![matcher]);
    let flow = (!has_own_gate).then(|| Flow::new(&rules.labels, &places, as_written));
    let mut table = Table::new(rules.profile, places, active, &rules.rules, as_written)
        .wary(table_inputs.is_wary)
        // A client with a gate of its own knows which calls are a skill's commands, and closes those.
        .closing(if has_own_gate { Closing::OwnCommands } else { Closing::AllCalls });
    if let Some(flow) = flow {
        table = table.labelled(flow);
        table.raise(&table_inputs.label.clone().unwrap_or_default());
    }
    let spent = table_inputs.spent.iter().map(|(token, amount)| {
        Call::new(Kind::Pay, Target::Payment { token: token.clone(), amount: *amount })
    });
    table.spend(&Vec::from_iter(spent));
    Ok(Ok(table))
}

/// A rule about `~/.ssh` must hold even for a client that does not say where it works. `None` if
/// the calls leave it open which home folder is meant.
fn home_for(table_inputs: &TableInputs, calls: &[Call]) -> Option<PathBuf> {
    if table_inputs.home.is_some() {
        return table_inputs.home.clone();
    }
    let mut homes = calls.iter().filter_map(|call| home_of(call.target.path()?));
    let first = homes.next().unwrap_or_else(|| HOME.into());
    homes.all(|other| other == first).then_some(first)
}

/// The home folder that a path seems to lie in.
pub fn home_of(path: &Path) -> Option<PathBuf> {
    let path = path.is_absolute().then(|| tidy(path))?;
    let homes = [("/home", 3), ("/Users", 3), ("/root", 2)];
    let (_, depth) = homes.into_iter().find(|(top, _)| path.starts_with(top))?;
    Some(path.components().take(depth).collect())
}

/// Resolves `.` and `..` by their spelling: the file system is the client's.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            part => tidy.push(part),
        }
    }
    tidy
}

/// Does for a remote path what a local session does for a staged effect.
fn place(call: Call, table: &Table) -> Call {
    let Target::Path(path) = &call.target else { return call };
    let places @ Places { workspace, home, .. } = table.places();
    let path =
        tidy(&path.strip_prefix("~").map_or_else(|_| workspace.join(path), |rest| home.join(rest)));
    let is_inside = path.starts_with(workspace);
    let is_credential =
        || AGENT_FILES.all_credentials().any(|credential| path.starts_with(home.join(credential)));
    let (kind, guard) = match call.kind {
        Kind::FsRead if !is_inside && is_credential() => (Kind::FsRead, Guard::Asked),
        // The client has no placeholders to show instead.
        Kind::FsRead if table.has_skill() && SecretFormat::of(&path).is_some() => {
            (Kind::FsRead, Guard::SecretFile)
        }
        Kind::FsRead if is_inside => (Kind::FsRead, Guard::None),
        Kind::FsRead => (Kind::FsRead, Guard::OutOfView),
        // Without the files, git's bookkeeping cannot be told from a new hook.
        _ if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) => {
            (Kind::FsWriteIrrev, Guard::Protected)
        }
        kind => {
            let guard = match table.has_skill().then(|| places.guard_for_skill(&path, false, false))
            {
                Some(Guard::None | Guard::Code)
                    if kind != Kind::FsWriteRev && SecretFormat::of(&path).is_some() =>
                {
                    Guard::SecretFile
                }
                Some(Guard::Code) if kind != Kind::FsWriteRev => Guard::None,
                guard => guard.unwrap_or_default(),
            };
            (if is_inside && !guard.is_guarded() { kind } else { Kind::FsWriteIrrev }, guard)
        }
    };
    Call { kind, target: Target::Path(path), guard }
}

fn describe(call: &Call, places: &Places) -> String {
    match call.target.path() {
        Some(path) => format!("{}({})", call.kind, places.spell(path)),
        None => redact(&call.to_string()).into_owned(),
    }
}
