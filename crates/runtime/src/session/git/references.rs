//! Whether a change to a repository's references only adds to its history. Git is asked in a
//! repository of our own that borrows the objects, so no configuration applies.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use skillrein_core::base::files;
use tempfile::TempDir;

use super::{
    config::object_format,
    program::{ask, git_in, scratch_repository},
    read_text,
};

pub(super) const TABLE_LIST: &str = "tables.list";

pub(super) struct References<'a> {
    /// The git folder that has the objects, and the command's version of it.
    pub real: &'a Path,
    pub staged: &'a Path,
    pub scratch: &'a Path,
}

impl References<'_> {
    /// Whether a loose ref is new, or its old commit is an ancestor of its new one.
    pub fn moves_forward(&self, dir: &Path, name: &Path, staged: &Path) -> bool {
        let packed = || {
            let (all, suffix) =
                (fs::read_to_string(dir.join("packed-refs")).ok()?, format!(" {}", name.display()));
            all.lines().find_map(|line| line.strip_suffix(&suffix)).map(str::to_owned)
        };
        let Some(old) = read_text(&dir.join(name)).or_else(packed) else {
            return !dir.join(name).exists();
        };
        self.leads_to(old.trim(), read_text(staged).unwrap_or_default().trim())
    }

    /// Whether these `changes` to a folder of reftables, each a path with its new file if it has one,
    /// delete no ref, move each only forward, and keep every commit that a reflog has.
    pub fn tables_only_grow(
        &self,
        folder: &Path,
        changes: &BTreeMap<PathBuf, Option<&Path>>,
    ) -> bool {
        let changed =
            |name: &Path| changes.get(name).map_or(Some(name), |new| *new).map(Path::to_owned);
        let old = self.read_tables(folder, |name| Some(name.to_owned()));
        let Some((old, new)) = old.zip(self.read_tables(folder, changed)) else { return false };
        let is_kept = |(name, (id, target)): (&String, &(String, String))| {
            new.refs.get(name).is_some_and(|(new_id, new_target)| {
                target == new_target && (!target.is_empty() || self.leads_to(id, new_id))
            })
        };
        let mut replacements =
            new.refs.iter().filter(|(name, _)| name.starts_with("refs/replace/"));
        old.logged.is_subset(&new.logged)
            && replacements.all(|(name, value)| old.refs.get(name) == Some(value))
            && old.refs.iter().all(is_kept)
    }

    /// `version` gives the file to read for each of the folder's.
    fn read_tables(
        &self,
        folder: &Path,
        version: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Option<Tables> {
        let repository = self.repository("refstorage=reftable")?;
        let list = read_text(&version(&folder.join(TABLE_LIST))?)?;
        let tables = repository.path().join("reftable");
        files::private_dir(&tables).ok()?;
        fs::write(tables.join(TABLE_LIST), &list).ok()?;
        for name in list.lines() {
            let table =
                version(&folder.join(name)).filter(|it| it.is_file() && !name.contains('/'))?;
            symlink(table, tables.join(name)).ok()?;
        }
        let git =
            |args: &[&str]| String::from_utf8(ask(git_in(repository.path()).args(args))?).ok();
        let refs = git(&["for-each-ref", "--format=%(refname) %(objectname) %(symref)"])?;
        let logged = git(&["--no-replace-objects", "rev-list", "--no-walk=unsorted", "--reflog"])?;
        let entry = |line: &str| {
            let mut words = line.split(' ').map(str::to_owned);
            Some((words.next()?, (words.next()?, words.next()?)))
        };
        Some(Tables {
            refs: refs.lines().map(entry).collect::<Option<_>>()?,
            logged: logged.lines().map(str::to_owned).collect(),
        })
    }

    fn leads_to(&self, old: &str, new: &str) -> bool {
        let is_ancestor = |repository: TempDir| {
            ask(git_in(repository.path()).args(["merge-base", "--is-ancestor", old, new]))
        };
        old == new
            || is_id(old) && is_id(new) && self.repository("").and_then(is_ancestor).is_some()
    }

    fn repository(&self, extension: &str) -> Option<TempDir> {
        let format = object_format(&read_text(&self.real.join("config")).unwrap_or_default());
        let extensions = format!("objectformat={format}\n{extension}");
        let repository = scratch_repository(self.scratch, &extensions).ok()?;
        let at = |name: &str| repository.path().join(name);
        symlink(self.real.join("objects"), at("real")).ok()?;
        symlink(self.staged.join("objects"), at("staged")).ok()?;
        symlink(self.real.join("shallow"), at("shallow")).ok()?;
        fs::write(at("objects/info/alternates"), "../real\n../staged\n").ok()?;
        Some(repository)
    }
}

struct Tables {
    /// Each ref's object, and its target if it is symbolic.
    refs: BTreeMap<String, (String, String)>,
    /// The commits in the reflogs.
    logged: HashSet<String>,
}

pub(super) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
}
