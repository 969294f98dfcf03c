//! The steps that `add`, `sync`, `update` and `rollback` share.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    io::{self, IsTerminal},
    path::Path,
};

use skillrein_core::{
    audit::{Event, Log},
    base::{
        Result,
        error::Fault,
        text::{abridge, note, say},
    },
    ledger::{Pinned, Subject, Terms},
    lock::{Locked, Root, Source},
    model::{Digest, Level, SkillName},
    skill::{Frontmatter, Listing, SkillDir, Tree},
    trust::{
        Trust, Verified,
        oms::{Origin, Publishers},
    },
};

use super::status::Paths;
use crate::{
    cli::{
        BAD_INPUT, Exit, FAILED_CHECK, Operator, SUCCESS, progress, report,
        vet::{Review, ReviewArgs, Reviewed},
    },
    install::{Candidate, Installer, Outcome, Sessions},
};

pub struct Desk {
    pub operator: Operator,
    pub installer: Installer,
    sessions: OnceCell<Sessions>,
}

/// Does `work` for each item; one that fails does not hold up the rest.
pub fn each<T>(items: impl IntoIterator<Item = T>, mut work: impl FnMut(T) -> Result<()>) -> Exit {
    let exits = items.into_iter().map(|item| {
        let Err(error) = work(item) else { return SUCCESS };
        report(&error);
        if error.fault == Fault::Input { BAD_INPUT } else { FAILED_CHECK }
    });
    exits.max().unwrap_or(SUCCESS)
}

/// How an installed folder differs from what was put there.
struct Edits<'a> {
    place: &'a Path,
    now: Listing,
    lines: Vec<String>,
}

fn local_edits<'a>(places: &'a [SkillDir], installed: &Listing) -> Vec<Edits<'a>> {
    let edits = places.iter().filter_map(|SkillDir { path: place, .. }| {
        let now = Listing::of(&Tree::read(place).ok()?);
        Some(Edits { place, lines: now.changes_since(installed, Some(place)), now })
    });
    edits.filter(|it| !it.lines.is_empty()).collect()
}

impl Desk {
    pub fn open() -> Result<Self> {
        let operator = Operator::load()?;
        let installer = Installer::open(&operator.home, &operator.ledger)?;
        Ok(Self { operator, installer, sessions: OnceCell::new() })
    }

    /// Reviews `candidate` and installs it. `before` is the entry that it is a version of.
    pub fn adopt(
        &mut self,
        candidate: &Candidate,
        into: BTreeSet<Root>,
        before: Option<&Locked>,
        args: &ReviewArgs,
    ) -> Result<()> {
        let Candidate { skill, source, path, reference, commit, notices, .. } = candidate;
        let name = &skill.name;
        // A folder found in an allowed one may be a link out of it.
        self.installer.policy.check_source(source)?;
        let tree = progress::showing(|_| Tree::read(&skill.path))?;
        let mut locked = Locked {
            source: source.clone(),
            path: path.clone(),
            reference: reference.clone(),
            commit: commit.clone(),
            digest: tree.digest(),
            into,
            approval: String::new(),
            signature: String::new(),
            files: Listing::of(&tree),
        };
        let places = self.installer.project.places(name, &locked.into)?;
        let approved = before.map(|it| it.verify(name, &self.operator.trust)).and_then(|it| {
            it.inspect_err(|why| {
                note!("note: the lock's entry for {name} is not trusted: {}", why.message)
            })
            .ok()
        });
        let pinned = before.zip(approved.as_ref()).map(|(it, was)| self.installer.at_hand(it, was));
        let pinned = pinned.transpose()?.flatten();
        // A new version keeps the level and the label, whether or not the old bytes are at hand.
        // Evidence is for the old bytes alone.
        let ceiling =
            |it: &Locked| if it.digest == locked.digest { Level::Formal } else { Level::Declared };
        let claimed =
            before.and_then(|it| Some(it.signed().ok()?.claim().verification.min(ceiling(it))));
        let args = &ReviewArgs {
            level: args.level.or(claimed),
            label: args.label.clone().or(approved.map(|it| it.manifest().label.clone())),
            ..args.clone()
        };
        if let Some((before, pinned)) = before.zip(pinned.as_ref())
            && self.is_current(before, &locked, pinned, args)
        {
            // The commit stays, so that a change elsewhere in the source does not touch the lock.
            let commit = if before.reference == *reference { &before.commit } else { commit };
            let Locked { reference, path, into, .. } = locked;
            let locked = Locked { commit: commit.clone(), reference, path, into, ..before.clone() };
            let edits =
                if locked == *before { local_edits(&places, &locked.files) } else { Vec::new() };
            if edits.is_empty() {
                return self.install(&locked, pinned);
            }
            say!("{name} is unchanged at its source");
            return self.show_edits(edits, "which stay until `skillrein sync`");
        }

        say!("{name} from {}", locked.describe());
        notices.iter().for_each(|notice| note!("note: {notice}"));
        self.show_claims(&skill.path, &tree)?;
        let mut edits = local_edits(&places, before.map_or(&locked.files, |it| &it.files));
        edits.retain(|edit| edit.now != locked.files);
        self.show_edits(edits, "and a copy will be kept")?;
        if commit.is_some() && !args.yes && io::stdin().is_terminal() {
            say!("  until you answer, its files are in {}", self.short(&skill.path)?);
        }
        let sessions = self.sessions.get_or_init(|| Sessions::read(&self.operator.home));
        let review = Review::prepare(skill, pinned.as_ref(), args, &self.operator, sessions)?;
        let Reviewed { tree, terms, accepted } = review.ask()?;
        (locked.digest, locked.files) = (tree.digest(), Listing::of(&tree));
        let verified = self.sign(name, &mut locked, terms, accepted)?;
        let pinned =
            progress::showing(|_| self.operator.ledger.keep(verified, &tree, &skill.path))?;
        self.install(&locked, &pinned)
    }

    fn show_edits(&self, edits: Vec<Edits<'_>>, fate: &str) -> Result<()> {
        for Edits { place, lines, .. } in edits {
            say!("  {} has changes of its own, {fate}:", self.short(place)?);
            abridge(lines.into_iter(), 20).iter().for_each(|line| say!("    {line}"));
        }
        Ok(())
    }

    /// Whether the approval in the lock already says what a new one would.
    fn is_current(
        &self,
        before: &Locked,
        new: &Locked,
        pinned: &Pinned,
        args: &ReviewArgs,
    ) -> bool {
        let was = pinned.manifest();
        let moved = Locked { into: new.into.clone(), ..before.clone() };
        (before.digest, &before.source) == (new.digest, &new.source)
            && (args.caps.is_empty() || BTreeSet::from_iter(args.caps.iter().cloned()) == was.caps)
            && args.label.as_ref().is_none_or(|label| *label == was.label)
            && args.level() == was.verification
            && self.installer.admit(&was.name, &moved, &self.operator.trust).is_ok()
    }

    fn show_claims(&self, dir: &Path, tree: &Tree) -> Result<()> {
        let origin = Origin::check(dir, tree, &Publishers::load(&self.operator.home)?);
        say!("  origin: {}", origin.message.as_deref().unwrap_or("unsigned"));
        abridge(origin.files.into_iter(), 20).iter().for_each(|line| say!("    {line}"));
        let (frontmatter, warnings) = Frontmatter::read(dir, tree);
        frontmatter.author.iter().for_each(|author| say!("  claims to be by {author}"));
        warnings.iter().for_each(|warning| say!("  warning: {warning}"));
        Ok(())
    }

    /// Signs an approval of `locked` under the operator's key, into the entry, and logs it.
    pub fn sign(
        &mut self,
        name: &SkillName,
        locked: &mut Locked,
        terms: Terms,
        accepted: Vec<String>,
    ) -> Result<Verified> {
        let Operator { home, settings, ledger, trust, .. } = &mut self.operator;
        let key;
        (key, *trust) = Trust::for_approving(home, settings)?;
        let project = &self.installer.project;
        let last = project.get(name).and_then(|it| it.verify(name, trust).ok());
        let after = last.map_or(0, |it| it.manifest().version);
        let subject =
            Subject { name, digest: locked.digest, source: locked.source.to_string(), after };
        let verified = ledger.sign(subject, terms, &key, trust)?;
        let (path, manifest) = (project.lock_path().into(), verified.manifest().clone());
        Log::announce(home, Event::SkillApproved { path, manifest, accepted })?;
        locked.approval = verified.signed().canonical().to_owned();
        locked.signature = verified.signed().signature().to_owned();
        Ok(verified)
    }

    pub fn install(&mut self, locked: &Locked, pinned: &Pinned) -> Result<()> {
        let name = &pinned.manifest().name;
        let was = self.installer.project.get(name).cloned();
        let outcome = progress::showing(|_| self.installer.install(locked, pinned))?;
        match (outcome.written.is_empty(), was.as_ref() == Some(locked)) {
            (true, true) => say!("{name} is up to date"),
            (true, false) => say!("locked {name} {}", locked.digest.short()),
            (false, _) => self.show(name, locked.digest, &outcome)?,
        }
        Ok(())
    }

    pub fn show(&self, name: &SkillName, digest: Digest, outcome: &Outcome) -> Result<()> {
        let places: Result<Vec<_>> = outcome.written.iter().map(|path| self.short(path)).collect();
        say!("installed {name} {} in {}", digest.short(), places?.join(", "));
        for kept in &outcome.kept {
            say!("  kept what was in {} at {}", self.short(&kept.place)?, kept.copy.display());
        }
        Ok(())
    }

    pub fn short(&self, path: &Path) -> Result<String> {
        Ok(Paths::new(&self.operator.home)?.short(path))
    }

    pub fn is_same_source(&self, one: &Source, other: &Source) -> bool {
        let project = &self.installer.project.dir;
        one.identity(project) == other.identity(project)
    }
}
