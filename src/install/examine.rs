//! All that can be learned about one skill from its own folder, the ledger and its lock entry.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillrein_agents::Found;
use skillrein_core::{
    admission::{approved_source, is_damning},
    base::{Error, Result},
    ledger::{Assessment, Decision, Ledger, Status},
    lock::Locked,
    model::{Digest, Level},
    skill::{Contents, Frontmatter, Listing, SkillDir, Tree, Warning},
    trust::{
        Reason, Refusal, Trust,
        oms::{Origin, Publishers},
    },
};
use skillrein_scan::{self as scan, Verdict};

/// Which bytes would be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Served {
    Current,
    Fallback,
    Hidden,
}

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
    pub decision: Served,
    pub level: Level,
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
    pub fn unreadable(error: Error) -> Self {
        Self {
            digest: None,
            status: Status::Error,
            decision: Served::Hidden,
            level: Level::Unverified,
            is_unapproved: false,
            approved_source: None,
            problems: vec![error.into()],
            warnings: Vec::new(),
            frontmatter: Frontmatter::default(),
            origin: Origin::default(),
        }
    }
}

pub struct Examination {
    pub facts: Facts,
    /// The status that the scan gave, if it ran.
    pub scanned: Option<Status>,
    /// The ledger's folders that the facts rest on, if those and the skill's own are all.
    pub grounds: Option<Vec<PathBuf>>,
}

pub struct Examiner<'a> {
    pub ledger: &'a Ledger,
    pub trust: &'a Trust,
    pub publishers: &'a Publishers,
}

impl Examiner<'_> {
    /// `scanned` gives a digest's status by an earlier scan, to spare another.
    pub(super) fn examine(
        &self,
        found: &Found,
        locked: Option<&Locked>,
        scanned: impl Fn(Digest) -> Option<Status>,
    ) -> Examination {
        self.try_examine(found, locked, scanned).unwrap_or_else(|error| Examination {
            facts: Facts::unreadable(error),
            scanned: None,
            grounds: None,
        })
    }

    fn try_examine(
        &self,
        found: &Found,
        locked: Option<&Locked>,
        scanned: impl Fn(Digest) -> Option<Status>,
    ) -> Result<Examination> {
        let skill = found.skill()?;
        let mut contents = Contents::for_scan();
        let tree = self.ledger.read_into(&skill.path, &mut contents)?;
        let digest = tree.digest();
        let (frontmatter, warnings) = Frontmatter::read(&skill.path, &tree);
        let origin = Origin::check(&skill.path, &tree, self.publishers);
        let objection = locked.map(|it| it.apply(self.ledger, &skill, &tree, self.trust));
        let objection = objection.transpose()?.flatten();
        let assessment = self.ledger.assess_tree(&skill, tree.clone(), self.trust)?;

        let (mut status, pinned) =
            (assessment.status(), assessment.pinned().map(|it| it.manifest()));
        let is_settled = matches!(status, Status::Pass | Status::Drifted | Status::None);
        let grounds =
            is_settled.then(|| self.ledger.folders_of(&skill.name, pinned.map(|it| it.digest)));
        let mut problems = Vec::from_iter(problem_of(&assessment, &skill));
        let approved_source = approved_source(&assessment, locked, objection.as_ref());
        if let Some((objection, locked)) = objection.zip(locked) {
            let (is_damning, Refusal { reason, message }) = (is_damning(&objection), objection);
            let problem = if reason == Reason::Drifted {
                let changes = Listing::of(&tree).changes_since(&locked.files, Some(&skill.path));
                let help = "`skillrein sync` restores the locked bytes, and keeps a copy of these";
                Problem::from(Error::check(message).details(changes).help(help))
            } else {
                Error::check(format!("in the lock, {message}")).help(Locked::help(reason)).into()
            };
            let repeats = |it: &Problem| status == Status::Drifted && it.details == problem.details;
            problems.retain(|it| status != Status::None && !repeats(it));
            problems.push(problem);
            if status == Status::None && is_damning {
                status = reason.into();
            }
        }

        let scanned = (status == Status::None)
            .then(|| scanned(digest).map_or_else(|| scan(&skill, &tree, &contents), Ok))
            .transpose()?;
        let facts = Facts {
            digest: Some(digest),
            status: scanned.unwrap_or(status),
            decision: match assessment.decision {
                Decision::Current(_) => Served::Current,
                Decision::Fallback(..) => Served::Fallback,
                Decision::Hidden(_) => Served::Hidden,
            },
            level: pinned.map(|it| it.verification).unwrap_or_default(),
            is_unapproved: scanned.is_some() && locked.is_none(),
            approved_source,
            problems,
            warnings,
            frontmatter,
            origin,
        };
        Ok(Examination { facts, scanned, grounds })
    }
}

fn problem_of(assessment: &Assessment, skill: &SkillDir) -> Option<Problem> {
    let Refusal { reason, message } = assessment.refusal()?;
    let changes = assessment.changes_in(&skill.path);
    Some(Error::check(message).details(changes).help(reason.help()).into())
}

fn scan(skill: &SkillDir, tree: &Tree, contents: &Contents) -> Result<Status> {
    Ok(match scan::fresh(&skill.path, tree, contents)?.verdict() {
        Verdict::Pass => Status::None,
        Verdict::Warn => Status::Warn,
        Verdict::Deny => Status::Deny,
    })
}
