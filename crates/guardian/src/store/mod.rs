//! The database: one SQL text over SQLite and PostgreSQL.

mod postgres;
mod postgres_tls;
mod schema;
mod sqlite;

use std::{fmt, path::PathBuf};

use serde::{Serialize, de::DeserializeOwned};
use skillrein_core::base::{Error, Result, format, home::Home};

#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    Int(i64),
    /// Never with a NUL, which PostgreSQL refuses: a `Name`, a digest, or JSON.
    Text(&'a str),
}

impl From<i64> for Arg<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl<'a> From<&'a str> for Arg<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

/// A statement's arguments, from integers and strings.
macro_rules! args {
    ($($arg:expr),* $(,)?) => { [$($crate::store::Arg::from($arg)),*] };
}
pub(super) use args;

#[derive(Debug)]
enum Cell {
    Int(i64),
    Text(String),
    Other,
}

#[derive(Debug)]
pub struct Row(Vec<Cell>);

impl Row {
    pub fn int(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Cell::Int(number)) => Ok(*number),
            _ => Err(damaged("a number is missing")),
        }
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        match self.0.get(column) {
            Some(Cell::Text(text)) => Ok(text),
            _ => Err(damaged("a text is missing")),
        }
    }

    pub fn parse<T: std::str::FromStr<Err: fmt::Display>>(&self, column: usize) -> Result<T> {
        self.text(column)?.parse().map_err(damaged)
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(self.text(column)?).map_err(damaged)
    }
}

fn damaged(cause: impl fmt::Display) -> Error {
    Error::runtime(format!("the database holds a damaged row: {cause}"))
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|e| Error::runtime(format!("cannot encode a row: {e}")))
}

/// A statement that the two databases spell differently.
#[derive(Clone, Copy, Debug)]
pub struct Sql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

impl Sql {
    const fn both(sql: &'static str) -> Self {
        Self { sqlite: sql, postgres: sql }
    }
}

impl From<&'static str> for Sql {
    fn from(sql: &'static str) -> Self {
        Self::both(sql)
    }
}

trait Driver: Send {
    /// Statements without arguments or results.
    fn script(&mut self, sql: Sql) -> Result<()>;
    fn query(&mut self, sql: Sql, args: &[Arg<'_>]) -> Result<Vec<Row>>;
    /// `args` holds rows of `width` each. SQLite runs its statement for every row, and PostgreSQL
    /// once, with an array for each column.
    fn bulk(&mut self, sql: Sql, width: usize, args: &[Arg<'_>]) -> Result<Vec<Row>>;
    /// Whether anyone else may have written since the last call.
    fn was_shared(&mut self) -> Result<bool>;
}

/// Where the database is.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<postgres::Address>),
}

impl Location {
    pub fn parse(url: Option<&str>, home: &Home) -> Result<Self> {
        let Some(url) = url else {
            return Ok(Self::Sqlite(home.state.join("guardian/guardian.db")));
        };
        let path = match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                return Ok(Self::Postgres(Box::new(postgres::Address::parse(url, &home.user)?)));
            }
            Some(("sqlite", path)) => path.strip_prefix("//").unwrap_or(path),
            // It may be another database's address, with a password that must not become a file name.
            _ if url.contains("://") || url.contains('=') => "",
            _ => url,
        };
        if matches!(path, "" | ":memory:") {
            return Err(Error::input("--database names no file and no PostgreSQL server")
                .help("give a path, sqlite:PATH, or postgres://USER@HOST/NAME"));
        }
        Ok(Self::Sqlite(std::path::absolute(path).unwrap_or_else(|_| path.into())))
    }

    /// Moves what SQLite has logged into its main file, so that a copy of that file is whole.
    pub fn checkpoint_wal(&self) {
        if let Self::Sqlite(path) = self {
            let _ = sqlite::open(path)
                .and_then(|mut sqlite| sqlite.script("PRAGMA wal_checkpoint(PASSIVE)".into()));
        }
    }

    fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open(path)?),
            Self::Postgres(address) => Box::new(address.connect()?),
        })
    }
}

/// Without the password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}

/// One connection, made again when needed. Its methods block, so no async task may call them.
pub struct Db {
    location: Location,
    driver: Option<Box<dyn Driver>>,
}

impl Db {
    /// Connects, and brings the schema up to date.
    pub fn open(location: &Location) -> Result<Self> {
        let mut db = Self { location: location.clone(), driver: None };
        schema::migrate(&mut db, &schema::MIGRATIONS)?;
        Ok(db)
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut dyn Driver) -> Result<T>) -> Result<T> {
        let driver = self.driver.as_deref_mut();
        let outcome = work(driver.ok_or_else(|| Error::runtime("the transaction was lost"))?);
        if outcome.is_err() {
            self.abandon();
        }
        outcome
    }

    /// Closing the connection undoes its transaction, whatever state it is in.
    pub fn abandon(&mut self) {
        self.driver = None;
    }

    fn start(&mut self, sql: Sql) -> Result<()> {
        // A connection may have died unnoticed while it was idle.
        if self.with(|driver| driver.script(sql)).is_ok() {
            return Ok(());
        }
        self.driver = Some(self.location.connect()?);
        self.with(|driver| driver.script(sql))
    }

    pub fn begin(&mut self) -> Result<()> {
        let postgres = "BEGIN ISOLATION LEVEL READ COMMITTED";
        self.start(Sql { sqlite: "BEGIN IMMEDIATE", postgres })
    }

    /// Once this succeeds, the transaction is on disk.
    pub fn commit(&mut self) -> Result<()> {
        self.with(|driver| driver.script("COMMIT".into()))
    }

    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin()?;
        self.finish(work)
    }

    /// `work` sees one moment of the database, and holds up no writer.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let postgres = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.start(Sql { sqlite: "BEGIN", postgres })?;
        self.finish(work)
    }

    fn finish<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = work(self);
        match outcome {
            Ok(_) => self.commit()?,
            Err(_) => drop(self.with(|driver| driver.script("ROLLBACK".into()))),
        }
        outcome
    }

    /// Arguments are written `$1`, `$2` and so on.
    pub fn query(&mut self, sql: impl Into<Sql>, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.with(|driver| driver.query(sql.into(), args))
    }

    pub fn first(&mut self, sql: impl Into<Sql>, args: &[Arg<'_>]) -> Result<Option<Row>> {
        Ok(self.query(sql, args)?.into_iter().next())
    }

    pub fn run(&mut self, sql: impl Into<Sql>, args: &[Arg<'_>]) -> Result<()> {
        self.query(sql, args).map(drop)
    }

    pub fn bulk<const N: usize>(&mut self, sql: Sql, rows: &[[Arg<'_>; N]]) -> Result<Vec<Row>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        self.with(|driver| driver.bulk(sql, N, rows.as_flattened()))
    }

    /// SQLite numbers all steps in one series, and PostgreSQL each session's on their own.
    pub fn highest_step(&mut self) -> Result<i64> {
        if matches!(self.location, Location::Postgres(_)) {
            return Ok(0);
        }
        self.first("SELECT coalesce(max(id), 0) FROM steps", &[])?.map_or(Ok(0), |row| row.int(0))
    }

    /// The count of operators' changes. Fails once a newer replica has migrated the database.
    pub fn registry_version(&mut self) -> Result<i64> {
        let row = self.first("SELECT registry, version FROM guardian", &[])?;
        let row = row.ok_or_else(|| Error::runtime("the database is empty"))?;
        self.check_version(row.int(1)?, schema::MIGRATIONS.len())?;
        row.int(0)
    }

    fn check_version(&self, found: i64, known: usize) -> Result<()> {
        format::check(&self.location, "database", found.cast_unsigned(), known as u32)
    }

    pub fn was_shared(&mut self) -> Result<bool> {
        self.with(|driver| driver.was_shared())
    }
}

/// Microseconds since 1970, as the database counts time.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

pub fn timestamp(microseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(microseconds).unwrap_or_default()
}
