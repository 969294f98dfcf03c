//! The paths that git's configuration makes it run or obey. A condition on an include is taken to
//! hold, since switching branches or adding a remote can make it so.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    env, fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{files, home::resolve, stamp::Stamp},
    model::{Effect, RawPath},
};

use super::{
    config::{Setting, as_path, expand, read_all, read_file},
    folders_of,
};
use crate::session::{Session, retention};

/// Those of a distribution's git, and of one that was built here.
const SYSTEM_FILES: [&str; 2] = ["/etc/gitconfig", "/usr/local/etc/gitconfig"];
const FILE_VARIABLES: [&str; 2] = ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"];
const SETTING_VARIABLES: [&str; 2] = ["GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"];
/// One of these is at the top of a repository, the second if it is bare.
const MARKS: [&str; 2] = [".git", "HEAD"];
/// The starts of keys that name no program. Any other key may.
const DATA_KEYS: &str = "user. author. committer. branch. color. pretty. safe. url. blame. mailmap. lfs.url \
    core.excludesfile core.attributesfile core.worktree commit.template diff.orderfile";
/// The ends of names that aliases often edit, stage or show. A global one would otherwise protect
/// them in every project.
const DATA_FILES: &str =
    ".md .rst .txt .log .json .lock .sum -lock.yaml .gitignore .gitattributes .gitmodules";

/// Absolute paths.
#[derive(Default)]
pub struct Configured {
    /// Each with everything under it.
    pub trees: BTreeSet<PathBuf>,
    /// Words of commands, which count only as files.
    pub programs: BTreeSet<PathBuf>,
}

impl Configured {
    /// For the repositories in and around the workspace, and those that these effects lie in or make.
    pub fn find(session: &Session<'_>, effects: &[Effect]) -> Self {
        let (workspace, mut found) = (session.workspace(), Self::default());
        let mut reader = Reader::open(session);
        let personal = reader.personal();
        let mut tops = BTreeSet::from([workspace.root.clone()]);
        tops.extend(session.latest.repositories().iter().map(|top| workspace.absolute(top)));
        let mut seen = HashSet::new();
        for effect in effects {
            let path = workspace.absolute(&effect.path);
            let unseen = path.ancestors().skip(1).take_while(|up| seen.insert(up.to_path_buf()));
            let above = unseen.filter(|up| MARKS.iter().any(|mark| up.join(mark).exists()));
            tops.extend(above.map(Path::to_owned));
            let is_mark = effect.before.is_none() && MARKS.iter().any(|mark| path.ends_with(mark));
            if let Some(top) = path.parent().filter(|top| is_mark && *top != workspace.root) {
                // It would bring to life what the person's relative paths lead to there.
                found.trees.extend(personal.is_found_in(top).then(|| path.clone()));
                personal.place(top, &mut found);
            }
        }
        for top in &tops {
            let mut named = personal.clone();
            let bare = || top.join("HEAD").exists().then(|| (top.clone(), top.clone()));
            if let Some((own, common)) = folders_of(top).or_else(bare) {
                let configs = [common.join("config"), own.join("config.worktree")];
                configs.iter().for_each(|file| reader.add(file, &mut named));
                let hooks = common.join("hooks");
                let all = files::children(&hooks).into_iter().chain(configs).chain([hooks]);
                found.trees.extend(all.filter(|path| path.is_symlink()));
            }
            named.place(top, &mut found);
        }
        reader.save();
        found
    }
}

/// What some settings name. A relative path starts at the top of a repository.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Named {
    /// Configuration files, absolute.
    files: BTreeSet<RawPath>,
    hook_folders: BTreeSet<RawPath>,
    words: BTreeSet<RawPath>,
}

impl Named {
    fn by(settings: &[Setting], home: &Path) -> Self {
        let mut named = Self::default();
        for setting @ Setting { key, value, .. } in
            settings.iter().filter(|it| !it.value.is_empty())
        {
            match setting.parts() {
                ("include" | "includeif", _, "path") => {
                    named.files.extend(setting.included().map(RawPath));
                }
                // The default, which is protected but for git's samples.
                ("core", _, "hookspath") if value == ".git/hooks" => {}
                ("core", _, "hookspath") => {
                    named.hook_folders.insert(expand(value).into());
                }
                ("init", _, "templatedir") => {
                    let template = expand(value);
                    named.hook_folders.extend([template.join("hooks").into(), template.into()]);
                }
                ("remote" | "submodule", _, "url" | "pushurl" | "fetch" | "push") => {}
                ("alias", ..) => {
                    named.words.extend(paths_in(value, home, is_data).into_iter().map(RawPath));
                }
                _ if DATA_KEYS.split_whitespace().any(|start| key.starts_with(start)) => {}
                _ => named.words.extend(paths_in(value, home, |_| false).into_iter().map(RawPath)),
            }
        }
        named
    }

    fn is_found_in(&self, top: &Path) -> bool {
        let holds = |path: &RawPath| path.is_relative() && top.join(path).exists();
        self.hook_folders.iter().any(holds)
            || self.words.iter().any(|word| holds(word) && top.join(word).is_file())
    }

    fn place(&self, top: &Path, found: &mut Configured) {
        found.trees.extend(self.files.iter().map(|file| file.to_path_buf()));
        for folder in self.hook_folders.iter().map(|folder| top.join(folder)) {
            // A hook is often a link to a script elsewhere.
            let links = files::children(&folder).into_iter().filter(|hook| hook.is_symlink());
            found.trees.extend(links.chain([folder]));
        }
        found.programs.extend(self.words.iter().map(|word| top.join(word)));
    }
}

fn is_data(word: &str) -> bool {
    DATA_FILES.split_whitespace().any(|end| word.ends_with(end))
}

/// The files that a value may name, as one path or as a line of shell. A word with neither a slash
/// nor a dot counts only after an interpreter, and so does an argument that `is_data`.
fn paths_in(value: &str, home: &Path, is_data: fn(&str) -> bool) -> Vec<PathBuf> {
    const INTERPRETERS: [&str; 7] = ["sh", "bash", "python", "python3", "node", "perl", "ruby"];
    let line = value.replace(['"', '\''], "");
    let words = line.split(|c: char| c.is_whitespace() || "!;&|()<>=`".contains(c));
    // As in `ssh -Ftools/config`.
    let attached = words.clone().filter_map(|word| word.strip_prefix('-')?.get(1..));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty() && !word.starts_with('-')));
    let is_interpreter =
        |word: &str| INTERPRETERS.iter().any(|name| Path::new(word).ends_with(name));
    let scripts = words.array_windows().filter(|[first, _]| is_interpreter(first));
    let quoted = shlex::split(value.trim_start_matches('!')).unwrap_or_default();
    let all = words.iter().copied().chain(quoted.iter().map(String::as_str)).chain([value]);
    let named = all.chain(attached).filter(|word| !is_data(word)).chain(words.first().copied());
    let mut paths = Vec::new();
    for word in named.filter(|word| word.contains(['/', '.'])).chain(scripts.map(|[_, next]| *next))
    {
        match word.split_once('/') {
            Some(("~" | "$HOME" | "${HOME}", rest)) => paths.push(home.join(as_path(rest))),
            // Another variable, or a command's output, may stand for the top of the repository.
            Some((start, rest)) if start.starts_with('$') => paths.push(as_path(rest)),
            Some(("", rest)) if line.contains(['$', '`']) => {
                paths.extend([word, rest].map(as_path))
            }
            _ => paths.push(as_path(word)),
        }
    }
    paths
}

/// Asks git about a file once, and again only when the file has changed.
struct Reader<'a> {
    home: &'a Path,
    cache: PathBuf,
    known: BTreeMap<RawPath, (Stamp, Named)>,
    has_learnt: bool,
}

impl<'a> Reader<'a> {
    fn open(session: &Session<'a>) -> Self {
        let home = &session.boot.home.user;
        let key = format!("git configuration {home:?} {}", env!("CARGO_PKG_VERSION"));
        let cache = retention::cached(session.workspace(), &key).join("named.json");
        let known = fs::read(&cache).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { home, cache, known: known.unwrap_or_default(), has_learnt: false }
    }

    /// What applies in every repository, from the places that git-config(1) lists.
    fn personal(&mut self) -> Named {
        let variable = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| self.home.join(".config"));
        let has_settings = SETTING_VARIABLES.iter().any(|name| env::var_os(name).is_some());
        let given = has_settings.then(|| read_all("/dev/null".as_ref())).flatten();
        let mut named = Named::by(&given.unwrap_or_default(), self.home);
        let mut paths = Vec::from(SYSTEM_FILES.map(PathBuf::from));
        paths.extend([self.home.join(".gitconfig"), settings.join("git/config")]);
        paths.extend(FILE_VARIABLES.into_iter().filter_map(variable));
        paths.extend(std::mem::take(&mut named.files).into_iter().map(|file| file.0));
        paths.into_iter().for_each(|file| self.include(file.into(), &mut named));
        named
    }

    fn include(&mut self, file: RawPath, named: &mut Named) {
        // So that a file which includes itself by ever longer paths is read once.
        let folder = resolve(files::parent(&file));
        let file = folder.join(file.file_name().unwrap_or_default());
        if named.files.insert(file.clone().into()) {
            self.add(&file, named);
        }
    }

    fn add(&mut self, file: &Path, named: &mut Named) {
        let Some(Named { files, hook_folders, words }) = self.read(file) else { return };
        named.hook_folders.extend(hook_folders);
        named.words.extend(words);
        files.into_iter().for_each(|file| self.include(file, named));
    }

    fn read(&mut self, file: &Path) -> Option<Named> {
        let (now, stamp, key) = (Timestamp::now(), Stamp::at(file)?, RawPath::from(file));
        if let Some((_, named)) = self.known.get(&key).filter(|(then, _)| *then == stamp) {
            return Some(named.clone());
        }
        let settings = file.is_file().then(|| read_file(file))?;
        let is_lasting = settings.is_some() && stamp.is_settled(now);
        let named = Named::by(&settings.unwrap_or_else(|| guess(file)), self.home);
        if is_lasting {
            self.known.insert(key, (stamp, named.clone()));
            self.has_learnt = true;
        }
        Some(named)
    }

    /// A cache that is missing or torn only has git asked again.
    fn save(&self) {
        if self.has_learnt && files::private_dir(files::parent(&self.cache)).is_ok() {
            let _ = serde_json::to_vec(&self.known).map(|json| fs::write(&self.cache, json));
        }
    }
}

/// For a file that git cannot read now, and will once it is mended or git is installed.
fn guess(file: &Path) -> Vec<Setting> {
    let setting = |line: &str| {
        let (name, value) = line.rsplit_once(']').map_or(line, |(_, rest)| rest).split_once('=')?;
        let key = match name.trim().to_lowercase().as_str() {
            "path" => "include.path".to_owned(),
            name => format!("core.{name}"),
        };
        Some(Setting { key, value: value.trim().trim_matches('"').to_owned(), file: file.into() })
    };
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().filter_map(setting).collect()
}
