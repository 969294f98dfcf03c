//! Whose writes go into a transaction, when commands share a layer.

use std::io;

use skillrein_sandbox::{Claims, Selection};

use super::job::Confined;

/// A command that has ended, and the running ones whose work it has built on or changed. Their
/// writes cannot be taken apart, so they are judged together, as far as they have come.
pub struct Parties {
    /// The ids of the running ones.
    pub joined: Vec<u64>,
    /// What the command itself is known to have written.
    pub own: Claims,
    pub selection: Selection,
}

impl Parties {
    /// `others` are the layer's running commands, by id.
    pub fn of(command: &Confined, others: &[(u64, &Confined)]) -> io::Result<Self> {
        let own = claims(command)?;
        let mut apart = Vec::new();
        for (id, other) in others {
            apart.push((*id, other.is_watched, claims(other)?));
        }
        let (mut together, mut joined, mut has_unwatched) =
            (own.clone(), Vec::new(), !command.is_watched);
        while let Some(place) = apart.iter().position(|(.., claims)| claims.overlaps(&together)) {
            let (id, is_watched, claims) = apart.swap_remove(place);
            joined.push(id);
            has_unwatched |= !is_watched;
            together.extend(claims);
        }
        // What nobody has claimed is taken for the work of the one that keeps no list.
        let selection = if apart.is_empty() {
            Selection::All
        } else if !has_unwatched && apart.iter().any(|(_, is_watched, _)| !is_watched) {
            Selection::Claimed(together)
        } else {
            let mut others = Claims::default();
            apart.into_iter().for_each(|(.., claims)| others.extend(claims));
            Selection::Rest { own: together, others }
        };
        Ok(Self { joined, own, selection })
    }
}

fn claims(command: &Confined) -> io::Result<Claims> {
    if command.is_watched {
        Claims::read(&command.folders.claims())
    } else {
        Ok(command.inferred.clone())
    }
}

/// What the `watched` commands have claimed, all together.
pub fn all_claims<'a>(watched: impl Iterator<Item = &'a Confined>) -> io::Result<Claims> {
    let mut all = Claims::default();
    for command in watched {
        all.extend(claims(command)?);
    }
    Ok(all)
}
