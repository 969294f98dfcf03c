//! The tables, and the steps that bring a database up to date. A step that was released never
//! changes: a new one is added after it. Times are microseconds since 1970.

use skillrein_core::base::Result;

use super::{Db, Sql, args};
use crate::wire::Uuid;

/// Steps are only ever appended. Each names the one before it in its session, so that SQLite needs
/// no index by session, which would cost a page for every session in every commit.
const STEPS: Sql = Sql {
    sqlite: "
        CREATE TABLE steps (
            id INTEGER PRIMARY KEY, session BIGINT NOT NULL, earlier BIGINT NOT NULL,
            entry BIGINT NOT NULL, request_id TEXT NOT NULL, nonce BIGINT NOT NULL,
            method TEXT NOT NULL, request_hash TEXT NOT NULL, entry_hash TEXT NOT NULL,
            decision TEXT NOT NULL, detail TEXT NOT NULL);
        CREATE TABLE heads (
            session INTEGER PRIMARY KEY, last BIGINT NOT NULL, entries BIGINT NOT NULL,
            head TEXT NOT NULL);",
    postgres: "
        CREATE TABLE steps (
            id BIGINT NOT NULL, session BIGINT NOT NULL, earlier BIGINT NOT NULL,
            entry BIGINT NOT NULL, request_id TEXT NOT NULL, nonce BIGINT NOT NULL,
            method TEXT NOT NULL, request_hash TEXT NOT NULL, entry_hash TEXT NOT NULL,
            decision TEXT NOT NULL, detail TEXT NOT NULL, PRIMARY KEY (session, id));
        CREATE TABLE heads (
            session BIGINT PRIMARY KEY, last BIGINT NOT NULL, entries BIGINT NOT NULL,
            head TEXT NOT NULL) WITH (fillfactor = 50);",
};

const SESSIONS: &str = "
    CREATE TABLE sessions (
        session BIGINT PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL,
        agent TEXT NOT NULL, ended BIGINT NOT NULL, state TEXT NOT NULL);
    CREATE TABLE heirs (id TEXT NOT NULL, client TEXT NOT NULL, parent BIGINT NOT NULL,
        PRIMARY KEY (id, client));
    CREATE INDEX heirs_by_parent ON heirs (parent);
    CREATE TABLE components (session BIGINT NOT NULL, id TEXT NOT NULL, document TEXT NOT NULL,
        PRIMARY KEY (session, id));
    CREATE TABLE presence (
        session BIGINT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL, state TEXT NOT NULL,
        since BIGINT NOT NULL, PRIMARY KEY (session, name, digest));
    CREATE INDEX presence_by_digest ON presence (digest);
    CREATE INDEX presence_by_name ON presence (name);
    CREATE TABLE questions (
        id TEXT PRIMARY KEY, session BIGINT NOT NULL, call TEXT NOT NULL, question TEXT NOT NULL,
        expires BIGINT NOT NULL, state TEXT NOT NULL, operator TEXT NOT NULL);
    CREATE INDEX questions_by_session ON questions (session, state);
    CREATE INDEX questions_by_expiry ON questions (expires);
    CREATE TABLE checkpoints (
        log TEXT NOT NULL, client TEXT NOT NULL, records BIGINT NOT NULL, head TEXT NOT NULL,
        open BIGINT NOT NULL, session BIGINT NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (log, client, records));";

const REGISTRY: &str = "
    CREATE TABLE approvals (
        digest TEXT NOT NULL, name TEXT NOT NULL, operation TEXT NOT NULL, terms TEXT NOT NULL,
        PRIMARY KEY (digest, name));
    CREATE INDEX approvals_by_name ON approvals (name);
    CREATE TABLE revocations (digest TEXT PRIMARY KEY, operation TEXT NOT NULL);
    CREATE TABLE twins (digest TEXT PRIMARY KEY, twin TEXT NOT NULL);
    CREATE TABLE registrations (
        digest TEXT NOT NULL, name TEXT NOT NULL, client TEXT NOT NULL, claims TEXT NOT NULL,
        composes TEXT NOT NULL, first BIGINT NOT NULL, last BIGINT NOT NULL,
        PRIMARY KEY (digest, name, client));
    CREATE INDEX registrations_by_name ON registrations (name, client, last);
    CREATE TABLE denials (
        digest TEXT NOT NULL, name TEXT NOT NULL, client TEXT NOT NULL, approval TEXT NOT NULL,
        code TEXT NOT NULL, reason TEXT NOT NULL, at BIGINT NOT NULL,
        PRIMARY KEY (digest, name, client, approval, code));
    CREATE TABLE operations (
        id TEXT PRIMARY KEY, at BIGINT NOT NULL, operator TEXT NOT NULL, document TEXT NOT NULL,
        signature TEXT NOT NULL);";

const UPLOADS: &str = "
    CREATE TABLE uploads (
        digest TEXT NOT NULL, name TEXT NOT NULL, twin TEXT NOT NULL, listing TEXT NOT NULL,
        findings TEXT NOT NULL, PRIMARY KEY (digest, name));
    CREATE TABLE texts (hash TEXT PRIMARY KEY, content TEXT NOT NULL);
    CREATE TABLE redacted_texts (hash TEXT PRIMARY KEY, content TEXT NOT NULL);";

pub const MIGRATIONS: [Sql; 4] =
    [STEPS, Sql::both(SESSIONS), Sql::both(REGISTRY), Sql::both(UPLOADS)];

/// `registry` rises with every change that an operator makes, which expires the replicas' caches.
const ROOT: Sql = Sql {
    sqlite: "CREATE TABLE IF NOT EXISTS guardian (
        id TEXT NOT NULL, version BIGINT NOT NULL, registry BIGINT NOT NULL)",
    // Replicas that start together take turns.
    postgres: "SELECT pg_advisory_xact_lock(8787);
        CREATE TABLE IF NOT EXISTS guardian (
        id TEXT NOT NULL, version BIGINT NOT NULL, registry BIGINT NOT NULL)",
};

pub fn migrate(db: &mut Db, migrations: &[Sql]) -> Result<()> {
    db.write(|db| {
        db.with(|driver| driver.script(ROOT))?;
        let found = db.first("SELECT version FROM guardian", &[])?;
        if found.is_none() {
            db.run("INSERT INTO guardian VALUES ($1, 0, 0)", &args![&*Uuid::random()?])?;
        }
        let found = found.map_or(Ok(0), |row| row.int(0))?;
        db.check_version(found, migrations.len())?;
        migrations.iter().skip(found as usize).try_for_each(|sql| {
            db.with(|driver| driver.script(*sql))?;
            db.run("UPDATE guardian SET version = version + 1", &[])
        })
    })
}

#[cfg(test)]
mod tests {
    use super::{super::Location, *};

    #[test]
    fn an_older_database_keeps_its_rows_and_a_failed_step_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let mut db = Db { location: Location::Sqlite(dir.path().join("db")), driver: None };
        let number = |db: &mut Db, sql| db.read(|db| db.query(sql, &[])?[0].int(0));
        migrate(&mut db, &MIGRATIONS[..1]).unwrap();
        db.write(|db| db.run("INSERT INTO heads VALUES (7, 0, 0, '')", &[])).unwrap();

        migrate(&mut db, &[STEPS, Sql::both(SESSIONS), Sql::both("nonsense")]).unwrap_err();
        assert_eq!(number(&mut db, "SELECT version FROM guardian").unwrap(), 1);

        migrate(&mut db, &MIGRATIONS).unwrap();
        assert_eq!(number(&mut db, "SELECT session FROM heads").unwrap(), 7);
        assert_eq!(number(&mut db, "SELECT count(*) FROM approvals").unwrap(), 0);
        assert!(migrate(&mut db, &MIGRATIONS[..1]).unwrap_err().is_newer);
    }
}
