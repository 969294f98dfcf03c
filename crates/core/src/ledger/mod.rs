//! Approved bytes by content, the approvals over them, and each skill's status and decision.

mod approvals;
mod assess;
mod history;
mod resolver;
mod store;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub use approvals::Stored;
pub use assess::{Assessment, Decision, Pinned, Status};
use history::{History, Summary};
use resolver::Resolver;
use store::Store;

use crate::{
    base::{
        Error, Result,
        files::{self, Lock},
        format::Format,
        home::Home,
    },
    model::{Capability, Digest, Evidence, Label, Level, Manifest, RawPath, SkillName},
    skill::{Contents, Hashes, SkillDir, Tree},
    trust::{Reason, Refusal, SecretKey, Signed, Trust, Verified},
};

/// What the operator grants in an approval.
#[derive(Clone, Debug)]
pub struct Terms {
    pub level: Level,
    pub label: Label,
    pub caps: BTreeSet<Capability>,
    /// For a level above `declared`.
    pub evidence: Option<Box<Evidence>>,
}

/// What an approval is about.
pub struct Subject<'a> {
    pub name: &'a SkillName,
    pub digest: Digest,
    pub source: String,
    /// A version that it must come after, although this ledger may never have seen that one.
    pub after: u32,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    dir: PathBuf,
    store: Store,
}

impl Ledger {
    pub fn new(home: &Home) -> Self {
        let dir = home.state.join("ledger");
        let hashes = Hashes::remembered_in(home.state.join("cache/hashes"));
        Self { store: Store::new(dir.join("store"), hashes), dir }
    }

    /// The same ledger, reading every byte instead of relying on what it hashed before.
    #[must_use]
    pub fn thorough(mut self) -> Self {
        self.store.hashes = Hashes::default();
        self
    }

    pub fn read(&self, dir: &Path) -> Result<Tree> {
        self.read_into(dir, &mut Contents::none())
    }

    /// As `read`, and keeps what a scan would otherwise read again.
    pub fn read_into(&self, dir: &Path, contents: &mut Contents) -> Result<Tree> {
        Tree::read_with(dir, &self.store.hashes, contents)
    }

    /// Signs and stores exactly the bytes in `tree`, which is what the operator reviewed.
    /// `announce` logs the approval before it can take effect.
    pub fn approve(
        &self,
        skill: &SkillDir,
        tree: &Tree,
        terms: Terms,
        key: &SecretKey,
        trust: &Trust,
        announce: impl FnOnce(&Manifest) -> Result<()>,
    ) -> Result<Verified> {
        let _lock = self.lock()?;
        let source = RawPath::from(skill.path.clone()).into();
        let subject = Subject { name: &skill.name, digest: tree.digest(), source, after: 0 };
        let verified = self.sign(subject, terms, key, trust)?;
        self.store.put(tree, &skill.path)?;
        announce(verified.manifest())?;
        self.history(&skill.name)?.record(verified.signed(), false, &skill.path)?;
        Ok(verified)
    }

    /// Makes the next approval in its line. It has no effect until a folder adopts it.
    pub fn sign(
        &self,
        subject: Subject<'_>,
        terms: Terms,
        key: &SecretKey,
        trust: &Trust,
    ) -> Result<Verified> {
        let Subject { name, digest, source, after } = subject;
        let (signer, source) = (key.public().id(), Some(source));
        let next = self.history(name)?.next_version(&signer, &source);
        let manifest = Manifest {
            format: Format::CURRENT,
            name: name.clone(),
            digest,
            label: terms.label,
            caps: terms.caps,
            version: next.max(after.saturating_add(1)),
            signer,
            source,
            verification: terms.level,
            evidence: terms.evidence,
        };
        Ok(trust.verify(&Signed::sign(manifest, key)?, name, digest)?)
    }

    /// Stores the bytes that `verified` covers, from the folder `source` that `tree` lists.
    pub fn keep(&self, verified: Verified, tree: &Tree, source: &Path) -> Result<Pinned> {
        let _lock = self.lock()?;
        self.store.put(tree, source)?;
        self.pin(verified).map_err(|refusal| Error::runtime(refusal.message))
    }

    pub fn holds(&self, digest: Digest) -> bool {
        self.store.get(digest).is_some()
    }

    /// Refuses a lock file's approval that is a publisher's old manifest. Any other older one stands,
    /// since that is what another branch or a revert brings.
    pub fn check_current(
        &self,
        at: &SkillDir,
        verified: &Verified,
        trust: &Trust,
    ) -> Result<(), Refusal> {
        let history = self.load_history(&at.name)?;
        let resolver = Resolver { skill: at, trust, history: &history };
        if resolver.is_replaced_by_publisher(&Summary::new(verified.manifest(), true)) {
            let why = "its approval is older than one that was accepted since";
            return Err(Reason::Replayed.because(why));
        }
        Ok(())
    }

    /// Takes a lock file's approval for the folder `at`, which holds the `tree` that it covers.
    pub fn adopt(&self, at: &SkillDir, tree: &Tree, verified: &Verified) -> Result<()> {
        self.remember(&self.history(&at.name)?, verified, true, at, tree)
    }

    /// The terms that these bytes were last approved on. They may differ from those in a lock file.
    pub fn latest_approval(
        &self,
        skill: &SkillDir,
        digest: Digest,
        trust: &Trust,
    ) -> Option<Verified> {
        let history = self.load_history(&skill.name).ok()?;
        Resolver { skill, trust, history: &history }.latest_approval(digest)
    }

    pub fn is_from_lock(&self, verified: &Verified) -> Result<bool> {
        let history = self.history(&verified.manifest().name)?;
        let number = history.find(verified.signed());
        Ok(history.entries().any(|(other, entry)| Some(other) == number && entry.locked))
    }

    /// The folders in which approved bytes of this name have been seen.
    pub fn places(&self, name: &SkillName) -> Result<Vec<PathBuf>> {
        Ok(self.history(name)?.places().collect())
    }

    /// The place of an approval among all that were accepted under its name, counting from 1.
    pub fn number_of(&self, verified: &Verified) -> Result<Option<u32>> {
        Ok(self.history(&verified.manifest().name)?.find(verified.signed()))
    }

    /// The file that is replaced whenever something is accepted under this name.
    pub fn index_of(&self, name: &SkillName) -> PathBuf {
        self.history_dir(name).join(history::INDEX)
    }

    /// Every change to the ledger ends by closing a file that is directly in this folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The folders of the ledger that a skill's status was read from.
    pub fn folders_of(&self, name: &SkillName, pinned: Option<Digest>) -> Vec<PathBuf> {
        let copy = pinned.map(|digest| self.store.path(digest));
        copy.into_iter().chain([self.history_dir(name)]).collect()
    }

    /// A folder that changes whenever this name's approvals do.
    pub fn history_dir(&self, name: &SkillName) -> PathBuf {
        self.dir.join("skills").join(name.as_str())
    }

    fn load_history(&self, name: &SkillName) -> Result<History, Refusal> {
        History::load(self.history_dir(name))
    }

    /// As `load_history`, but a damaged index is rebuilt.
    fn history(&self, name: &SkillName) -> Result<History> {
        History::load_or_rebuild(self.history_dir(name))
    }

    fn lock(&self) -> Result<Lock> {
        files::private_dir(&self.dir)?;
        Lock::exclusive(&self.dir.join("lock"))
    }
}
