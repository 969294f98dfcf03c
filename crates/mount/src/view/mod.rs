//! What the mount shows: each skill's resolved version, under the drafts of those who write to it.
//!
//! Every name has a path as in a mount that is not in place: `skills/NAME/…`, or
//! `.skillfs-inbox/NAME/…`. A path that was changed through the mount is a *draft* for a while:
//! the live folder then says whether it exists, so that a writer finds what it made, but nobody
//! can read it.

mod change;
mod drafts;
mod live;
mod nodes;
mod place;
mod read;
mod rules;
mod skills;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard, mpsc::Sender},
    time::{Instant, SystemTime},
};

pub use change::{Attributes, Change, Changed};
use drafts::{Draft, Writer};
use nodes::Nodes;
pub use read::{Attr, Caller, Listed, Readable};
use rustix::io::Errno;
use skillrein_core::model::SkillName;
use skills::Skill;

use super::{
    Plan, Views, fuse::Stale, lock, log::MountLog, queue::Queue, stat::Meta, version::Version,
};

pub type FsResult<T> = Result<T, Errno>;

/// What the file system and the engine both use.
pub struct Shared {
    view: Mutex<View>,
    /// Signalled whenever decisions have been applied to the view.
    pub decided: Condvar,
    pub queue: Arc<Queue>,
    pub log: MountLog,
}

impl Shared {
    pub fn new(plan: &Plan, source: Meta, log: MountLog, stale: Sender<Stale>) -> Self {
        let queue = Arc::<Queue>::default();
        let view = View {
            plan: plan.clone(),
            root_meta: Meta { mtime: SystemTime::now(), ..source },
            skills: BTreeMap::new(),
            views: Views::default(),
            discover: None,
            drafts: BTreeMap::new(),
            clock: 0,
            nodes: Nodes::new(place::root(plan.is_in_place())),
            retries: HashMap::new(),
            writers: HashMap::new(),
            queue: queue.clone(),
            stale,
        };
        Self { view: Mutex::new(view), decided: Condvar::new(), queue, log }
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }
}

pub struct View {
    plan: Plan,
    /// The attributes of the folders that belong to no skill.
    root_meta: Meta,
    skills: BTreeMap<SkillName, Skill>,
    views: Views,
    /// Written when it is first asked for.
    discover: Option<Arc<Version>>,
    drafts: BTreeMap<PathBuf, Draft>,
    /// Counts the changes made through the mount.
    clock: u64,
    nodes: Nodes,
    /// By thread and path: every thread of another PID namespace is number 0.
    retries: HashMap<(u32, Arc<Path>), Retry>,
    /// By file handle.
    writers: HashMap<u64, Writer>,
    queue: Arc<Queue>,
    stale: Sender<Stale>,
}

/// Readers and writers of one name need different inodes, or what is written would reach the
/// readers' page cache. A lookup does not say which its caller is, so an `open` of the wrong inode
/// fails with ESTALE. The kernel then looks the name up once more, and this says what to answer.
struct Retry {
    writes: bool,
    at: Instant,
}
