//! Which folders of a source are skills: `NAME/SKILL.md`, or `CATEGORY/NAME/SKILL.md`.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{Context, Error, Result},
    model::SkillName,
    skill::is_skill_md,
};

#[derive(Debug, Default)]
pub struct SourceListing {
    /// Each skill's folder.
    pub skills: BTreeMap<SkillName, PathBuf>,
    /// What looks like a skill and cannot be served, with the reason.
    pub skipped: BTreeMap<PathBuf, String>,
}

pub fn open_source(source: &Path) -> Result<PathBuf> {
    let path = source.canonicalize().and_then(|path| fs::read_dir(&path).map(|_| path));
    path.at("open the source", source)
        .map_err(|e| Error::blame_input(e).help("name the folder that holds the skills' folders"))
}

impl SourceListing {
    /// The `known` folders stay skills without a SKILL.md. `enter` is told of each other folder
    /// before it is searched.
    pub fn find(source: &Path, known: &HashSet<PathBuf>, enter: impl Fn(&Path)) -> Self {
        let mut listing = Self::default();
        let mut level = vec![source.to_owned()];
        enter(source);
        // Level by level, so that a skill at the top wins its name.
        for _ in 0..2 {
            let folders = Vec::from_iter(level.drain(..).flat_map(|dir| listing.subfolders(&dir)));
            for folder in folders {
                let mut is_skill = known.contains(&folder) || holds_skill_md(&folder);
                if !is_skill {
                    // A SKILL.md may arrive just before the folder is watched.
                    enter(&folder);
                    is_skill = holds_skill_md(&folder);
                }
                if is_skill { listing.add(folder) } else { level.push(folder) }
            }
        }
        listing
    }

    fn subfolders(&mut self, dir: &Path) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        let entries = fs::read_dir(dir).inspect_err(|e| {
            self.skipped.insert(dir.to_owned(), format!("it cannot be listed: {e}"));
        });
        for entry in entries.into_iter().flatten().flatten() {
            let (path, kind) = (entry.path(), entry.file_type());
            match kind {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                Ok(kind) if kind.is_dir() => folders.push(path),
                // It is not followed even to look: it may lead into the mount.
                Ok(kind) if kind.is_symlink() && path.extension().is_none() => {
                    self.skipped.insert(path, "it is a link: move the folder itself here".into());
                }
                _ => {}
            }
        }
        folders.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        folders
    }

    fn add(&mut self, folder: PathBuf) {
        let name = folder.file_name().and_then(|name| name.to_str());
        let name = name.ok_or_else(|| "its name is not UTF-8".to_owned()).and_then(str::parse);
        let why = match name.map(|name| (self.skills.get(&name), name)) {
            Ok((None, name)) => {
                self.skills.insert(name, folder);
                return;
            }
            Ok((Some(first), _)) => format!("{} has the same name: rename one", first.display()),
            Err(why) => why,
        };
        self.skipped.insert(folder, why);
    }
}

pub fn holds_skill_md(dir: &Path) -> bool {
    let is_marker = |entry: fs::DirEntry| is_skill_md(&entry.file_name());
    dir.join("SKILL.md").symlink_metadata().is_ok()
        || fs::read_dir(dir).is_ok_and(|entries| entries.flatten().any(is_marker))
}
