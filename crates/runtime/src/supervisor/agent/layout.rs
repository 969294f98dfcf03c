//! What a session needs to know about an agent and its harness.

use std::{collections::BTreeMap, path::PathBuf};

use skillrein_core::{admitted::Candidate, base::Result};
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
    /// The skill folders of its plugins, which it may install or update at any time.
    pub plugin_roots: Box<dyn Fn() -> Vec<PathBuf>>,
    pub layout: HarnessLayout,
}

pub struct FoundSkill {
    /// Each path at which the agent would meet it.
    pub paths: Vec<PathBuf>,
    pub candidate: Result<Candidate>,
}

/// A harness's own files and folders.
#[derive(Default)]
pub struct HarnessLayout {
    /// Folders of prompts that it loads as it does skills. They stay as they were at the start.
    pub frozen: Vec<PathBuf>,
    /// Where, in a skill folder, it installs the skills that come with it.
    pub bundled: Option<PathBuf>,
    /// A folder within a skill that would make it run the skill's code unasked.
    pub omitted: Option<&'static str>,
    /// Whether loading this SKILL.md as a skill would run code outside the gate.
    pub runs_on_load: Option<fn(&str) -> bool>,
    /// What it writes in the workspace by itself.
    pub own_files: &'static [&'static str],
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
