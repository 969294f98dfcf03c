//! What is kept for each workspace: its sessions, the order of their commits, and the starting
//! states that the biconditional replays from.

use std::{
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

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

#[derive(Clone, Debug)]
pub struct Workspace {
    /// With symlinks resolved.
    pub root: PathBuf,
    /// Its folder in skillrein's state.
    pub state: PathBuf,
}

/// While this is held, no skillrein process commits to the workspace.
#[derive(Debug)]
#[must_use]
pub struct WorkspaceLock(#[expect(dead_code, reason = "held for its lock")] Lock);

impl Workspace {
    pub const BASELINES: &str = "baselines";

    pub fn new(home: &Home, root: PathBuf) -> Self {
        let key = format!("{:.32}", Hash::of(root.as_os_str().as_bytes()));
        Self { state: Self::all(home).join(key), root }
    }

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

    pub fn lock(&self) -> Result<WorkspaceLock> {
        files::private_dir(&self.state)?;
        Lock::exclusive(&self.state.join("lock")).map(WorkspaceLock)
    }

    /// Oldest first.
    pub fn sessions(&self) -> Result<Vec<LogId>> {
        IdList(self.state.join("sessions")).from(0)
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

    /// Takes the next commit number, counting from 1, for a transaction in the log `id`.
    pub fn next_commit(&self, _: &WorkspaceLock, id: &LogId) -> Result<u64> {
        IdList(self.state.join("commits")).push(id)
    }

    /// Records the workspace as it is now; an unchanged one costs no write.
    pub fn record_baseline(&self, _: &WorkspaceLock) -> Result<(Hash, Snapshot)> {
        let pointer = self.state.join("latest-baseline");
        let last = fs::read_to_string(&pointer).ok().and_then(|text| text.parse().ok());
        let last = last.and_then(|hash| Some((hash, self.baseline(hash).ok()?)));
        let now = Snapshot::take(&self.root, last.as_ref().map(|(_, snapshot)| snapshot))?;
        if let Some((hash, _)) = last.filter(|(_, snapshot)| *snapshot == now) {
            // Retention goes by when a baseline was last used.
            let path = self.baseline_path(hash);
            File::open(&path)
                .and_then(|it| it.set_modified(SystemTime::now()))
                .at("touch", &path)?;
            return Ok((hash, now));
        }
        let bytes = now.encode().doing("encode the workspace's state")?;
        let hash = Hash::of(&bytes);
        files::private_dir(&self.state.join(Self::BASELINES))?;
        files::replace(&self.baseline_path(hash), &bytes, 0o600)?;
        fs::write(&pointer, hash.hex()).at("write", &pointer)?;
        Ok((hash, now))
    }

    pub fn baseline(&self, hash: Hash) -> Result<Snapshot> {
        let path = self.baseline_path(hash);
        let bytes = files::optional(fs::read(&path)).at("read", &path)?.ok_or_else(|| {
            Error::check("the session's starting state is no longer kept")
                .help("check a newer session; `keep_days` in config.toml says how long one is kept")
        })?;
        format::check_header(&path, &bytes, "snapshot", 1)?;
        (Hash::of(&bytes) == hash).then(|| Snapshot::decode(&bytes)).flatten().ok_or_else(|| {
            Error::check(format!("the starting state {} was changed", path.display()))
        })
    }

    fn baseline_path(&self, hash: Hash) -> PathBuf {
        self.state.join(Self::BASELINES).join(hash.to_string())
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

    fn from(&self, skip: u64) -> Result<Vec<LogId>> {
        let bytes = files::optional(fs::read(&self.0)).at("read", &self.0)?.unwrap_or_default();
        let lines = bytes.chunks_exact(Self::LINE as usize).skip(skip as usize);
        let parse =
            |line| String::from_utf8_lossy(line).trim_end().parse().map_err(io::Error::other);
        lines.map(parse).collect::<io::Result<_>>().at("read", &self.0)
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
