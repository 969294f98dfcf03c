//! Commands of the ACS Guardian.

mod changes;
mod key;
mod reports;
mod serve;
mod verify;

use std::path::PathBuf;

use serde::{Serialize, de::DeserializeOwned};
pub(super) use serve::address;
use skillrein_core::{
    audit::{Event, FleetEvent, Log},
    base::{Context, Error, Result, home::Home},
    policy::Policy,
};
use skillrein_guardian::{
    client::{self, Address, AdminClient},
    operator::AdminRequest,
    wire::{Name, Uuid},
};

use super::{Exit, SUCCESS, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the ACS Guardian: one skill registry and gate for a fleet of agents
    Serve(Box<serve::Args>),
    /// Operate a Guardian: approve, revoke, answer, and see what is loaded where
    Fleet(Box<Args>),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// [default: `url` under [guardian] in your policy.toml, or http://127.0.0.1:8787]
    #[arg(long, global = true, value_name = "URL", help_heading = "Guardian")]
    guardian: Option<Address>,
    /// The PEM authority of its certificate [default: this machine's]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Guardian")]
    guardian_ca: Option<PathBuf>,
    /// The OpenSSH Ed25519 key that you sign orders with [default: your operator's key]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Guardian")]
    key: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long, global = true, help_heading = "Guardian")]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make or rotate a client's secret
    Key(key::Args),
    /// Approve a name and digest for the whole fleet
    Approve(Box<changes::ApproveArgs>),
    /// Let operators read a skill in the Guardian's console, without approving it
    ///
    /// `fleet approve DIR` does this too. The Guardian gets each file's name and hash, and up to
    /// 4 MiB of text. Binary files and secret files such as .env stay here, and a key or
    /// password that is recognised in any other file is redacted.
    Upload {
        dir: PathBuf,
        /// The id that agents register the folder under [default: its name]
        #[arg(long, value_name = "ID")]
        id: Option<Name>,
    },
    /// Revoke a digest for the whole fleet, for good
    Revoke(changes::RevokeArgs),
    /// Show the questions and the denied skills that wait for an operator
    Pending,
    /// Allow or deny a call that an agent is waiting on
    Answer { question: Name, answer: changes::AllowOrDeny },
    /// Show the sessions in which a skill is loaded
    Where {
        #[arg(value_name = "DIGEST|NAME")]
        skill: Name,
        /// Also where it was, or is only registered
        #[arg(long)]
        all: bool,
    },
    /// Show every skill that was approved, revoked or registered
    Skills,
    /// Show the sessions that have not ended
    Sessions {
        /// Also those that have
        #[arg(long)]
        all: bool,
    },
    /// Show a session's steps and verdicts, and verify its chain
    Chain { session: Uuid },
    /// Print a session's bill of materials as CycloneDX 1.6
    Agbom { session: Uuid },
    /// Compare a machine's log with the checkpoints that it lodged
    CheckLog {
        /// The file that `skillrein audit path` names, or a copy of it
        file: PathBuf,
    },
    /// Show what operators have changed
    History,
    /// Delete the sessions that have long been silent, with their steps
    Prune {
        #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u16).range(1..))]
        older_than: u16,
    },
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        let Args { action, guardian, guardian_ca, key, json } = match self {
            Self::Serve(args) => return serve::run(*args),
            Self::Fleet(args) => *args,
        };
        let connect = || Fleet::connect(guardian, guardian_ca, key, json);
        match action {
            Action::Key(args) => key::run(&args),
            Action::Approve(args) => changes::approve(&connect()?, *args),
            Action::Upload { dir, id } => changes::upload(&connect()?, &dir, id),
            Action::Revoke(args) => changes::revoke(&connect()?, args),
            Action::Answer { question, answer } => changes::answer(&connect()?, question, answer),
            Action::Prune { older_than } => changes::prune(&connect()?, older_than),
            Action::Pending => connect()?.ask(AdminRequest::Pending {}, reports::pending),
            Action::Where { skill, all } => {
                let show = |found: &Vec<_>| reports::skill_presence(found);
                connect()?.ask(AdminRequest::Where { skill: changes::in_full(skill)?, all }, show)
            }
            Action::Skills => {
                connect()?.ask(AdminRequest::Skills {}, |all: &Vec<_>| reports::skills(all))
            }
            Action::Sessions { all } => connect()?
                .ask(AdminRequest::Sessions { all }, |all: &Vec<_>| reports::sessions(all)),
            Action::History => {
                connect()?.ask(AdminRequest::History {}, |all: &Vec<_>| reports::history(all))
            }
            Action::Agbom { session } => {
                let bom: serde_json::Value =
                    connect()?.client.send(AdminRequest::Agbom { session })?;
                print_json(&bom).map(|()| SUCCESS)
            }
            Action::Chain { session } => verify::chain(&connect()?, &session),
            Action::CheckLog { file } => verify::log(&connect()?, &file),
        }
    }
}

/// An operator, at a Guardian.
struct Fleet {
    home: Home,
    address: Address,
    client: AdminClient,
    json: bool,
}

impl Fleet {
    fn connect(
        address: Option<Address>,
        roots: Option<PathBuf>,
        key: Option<PathBuf>,
        json: bool,
    ) -> Result<Self> {
        let home = Home::from_env()?;
        let address =
            client::chosen(address, &Policy::operators(&home, None)?, |table| table.url.as_ref())?;
        let address =
            address.map_or_else(|| "http://127.0.0.1:8787".parse(), Ok).map_err(Error::input)?;
        let client = AdminClient::connect(&home, &address, roots.as_deref(), key.as_deref())?;
        Ok(Self { home, address, client, json })
    }

    fn ask<T: Serialize + DeserializeOwned>(
        &self,
        order: AdminRequest,
        show: impl FnOnce(&T),
    ) -> Result<Exit> {
        self.show(&self.client.send(order)?, show)
    }

    /// As `ask`, for an order that changes something. It enters the operator's own log first.
    fn change<T: Serialize + DeserializeOwned>(
        &self,
        order: AdminRequest,
        show: impl FnOnce(&T),
    ) -> Result<Exit> {
        let (url, logged) =
            (self.address.to_string(), serde_json::to_value(&order).doing("encode the order")?);
        Log::announce(&self.home, Event::Fleet(FleetEvent::Order { url, order: logged }))?;
        self.ask(order, show)
    }

    fn show<T: Serialize>(&self, answer: &T, show: impl FnOnce(&T)) -> Result<Exit> {
        if self.json {
            print_json(answer)?
        } else {
            show(answer)
        }
        Ok(SUCCESS)
    }
}
