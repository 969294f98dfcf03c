//! Finding the state that belongs to a folder, and the folder that a session ran in. A workspace's
//! history follows its folder when that is moved, and is never applied to another at the old path.

use std::{
    env,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    identity::{FileId, Marker},
};
use crate::{
    audit::{Event, LogId, Snapshot, chain, commits_in, disk},
    base::{
        Error, Result, files,
        home::Home,
        stamp::{SECOND, Stamp},
    },
    model::Hash,
};

/// How many files are looked at for a sign that a folder is a known one.
const SAMPLED: usize = 32;

impl Workspace {
    /// The workspace whose folder is now at `root`. Nothing is written until it is locked.
    pub fn at(home: &Home, root: PathBuf) -> Result<Self> {
        let (id, named) = (FileId::of(&root), Self::named_after(home, &root));
        let workspace = |state| Ok(Self { root: root.clone(), state, id });
        let is_named_taken = named.join("sessions").exists();
        if is_named_taken && is_state_of(home, &named, &root, id)? {
            return workspace(named);
        }
        for state in files::children(&Self::all(home)).into_iter().filter(|state| *state != named) {
            // What a newer release keeps for some other folder is no obstacle.
            if is_state_of(home, &state, &root, id).unwrap_or(false) {
                return workspace(state);
            }
        }
        let is_free = Marker::load(&named)?
            .map_or(!is_named_taken, |marker| marker.is_about(&root, id, &named));
        if is_free {
            return workspace(named);
        }
        let FileId { inode, born } = id.unwrap_or(FileId { inode: 0, born: 0 });
        workspace(named.with_extension(format!("{inode}-{born}")))
    }

    /// For a mount point, whose folder changes with every mount.
    pub fn by_path(home: &Home, root: PathBuf) -> Self {
        Self { state: Self::named_after(home, &root), root, id: None }
    }

    /// The workspace that a session ran in, wherever it is now. If it cannot be found, it is taken
    /// to be the folder that the person `named`.
    pub fn of_session(home: &Home, id: &LogId, named: Option<&Path>) -> Result<Self> {
        let logged = logged_root(home, id)?;
        let first = Self::named_after(home, &logged);
        let has_session =
            |state: &PathBuf| Self::sessions_in(state).is_ok_and(|all| all.contains(id));
        let mut states = [first].into_iter().chain(files::children(&Self::all(home)));
        let Some(state) = states.find(has_session) else { return Self::at(home, logged) };

        let last_seen = Marker::load(&state)?.map_or(logged, |marker| marker.root.0);
        let here = env::current_dir().unwrap_or_default();
        for root in [&*last_seen].into_iter().chain(named).chain(here.ancestors()) {
            let id = FileId::of(root);
            if root.is_dir() && is_state_of(home, &state, root, id)? {
                return Ok(Self { root: root.to_owned(), state, id });
            }
        }
        let Some(root) = named else {
            let last_seen = last_seen.display();
            return Err(Error::check(format!(
                "the folder that session {id} ran in is no longer at {last_seen}"
            ))
            .help(
                "run this where that folder is now; if it was copied there, add `--workspace .`",
            ));
        };
        Ok(Self { root: root.to_owned(), state, id: FileId::of(root) })
    }

    /// The latest session of a folder that was at this one's path before it.
    pub fn predecessor(&self, home: &Home) -> Option<LogId> {
        let was_here = |state: &PathBuf| match Marker::load(state) {
            Ok(Some(marker)) => *marker.root == *self.root,
            _ => *state == Self::named_after(home, &self.root),
        };
        let states = files::children(&Self::all(home)).into_iter().filter(was_here);
        states.filter_map(|state| Self::sessions_in(&state).ok()?.pop()).max()
    }

    /// The state folders of workspaces that are no longer where they were last seen.
    pub fn missing(home: &Home) -> impl Iterator<Item = PathBuf> {
        let is_missing = |state: &PathBuf| matches!(Marker::load(state), Ok(Some(marker)) if !marker.is_in_place());
        files::children(&Self::all(home)).into_iter().filter(is_missing)
    }

    fn named_after(home: &Home, root: &Path) -> PathBuf {
        Self::all(home).join(format!("{:.32}", Hash::of(root.as_os_str().as_bytes())))
    }
}

fn logged_root(home: &Home, id: &LogId) -> Result<PathBuf> {
    match chain::read_first(home, id)?.map(|record| record.event) {
        Some(Event::SessionStart(start)) => Ok(start.workspace.0),
        _ => Err(Error::input(format!("{id} is not the log of a session"))),
    }
}

fn is_state_of(home: &Home, state: &Path, root: &Path, id: Option<FileId>) -> Result<bool> {
    Ok(match Marker::load(state)? {
        Some(marker) => marker.is_about(root, id, state),
        None => is_unmarked_state_of(home, state, root, id),
    })
}

/// State without a marker still has the workspace's last snapshot, and the inodes in that.
fn is_unmarked_state_of(home: &Home, state: &Path, root: &Path, id: Option<FileId>) -> bool {
    let is_same_path = state == Workspace::named_after(home, root);
    let last = Workspace::sessions_in(state).ok().and_then(|mut all| all.pop());
    let (Some(id), Some(last)) = (id, last) else { return is_same_path };
    let Some(log) = FileId::of(&last.path(home)) else { return is_same_path };
    let is_restored =
        last.time().is_none_or(|time| (log.born - time.as_nanosecond()).abs() > 60 * SECOND);
    if is_restored || id.born > log.born {
        return is_same_path && (is_restored || !Workspace::has_baselines(state));
    }
    let Some((_, snapshot)) = Workspace::latest_baseline(state) else { return is_same_path };

    let is_same_folder = match snapshot.stamp(Path::new("")) {
        Some(stamp) => stamp.inode == id.inode,
        None if is_same_path => true,
        // The folder had just changed, so its stamp was not kept.
        None => {
            snapshot
                .files()
                .into_iter()
                .take(SAMPLED)
                .any(|path| is_same_file(&snapshot, root, &path))
                || holds_a_result(home, &last, root, log)
        }
    };
    let has_left = || {
        logged_root(home, &last)
            .is_ok_and(|old| FileId::of(&old).is_none_or(|there| there.born > log.born))
    };
    is_same_folder && (is_same_path || id.is_unique() && has_left())
}

fn is_same_file(snapshot: &Snapshot, root: &Path, path: &Path) -> bool {
    let (Some(then), Ok(now)) = (snapshot.stamp(path), root.join(path).symlink_metadata()) else {
        return false;
    };
    then.inode == now.ino()
        && now.nlink() == 1
        && FileId::of(&root.join(path)).is_some_and(|file| file.born <= then.ctime)
}

/// Whether `root` has a file as the session left it, which was made while its `log` was written.
fn holds_a_result(home: &Home, id: &LogId, root: &Path, log: FileId) -> bool {
    let during = log.born..=Stamp::at(&id.path(home)).map_or(0, |stamp| stamp.mtime);
    if logged_root(home, id)
        .is_ok_and(|old| FileId::of(&old).is_some_and(|there| there.born <= log.born))
    {
        return false;
    }
    let records = chain::read_commits(home, id).unwrap_or_default();
    let effects = commits_in(&records).into_iter().flat_map(|commit| commit.effects);
    let results = effects.filter(|effect| {
        effect.path.is_relative() && effect.after.as_ref().is_some_and(|node| !node.is_dir())
    });
    results.take(SAMPLED).any(|effect| {
        let path = root.join(&effect.path);
        FileId::of(&path).is_some_and(|file| during.contains(&file.born))
            && disk::holds(&path, effect.after.as_ref()).unwrap_or(false)
    })
}
