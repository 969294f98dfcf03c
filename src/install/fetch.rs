//! What a source holds, fetched but not yet reviewed.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use skillrein_agents::Search;
use skillrein_core::{
    base::{Context, Error, Result, text::abridge},
    lock::{Commit, Request, SkillSource},
    model::SkillName,
    skill::{SkillDir, is_skill_md},
};
use tempfile::TempDir;

use super::git::Repository;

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
    repository: Option<Repository>,
    /// The outermost folders that hold a SKILL.md, the shallowest first.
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
    ) -> Result<Self> {
        let scratch = tempfile::tempdir_in(scratch).at("create a folder in", scratch)?;
        let dir = request.source.identity(project);
        if matches!(request.source, SkillSource::Local(_)) && !dir.is_dir() {
            let message = format!("cannot fetch from {}: there is no such folder", dir.display());
            return Err(Error::check(message)
                .help("put it there, or add the skill again from a git URL with --replace"));
        }
        let (repository, found): (_, BTreeSet<PathBuf>) = if as_git {
            let url = match &request.source {
                SkillSource::Remote { url, .. } => url.as_ref(),
                SkillSource::Local(_) => dir.as_os_str(),
            };
            let repository =
                Repository::fetch(url, request.reference.as_deref(), scratch.path().join("git"))?;
            let files = repository.paths().filter(|path| path.file_name().is_some_and(is_skill_md));
            let found = files.filter_map(Path::parent).map(Path::to_owned).collect();
            (Some(repository), found)
        } else if request.reference.is_some() {
            let message = format!("{} is not the top of a git repository", request.source);
            return Err(Error::input(message)
                .help("leave out --ref, or name the repository and choose with --skill"));
        } else {
            let mut search = Search::default();
            search.folder(&dir)?;
            let found = search.found.iter().filter_map(|skill| skill.named.strip_prefix(&dir).ok());
            (None, found.map(Path::to_owned).collect())
        };
        let mut skills =
            Vec::from_iter(found.into_iter().filter(|path| path.starts_with(&request.within)));
        skills.sort_by_key(|path| path.iter().count());
        Ok(Self { request, project: project.to_owned(), scratch, repository, skills })
    }

    /// Each skill once: a nested one comes with its parent, and of two namesakes the shallower.
    pub fn all(&self) -> Result<Vec<&Path>> {
        let (every, mut names) =
            (BTreeSet::from_iter(self.skills.iter().map(PathBuf::as_path)), BTreeSet::new());
        let is_outermost =
            |path: &&Path| !path.ancestors().skip(1).any(|outer| every.contains(outer));
        let outermost = self.skills.iter().map(PathBuf::as_path).filter(is_outermost);
        let all = Vec::from_iter(outermost.filter(|path| names.insert(self.name_of(path))));
        if all.is_empty() {
            return Err(Error::input(format!("{} holds no SKILL.md", self.request.source))
                .help("check the source; of a repository, only what is committed counts"));
        }
        Ok(all)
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
    pub fn locate<'a>(&'a self, path: Option<&Path>, name: &str) -> Result<&'a Path> {
        match (
            self.skills.iter().find(|skill| Some(skill.as_path()) == path),
            self.skills.as_slice(),
        ) {
            (Some(found), _) => Ok(found),
            (None, [only]) if path.is_none() || only.as_os_str().is_empty() => Ok(only),
            (None, _) => self.choose(name),
        }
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
    pub fn take(&self, path: &Path, name: Option<&SkillName>) -> Result<Candidate> {
        let Request { source, reference, .. } = &self.request;
        if !self.skills.iter().any(|skill| skill == path) {
            let gone = format!("{source} has no skill at `{}`", path.display());
            return Err(Error::check(gone).help(
                "check its `path` in skillrein.lock; if it has moved, add it again with --replace",
            ));
        }
        let name =
            name.cloned().map_or_else(|| self.name_of(path).parse(), Ok).map_err(Error::input)?;
        let Some(repository) = &self.repository else {
            let skill =
                SkillDir { name, ..SkillDir::open(&source.identity(&self.project).join(path))? };
            let is_relative = matches!(source, SkillSource::Local(path) if path.is_relative());
            let source = SkillSource::local(&skill.path, &self.project, is_relative)?;

            return Ok(Candidate {
                skill,
                source,
                path: String::new(),
                reference: None,
                commit: None,
                notices: Vec::new(),
                _scratch: None,
            });
        };
        let scratch =
            tempfile::tempdir_in(&self.scratch).at("create a folder in", &self.scratch)?;
        let notices = repository.extract(path, scratch.path())?;
        let not_text = || Error::input(format!("the path {} is not UTF-8", path.display()));
        Ok(Candidate {
            skill: SkillDir { name, named: scratch.path().into(), path: scratch.path().into() },
            source: source.clone(),
            path: path.to_str().ok_or_else(not_text)?.to_owned(),
            reference: reference.clone(),
            commit: Some(repository.commit.clone()),
            notices,
            _scratch: Some(scratch),
        })
    }
}
