//! Carries out operators' requests, from `POST /admin` and from the console.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result, error::Fault, format, sync::lock, text::note},
    model::{Capability, Hash},
    trust::PublicKey,
};
use skillrein_runtime::broker::Outcome;

use super::{
    AdminDocument, AdminRequest, NAMESPACE, SignedDocument, cyclonedx, queries,
    report::OpenQuestion,
};
use crate::{
    Rules,
    engine::{self, Engine, MAX_SILENCE, StoredQuestion},
    registry,
    store::{self, Db, args, to_json},
    upload::{self, Uploaded},
    wire::{self, Name, digest::AnyDigest},
};

/// How long an answer waits for its client at least, in microseconds.
const MIN_ANSWER_LIFETIME: i64 = 60_000_000;
/// How long an operator's `allow` waits to hear whether its changes were written.
const COMMIT_WAIT: Duration = Duration::from_secs(2);

pub struct Admin {
    id: String,
    /// For reading, so that a long report holds up no decision.
    db: Mutex<Db>,
    engine: Engine,
    rules: Arc<Rules>,
}

impl Admin {
    pub(crate) fn new(mut db: Db, engine: Engine, rules: Arc<Rules>) -> Result<Self> {
        let row = db.read(|db| db.first("SELECT id FROM guardian", &[]))?;
        let id = row.ok_or_else(|| Error::runtime("the database is empty"))?.parse(0)?;
        Ok(Self { id, db: Mutex::new(db), engine, rules })
    }

    /// The same for all replicas of one database.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// None at all while one of their files cannot be read.
    pub fn operators(&self) -> Vec<PublicKey> {
        self.rules
            .operators
            .keys()
            .inspect_err(|error| note!("skillrein: {error}"))
            .unwrap_or_default()
    }

    pub fn questions(&self) -> Result<Vec<OpenQuestion>> {
        lock(&self.db).read(queries::questions)
    }

    /// How a question that is no longer open has ended. `None` while an answer is on its way.
    pub fn outcome(&self, question: &str) -> Result<Option<Outcome>> {
        lock(&self.db).read(|db| queries::outcome(db, question))
    }

    pub fn uploaded(&self, digest: &AnyDigest) -> Result<Option<Uploaded>> {
        lock(&self.db).read(|db| upload::find(db, digest))
    }

    pub fn text(&self, hash: Hash) -> Result<Option<String>> {
        lock(&self.db).read(|db| upload::text(db, hash))
    }

    pub fn previous(&self, name: &str, digest: &AnyDigest) -> Result<Option<AnyDigest>> {
        lock(&self.db).read(|db| upload::previous(db, name, digest))
    }

    /// For an operator whom the console has authenticated. Only a change is recorded.
    pub fn act(&self, operator: &str, order: AdminRequest) -> Result<Value> {
        use AdminRequest::{Answer, Approve, Prune, Revoke};
        if !matches!(order, Approve(_) | Revoke { .. } | Answer { .. } | Prune { .. }) {
            return self.report(order, Value::Null);
        }
        let document = json!({ "order": order, "via": "console" }).to_string();
        let unsigned = SignedDocument { document, signature: String::new() };
        self.execute(wire::Uuid::random()?, operator.to_owned(), unsigned, order)
    }

    /// An HTTP status, and the answer. It blocks.
    pub fn handle(&self, bytes: &[u8]) -> (StatusCode, Value) {
        let Some((operator, signed)) = self.authenticate(bytes) else {
            let error = "the order is not signed by an operator of this Guardian";
            return (StatusCode::UNAUTHORIZED, json!({ "error": error }));
        };
        match self.execute_signed(operator, signed) {
            Ok(result) => (StatusCode::OK, json!({ "result": result })),
            Err(error) => {
                let status = match error.fault {
                    Fault::Input => StatusCode::BAD_REQUEST,
                    Fault::Check => StatusCode::CONFLICT,
                    Fault::Runtime => StatusCode::SERVICE_UNAVAILABLE,
                };
                (status, json!({ "error": error.message, "help": error.help }))
            }
        }
    }

    /// The request, and the id of the operator's key that signed it.
    fn authenticate(&self, bytes: &[u8]) -> Option<(String, SignedDocument)> {
        let keys = self.operators();
        let signed: SignedDocument = serde_json::from_slice(bytes).ok()?;
        let message = signed.document.as_bytes();
        let key =
            keys.iter().find(|key| key.verifies_sshsig(NAMESPACE, message, &signed.signature))?;
        Some((key.id().to_string(), signed))
    }

    fn execute_signed(&self, operator: String, signed: SignedDocument) -> Result<Value> {
        let AdminDocument { guardian, id, time, order, .. } =
            format::parse_json(Path::new("the Guardian cannot read the order"), &signed.document)?;
        if guardian != self.id {
            return Err(Error::check("the order is for another Guardian"));
        }
        if Timestamp::now().duration_since(time).unsigned_abs() > wire::SKEW {
            return Err(Error::check("the order's time is over 5 minutes from the Guardian's")
                .help("set this machine's clock"));
        }
        // It decides nothing, and to repeat it changes nothing, so the history does without it.
        if let AdminRequest::Upload(upload) = order {
            return self.engine.write(move |db| upload.store(db)).map(|()| Value::Null);
        }
        let allowed = match &order {
            AdminRequest::Answer { question, allow: true, .. } => Some(question.clone()),
            _ => None,
        };
        let result = self.execute(id, operator, signed, order)?;
        allowed.iter().try_for_each(|question| self.await_commit(question))?;
        Ok(result)
    }

    /// A console shows a failure whenever it comes, but a command has only this one answer.
    fn await_commit(&self, question: &Name) -> Result<()> {
        let start = Instant::now();
        let is_silent = || lock(&self.db).read(|db| queries::is_being_committed(db, question));
        while is_silent()? && start.elapsed() < COMMIT_WAIT {
            thread::sleep(Duration::from_millis(50));
        }
        let failure = lock(&self.db).read(|db| queries::failure(db, question))?;
        failure.map_or(Ok(()), |why| {
            Err(Error::check(format!(
                "question {question} was allowed, but not carried out: {why}"
            ))
            .help("if its client tries again, `skillrein fleet pending` has a new question"))
        })
    }

    fn execute(
        &self,
        id: wire::Uuid,
        operator: String,
        signed: SignedDocument,
        order: AdminRequest,
    ) -> Result<Value> {
        let (order, result) = self.engine.write(move |db| {
            if !registry::record(db, &id, &operator, &signed.document, &signed.signature)? {
                return Err(Error::check("that order was carried out before"));
            }
            change(db, &id, &operator, &order).map(|result| (order, result))
        })?;
        if let AdminRequest::Answer { question, allow: true, .. } = &order {
            self.await_delivery(question)?;
        }
        self.report(order, result)
    }

    /// That skillrein's own client has died shows only in its silence. So an approval stands once
    /// the client has come for it, and is otherwise taken back.
    fn await_delivery(&self, question: &Name) -> Result<()> {
        let start = Instant::now();
        while self.outcome(question)?.is_none() && start.elapsed() < MAX_SILENCE.unsigned_abs() {
            thread::sleep(Duration::from_millis(50));
        }
        let id = question.clone();
        let is_taken_back = self.engine.write(move |db| {
            let sql = "SELECT question FROM questions WHERE id = $1";
            let stored = db.first(sql, &args![&*id])?.map(|row| row.json::<StoredQuestion>(0));
            // Any other client may come at any time.
            if stored.transpose()?.is_some_and(|stored| stored.last_sent.is_none()) {
                return Ok(false);
            }
            let close = "UPDATE questions SET state = 'closed'
                WHERE id = $1 AND state NOT IN ('served', 'lasting') RETURNING id";
            Ok(db.first(close, &args![&*id])?.is_some())
        })?;
        if is_taken_back { Err(not_awaited(question)) } else { Ok(()) }
    }

    /// `result` is that of the order's change, if it makes one.
    fn report(&self, order: AdminRequest, result: Value) -> Result<Value> {
        if let AdminRequest::Prune { days } = order {
            return self.prune(days);
        }
        let mut db = lock(&self.db);
        db.read(|db| {
            Ok(match &order {
                AdminRequest::Where { skill, all } => {
                    json!(queries::skill_presence(db, skill, *all)?)
                }
                AdminRequest::Skills {} => json!(queries::skills(db)?),
                AdminRequest::Pending {} => json!(queries::pending(db)?),
                AdminRequest::Sessions { all } => json!(queries::sessions(db, *all)?),
                AdminRequest::Chain { session, from } => json!(queries::chain(db, session, *from)?),
                AdminRequest::Agbom { session } => cyclonedx::export(db, session)?,
                AdminRequest::Checkpoints { log } => json!(queries::checkpoints(db, log)?),
                AdminRequest::History {} => json!(queries::operations(db)?),
                AdminRequest::Revoke { digest, .. } => {
                    json!(queries::skill_presence(db, digest.as_str(), false)?)
                }
                AdminRequest::Approve(_)
                | AdminRequest::Upload(_)
                | AdminRequest::Answer { .. }
                | AdminRequest::Prune { .. } => result,
            })
        })
    }

    /// A little at a time, between batches of decisions.
    fn prune(&self, days: u16) -> Result<Value> {
        if days == 0 {
            return Err(Error::input("a session is kept for a day at least"));
        }
        let before = store::now() - i64::from(days) * 86_400_000_000;
        let silent = lock(&self.db)
            .read(|db| db.query("SELECT session FROM heads WHERE last < $1", &args![before]))?;
        let mut pruned = 0;
        for rows in silent.chunks(32) {
            let sessions = rows.iter().map(|row| row.int(0)).collect::<Result<Vec<_>>>()?;
            pruned += self.engine.write(move |db| {
                sessions
                    .into_iter()
                    .map(|session| engine::prune(db, session, before))
                    .sum::<Result<usize>>()
            })?;
        }
        Ok(json!({ "sessions": pruned }))
    }
}

fn not_awaited(question: &Name) -> Error {
    Error::check(format!(
        "its client no longer waits for question {question}, so your answer did not count and nothing was carried out"
    ))
    .help("`skillrein fleet pending` lists the open ones")
}

fn change(db: &mut Db, id: &str, operator: &str, order: &AdminRequest) -> Result<Value> {
    match order {
        AdminRequest::Approve(approval) => {
            let terms = &approval.terms;
            terms.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)?;
            terms
                .check_proof(&approval.name, &[approval.digest.as_str()])
                .map_err(|refusal| Error::input(refusal.message).help(refusal.reason.help()))?;
            if !registry::approve(db, id, approval)? {
                return Err(Error::check(format!("{} is revoked", approval.digest))
                    .help("a revocation is for good: use another version of the skill"));
            }
            Ok(json!(approval))
        }
        AdminRequest::Revoke { digest, twin, .. } => {
            [digest]
                .into_iter()
                .chain(twin)
                .try_for_each(|digest| registry::revoke(db, id, digest))?;
            Ok(Value::Null)
        }
        AdminRequest::Answer { question, allow, lasting, reason } => {
            let (now, answer) = (store::now(), if *allow { "allow" } else { "deny" });
            let answered = db.first(
                "UPDATE questions SET state = $2, operator = $3,
                    expires = CASE WHEN expires < $5 THEN $5 ELSE expires END
                    WHERE id = $1 AND state = 'open' AND expires > $4
                    AND EXISTS (SELECT 1 FROM sessions
                        WHERE sessions.session = questions.session AND ended = 0)
                    RETURNING question",
                &args![&**question, answer, operator, now, now + MIN_ANSWER_LIFETIME],
            )?;
            let unknown = || {
                let message =
                    format!("no question {question} is open: it may be answered, or too old");
                Error::check(message).help("`skillrein fleet pending` lists the open ones")
            };
            let mut stored: StoredQuestion = answered.ok_or_else(unknown)?.json(0)?;
            if stored.is_abandoned() {
                return Err(not_awaited(question));
            }
            let is_lasting = *allow && *lasting;
            if is_lasting && stored.table_inputs.is_none() {
                return Err(Error::input("that call can only be allowed once"));
            }
            stored.refusal =
                reason.as_ref().filter(|_| !allow).map(|reason| wire::clip(reason, 8192));
            db.run(
                "UPDATE questions SET state = $2, question = $3 WHERE id = $1",
                &args![
                    &**question,
                    if is_lasting { "always" } else { answer },
                    &*to_json(&stored)?
                ],
            )?;
            Ok(json!(stored))
        }
        _ => Ok(Value::Null),
    }
}
