//! `skillrein sync`, `update`, `rollback` and `remove`.

use skillrein_core::{
    approval::{Operator, Reviewed},
    base::{Error, Result, text::say},
    ledger::Terms,
    lock::Locked,
    model::{Capability, Level, Manifest, SkillName},
};

use super::{
    install::{install, review_and_install, show_installed, show_kept},
    status::Paths,
};
use crate::{
    cli::{Exit, SUCCESS, confirm_approval, each, print_details, vet::ReviewArgs},
    install::{Extent, Installer},
};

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
    let mut installer = Installer::open()?;
    Ok(each(by_source(installer.project.select(&[])?), |(name, locked)| {
        let verified = installer.admit(&name, &locked)?;
        let pinned = installer.obtain(&locked, verified)?;
        install(&mut installer, &locked, &pinned)
    }))
}

pub fn update(args: &UpdateArgs) -> Result<Exit> {
    let mut installer = Installer::open()?;
    let entries = by_source(installer.project.select(&args.names)?);
    // Where `sync` has not run, the locked bytes are needed for the diff. If they cannot be had,
    // the review is of the whole skill.
    for (name, locked) in &entries {
        if let Ok(verified) = locked.verify(name, &installer.operator.trust) {
            let _ = installer.obtain(locked, verified);
        }
    }
    Ok(each(entries, |(name, locked)| {
        let reference = args.reference.clone().or(locked.reference.clone());
        let extent = match locked.verify(&name, &installer.operator.trust) {
            Ok(_) => Extent::Whole,
            Err(_) => Extent::unvouched(locked.commit.is_some()),
        };
        let candidate = installer.fetch_locked(&name, &locked, reference, extent)?;
        if candidate.source == locked.source && candidate.path != locked.path {
            say!("{name} has moved from /{} to /{} in its source", locked.path, candidate.path);
        }
        review_and_install(
            &mut installer,
            &candidate,
            locked.into.clone(),
            Some(&locked),
            &args.review,
        )
    }))
}

pub fn remove(names: &[SkillName]) -> Result<Exit> {
    let mut installer = Installer::open()?;
    Ok(each(installer.project.select(names)?, |(name, locked)| {
        let outcome = installer.remove(&name, &locked)?;
        let paths = Paths::new(&installer.operator.home)?;
        let places = outcome.written.iter().map(|path| paths.short(path));
        let places = Vec::from_iter(places.chain([paths.short(&installer.project.lock_path())]));
        say!("removed {name} from {}", places.join(", "));
        show_kept(&outcome, &paths);
        Ok(())
    }))
}

/// Entries that come together share one fetch.
fn by_source(mut entries: Vec<(SkillName, Locked)>) -> Vec<(SkillName, Locked)> {
    entries.sort_by_cached_key(|(_, locked)| {
        (
            locked.source.to_string(),
            locked.reference.clone(),
            locked.commit.as_ref().map(ToString::to_string),
        )
    });
    entries
}

/// An older approval would be a replay, so the old bytes get a new one on their last terms.
pub fn rollback(args: &RollbackArgs) -> Result<Exit> {
    let mut installer = Installer::open()?;
    for (name, current) in installer.project.select(std::slice::from_ref(&args.name))? {
        let previous = installer.previous(&name, &current)?.ok_or_else(|| {
            Error::check(format!("no earlier version of {name} was installed here"))
                .help("choose one at its source with `skillrein update NAME --ref REF`")
        })?;
        let mut locked = previous.locked;
        locked.into.clone_from(&current.into);
        let old = locked.verify(&name, &installer.operator.trust).map_err(|refusal| {
            Error::check(format!("the earlier version of {name} is refused: {}", refusal.message))
                .help("choose another with `skillrein update NAME --ref REF`")
        })?;
        installer.policy.check_source(&locked.source)?;
        let old = installer.obtain(&locked, old)?;

        say!("{name} goes back to {}, from {}", locked.digest.short(), locked.describe());
        print_details(&locked.files.changes_since(&current.files, None), 20);
        let Operator { ledger, trust, .. } = &installer.operator;
        let places = installer.project.places(&name, &locked.into)?;
        let latest =
            |digest| places.first().and_then(|place| ledger.latest_approval(place, digest, trust));
        let Manifest { verification: mut level, label, mut caps, mut evidence, .. } =
            latest(locked.digest).as_ref().unwrap_or(old.verified()).manifest().clone();
        // An update keeps every grant, so one that is gone was taken away.
        let now = latest(current.digest).or_else(|| current.verify(&name, trust).ok());
        let is_gone =
            |cap: &Capability| now.as_ref().is_some_and(|now| !now.manifest().caps.contains(cap));
        for cap in caps.extract_if(.., is_gone) {
            say!("  still not granted: {cap}");
            // Evidence is for one set of grants.
            (level, evidence) = (level.min(Level::Declared), None);
        }
        say!("  level {level}, label {label}");
        caps.iter().for_each(|cap| say!("  grant {cap}"));
        let edits = Vec::from_iter(previous.kept.into_iter().filter(|kept| kept.copy.exists()));
        for kept in &edits {
            let place = Paths::new(&installer.operator.home)?.short(&kept.place);
            say!("  {place} gets its own changes back, which stay unapproved");
        }
        if !args.yes {
            confirm_approval(name.as_str(), &format!("Approve that version of {name} again?"))?;
        }
        let terms = Terms { level, label, caps, evidence };
        let reviewed = Reviewed {
            tree: old.tree().clone(),
            terms,
            accepted: Vec::new(),
            declined: Vec::new(),
        };
        let pinned = installer.approve(&name, &mut locked, reviewed, old.dir())?;
        let outcome = installer.roll_back(&locked, &pinned, &edits)?;
        show_installed(&installer.operator.home, &name, locked.digest, &outcome)?;
    }
    Ok(SUCCESS)
}
