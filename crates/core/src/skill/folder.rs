//! A folder that someone named as a skill.

use std::{
    ffi::OsStr,
    fs,
    path::{self, Path, PathBuf},
};

use crate::{
    base::{Context, Error, Result},
    model::SkillName,
};

/// In any case, since a file system that ignores case loads them all.
pub fn is_skill_md(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}

/// Folders whose files of this extension are each a skill to an agent. Such a folder is vetted as
/// one skill, with no SKILL.md.
pub const COMMAND_FOLDERS: [(&str, &str); 2] = [("commands", "md"), ("workflows", "js")];

pub fn is_command_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    COMMAND_FOLDERS.iter().any(|(_, known)| extension.eq_ignore_ascii_case(known))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkillDir {
    /// The folder's name as an agent sees it, never the frontmatter's.
    pub name: SkillName,
    /// The absolute path as it was named, which may pass through symlinks.
    pub named: PathBuf,
    /// Where the bytes are, with symlinks resolved.
    pub path: PathBuf,
}

impl SkillDir {
    /// The path for a person to type. A link's own name counts, so only a detour is left out.
    pub fn to_name(&self) -> &Path {
        let has_detour = self.named.iter().any(|name| name == "..");
        if has_detour && self.path.ends_with(self.name.as_str()) { &self.path } else { &self.named }
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let unusable = |e: Error| e.blame_input().help("name the folder that holds SKILL.md");
        let path = dir.canonicalize().at("open the skill", dir).map_err(unusable)?;
        let mut entries = fs::read_dir(&path).at("open the skill", dir).map_err(unusable)?;
        let holds_commands = COMMAND_FOLDERS.iter().any(|(name, _)| dir.ends_with(name));
        if !holds_commands && !entries.any(|it| it.is_ok_and(|it| is_skill_md(&it.file_name()))) {
            return Err(unusable(Error::input(format!("{} has no SKILL.md", dir.display()))));
        }
        let name = name_of(dir.file_name().or(path.file_name()).unwrap_or_default(), dir)?;
        Ok(Self { name, named: path::absolute(dir).at("resolve", dir)?, path })
    }
}

pub fn name_of(name: &OsStr, dir: &Path) -> Result<SkillName> {
    name.to_str()
        .ok_or_else(|| format!("the name of {} is not UTF-8", dir.display()))
        .and_then(str::parse)
        .map_err(|cause| Error::input(cause).help("rename the folder"))
}
