//! One session: where its chain ends, which requests it has seen, and its stored steps.

use std::collections::HashSet;

use skillrein_core::{
    base::{Error, Result},
    model::Hash,
};

use super::state::State;
use crate::{
    step::Request,
    store::{self, Db, Row, Sql, args, to_json},
    wire::{self, Name, Uuid},
};

/// A request is fresh for two skew windows at most, on any replica's clock. In microseconds.
pub const REPLAY_WINDOW: i64 = (2 * wire::SKEW.as_secs() as i64 + 60) * 1_000_000;

/// Stands for a request id or a nonce. Zero stands for none.
fn mark(kind: u8, text: &str) -> i64 {
    let Hash([a, b, c, d, e, f, g, h, ..]) = Hash::of(text);
    i64::from_le_bytes([a, b, c, d, e, f, g, h]) & !3 | i64::from(kind)
}

pub fn marks_of(request: &Request) -> [i64; 2] {
    [
        mark(1, &request.header.request_id),
        request.header.nonce.as_ref().map_or(0, |nonce| mark(2, nonce)),
    ]
}

pub struct Session {
    /// Its key in the database, and the time of its handshake.
    pub number: i64,
    pub client: Name,
    agent: Name,
    pub state: State,
    /// Of `state.table_inputs`.
    pub table_inputs: Hash,
    state_bytes: usize,
    /// The id of its latest step, which is also that step's time.
    pub last: i64,
    pub entries: i64,
    pub head: Option<Hash>,
    /// Marks since `rotated`, and those of the window before it.
    marks: [HashSet<i64>; 2],
    rotated: i64,
    /// The `Sessions::epoch` in which this last agreed with the database.
    pub epoch: u64,
}

impl Session {
    pub fn new(number: i64, client: Name, agent: Name, state: State) -> Self {
        Self {
            number,
            client,
            agent,
            state,
            table_inputs: Hash::ZERO,
            state_bytes: 0,
            last: 0,
            entries: 0,
            head: None,
            marks: Default::default(),
            rotated: store::now(),
            epoch: 0,
        }
    }

    /// Called after every change to `state`.
    pub fn save(&mut self, db: &mut Db) -> Result<()> {
        let (json, ended) =
            (self.encode_state()?, if self.state.has_ended { store::now() } else { 0 });
        let sql = "UPDATE sessions SET state = $2, ended = $3 WHERE session = $1";
        db.run(sql, &args![self.number, &*json, ended])
    }

    /// Also brings what is derived from the state up to date.
    pub fn encode_state(&mut self) -> Result<String> {
        let json = to_json(&self.state)?;
        (self.table_inputs, self.state_bytes) =
            (Hash::of(to_json(&self.state.table_inputs)?), json.len());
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
        if now - self.rotated > REPLAY_WINDOW {
            (*older, self.rotated) = (std::mem::take(recent), now);
        }
        recent.extend(marks.into_iter().filter(|mark| *mark != 0));
    }

    pub fn memory_size(&self) -> usize {
        800 + 4 * self.state_bytes + self.marks.iter().map(|set| 10 * set.capacity()).sum::<usize>()
    }
}

/// Brings what is remembered of a session up to its `row` in `heads`.
pub fn catch_up(db: &mut Db, before: Option<Session>, row: &Row) -> Result<Session> {
    const PAGE: i64 = 4096;
    let (number, last, head) = (row.int(1)?, row.int(2)?, row.text(4)?.parse().ok());
    let before = match before {
        Some(known) if (known.number, known.last, known.head) == (number, last, head) => {
            return Ok(known);
        }
        // Any other would be ahead of a database that was restored.
        before => before.filter(|known| known.number == number && known.last < last),
    };
    let sql = "SELECT client, agent, state FROM sessions WHERE session = $1";
    let stored = db.first(sql, &args![number])?;
    let stored = stored.ok_or_else(|| Error::runtime("a session has no row"))?;
    let mut session = match before {
        Some(before) => Session { state: stored.json(2)?, ..before },
        None => Session::new(number, stored.parse(0)?, stored.parse(1)?, stored.json(2)?),
    };
    session.encode_state()?;
    let (now, mut next) = (store::now(), last);
    let after = session.last.max(now - REPLAY_WINDOW);
    while next > after {
        let steps = history(db, number, after, next, PAGE)?;
        next = steps.last().map_or(Ok(0), |step| step.int(1))?;
        for step in steps {
            session.remember([mark(1, step.text(3)?), step.int(4)?], now);
        }
    }
    Ok(Session { last, entries: row.int(3)?, head, ..session })
}

/// At most `most` steps of a session after the time `after`, from the step `last` backwards:
/// `id, earlier, entry, request_id, nonce, method, request_hash, entry_hash, decision, detail`.
pub fn history(db: &mut Db, session: i64, after: i64, last: i64, most: i64) -> Result<Vec<Row>> {
    let sql = Sql {
        sqlite: "WITH RECURSIVE walk AS (
                SELECT * FROM steps WHERE id = $3 AND session = $1 AND id > $2 UNION ALL
                SELECT steps.* FROM walk JOIN steps ON steps.id = walk.earlier
                WHERE steps.id > $2 LIMIT $4)
            SELECT id, earlier, entry, request_id, nonce, method, request_hash, entry_hash,
                decision, detail FROM walk",
        postgres: "SELECT id, earlier, entry, request_id, nonce, method, request_hash, entry_hash,
                decision, detail FROM steps
            WHERE session = $1 AND id > $2 AND id <= $3 ORDER BY id DESC LIMIT $4",
    };
    db.query(sql, &args![session, after, last, most])
}

/// Deletes a session unless it has spoken since `before`, and counts it. Its checkpoints stay.
pub fn prune(db: &mut Db, session: i64, before: i64) -> Result<usize> {
    let head = "DELETE FROM heads WHERE session = $1 AND last < $2 RETURNING last";
    let Some(head) = db.first(head, &args![session, before])? else { return Ok(0) };
    let steps = Sql {
        sqlite: "WITH RECURSIVE walk (id) AS (
                SELECT $2 UNION ALL SELECT earlier FROM walk JOIN steps USING (id))
            DELETE FROM steps WHERE id IN walk AND session = $1",
        postgres: "DELETE FROM steps WHERE session = $1 AND id <= $2",
    };
    db.run(steps, &args![session, head.int(0)?])?;
    for sql in [
        "DELETE FROM sessions WHERE session = $1",
        "DELETE FROM components WHERE session = $1",
        "DELETE FROM presence WHERE session = $1",
        "DELETE FROM questions WHERE session = $1",
        "DELETE FROM heirs WHERE parent = $1",
    ] {
        db.run(sql, &args![session])?;
    }
    Ok(1)
}
