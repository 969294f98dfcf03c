//! Which Guardian a session obeys: the one that was named, or else the one in the operator's policy.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use skillrein_core::{
    base::{Error, Result, home::Home},
    gate::Overseer,
    model::GuardianPolicy,
    policy::Policy,
};

use super::{Address, session::Client};
use crate::wire::Name;

#[derive(Default, clap::Args)]
pub struct Choice {
    /// Also obey this ACS Guardian [default: `url` under [guardian] in your policy.toml]
    #[arg(long, value_name = "URL", help_heading = "Guardian")]
    guardian: Option<Address>,
    /// The secret shared with it [default: guardian.key in the configuration folder]
    #[arg(long, value_name = "FILE", help_heading = "Guardian")]
    secret_file: Option<PathBuf>,
    /// That secret's key id [default: `key_id` under [guardian], or default]
    #[arg(long, value_name = "ID", help_heading = "Guardian")]
    key_id: Option<Name>,
    /// The PEM authority of its certificate [default: this machine's]
    #[arg(long, value_name = "FILE", help_heading = "Guardian")]
    guardian_ca: Option<PathBuf>,
}

/// A value from the flag, or else from the operator's own policy. A project's is never asked.
pub fn chosen<T: FromStr<Err: Display>>(
    flag: Option<T>,
    policy: &Policy,
    key: fn(&GuardianPolicy) -> Option<&String>,
) -> Result<Option<T>> {
    let written = policy.guardian().find_map(|(file, table)| Some((file, key(table)?)));
    let (None, Some((file, text))) = (&flag, written) else { return Ok(flag) };
    text.parse().map(Some).map_err(|cause| {
        Error::input(format!("{}: `{text}` under [guardian]: {cause}", file.display()))
    })
}

impl Choice {
    pub fn overseer(self, home: &Home, policy: &Policy) -> Result<Option<Box<dyn Overseer>>> {
        let Self { guardian, secret_file, key_id, guardian_ca } = self;
        let Some(address) = chosen(guardian, policy, |table| table.url.as_ref())? else {
            if secret_file.is_some() || key_id.is_some() || guardian_ca.is_some() {
                return Err(Error::input("no Guardian is named").help("add --guardian URL"));
            }
            return Ok(None);
        };
        let key_id = match chosen(key_id, policy, |table| table.key_id.as_ref())? {
            Some(key_id) => key_id,
            None => "default".parse().map_err(Error::input)?,
        };
        let secret_file = secret_file.unwrap_or_else(|| home.config.join("guardian.key"));
        if !secret_file.exists() {
            return Err(Error::input(format!("{} does not exist", secret_file.display()))
                .help("put the secret that the Guardian's operators gave you there, or name it with --secret-file"));
        }
        let client = Client::new(address, guardian_ca.as_deref(), key_id, &secret_file)?;
        Ok(Some(Box::new(client)))
    }
}
