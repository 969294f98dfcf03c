//! The approval that a review starts from.

use std::collections::BTreeSet;

use skillrein_core::{
    approval::Operator,
    base::Result,
    ledger::{Pinned, Stored, Terms},
    model::{Capability, Digest, Level, Manifest},
    skill::{Frontmatter, SkillDir, Tree},
};
use skillrein_scan as scan;

use super::{Sessions, needs::Needs};

pub struct Earlier {
    /// `None` if a Guardian knows those bytes by another algorithm.
    pub digest: Option<Digest>,
    pub terms: Terms,
    /// Grants that were declined, for these bytes or older ones.
    pub declined: BTreeSet<Capability>,
    /// Whether `declined` has all that the review of these bytes left out.
    pub is_complete: bool,
    /// It is revoked, or may be another skill's. So it can narrow the new terms, and never widen them.
    pub only_narrows: bool,
    /// Which approval it is, where no diff shows that.
    pub origin: Option<String>,
}

impl Earlier {
    /// In this machine's ledger. `before` is the approved version that `tree` replaces.
    pub fn find(
        skill: &SkillDir,
        tree: &Tree,
        before: Option<&Pinned>,
        operator: &Operator,
        sessions: &Sessions,
    ) -> Result<Option<Self>> {
        let digest = before.map_or_else(|| tree.digest(), |before| before.manifest().digest);
        let own = operator.ledger.latest_approval(skill, digest, &operator.trust);
        let Some(was) = own.as_ref().or(before.map(Pinned::verified)) else {
            return Self::left_behind(skill, tree, operator, sessions);
        };
        let mut earlier = Self::of(was.manifest(), sessions);
        // A publisher's level is not one that the person chose.
        if own.is_none() {
            earlier.terms.level = Level::Declared;
        }
        Ok(Some(earlier))
    }

    fn of(was: &Manifest, sessions: &Sessions) -> Self {
        let Manifest { digest, verification: level, label, caps, evidence, .. } = was.clone();
        Self {
            digest: Some(digest),
            terms: Terms { level, label, caps, evidence },
            declined: sessions.declined_with(was),
            is_complete: false,
            only_narrows: false,
            origin: None,
        }
    }

    /// An approval in this folder that no longer holds, or one in a folder that this skill seems to
    /// have moved from: that one is gone, and had the same description or one of the same files.
    fn left_behind(
        skill: &SkillDir,
        tree: &Tree,
        operator: &Operator,
        sessions: &Sessions,
    ) -> Result<Option<Self>> {
        let description = Frontmatter::read(&skill.path, tree).0.description;
        for (place, was) in operator.ledger.left_behind(skill, &operator.trust) {
            let mut earlier = Self::of(&was, sessions);
            let mut is_alike = false;
            if let Stored::Intact(dir, old) = operator.ledger.stored(was.digest) {
                is_alike = description.is_some()
                    && Frontmatter::read(&dir, &old).0.description == description
                    || old.entries.iter().any(|(path, entry)| {
                        tree.entries.get(path) == Some(entry) && dir.join(path).is_file()
                    });
                let report = scan::skill(&dir, &old)?;
                let offered = Needs::as_reviewed(&report, sessions, was.digest).suggestions();
                earlier.declined.extend(offered.into_iter().map(|it| it.capability));
                earlier.is_complete = true;
            }
            let origin = match place == skill.path {
                true => format!("version {}, whose approval no longer holds", was.version),
                false if is_alike => {
                    format!("version {} in {}, which is gone", was.version, place.display())
                }
                false => continue,
            };
            return Ok(Some(Self { only_narrows: true, origin: Some(origin), ..earlier }));
        }
        Ok(None)
    }
}
