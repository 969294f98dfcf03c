//! Proposing, in a review, the credentials that a skill expects.

use std::{collections::BTreeSet, env, path::Path};

use skillrein_core::{
    base::{
        Result,
        home::Home,
        text::{abridge, say},
    },
    model::{
        Capability,
        credential::{SECRET_GRANT, SecretsFile, Source},
        services::Service,
    },
    skill::Tree,
};
use skillrein_scan::{self as scan, WantedKey};

use crate::cli::confirm;

const MOST_SHOWN: usize = 8;

pub struct Proposal {
    key: WantedKey,
    /// The person's binding or a well-known one exists, and `key` has its hosts.
    is_bound: bool,
    /// Its value can be had here.
    is_available: bool,
}

/// Those that `granted` does not hold yet.
pub fn propose(
    home: &Home,
    dir: &Path,
    tree: &Tree,
    granted: &BTreeSet<Capability>,
) -> Result<Vec<Proposal>> {
    let own = SecretsFile::load(home)?.secrets;
    let propose = |mut key: WantedKey| {
        let known = Service::of_variable(&key.variable).map(|it| it.binding(&key.variable));
        let binding = key.variable.parse().ok().and_then(|name| own.get(&name)).or(known.as_ref());
        if let Some(binding) = binding {
            key.hosts = binding.hosts.iter().map(ToString::to_string).collect();
        }
        let is_set = env::var_os(&key.variable).is_some();
        let is_available =
            binding.is_some_and(|it| is_set || !matches!(it.source, Source::Variable));
        Proposal { key, is_bound: binding.is_some(), is_available }
    };
    let all = scan::wanted_keys(dir, tree)?.into_iter().map(propose);
    Ok(all.filter(|it| it.grants().next().is_some_and(|grant| !granted.contains(&grant))).collect())
}

pub fn show(proposals: &[Proposal]) {
    let line = |Proposal { key: WantedKey { variable, place, hosts }, is_bound, .. }: &Proposal| {
        let flags = String::from_iter(hosts.iter().map(|host| format!(" --host {host}")));
        let flags = if hosts.is_empty() { " --host HOST" } else { &flags };
        let first = if *is_bound {
            String::new()
        } else {
            format!("run `skillrein secret add {variable}{flags}`, then ")
        };
        format!(
            "may want the key {variable}  {place}; to allow it, {first}grant tool.invoke({SECRET_GRANT}{variable})"
        )
    };
    abridge(proposals.iter().map(line), MOST_SHOWN).iter().for_each(|line| say!("  {line}"));
}

/// A credential is never granted along with the rest: each is a question of its own.
pub fn ask(proposals: &[Proposal], skill: &str) -> Result<Vec<Capability>> {
    let mut grants = Vec::new();
    for proposal in proposals.iter().filter(|it| it.is_available).take(MOST_SHOWN) {
        let (variable, hosts) = (&proposal.key.variable, proposal.key.hosts.join(", "));
        if confirm(&format!(
            "Let {skill} reach {hosts} with your {variable}, which it will not see?"
        ))? {
            grants.extend(proposal.grants());
        }
    }
    Ok(grants)
}

impl Proposal {
    /// The credential's, and then its hosts'.
    fn grants(&self) -> impl Iterator<Item = Capability> {
        let own = format!("tool.invoke({SECRET_GRANT}{})", self.key.variable);
        let hosts = self.key.hosts.iter().map(|host| format!("net.egress({host})"));
        [own].into_iter().chain(hosts).flat_map(|text| text.parse())
    }
}
