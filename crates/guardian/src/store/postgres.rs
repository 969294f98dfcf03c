//! PostgreSQL, which any number of replicas share.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    error::Error as _,
    ffi::OsString,
    fmt,
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use skillrein_core::base::{Context, Error, Result};
use tokio::runtime::{self, Runtime};
use tokio_postgres::{
    Client, Config, Statement,
    config::{Host, SslMode},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Arg, Cell, Driver, Row, Sql,
    postgres_tls::{Options, Route},
};

/// Short enough that a client gets its signed deny before it stops waiting.
const TIMEOUT: Duration = Duration::from_secs(4);

/// A commit is acknowledged only once it is on disk, whatever the server's default. A replica that
/// freezes loses its locks. The planner must not choose a scan because a table began empty.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '3s';
    SET statement_timeout = '4s';
    SET enable_seqscan = off;
    SET jit = off";

#[derive(Clone)]
pub struct Address {
    config: Config,
    attempts: &'static [SslMode],
    tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str, home: &Path) -> Result<Self> {
        let text = |word: OsString| word.to_string_lossy().into_owned();
        let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self::with_variables(url, &variables.collect(), home)
    }

    fn with_variables(
        url: &str,
        variables: &BTreeMap<String, String>,
        home: &Path,
    ) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (options, query) = Options::take(query, variables, home)?;
        let unusable = |cause: &dyn fmt::Display| {
            Error::input(format!("the PostgreSQL address is not usable: {cause}"))
                .help("write postgres://USER[:PASSWORD]@HOST[:PORT]/NAME[?sslmode=verify-full]")
        };
        let url = if query.is_empty() { base.to_owned() } else { format!("{base}?{query}") };
        let mut config: Config = url.parse().map_err(|e| unusable(&explain(&e)))?;
        if config.get_hosts().is_empty() {
            // The driver starts TLS only with a name to check.
            for address in config.get_hostaddrs().to_vec() {
                config.host(address.to_string());
            }
        }
        if config.get_hosts().is_empty() {
            return Err(unusable(&"it names no host"));
        }
        if let (None, Some(password)) = (config.get_password(), variables.get("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("skillrein");
        let attempts = options.attempts(route(&config))?;
        Ok(Self { config, attempts, tls: MakeRustlsConnect::new(options.client(attempts)?) })
    }

    pub(super) fn connect(&self) -> Result<Postgres> {
        // A runtime of its own, so that a query costs no hop between threads.
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.doing("start the database's driver")?;
        let (mut config, mut failures) = (self.config.clone(), Vec::new());
        let deadline = Instant::now() + TIMEOUT;
        let client = self.attempts.iter().find_map(|mode| {
            let client = wait(&runtime, deadline, async {
                let (client, connection) = config.ssl_mode(*mode).connect(self.tls.clone()).await?;
                tokio::spawn(connection);
                client.batch_execute(SETTINGS).await?;
                Ok(client)
            });
            client.map_err(|failure| failures.push(failure)).ok()
        });
        let client = client.ok_or_else(|| {
            failures.dedup();
            let error = Error::runtime(format!("cannot reach {self}: {}", failures.join("; then ")));
            match error.message.contains("TLS") {
                true => error.help("name its authority with sslrootcert=FILE; sslmode=disable sends the password in clear"),
                false => error,
            }
        })?;
        Ok(Postgres { client, statements: HashMap::new(), runtime: Some(runtime) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => "its address".to_owned(),
        };
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the PostgreSQL database `{name}` at {host}")
    }
}

fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn wait<T>(
    runtime: &Runtime,
    deadline: Instant,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, String> {
    let outcome = runtime.block_on(async { tokio::time::timeout_at(deadline.into(), work).await });
    outcome.map_err(|_| "no answer in 4 seconds".to_owned())?.map_err(|e| explain(&e))
}

pub struct Postgres {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // An ordinary drop would wait for a name lookup, and may not happen in an async task.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

type Param<'a> = Box<dyn ToSql + Sync + 'a>;

impl Postgres {
    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let runtime = self.runtime.as_ref().ok_or_else(|| "it is closed".to_owned());
        let outcome = runtime.and_then(|runtime| wait(runtime, Instant::now() + TIMEOUT, work));
        outcome.map_err(|e| Error::runtime(format!("the database failed: {e}")))
    }

    fn send(&mut self, sql: &'static str, params: &[(Param<'_>, Type)]) -> Result<Vec<Row>> {
        let statement = match self.statements.get(sql) {
            Some(statement) => statement.clone(),
            None => {
                let types = Vec::from_iter(params.iter().map(|(_, kind)| kind.clone()));
                let statement = self.wait(self.client.prepare_typed(sql, &types))?;
                self.statements.entry(sql).or_insert(statement).clone()
            }
        };
        let values =
            Vec::from_iter(params.iter().map(|(value, _)| &**value as &(dyn ToSql + Sync)));
        let rows = self.wait(self.client.query(&statement, &values))?;
        Ok(rows.iter().map(|row| Row((0..row.len()).map(|at| cell(row, at)).collect())).collect())
    }
}

fn cell(row: &tokio_postgres::Row, at: usize) -> Cell {
    let cell = match row.columns().get(at).map(tokio_postgres::Column::type_) {
        Some(&Type::INT8) => row.try_get(at).map(Cell::Int),
        Some(&Type::INT4) => row.try_get(at).map(|number: i32| Cell::Int(number.into())),
        _ => row.try_get(at).map(Cell::Text),
    };
    cell.unwrap_or(Cell::Other)
}

impl Driver for Postgres {
    fn script(&mut self, sql: Sql) -> Result<()> {
        self.wait(self.client.batch_execute(sql.postgres))
    }

    fn query(&mut self, sql: Sql, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let params = args.iter().map(|arg| match *arg {
            Arg::Int(number) => (Box::new(number) as Param<'_>, Type::INT8),
            Arg::Text(text) => (Box::new(text) as Param<'_>, Type::TEXT),
        });
        self.send(sql.postgres, &Vec::from_iter(params))
    }

    fn bulk(&mut self, sql: Sql, width: usize, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let columns = (0..width).map(|column| {
            let (mut ints, mut texts) = (Vec::new(), Vec::new());
            args.iter().skip(column).step_by(width).for_each(|arg| match *arg {
                Arg::Int(number) => ints.push(number),
                Arg::Text(text) => texts.push(text),
            });
            match texts.is_empty() {
                true => (Box::new(ints) as Param<'_>, Type::INT8_ARRAY),
                false => (Box::new(texts) as Param<'_>, Type::TEXT_ARRAY),
            }
        });
        self.send(sql.postgres, &Vec::from_iter(columns))
    }

    fn was_shared(&mut self) -> Result<bool> {
        Ok(true)
    }
}

fn route(config: &Config) -> Route {
    let is_local = |host: &Host| match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        }
    };
    match config.get_hostaddrs() {
        [] if config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_))) => Route::Socket,
        [] if config.get_hosts().iter().all(is_local) => Route::Loopback,
        addresses @ [_, ..] if addresses.iter().all(IpAddr::is_loopback) => Route::Loopback,
        _ => Route::Network,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_leaves_the_machine_needs_tls_unless_the_url_says_otherwise() {
        for (rest, mode) in [
            ("db.example.test/a", SslMode::Require),
            ("192.0.2.1/a?sslmode=prefer", SslMode::Require),
            ("localhost,db.example.test/a", SslMode::Require),
            ("localhost/a?hostaddr=192.0.2.1", SslMode::Require),
            ("db.example.test/a?sslmode=disable", SslMode::Disable),
            ("localhost/a", SslMode::Prefer),
            ("[::1]/a", SslMode::Prefer),
            ("/a?host=/run/postgresql&sslmode=require", SslMode::Disable),
        ] {
            let url = format!("postgres://u@{rest}");
            let address =
                Address::with_variables(&url, &BTreeMap::new(), "/none".as_ref()).unwrap();
            assert_eq!(address.attempts[0], mode, "{rest}");
            assert!(mode != SslMode::Require || address.attempts.len() == 1, "{rest}");
        }
    }
}
