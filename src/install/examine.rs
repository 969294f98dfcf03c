//! All that can be learned about one skill from its own folder, the ledger and its lock entry.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_agents::Found;
use skillrein_core::{
    admission::Provisional,
    audit::Exposure,
    base::{Error, Result},
    ledger::{Assessment, Ledger, Pinned, Status},
    lock::{InLock, Locked},
    model::{Digest, Level},
    skill::{Contents, Frontmatter, Listing, META_DIR, SkillDir, Tree, TreeStamp, Warning},
    trust::{
        Reason, Refusal, Trust,
        oms::{Origin, Publishers},
    },
};
use skillrein_scan::{self as scan, Verdict};

use super::cache::{self, Key, Record, StatusCache};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    pub details: Vec<String>,
    pub help: Option<String>,
}

impl From<Error> for Problem {
    fn from(Error { message, details, help, .. }: Error) -> Self {
        Self { message, details, help }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub digest: Option<Digest>,
    pub status: Status,
    pub decision: Exposure,
    pub level: Level,
    /// Those of the bytes that would be served.
    pub grants: Vec<String>,
    /// Its level rests on a certificate, and not just on an attestation.
    pub proved: bool,
    /// Nobody has approved it, and nothing stands against it but the scan.
    #[serde(rename = "unapproved")]
    pub is_unapproved: bool,
    /// The source that a trusted signer gave for these bytes, or for those they drifted from.
    pub approved_source: Option<String>,
    /// Empty only if it passes and agrees with its lock entry.
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
    pub frontmatter: Frontmatter,
    pub origin: Origin,
}

impl Facts {
    fn unreadable(error: Error) -> Self {
        Self {
            digest: None,
            status: Status::Error,
            decision: Exposure::Hidden,
            level: Level::Unverified,
            grants: Vec::new(),
            proved: false,
            is_unapproved: false,
            approved_source: None,
            problems: vec![error.into()],
            warnings: Vec::new(),
            frontmatter: Frontmatter::default(),
            origin: Origin::default(),
        }
    }
}

pub struct Examined {
    pub facts: Facts,
    /// The folders of the skills that are nested in it.
    pub nested: Vec<PathBuf>,
    pub key: Key,
    /// A new record for the cache.
    pub fresh: Option<Record>,
}

/// What was learned without the cache.
struct Reading {
    facts: Facts,
    /// The status that the scan gave, if it ran.
    scanned: Option<Status>,
    /// The ledger's folders that the facts rest on, if those and the skill's own are all.
    ledger_folders: Option<Vec<PathBuf>>,
}

pub struct Examiner<'a> {
    pub ledger: Ledger,
    pub trust: &'a Trust,
    pub publishers: Publishers,
    /// A proof has none.
    pub cache: Option<StatusCache>,
}

impl Examiner<'_> {
    pub fn examine(&self, found: &Found, in_lock: &InLock) -> Examined {
        let (key, is_readable) = (cache::key(found, in_lock), found.trouble.is_none());
        let cache = self.cache.as_ref().filter(|_| is_readable);
        if let Some(Record { folder, facts, .. }) = cache.and_then(|cache| cache.get(&key)) {
            let nested = folder.nested_skills().collect();
            return Examined { facts: facts.clone(), nested, key, fresh: None };
        }

        let start = Timestamp::now();
        let folder =
            if is_readable { TreeStamp::take(&found.path, start) } else { TreeStamp::default() };
        let nested = folder.nested_skills().collect();
        let (facts, scanned, ledger_folders) = match self.read(found, in_lock) {
            Ok(Reading { facts, scanned, ledger_folders }) => (facts, scanned, ledger_folders),
            Err(error) => (Facts::unreadable(error), None, None),
        };
        let fresh = self.cache.as_ref().zip(ledger_folders).map(|(cache, ledger_folders)| {
            let ledger = ledger_folders.iter().map(|dir| TreeStamp::take(dir, start)).collect();
            Record { folder, ledger, trust: cache.trust, scanned, facts: facts.clone() }
        });
        Examined { facts, nested, key, fresh }
    }

    /// The provider keeps copies of approved versions in `.skill-meta`; they are no new skills.
    pub fn is_in_snapshot(&self, outer: &Found, path: &Path) -> bool {
        let versions = Path::new(META_DIR).join("versions");
        let Some(copy) = path.ancestors().find(|dir| dir.parent() == Some(&versions)) else {
            return false;
        };
        let Ok(skill) = outer.skill() else { return false };
        self.ledger.is_trusted_copy(&skill.name, &skill.path.join(copy), self.trust)
    }

    fn read(&self, found: &Found, in_lock: &InLock) -> Result<Reading> {
        let (skill, locked) = (found.skill()?, in_lock.entry());
        let mut contents = Contents::for_scan();
        let tree = self.ledger.read_into(&skill.path, &mut contents)?;
        let digest = tree.digest();
        let (frontmatter, warnings) = Frontmatter::read(&skill.path, &tree);
        let origin = Origin::check(&skill.path, &tree, &self.publishers);
        let Provisional { assessment, source, objection, is_unapproved } =
            Provisional::assess(&self.ledger, &skill, tree.clone(), in_lock, self.trust)?;

        let (status, pinned) = (assessment.status(), assessment.pinned().map(Pinned::manifest));
        let is_settled = is_unapproved || matches!(status, Status::Pass | Status::Drifted);
        let ledger_folders = is_settled
            .then(|| self.ledger.folders_of(&skill.name, pinned.map(|manifest| manifest.digest)));
        let mut problems = Vec::from_iter(problem_of(&assessment, &skill));
        if let Some((Refusal { reason, message }, locked)) = objection.zip(locked) {
            let problem = if reason == Reason::Drifted {
                let changes = Listing::of(&tree).changes_since(&locked.files, Some(&skill.path));
                let help = "`skillrein sync` restores the locked bytes, and keeps a copy of these";
                Problem::from(Error::check(message).details(changes).help(help))
            } else {
                Error::check(format!("in the lock, {message}")).help(Locked::help(reason)).into()
            };
            let repeats =
                |other: &Problem| status == Status::Drifted && other.details == problem.details;
            problems.retain(|other| !is_unapproved && !repeats(other));
            problems.push(problem);
        }

        let scanned = (status == Status::None).then(|| self.scan(&skill, &tree, digest, &contents));
        let scanned = scanned.transpose()?;
        let facts = Facts {
            digest: Some(digest),
            status: scanned.unwrap_or(status),
            decision: Exposure::from(&assessment.decision),
            level: pinned.map(|manifest| manifest.verification).unwrap_or_default(),
            grants: pinned.iter().flat_map(|it| &it.caps).map(ToString::to_string).collect(),
            proved: pinned.is_some_and(|manifest| manifest.is_proved()),
            is_unapproved: scanned.is_some() && locked.is_none(),
            approved_source: source,
            problems,
            warnings,
            frontmatter,
            origin,
        };
        Ok(Reading { facts, scanned, ledger_folders })
    }

    fn scan(
        &self,
        skill: &SkillDir,
        tree: &Tree,
        digest: Digest,
        contents: &Contents,
    ) -> Result<Status> {
        // A proof has no use for a scan: never approved fails it either way.
        let Some(cache) = &self.cache else { return Ok(Status::None) };
        if let Some(status) = cache.scanned(digest) {
            return Ok(status);
        }
        Ok(match scan::fresh(&skill.path, tree, contents)?.verdict() {
            Verdict::Pass => Status::None,
            Verdict::Warn => Status::Warn,
            Verdict::Deny => Status::Deny,
        })
    }
}

fn problem_of(assessment: &Assessment, skill: &SkillDir) -> Option<Problem> {
    let Refusal { reason, message } = assessment.refusal()?;
    let changes = assessment.changes_in(&skill.path);
    Some(Error::check(message).details(changes).help(reason.help()).into())
}
