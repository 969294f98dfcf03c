//! The shape of the view's paths.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use skillrein_core::model::SkillName;

pub const SKILLS: &str = "skills";
pub const INBOX: &str = ".skillfs-inbox";

/// A path at or below a skill's folder.
pub struct SkillPath<'a> {
    pub in_inbox: bool,
    pub name: SkillName,
    /// Within the skill.
    pub path: &'a Path,
}

impl<'a> SkillPath<'a> {
    pub fn of(path: &'a Path) -> Option<Self> {
        let mut parts = path.iter();
        let in_inbox = parts.next()? == INBOX;
        Some(Self { in_inbox, name: parts.next()?.to_str()?.parse().ok()?, path: parts.as_path() })
    }

    pub fn is_top(&self) -> bool {
        self.path.as_os_str().is_empty()
    }
}

pub fn root(in_place: bool) -> &'static Path {
    Path::new(if in_place { SKILLS } else { "" })
}

pub fn child(folder: &Path, name: &OsStr, in_place: bool) -> PathBuf {
    if name == INBOX && folder == root(in_place) { INBOX.into() } else { folder.join(name) }
}

pub fn parent(path: &Path, in_place: bool) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(root(in_place))
}

/// A skill's two folders.
pub fn tops(name: &SkillName) -> [PathBuf; 2] {
    [SKILLS, INBOX].map(|zone| Path::new(zone).join(name.as_str()))
}

/// `folder/path`, without the trailing slash that an empty `path` would leave.
pub fn join(folder: &Path, path: &Path) -> PathBuf {
    if path.as_os_str().is_empty() { folder.to_owned() } else { folder.join(path) }
}
