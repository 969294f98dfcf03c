//! What git is shown, so that it takes no mask for a change and holds no secret file's values.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use skillrein_core::{
    admitted::fill_once,
    audit::git_index::{Index, read_whole},
    base::{Context, Result, files, stamp::Stamp},
    model::{Hash, RawPath, secret_file::SecretFormat},
};
use skillrein_sandbox::{Environment, TrackedMasks, View, system_git};

use super::{
    Masks,
    committed::{Alias, Committed},
    history::History,
    is_open_to_skills, masks_folder,
    scope::Scope,
    watch,
};
use crate::session::{Session, git, retention};

/// Where a command finds `IGNORE` and `OBJECTS`.
pub(super) const SHOWN_AT: &str = "/run/skillrein-git";
const IGNORE: &str = "ignore";
const OBJECTS: &str = "objects";
/// Git must not repack objects that stand in for others, nor use what describes the real packs.
const SETTINGS: [(&str, &str); 5] = [
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.multiPackIndex", "false"),
    ("pack.readReverseIndex", "false"),
    ("pack.useBitmaps", "false"),
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    pub top: PathBuf,
    /// Its git folder, and the one that it shares with other worktrees.
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Repository {
    /// If `top` has one or is a bare one, and commands can see it.
    fn at(top: &Path, scope: &Scope) -> Option<Self> {
        let bare = || top.join("HEAD").is_file().then(|| (top.to_owned(), top.to_owned()));
        let (own, common) = git::folders_of(top).or_else(bare)?;
        let objects = common.join(OBJECTS);
        (scope.has(&objects) && objects.is_dir()).then(|| Self { top: top.to_owned(), own, common })
    }

    /// The ids of its secret files' versions, each with its file. `files` are those that exist now.
    pub fn secret_versions(
        &self,
        session: &Session<'_>,
        mut files: BTreeMap<PathBuf, Wanted>,
    ) -> Result<(History<'_>, Vec<(String, PathBuf)>)> {
        let history = History::open(session.workspace(), self)?;
        let kept =
            retention::cached_across_boots(session.workspace(), &format!("paths {:?}", self.own));
        files::private_dir(&kept)?;
        let mut committed = Committed::search(&history, kept)?;
        let is_masked = |name: &Path| !is_open_to_skills(session, &self.top.join(name));
        for name in committed.paths().iter().filter(|name| is_masked(name)) {
            if let Some(format) = SecretFormat::of(name) {
                files.entry(name.to_path_buf()).or_insert(Wanted::new(format, true));
            }
        }
        let named = BTreeSet::from_iter(files.keys().map(|name| self.top.join(name)));
        let mut versions = loop {
            for Alias { id, path, of } in committed.aliases() {
                if let Some(format) =
                    files.get(&**of).map(|it| it.format).filter(|_| is_masked(path))
                {
                    // One that is still there has gone on as an ordinary file.
                    let alias = Wanted::new(format, !self.top.join(path).exists());
                    files.entry(path.to_path_buf()).or_insert(alias).blobs.push(id.clone());
                }
            }
            let versions =
                if files.is_empty() { Vec::new() } else { history.secret_versions(&files)? };
            if !committed.find_aliases(&files, &versions)? {
                break versions;
            }
        };
        committed.save()?;
        if versions.iter().any(|(_, path)| !named.contains(path)) {
            // A command can read those in the working tree, and git must go on writing them as they are.
            let bytes = read_whole(&self.own.join("index")).unwrap_or_default();
            let entries = Index::parse(&bytes).map(|index| index.entries).unwrap_or_default();
            let staged = HashSet::<String>::from_iter(entries.iter().map(|it| it.object_id()));
            versions.retain(|(id, path)| named.contains(path) || !staged.contains(id));
        }
        Ok((history, versions))
    }

    /// It changes whenever a reference does, since git renames each new one into its folder. `None`
    /// while a change might still leave it the same.
    pub fn references_stamp(&self) -> Option<Hash> {
        let mut paths =
            Vec::from(["HEAD", "packed-refs", "reftable"].map(|name| self.common.join(name)));
        paths.extend(files::children(&self.common.join("worktrees")));
        let mut folders = vec![self.common.join("refs")];
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(&folder).ok()?.flatten();
            let inside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(inside.map(|entry| entry.path()));
            paths.push(folder);
        }
        // A commit on a detached head may be known to the reflog alone.
        paths.extend([self.common.join("logs/HEAD"), self.own.join("reftable")]);
        // And one that was fetched, to no reference at all.
        paths.push(self.own.join("FETCH_HEAD"));
        let (stamps, now) =
            (Vec::from_iter(paths.iter().map(|path| Stamp::at(path))), Timestamp::now());
        let is_settled = stamps.iter().flatten().all(|stamp| stamp.is_settled(now));
        is_settled.then(|| Hash::of(format!("{stamps:?}")))
    }
}

/// A secret file as one repository knows it.
#[derive(Clone)]
pub struct Wanted {
    pub format: SecretFormat,
    /// The versions that no commit need lead to: the one on disk, and the one that is staged.
    pub blobs: Vec<String>,
    /// What it holds now.
    pub values: Vec<String>,
    /// Whether all that was committed at its path is a version of it, or only the `blobs`.
    pub in_every_commit: bool,
}

impl Wanted {
    fn new(format: SecretFormat, in_every_commit: bool) -> Self {
        Self { format, blobs: Vec::new(), values: Vec::new(), in_every_commit }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct GitMasks {
    pub tracked: Vec<TrackedMasks>,
    /// Each index, with the files that must not enter it as their copies, and those copies' ids.
    pub copies: Vec<(PathBuf, PathBuf, String)>,
    /// Objects that hold secrets, each with the object that stands in for it.
    pub stand_ins: BTreeMap<String, PathBuf>,
    /// What git would call those if it copied them.
    pub placeholder_ids: BTreeSet<String>,
    /// The secret files, present or former, that those are versions of.
    pub in_history: BTreeSet<PathBuf>,
    /// The masked files that are tracked, that differ from what is staged, and that are not tracked.
    pub tracked_files: Vec<PathBuf>,
    modified: Vec<PathBuf>,
    untracked: Vec<PathBuf>,
    /// Objects and packs, each with the file that is shown in its place.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    /// Folders of objects that could not be searched.
    hidden: Vec<PathBuf>,
    /// What is shown at `SHOWN_AT`.
    folder: PathBuf,
}

/// Each repository that commands can see, with the secret files in its working tree.
pub fn repositories(masks: &Masks) -> BTreeMap<Repository, BTreeMap<PathBuf, Wanted>> {
    let masked = masks.files.iter().map(|file| (&file.path, file.format, Some(file)));
    let all = masked.chain(masks.emptied.iter().map(|(path, format)| (path, *format, None)));
    let mut repositories = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (path, format, file) in all.filter(|(path, ..)| !path.iter().any(|name| name == ".git")) {
        for top in path.ancestors().skip(1).take_while(|top| masks.scope.has(top)) {
            if let Some(repository) = Repository::at(top, &masks.scope) {
                let blobs = file.map(|file| file.blob.to_vec()).unwrap_or_default();
                let values = file.map(|file| file.values.clone()).unwrap_or_default();
                let inside = path.strip_prefix(top).unwrap_or(path).to_owned();
                let wanted = Wanted { format, blobs, values, in_every_commit: true };
                repositories.entry(repository).or_default().insert(inside, wanted);
            }
        }
    }
    let mut found = Vec::from_iter(
        masks.repositories.iter().filter_map(|top| Repository::at(top, &masks.scope)),
    );
    // A submodule's git folder counts as a bare repository only if it is not checked out.
    found.sort_by_key(|repository| repository.top == repository.own);
    for repository in found {
        if repository.top != repository.own
            || repositories.keys().all(|it| it.own != repository.own)
        {
            repositories.entry(repository).or_default();
        }
    }
    // A repository may also have the very bytes of a file that lies outside it.
    for (repository, files) in &mut repositories {
        for file in masks.files.iter().filter(|file| !file.path.starts_with(&repository.top)) {
            let wanted = Wanted { blobs: file.blob.to_vec(), ..Wanted::new(file.format, false) };
            files.insert(file.path.clone(), wanted);
        }
    }
    repositories
}

impl GitMasks {
    pub fn of(session: &mut Session<'_>, masks: &Masks, base: &View) -> Result<Option<Self>> {
        let repositories = repositories(masks);
        // The command may make the workspace a repository.
        let tops = repositories.keys().map(|it| &it.top).chain([&session.workspace().root]);
        let names =
            tops.flat_map(|top| masks.files.iter().flat_map(move |it| it.path.strip_prefix(top)));
        let names = names.filter(|name| !name.iter().any(|part| part == ".git"));
        let ignored = BTreeSet::from_iter(names.map(ignore_pattern));
        let mut git = Self::default();
        for (repository, mut files) in repositories {
            watch(session).add_git_folder(&repository.common);
            // A large index is slow to read, and most projects have no secret file.
            if files.keys().any(|name| name.is_relative() && repository.top.join(name).exists()) {
                git.add_index(&repository, &mut files, masks);
            }
            if let Err(error) = git.add_history(session, &repository, files) {
                git.hidden.push(repository.common.join(OBJECTS));
                if session.secret_files.noticed.insert(repository.common.clone()) {
                    session.tell(format!(
                        "skillrein: git does not work in {} while a skill is active, since its history could not be searched for secret files: {}",
                        repository.top.display(),
                        error.message
                    ));
                }
            }
        }
        if ignored.is_empty() && git.stand_ins.is_empty() && git.hidden.is_empty() {
            return Ok(None);
        }
        let ignore =
            [base.ignored_by_git()].into_iter().chain(ignored).collect::<Vec<_>>().join(&b'\n');
        git.folder = masks_folder(session)?
            .join(format!("{:.16}", Hash::of(format!("{ignore:?}{:?}", git.stand_ins))));
        fill_once(&git.folder, |draft| git.fill(draft, &ignore))?;
        Ok(Some(git))
    }

    fn add_index(
        &mut self,
        repository: &Repository,
        files: &mut BTreeMap<PathBuf, Wanted>,
        masks: &Masks,
    ) {
        let path = repository.own.join("index");
        let bytes = if path.is_file() { read_whole(&path).unwrap_or_default() } else { Vec::new() };
        let (index, mut tracked) = (Index::parse(&bytes), Vec::new());
        for (name, entry) in
            index.iter().flat_map(|index| index.paths().into_iter().zip(&index.entries))
        {
            let name = Path::new(std::ffi::OsStr::from_bytes(&name));
            if let Some(wanted) = files.get_mut(name) {
                wanted.blobs.push(entry.object_id());
                if let Some(file) = masks.of(&repository.top.join(name)) {
                    tracked.push(RawPath::from(name));
                    self.tracked_files.push(file.path.clone());
                    let is_modified = !file.blob.contains(&entry.object_id());
                    self.modified.extend(is_modified.then(|| file.path.clone()));
                }
            }
        }
        for name in files.keys().filter(|name| name.is_relative()) {
            let is_untracked = !tracked.iter().any(|tracked| **tracked == **name);
            let masked = masks.of(&repository.top.join(name));
            self.untracked.extend(masked.filter(|_| is_untracked).map(|file| file.path.clone()));
            let ids = masked.into_iter().flat_map(|file| &file.copy_blob);
            self.copies.extend(ids.map(|id| (path.clone(), name.clone(), id.clone())));
        }
        if !tracked.is_empty() {
            self.tracked.push(TrackedMasks { index: path.into(), files: tracked });
        }
    }

    fn add_history(
        &mut self,
        session: &Session<'_>,
        repository: &Repository,
        files: BTreeMap<PathBuf, Wanted>,
    ) -> Result<()> {
        let (history, versions) = repository.secret_versions(session, files)?;
        let stand_ins =
            BTreeMap::from_iter(versions.iter().map(|(id, _)| (id.clone(), history.stand_in(id))));
        for (id, stand_in) in &stand_ins {
            let loose = repository.common.join(OBJECTS).join(loose_name(id));
            self.replaced.extend(loose.exists().then(|| (loose, stand_in.clone())));
        }
        self.replaced.extend(history.packs_without(&stand_ins.keys().cloned().collect())?);
        self.in_history.extend(versions.into_iter().map(|(_, path)| path));
        self.stand_ins.extend(stand_ins);
        self.placeholder_ids.extend(history.placeholder_ids.take());
        Ok(())
    }

    fn fill(&self, folder: &Path, ignore: &[u8]) -> Result<()> {
        fs::write(folder.join(IGNORE), ignore).at("write in", folder)?;
        for (id, stand_in) in &self.stand_ins {
            let object = folder.join(OBJECTS).join(loose_name(id));
            files::private_dir(files::parent(&object))?;
            fs::copy(stand_in, &object).at("write", &object)?;
        }
        Ok(())
    }

    /// The masked files that `git add --all` would have staged.
    pub fn unseen_changes(&self) -> Vec<PathBuf> {
        let untracked = self.untracked.iter().filter(|path| is_ignored(path) == Some(false));
        Vec::from_iter(BTreeSet::from_iter(self.modified.iter().chain(untracked).cloned()))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.replaced.iter().any(|(replaced, _)| replaced == path)
            || self.hidden.iter().any(|folder| path.starts_with(folder))
    }

    pub fn show_in(&self, view: &mut View) {
        view.lend(&self.folder, Path::new(SHOWN_AT), false);
        view.tracked_masks.clone_from(&self.tracked);
        self.replaced.iter().for_each(|(path, shown)| view.mask(path, shown));
        self.hidden.iter().for_each(|folder| view.hide(folder));
    }

    pub fn apply_to(&self, environment: &mut Environment) {
        environment.add_git_setting("core.excludesFile", Path::new(SHOWN_AT).join(IGNORE));
        if !self.tracked.is_empty() {
            // The flags that hide the masks would stay behind in a shared index.
            environment.add_git_setting("core.splitIndex", "false");
        }
        if !self.stand_ins.is_empty() {
            // Git writes no tree that names an object which it lacks.
            environment.set("GIT_ALTERNATE_OBJECT_DIRECTORIES", Path::new(SHOWN_AT).join(OBJECTS));
            SETTINGS.iter().for_each(|(key, value)| environment.add_git_setting(key, value));
        }
    }
}

/// `None` outside a repository.
pub fn is_ignored(path: &Path) -> Option<bool> {
    let mut git = system_git();
    git.args(["-c", "core.fsmonitor=false", "check-ignore", "--quiet"]).arg(path);
    let code = git.current_dir(files::parent(path)).status().ok()?.code()?;
    (code <= 1).then_some(code == 0)
}

pub fn loose_name(id: &str) -> String {
    let (folder, rest) = id.split_at_checked(2).unwrap_or_default();
    format!("{folder}/{rest}")
}

/// For this very path, as gitignore(5) has it.
fn ignore_pattern(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for byte in path.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', *byte]),
            _ => pattern.push(*byte),
        }
    }
    pattern
}
