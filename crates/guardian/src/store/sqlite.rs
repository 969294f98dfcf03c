//! The embedded database. Several processes on one machine may share its file.

use std::{
    collections::HashMap, fs::File, os::unix::fs::OpenOptionsExt, path::Path, thread,
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, types::ValueRef};
use skillrein_core::base::{
    Context, Error, Result,
    files::{self, Lock},
};

use super::{Arg, Cell, Driver, Row, Sql};

pub struct Sqlite {
    connection: Connection,
    /// Each statement with SQLite's own spelling of its arguments.
    spellings: HashMap<&'static str, String>,
    data_version: Option<i64>,
}

pub fn open(path: &Path) -> Result<Sqlite> {
    files::private_dir(files::parent(path))?;
    // SQLite does not wait for its turn to switch a new file to WAL.
    let _guard = Lock::exclusive(&path.with_added_extension("lock"))?;
    // Closing a file drops this process's locks on it, so only a new one may be opened here.
    if !path.exists() {
        File::options().append(true).create(true).mode(0o600).open(path).at("create", path)?;
        files::sync(files::parent(path))?;
    }
    let connect = || -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(path, flags)?;
        // The default backs off for so long that a busy neighbour would starve us.
        connection.busy_handler(Some(|tries| {
            thread::sleep(Duration::from_micros(500));
            tries < 6000
        }))?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        Ok(connection)
    };
    let connection = connect()
        .map_err(|e| Error::runtime(format!("cannot open the database {}: {e}", path.display())))?;
    Ok(Sqlite { connection, spellings: HashMap::new(), data_version: None })
}

fn failed(error: rusqlite::Error) -> Error {
    Error::runtime(format!("the database failed: {error}"))
}

impl Sqlite {
    fn each<'a>(
        &mut self,
        sql: &'static str,
        runs: impl Iterator<Item = &'a [Arg<'a>]>,
    ) -> rusqlite::Result<Vec<Row>> {
        let sql = self.spellings.entry(sql).or_insert_with(|| sql.replace('$', "?"));
        let mut statement = self.connection.prepare_cached(sql)?;
        let (width, mut found) = (statement.column_count(), Vec::new());
        for args in runs {
            for (number, arg) in (1_usize..).zip(args) {
                match arg {
                    Arg::Int(value) => statement.raw_bind_parameter(number, value)?,
                    Arg::Text(value) => statement.raw_bind_parameter(number, value)?,
                }
            }
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let cells = (0..width).map(|column| match row.get_ref(column) {
                    Ok(ValueRef::Integer(number)) => Cell::Int(number),
                    Ok(ValueRef::Text(text)) => {
                        Cell::Text(String::from_utf8_lossy(text).into_owned())
                    }
                    _ => Cell::Other,
                });
                found.push(Row(cells.collect()));
            }
        }
        Ok(found)
    }
}

impl Driver for Sqlite {
    fn script(&mut self, sql: Sql) -> Result<()> {
        if sql.sqlite.contains(';') {
            return self.connection.execute_batch(sql.sqlite).map_err(failed);
        }
        self.query(sql, &[]).map(drop)
    }

    fn query(&mut self, sql: Sql, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.each(sql.sqlite, [args].into_iter()).map_err(failed)
    }

    fn bulk(&mut self, sql: Sql, width: usize, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.each(sql.sqlite, args.chunks(width)).map_err(failed)
    }

    fn was_shared(&mut self) -> Result<bool> {
        let rows = self.query("PRAGMA data_version".into(), &[])?;
        let now = rows.first().map(|row| row.int(0)).transpose()?;
        Ok(now.is_none() || std::mem::replace(&mut self.data_version, now) != now)
    }
}
