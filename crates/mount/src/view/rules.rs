//! Which changes may be made through the mount.

use std::{
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use rustix::{fs::RenameFlags, io::Errno};
use skillrein_core::skill::{META_DIR, is_litter, is_outside_digest};

use super::{
    Caller, Change, FsResult, View,
    nodes::{Role, State},
    place::SkillPath,
    skills::Install,
};
use crate::{protocol::MAX_SKILL_NAME_LEN, source::holds_skill_md, stat::Kind};

const MARKER: &str = ".install-complete";

#[derive(Clone, Copy, Debug)]
pub struct Refused {
    /// For the caller.
    pub errno: Errno,
    /// For the log.
    pub reason: &'static str,
}

const fn denied(reason: &'static str) -> Refused {
    Refused { errno: Errno::ACCESS, reason }
}

const HIDDEN: Refused = Refused { errno: Errno::NOENT, reason: "the skill is hidden" };

pub struct Target {
    pub path: PathBuf,
    /// The new name, in a rename or a hard link.
    pub other: Option<PathBuf>,
}

pub fn is_marker(place: &SkillPath<'_>) -> bool {
    place.in_inbox && place.path == Path::new(MARKER)
}

impl Change {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Open(..) => "open",
            Self::Create(..) => "create",
            Self::Folder(..) => "mkdir",
            Self::Symlink(..) => "symlink",
            Self::HardLink(..) => "link",
            Self::Special(_) => "mknod",
            Self::Remove(_, Kind::Folder) => "rmdir",
            Self::Remove(..) => "unlink",
            Self::Rename(..) => "rename",
            Self::Set(..) => "setattr",
        }
    }
}

impl View {
    /// The paths that a change is about. One that would alter a resolved inode's bytes is sent
    /// round to come back with a draft.
    pub(super) fn target(&mut self, by: Caller, change: &Change) -> FsResult<Target> {
        let named = |(parent, name): &(u64, OsString)| self.child(*parent, name);
        let path_of = |ino: &u64| self.node(*ino).map(|node| node.path.to_path_buf());
        let (path, other) = match change {
            Change::Open(ino, _) | Change::Set(ino, ..) => (path_of(ino)?, None),
            Change::HardLink(ino, to) => (path_of(ino)?, Some(named(to)?)),
            Change::Rename(from, to, _) => (named(from)?, Some(named(to)?)),
            Change::Create(name, ..)
            | Change::Folder(name, _)
            | Change::Symlink(name, _)
            | Change::Special(name)
            | Change::Remove(name, _) => (named(name)?, None),
        };
        self.retries.remove(&(by.thread, path.as_path().into()));
        let is_redirected = match change {
            Change::Open(ino, _) => self
                .node(*ino)
                .map(|node| matches!(node.role, Role::Vetted(_)) || node.state == State::Gone)?,
            Change::Set(ino, _, to) => {
                to.size.is_some() && matches!(self.node(*ino)?.role, Role::Vetted(_))
            }
            _ => false,
        };
        let target = Target { path, other };
        if is_redirected && self.judge(change, &target).is_ok() {
            return Err(self.retry(by, &target.path, true));
        }
        Ok(target)
    }

    pub(super) fn judge(&self, change: &Change, target: &Target) -> Result<(), Refused> {
        let place = self.judge_path(&target.path, matches!(change, Change::Folder(..)))?;
        let other = target.other.as_deref().map(|path| self.judge_path(path, false)).transpose()?;
        match (change, other) {
            (Change::Special(_), _) => {
                Err(Refused { errno: Errno::PERM, reason: "a skill holds only files and links" })
            }
            (Change::Symlink(_, to), _) if !stays_in_skill(place.path, to) => {
                Err(denied("the link could lead out of the skill"))
            }
            (Change::HardLink(..), Some(to)) if to.name != place.name => {
                Err(denied("a hard link stays within its skill"))
            }
            (Change::Rename(..), Some(to)) if place.is_top() || to.is_top() => {
                Err(denied("a skill's folder is renamed in the source"))
            }
            // A folder there may hold files of a hidden skill that the inbox does not show.
            (Change::Rename(..), Some(to)) if place.in_inbox && to.name != place.name => {
                Err(denied("what is in the inbox stays within its skill"))
            }
            (Change::Rename(_, _, flags), _) if !RenameFlags::NOREPLACE.contains(*flags) => {
                Err(Refused { errno: Errno::INVAL, reason: "names cannot be exchanged" })
            }
            _ => Ok(()),
        }
    }

    fn judge_path<'a>(
        &self,
        path: &'a Path,
        is_new_folder: bool,
    ) -> Result<SkillPath<'a>, Refused> {
        let only_skills = denied("only skills' folders can be made here");
        let place = SkillPath::of(path).ok_or(only_skills)?;
        let skill = self.skills.get(&place.name);
        let top = path.ancestors().nth(place.path.iter().count()).unwrap_or(path);
        let is_open = self.drafts.contains_key(top)
            || !place.in_inbox && skill.is_some_and(|skill| skill.shown.is_some());
        if self.is_generated(&place.name) {
            return Err(Refused { errno: Errno::ROFS, reason: "skill-discover is generated" });
        }
        match (is_open, place.is_top() && is_new_folder) {
            (true, _) => {}
            (false, false) if place.is_top() && skill.is_none() => return Err(only_skills),
            (false, false) => return Err(HIDDEN),
            (false, true) if !is_conventional(place.name.as_str()) => {
                return Err(denied("a new skill's name takes a-z, 0-9 and inner hyphens"));
            }
            (false, true) => {
                let folder = self.plan.source.join(place.name.as_str());
                if !place.in_inbox && holds_skill_md(skill.map_or(&folder, |skill| &skill.folder)) {
                    return Err(HIDDEN);
                }
                if skill.is_none()
                    && self.skills.values().any(|other| other.folder.starts_with(&folder))
                {
                    return Err(denied("a category has that name"));
                }
            }
        }
        if place.path.starts_with(META_DIR) || place.path.starts_with(".git") {
            return Err(denied(".skill-meta and .git are protected"));
        }
        // Code could hide there without a skill drifting. A new skill is copied in whole, though.
        let is_new =
            place.in_inbox && skill.is_some_and(|skill| skill.install == Some(Install::New));
        if is_litter(place.path) && !is_new {
            return Err(denied("caches are outside the digest"));
        }
        Ok(place)
    }
}

fn is_conventional(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9'))
    };
    name.len() <= MAX_SKILL_NAME_LEN && name.split('-').all(is_word)
}

/// Whether `target` climbs only at its start, and no higher than the skill that holds `link`.
/// Among such links no chain can lead out, whatever the other names turn out to be.
pub fn stays_in_skill(link: &Path, target: &Path) -> bool {
    let mut at = link.parent().unwrap_or(link).to_owned();
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    while steps.next_if_eq(&Component::ParentDir).is_some() {
        if !at.pop() {
            return false;
        }
    }
    let descends = steps.all(|step| {
        at.push(step);
        matches!(step, Component::Normal(_))
    });
    descends && !is_outside_digest(&at)
}
