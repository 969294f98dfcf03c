//! The open requests, and what became of those that closed lately.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{Error, Result, home::Home, sync::lock},
    model::{Hash, Op},
};
use skillrein_runtime::broker::{Choice, Ending, Inbox, Outcome, PendingQuestion, Prompt, Reply};

use super::{Caller, files::File, team};

/// A page's long poll is held until something changes, or for this long.
const LONG_POLL: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(15);
/// The Guardian's database is asked less often than the inbox's folder.
const FLEET_TICK: Duration = Duration::from_millis(75);
const CLOSED_KEPT: usize = 30;
const MAX_REASON: usize = 2000;

/// A request without its files.
#[derive(Clone, Serialize)]
pub struct InboxItem {
    pub id: String,
    pub session: String,
    /// The workspace, or the Guardian's client.
    pub place: String,
    pub asked: Timestamp,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub prompt: Prompt,
    pub counts: BTreeMap<Op, usize>,
    /// Whether any of those is a folder.
    pub folders: bool,
    pub guarded: usize,
    pub choices: Vec<Choice>,
    pub closed: Option<Outcome>,
}

struct Entry {
    item: InboxItem,
    /// Only while it is open, and only for a session of this machine.
    question: Option<Arc<PendingQuestion>>,
    closed_at: Option<Instant>,
}

impl Entry {
    fn close(&mut self, outcome: Outcome) {
        self.item.closed = Some(outcome);
        self.question = None;
        self.closed_at = Some(Instant::now());
    }
}

/// What the pages show of this machine's inbox, and of the fleet's questions.
pub struct InboxView {
    pub inbox: Inbox,
    home: Home,
    entries: Mutex<BTreeMap<String, Entry>>,
    is_closing: AtomicBool,
}

#[derive(Serialize)]
pub struct QuestionFile {
    #[serde(flatten)]
    file: File,
    #[serde(skip_serializing_if = "String::is_empty")]
    guard: String,
    /// It needs no approval, and stands or falls with the rest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    settled: bool,
}

impl InboxView {
    pub fn new(home: &Home) -> Self {
        let (entries, is_closing) = (Mutex::default(), AtomicBool::new(false));
        Self { inbox: Inbox::new(home), home: home.clone(), entries, is_closing }
    }

    /// Lets go of the pages that are waiting.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn refresh(&self) -> Result<()> {
        let mut entries = lock(&self.entries);
        let posted = self.inbox.posted();
        for id in &posted {
            if !entries.contains_key(id)
                && let Some(question) = self.inbox.question(id)?
            {
                let (item, question) = (self.item(&question), Some(Arc::new(question)));
                entries.insert(id.clone(), Entry { item, question, closed_at: None });
            }
        }
        let gone = entries
            .iter_mut()
            .filter(|(id, entry)| entry.question.is_some() && !posted.contains(id));
        for (id, entry) in gone {
            let dead = || Outcome { ending: Ending::Abandoned, reason: String::new() };
            entry.close(self.inbox.outcome(id).unwrap_or_else(dead));
        }
        let mut closed = Vec::from_iter(entries.values().filter_map(|entry| entry.closed_at));
        closed.sort_unstable();
        if let Some(too_old) = closed.iter().nth_back(CLOSED_KEPT) {
            entries.retain(|_, entry| entry.closed_at.is_none_or(|at| at > *too_old));
        }
        Ok(())
    }

    fn refresh_fleet(&self, team: &team::Team<'_>) -> Result<()> {
        let mut entries = lock(&self.entries);
        let open = team.requests()?;
        let is_gone = |id: &str| team::own(id).is_some() && !open.iter().any(|item| item.id == id);
        for (_, entry) in
            entries.iter_mut().filter(|(id, entry)| entry.closed_at.is_none() && is_gone(id))
        {
            let is_late = entry.item.expires <= Timestamp::now();
            let ending = if is_late { Ending::Expired } else { Ending::Elsewhere };
            entry.close(Outcome { ending, reason: String::new() });
        }
        for item in open {
            entries.entry(item.id.clone()).or_insert(Entry {
                item,
                question: None,
                closed_at: None,
            });
        }
        Ok(())
    }

    fn item(&self, question: &PendingQuestion) -> InboxItem {
        let mut counts = BTreeMap::new();
        for change in &question.changes {
            *counts.entry(change.effect.op).or_default() += 1;
        }
        InboxItem {
            id: question.id.clone(),
            session: question.session.clone(),
            place: self.home.abbreviate(&question.workspace),
            asked: question.asked,
            expires: question.expires,
            prompt: question.prompt.clone(),
            counts,
            folders: question.changes.iter().any(|change| File::of(&change.effect).dir),
            guarded: question.changes.iter().filter(|change| change.guarded).count(),
            choices: question.choices.clone(),
            closed: None,
        }
    }

    fn question(&self, id: &str) -> Result<Arc<PendingQuestion>> {
        self.refresh()?;
        lock(&self.entries).get(id).and_then(|entry| entry.question.clone()).ok_or_else(not_open)
    }

    /// In the order by which `diff` counts.
    pub fn files(&self, id: &str) -> Result<Vec<QuestionFile>> {
        let question = self.question(id)?;
        let open =
            question.changes.iter().map(|change| (&change.effect, change.guard.as_str(), false));
        let all = open.chain(question.settled.iter().map(|effect| (effect, "", true)));
        let asked = |(effect, guard, settled): (_, &str, _)| QuestionFile {
            file: File::of(effect),
            guard: guard.to_owned(),
            settled,
        };
        Ok(all.map(asked).collect())
    }

    pub fn diff(&self, id: &str, index: usize) -> Result<Vec<String>> {
        self.inbox.diff(&*self.question(id)?, index)
    }
}

fn not_open() -> Error {
    Error::check("this request is no longer open, so your answer did not count")
}

#[derive(Serialize)]
pub struct InboxUpdate {
    /// Changes whenever the requests do.
    tag: String,
    /// The page counts down by this clock, not its own.
    now: Timestamp,
    operator: Option<String>,
    requests: Vec<InboxItem>,
}

/// The requests, once they differ from those that `known` tagged.
pub fn wait(Caller { console, team }: Caller<'_>, known: &str) -> Result<InboxUpdate> {
    let (view, start, mut fleet_due) = (&console.inbox_view, Instant::now(), Duration::ZERO);
    let _watch = team.map(|_| team::LingeringWatch::new(&view.inbox)).transpose()?;
    loop {
        view.refresh()?;
        if let Some(team) = team.filter(|_| start.elapsed() >= fleet_due) {
            view.refresh_fleet(team)?;
            fleet_due = start.elapsed() + FLEET_TICK;
        }
        let entries = lock(&view.entries);
        let states = entries.iter().map(|(id, entry)| format!("{id}{}", entry.closed_at.is_some()));
        let tag = format!("{:.16}", Hash::of(String::from_iter(states)));
        if tag != known || start.elapsed() >= LONG_POLL || view.is_closing.load(Relaxed) {
            let requests = entries.values().map(|entry| entry.item.clone()).collect();
            let operator = team.map(|team| team.name.clone());
            return Ok(InboxUpdate { tag, now: Timestamp::now(), operator, requests });
        }
        drop(entries);
        thread::sleep(TICK);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplyBody {
    /// None is a refusal.
    choice: Option<String>,
    reason: Option<String>,
}

pub fn answer(Caller { console, team }: Caller<'_>, id: &str, answer: ReplyBody) -> Result<()> {
    let (view, ReplyBody { choice, reason }) = (&console.inbox_view, answer);
    let reason = reason.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    if reason.as_ref().is_some_and(|text| text.chars().count() > MAX_REASON) {
        return Err(Error::input(format!("a reason has at most {MAX_REASON} characters")));
    }
    let reply = Reply { choice, reason, by: team.map(|team| team.name.clone()) };
    if let Some((team, question)) = team.zip(team::own(id)) {
        // Held, so that no refresh takes this answer for someone else's.
        let mut entries = lock(&view.entries);
        let outcome = team.answer(question, reply)?;
        if let Some(entry) = entries.get_mut(id) {
            entry.close(outcome);
        }
        return Ok(());
    }
    let question = view.question(id)?;
    if reply.choice.as_ref().is_some_and(|key| question.choice(key).is_none()) {
        return Err(Error::input("that answer is not offered"));
    }
    let answered = view.inbox.answer(id, &reply);
    answered.map_err(|error| if view.inbox.is_open(id) { error } else { not_open() })
}
