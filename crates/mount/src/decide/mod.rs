//! One decision about one skill, from looking at its folder to the `Version` that may be served.

mod builtin;
mod command;
mod external;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use command::DecisionCommand;
use external::Inquiry;
use skillrein_core::{
    audit::{Exposure, MountEvent},
    base::{Result, home::Home, stamp::Stamp},
    ledger::{Ledger, Status},
    model::{Digest, Hash, SkillName},
    skill::META_DIR,
};

use super::{
    OnFailure, Plan,
    content::Spool,
    lock,
    queue::Need,
    source::holds_skill_md,
    survey::Survey,
    version::Version,
    watch::{Topic, Watcher},
};

/// A skill as the view had it when a decision began.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub name: SkillName,
    pub folder: PathBuf,
    /// How many changes had been made through the mount.
    pub clock: u64,
    pub shown: Option<Arc<Version>>,
    /// It is half-way through the inbox.
    pub is_arriving: bool,
}

pub enum Effect {
    Show(Arc<Version>),
    Hide,
    /// The last decision stands.
    Keep,
    /// It changed under the provider, so the last decision stands only until the next try.
    Retry,
}

pub struct Outcome {
    pub ticket: Ticket,
    pub effect: Effect,
    /// `None` if it would only repeat the skill's last record.
    pub record: Option<MountEvent>,
    /// Whether to check it again without waiting for a change.
    pub follow_up: bool,
}

/// A provider's word, with the bytes that it is about.
struct Ruling {
    status: Status,
    decision: Exposure,
    reason: Option<String>,
    found: Option<Digest>,
    version: Option<Version>,
}

enum Failure {
    Unsettled,
    Other(String),
}

#[derive(Default)]
struct Memory {
    /// The fingerprints of its files, its `.skill-meta` and its approvals when it was decided.
    files: Option<Hash>,
    meta: Option<Hash>,
    approvals: Option<Hash>,
    /// What each snapshot held when it was first served.
    snapshots: HashMap<PathBuf, Digest>,
    has_failed: bool,
    was_followed_up: bool,
    record: Option<MountEvent>,
}

pub struct Decider {
    home: Home,
    ledger: Ledger,
    external: Option<(DecisionCommand, Arc<Spool>)>,
    on_failure: OnFailure,
    watcher: Arc<Watcher>,
    /// A skill's is taken out while it is decided.
    memory: Mutex<HashMap<SkillName, Memory>>,
}

impl Decider {
    pub fn new(home: &Home, plan: &Plan, watcher: Arc<Watcher>) -> Result<Self> {
        let external = plan.command.clone().map(|it| Spool::new(&home.state).map(|to| (it, to)));
        Ok(Self {
            home: home.clone(),
            ledger: Ledger::new(home),
            external: external.transpose()?,
            on_failure: plan.on_failure,
            watcher,
            memory: Mutex::default(),
        })
    }

    pub fn decide(&self, ticket: Ticket, need: Need) -> Outcome {
        let mut memory = lock(&self.memory).remove(&ticket.name).unwrap_or_default();
        let (effect, record, follow_up) = self.consider(&ticket, need, &mut memory);
        let record = record.filter(|it| memory.record.replace(it.clone()).as_ref() != Some(it));
        lock(&self.memory).insert(ticket.name.clone(), memory);
        Outcome { ticket, effect, record, follow_up }
    }

    pub fn forget(&self, name: &SkillName) {
        lock(&self.memory).remove(name);
    }

    pub fn has_failed(&self, name: &SkillName) -> bool {
        lock(&self.memory).get(name).is_some_and(|it| it.has_failed)
    }

    /// Whether the ledger may say something else about it than it did.
    pub fn is_outdated(&self, name: &SkillName) -> bool {
        let seen = lock(&self.memory).get(name).and_then(|it| it.approvals);
        seen != Some(self.approvals(name))
    }

    fn approvals(&self, name: &SkillName) -> Hash {
        Hash::of(format!("{:?}", Stamp::at(&self.ledger.index_of(name))))
    }

    fn consider(
        &self,
        ticket: &Ticket,
        need: Need,
        memory: &mut Memory,
    ) -> (Effect, Option<MountEvent>, bool) {
        let Ticket { name, folder, shown, .. } = ticket;
        let watch = |dir: &Path| self.watcher.add(dir, Topic::Skill(name.clone()));
        let meta_dir = folder.join(META_DIR);
        let survey_meta = || match meta_dir.symlink_metadata() {
            Ok(_) => Survey::of_all(&meta_dir, watch),
            Err(_) => Survey::default(),
        };
        let (survey, approvals) = (Survey::of_skill(folder, watch), Some(self.approvals(name)));
        let meta = if survey.has_meta_dir { survey_meta() } else { Survey::default() };
        let (files, meta) = (Some(survey.fingerprint()), Some(meta.fingerprint()));
        let is_same = (files, meta) == (memory.files, memory.meta);
        let has_news = memory.approvals.is_some_and(|seen| Some(seen) != approvals);
        memory.approvals = approvals;
        if need == Need::Check && !has_news && (is_same || ticket.is_arriving) {
            memory.was_followed_up = false;
            return (Effect::Keep, None, false);
        }

        (memory.files, memory.meta, memory.has_failed) = (files, meta, false);
        let root = survey.root().filter(|_| shown.is_some() || holds_skill_md(folder));
        survey.settle();
        let mut follow_up = false;
        let ruling = match (root, &self.external) {
            (None, _) => Ok(Ruling::error("its folder is gone, or has no SKILL.md")),
            (Some(root), None) => builtin::ask(&self.home, ticket, root, &survey),
            (Some(root), Some((command, spool))) => {
                let inquiry =
                    Inquiry { command, spool, ledger: &self.ledger, ticket, root, survey: &survey };
                let mut seen = None;
                let ruling = inquiry.ask(&mut memory.snapshots, &survey_meta, &mut seen);
                // Someone else may have written there after the provider looked, so it is asked
                // once more. But it may have been the provider, and then once must be enough.
                let now = Some(survey_meta().fingerprint());
                follow_up = seen.is_some() && seen != now && !memory.was_followed_up;
                memory.was_followed_up = follow_up;
                memory.meta = if follow_up { None } else { now };
                ruling
            }
        };

        let name = name.clone();
        let (effect, message) = match ruling {
            Ok(Ruling { status, decision, reason, found, version }) => {
                let served = version.as_ref().map(|it| it.digest);
                let record = MountEvent::Decision { name, status, decision, found, served, reason };
                let effect = version.map_or(Effect::Hide, |it| Effect::Show(Arc::new(it)));
                return (effect, Some(record), follow_up);
            }
            Err(Failure::Unsettled) => {
                (memory.files, follow_up) = (None, true);
                (Effect::Retry, "it changed while it was being decided".to_owned())
            }
            Err(Failure::Other(message)) => {
                memory.has_failed = true;
                let keeps = self.on_failure == OnFailure::KeepPrevious;
                (if keeps { Effect::Keep } else { Effect::Hide }, message)
            }
        };
        let served = shown.as_ref().filter(|_| !matches!(effect, Effect::Hide)).map(|it| it.digest);
        (effect, Some(MountEvent::Failure { name, message, served }), follow_up)
    }
}

impl Ruling {
    fn error(reason: impl ToString) -> Self {
        let (status, decision) = (Status::Error, Exposure::Hidden);
        Self { status, decision, reason: Some(reason.to_string()), found: None, version: None }
    }
}
