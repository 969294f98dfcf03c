//! What a source holds, fetched but not yet reviewed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use skillrein_agents::Search;
use skillrein_core::{
    base::{
        Context, Error, Result,
        text::{abridge, count},
        walk::Walk,
    },
    lock::{Commit, Request, SkillSource},
    model::SkillName,
    policy::Policy,
    skill::{Frontmatter, SkillDir, Tree, is_outside_digest, is_skill_md},
};
use tempfile::TempDir;

use super::{
    git::{Extraction, Repository, Submodule, split_location},
    lfs, submodule,
};

const MOST_SUBMODULES: usize = 1000;

/// How much of a skill is taken from its source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What its own repository holds: pointers for Git LFS files, and nothing for submodules.
    /// Of a plain folder, only the skill's own folder.
    Committed,
    Whole,
}

impl Extent {
    /// For a source that a stranger's file may have named. As a plain folder it could be the
    /// person's home, all of which the skill's links would then reach.
    pub fn unvouched(is_git: bool) -> Self {
        if is_git { Self::Whole } else { Self::Committed }
    }
}

/// One skill of a source, in a folder that can be reviewed for as long as this lives.
pub struct Candidate {
    pub skill: SkillDir,
    pub source: SkillSource,
    /// Its folder within a repository.
    pub path: String,
    pub reference: Option<String>,
    pub commit: Option<Commit>,
    pub notices: Vec<String>,
    _scratch: Option<TempDir>,
}

pub struct FetchedSource {
    request: Request,
    project: PathBuf,
    scratch: TempDir,
    policy: Policy,
    /// The folder that is searched for skills.
    within: PathBuf,
    /// By their folders: the source itself, if it is read as git, and the fetched submodules.
    repositories: BTreeMap<PathBuf, Repository>,
    /// The submodules that are not fetched, each with the repository that names it.
    submodules: Vec<(Submodule, SkillSource)>,
    /// Where each fetched submodule came from.
    origins: BTreeMap<PathBuf, SkillSource>,
    /// The folders that hold a SKILL.md, the shallowest first.
    skills: Vec<PathBuf>,
}

impl FetchedSource {
    /// Whether a source is read from its commits: a URL, or the top of a repository.
    pub fn is_git(source: &SkillSource, project: &Path) -> bool {
        let dir = source.identity(project);
        let is_bare = || dir.join("HEAD").is_file() && dir.join("objects").is_dir();
        matches!(source, SkillSource::Remote { .. }) || dir.join(".git").exists() || is_bare()
    }

    pub(super) fn open(
        request: Request,
        as_git: bool,
        project: &Path,
        scratch: &Path,
        policy: &Policy,
    ) -> Result<Self> {
        let (source, dir) = (request.source.clone(), request.source.identity(project));
        if matches!(source, SkillSource::Local(_)) && !dir.is_dir() {
            let message = format!("cannot fetch from {}: there is no such folder", dir.display());
            return Err(Error::check(message)
                .help("put it there, or add the skill again from a git URL with --replace"));
        }
        let mut fetched = Self {
            request,
            project: project.to_owned(),
            scratch: tempfile::tempdir_in(scratch).at("create a folder in", scratch)?,
            policy: policy.clone(),
            within: PathBuf::new(),
            repositories: BTreeMap::new(),
            submodules: Vec::new(),
            origins: BTreeMap::new(),
            skills: Vec::new(),
        };
        if as_git {
            fetched.read_location()?;
            let reference = fetched.request.reference.clone();
            fetched.fetch(PathBuf::new(), &source, reference.as_deref())?;
            fetched.fetch_submodules_over(&fetched.within.clone())?;
            if fetched.skills.is_empty() {
                fetched.skills.extend(fetched.skill_around(&fetched.within));
            }
        } else if fetched.request.reference.is_some() {
            return Err(Error::input(format!("{source} is not the top of a git repository"))
                .help("leave out --ref, or name the repository and choose with --skill"));
        } else {
            let mut search = Search::default();
            search.folder(&dir)?;
            for found in &search.found {
                let Ok(outer) = found.named.strip_prefix(&dir) else { continue };
                // What cannot be read is reported when the outer skill is.
                let inside = Walk::new(&found.path).flatten().map(|entry| entry.path);
                let inside = inside.filter(|path| !is_outside_digest(path));
                let files = inside.chain(["SKILL.md".into()]);
                fetched.add_skills(files.map(|path| outer.join(path)));
            }
        }
        Ok(fetched)
    }

    fn url(&self, source: &SkillSource) -> OsString {
        match source {
            SkillSource::Remote { url, .. } => url.into(),
            SkillSource::Local(_) => source.identity(&self.project).into(),
        }
    }

    /// Takes the ref and the folder from the address of a web page.
    fn read_location(&mut self) -> Result<()> {
        let Request { source, location, .. } = &self.request;
        if location.as_os_str().is_empty() {
            return Ok(());
        }
        let dir = self.scratch.path().join("refs");
        let (reference, path) = split_location(&self.url(source), location, &dir)?;
        self.within = path;
        if self.within.file_name().is_some_and(is_skill_md) {
            self.within.pop();
        }
        self.request.reference.get_or_insert(reference);
        Ok(())
    }

    /// Fetches the repository that is at the folder `at` of the whole source.
    fn fetch(&mut self, at: PathBuf, source: &SkillSource, reference: Option<&str>) -> Result<()> {
        let dir = tempfile::tempdir_in(&self.scratch).at("create a folder in", &self.scratch)?;
        let login = submodule::login(source, &self.request.source);
        let repository = Repository::fetch(&self.url(source), login, reference, dir.keep())?;
        self.add_skills(repository.paths().map(|path| at.join(path)));
        for inner in repository.submodules() {
            self.submodules
                .push((Submodule { path: at.join(inner.path), ..inner }, source.clone()));
        }
        self.repositories.insert(at, repository);
        Ok(())
    }

    fn add_skills(&mut self, files: impl Iterator<Item = PathBuf>) {
        let mains = files.filter(|path| path.file_name().is_some_and(is_skill_md));
        let folders = mains.filter_map(|path| path.parent().map(Path::to_owned));
        self.skills.extend(folders.filter(|path| path.starts_with(&self.within)));
        self.skills.sort_by_cached_key(|path| (path.iter().count(), path.clone()));
        self.skills.dedup();
    }

    /// The nearest skill that holds `path`, since a page may show any of its files or folders.
    fn skill_around(&self, path: &Path) -> Option<PathBuf> {
        let files =
            self.repositories.iter().flat_map(|(at, it)| it.paths().map(|path| at.join(path)));
        let files = Vec::from_iter(files);
        files.iter().find(|file| file.starts_with(path))?;
        let mains = files.iter().filter(|file| file.file_name().is_some_and(is_skill_md));
        let around = mains.filter_map(|main| main.parent()).filter(|skill| path.starts_with(skill));
        around.max().map(Path::to_owned)
    }

    /// Looks for skills in every submodule. One that cannot be fetched does not hold up the rest.
    pub fn fetch_submodules(&mut self) -> Vec<Error> {
        let within = self.within.clone();
        self.fetch_submodules_where(|it| it.path.starts_with(&within) && it.url.is_some())
    }

    /// Fetches the submodules that `path` is, or lies in.
    pub(super) fn fetch_submodules_over(&mut self, path: &Path) -> Result<()> {
        self.fetch_submodules_where(|it| path.starts_with(&it.path)).pop().map_or(Ok(()), Err)
    }

    fn fetch_submodules_where(&mut self, is_wanted: impl Fn(&Submodule) -> bool) -> Vec<Error> {
        let (mut errors, mut failed) = (Vec::new(), Vec::new());
        while let Some(at) = self.submodules.iter().position(|(it, _)| is_wanted(it)) {
            if self.repositories.len() + failed.len() > MOST_SUBMODULES {
                errors.push(Error::input("the repository is over the limit of 1,000 submodules"));
                break;
            }
            let (inner, parent) = self.submodules.remove(at);
            if let Err(mut error) = self.fetch_submodule(&inner, &parent) {
                error.message =
                    format!("the submodule {}: {}", inner.path.display(), error.message);
                errors.push(error);
                failed.push((inner, parent));
            }
        }
        self.submodules.extend(failed);
        errors
    }

    fn fetch_submodule(&mut self, inner: &Submodule, parent: &SkillSource) -> Result<()> {
        let url = inner.url.as_ref().ok_or_else(|| {
            Error::check(".gitmodules has no URL for it, or says not to fetch it")
        })?;
        let checkout = match &self.request.source {
            SkillSource::Remote { .. } => None,
            top => submodule::checked_out(&top.identity(&self.project), &inner.path),
        };
        let source = checkout.map_or_else(|| submodule::source(url, parent), Ok)?;
        self.policy.check_source(&source)?;
        self.fetch(inner.path.clone(), &source, Some(&inner.commit))?;
        self.origins.insert(inner.path.clone(), source);
        Ok(())
    }

    /// Whether a skill of this name or path has been found so far, or with none, any skill.
    pub fn has(&self, wanted: Option<&str>) -> bool {
        let is_it = |path: &PathBuf, wanted| path == wanted || self.name_of(path) == wanted;
        self.skills.iter().any(|path| wanted.is_none_or(|wanted| is_it(path, wanted)))
    }

    /// Every skill, nested ones too. Of those that share a name, all but the shallowest come second.
    pub fn all(&self) -> Result<(Vec<&Path>, Vec<&Path>)> {
        if self.skills.is_empty() {
            let place = match self.within.as_os_str().is_empty() {
                true => String::new(),
                false => format!(" in {}", self.within.display()),
            };
            return Err(Error::input(format!("{} holds no SKILL.md{place}", self.request.source))
                .help("check the source; of a repository, only what is committed counts"));
        }
        let mut names = BTreeSet::new();
        let skills = self.skills.iter().map(PathBuf::as_path);
        Ok(skills.partition(|path| names.insert(self.name_of(path))))
    }

    /// The skill of this folder name or path.
    pub fn choose(&self, wanted: &str) -> Result<&Path> {
        let by_path = self.skills.iter().find(|path| *path == Path::new(wanted));
        let mut named = self.skills.iter().filter(|path| self.name_of(path) == wanted);
        let source = &self.request.source;
        match (by_path, named.next(), named.next()) {
            (Some(path), _, _) | (None, Some(path), None) => Ok(path),
            (None, Some(one), Some(other)) => {
                let paths = [one, other].into_iter().chain(named);
                Err(Error::input(format!("{source} has several skills named {wanted}"))
                    .details(paths.map(|path| path.display().to_string()))
                    .help("give --skill one of these paths"))
            }
            (None, None, _) => {
                Err(self.ask_to_choose(format!("{source} has no skill named {wanted}")))
            }
        }
    }

    /// The skill that another tool recorded: at its path, or the only one, or by its name.
    pub fn locate(&self, path: Option<&Path>, name: &str) -> Result<&Path> {
        match (
            self.skills.iter().find(|skill| Some(skill.as_path()) == path),
            self.skills.as_slice(),
        ) {
            (Some(found), _) => Ok(found),
            (None, [only]) if path.is_none() || only.as_os_str().is_empty() => Ok(only),
            (None, _) => self.choose(name),
        }
    }

    /// Where the skill `name` is now, which was at `path`.
    pub(super) fn follow(&mut self, path: &Path, name: &SkillName) -> Result<PathBuf> {
        self.fetch_submodules_over(path)?;
        if self.skills.iter().any(|skill| skill == path) {
            return Ok(path.to_owned());
        }
        let mut moved = self.find(name);
        if moved.is_none() {
            let error = self.fetch_submodules().pop();
            moved = self.find(name);
            error.filter(|_| moved.is_none()).map_or(Ok(()), Err)?;
        }
        Ok(moved.unwrap_or_else(|| path.to_owned()))
    }

    /// By its folder's name, or else by its own: at the top of a repository it has no folder.
    fn find(&self, name: &SkillName) -> Option<PathBuf> {
        let declared = |path: &Path| {
            let candidate = self.copy(path, Some(name), Extent::Committed).ok()?;
            let dir = &candidate.skill.path;
            Frontmatter::read(dir, &Tree::read(dir).ok()?).0.name
        };
        let by_folder = self.skills.iter().find(|path| self.name_of(path) == name.as_str());
        let is_declared = |path: &&PathBuf| declared(path).as_deref() == Some(name.as_str());
        by_folder.or_else(|| self.skills.iter().find(is_declared)).cloned()
    }

    pub fn ask_to_choose(&self, message: String) -> Error {
        let names = BTreeSet::from_iter(self.skills.iter().map(|path| self.name_of(path)));
        Error::input(message)
            .details(abridge(names.into_iter(), 50))
            .help("choose with --skill NAME, or take every one with --all")
    }

    fn name_of(&self, path: &Path) -> String {
        if let Some(name) = path.file_name() {
            return name.display().to_string();
        }
        let name = match &self.request.source {
            SkillSource::Remote { url, .. } => url.rsplit(['/', ':']).next().map(str::to_owned),
            local => {
                local.identity(&self.project).file_name().map(|name| name.display().to_string())
            }
        };
        let name = name.unwrap_or_default();
        name.strip_suffix(".git").unwrap_or(&name).to_owned()
    }

    /// The skill at `path`, under its folder's name unless it already has another.
    pub fn take(
        &mut self,
        path: &Path,
        name: Option<&SkillName>,
        extent: Extent,
    ) -> Result<Candidate> {
        if extent == Extent::Whole {
            let is_wanted = |it: &Submodule| inside(path, &it.path).is_some() && it.url.is_some();
            self.fetch_submodules_where(is_wanted).pop().map_or(Ok(()), Err)?;
        }
        self.copy(path, name, extent)
    }

    fn copy(&self, path: &Path, name: Option<&SkillName>, extent: Extent) -> Result<Candidate> {
        let Request { source, reference, .. } = &self.request;
        if !self.skills.iter().any(|skill| skill == path) {
            let gone = format!("{source} has no skill at `{}`", path.display());
            return Err(Error::check(gone).help(
                "if it has a new name, `skillrein remove` it and add it again under that one",
            ));
        }
        let name =
            name.cloned().map_or_else(|| self.name_of(path).parse(), Ok).map_err(Error::input)?;
        let scratch =
            tempfile::tempdir_in(&self.scratch).at("create a folder in", &self.scratch)?;
        let commit = self.repositories.get(Path::new("")).map(|top| top.commit.clone());
        let notices = if commit.is_some() {
            self.extract(path, scratch.path(), extent)?
        } else {
            let top = source.identity(&self.project);
            let skill = SkillDir { name: name.clone(), ..SkillDir::open(&top.join(path))? };
            let taken = match extent {
                Extent::Committed => None,
                Extent::Whole => copy_with_linked_files(&skill.path, &top, scratch.path())?,
            };
            let Some(taken) = taken else {
                // It needs nothing from around it, so its own folder is its source.
                let is_relative = matches!(source, SkillSource::Local(path) if path.is_relative());
                return Ok(Candidate {
                    source: SkillSource::local(&skill.path, &self.project, is_relative)?,
                    skill,
                    path: String::new(),
                    reference: None,
                    commit: None,
                    notices: Vec::new(),
                    _scratch: None,
                });
            };
            taken
        };
        let not_text = || Error::input(format!("the path {} is not UTF-8", path.display()));
        Ok(Candidate {
            skill: SkillDir { name, named: scratch.path().into(), path: scratch.path().into() },
            source: source.clone(),
            path: path.to_str().ok_or_else(not_text)?.to_owned(),
            reference: reference.clone(),
            commit,
            notices,
            _scratch: Some(scratch),
        })
    }

    /// Writes the skill at `path` into `to`, and says what came from beyond its repository.
    fn extract(&self, path: &Path, to: &Path, extent: Extent) -> Result<Vec<String>> {
        let (mut skill, mut notices, mut large) = (Extraction::new(to), Vec::new(), 0);
        let (top, is_whole) = (Path::new(""), extent == Extent::Whole);
        let holder = path
            .ancestors()
            .find_map(|at| Some((self.repositories.get(at)?, path.strip_prefix(at).ok()?, top)));
        let mut parts = Vec::from_iter(holder);
        for (full, source) in self.origins.iter().filter(|_| is_whole) {
            if let Some((at, repository)) = inside(path, full).zip(self.repositories.get(full)) {
                let commit = &repository.commit;
                notices.push(format!(
                    "{} is a submodule, from {source} at {commit:.12}",
                    at.display()
                ));
                parts.push((repository, top, at));
            }
        }
        for at in self.submodules.iter().filter_map(|(it, _)| inside(path, &it.path)) {
            notices.push(format!("{} is a submodule that a clone leaves empty too", at.display()));
        }
        for (repository, within, at) in parts {
            let pointers = repository.extract(within, at, &mut skill)?;
            large += if is_whole { lfs::fetch(repository, pointers)? } else { 0 };
        }
        notices.extend((large > 0).then(|| format!("{} came from Git LFS", count(large, "file"))));
        skill.finish().map(|()| notices)
    }
}

/// Where `path` lies within the `skill`, if the digest covers it.
fn inside<'a>(skill: &Path, path: &'a Path) -> Option<&'a Path> {
    path.strip_prefix(skill).ok().filter(|at| !at.as_os_str().is_empty() && !is_outside_digest(at))
}

/// Copies a skill whose links lead to elsewhere in the folder `top`, and names what they brought.
/// `None` if it has no such link, or has another that leaves it.
fn copy_with_linked_files(skill: &Path, top: &Path, to: &Path) -> Result<Option<Vec<String>>> {
    if !Walk::new(skill).flatten().any(|entry| entry.kind.is_symlink()) {
        return Ok(None);
    }
    let tree = Tree::read_within(skill, top)?;
    let taken = Vec::from_iter(tree.linked_files(skill).iter().map(|it| format!("it takes {it}")));
    if taken.is_empty() || tree.escaping_links().next().is_some() {
        return Ok(None);
    }
    tree.copy(skill, to).map(|()| Some(taken))
}
