//! The inventory, and each skill's review.

mod acts;
mod grants;
mod review;
mod versions;

use std::{collections::HashSet, os::unix::ffi::OsStrExt};

pub use acts::{Approve, approve, revoke};
pub use review::detail;
use serde_json::{Value, json};
pub use versions::{changes, diff, file};

use skillrein_core::{
    base::{Error, Result},
    ledger::Ledger,
    model::{Hash, Settings},
    skill::SkillDir,
    trust::{Trust, oms::Publishers},
};

use super::{Console, Visit, team::Team};
use crate::install::{Examiner, Purpose, Row, Survey, Surveyor};

/// The operator's files as they are now. A console outlives many changes to them.
struct Shelf<'a> {
    console: &'a Console,
    settings: Settings,
    trust: Trust,
    ledger: Ledger,
}

impl<'a> Shelf<'a> {
    fn load(console: &'a Console) -> Result<Self> {
        let settings = Settings::load(&console.home)?;
        let trust = Trust::bootstrap(&console.home, &settings)?;
        Ok(Self { console, settings, trust, ledger: Ledger::new(&console.home) })
    }

    /// What `status` finds, and whatever else was approved on this machine.
    fn survey(&self) -> Result<Survey> {
        let Self { console: Console { home, dirs, .. }, trust, ledger, .. } = self;
        let examiner = Examiner { ledger, trust, publishers: &Publishers::load(home)? };
        let (purpose, progress) = (Purpose::Overview, &|_| {});
        let surveyor = Surveyor { home, examiner, purpose, progress };
        let mut survey = surveyor.survey(dirs)?;
        let mut seen = HashSet::<_>::from_iter(survey.rows.iter().map(|it| it.found.path.clone()));
        let places =
            ledger.names().into_iter().flat_map(|it| ledger.places(&it).unwrap_or_default());
        let others =
            Vec::from_iter(places.filter(|it| !seen.contains(it) && SkillDir::open(it).is_ok()));
        if !others.is_empty() {
            let mut rows = surveyor.survey(&others)?.rows;
            rows.retain(|row| seen.insert(row.found.path.clone()));
            survey.rows.extend(rows);
        }
        Ok(survey)
    }

    /// A page names a skill by an id and never by a path, so it reaches only the inventory.
    fn find(&self, id: &str) -> Result<Row> {
        let found = self.survey()?.rows.into_iter().find(|row| id_of(row) == id);
        found.ok_or_else(|| Error::input("that skill is no longer there"))
    }

    fn line(&self, row: &Row) -> Value {
        let Row { found, facts, source, collisions, .. } = row;
        let is_revoked = facts.digest.is_some_and(|it| self.trust.revoked().digests.contains(&it));
        json!({
            "id": id_of(row),
            "name": found.name().to_string_lossy(),
            "place": self.console.home.abbreviate(&found.named),
            "description": facts.frontmatter.description,
            "digest": facts.digest,
            "status": if is_revoked { json!("revoked") } else { json!(facts.status) },
            "level": facts.level,
            "source": source.as_ref().map(|(source, _)| source),
            "namesakes": collisions.len(),
        })
    }
}

fn id_of(row: &Row) -> String {
    format!("{:.32}", Hash::of(row.found.named.as_os_str().as_bytes()))
}

pub fn list(Visit { console, team }: Visit<'_>) -> Result<Value> {
    let shelf = Shelf::load(console)?;
    let survey = shelf.survey()?;
    let mut skills = Vec::from_iter(survey.rows.iter().map(|row| shelf.line(row)));
    skills.extend(team.map(Team::skills).transpose()?.unwrap_or_default());
    let errors = survey.errors.iter().map(ToString::to_string);
    Ok(json!({ "skills": skills, "notices": Vec::from_iter(errors.chain(survey.notices.clone())) }))
}
