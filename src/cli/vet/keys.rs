//! Proposing, in a review, the credentials that a skill expects.

use skillrein_core::{
    base::{
        Result,
        text::{abridge, say},
    },
    model::{Capability, credential::SECRET_GRANT},
};
use skillrein_scan::WantedKey;

use crate::{cli::confirm, install::keys::Proposal};

const MOST_SHOWN: usize = 8;

pub fn show(proposals: &[Proposal]) {
    let line = |proposal: &Proposal| {
        let WantedKey { variable, place, .. } = &proposal.key;
        let first = proposal.command_to_bind().map(|line| format!("run `{line}`, then "));
        let first = first.unwrap_or_default();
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
