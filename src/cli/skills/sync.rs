//! `skillrein sync`, `update` and `rollback`.

use std::path::{Path, PathBuf};

use skillrein_core::{
    base::{
        Error, Result,
        text::{abridge, say},
    },
    ledger::Terms,
    lock::{Locked, Request},
    model::{Manifest, SkillName},
};

use super::desk::{Desk, each};
use crate::cli::{Exit, SUCCESS, confirm, vet::ReviewArgs};

#[derive(clap::Args)]
pub struct UpdateArgs {
    /// Which skills [default: all in skillrein.lock]
    #[arg(value_name = "NAME")]
    names: Vec<SkillName>,
    /// Follow this branch, tag or commit from now on
    #[arg(long = "ref", value_name = "REF", requires = "names")]
    reference: Option<String>,
    #[command(flatten)]
    review: ReviewArgs,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    name: SkillName,
    /// Approve the earlier version again without being asked
    #[arg(long, short)]
    yes: bool,
}

pub fn sync() -> Result<Exit> {
    let mut desk = Desk::open()?;
    Ok(each(by_source(desk.installer.project.select(&[])?), |(name, locked)| {
        let verified = desk.installer.admit(&name, &locked, &desk.operator.trust)?;
        let pinned = desk.installer.obtain(&locked, verified)?;
        desk.install(&locked, &pinned)
    }))
}

pub fn update(args: &UpdateArgs) -> Result<Exit> {
    let mut desk = Desk::open()?;
    let entries = by_source(desk.installer.project.select(&args.names)?);
    // Where `sync` has not run, the locked bytes are needed for the diff. If they cannot be had,
    // the review is of the whole skill.
    for (name, locked) in &entries {
        if let Ok(verified) = locked.verify(name, &desk.operator.trust) {
            let _ = desk.installer.obtain(locked, verified);
        }
    }
    Ok(each(entries, |(name, locked)| {
        let request = Request {
            source: locked.source.clone(),
            reference: args.reference.clone().or(locked.reference.clone()),
            within: PathBuf::new(),
        };
        let offer = desk.installer.fetch(request, locked.commit.is_some())?;
        let candidate = offer.take(Path::new(&locked.path), Some(&name))?;
        desk.adopt(&candidate, locked.into.clone(), Some(&locked), &args.review)
    }))
}

/// Entries that come together share one fetch.
fn by_source(mut entries: Vec<(SkillName, Locked)>) -> Vec<(SkillName, Locked)> {
    entries.sort_by_cached_key(|(_, it)| {
        (it.source.to_string(), it.reference.clone(), it.commit.as_ref().map(ToString::to_string))
    });
    entries
}

/// An older approval would be a replay, so the old bytes get a new one on their old terms.
pub fn rollback(args: &RollbackArgs) -> Result<Exit> {
    let mut desk = Desk::open()?;
    for (name, current) in desk.installer.project.select(std::slice::from_ref(&args.name))? {
        let step = desk.installer.previous(&name, &current)?.ok_or_else(|| {
            Error::check(format!("no earlier version of {name} was installed here"))
                .help("choose one at its source with `skillrein update NAME --ref REF`")
        })?;
        let mut locked = step.locked;
        locked.into = current.into;
        let old = locked.verify(&name, &desk.operator.trust).map_err(|refusal| {
            Error::check(format!("the earlier version of {name} is refused: {}", refusal.message))
                .help("choose another with `skillrein update NAME --ref REF`")
        })?;
        desk.installer.policy.check_source(&locked.source)?;
        let old = desk.installer.obtain(&locked, old)?;

        say!("{name} goes back to {}, from {}", locked.digest.short(), locked.describe());
        let changes = locked.files.changes_since(&current.files, None);
        abridge(changes.into_iter(), 20).iter().for_each(|line| say!("    {line}"));
        let Manifest { verification: level, label, caps, evidence, .. } = old.manifest().clone();
        say!("  level {level}, label {label}");
        caps.iter().for_each(|cap| say!("  grant {cap}"));
        let edits = Vec::from_iter(step.kept.into_iter().filter(|kept| kept.copy.exists()));
        for kept in &edits {
            say!("  {} gets its own changes back, which stay unapproved", desk.short(&kept.place)?);
        }
        if !args.yes && !confirm(&format!("Approve that version of {name} again?"))? {
            return Err(Error::check(format!("{name} was not approved, so nothing changed")));
        }
        let verified =
            desk.sign(&name, &mut locked, Terms { level, label, caps, evidence }, Vec::new())?;
        let pinned = desk.operator.ledger.keep(verified, old.tree(), old.dir())?;
        let outcome = desk.installer.roll_back(&locked, &pinned, &edits)?;
        desk.show(&name, locked.digest, &outcome)?;
    }
    Ok(SUCCESS)
}
