//! `skillrein ui` and `skillrein report`.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use skillrein_agents::Search;
use skillrein_core::{
    base::{
        Context, Error, Result, files,
        home::{self, Home},
        text::{note, say},
    },
    model::{Endpoint, Settings},
};
use skillrein_guardian::{
    client::{Address, AdminClient},
    operator::AdminRequest,
};

use super::{Exit, SUCCESS, audit::Which, fleet};
use crate::console::{self, Console};

#[derive(clap::Args)]
#[command(after_help = "Prints its URL first. Keep that secret: whoever has it can approve.")]
pub struct Args {
    /// A skill, or a folder to search [default: the agents' folders, in this project and at home]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// HOST:PORT, or only a port on loopback [default: any free one]
    #[arg(long, value_name = "ADDR", value_parser = fleet::address)]
    listen: Option<SocketAddr>,
    /// Serve nothing: print a link that signs you in to this Guardian's console for 12 hours
    #[arg(long, value_name = "URL", conflicts_with_all = ["dirs", "listen"], help_heading = "Guardian")]
    guardian: Option<Address>,
    /// The PEM authority of its certificate [default: this machine's]
    #[arg(long, value_name = "FILE", requires = "guardian", help_heading = "Guardian")]
    guardian_ca: Option<PathBuf>,
    /// The OpenSSH Ed25519 key that it knows you by [default: your operator's key]
    #[arg(long, value_name = "FILE", requires = "guardian", help_heading = "Guardian")]
    key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    #[command(flatten)]
    which: Which,
    /// Where to write it; `-` is standard output [default: skillrein-SESSION.html]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit> {
    let home = Home::from_env()?;
    if let Some(guardian) = &args.guardian {
        return sign_in(&home, guardian, &args);
    }
    args.dirs.iter().try_for_each(|dir| Search::default().folder(dir))?;
    let address = args.listen.unwrap_or(([127, 0, 0, 1], 0).into());
    console::listen(Console::new(home, args.dirs), address, || {
        note!(
            "skillrein: open that link. Until Ctrl-C, sessions with no terminal wait for you there"
        );
        if !address.ip().is_loopback() {
            note!("skillrein: the network can read this console and its token; prefer `ssh -L`");
        }
        warn_if_saved();
    })?;
    Ok(SUCCESS)
}

fn warn_if_saved() {
    let is_file =
        |stat: rustix::fs::Stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file();
    if rustix::fs::fstat(io::stdout()).is_ok_and(is_file) {
        note!("skillrein: the link went into a file. Keep that out of every workspace");
    }
}

fn sign_in(home: &Home, guardian: &Address, args: &Args) -> Result<Exit> {
    let url = url::Url::parse(&guardian.to_string()).and_then(|base| base.join("console/"));
    let url = url.map_err(Error::input)?;
    check_private(&url)?;
    let client =
        AdminClient::connect(home, guardian, args.guardian_ca.as_deref(), args.key.as_deref())?;
    // So that an unknown key is explained here, with the way out.
    client.send::<serde_json::Value>(AdminRequest::Sessions { all: false })?;
    let pass = console::issue_pass(client.key(), client.guardian(), url.authority());
    say!("{url}#token={pass}");
    note!("skillrein: for 12 hours, whoever has that link acts in your name");
    warn_if_saved();
    Ok(SUCCESS)
}

/// The browser sends the pass with each request.
fn check_private(url: &url::Url) -> Result<()> {
    if url.scheme() == "https" || Endpoint::of_url(url).is_some_and(|it| it.is_loopback()) {
        return Ok(());
    }
    Err(Error::input(format!(
        "whoever reads the network on the way to {url} could act in your name"
    ))
    .help("serve it with --tls-cert and use https://, or forward its port with `ssh -L`"))
}

pub fn report(args: &ReportArgs) -> Result<Exit> {
    let home = Home::from_env()?;
    // For the names of its ranks. A log can be read whatever is wrong with the settings.
    let _ = Settings::load(&home);
    let id = args.which.id(&home)?;
    let html = console::report(&home, &id)?;
    let path = args.output.clone().unwrap_or_else(|| format!("skillrein-{id}.html").into());
    if path.as_os_str() == "-" {
        return io::stdout().write_all(html.as_bytes()).doing("print the report").map(|()| SUCCESS);
    }
    let real = home::resolve(&std::path::absolute(&path).at("resolve", &path)?);
    let written = match real.exists() && !real.is_file() {
        true => std::fs::write(&real, html).at("write", &path),
        false => files::replace(&real, html.as_bytes(), 0o600),
    };
    written.map_err(|e| e.blame_input().help("name another file with --output"))?;
    say!("{}", path.display());
    Ok(SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_is_not_issued_for_plain_http_beyond_loopback() {
        let is_issued = |url: &str| check_private(&url.parse().unwrap()).is_ok();
        assert!(is_issued("https://guardian.test/") && is_issued("http://127.0.0.1:8787/"));
        assert!(!is_issued("http://guardian.test/") && !is_issued("http://192.0.2.1:8787/"));
    }
}
