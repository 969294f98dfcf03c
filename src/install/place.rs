//! Putting approved bytes where agents load them.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    audit::{Event, Log},
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::Home,
        text::abridge,
    },
    ledger::{Ledger, Pinned},
    lock::{Locked, Project, Request},
    model::{Hash, RawPath, SkillName},
    policy::Policy,
    skill::{Listing, META_DIR, SkillDir, Tree, clear_litter},
    trust::{Refusal, Trust, Verified},
};

use super::{
    Offer,
    swap::{Staged, copy_all},
    trail::{Step, Trail},
};

/// A folder that held something of the person's own, and where its copy is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kept {
    pub place: RawPath,
    pub copy: RawPath,
}

#[derive(Default)]
pub struct Outcome {
    /// The folders that were written; the others held these bytes already.
    pub written: Vec<PathBuf>,
    pub kept: Vec<Kept>,
}

/// Has a project to itself for as long as it lives.
pub struct Installer {
    pub project: Project,
    pub policy: Policy,
    home: Home,
    ledger: Ledger,
    /// This project's trails, kept copies and downloads.
    state: PathBuf,
    /// The last source fetched, since one source often holds many skills.
    fetched: Option<(String, Offer)>,
    _lock: Lock,
}

impl Installer {
    pub fn open(home: &Home, ledger: &Ledger) -> Result<Self> {
        let dir = Project::find(&Project::cwd()?, home);
        let policy = Policy::load(home, None, &Project::cwd()?)?;
        let state =
            home.state.join(format!("installs/{:.16}", Hash::of(dir.as_os_str().as_bytes())));
        files::private_dir(&state)?;
        let lock = Lock::exclusive(&state.join("lock"))?;
        files::remove_tree(&state.join("scratch"))?;
        files::private_dir(&state.join("scratch"))?;
        let (home, ledger) = (home.clone(), ledger.clone().thorough());
        let project = Project::open(dir, &AGENT_FILES)?;
        Ok(Self { project, policy, home, ledger, state, fetched: None, _lock: lock })
    }

    /// Policy is asked before the source is contacted.
    pub fn fetch(&mut self, request: Request, as_git: bool) -> Result<&Offer> {
        self.policy.check_source(&request.source)?;
        let key = format!("{request:?} {as_git}");
        let offer = match self.fetched.take().filter(|(last, _)| *last == key) {
            Some((_, offer)) => offer,
            None => Offer::open(request, as_git, &self.project.dir, &self.state.join("scratch"))?,
        };
        Ok(&self.fetched.insert((key, offer)).1)
    }

    /// Checks an entry as one that may be installed here now.
    pub fn admit(&self, name: &SkillName, locked: &Locked, trust: &Trust) -> Result<Verified> {
        let refused = |it: Refusal| {
            Error::check(format!("{name}: {}", it.message)).help(Locked::help(it.reason))
        };
        let verified = locked.verify(name, trust).map_err(refused)?;
        self.policy.check_source(&locked.source)?;
        for place in self.project.places(name, &locked.into)? {
            self.ledger.check_current(&place, &verified, trust).map_err(refused)?;
        }
        Ok(verified)
    }

    /// The locked bytes, if the ledger or an installed copy has them.
    pub fn at_hand(&self, locked: &Locked, verified: &Verified) -> Result<Option<Pinned>> {
        if let Ok(pinned) = self.ledger.pin(verified.clone()) {
            return Ok(Some(pinned));
        }
        let places = self.project.places(&verified.manifest().name, &locked.into)?;
        let mut copies =
            places.iter().filter_map(|it| Some((Tree::read(&it.path).ok()?, &it.path)));
        let copy = copies.find(|(tree, _)| tree.digest() == locked.digest);
        copy.map(|(tree, dir)| self.ledger.keep(verified.clone(), &tree, dir)).transpose()
    }

    /// Exactly the locked bytes, fetched only if they are not at hand.
    pub fn obtain(&mut self, locked: &Locked, verified: Verified) -> Result<Pinned> {
        if let Some(pinned) = self.at_hand(locked, &verified)? {
            return Ok(pinned);
        }
        let name = &verified.manifest().name;
        let reference = locked.commit.as_ref().map(ToString::to_string);
        let request = Request { source: locked.source.clone(), reference, within: PathBuf::new() };
        let offer = self.fetch(request, locked.commit.is_some())?;
        let candidate = offer.take(Path::new(&locked.path), Some(name))?;
        let dir = &candidate.skill.path;
        let tree = Tree::read(dir)?;
        if tree.digest() != locked.digest {
            let changes = Listing::of(&tree).changes_since(&locked.files, Some(dir));
            return Err(Error::check(format!(
                "{name}: {} does not hold the locked bytes",
                locked.describe()
            ))
            .details(abridge(changes.into_iter(), 50))
            .help("restore them there, or review what it holds now with `skillrein update NAME`"));
        }
        self.ledger.keep(verified, &tree, dir)
    }

    /// The step that `rollback` goes back to.
    pub fn previous(&self, name: &SkillName, current: &Locked) -> Result<Option<Step>> {
        Ok(Trail::load(&self.state, name)?.before(current.digest).cloned())
    }

    /// Makes `locked` the skill's entry, and its folders hold the `pinned` bytes.
    pub fn install(&mut self, locked: &Locked, pinned: &Pinned) -> Result<Outcome> {
        let name = &pinned.manifest().name;
        let mut trail = Trail::load(&self.state, name)?;
        let replaced = self.project.get(name).filter(|old| old.digest != locked.digest).cloned();
        let outcome = self.put(locked, pinned, &[])?;
        replaced.iter().for_each(|old| trail.arrive(old, outcome.kept.clone()));
        trail.arrive(locked, Vec::new());
        trail.save()?;
        Ok(outcome)
    }

    /// As `install`, for a new approval of the `previous` step. Its local edits come back with it.
    pub fn roll_back(
        &mut self,
        locked: &Locked,
        pinned: &Pinned,
        edits: &[Kept],
    ) -> Result<Outcome> {
        let name = &pinned.manifest().name;
        let mut trail = Trail::load(&self.state, name)?;
        self.project.get(name).iter().for_each(|current| trail.step_back(current.digest));
        let outcome = self.put(locked, pinned, edits)?;
        trail.arrive(locked, Vec::new());
        trail.save()?;
        Ok(outcome)
    }

    /// All that can be slow or can fail for want of room happens before anything is replaced.
    /// The lock file is written first, so that `sync` finishes what an interruption left.
    fn put(&mut self, locked: &Locked, pinned: &Pinned, edits: &[Kept]) -> Result<Outcome> {
        let (name, tree) = (&pinned.manifest().name, pinned.tree());
        let places = self.project.places(name, &locked.into)?;
        let (mut outcome, mut staged) = (Outcome::default(), Vec::new());
        for SkillDir { path, .. } in &places {
            let now = Tree::read(path).ok().filter(|_| !path.is_symlink());
            let edited = edits.iter().find(|kept| *kept.place == **path);
            if now.as_ref() == Some(tree) && edited.is_none() {
                clear_litter(path)?;
                continue;
            }
            staged.push(Staged::new(path, |to| match edited {
                Some(kept) => copy_all(&kept.copy, to).at("restore", &kept.copy),
                None => tree.copy(pinned.dir(), to).and_then(|()| tree.sync(to)),
            })?);
            outcome.kept.extend(self.keep(name, path, now.as_ref())?);
            outcome.written.push(path.clone());
        }
        for path in &outcome.written {
            let (name, path, source) =
                (name.clone(), path.clone().into(), locked.source.to_string());
            Log::announce(
                &self.home,
                Event::SkillInstalled { name, path, source, digest: locked.digest },
            )?;
        }
        self.commit(name, locked, &staged)?;
        places.iter().try_for_each(|place| self.ledger.adopt(place, tree, pinned.verified()))?;
        Ok(outcome)
    }

    fn commit(&mut self, name: &SkillName, locked: &Locked, staged: &[Staged]) -> Result<()> {
        let (path, before) = (self.project.lock_path(), self.project.lock.clone());
        let mut after = before.clone().unwrap_or_default();
        let is_new = after.skills.insert(name.clone(), locked.clone()).as_ref() != Some(locked);
        if is_new {
            after.save(&path)?;
        }
        for (done, next) in staged.iter().enumerate() {
            if let Err(error) = next.trade() {
                staged.iter().take(done).try_for_each(Staged::trade)?;
                match before {
                    Some(before) if is_new => before.save(&path)?,
                    Some(_) => {}
                    None => fs::remove_file(&path).at("remove", &path)?,
                }
                return Err(error);
            }
        }
        self.project.lock = Some(after);
        Ok(())
    }

    /// Copies what is at `place`, unless replacing it loses nothing.
    fn keep(&self, name: &SkillName, place: &Path, now: Option<&Tree>) -> Result<Option<Kept>> {
        let is_replaceable = |tree: &Tree| {
            let is_installed =
                self.project.get(name).is_some_and(|old| old.digest == tree.digest())
                    || Trail::load(&self.state, name).is_ok_and(|trail| trail.has(tree.digest()));
            is_installed
                && self.ledger.holds(tree.digest())
                && ![".git", META_DIR].iter().any(|it| place.join(it).exists())
        };
        if place.is_symlink() || !place.exists() || now.is_some_and(is_replaceable) {
            return Ok(None);
        }
        let kept = self.state.join("kept");
        files::private_dir(&kept)?;
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ-").to_string();
        let dir = tempfile::Builder::new()
            .prefix(&time)
            .tempdir_in(&kept)
            .at("create a folder in", &kept)?;
        copy_all(place, &dir.path().join(name.as_str())).at("keep a copy of", place)?;
        Ok(Some(Kept { place: place.into(), copy: dir.keep().join(name.as_str()).into() }))
    }
}
