//! What can change under a running gate: its label rises, a skill is revoked, a check fails.
//! Each only takes away.

use super::{Active, Gate};
use crate::{
    audit::{Event, Log},
    base::Result,
    model::Label,
    trust::Revocations,
};

/// Reads the revocations as they are now.
pub type Revoked = Box<dyn Fn() -> Result<Revocations>>;

impl Gate {
    /// Joins `label` into the session's. `source` says what was read.
    pub fn raise(&mut self, label: &Label, source: impl ToString, log: &mut Log) -> Result<()> {
        if !self.table.raise(label) {
            return Ok(());
        }
        log.note(Event::LabelRaised { label: self.table.label(), source: source.to_string() })
    }

    /// Denies everything from now on.
    pub fn halt(&mut self, why: String) {
        self.halted.get_or_insert(why);
    }

    pub fn halted(&self) -> Option<&str> {
        self.halted.as_deref()
    }

    /// Why this skill may no longer be used, as of the last `evict`.
    pub fn revocation_of(&self, skill: &Active) -> Option<String> {
        skill.revocation(&self.revocations)
    }

    /// Evicts the active skills that were revoked since the last look (§8), and says why if any was.
    pub fn evict(&mut self, log: &mut Log) -> Result<Option<String>> {
        let Some(read) = &self.revoked else { return Ok(None) };
        self.revocations.absorb(read()?);
        let mut reason = None;
        for (name, message) in self.table.evict(&self.revocations) {
            reason = Some(format!("the skill {name} was evicted: {message}"));
            log.note(Event::SkillEvicted { name, message })?;
            self.forget_answers();
        }
        Ok(reason)
    }
}
