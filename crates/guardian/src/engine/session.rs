//! One session: where its chain ends, and which requests it has seen.

use std::collections::HashSet;

use skillrein_core::{
    base::{Error, Result},
    model::Hash,
};

use super::{history, state::State};
use crate::{
    step::Request,
    store::{self, Db, Row, args, to_json},
    wire::{self, Name, Uuid},
};

/// A request is fresh for two skew windows at most, on any replica's clock. In microseconds.
pub const WINDOW: i64 = (2 * wire::SKEW.as_secs() as i64 + 60) * 1_000_000;

/// Stands for a request id or a nonce. Zero stands for none.
fn mark(kind: u8, text: &str) -> i64 {
    let Hash([a, b, c, d, e, f, g, h, ..]) = Hash::of(text);
    i64::from_le_bytes([a, b, c, d, e, f, g, h]) & !3 | i64::from(kind)
}

pub fn marks_of(request: &Request) -> [i64; 2] {
    [mark(1, &request.header.request_id), request.header.nonce.as_ref().map_or(0, |it| mark(2, it))]
}

pub struct Session {
    /// Its key in the database, and the time of its handshake.
    pub number: i64,
    pub client: Name,
    agent: Name,
    pub state: State,
    /// Of `state.footing`.
    pub footing: Hash,
    state_bytes: usize,
    /// The id of its latest step, which is also that step's time.
    pub last: i64,
    pub entries: i64,
    pub head: Option<Hash>,
    /// Marks since `turned`, and those of the window before it.
    marks: [HashSet<i64>; 2],
    turned: i64,
    /// The `Sessions::epoch` in which this last agreed with the database.
    pub epoch: u64,
}

impl Session {
    pub fn new(number: i64, client: Name, agent: Name, state: State) -> Self {
        let (last, entries, head, marks, epoch, state_bytes) = Default::default();
        let (footing, turned) = (Hash::ZERO, store::now());
        Self {
            number,
            client,
            agent,
            state,
            footing,
            state_bytes,
            last,
            entries,
            head,
            marks,
            turned,
            epoch,
        }
    }

    /// Called after every change to `state`.
    pub fn save(&mut self, db: &mut Db) -> Result<()> {
        let (json, ended) = (self.measure()?, if self.state.has_ended { store::now() } else { 0 });
        let sql = "UPDATE sessions SET state = $2, ended = $3 WHERE session = $1";
        db.run(sql, &args![self.number, &*json, ended])
    }

    pub fn measure(&mut self) -> Result<String> {
        let json = to_json(&self.state)?;
        (self.footing, self.state_bytes) = (Hash::of(to_json(&self.state.footing)?), json.len());
        Ok(json)
    }

    pub fn belongs_to(&self, request: &Request) -> bool {
        self.client == request.client && self.agent == request.header.metadata.agent_id
    }

    pub fn is_replay(&self, request: &Request) -> bool {
        marks_of(request).iter().any(|mark| self.marks.iter().any(|set| set.contains(mark)))
    }

    pub fn has_seen(&self, request_id: &Uuid) -> bool {
        self.marks.iter().any(|set| set.contains(&mark(1, request_id)))
    }

    pub fn remember(&mut self, marks: [i64; 2], now: i64) {
        let [recent, older] = &mut self.marks;
        if now - self.turned > WINDOW {
            (*older, self.turned) = (std::mem::take(recent), now);
        }
        recent.extend(marks.into_iter().filter(|mark| *mark != 0));
    }

    pub fn weight(&self) -> usize {
        800 + 4 * self.state_bytes + self.marks.iter().map(|it| 10 * it.capacity()).sum::<usize>()
    }
}

/// Brings what is remembered of a session up to its `row` in `heads`.
pub fn catch_up(db: &mut Db, before: Option<Session>, row: &Row) -> Result<Session> {
    const PAGE: i64 = 4096;
    let (number, last, head) = (row.int(1)?, row.int(2)?, row.text(4)?.parse().ok());
    let before = match before {
        Some(it) if (it.number, it.last, it.head) == (number, last, head) => return Ok(it),
        // Any other would be ahead of a database that was restored.
        before => before.filter(|it| it.number == number && it.last < last),
    };
    let sql = "SELECT client, agent, state FROM sessions WHERE session = $1";
    let stored = db.first(sql, &args![number])?;
    let stored = stored.ok_or_else(|| Error::runtime("a session has no row"))?;
    let mut session = match before {
        Some(before) => Session { state: stored.json(2)?, ..before },
        None => Session::new(number, stored.parse(0)?, stored.parse(1)?, stored.json(2)?),
    };
    session.measure()?;
    let (now, mut next) = (store::now(), last);
    let after = session.last.max(now - WINDOW);
    while next > after {
        let steps = history(db, number, after, next, PAGE)?;
        next = steps.last().map_or(Ok(0), |step| step.int(1))?;
        for step in steps {
            session.remember([mark(1, step.text(3)?), step.int(4)?], now);
        }
    }
    Ok(Session { last, entries: row.int(3)?, head, ..session })
}
