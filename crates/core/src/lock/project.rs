//! The folder that a lock file governs.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::{
    Locked, Root,
    lockfile::{FILE, LockFile},
};
use crate::{
    base::{
        Context, Error, Result, files,
        home::{self, Home},
    },
    model::{AgentFiles, SkillName},
    skill::SkillDir,
};

#[derive(Debug)]
pub struct Project {
    pub dir: PathBuf,
    pub lock: Option<LockFile>,
}

impl Project {
    pub fn cwd() -> Result<PathBuf> {
        env::current_dir().doing("tell the current folder")
    }

    /// The nearest folder at or above `start` that has a lock file or is a repository's top, or
    /// else `start`. The home folder is a project only for someone who stands in it.
    pub fn find(start: &Path, home: &Home) -> PathBuf {
        let mut below_home = start.ancestors().take_while(|dir| *dir != home.user);
        let top = below_home.find(|dir| dir.join(FILE).exists() || dir.join(".git").exists());
        top.unwrap_or(start).to_owned()
    }

    pub fn open(dir: PathBuf, agents: &AgentFiles) -> Result<Self> {
        Ok(Self { lock: LockFile::load(&dir.join(FILE), agents)?, dir })
    }

    /// The project whose lock file would install skills in `folder`, and its name for that folder.
    pub fn governing<'a>(folder: &'a Path, agents: &AgentFiles) -> Option<(&'a Path, Root)> {
        let root = Root::all(agents).find(|root| folder.ends_with(root.path()))?;
        Some((folder.ancestors().nth(root.path().iter().count())?, root))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.dir.join(FILE)
    }

    pub fn skills(&self) -> impl Iterator<Item = (&SkillName, &Locked)> {
        self.lock.iter().flat_map(|lock| &lock.skills)
    }

    pub fn get(&self, name: &SkillName) -> Option<&Locked> {
        self.lock.as_ref()?.skills.get(name)
    }

    /// The entries of these names, or all of them.
    pub fn select(&self, names: &[SkillName]) -> Result<Vec<(SkillName, Locked)>> {
        if self.lock.is_none() {
            return Err(Error::input(format!("there is no {FILE} in {}", self.dir.display()))
                .help("install a skill with `skillrein add SOURCE`, which writes one"));
        }
        if let Some(name) = names.iter().find(|name| self.get(name).is_none()) {
            let known = Vec::from_iter(self.skills().map(|(name, _)| name.as_str())).join(", ");
            return Err(Error::input(format!("{FILE} has no skill named {name}"))
                .help(format!("it has: {known}")));
        }
        let chosen = self.skills().filter(|(name, _)| names.is_empty() || names.contains(name));
        Ok(chosen.map(|(name, locked)| (name.clone(), locked.clone())).collect())
    }

    /// The distinct real folders that hold the skill, or will. A link from one of them to another
    /// is left as it is; any other link is replaced, and never written through.
    pub fn places<'a>(
        &self,
        name: &SkillName,
        into: impl IntoIterator<Item = &'a Root>,
    ) -> Result<Vec<SkillDir>> {
        let mut places: Vec<SkillDir> = Vec::new();
        for root in into {
            let named = self.dir.join(root.path());
            let folder = home::resolve(&named);
            // Links come with a checkout, as the lock does, so neither may choose the target.
            let is_skill_folder = folder.strip_prefix(&self.dir).is_ok_and(|inside| {
                inside.ends_with("skills") && !inside.iter().any(|part| part == ".git")
            });
            if !is_skill_folder {
                let (named, folder) = (named.display(), folder.display());
                return Err(Error::check(format!("{named} is a link to {folder}")).help(
                    "skills are installed only in folders named `skills` within the project: \
                     replace the link, or choose another folder with --into",
                ));
            }
            let (named, path) = (named.join(name.as_str()), folder.join(name.as_str()));
            if places.iter().all(|place| place.path != path) {
                places.push(SkillDir { name: name.clone(), named, path });
            }
        }
        let links_to_another = |place: &&SkillDir| {
            let Ok(link) = place.path.read_link() else { return false };
            let target = files::parent(&place.path).join(link);
            let target =
                target.file_name().map(|it| home::resolve(files::parent(&target)).join(it));
            places.iter().any(|other| Some(&other.path) == target.as_ref())
        };
        let real = Vec::from_iter(places.iter().filter(|it| !links_to_another(it)).cloned());
        // Links that only lead to each other are replaced like any other.
        Ok(if real.is_empty() { places } else { real })
    }
}
