//! The inventory, and each skill's review.

mod actions;
mod grants;
mod review;
mod versions;

use std::{collections::HashSet, os::unix::ffi::OsStrExt};

pub use actions::{Approve, approve, revoke};
pub use review::detail;
use serde_json::{Value, json};
pub use versions::{between, changes, diff, file};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    admission::Admission,
    approval::Operator,
    base::{Error, Result},
    ledger::Assessment,
    lock::Project,
    model::Hash,
    skill::SkillDir,
};

use super::{Caller, Console, team::Team};
use crate::install::{Purpose, Row, Survey};

/// The operator's files as they are now. A console outlives many changes to them.
struct Inventory<'a> {
    console: &'a Console,
    operator: Operator,
}

impl<'a> Inventory<'a> {
    fn load(console: &'a Console) -> Result<Self> {
        Ok(Self { console, operator: Operator::at(&console.home)? })
    }

    fn assess(&self, skill: &SkillDir) -> Result<Assessment> {
        let Operator { home, ledger, trust, .. } = &self.operator;
        Admission::load(home, &Project::cwd()?, &AGENT_FILES)?.assess(ledger, skill, trust)
    }

    /// What `status` finds, and whatever else was approved on this machine.
    fn survey(&self) -> Result<Survey> {
        let collect = |dirs| Survey::collect(&self.operator, dirs, Purpose::Overview, &|_| {});
        let (mut survey, ledger) = (collect(&self.console.dirs)?, &self.operator.ledger);
        let mut seen =
            HashSet::<_>::from_iter(survey.rows.iter().map(|row| row.found.path.clone()));
        let places =
            ledger.names().into_iter().flat_map(|name| ledger.places(&name).unwrap_or_default());
        let others =
            Vec::from_iter(places.filter(|dir| !seen.contains(dir) && SkillDir::open(dir).is_ok()));
        if !others.is_empty() {
            let mut rows = collect(&others)?.rows;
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
        let is_revoked = facts
            .digest
            .is_some_and(|digest| self.operator.trust.revoked().digests.contains(&digest));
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

pub fn list(Caller { console, team }: Caller<'_>) -> Result<Value> {
    let inventory = Inventory::load(console)?;
    let survey = inventory.survey()?;
    let mut skills = Vec::from_iter(survey.rows.iter().map(|row| inventory.line(row)));
    skills.extend(team.map(Team::skills).transpose()?.unwrap_or_default());
    let errors = survey.errors.iter().map(ToString::to_string);
    Ok(json!({ "skills": skills, "notices": Vec::from_iter(errors.chain(survey.notices.clone())) }))
}
