//! Putting approved bytes where agents load them.

use std::{
    cell::OnceCell,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    approval::{Operator, Reviewed},
    audit::{Event, Log},
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::resolve,
        text::abridge,
    },
    ledger::{Ledger, Pinned},
    lock::{Locked, Project, Request},
    model::{Hash, SkillName},
    policy::Policy,
    skill::{Listing, META_DIR, SkillDir, Tree, clear_litter},
    trust::{Refusal, Verified},
};

use super::{
    Candidate, Extent, FetchedSource, Sessions,
    history::{Backup, InstallHistory, InstalledVersion},
    swap::{Staged, copy_all},
};

#[derive(Default)]
pub struct Installed {
    /// The folders that were written; the others held these bytes already.
    pub written: Vec<PathBuf>,
    pub kept: Vec<Backup>,
}

/// Has a project to itself for as long as it lives.
pub struct Installer {
    pub project: Project,
    pub policy: Policy,
    pub operator: Operator,
    /// The operator's, reading every byte.
    ledger: Ledger,
    sessions: OnceCell<Sessions>,
    /// This project's histories, backups and downloads.
    state: PathBuf,
    /// The last source fetched, since one source often holds many skills.
    fetched: Option<(String, FetchedSource)>,
    _lock: Lock,
}

impl Installer {
    pub fn open() -> Result<Self> {
        let (operator, cwd) = (Operator::load()?, Project::cwd()?);
        let home = &operator.home;
        let (dir, policy) = (Project::find(&cwd, home), Policy::load(home, None, &cwd)?);
        let state =
            home.state.join(format!("installs/{:.16}", Hash::of(dir.as_os_str().as_bytes())));
        files::private_dir(&state)?;
        let lock = Lock::exclusive(&state.join("lock"))?;
        files::remove_tree(&state.join("scratch"))?;
        files::private_dir(&state.join("scratch"))?;
        let (ledger, sessions) = (operator.ledger.clone().thorough(), OnceCell::new());
        let is_home = dir == resolve(&home.user);
        let project = Project { is_home, ..Project::open(dir, &AGENT_FILES)? };
        Ok(Self { project, policy, operator, ledger, sessions, state, fetched: None, _lock: lock })
    }

    pub fn sessions(&self) -> &Sessions {
        self.sessions.get_or_init(|| Sessions::read(&self.operator.home))
    }

    /// Policy is asked before the source is contacted.
    pub fn fetch(&mut self, request: Request, as_git: bool) -> Result<&mut FetchedSource> {
        self.policy.check_source(&request.source)?;
        let key = format!("{request:?} {as_git}");
        let fetched = match self.fetched.take().filter(|(last, _)| *last == key) {
            Some((_, fetched)) => fetched,
            None => FetchedSource::open(
                request,
                as_git,
                &self.project.dir,
                &self.state.join("scratch"),
                &self.policy,
            )?,
        };
        Ok(&mut self.fetched.insert((key, fetched)).1)
    }

    /// The skill of a lock entry, wherever its source has it at `reference`.
    pub fn fetch_locked(
        &mut self,
        name: &SkillName,
        locked: &Locked,
        reference: Option<String>,
        extent: Extent,
    ) -> Result<Candidate> {
        let request = Request { reference, ..Request::whole(locked.source.clone()) };
        let fetched = self.fetch(request, locked.commit.is_some())?;
        let path = fetched.follow(Path::new(&locked.path), name)?;
        fetched.take(&path, Some(name), extent)
    }

    /// Signs an approval into `locked`, and stores the reviewed bytes, which are in `dir`.
    pub fn approve(
        &mut self,
        name: &SkillName,
        locked: &mut Locked,
        reviewed: Reviewed,
        dir: &Path,
    ) -> Result<Pinned> {
        let Reviewed { tree, terms, accepted, declined } = reviewed;
        (locked.digest, locked.files) = (tree.digest(), Listing::of(&tree));
        let verified =
            self.operator.approve_entry(&self.project, name, locked, terms, accepted, declined)?;
        self.operator.ledger.keep(verified, &tree, dir)
    }

    /// Checks an entry as one that may be installed here now.
    pub fn admit(&self, name: &SkillName, locked: &Locked) -> Result<Verified> {
        let trust = &self.operator.trust;
        let refused = |why: Refusal| {
            Error::check(format!("{name}: {}", why.message)).help(Locked::help(why.reason))
        };
        let verified = locked.verify(name, trust).map_err(refused)?;
        self.policy.check_source(&locked.source)?;
        for place in self.project.places(name, &locked.into)? {
            self.ledger.check_current(&place, &verified, trust).map_err(refused)?;
        }
        Ok(verified)
    }

    /// The locked bytes, if the ledger or an installed copy has them.
    pub fn stored(&self, locked: &Locked, verified: &Verified) -> Result<Option<Pinned>> {
        if let Ok(pinned) = self.ledger.pin(verified.clone()) {
            return Ok(Some(pinned));
        }
        let places = self.project.places(&verified.manifest().name, &locked.into)?;
        let mut copies =
            places.iter().filter_map(|place| Some((Tree::read(&place.path).ok()?, &place.path)));
        let copy = copies.find(|(tree, _)| tree.digest() == locked.digest);
        copy.map(|(tree, dir)| self.ledger.keep(verified.clone(), &tree, dir)).transpose()
    }

    /// Exactly the locked bytes, fetched only if they are not at hand.
    pub fn obtain(&mut self, locked: &Locked, verified: Verified) -> Result<Pinned> {
        if let Some(pinned) = self.stored(locked, &verified)? {
            return Ok(pinned);
        }
        let name = &verified.manifest().name;
        let reference = locked.commit.as_ref().map(ToString::to_string);
        // A lock may pin the pointers themselves, as those of 0.1.0 do.
        let mut candidate =
            self.fetch_locked(name, locked, reference.clone(), Extent::Committed)?;
        let mut tree = Tree::read(&candidate.skill.path)?;
        if tree.digest() != locked.digest {
            candidate = self.fetch_locked(name, locked, reference, Extent::Whole)?;
            tree = Tree::read(&candidate.skill.path)?;
        }
        let dir = &candidate.skill.path;
        if tree.digest() != locked.digest {
            let changes = Listing::of(&tree).changes_since(&locked.files, Some(dir));
            let message = format!("{name}: {} does not hold the locked bytes", locked.describe());
            return Err(Error::check(message).details(abridge(changes.into_iter(), 50)).help(
                "restore them there, or review what it holds now with `skillrein update NAME`",
            ));
        }
        self.ledger.keep(verified, &tree, dir)
    }

    /// The version that `rollback` goes back to.
    pub fn previous(&self, name: &SkillName, current: &Locked) -> Result<Option<InstalledVersion>> {
        Ok(InstallHistory::load(&self.state, name)?.before(current.digest).cloned())
    }

    /// Makes `locked` the skill's entry, and its folders hold the `pinned` bytes.
    pub fn install(&mut self, locked: &Locked, pinned: &Pinned) -> Result<Installed> {
        let name = &pinned.manifest().name;
        let mut history = InstallHistory::load(&self.state, name)?;
        let replaced = self.project.get(name).filter(|old| old.digest != locked.digest).cloned();
        let outcome = self.put(locked, pinned, &[])?;
        if let Some(old) = &replaced {
            history.push(old, outcome.kept.clone());
        }
        history.push(locked, Vec::new());
        history.save()?;
        Ok(outcome)
    }

    /// As `install`, for a new approval of the `previous` version. Its local edits come back with it.
    pub fn roll_back(
        &mut self,
        locked: &Locked,
        pinned: &Pinned,
        edits: &[Backup],
    ) -> Result<Installed> {
        let name = &pinned.manifest().name;
        let mut history = InstallHistory::load(&self.state, name)?;
        if let Some(current) = self.project.get(name) {
            history.step_back(current.digest);
        }
        let outcome = self.put(locked, pinned, edits)?;
        history.push(locked, Vec::new());
        history.save()?;
        Ok(outcome)
    }

    /// Takes a skill out of its folders, and then out of the lock, so that running it again
    /// finishes what an interruption left.
    pub fn remove(&mut self, name: &SkillName, locked: &Locked) -> Result<Installed> {
        let (places, mut outcome) =
            (self.project.places(name, &locked.into)?, Installed::default());
        let source = locked.source.identity(&self.project.dir);
        for SkillDir { path, .. } in places.iter().filter(|it| it.path.symlink_metadata().is_ok()) {
            // A folder that is its own source cannot be fetched again.
            let now = Tree::read(path).ok().filter(|_| *path != source);
            outcome.kept.extend(self.back_up(name, path, now.as_ref())?);
            outcome.written.push(path.clone());
        }
        for path in &outcome.written {
            Staged::new(path, |empty| fs::remove_dir(empty).at("remove", empty))?.swap()?;
        }
        for root in &locked.into {
            let link = self.project.dir.join(root.path()).join(name.as_str());
            if link.is_symlink() {
                fs::remove_file(&link).at("remove", &link)?;
            }
        }
        let mut lock = self.project.lock.clone().unwrap_or_default();
        lock.skills.remove(name);
        lock.save(&self.project.lock_path())?;
        self.project.lock = Some(lock);
        Ok(outcome)
    }

    /// All that can be slow or can fail for want of room happens before anything is replaced.
    /// The lock file is written first, so that `sync` finishes what an interruption left.
    fn put(&mut self, locked: &Locked, pinned: &Pinned, edits: &[Backup]) -> Result<Installed> {
        let (name, tree) = (&pinned.manifest().name, pinned.tree());
        let places = self.project.places(name, &locked.into)?;
        let (mut outcome, mut staged) = (Installed::default(), Vec::new());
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
            outcome.kept.extend(self.back_up(name, path, now.as_ref())?);
            outcome.written.push(path.clone());
        }
        for path in &outcome.written {
            let (name, path, digest) = (name.clone(), path.clone().into(), locked.digest);
            let event =
                Event::SkillInstalled { name, path, source: locked.source.to_string(), digest };
            Log::announce(&self.operator.home, event)?;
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
            if let Err(error) = next.swap() {
                staged.iter().take(done).try_for_each(Staged::swap)?;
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
    fn back_up(
        &self,
        name: &SkillName,
        place: &Path,
        now: Option<&Tree>,
    ) -> Result<Option<Backup>> {
        let is_replaceable = |tree: &Tree| {
            let is_installed =
                self.project.get(name).is_some_and(|old| old.digest == tree.digest())
                    || InstallHistory::load(&self.state, name)
                        .is_ok_and(|history| history.has(tree.digest()));
            is_installed
                && self.ledger.holds(tree.digest())
                && ![".git", META_DIR].iter().any(|dir| place.join(dir).exists())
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
        Ok(Some(Backup { place: place.into(), copy: dir.keep().join(name.as_str()).into() }))
    }
}
