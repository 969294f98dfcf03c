//! The flags that every kind of session takes.

use std::path::PathBuf;

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{Error, Result, error::Fault, home::Home},
    gate::BrokerChoice,
    model::{Label, Profile, Settings},
};
use skillrein_guardian::client::Choice;
use skillrein_runtime::{Asked, Bootstrap, Deciders, FAILED, SessionKind, Terms, broker::Screen};

use super::{BAD_INPUT, Exit, report};

/// What a Guardian takes too.
#[derive(clap::Args)]
pub struct GateArgs {
    #[arg(long, value_enum, default_value_t)]
    pub profile: Profile,
    /// More rules, besides those in your policy.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Who decides what was not granted [default: the policy, then you]
    #[arg(long, value_enum)]
    pub broker: Option<BrokerChoice>,
}

#[derive(clap::Args)]
pub struct TermsArgs {
    /// The folder to work in [default: the current one; for a whole session, its repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    gate: GateArgs,
    /// Pass this variable to commands although it looks like a credential
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    #[command(flatten)]
    guardian: Choice,
}

impl TermsArgs {
    pub fn split(self) -> (Terms, Choice) {
        let Self { workspace, gate: GateArgs { profile, policy, broker }, env, guardian } = self;
        let broker = broker.unwrap_or_default();
        (Terms { workspace, profile, policy, broker, env, confined_agent: None }, guardian)
    }
}

pub fn bootstrap(kind: SessionKind, terms: &Terms) -> Result<Bootstrap> {
    Bootstrap::new(kind, Home::from_env()?, terms, &AGENT_FILES)
}

/// The person, on this `screen` and in the inbox, and any Guardian.
pub fn deciders(
    boot: &Bootstrap,
    guardian: Choice,
    screen: Option<Box<dyn Screen>>,
) -> Result<Deciders> {
    Ok(Deciders {
        asked: Asked::Person(screen),
        overseer: guardian.overseer(&boot.home, boot.policy())?,
    })
}

/// Reads a label in the operator's lattice.
pub fn label(text: &str) -> Result<Label, String> {
    let settings = Home::from_env().and_then(|home| Settings::load(&home));
    settings.map_err(|error| error.message)?.lattice.label(text)
}

fn variable_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('=') {
        return Err("give only the name, and set its value in your own environment");
    }
    Ok(text.to_owned())
}

/// Reports an error that ends a session, and gives the status for it.
pub fn fail(error: Error) -> Exit {
    report(&error);
    if error.fault == Fault::Input { BAD_INPUT } else { FAILED }
}
