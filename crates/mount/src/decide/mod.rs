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
use external::ExternalQuery;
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
    stat::StatTree,
    version::Version,
    watch::{Topic, Watcher},
};

/// A skill as the view had it when a decision began.
#[derive(Clone, Debug)]
pub struct SkillState {
    pub name: SkillName,
    pub folder: PathBuf,
    /// How many changes had been made through the mount.
    pub clock: u64,
    pub shown: Option<Arc<Version>>,
    /// It is half-way through the inbox.
    pub is_arriving: bool,
}

pub enum ViewUpdate {
    Show(Arc<Version>),
    Hide,
    /// The last decision stands.
    Keep,
    /// It changed under the provider, so the last decision stands only until the next try.
    Retry,
}

pub struct Decided {
    pub state: SkillState,
    pub update: ViewUpdate,
    /// `None` if it would only repeat the skill's last record.
    pub record: Option<MountEvent>,
    /// Whether to check it again without waiting for a change.
    pub follow_up: bool,
}

/// A provider's word, with the bytes that it is about.
struct ProviderDecision {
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
struct LastDecision {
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
    last: Mutex<HashMap<SkillName, LastDecision>>,
}

impl Decider {
    pub fn new(home: &Home, plan: &Plan, watcher: Arc<Watcher>) -> Result<Self> {
        let external = match &plan.command {
            Some(command) => Some((command.clone(), Spool::new(&home.state)?)),
            None => None,
        };
        Ok(Self {
            home: home.clone(),
            ledger: Ledger::new(home),
            external,
            on_failure: plan.on_failure,
            watcher,
            last: Mutex::default(),
        })
    }

    pub fn decide(&self, state: SkillState, need: Need) -> Decided {
        let mut last = lock(&self.last).remove(&state.name).unwrap_or_default();
        let (update, record, follow_up) = self.consider(&state, need, &mut last);
        let record = record.filter(|new| last.record.replace(new.clone()).as_ref() != Some(new));
        lock(&self.last).insert(state.name.clone(), last);
        Decided { state, update, record, follow_up }
    }

    pub fn forget(&self, name: &SkillName) {
        lock(&self.last).remove(name);
    }

    pub fn has_failed(&self, name: &SkillName) -> bool {
        lock(&self.last).get(name).is_some_and(|last| last.has_failed)
    }

    /// Whether the ledger may say something else about it than it did.
    pub fn is_outdated(&self, name: &SkillName) -> bool {
        let seen = lock(&self.last).get(name).and_then(|last| last.approvals);
        seen != Some(self.approvals(name))
    }

    fn approvals(&self, name: &SkillName) -> Hash {
        Hash::of(format!("{:?}", Stamp::at(&self.ledger.index_of(name))))
    }

    fn consider(
        &self,
        state: &SkillState,
        need: Need,
        last: &mut LastDecision,
    ) -> (ViewUpdate, Option<MountEvent>, bool) {
        let SkillState { name, folder, shown, .. } = state;
        let watch = |dir: &Path| self.watcher.add(dir, Topic::Skill(name.clone()));
        let meta_dir = folder.join(META_DIR);
        let stat_meta_dir = || match meta_dir.symlink_metadata() {
            Ok(_) => StatTree::of_all(&meta_dir, watch),
            Err(_) => StatTree::default(),
        };
        let (stats, approvals) = (StatTree::of_skill(folder, watch), Some(self.approvals(name)));
        let meta = if stats.has_meta_dir { stat_meta_dir() } else { StatTree::default() };
        let (files, meta) = (Some(stats.fingerprint()), Some(meta.fingerprint()));
        let is_same = (files, meta) == (last.files, last.meta);
        let has_news = last.approvals.is_some_and(|seen| Some(seen) != approvals);
        last.approvals = approvals;
        if need == Need::Check && !has_news && (is_same || state.is_arriving) {
            last.was_followed_up = false;
            return (ViewUpdate::Keep, None, false);
        }

        (last.files, last.meta, last.has_failed) = (files, meta, false);
        let root = stats.root().filter(|_| shown.is_some() || holds_skill_md(folder));
        stats.settle();
        let mut follow_up = false;
        let decided = match (root, &self.external) {
            (None, _) => Ok(ProviderDecision::error("its folder is gone, or has no SKILL.md")),
            (Some(root), None) => builtin::ask(&self.home, state, root, &stats),
            (Some(root), Some((command, spool))) => {
                let query = ExternalQuery {
                    command,
                    spool,
                    ledger: &self.ledger,
                    state,
                    root,
                    stats: &stats,
                };
                let mut seen = None;
                let decided = query.ask(&mut last.snapshots, &stat_meta_dir, &mut seen);
                // Someone else may have written there after the provider looked, so it is asked
                // once more. But it may have been the provider, and then once must be enough.
                let now = Some(stat_meta_dir().fingerprint());
                follow_up = seen.is_some() && seen != now && !last.was_followed_up;
                last.was_followed_up = follow_up;
                last.meta = if follow_up { None } else { now };
                decided
            }
        };

        let name = name.clone();
        let (update, message) = match decided {
            Ok(ProviderDecision { status, decision, reason, found, version }) => {
                let served = version.as_ref().map(|version| version.digest);
                let record = MountEvent::Decision { name, status, decision, found, served, reason };
                let update =
                    version.map_or(ViewUpdate::Hide, |version| ViewUpdate::Show(Arc::new(version)));
                return (update, Some(record), follow_up);
            }
            Err(Failure::Unsettled) => {
                (last.files, follow_up) = (None, true);
                (ViewUpdate::Retry, "it changed while it was being decided".to_owned())
            }
            Err(Failure::Other(message)) => {
                last.has_failed = true;
                let keeps = self.on_failure == OnFailure::KeepPrevious;
                (if keeps { ViewUpdate::Keep } else { ViewUpdate::Hide }, message)
            }
        };
        let served = shown
            .as_ref()
            .filter(|_| !matches!(update, ViewUpdate::Hide))
            .map(|shown| shown.digest);
        (update, Some(MountEvent::Failure { name, message, served }), follow_up)
    }
}

impl ProviderDecision {
    fn error(reason: impl ToString) -> Self {
        let (status, decision) = (Status::Error, Exposure::Hidden);
        Self { status, decision, reason: Some(reason.to_string()), found: None, version: None }
    }
}
