//! `agbom/snapshot` and `agbom/changed`.

use std::collections::{BTreeMap, BTreeSet};

use skillrein_core::base::Result;

use super::{
    context::StepContext,
    skills::{denied, malformed_digest, revoked},
};
use crate::{
    registry::RegistryEntry,
    store::{Row, Sql, args, to_json},
    wire::{
        Name,
        agbom::{Change, Component},
        verdict::Verdict,
    },
};

const READ: Sql = Sql {
    sqlite: "SELECT document FROM components WHERE session = $1 AND id = $2",
    postgres: "SELECT document FROM components WHERE session = $1[1] AND id = ANY($2)",
};
const PUT: Sql = Sql {
    sqlite: "INSERT OR REPLACE INTO components VALUES ($1, $2, $3)",
    postgres: "INSERT INTO components SELECT * FROM unnest($1, $2, $3)
        ON CONFLICT (session, id) DO UPDATE SET document = excluded.document",
};
const REMOVE: Sql = Sql {
    sqlite: "DELETE FROM components WHERE session = $1 AND id = $2",
    postgres: "DELETE FROM components WHERE session = $1[1] AND id = ANY($2)",
};
const RETIRE: Sql = Sql {
    sqlite: "UPDATE presence SET state = 'removed' WHERE session = $1 AND name = $2",
    postgres: "UPDATE presence SET state = 'removed' WHERE session = $1[1] AND name = ANY($2)",
};

impl StepContext<'_> {
    /// Those of these components that the session's AgBOM has.
    pub fn components<'a>(
        &mut self,
        ids: impl Iterator<Item = &'a Name>,
    ) -> Result<BTreeMap<Name, Component>> {
        let keys = Vec::from_iter(ids.map(|id| args![self.session.number, &**id]));
        let read = |row: &Row| row.json(0).map(|found: Component| (found.id.clone(), found));
        self.db.bulk(READ, &keys)?.iter().map(read).collect()
    }

    /// An AgBOM is stored even if it is denied for what it lists: that is what `fleet where` is for.
    pub fn inventory(&mut self, change: &Change) -> Result<Verdict> {
        let session = self.session.number;
        self.subject =
            format!("{} present, {} removed", change.present.len(), change.removed.len());
        if change.hash_is_wrong {
            let why = "`agbom_hash` is not the document's hash";
            return Ok(Verdict::deny("agbom_hash_mismatch", why));
        }
        let mut removed = BTreeSet::from_iter(change.removed.iter().cloned());
        if change.is_whole {
            for row in
                self.db.query("SELECT id FROM components WHERE session = $1", &args![session])?
            {
                removed.insert(row.parse(0)?);
            }
            for component in &change.present {
                removed.remove(&component.id);
            }
        }
        removed.iter().try_for_each(|name| self.unload(name, |_| true))?;
        let keys = Vec::from_iter(removed.iter().map(|id| args![session, &**id]));
        self.db.bulk(REMOVE, &keys)?;
        self.db.bulk(RETIRE, &keys)?;

        let documents = change.present.iter().map(to_json).collect::<Result<Vec<_>>>()?;
        let ids = change.present.iter().map(|component| &*component.id);
        let rows = ids.zip(&documents).map(|(id, json)| args![session, id, &**json]);
        self.db.bulk(PUT, &Vec::from_iter(rows))?;

        let mut objection = None;
        for component in &change.present {
            let Some(skill) = &component.skill_fields else { continue };
            let Some(digest) = skill.definition.digest.digest() else {
                objection = objection.or(Some(malformed_digest()));
                continue;
            };
            let registry_entry = RegistryEntry::read(self.db, &component.id, &digest)?;
            // What was approved is no longer what the agent has.
            self.unload(&component.id, |loaded| {
                !registry_entry.digests.iter().any(|digest| digest == loaded.as_str())
            })?;
            self.set_presence(&component.id, digest.as_str(), "registered")?;
            let denial = registry_entry.denial(self.db, &component.id, &self.request.client)?;
            let denial = denial.map(|why| denied(&component.id, &why));
            objection =
                objection.or(registry_entry.is_revoked.then(|| revoked(&component.id))).or(denial);
        }
        Ok(objection.unwrap_or_else(Verdict::allow))
    }
}
