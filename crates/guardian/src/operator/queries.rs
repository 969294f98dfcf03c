//! Reading the database for an operator.

use std::collections::{BTreeMap, btree_map};

use serde_json::{Value, json};
use skillrein_core::{
    audit::LogId,
    base::{Error, Result},
};
use skillrein_runtime::broker::{Ending, Outcome};

use super::report::{
    ChainPage, ChainStep, ListedSession, LodgedCheckpoint, OpenQuestion, Operation, Pending,
    Session, Skill, SkillInSession,
};
use crate::{
    engine,
    registry::{self, Claims, RegistryEntry, Terms},
    store::{self, Db, Row, args, timestamp},
    wire::{Uuid, chain::Entry, digest::AnyDigest, hooks},
};

const PAGE: i64 = 2000;
const CHANGES: [&str; 5] = ["approve", "revoke", "withdraw", "answer", "prune"];

/// From a row that starts with `sessions.id, client, agent, entries, last, ended`.
fn session(row: &Row) -> Result<Session> {
    Ok(Session {
        session: row.parse(0)?,
        key_id: row.parse(1)?,
        agent: row.parse(2)?,
        steps: row.int(3)?,
        last_seen: timestamp(row.int(4)?),
        ended: row.int(5)? != 0,
    })
}

pub fn sessions(db: &mut Db, all: bool) -> Result<Vec<ListedSession>> {
    let sql = "SELECT id, client, agent, entries, last, ended, session, state
        FROM sessions JOIN heads USING (session) WHERE ended = 0 OR $1 = 1 ORDER BY last";
    let (mut listed, mut levels) = (Vec::new(), BTreeMap::new());
    for row in db.query(sql, &args![i64::from(all)])? {
        let (inputs, mut skills) = (row.json::<engine::State>(7)?.table_inputs, BTreeMap::new());
        for held in inputs.skills {
            let level = match levels.entry((held.name.to_string(), held.digest.clone())) {
                btree_map::Entry::Occupied(known) => *known.get(),
                btree_map::Entry::Vacant(slot) => {
                    *slot.insert(RegistryEntry::read(db, &held.name, &held.digest)?.level())
                }
            };
            skills.insert(held.name.to_string(), level);
        }
        let (started, workspace) = (timestamp(row.int(6)?), inputs.workspace);
        listed.push(ListedSession { session: session(&row)?, started, workspace, skills });
    }
    Ok(listed)
}

/// `skill` is a digest or a name. Without `all`, only where it is loaded now.
pub fn skill_presence(db: &mut Db, skill: &str, all: bool) -> Result<Vec<SkillInSession>> {
    let [a, b] = skill
        .parse()
        .map_or(Ok(Default::default()), |digest| registry::both_digests(db, &digest))?;
    let sql = "SELECT id, client, agent, entries, last, ended, name, digest, presence.state, since
        FROM presence JOIN sessions USING (session) JOIN heads USING (session)
        WHERE (digest IN ($1, $2) OR name = $3) AND (ended = 0 AND presence.state = 'loaded' OR $4 = 1)
        ORDER BY since";
    let read = |row: &Row| {
        let (name, digest, state) = (row.parse(6)?, row.parse(7)?, row.parse(8)?);
        Ok(SkillInSession {
            name,
            digest,
            state,
            since: timestamp(row.int(9)?),
            session: session(row)?,
        })
    };
    db.query(sql, &args![&*a, &*b, skill, i64::from(all)])?.iter().map(read).collect()
}

/// The latest registration of a name and digest, by `client` if that one made any.
pub fn claims(db: &mut Db, name: &str, digest: &str, client: &str) -> Result<Option<Claims>> {
    let sql = "SELECT claims FROM registrations WHERE digest = $1 AND name = $2
        ORDER BY client = $3 DESC, last DESC LIMIT 1";
    db.first(sql, &args![digest, name, client])?.map(|row| row.json(0)).transpose()
}

pub fn status(registry_entry: &RegistryEntry, is_denied: bool) -> &'static str {
    match registry_entry {
        RegistryEntry { is_revoked: true, .. } => "revoked",
        RegistryEntry { approval: Some(_), .. } => "approved",
        _ if is_denied => "denied",
        _ => "unverified",
    }
}

pub fn skills(db: &mut Db) -> Result<Vec<Skill>> {
    let mut pairs = BTreeMap::<(String, AnyDigest), i64>::new();
    for sql in [
        "SELECT name, digest, count(*) FROM registrations GROUP BY digest, name",
        "SELECT name, digest, 0 FROM approvals",
        "SELECT name, digest, 0 FROM uploads",
        "SELECT '', digest, 0 FROM revocations WHERE digest NOT IN (SELECT digest FROM approvals)
            AND digest NOT IN (SELECT digest FROM registrations)
            AND digest NOT IN (SELECT digest FROM uploads)
            AND digest NOT IN (SELECT digest FROM twins)",
    ] {
        for row in db.query(sql, &[])? {
            *pairs.entry((row.parse(0)?, row.parse(1)?)).or_default() += row.int(2)?;
        }
    }
    let mut latest = BTreeMap::<(String, AnyDigest), Terms>::new();
    let sql = "SELECT name, digest, terms FROM approvals
        LEFT JOIN operations ON operations.id = operation ORDER BY name, coalesce(at, 0) DESC";
    let mut rows = db.query(sql, &[])?;
    rows.dedup_by(|a, b| a.text(0).ok() == b.text(0).ok());
    for row in rows {
        latest.insert((row.parse(0)?, row.parse(1)?), row.json(2)?);
    }
    let read = |((name, digest), clients): ((String, AnyDigest), i64)| {
        let registry_entry = RegistryEntry::read(db, &name, &digest)?;
        let denials = registry_entry.denials(db, &name)?;
        let claims = claims(db, &name, digest.as_str(), "")?;
        let (status, terms) = (
            status(&registry_entry, !denials.is_empty()).to_owned(),
            registry_entry.terms().cloned(),
        );
        let latest = latest.remove(&(name.clone(), digest.clone()));
        Ok(Skill {
            name,
            digest: digest.to_string(),
            status,
            terms,
            latest,
            clients,
            denials,
            claims,
        })
    };
    pairs.into_iter().map(read).collect()
}

pub fn questions(db: &mut Db) -> Result<Vec<OpenQuestion>> {
    let sql =
        "SELECT sessions.id, client, agent, entries, last, ended, questions.id, expires, question
        FROM questions JOIN sessions USING (session) JOIN heads USING (session)
        WHERE expires > $1 AND questions.state = 'open' AND ended = 0 ORDER BY expires";
    let read = |row: &Row| {
        let (id, expires, question) = (row.parse(6)?, timestamp(row.int(7)?), row.json(8)?);
        Ok(OpenQuestion { id, expires, question, session: session(row)? })
    };
    let mut open =
        db.query(sql, &args![store::now()])?.iter().map(read).collect::<Result<Vec<_>>>()?;
    open.retain(|open| !open.question.is_abandoned());
    Ok(open)
}

/// A question, and how it stands.
struct Asked {
    session: i64,
    question: engine::StoredQuestion,
    /// `None` while its client waits for an answer, or is about to take one.
    outcome: Option<Outcome>,
}

fn withdrawn() -> Outcome {
    Outcome::new(Ending::Stopped, "its client no longer waits for it")
}

fn asked(db: &mut Db, id: &str) -> Result<Option<Asked>> {
    let sql = "SELECT questions.state, operator, expires, question, session, ended, last
        FROM questions JOIN sessions USING (session) JOIN heads USING (session)
        WHERE questions.id = $1";
    let Some(row) = db.first(sql, &args![id])? else { return Ok(None) };
    let (operator, expires) = (row.text(1)?, row.int(2)?);
    let question = row.json::<engine::StoredQuestion>(3)?;
    let allowed = |remark| Outcome::new(Ending::Allowed, format!("{operator} allowed it{remark}"));
    // Whichever came first, the client's leaving or the deadline, is how it ended.
    let has_left = row.int(5)? != 0 && row.int(6)? < expires
        || question.was_abandoned_by(timestamp(expires.min(store::now())));
    let outcome = match row.text(0)? {
        "served" | "lasting" => Some(Outcome { failure: question.failure.clone(), ..allowed("") }),
        "deny" | "refused" => {
            let why = question.refusal.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            Some(Outcome::new(Ending::Refused, format!("{operator} refused{why}")))
        }
        state if has_left || state == "withdrawn" => Some(withdrawn()),
        _ if expires <= store::now() => Some(Outcome::new(Ending::Expired, "")),
        "allow" | "always" if question.last_sent.is_none() => {
            Some(allowed(", which its client learns when it sends the call again"))
        }
        "open" | "allow" | "always" => None,
        _ => Some(withdrawn()),
    };
    Ok(Some(Asked { session: row.int(4)?, question, outcome }))
}

/// As `asked`, where an allowed part shares the fate of its request's last question.
fn asked_as_whole(db: &mut Db, id: &str) -> Result<Option<Asked>> {
    let mut found = asked(db, id)?;
    if let Some(Asked { session, question, outcome: Some(outcome) }) = &mut found
        && outcome.ending == Ending::Allowed
        && outcome.failure.is_none()
        && let Some((part, request)) = question.part.zip(question.request.as_ref())
    {
        outcome.reason += &format!(" as {part}");
        let sql = "SELECT id FROM questions WHERE session = $1 AND question LIKE $2";
        let mut parts = Vec::new();
        for row in db.query(sql, &args![*session, &*format!("%{request}%")])? {
            parts.extend(asked(db, row.text(0)?)?);
        }
        parts.retain(|other| other.question.request.as_ref() == Some(request));
        if let Some(last) = parts.iter().max_by_key(|other| other.question.asked)
            && last.outcome.as_ref().is_some_and(|it| it.ending != Ending::Allowed)
        {
            outcome.failure = last.question.part.map(|last| format!("{last} was not allowed"));
        }
    }
    Ok(found)
}

pub fn outcome(db: &mut Db, id: &str) -> Result<Option<Outcome>> {
    Ok(asked_as_whole(db, id)?.map_or_else(|| Some(withdrawn()), |asked| asked.outcome))
}

/// Why nothing came of allowing a question, if that is known.
pub fn failure(db: &mut Db, id: &str) -> Result<Option<String>> {
    let outcome = asked_as_whole(db, id)?.and_then(|asked| asked.outcome);
    Ok(outcome.and_then(|outcome| match outcome.ending {
        Ending::Allowed => outcome.failure,
        _ => Some("it was taken back, since its client did not come for it".to_owned()),
    }))
}

/// Whether skillrein's own client was allowed a question's changes, and has said nothing since.
pub fn is_being_committed(db: &mut Db, id: &str) -> Result<bool> {
    let sql = "SELECT question FROM questions JOIN heads USING (session)
        JOIN steps ON steps.session = heads.session AND steps.id = heads.last
        WHERE questions.id = $1 AND method = $2 AND decision = 'allow'";
    let row = db.first(sql, &args![id, hooks::TOOL_CALL])?;
    let question = row.map(|row| row.json::<engine::StoredQuestion>(0)).transpose()?;
    Ok(question.is_some_and(|question| !question.changes.is_empty()))
}

pub fn pending(db: &mut Db) -> Result<Pending> {
    let (questions, mut skills) = (questions(db)?, skills(db)?);
    skills.retain(|skill| !skill.denials.is_empty() && skill.status != "revoked");
    Ok(Pending { questions, skills })
}

/// `session, client, agent, last, head`.
pub fn find_session(db: &mut Db, id: &Uuid) -> Result<Row> {
    let sql = "SELECT session, client, agent, last, head FROM sessions JOIN heads USING (session)
        WHERE id = $1";
    db.first(sql, &args![&**id])?.ok_or_else(|| {
        Error::check(format!("the Guardian has no session {id}"))
            .help("`skillrein fleet sessions --all` lists them")
    })
}

pub fn chain(db: &mut Db, id: &Uuid, from: Option<i64>) -> Result<ChainPage> {
    let found = find_session(db, id)?;
    let rows = engine::history(db, found.int(0)?, 0, from.unwrap_or(found.int(3)?), PAGE)?;
    let mut steps = Vec::new();
    // A handshake has a place in the replay window, and none in the chain.
    for row in rows.iter().filter(|row| row.int(2).is_ok_and(|number| number > 0)) {
        let (step_id, step_type, request_hash) = (row.text(3)?, row.text(5)?, row.text(6)?);
        let (entry_id, timestamp) = (row.int(2)?, timestamp(row.int(0)?));
        let mut entry = json!(Entry { entry_id, step_id, step_type, request_hash, timestamp });
        if let Some(members) = entry.as_object_mut() {
            members.insert("entry_hash".to_owned(), json!(row.text(7)?));
        }
        steps.push(ChainStep { entry, decision: row.parse(8)?, detail: row.json(9)? });
    }
    let next = rows.last().map(|row| row.int(1)).transpose()?.filter(|id| *id > 0);
    Ok(ChainPage { steps, head: found.text(4)?.parse().ok(), next })
}

pub fn checkpoints(db: &mut Db, log: &LogId) -> Result<Vec<LodgedCheckpoint>> {
    let sql =
        "SELECT client, records, head, open, at FROM checkpoints WHERE log = $1 ORDER BY records";
    let read = |row: &Row| {
        let (key_id, records, head) = (row.parse(0)?, row.int(1)?.unsigned_abs(), row.parse(2)?);
        Ok(LodgedCheckpoint {
            key_id,
            records,
            head,
            open: row.int(3)? != 0,
            at: timestamp(row.int(4)?),
        })
    };
    db.query(sql, &args![log.as_str()])?.iter().map(read).collect()
}

/// Those that changed something.
pub fn operations(db: &mut Db) -> Result<Vec<Operation>> {
    let mut found = Vec::new();
    for row in db.query("SELECT at, operator, document FROM operations ORDER BY at", &[])? {
        let order = row.json::<Value>(2)?.get_mut("order").map(Value::take).unwrap_or_default();
        if CHANGES.iter().any(|name| order.get(name).is_some()) {
            let allowed = hooks::text_at(&order, &["answer", "question"])
                .filter(|_| order.pointer("/answer/allow") == Some(&Value::Bool(true)));
            let failure = allowed.map(|id| failure(db, id)).transpose()?.flatten();
            let (at, operator) = (timestamp(row.int(0)?), row.parse(1)?);
            found.push(Operation { at, operator, order, failure });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Location;

    #[test]
    fn after_its_deadline_a_question_still_says_how_it_ended() {
        let dir = tempfile::tempdir().unwrap();
        let mut db = Db::open(&Location::Sqlite(dir.path().join("db"))).unwrap();
        db.run("INSERT INTO sessions VALUES (1, 's', 'c', 'a', 0, '{}')", &[]).unwrap();
        db.run("INSERT INTO heads VALUES (1, 0, 0, '')", &[]).unwrap();
        // Each was due at second 100.
        for (id, state, last_sent, ending) in [
            ("waited", "closed", 99, Ending::Expired),
            ("cancelled", "withdrawn", 99, Ending::Stopped),
            ("died", "open", 50, Ending::Stopped),
            ("taken back", "closed", 50, Ending::Stopped),
        ] {
            let question =
                json!({ "calls": [], "skills": [], "last_sent": timestamp(last_sent * 1_000_000) });
            let sql = "INSERT INTO questions VALUES ($1, 1, '', $2, 100000000, $3, '')";
            db.run(sql, &args![id, &*question.to_string(), state]).unwrap();
            assert_eq!(outcome(&mut db, id).unwrap().unwrap().ending, ending, "{id}");
        }
    }
}
