//! PostgreSQL, which any number of replicas share.

use std::{collections::HashMap, error::Error as _, fmt, net::IpAddr, path::Path, time::Duration};

use skillrein_core::base::{Context, Error, Result};
use skillrein_runtime::tls;
use tokio::runtime::{self, Runtime};
use tokio_postgres::{
    Client, Config, Statement,
    config::{Host, SslMode},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Arg, Cell, Driver, Row, Sql};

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
    /// It always checks the server's certificate and name.
    tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut kept, mut mode, mut roots) = (Vec::new(), None, None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => roots = Some(value),
                _ => kept.push(pair),
            }
        }
        let unusable = |cause: &dyn fmt::Display| {
            Error::input(format!("the PostgreSQL address is not usable: {cause}"))
                .help("write postgres://USER[:PASSWORD]@HOST[:PORT]/NAME[?sslmode=verify-full]")
        };
        let url =
            if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) };
        let mut config: Config = url.parse().map_err(|e| unusable(&explain(&e)))?;
        let is_local = is_local(&config);
        config.ssl_mode(match (mode.as_deref(), &roots) {
            (Some("disable"), _) => SslMode::Disable,
            (None | Some("prefer" | "allow"), None) if is_local => SslMode::Disable,
            (None | Some("prefer" | "allow" | "require" | "verify-ca" | "verify-full"), _) => {
                SslMode::Require
            }
            (Some(other), _) => return Err(unusable(&format_args!("no sslmode is `{other}`"))),
        });
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(unusable(&"it names no host"));
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("skillrein");
        let roots = roots.as_deref().filter(|file| *file != "system").map(Path::new);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls::client(roots)?) })
    }

    pub(super) fn connect(&self) -> Result<Postgres> {
        // A runtime of its own, so that a query costs no hop between threads.
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.doing("start the database's driver")?;
        let client = wait(&runtime, async {
            let (client, connection) = self.config.connect(self.tls.clone()).await?;
            tokio::spawn(connection);
            client.batch_execute(SETTINGS).await?;
            Ok(client)
        });
        let client = client.map_err(|e| Error::runtime(format!("cannot reach {self}: {e}")))?;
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
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, String> {
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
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
        let outcome = runtime.and_then(|runtime| wait(runtime, work));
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

/// Whether a connection stays on this machine.
fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        }
    };
    match config.get_hostaddrs() {
        [] => config.get_hosts().iter().all(is_local),
        addresses => addresses.iter().all(IpAddr::is_loopback),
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
            ("localhost/a", SslMode::Disable),
            ("[::1]/a", SslMode::Disable),
            ("/a?host=/run/postgresql", SslMode::Disable),
        ] {
            let address = Address::parse(&format!("postgres://u@{rest}")).unwrap();
            assert_eq!(address.config.get_ssl_mode(), mode, "{rest}");
        }
    }
}
