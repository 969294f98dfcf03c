//! Keeping the view true: noticing changes, having skills decided, and logging each decision
//! before it takes effect.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::{Exposure, MountEvent},
    base::{Result, files, home::Home, text::note},
    ledger::{Ledger, Status},
    model::{Hash, SkillName},
};

use super::{
    Plan, Provider, SourceListing, Views,
    decide::{Decided, Decider, ViewUpdate},
    queue::{DEBOUNCE, Need},
    spawn,
    view::Shared,
    watch::{Topic, Watcher},
};

const TICK: Duration = Duration::from_millis(250);
/// How often everything is checked, for what inotify cannot tell, and failures are tried again.
const SWEEP: Duration = Duration::from_secs(30);
const SWEEP_UNWATCHED: Duration = Duration::from_secs(2);
/// Added for each skill, so that sweeping takes a small share of a processor however many there are.
const SWEEP_EACH: Duration = Duration::from_millis(2);

pub enum Message {
    /// `None` if the skill has left the source.
    Decided(SkillName, Option<Box<Decided>>),
    Changed(Topic),
    /// Decide everything again.
    Reload,
}

pub struct Engine {
    home: Home,
    plan: Plan,
    shared: Arc<Shared>,
    decider: Arc<Decider>,
    watcher: Arc<Watcher>,
    sender: Sender<Message>,
    messages: Receiver<Message>,
    /// The fingerprint of the operator's trust and policy; `None` if they cannot be read.
    trust: Option<Hash>,
    /// What was said about the source, so as not to repeat it.
    skipped: BTreeMap<PathBuf, String>,
}

impl Engine {
    /// Returns once every skill has a decision, with the records of those.
    pub fn start(home: &Home, plan: &Plan, shared: Arc<Shared>) -> Result<(Self, Vec<MountEvent>)> {
        let watcher = Arc::new(Watcher::new());
        let decider = Arc::new(Decider::new(home, plan, watcher.clone())?);
        for folder in [&home.config, Ledger::new(home).dir()] {
            files::private_dir(folder)?;
            watcher.add(folder, Topic::Operator);
        }
        let trust = Provider::load(home).ok().map(|provider| provider.fingerprint());
        let (sender, messages) = mpsc::channel();
        let (home, plan, skipped) = (home.clone(), plan.clone(), BTreeMap::new());
        let mut engine =
            Self { home, plan, shared, decider, watcher, sender, messages, trust, skipped };
        engine.read_source()?;
        let count = engine.shared.queue.len();
        engine.start_deciders()?;

        let batch = Vec::from_iter(engine.messages.iter().take(count));
        // A provider's own first writes can unsettle a folder, so those skills get a second turn.
        let mut unsettled = BTreeSet::new();
        for message in &batch {
            if let Message::Decided(name, Some(decided)) = message
                && matches!(decided.update, ViewUpdate::Retry)
            {
                unsettled.insert(name.clone());
            }
        }
        let mut records = engine.publish(batch)?;
        while !unsettled.is_empty()
            && let Ok(message) = engine.messages.recv()
        {
            if let Message::Decided(name, _) = &message {
                unsettled.remove(name);
            }
            records.extend(engine.publish(vec![message])?);
        }
        engine.start_listening()?;
        Ok((engine, records))
    }

    pub fn sender(&self) -> Sender<Message> {
        self.sender.clone()
    }

    /// Ends only when the log cannot be written.
    pub fn run(mut self) -> Result<()> {
        let (mut swept, mut ticked) = (Instant::now(), Instant::now());
        // When the source, and the operator's files, are next to be looked at.
        let (mut source, mut operator) = (None, None);
        loop {
            let next = [source, operator].into_iter().flatten().fold(ticked + TICK, Instant::min);
            let first = self.messages.recv_timeout(next.saturating_duration_since(Instant::now()));
            let (mut decided, mut sweep) = (Vec::new(), None);
            for message in first.into_iter().chain(self.messages.try_iter().take(10_000)) {
                let soon = Instant::now() + DEBOUNCE / 2;
                match message {
                    Message::Decided(..) => decided.push(message),
                    Message::Changed(Topic::Source) => source = source.or(Some(soon)),
                    Message::Changed(Topic::Operator) => operator = operator.or(Some(soon)),
                    Message::Changed(_) => sweep = sweep.max(Some(Need::Check)),
                    Message::Reload => sweep = Some(Need::Decide),
                }
            }
            for record in self.publish(decided)? {
                note!("{record}");
            }

            let now = Instant::now();
            let period = if self.watcher.is_partial() { SWEEP_UNWATCHED } else { SWEEP };
            let period = period + SWEEP_EACH * self.shared.view().count() as u32;
            if swept + period <= now && self.shared.queue.len() < 100 {
                sweep = sweep.or(Some(Need::Check));
            }
            if source.take_if(|due| *due <= now).is_some() || sweep.is_some() {
                self.read_source()?;
            }
            if operator.take_if(|due| *due <= now).is_some() {
                self.read_trust();
                self.push(Need::Check, |name| self.decider.is_outdated(name));
            }
            if let Some(need) = sweep {
                self.push(Need::Decide, |name| self.decider.has_failed(name));
                self.push(need, |_| true);
                swept = now;
            }
            if ticked + TICK <= now {
                // A signer's trust can run out without any file changing.
                self.read_trust();
                self.shared.view().expire_drafts();
                ticked = now;
            }
        }
    }

    fn start_deciders(&self) -> Result<()> {
        let cores = thread::available_parallelism().map_or(2, NonZero::get);
        // An external provider may wait on a network, or hang.
        let threads = if self.plan.command.is_some() { 4 * cores } else { cores };
        for _ in 0..threads.clamp(2, 64) {
            let (shared, decider, sender) =
                (self.shared.clone(), self.decider.clone(), self.sender());
            spawn(move || {
                loop {
                    let (name, need) = shared.queue.take();
                    let state = shared.view().state(&name);
                    let outcome = state.map(|state| Box::new(decider.decide(state, need)));
                    let _ = sender.send(Message::Decided(name, outcome));
                }
            })?;
        }
        Ok(())
    }

    fn start_listening(&self) -> Result<()> {
        let (watcher, shared, sender) = (self.watcher.clone(), self.shared.clone(), self.sender());
        spawn(move || {
            watcher.listen(|topic| match topic {
                Topic::Skill(name) => shared.queue.push(&name, Need::Check, DEBOUNCE),
                topic => drop(sender.send(Message::Changed(topic))),
            });
        })
    }

    /// Logs a batch of decisions with one sync, and only then applies them.
    fn publish(&self, batch: Vec<Message>) -> Result<Vec<MountEvent>> {
        let mut batch = Vec::from_iter(batch.into_iter().filter_map(|message| match message {
            Message::Decided(name, outcome) => Some((name, outcome)),
            _ => None,
        }));
        let records = Vec::from_iter(
            batch.iter_mut().filter_map(|(_, outcome)| outcome.as_mut()?.record.take()),
        );
        if !records.is_empty() {
            self.shared.log.record(records.iter().cloned())?;
        }
        for (name, outcome) in batch {
            if let Some(outcome) = outcome {
                let Decided { state, update, follow_up, .. } = *outcome;
                if !self.shared.view().apply(&state, update) {
                    self.decider.forget(&name);
                }
                if follow_up {
                    self.shared.queue.push(&name, Need::Check, DEBOUNCE);
                }
            }
            self.shared.queue.done(&name);
        }
        self.shared.decided.notify_all();
        Ok(records)
    }

    fn push(&self, need: Need, wanted: impl Fn(&SkillName) -> bool) {
        let names = self.shared.view().names();
        for name in names.iter().filter(|name| wanted(name)) {
            self.shared.queue.push(name, need, Duration::ZERO);
        }
    }

    fn read_trust(&mut self) {
        let provider = Provider::load(&self.home).ok();
        let trust = provider.as_ref().map(Provider::fingerprint);
        if std::mem::replace(&mut self.trust, trust) == trust {
            return;
        }
        let is_revoked =
            |digest| provider.as_ref().is_some_and(|provider| provider.is_revoked(digest));
        let revoked = self.shared.view().showing(is_revoked);
        revoked.iter().for_each(|name| self.shared.queue.push_first(name, Need::Decide));
        self.push(Need::Decide, |_| true);
    }

    fn read_source(&mut self) -> Result<()> {
        let (source, known) = (&self.plan.source, self.shared.view().known_folders());
        let mut listing =
            SourceListing::find(source, &known, |dir| self.watcher.add(dir, Topic::Source));
        match Views::load(source) {
            Ok(views) => self.shared.view().set_views(views),
            Err(error) => drop(listing.skipped.insert(source.join(Views::FILE), error.message)),
        }
        for (path, why) in &listing.skipped {
            if self.skipped.get(path) != Some(why) {
                note!("note: {} is left out: {why}", path.display());
            }
        }
        self.skipped = listing.skipped;

        let (changed, gone) = self.shared.view().set_skills(listing.skills);
        changed.iter().for_each(|name| self.shared.queue.push(name, Need::Decide, Duration::ZERO));
        gone.iter().for_each(|name| self.decider.forget(name));
        if gone.is_empty() {
            return Ok(());
        }
        self.shared.log.record(gone.into_iter().map(|name| MountEvent::Decision {
            name,
            status: Status::None,
            decision: Exposure::Hidden,
            found: None,
            served: None,
            reason: Some("it is no longer in the source".to_owned()),
        }))
    }
}
