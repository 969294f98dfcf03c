//! Takes operators' orders.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result, error::Fault, format, sync::lock, text::note},
    model::Capability,
    trust::{PublicKey, require_evidence},
};

use super::{Document, NAMESPACE, Order, Signed, cyclonedx, queries, report::OpenQuestion};
use crate::{
    Rules,
    engine::{self, Engine, StoredQuestion},
    registry,
    store::{self, Db, args, to_json},
    wire,
};

const MAX_ORDER: usize = 1 << 20;
/// How long an answer waits for its client at least, in microseconds.
const ANSWER_KEEPS: i64 = 60_000_000;

pub struct Desk {
    id: String,
    /// For reading, so that a long report holds up no decision.
    db: Mutex<Db>,
    engine: Engine,
    rules: Arc<Rules>,
}

impl Desk {
    pub(crate) fn new(mut db: Db, engine: Engine, rules: Arc<Rules>) -> Result<Self> {
        let row = db.read(|db| db.first("SELECT id FROM guardian", &[]))?;
        let id = row.ok_or_else(|| Error::runtime("the database is empty"))?.parse(0)?;
        Ok(Self { id, db: Mutex::new(db), engine, rules })
    }

    /// The same for all replicas of one database.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn operators(&self) -> Result<Vec<PublicKey>> {
        self.rules.operators.keys()
    }

    pub fn questions(&self) -> Result<Vec<OpenQuestion>> {
        lock(&self.db).read(queries::questions)
    }

    /// For an operator whom the console has authenticated. Only a change is recorded.
    pub fn act(&self, operator: &str, order: Order) -> Result<Value> {
        use Order::{Answer, Approve, Prune, Revoke};
        if !matches!(order, Approve(_) | Revoke { .. } | Answer { .. } | Prune { .. }) {
            return self.finish(order, Value::Null);
        }
        let (id, operator) = (wire::Uuid::random()?, operator.to_owned());
        let document = json!({ "order": order, "via": "console" }).to_string();
        let (order, result) = self.engine.write(move |db| {
            registry::record(db, &id, &operator, &document, "")?;
            change(db, &id, &operator, &order).map(|result| (order, result))
        })?;
        self.finish(order, result)
    }

    /// An HTTP status, and the answer. It blocks.
    pub fn handle(&self, bytes: &[u8]) -> (StatusCode, Value) {
        let signed =
            (bytes.len() <= MAX_ORDER).then(|| serde_json::from_slice::<Signed>(bytes).ok());
        let keys = self.rules.operators.keys().inspect_err(|error| note!("skillrein: {error}"));
        let known = signed.flatten().and_then(|it| {
            let signs = |key: &PublicKey| {
                key.verifies_sshsig(NAMESPACE, it.document.as_bytes(), &it.signature)
            };
            keys.ok()?.into_iter().find(signs).map(|key| (key.id().to_string(), it))
        });
        let Some((operator, signed)) = known else {
            return (
                StatusCode::UNAUTHORIZED,
                json!({ "error": "the order is not signed by an operator of this Guardian" }),
            );
        };
        match self.carry_out(operator, signed) {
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

    fn carry_out(&self, operator: String, signed: Signed) -> Result<Value> {
        let Document { guardian, id, time, order, .. } =
            format::parse_json(Path::new("the Guardian cannot read the order"), &signed.document)?;
        if guardian != self.id {
            return Err(Error::check("the order is for another Guardian"));
        }
        if Timestamp::now().duration_since(time).unsigned_abs() > wire::SKEW {
            return Err(Error::check("the order's time is over 5 minutes from the Guardian's")
                .help("set this machine's clock"));
        }
        let (order, result) = self.engine.write(move |db| {
            if !registry::record(db, &id, &operator, &signed.document, &signed.signature)? {
                return Err(Error::check("that order was carried out before"));
            }
            change(db, &id, &operator, &order).map(|result| (order, result))
        })?;
        self.finish(order, result)
    }

    /// `result` is that of the order's change, if it makes one.
    fn finish(&self, order: Order, result: Value) -> Result<Value> {
        if let Order::Prune { days } = order {
            return self.prune(days);
        }
        let mut db = lock(&self.db);
        db.read(|db| {
            Ok(match &order {
                Order::Where { skill, all } => json!(queries::sightings(db, skill, *all)?),
                Order::Skills {} => json!(queries::skills(db)?),
                Order::Pending {} => json!(queries::pending(db)?),
                Order::Sessions { all } => json!(queries::sessions(db, *all)?),
                Order::Chain { session, from } => json!(queries::chain(db, session, *from)?),
                Order::Agbom { session } => cyclonedx::export(db, session)?,
                Order::Checkpoints { log } => json!(queries::checkpoints(db, log)?),
                Order::History {} => json!(queries::operations(db)?),
                Order::Revoke { digest, .. } => {
                    json!(queries::sightings(db, digest.as_str(), false)?)
                }
                Order::Approve(_) | Order::Answer { .. } | Order::Prune { .. } => result,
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
                sessions.into_iter().map(|it| engine::prune(db, it, before)).sum::<Result<usize>>()
            })?;
        }
        Ok(json!({ "sessions": pruned }))
    }
}

fn change(db: &mut Db, id: &str, operator: &str, order: &Order) -> Result<Value> {
    match order {
        Order::Approve(approval) => {
            let terms = &approval.terms;
            terms.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)?;
            require_evidence(terms.level)
                .map_err(|it| Error::input(it.message).help(it.reason.help()))?;
            if !registry::approve(db, id, approval)? {
                return Err(Error::check(format!("{} is revoked", approval.digest))
                    .help("a revocation is for good: use another version of the skill"));
            }
            Ok(json!(approval))
        }
        Order::Revoke { digest, twin, .. } => {
            [digest].into_iter().chain(twin).try_for_each(|it| registry::revoke(db, id, it))?;
            Ok(Value::Null)
        }
        Order::Answer { question, allow, lasting, reason } => {
            let (now, answer) = (store::now(), if *allow { "allow" } else { "deny" });
            let answered = db.first(
                "UPDATE questions SET state = $2, operator = $3,
                    expires = CASE WHEN expires < $5 THEN $5 ELSE expires END
                    WHERE id = $1 AND state = 'open' AND expires > $4 RETURNING question",
                &args![&**question, answer, operator, now, now + ANSWER_KEEPS],
            )?;
            let unknown = || {
                Error::check(format!(
                    "no question {question} is open: it may be answered, or too old"
                ))
                .help("`skillrein fleet pending` lists the open ones")
            };
            let mut it: StoredQuestion = answered.ok_or_else(unknown)?.json(0)?;
            let is_lasting = *allow && *lasting;
            if is_lasting && it.footing.is_none() {
                return Err(Error::input("that call can only be allowed once"));
            }
            it.refusal = reason.as_ref().filter(|_| !allow).map(|it| wire::clip(it, 8192));
            db.run(
                "UPDATE questions SET state = $2, question = $3 WHERE id = $1",
                &args![&**question, if is_lasting { "always" } else { answer }, &*to_json(&it)?],
            )?;
            Ok(json!(it))
        }
        _ => Ok(Value::Null),
    }
}
