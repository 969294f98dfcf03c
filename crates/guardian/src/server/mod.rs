//! `skillrein serve`: puts a Guardian together, and runs it until it is told to stop.

mod connection;
mod http;
mod keys;
mod listener;
mod otlp;
mod service;
mod span;
mod stdio;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use axum::Router;
pub use keys::{KeyFiles, previous};
pub use listener::Listener;
use skillrein_core::{
    base::{Context, Result, home::Home, text::note},
    gate::BrokerChoice,
    model::{Profile, Settings},
    policy::Policy,
    trust::OwnKey,
};
use skillrein_runtime::{broker::Webhook, tls};
use tokio::sync::Semaphore;

use self::{
    http::Routes,
    keys::Keyring,
    otlp::Exporter,
    service::{Pool, Service},
};
use super::{
    Rules,
    engine::Engine,
    ledger_sync::LedgerSync,
    metrics::Metrics,
    operator::{Admin, Operators},
    store::{Db, Location},
};

/// How often the keys and the ledger are looked at again.
const POLL: Duration = Duration::from_millis(250);

pub struct Options {
    pub transport: Transport,
    pub keys: KeyFiles,
    /// Files of public keys.
    pub operators: Vec<PathBuf>,
    pub database: Option<String>,
    pub profile: Profile,
    pub policy: Option<PathBuf>,
    pub broker: BrokerChoice,
    pub otlp: Option<url::Url>,
}

pub enum Transport {
    Stdio,
    /// With a certificate's file and its key's, HTTPS.
    Http(SocketAddr, Option<(PathBuf, PathBuf)>),
}

impl Transport {
    fn name(&self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http(_, None) => "http",
            Self::Http(_, Some(_)) => "https",
        }
    }
}

/// `console` makes the routes under `/console`. Their bodies are read before they see them.
pub fn serve(options: Options, console: impl FnOnce(Arc<Admin>) -> Router) -> Result<()> {
    let Options { transport, keys, operators, database, profile, policy, broker, otlp } = options;
    let home = Home::from_env()?;
    let policy = Policy::operators(&home, policy.as_deref())?;
    let settings = Settings::load(&home)?;
    let webhook = (broker == BrokerChoice::Webhook).then(|| Webhook::new(&home, &settings, None));
    let webhook = webhook.transpose()?;
    let rules = Arc::new(Rules {
        profile,
        broker,
        rules: policy.rules(),
        tools: policy.tools(),
        labels: policy.labels(&settings)?,
        policies: policy.guardian().map(|(_, table)| table.clone()).collect(),
        operators: Operators::new(&home, operators)?,
        prompt_timeout: settings.prompt_timeout(),
        traces: otlp.is_some(),
    });
    let keyring = Keyring::open(keys)?;
    let (listener, tls) = match &transport {
        Transport::Stdio => (None, None),
        Transport::Http(address, files) => {
            let tls = files.as_ref().map(|(certificate, key)| tls::server(certificate, key));
            let tls = tls.transpose()?.map(|config| Arc::new(config).into());
            (Some(Listener::bind(*address)?), tls)
        }
    };

    let location = Location::parse(database.as_deref(), &home)?;
    let metrics = Arc::new(Metrics::new());
    let engine = Engine::start(Db::open(&location)?, Arc::clone(&rules), Arc::clone(&metrics))?;
    let answer_key = OwnKey::Log.load_or_create(&home)?;
    let ledger_sync = LedgerSync::new(home, engine.clone());
    ledger_sync.sync_revocations()?;
    let service = Arc::new(Service {
        transport: transport.name(),
        admin: Arc::new(Admin::new(Db::open(&location)?, engine.clone(), Arc::clone(&rules))?),
        answer_key,
        rules,
        exporter: otlp.map(|url| Exporter::start(url, Arc::clone(&metrics))).transpose()?,
        webhook,
        keyring,
        engine,
        ledger_sync,
        metrics,
        pools: Pool::SIZES.map(Semaphore::new),
    });
    // Apart, so that reading a large approved skill holds up no revocation.
    watch(&service, |service| {
        service.keyring.reload().and(service.ledger_sync.sync_revocations())
    })?;
    watch(&service, |service| service.ledger_sync.sync_approvals())?;

    // The engine has a thread of its own, and needs a core for it.
    let workers = thread::available_parallelism().map_or(1, |cores| cores.get() - 1).clamp(1, 8);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let runtime = runtime.doing("start the server")?;
    let outcome = match listener {
        Some(listener) => {
            let routes = Routes::new(Arc::clone(&service), console(Arc::clone(&service.admin)));
            runtime.block_on(connection::serve(listener, tls, routes, &location))
        }
        None => stdio::serve(&service, &runtime),
    };
    service.exporter.iter().for_each(Exporter::flush);
    runtime.shutdown_background();
    location.checkpoint_wal();
    outcome
}

fn watch(service: &Arc<Service>, look: fn(&Service) -> Result<()>) -> Result<()> {
    let service = Arc::clone(service);
    let work = move || {
        let mut last_error = None;
        loop {
            let now = look(&service).err().map(|error| error.to_string());
            if let Some(error) = &now
                && now != last_error
            {
                note!("skillrein: {error}");
            }
            last_error = now;
            thread::sleep(POLL);
        }
    };
    thread::Builder::new().name("watch".into()).spawn(work).map(drop).doing("start the server")
}
