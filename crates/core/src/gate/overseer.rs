//! A second authority beside the gate, such as a fleet's Guardian. The stricter verdict holds.

use std::path::Path;

use super::{Places, Question};
use crate::{
    admitted::Admitted,
    audit::{Log, LogId, RequestId},
    base::Result,
    model::{Digest, Hash, Manifest, SkillName},
};

/// Says whether the request that is being decided has lost its caller.
pub type IsWithdrawn = Box<dyn Fn() -> bool + Send>;

/// An admitted skill.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub name: &'a SkillName,
    pub digest: Digest,
    /// Absent for a skill that nobody vouched for.
    pub manifest: Option<&'a Manifest>,
    /// Its own folder, and the pinned copy that it runs as.
    pub source: &'a Path,
    pub bytes: &'a Path,
}

impl<'a> From<&'a Admitted> for Subject<'a> {
    fn from(skill: &'a Admitted) -> Self {
        Self {
            name: &skill.dir().name,
            digest: skill.tree().digest(),
            manifest: skill.manifest(),
            source: &skill.dir().path,
            bytes: skill.bytes(),
        }
    }
}

/// Each `Err(String)` is a denial, with its reason. Whatever goes wrong must be one.
pub trait Overseer: Send {
    /// Before any skill is read.
    fn start(&mut self, places: &Places, is_withdrawn: IsWithdrawn, log: &mut Log) -> Result<()>;

    /// A denied skill is hidden.
    fn register(&mut self, skill: Subject<'_>, log: &mut Log) -> Result<(), String>;

    /// A denied skill does not become active.
    fn load(&mut self, skill: Subject<'_>, log: &mut Log) -> Result<(), String>;

    /// For each active skill, when the session ends.
    fn unload(&mut self, skill: Subject<'_>, log: &mut Log);

    /// Sees every proposal that the table does not deny, before a person is asked. It may wait.
    /// It judges all of the calls, and is given no diff.
    fn judge(&mut self, question: &Question<'_>, log: &mut Log) -> Result<(), String>;

    /// A request was denied, by whomever, or could not be carried out.
    fn failed(&mut self, _: &RequestId, _why: &str) {}

    /// The log's sealed length and head: after each commit, and `closed` at the end.
    fn lodge(&mut self, log: &LogId, records: u64, head: Hash, closed: bool) -> Result<()>;

    /// Before the log's last record.
    fn end(&mut self, status: u8, log: &mut Log);
}
