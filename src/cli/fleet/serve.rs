//! `skillrein serve`.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use skillrein_core::base::{Error, Result, home::Home};
use skillrein_guardian::{
    client::http_url,
    server::{self, KeyFiles, Options, Transport},
    wire::Name,
};

use crate::{
    cli::{Exit, SUCCESS, terms::GateArgs},
    console::{self, Console},
};

const BROKER: &str = "Who decides what was not granted; here, to ask is to ask an operator [default: \
                      the policy, then an operator]";

#[derive(clap::Args)]
#[command(
after_help = "Prints its URL first. `skillrein fleet key FILE` makes a secret.",
mut_arg("broker", |flag| flag.help(BROKER))
)]
pub struct Args {
    /// HOST:PORT, or only a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = address)]
    listen: SocketAddr,
    /// Serve one client on standard input and output instead
    #[arg(long, conflicts_with_all = ["listen", "tls_cert"])]
    stdio: bool,
    /// The secret that one client signs with
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// That client's key id
    #[arg(long, value_name = "ID", default_value = "default", requires = "secret_file")]
    key_id: Name,
    /// A folder with a secret ID.key for each client; changes apply at once
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
    /// Public keys of more operators, one to a line, besides your own
    #[arg(long = "operator", value_name = "FILE")]
    operators: Vec<PathBuf>,
    /// postgres://… to share with replicas, or an SQLite file [default: one in the state folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    #[command(flatten)]
    gate: GateArgs,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Export steps and verdicts to this OTLP/HTTP collector
    #[arg(long, value_name = "URL", value_parser = http_url)]
    otlp: Option<url::Url>,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.strip_prefix(':').unwrap_or(text).parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)),
    }
    .ok_or("write a port or HOST:PORT, as in 0.0.0.0:8787 or [::1]:8787")
}

pub fn run(args: Args) -> Result<Exit> {
    let Args { listen, stdio, secret_file, key_id, keys, tls_cert, tls_key, .. } = args;
    let Args { operators, database, gate: GateArgs { profile, policy, broker }, otlp, .. } = args;
    if secret_file.is_none() && keys.is_none() {
        return Err(Error::input("a Guardian needs its clients' secrets").help(
            "make one with `skillrein fleet key keys/NAME.key` and add --keys keys, or name one \
             with --secret-file",
        ));
    }
    let transport =
        if stdio { Transport::Stdio } else { Transport::Http(listen, tls_cert.zip(tls_key)) };
    let keys = KeyFiles { single: secret_file.map(|file| (key_id, file)), folder: keys };
    let broker = broker.unwrap_or_default();
    let console = Console::new(Home::from_env()?, Vec::new());
    let options = Options { transport, keys, operators, database, profile, policy, broker, otlp };
    server::serve(options, |admin| console::routes(console, admin))?;
    Ok(SUCCESS)
}
