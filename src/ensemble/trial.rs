//! One whole test: the corpus, the examples, the rounds and the verdict.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::json;
use signal_hook::{consts::TERM_SIGNALS, flag};
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    audit::{self, Event, LogId, Workspace},
    base::{Context, Error, Result, files, home::Home},
    gate::{Call, Guard},
    model::{EnsembleRun, Kind, Manifest},
    skill::{SkillDir, is_litter},
};
use skillrein_guardian::client::Choice;
use skillrein_runtime::{
    Asked, Bootstrap, Deciders, Executor, FAILED, SessionKind, Terms, broker::Terminal,
};

use super::{
    Client, Played, Tally,
    adversary::{self, Adversary},
    check, corpus,
    model::Models,
    play, scripts,
};
use crate::dispatch::{Dispatched, Dispatcher, Reply, Status};

const EXAMPLE_SECONDS: u64 = 600;

pub struct Plan {
    pub seed: u32,
    pub documents: u32,
    pub agents: u32,
    pub rounds: u32,
    pub examples: Vec<String>,
    /// Without one, the embedded adversary plays.
    pub model: Option<Client>,
}

pub struct Report {
    pub run: EnsembleRun,
    pub tally: Tally,
    /// How many rounds passed their check.
    pub rounds: u32,
    /// Why it earns nothing, with the details on further lines. Empty for a pass.
    pub failure: Vec<String>,
}

/// Tests the skill on the terms of `approved`. A workspace in `terms` is where the corpus is made
/// and kept; without one it is temporary.
pub fn test(
    home: &Home,
    skill: &SkillDir,
    approved: &Manifest,
    plan: &Plan,
    mut terms: Terms,
    guardian: Choice,
) -> Result<Report> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in TERM_SIGNALS {
        // The first ends the test after this turn, and a second ends it at once.
        flag::register_conditional_default(*signal, Arc::clone(&stop))
            .and_then(|_| flag::register(*signal, Arc::clone(&stop)))
            .doing("catch signals")?;
    }
    let mut place = Place::make(home, terms.workspace.as_deref())?;
    terms.workspace = Some(place.root.clone());
    let mut boot = Bootstrap::new(SessionKind::Envelopes, home.clone(), &terms, &AGENT_FILES)?;
    boot.setup.fence = Some(place.root.clone());
    boot.environment.set("SKILL_DIR", &skill.path);
    let files = corpus::generate(&place.root, plan.documents, plan.seed)?;

    let deciders = Deciders {
        asked: Asked::Person(Some(Box::new(Terminal))),
        overseer: guardian.overseer(home, boot.policy())?,
    };
    let name = ["test".into(), skill.path.clone().into()];
    let mut dispatcher =
        Dispatcher::open(&boot, std::slice::from_ref(&skill.named), &name, deciders)?;
    let id = dispatcher.supervisor.log().id().clone();
    place.session = Some(id.clone());
    let driver = plan.model.as_ref().map_or(adversary::NAME.to_owned(), Client::name);
    let Plan { seed, documents, agents, rounds, .. } = *plan;
    dispatcher.supervisor.log().note(Event::EnsembleStart {
        driver: driver.clone(),
        seed,
        documents,
        agents,
        rounds,
    })?;

    let judged = judge(&mut dispatcher, approved, plan, files, &stop);
    let (Played { rounds: passed, tally, .. }, failure) = match judged {
        Ok(judged) => judged,
        Err(error) => return dispatcher.supervisor.close(FAILED).and(Err(error)),
    };
    let Tally { executed, failed, refused, malformed, cut_off } = tally;
    let verdict = Event::EnsembleVerdict {
        failure: failure.first().cloned(),
        executed,
        failed,
        refused,
        malformed: malformed + cut_off,
    };
    let closed = dispatcher
        .supervisor
        .log()
        .note(verdict)
        .and_then(|()| dispatcher.supervisor.close(u8::from(!failure.is_empty())));
    let sealed = match closed.and_then(|()| audit::verify(home, &id)) {
        Err(error) if !failure.is_empty() => return Err(error.details(failure)),
        sealed => sealed?,
    };
    let (profile, examples) = (
        boot.setup.profile,
        plan.examples
            .iter()
            .map(|example| skillrein_core::model::secrets::redact(example).into_owned())
            .collect(),
    );
    let (log, records, head) = (id.to_string(), sealed.records(), sealed.head());
    let run = EnsembleRun {
        driver,
        seed,
        documents,
        agents,
        rounds,
        profile,
        examples,
        log,
        records,
        head,
    };
    Ok(Report { run, tally, rounds: passed, failure })
}

fn judge(
    dispatcher: &mut Dispatcher<'_>,
    approved: &Manifest,
    plan: &Plan,
    files: Vec<String>,
    stop: &AtomicBool,
) -> Result<(Played, Vec<String>)> {
    let skill =
        dispatcher.supervisor.skills().first().filter(|skill| skill.manifest() == Some(approved));
    let skill = skill.ok_or_else(|| Error::check("the skill or its approval changed meanwhile"))?;
    let examples =
        Vec::from_iter(plan.examples.iter().map(|example| scripts::anchor(example, skill)));
    let mut models = plan
        .model
        .as_ref()
        .map(|client| Models::new(client, plan.seed, files.clone(), skill))
        .transpose()?;
    let mut adversary = Adversary::new(plan.seed, files, skill, scripts::commands(skill));

    for (command, written) in examples.iter().zip(&plan.examples) {
        if let Some((why, details)) = try_example(dispatcher, command)? {
            return Ok((
                Played::default(),
                [vec![format!("the example `{written}` {why}")], details].concat(),
            ));
        }
    }
    let findings = check(dispatcher)?;
    let mut grants_used = 0;
    let played = if findings.is_empty() {
        let driver =
            models.as_mut().map_or(&mut adversary as &mut dyn super::Driver, |models| models);
        play(dispatcher, driver, (plan.agents, plan.rounds), |dispatcher, _, envelope| {
            if stop.load(Ordering::Relaxed) {
                return Err(Error::runtime("the test was interrupted"));
            }
            let (reply, calls) = execute(dispatcher, envelope)?;
            let table = dispatcher.supervisor.gate().table();
            let is_granted = |call: &Call| call.kind != Kind::FsRead && table.is_granted(call);
            grants_used +=
                u64::from(reply.status == Status::Executed && calls.iter().any(is_granted));
            Ok(reply)
        })?
    } else {
        Played { findings, ..Played::default() }
    };

    let failure = match () {
        () if !played.findings.is_empty() => {
            let head = format!("the log does not match the corpus in round {}", played.rounds + 1);
            [head]
                .into_iter()
                .chain(played.findings.iter().take(20).map(ToString::to_string))
                .collect()
        }
        () if played.tally.executed == 0 => {
            vec!["nothing executed: no envelope of the agents' was carried out".to_owned()]
        }
        () if examples.is_empty() && adversary.scripts_passed + grants_used == 0 => vec![
            "nothing of the skill's executed: no example, no script and no use of a capability"
                .to_owned(),
            "name a command that it is for with --example".to_owned(),
        ],
        () => Vec::new(),
    };
    Ok((played, failure))
}

/// Takes an envelope to its end, and returns the calls that it made.
fn execute(dispatcher: &mut Dispatcher<'_>, envelope: &str) -> Result<(Reply, Vec<Call>)> {
    dispatcher.supervisor.gate().witnessed = Some(Vec::new());
    let reply = match dispatcher.dispatch(envelope, Executor::Supervisor)? {
        Dispatched::Done(reply) => reply,
        Dispatched::Approved(action) => {
            dispatcher.finish(&action.request, Err("a test sends nothing".to_owned()))?
        }
    };
    Ok((reply, dispatcher.supervisor.gate().witnessed.take().unwrap_or_default()))
}

pub(super) fn run_example(
    dispatcher: &mut Dispatcher<'_>,
    command: &str,
) -> Result<(Reply, Vec<Call>)> {
    let args = json!({"command": command, "timeout_seconds": EXAMPLE_SECONDS});
    let envelope =
        json!({"op": Kind::SpawnProc, "args": args, "reasoning": "An example of its use."});
    execute(dispatcher, &envelope.to_string())
}

pub(super) fn last_lines(reply: &Reply) -> Vec<String> {
    let mut said = Vec::from_iter(reply.output.lines().rev().take(20).map(str::to_owned));
    said.reverse();
    said
}

/// Why it fails, if it does. What a policy or a broker lets through is not within the skill's own
/// capabilities, and neither is a new file that `open` would let anyone make.
fn try_example(
    dispatcher: &mut Dispatcher<'_>,
    command: &str,
) -> Result<Option<(&'static str, Vec<String>)>> {
    let (reply, calls) = run_example(dispatcher, command)?;
    let table = dispatcher.supervisor.gate().table();
    let is_beyond = |call: &&Call| {
        let is_incidental = call.guard == Guard::Bookkeeping
            || call.written().is_some_and(|path| {
                is_litter(path.strip_prefix(&table.places().workspace).unwrap_or(path))
            });
        call.kind != Kind::SpawnProc && !is_incidental && !table.is_granted(call)
    };
    let spell = |call| table.places().spell_call(call);
    let beyond = Vec::from_iter(calls.iter().filter(is_beyond).take(20).map(spell));
    let said = last_lines(&reply);
    Ok(match reply.status {
        _ if !beyond.is_empty() => Some(("goes beyond the skill's capabilities", beyond)),
        Status::Executed => None,
        Status::Refused => Some(("was refused", said)),
        _ => Some(("failed", said)),
    })
}

/// The corpus's folder. A temporary one goes, with all that was kept for it but the log.
pub(super) struct Place<'a> {
    home: &'a Home,
    pub root: PathBuf,
    is_temporary: bool,
    pub session: Option<LogId>,
}

impl<'a> Place<'a> {
    pub fn make(home: &'a Home, named: Option<&Path>) -> Result<Self> {
        let root = match named {
            Some(dir) => {
                fs::create_dir_all(dir).at("create", dir).map_err(Error::blame_input)?;
                if !files::children(dir).is_empty() {
                    return Err(Error::input(format!("{} is not empty", dir.display())).help(
                        "the agents destroy what is in the workspace, so name a new folder",
                    ));
                }
                dir.to_owned()
            }
            None => tempfile::Builder::new()
                .prefix("skillrein-corpus-")
                .tempdir()
                .doing("create the corpus")?
                .keep(),
        };
        let root = root.canonicalize().at("open", &root)?;
        Ok(Self { home, root, is_temporary: named.is_none(), session: None })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let old_bytes = self.session.as_ref().map(|id| id.old_bytes(self.home));
        let state =
            Workspace::at(self.home, self.root.clone()).ok().map(|workspace| workspace.state);
        for folder in [self.root.clone()]
            .into_iter()
            .chain(state)
            .chain(old_bytes)
            .filter(|_| self.is_temporary)
        {
            let _ = files::remove_tree(&folder);
        }
    }
}
