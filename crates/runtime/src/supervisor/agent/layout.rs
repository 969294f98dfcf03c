//! What a session needs to know about an agent and its harness.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use skillrein_core::{admitted::Candidate, base::Result, model::Hash};
use skillrein_sandbox::{Graft, Job};

/// The skills that an agent would load, and where it looks for more.
pub struct Discovery {
    pub found: Vec<FoundSkill>,
    /// Whether those that nobody has approved are admitted, as `unverified`.
    pub admits_unapproved: bool,
    /// Where it looks from the start, each with whether to make the folder if it is missing.
    pub roots: BTreeMap<PathBuf, bool>,
    /// Where it looks in each folder that it works in.
    pub project_roots: Vec<PathBuf>,
    pub catalogue: Box<dyn Catalogue>,
    pub layout: HarnessLayout,
}

/// What a session has to look up about its agent's skills while it runs.
pub trait Catalogue {
    /// The skills that its plugins and settings add, which may be installed or updated at any time.
    fn added(&self) -> Vec<SkillPlace>;

    /// What may stand before a colon in the name of the skill at `path`.
    fn qualifiers(&self, path: &Path) -> Vec<String>;

    /// Whether a skill of this name is part of the harness's own program.
    fn is_built_in(&self, name: &str) -> bool;

    /// The names of the skills that a subagent of this name starts with. `None` if it is a plugin's
    /// that is not known.
    fn preloaded_by(&self, subagent: &str) -> Option<Vec<String>>;
}

pub struct Rewritten {
    pub text: String,
    pub had_hooks: bool,
}

pub struct SkillPlace {
    pub path: PathBuf,
    /// Each of its files is a skill to the agent.
    pub holds_commands: bool,
}

pub struct FoundSkill {
    /// Each path at which the agent would meet it.
    pub paths: Vec<PathBuf>,
    pub holds_commands: bool,
    pub candidate: Result<Candidate>,
}

/// A harness's own files and folders.
#[derive(Default)]
pub struct HarnessLayout {
    /// Where, in a skill folder, it installs the skills that come with it.
    pub bundled: Option<PathBuf>,
    /// A folder within a skill that would make it run the skill's code unasked.
    pub omitted: Option<&'static str>,
    /// For a SKILL.md that may have hooks, which it would run outside the gate, the text to give it instead.
    pub without_hooks: Option<fn(&str) -> Option<Rewritten>>,
    /// Whether a skill with this text runs this command as it is loaded.
    pub has_inline_command: Option<fn(&str, &str) -> bool>,
    /// What it writes in the workspace by itself.
    pub own_files: &'static [&'static str],
    /// Files of the person's that it amends as it starts, each with the bytes that it leaves there.
    pub own_edits: Vec<(PathBuf, Hash)>,
    /// Its tools may read and write here unasked, as for plans.
    pub notes: Vec<PathBuf>,
    /// They may read here, and write while no skill is active: it is read in later sessions.
    pub memory: Vec<PathBuf>,
    /// They may read here, and so may commands.
    pub shown: Vec<PathBuf>,
    /// Folders in /tmp that are its own, each with what commands may do there.
    pub temporary: Vec<(PathBuf, TemporaryAccess)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemporaryAccess {
    Hidden,
    Writable,
}

/// How to start a harness.
pub struct LaunchSpec {
    pub job: Job,
    /// Files of its own that it is to see otherwise.
    pub grafts: Vec<Graft>,
    /// The skills that come with it, as its own program installed them.
    pub bundled: Option<PathBuf>,
}
