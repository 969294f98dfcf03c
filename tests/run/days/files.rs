//! The project's files after a call, in a form that two runs can be compared by.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use ring::digest::{SHA256, digest};
use skillrein_core::model::NameList;

use crate::support::Run;

/// The names of commits depend on the time, so git is asked what the rest of its folder holds.
const OF_GIT: [&str; 2] = [".git/config", ".git/hooks"];
const AGENTS_FOLDERS: [&str; 4] = [".claude", ".agents", ".codex", ".gemini"];
const GIT_STATE: &str =
    "git branch --show-current; git ls-files -s; git log --all --format='%T %D' | sort";

/// Patterns for paths, in which `*` stands for any characters.
#[derive(Clone, Default)]
pub struct Rules {
    pub ignored: Vec<String>,
    /// Their bytes are not compared.
    pub varying: Vec<String>,
    /// They are compared only when the day ends.
    pub late: Vec<String>,
}

impl Rules {
    pub fn is_late(&self, path: &str) -> bool {
        any_fits(&self.late, path)
    }
}

fn any_fits(patterns: &[String], path: &str) -> bool {
    patterns.iter().any(|pattern| NameList::fits(pattern, path))
}

/// Each path's type, mode and bytes.
#[derive(Default)]
pub struct Files(BTreeMap<Arc<str>, Arc<str>>);

impl Files {
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let paths = self.0.keys().chain(other.0.keys());
        let paths = paths.filter(|path| self.0.get(*path) != other.0.get(*path));
        Vec::from_iter(BTreeSet::from_iter(paths.map(|path| path.to_string())))
    }
}

/// An inode and its ctime.
type Stamp = (u64, i64, i64);

pub struct Observer {
    root: PathBuf,
    rules: Rules,
    known: HashMap<Arc<str>, (Stamp, Arc<str>)>,
}

impl Observer {
    pub fn new(root: &Path, rules: Rules) -> Self {
        Self { root: root.to_owned(), rules, known: HashMap::new() }
    }

    pub fn look(&mut self) -> Files {
        let git = Run::of(Command::new("sh").args(["-ec", GIT_STATE]).current_dir(&self.root)).ok();
        let mut files = Files([("git's index and history".into(), git.stdout.into())].into());
        let mut pending = Vec::from(OF_GIT.map(|path| self.root.join(path)));
        pending.extend(children(&self.root));
        while let Some(path) = pending.pop() {
            let name: Arc<str> = path.strip_prefix(&self.root).unwrap().to_str().unwrap().into();
            // A server may be replacing it.
            let Ok(meta) = path.symlink_metadata() else { continue };
            if path.ends_with(".git") || any_fits(&self.rules.ignored, &name) {
                continue;
            }
            if meta.is_dir() {
                pending.extend(children(&path));
            }
            // A session makes the agents' missing folders, and removes them when it ends.
            if meta.is_dir() && AGENTS_FOLDERS.iter().any(|it| Path::new(&*name).starts_with(it)) {
                continue;
            }
            let stamp = (meta.ino(), meta.ctime(), meta.ctime_nsec());
            if self.known.get(&name).is_none_or(|(known, _)| *known != stamp) {
                let is_read = meta.is_file() && !any_fits(&self.rules.varying, &name);
                let hash = is_read.then(|| digest(&SHA256, &fs::read(&path).unwrap_or_default()));
                let text = format!("{:o} {:?} {hash:?}", meta.mode(), fs::read_link(&path).ok());
                self.known.insert(name.clone(), (stamp, text.into()));
            }
            let (name, (_, text)) = self.known.get_key_value(&name).unwrap();
            files.0.insert(name.clone(), text.clone());
        }
        files
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
