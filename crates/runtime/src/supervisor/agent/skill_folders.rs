//! For each folder of skills, a copy that holds only admitted, pinned bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Component, Path, PathBuf},
};

use skillrein_core::{
    admitted::{Admitted, AdmittedFolder},
    base::{
        Error, Result, files,
        home::resolve,
        text::{abridge, count, note},
    },
};
use skillrein_sandbox::View;

use super::{Drafts, FoundSkill, HarnessLayout, Rewritten, SkillPlace, names};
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
    Skills {
        approved: AdmittedFolder,
        /// The same, with no hooks.
        for_harness: AdmittedFolder,
        /// Each folder in it that stands for a link, and where that leads.
        links: Vec<(PathBuf, PathBuf)>,
    },
}

impl Folder {
    /// What the harness is shown there, unless that is nothing.
    pub fn bytes(&self) -> Option<&Path> {
        match &self.contents {
            Contents::NoSkills => None,
            Contents::Skills { for_harness, .. } => Some(for_harness.path()),
        }
    }
}

pub struct SkillFolders {
    /// By resolved path. None lies in another.
    pub all: BTreeMap<PathBuf, Folder>,
    /// The skills that were found and not admitted.
    pub hidden: Vec<SkillPlace>,
    /// The admitted folders of commands, by their places in the session's list.
    pub commands: BTreeSet<usize>,
    /// The paths by which the admitted skills were found, and the harness's own folder of skills.
    found_at: Vec<PathBuf>,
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
        let place = |_: &str| session.scratch.join("empty");
        let empty = AdmittedFolder::assemble(Vec::new(), None, &BTreeMap::new(), place)?;
        let (all, hidden, commands) = Default::default();
        let found_at = Vec::from_iter(layout.bundled.clone());
        let mut folders = Self { all, hidden, commands, found_at, empty };
        for (root, is_kept) in roots {
            folders.add(root, *is_kept);
        }
        let mut refusals = Vec::new();
        for FoundSkill { paths, holds_commands, candidate } in found {
            let mut shown_at = Vec::<PathBuf>::new();
            let places =
                Vec::from_iter(paths.into_iter().map(|path| SkillPlace { path, holds_commands }));
            for place @ SkillPlace { path, .. } in &places {
                let root = roots.keys().find(|root| path.starts_with(root));
                let folder = root.map_or_else(|| place.folder(), PathBuf::as_path);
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
                Ok(skill) => {
                    skill.shown_at = shown_at;
                    folders.found_at.extend(places.into_iter().map(|place| place.path));
                    folders.commands.extend(holds_commands.then(|| session.skills.len() - 1));
                }
                Err(error) => {
                    folders.hidden.extend(places);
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
            return Err(Error::input(message).help("start the session in a project outside it, or disable the plugin that makes it one"));
        }
        folders.found_at.extend(spelled_through_links(&folders.found_at));
        folders.fill(session, layout)?;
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

    /// Whether `path` is spelled as at the start, or with the links in its first part resolved.
    pub fn was_found_at(&self, path: &Path) -> bool {
        let leads_down = |skill: &Path| {
            let rest = path.strip_prefix(skill);
            rest.is_ok_and(|rest| rest.components().all(|name| name != Component::ParentDir))
        };
        let partly_resolved = |skill: &PathBuf| {
            let mut parts =
                skill.ancestors().filter_map(|it| Some((it, skill.strip_prefix(it).ok()?)));
            parts.any(|(first, rest)| leads_down(&resolve(first).join(rest)))
        };
        self.found_at.iter().any(|skill| leads_down(skill))
            || self.found_at.iter().any(partly_resolved)
    }

    /// The bytes that commands are shown of the folder `at`.
    pub fn approved_in(&self, at: &Path) -> &Path {
        match self.all.get(at).map(|folder| &folder.contents) {
            Some(Contents::Skills { approved, .. }) => approved.path(),
            _ => self.empty.path(),
        }
    }

    pub fn to_keep(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().filter(|(_, folder)| folder.is_kept).map(|(at, _)| at.as_path())
    }

    /// Outside the workspace, a command is shown only the folders that have skills or may have drafts.
    /// An agent in the sandbox needs all of them, since any may lie among its settings.
    pub fn show_in(&self, view: &mut View, workspace: &Path, erased: &[PathBuf], drafts: &Drafts) {
        for (at, folder) in &self.all {
            let is_needed = at.starts_with(workspace)
                || view.are_skills_read_only
                || drafts.may_be_in(at)
                || matches!(folder.contents, Contents::Skills { .. });
            if !is_needed || erased.iter().any(|gone| at.starts_with(gone)) || !at.is_dir() {
                continue;
            }
            for named in folder.named.iter().filter(|named| *named != at) {
                view.route(named);
            }
            match &folder.contents {
                Contents::NoSkills => view.pin_folder(at, &self.empty, Vec::new()),
                Contents::Skills { approved, links, .. } => {
                    view.pin_folder(at, approved, links.clone())
                }
            }
            drafts.copy_of(at).into_iter().for_each(|copy| view.add_drafts(at, copy));
            view.keep_from_git(at);
        }
    }

    fn fill(&mut self, session: &Session<'_>, layout: &HarnessLayout) -> Result<()> {
        let bundled = layout.bundled.as_deref().map(resolve);
        let mut hooked = BTreeSet::new();
        for (at, folder) in &mut self.all {
            let (mut skills, mut links, mut replaced) = (Vec::new(), Vec::new(), BTreeMap::new());
            for (index, skill) in session.skills.iter().enumerate() {
                for shown in &skill.shown_at {
                    let Ok(place) = shown.strip_prefix(at) else { continue };
                    if *shown != skill.dir().path {
                        links.push((place.to_owned(), skill.dir().path.clone()));
                    }
                    skills.push((place.to_owned(), Some(skill)));
                    for (file, Rewritten { text, had_hooks }) in
                        without_hooks(skill, self.commands.contains(&index), layout)
                    {
                        hooked.extend(had_hooks.then(|| skill.dir().name.as_str()));
                        replaced.insert(place.join(file), text);
                    }
                }
            }
            if let Some(place) = bundled.as_ref().and_then(|bundled| bundled.strip_prefix(at).ok())
            {
                skills.push((place.to_owned(), None));
            }
            if !skills.is_empty() {
                let assemble = |replaced: &_| {
                    let cached = |key: &str| retention::cached(session.workspace(), key);
                    AdmittedFolder::assemble(skills.clone(), layout.omitted, replaced, cached)
                };
                let approved = assemble(&BTreeMap::new())?;
                let for_harness =
                    if replaced.is_empty() { approved.clone() } else { assemble(&replaced)? };
                folder.contents = Contents::Skills { approved, for_harness, links };
            }
        }
        if !hooked.is_empty() {
            let names = abridge(hooked.into_iter().map(str::to_owned), 5).join(", ");
            note!(
                "skillrein: these load without their hooks, which would run outside the gate: {names}"
            );
        }
        Ok(())
    }
}

/// Each of a skill's files that has hooks, with its text for the harness.
fn without_hooks<'s>(
    skill: &'s Admitted,
    holds_commands: bool,
    layout: &HarnessLayout,
) -> Vec<(&'s PathBuf, Rewritten)> {
    let Some(remove) = layout.without_hooks else { return Vec::new() };
    let rewrite = |file: &'s PathBuf| {
        // A link out of the skill leads to bytes that could gain hooks later, so it is not left one.
        let is_link_out = names::is_link_out(skill, file);
        let text = files::decode_lossy(&fs::read(names::text_of(skill, file)).unwrap_or_default());
        let rewritten =
            remove(&text).or(is_link_out.then_some(Rewritten { text, had_hooks: false }));
        Some((file, rewritten?))
    };
    names::prompts(skill.tree(), holds_commands).filter_map(rewrite).collect()
}

impl SkillPlace {
    /// The folder to cover for a skill in no usual place, such as a plugin's.
    pub(super) fn folder(&self) -> &Path {
        let mut above = self.path.ancestors().take(if self.holds_commands { 0 } else { 3 });
        above.find(|folder| folder.ends_with("skills")).unwrap_or(&self.path)
    }
}

/// The `paths` as a harness spells them when a variable such as `HOME` names a link.
fn spelled_through_links(paths: &[PathBuf]) -> Vec<PathBuf> {
    let named = env::vars_os().map(|(_, value)| PathBuf::from(value)).filter(|it| it.is_absolute());
    let links = named.map(|named| (resolve(&named), named)).filter(|(real, named)| real != named);
    let below = |(real, named): (PathBuf, PathBuf)| {
        paths.iter().filter_map(move |path| Some(named.join(path.strip_prefix(&real).ok()?)))
    };
    links.flat_map(below).collect()
}
