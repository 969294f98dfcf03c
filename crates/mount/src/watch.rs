//! Hearing of changes made behind the mount. Missing one delays a decision and shows nothing.

use std::{
    collections::HashMap,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use skillrein_core::{base::text::note, model::SkillName};

use super::lock;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Which skills there are.
    Source,
    Skill(SkillName),
    /// The ledger, the trust root or the policy.
    Operator,
    /// Events were lost.
    Everything,
}

pub struct Watcher {
    inotify: Result<OwnedFd, Errno>,
    topics: Mutex<HashMap<i32, Topic>>,
    is_partial: AtomicBool,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC);
        Self { inotify, topics: Mutex::default(), is_partial: AtomicBool::new(false) }
    }

    pub fn add(&self, folder: &Path, topic: Topic) {
        let events = WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        let flags = events | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        // Held across the call, so that no event arrives before its topic is known.
        let mut topics = lock(&self.topics);
        let inotify = self.inotify.as_ref().map_err(|errno| *errno);
        match inotify.and_then(|fd| inotify::add_watch(fd, folder, flags)) {
            Ok(watch) => drop(topics.insert(watch, topic)),
            Err(Errno::NOSPC | Errno::MFILE | Errno::NOMEM | Errno::NOSYS)
                if !self.is_partial.swap(true, Ordering::Relaxed) =>
            {
                note!(
                    "note: inotify has run out, so the source is polled; raise fs.inotify's limits"
                );
            }
            Err(_) => {}
        }
    }

    /// Whether some folder is not watched.
    pub fn is_partial(&self) -> bool {
        self.is_partial.load(Ordering::Relaxed)
    }

    pub fn listen(&self, hear: impl Fn(Topic)) {
        let Ok(fd) = &self.inotify else { return };
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(fd, &mut buffer);
        loop {
            let (watch, what) = match reader.next() {
                Ok(event) => (event.wd(), event.events()),
                Err(Errno::INTR) => continue,
                Err(_) => return self.is_partial.store(true, Ordering::Relaxed),
            };
            let topic = match what {
                _ if what.contains(ReadFlags::QUEUE_OVERFLOW) => Some(Topic::Everything),
                _ if what.contains(ReadFlags::IGNORED) => lock(&self.topics).remove(&watch),
                _ => lock(&self.topics).get(&watch).cloned(),
            };
            topic.into_iter().for_each(&hear);
        }
    }
}
