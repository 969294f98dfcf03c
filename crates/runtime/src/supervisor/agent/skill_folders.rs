//! For each folder of skills, a copy that holds only admitted, pinned bytes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admitted::{AdmittedFolder, fill_once},
    base::{
        Error, Result,
        home::resolve,
        text::{abridge, count, note},
    },
    skill::{Tree, is_skill_md},
};
use skillrein_sandbox::View;

use super::{FoundSkill, HarnessLayout};
use crate::session::{Session, admission, retention};

pub struct Folder {
    /// The paths by which the harness gets there.
    pub named: Vec<PathBuf>,
    contents: Contents,
    /// It is made if it is missing.
    pub is_kept: bool,
}

enum Contents {
    NoSkills,
    /// With each folder in it that stands for a link, and where that leads.
    Skills(AdmittedFolder, Vec<(PathBuf, PathBuf)>),
    /// Prompts, as a copy of them if there were any at the start.
    Frozen(Option<PathBuf>),
}

impl Folder {
    /// What is shown there, unless that is nothing.
    pub fn bytes(&self) -> Option<&Path> {
        match &self.contents {
            Contents::NoSkills => None,
            Contents::Skills(skills, _) => Some(skills.path()),
            Contents::Frozen(copy) => copy.as_deref(),
        }
    }
}

pub struct SkillFolders {
    /// By resolved path. None lies in another.
    pub all: BTreeMap<PathBuf, Folder>,
    /// The names of skills that were found and not admitted.
    hidden: Vec<String>,
    empty: AdmittedFolder,
}

impl SkillFolders {
    /// Admits what may be admitted, says what was not, and makes the copies.
    pub fn admit(
        session: &mut Session<'_>,
        roots: &BTreeMap<PathBuf, bool>,
        found: Vec<FoundSkill>,
        admits_unapproved: bool,
        layout: &HarnessLayout,
    ) -> Result<Self> {
        let empty = AdmittedFolder::assemble(Vec::new(), None, |_| session.scratch.join("empty"))?;
        let mut folders = Self { all: BTreeMap::new(), hidden: Vec::new(), empty };
        for (root, is_kept) in roots {
            folders.add(root, *is_kept);
        }
        let mut refusals = Vec::new();
        for FoundSkill { paths, candidate } in found {
            let mut shown_at = Vec::<PathBuf>::new();
            for path in &paths {
                let root = roots.keys().find(|root| path.starts_with(root));
                let folder = root.map_or_else(|| skill_folder_of(path), PathBuf::as_path);
                folders.add(folder, false);
                shown_at.push(
                    resolve(folder)
                        .join(path.strip_prefix(folder).unwrap_or(path))
                        .components()
                        .collect(),
                );
            }
            shown_at.sort();
            shown_at.dedup();
            let admitted = match candidate {
                Ok(candidate) => admission::admit(session, candidate, admits_unapproved)?,
                Err(error) => Err(error),
            };
            match admitted {
                Ok(skill) => skill.shown_at = shown_at,
                Err(error) => {
                    folders.hidden.extend(
                        paths
                            .iter()
                            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())),
                    );
                    refusals.push(error.message);
                }
            }
        }
        if !refusals.is_empty() {
            note!(
                "skillrein: {} hidden; `skillrein status` says more",
                count(refusals.len(), "skill")
            );
            abridge(refusals.into_iter(), 5).iter().for_each(|line| note!("  {line}"));
        }
        let holds_project = |at: &&PathBuf| {
            session.workspace().root.starts_with(at) || session.boot.home.user.starts_with(at)
        };
        if let Some(at) = folders.all.keys().find(holds_project) {
            let message =
                format!("{} is a folder of skills, and holds the workspace", at.display());
            return Err(Error::input(message).help("start the session in a project outside it"));
        }
        folders.fill(session, layout)?;
        layout.frozen.iter().for_each(|prompts| folders.freeze(session, prompts));
        Ok(folders)
    }

    /// Adds it with no skills, unless that folder is covered already. True if it is new.
    pub fn add(&mut self, named: &Path, is_kept: bool) -> bool {
        let at = resolve(named);
        if let Some(folder) = self.all.get_mut(&at) {
            folder.is_kept |= is_kept;
            if !folder.named.iter().any(|known| known == named) {
                folder.named.push(named.to_owned());
            }
            return false;
        }
        if self.covers(&at) {
            return false;
        }
        self.all.retain(|inner, _| !inner.starts_with(&at));
        self.all.insert(
            at,
            Folder { named: vec![named.to_owned()], contents: Contents::NoSkills, is_kept },
        );
        true
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.all.contains_key(folder))
    }

    pub fn hides(&self, name: &str) -> bool {
        self.hidden.iter().any(|hidden| hidden == name)
    }

    pub fn to_keep(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().filter(|(_, folder)| folder.is_kept).map(|(at, _)| at.as_path())
    }

    /// Outside the workspace, a command is shown only the folders that have skills.
    pub fn show_in(&self, view: &mut View, workspace: &Path, erased: &[PathBuf]) {
        for (at, folder) in &self.all {
            let is_needed =
                at.starts_with(workspace) || matches!(folder.contents, Contents::Skills(..));
            if !is_needed || erased.iter().any(|gone| at.starts_with(gone)) || !at.is_dir() {
                continue;
            }
            for named in folder.named.iter().filter(|named| *named != at) {
                view.route(named);
            }
            match &folder.contents {
                Contents::NoSkills => view.pin_folder(at, &self.empty, Vec::new()),
                Contents::Skills(skills, links) => view.pin_folder(at, skills, links.clone()),
                Contents::Frozen(copy) => {
                    view.freeze(at, copy.as_deref().unwrap_or(self.empty.path()))
                }
            }
            view.keep_from_git(at);
        }
    }

    fn fill(&mut self, session: &Session<'_>, layout: &HarnessLayout) -> Result<()> {
        let bundled = layout.bundled.as_deref().map(resolve);
        for (at, folder) in &mut self.all {
            let (mut skills, mut links) = (Vec::new(), Vec::new());
            for skill in &session.skills {
                for shown in &skill.shown_at {
                    let Ok(place) = shown.strip_prefix(at) else { continue };
                    if *shown != skill.dir().path {
                        links.push((place.to_owned(), skill.dir().path.clone()));
                    }
                    skills.push((place.to_owned(), Some(skill)));
                }
            }
            if let Some(place) = bundled.as_ref().and_then(|bundled| bundled.strip_prefix(at).ok())
            {
                skills.push((place.to_owned(), None));
            }
            if !skills.is_empty() {
                let cached = |key: &str| retention::cached(session.workspace(), key);
                folder.contents = Contents::Skills(
                    AdmittedFolder::assemble(skills, layout.omitted, cached)?,
                    links,
                );
            }
        }
        Ok(())
    }

    fn freeze(&mut self, session: &Session<'_>, prompts: &Path) {
        let (at, is_new) = (resolve(prompts), self.add(prompts, true));
        let Some(folder) = self.all.get_mut(&at).filter(|_| is_new) else { return };
        let copy = || {
            let mut tree = Tree::read(&at)?;
            // With that name, a file is loaded as a skill here too.
            tree.entries.retain(|path, _| !path.file_name().is_some_and(is_skill_md));
            let copy =
                retention::cached(session.workspace(), &format!("prompts {}", tree.digest()));
            fill_once(&copy, |draft| tree.copy(&at, draft)).map(|()| copy)
        };
        folder.contents = Contents::Frozen(match at.is_dir().then(copy).transpose() {
            Ok(copy) => copy,
            Err(error) => {
                note!("skillrein: {} is hidden: {}", prompts.display(), error.message);
                None
            }
        });
    }
}

/// The folder to cover for a skill in no usual place, such as a plugin's.
pub fn skill_folder_of(skill: &Path) -> &Path {
    skill.ancestors().take(3).find(|folder| folder.ends_with("skills")).unwrap_or(skill)
}
