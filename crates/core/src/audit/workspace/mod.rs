//! What is kept for each workspace: its sessions, the order of their commits, and the starting
//! states that the biconditional replays from.

mod identity;
mod locate;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use self::identity::{FileId, Marker};
use super::{LogId, Snapshot};
use crate::{
    base::{
        Context, Error, Result,
        files::{self, Lock},
        format,
        home::Home,
    },
    model::Hash,
};

/// Holds the hash of the newest baseline.
const LATEST: &str = "latest-baseline";

#[derive(Clone, Debug)]
pub struct Workspace {
    /// With symlinks resolved.
    pub root: PathBuf,
    /// Its folder in skillrein's state.
    pub state: PathBuf,
    id: Option<FileId>,
}

/// While this is held, no skillrein process commits to the workspace.
#[derive(Debug)]
#[must_use]
pub struct WorkspaceLock(#[expect(dead_code, reason = "held for its lock")] Lock);

impl Workspace {
    pub const BASELINES: &str = "baselines";

    /// The folder that holds every workspace's state.
    pub fn all(home: &Home) -> PathBuf {
        home.state.join("workspaces")
    }

    /// A path as the log spells it: relative when it is inside the workspace.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match path.strip_prefix(&self.root) {
            Ok(inside) if inside.as_os_str().is_empty() => Path::new("."),
            inside => inside.unwrap_or(path),
        }
    }

    /// The inverse of `relative`.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.root.join(path).components().collect()
    }

    /// Fails if the folder is no longer at `root`, since whatever is there now is someone else's.
    pub fn lock(&self) -> Result<WorkspaceLock> {
        let lock = self.lock_state()?;
        if self.id.is_some() && FileId::of(&self.root) != self.id {
            let root = self.root.display();
            return Err(Error::runtime(format!("the workspace is no longer at {root}"))
                .help("start a new session where it is now"));
        }
        let marker = Marker::new(&self.root, self.id, &self.state);
        if Marker::load(&self.state)?.is_none_or(|stored| stored != marker) {
            marker.save(&self.state)?;
        }
        Ok(lock)
    }

    /// Without a look at the folder, for a mount.
    pub fn lock_state(&self) -> Result<WorkspaceLock> {
        files::private_dir(&self.state)?;
        Lock::exclusive(&self.state.join("lock")).map(WorkspaceLock)
    }

    /// Oldest first.
    pub fn sessions(&self) -> Result<Vec<LogId>> {
        Self::sessions_in(&self.state)
    }

    fn sessions_in(state: &Path) -> Result<Vec<LogId>> {
        IdList(state.join("sessions")).from(0)
    }

    pub fn add_session(&self, _: &WorkspaceLock, id: &LogId) -> Result<()> {
        IdList(self.state.join("sessions")).push(id).map(drop)
    }

    pub fn commit_count(&self, _: &WorkspaceLock) -> Result<u64> {
        IdList(self.state.join("commits")).len()
    }

    /// The log that holds each commit after the first `skip`.
    pub fn commits_after(&self, skip: u64) -> Result<Vec<LogId>> {
        IdList(self.state.join("commits")).from(skip)
    }

    /// The latest number that was taken, and the log that took it.
    pub fn last_commit(&self, lock: &WorkspaceLock) -> Result<Option<(LogId, u64)>> {
        let number = self.commit_count(lock)?;
        Ok(self.commits_after(number.saturating_sub(1))?.pop().map(|id| (id, number)))
    }

    /// Takes the next commit number, counting from 1, for a transaction in the log `id`.
    pub fn next_commit(&self, _: &WorkspaceLock, id: &LogId) -> Result<u64> {
        IdList(self.state.join("commits")).push(id)
    }

    /// Records the workspace as it is now; an unchanged one costs no write.
    pub fn record_baseline(&self, _: &WorkspaceLock) -> Result<(Hash, Snapshot)> {
        let (pointer, last) = (self.state.join(LATEST), Self::latest_baseline(&self.state));
        let now = Snapshot::take(&self.root, last.as_ref().map(|(_, snapshot)| snapshot))?;
        if let Some((hash, _)) = last.filter(|(_, snapshot)| *snapshot == now) {
            // Retention goes by when a baseline was last used.
            let path = Self::baseline_path(&self.state, hash);
            File::open(&path)
                .and_then(|file| file.set_modified(SystemTime::now()))
                .at("touch", &path)?;
            return Ok((hash, now));
        }
        let bytes = now.encode().doing("encode the workspace's state")?;
        let hash = Hash::of(&bytes);
        files::private_dir(&self.state.join(Self::BASELINES))?;
        files::replace(&Self::baseline_path(&self.state, hash), &bytes, 0o600)?;
        fs::write(&pointer, hash.hex()).at("write", &pointer)?;
        Ok((hash, now))
    }

    pub fn baseline(&self, hash: Hash) -> Result<Snapshot> {
        Self::load_baseline(&self.state, hash)
    }

    /// A mount point's state has none.
    fn has_baselines(state: &Path) -> bool {
        state.join(LATEST).exists()
    }

    fn latest_baseline(state: &Path) -> Option<(Hash, Snapshot)> {
        let hash = fs::read_to_string(state.join(LATEST)).ok()?.parse().ok()?;
        Some((hash, Self::load_baseline(state, hash).ok()?))
    }

    fn load_baseline(state: &Path, hash: Hash) -> Result<Snapshot> {
        let path = Self::baseline_path(state, hash);
        let bytes = files::optional(fs::read(&path)).at("read", &path)?.ok_or_else(|| {
            Error::check("the session's starting state is no longer kept")
                .help("check a newer session; `keep_days` in config.toml says how long one is kept")
        })?;
        format::check_header(&path, &bytes, "snapshot", 1)?;
        (Hash::of(&bytes) == hash).then(|| Snapshot::decode(&bytes)).flatten().ok_or_else(|| {
            Error::check(format!("the starting state {} was changed", path.display()))
        })
    }

    fn baseline_path(state: &Path, hash: Hash) -> PathBuf {
        state.join(Self::BASELINES).join(hash.to_string())
    }
}

/// Session ids, one to a line. Lines are of one length, so the file's size is their count.
struct IdList(PathBuf);

impl IdList {
    const LINE: u64 = LogId::LEN as u64 + 1;

    fn len(&self) -> Result<u64> {
        let meta = files::optional(fs::metadata(&self.0)).at("read", &self.0)?;
        Ok(meta.map_or(0, |meta| meta.len() / Self::LINE))
    }

    /// A damaged line is left out.
    fn from(&self, skip: u64) -> Result<Vec<LogId>> {
        let mut bytes = vec![0; (self.len()?.saturating_sub(skip) * Self::LINE) as usize];
        if !bytes.is_empty() {
            let read = File::open(&self.0)
                .and_then(|file| file.read_exact_at(&mut bytes, skip * Self::LINE));
            read.at("read", &self.0)?;
        }
        let lines = bytes.chunks_exact(Self::LINE as usize);
        Ok(lines.filter_map(|line| str::from_utf8(line).ok()?.trim_end().parse().ok()).collect())
    }

    /// Returns the new length. A line that a crash left unfinished is overwritten.
    fn push(&self, id: &LogId) -> Result<u64> {
        let length = self.len()?;
        let write = || {
            let file = File::options().write(true).create(true).truncate(false).open(&self.0)?;
            file.write_all_at(format!("{id}\n").as_bytes(), length * Self::LINE)?;
            file.sync_data()
        };
        write().at("write", &self.0)?;
        if length == 0 {
            self.0.ancestors().skip(1).take(3).try_for_each(files::sync)?;
        }
        Ok(length + 1)
    }
}
