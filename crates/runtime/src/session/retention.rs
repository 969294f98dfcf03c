//! What sessions leave on disk, and how long it is kept.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use skillrein_core::{
    audit::{LogId, Workspace},
    base::{
        Context, Result,
        files::{self, Lock, children},
        home::Home,
    },
    model::{Hash, Settings},
};
use skillrein_sandbox::{self as sandbox, Moment};

pub const LIVE: &str = "live";
const AGENTS: &str = "agents";
const CACHES: &str = "caches";
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

pub fn scratch(workspace: &Workspace, id: &LogId) -> PathBuf {
    workspace.state.join(LIVE).join(id.as_str())
}

/// A folder for what can be made again, named by what it holds. It is never synced, so it cannot
/// be trusted after the machine has restarted.
pub fn cached(workspace: &Workspace, key: &str) -> PathBuf {
    cached_across_boots(workspace, &(boot_id() + key))
}

/// The same, for a caller who syncs what it writes there.
pub fn cached_across_boots(workspace: &Workspace, key: &str) -> PathBuf {
    let dir = workspace.state.join(CACHES).join(format!("{:.16}", Hash::of(key)));
    // Retention goes by when it was last used. One that is not there yet will be new.
    let _ = File::open(&dir).and_then(|folder| folder.set_modified(SystemTime::now()));
    dir
}

/// The private layer for toolchains' caches. It carries over between sessions of one workspace
/// with the same skills, so no skill can poison the cache of another.
pub struct Caches {
    pub dir: PathBuf,
    _lock: Lock,
}

impl Caches {
    /// Two overlays cannot share an upper layer, so each command at a time has its own.
    pub fn claim(workspace: &Workspace, skills: &BTreeSet<String>) -> Result<Self> {
        let key = String::from_iter(skills.iter().map(String::as_str));
        Self::claim_free(key, |key| cached(workspace, key))
    }

    /// For what an agent in the sandbox writes to its own folders. It is never pruned.
    pub fn claim_for_agent(workspace: &Workspace, name: &str) -> Result<Self> {
        let folder =
            |key: &str| workspace.state.join(AGENTS).join(format!("{:.16}", Hash::of(key)));
        Self::claim_free(name.to_owned(), folder)
    }

    fn claim_free(mut key: String, folder: impl Fn(&str) -> PathBuf) -> Result<Self> {
        loop {
            let dir = folder(&key);
            files::private_dir(&dir)?;
            if let Some(lock) = Lock::try_exclusive(&dir.join("lock"))? {
                return Ok(Self { dir, _lock: lock });
            }
            key.push('+');
        }
    }
}

/// Drops old bytes, starting states and caches past the operator's limits, oldest first.
/// Logs stay, and so does all that the `current` session used. Failing to is no reason to fail a session.
pub fn prune(home: &Home, settings: &Settings, current: &LogId, started: Moment) {
    let age = |path: &Path| path.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
    let (stamp, own) = (home.state.join("pruned"), current.old_bytes(home));
    let due =
        age(&stamp).is_none_or(|age| age >= PRUNE_EVERY) || size(&own) > settings.keep_bytes() / 16;
    if !due {
        return;
    }
    let Ok(has_jumped) = clock_has_jumped(&stamp, started) else { return };
    // A second more, since file times lag the clock.
    let running_for = started.elapsed() + Duration::from_secs(1);
    let mut kept = children(&LogId::all_old_bytes(home));
    for workspace in children(&Workspace::all(home)) {
        // Sessions that are running or have crashed may need what they left.
        let mut live = Vec::from_iter(
            children(&workspace.join(LIVE))
                .iter()
                .filter_map(|folder| folder.file_name()?.to_str()?.parse().ok()),
        );
        if live.is_empty() {
            kept.extend(
                [Workspace::BASELINES, CACHES]
                    .iter()
                    .flat_map(|name| children(&workspace.join(name))),
            );
        }
        // A journal that cannot be read may need any session's old bytes.
        let Ok(interrupted) = sandbox::interrupted_session(&workspace) else { return };
        live.extend(interrupted);
        kept.retain(|path| !live.iter().any(|id| *path == id.old_bytes(home)));
    }
    // What cannot be made again has the first claim on the space.
    kept.sort_by_cached_key(|path| (files::parent(path).ends_with(CACHES), age(path)));
    let mut total = size(&own);
    for path in kept.iter().filter(|path| **path != own) {
        let (age, with_it) = (age(path).unwrap_or_default(), total + size(path));
        let is_expired = !has_jumped && age > settings.keep_for();
        if age > running_for && (is_expired || with_it > settings.keep_bytes()) {
            let _ = fs::remove_file(path).at("remove", path).or_else(|_| files::remove_tree(path));
        } else {
            total = with_it;
        }
    }
}

/// Whether the clock was set ahead since this boot's first pruning, and would make everything look
/// expired. Renews the `stamp`, which holds the boot's id and time.
fn clock_has_jumped(stamp: &Path, started: Moment) -> io::Result<bool> {
    const DAY: i128 = 24 * 3600;
    let (boot, text) = (boot_id(), fs::read_to_string(stamp).unwrap_or_default());
    let first = text.strip_prefix(&boot).and_then(|time| time.trim().parse().ok());
    let first = first.unwrap_or(started.boot_time());
    fs::write(stamp, format!("{boot}{first}\n")).map(|()| Moment::now().boot_time() - first > DAY)
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn size(path: &Path) -> u64 {
    path.symlink_metadata().map_or(0, |meta| {
        let inside =
            if meta.is_dir() { children(path).iter().map(|child| size(child)).sum() } else { 0 };
        meta.blocks() * 512 + inside
    })
}
