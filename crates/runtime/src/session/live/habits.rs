//! What a session needs to know about a harness.

use std::path::PathBuf;

use skillrein_agents::Agent;
use skillrein_sandbox::{Graft, Job};

#[derive(Default)]
pub struct Habits {
    /// Whose skill folders count; with none, every agent's.
    pub agent: Option<Agent>,
    /// More folders that it treats as projects, and more that it searches for skills.
    pub projects: Vec<PathBuf>,
    pub plugins: Vec<PathBuf>,
    /// More skill folders, relative to each project or absolute.
    pub roots: Vec<PathBuf>,
    /// Folders of prompts that it loads as it does skills. They stay as they were at the start.
    pub frozen: Vec<PathBuf>,
    /// Where, in a skill folder, it installs the skills that come with it.
    pub bundled: Option<PathBuf>,
    /// A folder that it fills with files of its own, so none is made for the view's sake.
    pub never_made: Option<&'static str>,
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
    pub temporary: Vec<(PathBuf, Temporary)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporary {
    Hidden,
    Writable,
}

/// How to start a harness.
pub struct Outfit {
    pub job: Job,
    /// Files of its own that it is to see otherwise.
    pub grafts: Vec<Graft>,
    /// The skills that come with it, as its own program installed them.
    pub bundled: Option<PathBuf>,
}
