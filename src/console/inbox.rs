//! The open requests, and what became of those that closed lately.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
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
use skillrein_runtime::broker::{Card, Choice, Ending, Gist, Inbox, Outcome, Reply};

use super::{Visit, files::File, team};

/// A page's question is held until something changes, or for this long.
const HOLD: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(15);
/// The Guardian's database is asked less often than the inbox's folder.
const FLEET_TICK: Duration = Duration::from_millis(75);
const CLOSED_KEPT: usize = 30;
const MAX_REASON: usize = 2000;

/// A request without its files.
#[derive(Clone, Serialize)]
pub struct Brief {
    pub id: String,
    pub session: String,
    /// The workspace, or the Guardian's client.
    pub place: String,
    pub asked: Timestamp,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub gist: Gist,
    pub counts: BTreeMap<Op, usize>,
    /// Whether any of those is a folder.
    pub folders: bool,
    pub guarded: usize,
    pub choices: Vec<Choice>,
    pub closed: Option<Outcome>,
}

struct Entry {
    brief: Brief,
    /// Only while it is open, and only for a session of this machine.
    card: Option<Arc<Card>>,
    closed_at: Option<Instant>,
}

impl Entry {
    fn close(&mut self, outcome: Outcome) {
        (self.brief.closed, self.card, self.closed_at) =
            (Some(outcome), None, Some(Instant::now()));
    }
}

pub struct Board {
    pub inbox: Inbox,
    home: Home,
    entries: Mutex<BTreeMap<String, Entry>>,
    is_closing: AtomicBool,
}

#[derive(Serialize)]
pub struct Asked {
    #[serde(flatten)]
    file: File,
    #[serde(skip_serializing_if = "String::is_empty")]
    guard: String,
    /// It needs no approval, and stands or falls with the rest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    settled: bool,
}

impl Board {
    pub fn new(home: &Home) -> Self {
        let (entries, is_closing) = Default::default();
        Self { inbox: Inbox::new(home), home: home.clone(), entries, is_closing }
    }

    /// Lets go of the pages that are waiting.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        lock(&self.entries)
    }

    pub fn refresh(&self) -> Result<()> {
        let mut entries = self.entries();
        let posted = self.inbox.posted();
        for id in &posted {
            if !entries.contains_key(id)
                && let Some(card) = self.inbox.card(id)?
            {
                let (brief, card) = (self.brief(&card), Some(Arc::new(card)));
                entries.insert(id.clone(), Entry { brief, card, closed_at: None });
            }
        }
        let gone = entries.iter_mut().filter(|(id, it)| it.card.is_some() && !posted.contains(id));
        for (id, entry) in gone {
            let dead = || Outcome { ending: Ending::Abandoned, reason: String::new() };
            entry.close(self.inbox.outcome(id).unwrap_or_else(dead));
        }
        let mut closed = Vec::from_iter(entries.values().filter_map(|it| it.closed_at));
        closed.sort_unstable();
        if let Some(too_old) = closed.iter().nth_back(CLOSED_KEPT) {
            entries.retain(|_, it| it.closed_at.is_none_or(|at| at > *too_old));
        }
        Ok(())
    }

    fn refresh_fleet(&self, team: &team::Team<'_>) -> Result<()> {
        let mut entries = self.entries();
        let open = team.requests()?;
        let is_gone = |id: &str| team::own(id).is_some() && !open.iter().any(|it| it.id == id);
        for (_, entry) in
            entries.iter_mut().filter(|(id, it)| it.closed_at.is_none() && is_gone(id))
        {
            let is_late = entry.brief.expires <= Timestamp::now();
            let ending = if is_late { Ending::Expired } else { Ending::Elsewhere };
            entry.close(Outcome { ending, reason: String::new() });
        }
        for brief in open {
            entries.entry(brief.id.clone()).or_insert(Entry { brief, card: None, closed_at: None });
        }
        Ok(())
    }

    fn brief(&self, card: &Card) -> Brief {
        let mut counts = BTreeMap::new();
        card.changes.iter().for_each(|it| *counts.entry(it.effect.op).or_default() += 1);
        Brief {
            id: card.id.clone(),
            session: card.session.clone(),
            place: self.home.abbreviate(&card.workspace),
            asked: card.asked,
            expires: card.expires,
            gist: card.gist.clone(),
            counts,
            folders: card.changes.iter().any(|it| File::of(&it.effect).dir),
            guarded: card.changes.iter().filter(|it| it.guarded).count(),
            choices: card.choices.clone(),
            closed: None,
        }
    }

    fn card(&self, id: &str) -> Result<Arc<Card>> {
        self.refresh()?;
        self.entries().get(id).and_then(|it| it.card.clone()).ok_or_else(not_open)
    }

    /// In the order by which `diff` counts.
    pub fn files(&self, id: &str) -> Result<Vec<Asked>> {
        let card = self.card(id)?;
        let open = card.changes.iter().map(|it| (&it.effect, it.guard.as_str(), false));
        let all = open.chain(card.settled.iter().map(|effect| (effect, "", true)));
        let asked = |(effect, guard, settled): (_, &str, _)| Asked {
            file: File::of(effect),
            guard: guard.to_owned(),
            settled,
        };
        Ok(all.map(asked).collect())
    }

    pub fn diff(&self, id: &str, index: usize) -> Result<Vec<String>> {
        self.inbox.diff(&*self.card(id)?, index)
    }
}

fn not_open() -> Error {
    Error::check("this request is no longer open, so your answer did not count")
}

#[derive(Serialize)]
pub struct News {
    /// Changes whenever the requests do.
    tag: String,
    /// The page counts down by this clock, not its own.
    now: Timestamp,
    operator: Option<String>,
    requests: Vec<Brief>,
}

/// The requests, once they differ from those that `known` tagged.
pub fn wait(Visit { console, team }: Visit<'_>, known: &str) -> Result<News> {
    let (board, start, mut fleet_due) = (&console.board, Instant::now(), Duration::ZERO);
    let _presence = team.map(|_| team::Presence::new(&board.inbox)).transpose()?;
    loop {
        board.refresh()?;
        if let Some(team) = team.filter(|_| start.elapsed() >= fleet_due) {
            board.refresh_fleet(team)?;
            fleet_due = start.elapsed() + FLEET_TICK;
        }
        let entries = board.entries();
        let states = entries.iter().map(|(id, it)| format!("{id}{}", it.closed_at.is_some()));
        let tag = format!("{:.16}", Hash::of(String::from_iter(states)));
        if tag != known || start.elapsed() >= HOLD || board.is_closing.load(Relaxed) {
            let requests = entries.values().map(|it| it.brief.clone()).collect();
            let operator = team.map(|it| it.name.clone());
            return Ok(News { tag, now: Timestamp::now(), operator, requests });
        }
        drop(entries);
        thread::sleep(TICK);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// None is a refusal.
    choice: Option<String>,
    reason: Option<String>,
}

pub fn answer(Visit { console, team }: Visit<'_>, id: &str, answer: Answer) -> Result<()> {
    let (board, Answer { choice, reason }) = (&console.board, answer);
    let reason = reason.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    if reason.as_ref().is_some_and(|it| it.chars().count() > MAX_REASON) {
        return Err(Error::input(format!("a reason has at most {MAX_REASON} characters")));
    }
    let reply = Reply { choice, reason };
    if let Some((team, question)) = team.zip(team::own(id)) {
        // Held, so that no refresh takes this answer for someone else's.
        let mut entries = board.entries();
        let outcome = team.answer(question, reply)?;
        entries.get_mut(id).into_iter().for_each(|entry| entry.close(outcome.clone()));
        return Ok(());
    }
    let card = board.card(id)?;
    if reply.choice.as_ref().is_some_and(|key| !card.choices.iter().any(|it| it.key == *key)) {
        return Err(Error::input("that answer is not offered"));
    }
    let by = team.map(|it| it.name.clone());
    board
        .inbox
        .answer_as(id, &reply, by)
        .map_err(|e| if board.inbox.is_open(id) { e } else { not_open() })
}
