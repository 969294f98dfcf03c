//! The sessions in memory, proved against the database in each batch, and the steps that they gain.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use skillrein_core::{base::Result, model::Hash};

use super::{
    Response,
    session::{REPLAY_WINDOW, Session, catch_up, marks_of},
    state::State,
};
use crate::{
    step::Request,
    store::{self, Arg, Db, Sql, args},
    wire::{
        self, Uuid,
        chain::Entry,
        fault::Code,
        verdict::{Decision, Verdict},
    },
};

/// Roughly how many bytes of sessions are remembered. The rest are read again when they return.
const BUDGET: usize = 64 << 20;

const LOCK: Sql = Sql {
    sqlite: "SELECT id, session, last, entries, head FROM sessions JOIN heads USING (session)
        WHERE id = $1",
    postgres: "SELECT id, session, last, entries, head FROM sessions JOIN heads USING (session)
        WHERE id = ANY($1) ORDER BY session FOR UPDATE OF heads",
};
const APPEND: Sql = Sql {
    sqlite: "INSERT INTO steps VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    postgres: "INSERT INTO steps SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
};
const ADVANCE: Sql = Sql {
    sqlite: "UPDATE heads SET last = $2, entries = $3, head = $4 WHERE session = $1",
    postgres: "UPDATE heads SET last = it.last, entries = it.entries, head = it.head
        FROM unnest($1, $2, $3, $4) AS it (session, last, entries, head)
        WHERE heads.session = it.session AND heads.session = ANY($1)",
};

/// A hash as it is stored: empty for none.
struct Hex(Option<[u8; 64]>);

impl Hex {
    fn of(hash: Option<Hash>) -> Self {
        Self(hash.map(|hash| hash.hex()))
    }

    fn as_str(&self) -> &str {
        self.0.as_ref().and_then(|hex| str::from_utf8(hex).ok()).unwrap_or_default()
    }
}

/// A step that is decided and not yet written.
struct Pending {
    id: i64,
    session: i64,
    /// The id of the session's step before it.
    earlier: i64,
    /// Its number in the chain, or zero.
    entry: i64,
    nonce: i64,
    request: Arc<Request>,
    request_hash: Hex,
    entry_hash: Hex,
    decision: &'static str,
    detail: String,
}

#[derive(Default)]
pub struct Sessions {
    known: HashMap<Uuid, Session>,
    pending: Vec<Pending>,
    /// Rises whenever someone else may have written.
    epoch: u64,
    /// The highest id in use.
    clock: i64,
    trimmed: i64,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn get(&mut self, request: &Request) -> Option<&mut Session> {
        self.known.get_mut(&request.header.metadata.session_id)
    }

    pub fn forget(&mut self, requests: &[Arc<Request>]) {
        self.pending.clear();
        for request in requests {
            self.known.remove(&request.header.metadata.session_id);
        }
    }

    /// Afterwards each of these sessions is current and ours until the commit, or does not exist.
    pub fn lock(&mut self, db: &mut Db, requests: &[Arc<Request>]) -> Result<()> {
        if db.was_shared()? {
            self.epoch += 1;
            self.clock = self.clock.max(db.highest_step()?);
        }
        let ids = requests.iter().map(|request| &request.header.metadata.session_id);
        // One that was silent for long may have been pruned.
        let since = store::now() - REPLAY_WINDOW;
        let is_current = |session: &Session| session.epoch == self.epoch && session.last > since;
        let doubtful = ids.filter(|id| !self.known.get(id).is_some_and(is_current));
        let mut before: HashMap<&Uuid, Option<Session>> = HashSet::<&Uuid>::from_iter(doubtful)
            .into_iter()
            .map(|id| (id, self.known.remove(id)))
            .collect();
        let ids = Vec::from_iter(before.keys().map(|id| args![&***id]));
        for row in db.bulk(LOCK, &ids)? {
            let id: Uuid = row.parse(0)?;
            let mut session = catch_up(db, before.remove(&id).flatten(), &row)?;
            session.epoch = self.epoch;
            self.known.insert(id, session);
        }
        Ok(())
    }

    /// The session that a step may enter.
    pub fn admit(&mut self, request: &Request) -> Result<&mut Session, Box<Response>> {
        let deny = |code, why| Err(Box::new(Response::Verdict(Verdict::deny(code, why), None)));
        let refuse = |fault| Err(Box::new(Response::Refused(fault)));
        let unnegotiated = |why| Code::NOT_NEGOTIATED.because(why).with("method", &*request.method);
        let Some(session) = self.get(request) else {
            return refuse(unnegotiated("this session has had no `handshake/hello`"));
        };
        if session.client != request.client {
            return deny("key_not_bound", "this session was opened with another key");
        }
        if !session.belongs_to(request) {
            return deny("agent_not_bound", "this session was opened by another agent");
        }
        if session.is_replay(request) {
            return refuse(Code::REPLAY.because("this `request_id` or `nonce` was used before"));
        }
        if !session.state.has_negotiated(&request.method) {
            return refuse(unnegotiated("the handshake did not negotiate this method"));
        }
        let claimed = request
            .header
            .metadata
            .session_state
            .as_ref()
            .and_then(|state| state.chain_hash.as_ref());
        if claimed.is_some_and(|hash| hash.parse().ok() != session.head) {
            let fault = Code::CHAIN_MISMATCH.because("the session's chain has another head");
            return refuse(fault.with("chain_hash", session.head.map(|head| head.to_string())));
        }
        if session.state.has_ended {
            return deny("session_ended", "`sessionEnd` has sealed this session");
        }
        Ok(session)
    }

    pub fn open(&mut self, db: &mut Db, request: &Request, state: State) -> Result<i64> {
        self.clock = store::now().max(self.clock + 1);
        let wire::envelope::Metadata { session_id: id, agent_id: agent, .. } =
            &request.header.metadata;
        let mut session = Session::new(self.clock, request.client.clone(), agent.clone(), state);
        db.run(
            "INSERT INTO sessions VALUES ($1, $2, $3, $4, 0, $5)",
            &args![self.clock, &**id, &*request.client, &**agent, &*session.encode_state()?],
        )?;
        db.run("INSERT INTO heads VALUES ($1, 0, 0, '')", &args![self.clock])?;
        session.epoch = self.epoch;
        self.known.insert(id.clone(), session);
        Ok(self.clock)
    }

    /// Adds a request to its session's replay window and, if it was decided, to its chain.
    pub fn append(
        &mut self,
        request: &Arc<Request>,
        decided: Option<(Decision, String)>,
    ) -> Option<Hash> {
        let session = self.known.get_mut(&request.header.metadata.session_id)?;
        let (now, marks) = (store::now(), marks_of(request));
        let [_, nonce] = marks;
        let id = now.max(self.clock + 1).max(session.last + 1);
        session.remember(marks, now);
        let request_hash = Hex::of(Some(request.request_hash));
        let entry_hash = decided.is_some().then(|| {
            session.entries += 1;
            let entry = Entry {
                entry_id: session.entries,
                step_id: &request.header.request_id,
                step_type: &request.method,
                request_hash: request_hash.as_str(),
                timestamp: store::timestamp(id),
            };
            entry.hash(session.head)
        });
        let entry = entry_hash.map_or(0, |_| session.entries);
        let (decision, detail) =
            decided.map(|(decision, detail)| (decision.as_str(), detail)).unwrap_or_default();
        self.pending.push(Pending {
            id,
            session: session.number,
            earlier: session.last,
            entry,
            nonce,
            request: Arc::clone(request),
            request_hash,
            entry_hash: Hex::of(entry_hash),
            decision,
            detail,
        });
        (self.clock, session.last, session.head) = (id, id, entry_hash.or(session.head));
        entry_hash
    }

    pub fn flush(&mut self, db: &mut Db) -> Result<()> {
        let steps = self.pending.iter().map(|pending| {
            let Pending { id, session, earlier, entry, nonce, decision, ref request, .. } =
                *pending;
            let (step, method) = (&*request.header.request_id, &*request.method);
            let (hash, link) = (pending.request_hash.as_str(), pending.entry_hash.as_str());
            let detail = &*pending.detail;
            args![id, session, earlier, entry, step, nonce, method, hash, link, decision, detail]
        });
        db.bulk(APPEND, &Vec::from_iter(steps))?;

        let latest = Vec::from_iter(self.pending.iter().filter_map(|step| {
            let session = self.known.get(&step.request.header.metadata.session_id)?;
            (session.last == step.id).then(|| (session, Hex::of(session.head)))
        }));
        let heads = latest.iter().map(|(session, head)| {
            args![session.number, session.last, session.entries, head.as_str()]
        });
        db.bulk(ADVANCE, &Vec::<[Arg<'_>; 4]>::from_iter(heads))?;
        self.pending.clear();
        Ok(())
    }

    /// Drops the sessions that are over or idle and, past the budget, the least recently used.
    pub fn trim(&mut self) {
        if self.clock - self.trimmed < 1_000_000 {
            return;
        }
        self.trimmed = self.clock;
        self.known.retain(|_, session| {
            !session.state.has_ended && self.clock - session.last < REPLAY_WINDOW
        });
        if self.known.values().map(Session::memory_size).sum::<usize>() > BUDGET {
            let mut by_age = Vec::from_iter(
                self.known.values().map(|session| (-session.last, session.memory_size())),
            );
            by_age.sort_unstable();
            let mut total = 0;
            let over = by_age.into_iter().find(|(_, memory_size)| {
                total += memory_size;
                total > BUDGET * 3 / 4
            });
            // A busy session would only be read again at once, with its whole replay window.
            let is_busy = |session: &Session| self.clock - session.last < 5_000_000;
            self.known.retain(|_, session| {
                is_busy(session) || over.is_none_or(|(age, _)| -session.last < age)
            });
        }
    }
}
