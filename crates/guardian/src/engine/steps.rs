//! Reading and deleting a session's stored steps.

use skillrein_core::base::Result;

use crate::store::{Db, Row, Sql, args};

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
