//! A folder's metadata, and a fingerprint that any change to it moves.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::fs::{FileType, Stat, fstat, lstat};
use sha2::{Digest as _, Sha256};
use skillrein_core::{
    base::{stamp::Stamp, walk::Walk},
    model::Hash,
    skill::{MAX_DEPTH, MAX_FILES, META_DIR, is_outside_digest},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meta {
    pub kind: Kind,
    /// Without the set-id and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: SystemTime,
    pub ctime: SystemTime,
}

impl Meta {
    /// `None` for a FIFO, a socket or a device.
    fn of(stat: &Stat) -> Option<Self> {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Kind::Folder,
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::Link,
            _ => return None,
        };
        let Stamp { size, mtime, ctime, .. } = Stamp::of(stat);
        let (mtime, ctime) = (system_time(mtime), system_time(ctime));
        let (mode, uid, gid) = (stat.st_mode & 0o777, stat.st_uid, stat.st_gid);
        Some(Self { kind, mode, uid, gid, size, mtime, ctime })
    }

    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&lstat(path).ok()?)
    }

    pub fn of_file(file: &File) -> Option<Self> {
        Self::of(&fstat(file).ok()?)
    }
}

fn system_time(nanos: i128) -> SystemTime {
    let distance = Duration::from_nanos_u128(nanos.unsigned_abs());
    let time =
        if nanos < 0 { UNIX_EPOCH.checked_sub(distance) } else { UNIX_EPOCH.checked_add(distance) };
    time.unwrap_or(UNIX_EPOCH)
}

/// An inode's number and its metadata.
type Inode = (u64, Option<Meta>);

fn inode(stat: Stat) -> Inode {
    (stat.st_ino, Meta::of(&stat))
}

/// The root is under the empty path. It is absent if it is not a real folder.
#[derive(Debug, Default)]
pub struct StatTree {
    entries: BTreeMap<PathBuf, Inode>,
    /// Whether the root has a `.skill-meta`, which `of_skill` leaves out.
    pub has_meta_dir: bool,
}

impl StatTree {
    /// What the digest covers. `enter` is told of each folder before it is read.
    pub fn of_skill(root: &Path, enter: impl Fn(&Path)) -> Self {
        Self::take(root, is_outside_digest, enter)
    }

    pub fn of_all(root: &Path, enter: impl Fn(&Path)) -> Self {
        Self::take(root, |_| false, enter)
    }

    fn take(root: &Path, skips: fn(&Path) -> bool, enter: impl Fn(&Path)) -> Self {
        let mut stats = Self::default();
        enter(root);
        let top = lstat(root).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        let Some(top) = top else { return stats };
        stats.entries.insert(PathBuf::new(), inode(top));
        let mut walk = Walk::new(root);
        // Past the limits, reading the skill's tree fails and says why.
        while stats.entries.len() <= 2 * MAX_FILES
            && let Some(entry) = walk.next()
        {
            let Ok(entry) = entry else { continue };
            stats.has_meta_dir |= entry.path.as_os_str() == META_DIR;
            let is_skipped = skips(&entry.path);
            if is_skipped || entry.depth > MAX_DEPTH {
                walk.skip_contents();
            } else if entry.kind.is_dir() {
                enter(&root.join(&entry.path));
            }
            if !is_skipped && let Ok(stat) = entry.stat() {
                stats.entries.insert(entry.path, inode(stat));
            }
        }
        stats
    }

    pub fn get(&self, path: &Path) -> Option<Meta> {
        self.entries.get(path)?.1
    }

    pub fn root(&self) -> Option<Meta> {
        self.get(Path::new(""))
    }

    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let is_folder = |meta: &Option<Meta>| meta.is_some_and(|meta| meta.kind == Kind::Folder);
        let folders = self.entries.iter().filter(move |(_, (_, meta))| is_folder(meta));
        folders.map(|(path, _)| path.as_path())
    }

    pub fn fingerprint(&self) -> Hash {
        self.fingerprint_under(Path::new(""))
    }

    pub fn fingerprint_under(&self, top: &Path) -> Hash {
        let mut hasher = Sha256::new();
        for (path, (inode, meta)) in self.entries.iter().filter(|(path, _)| path.starts_with(top)) {
            let nanos =
                |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            let stamp = meta.map(|meta| {
                [nanos(meta.ctime), nanos(meta.mtime), meta.size.into(), meta.mode.into()]
            });
            hasher.update(path.as_os_str().as_encoded_bytes());
            hasher.update([0]);
            hasher.update(inode.to_le_bytes());
            stamp.unwrap_or_default().iter().for_each(|field| hasher.update(field.to_le_bytes()));
        }
        Hash(hasher.finalize().into())
    }

    /// Whether nothing under `root` was touched since, not even to be put back as it was. A new
    /// name shows in its folder's times, so no folder is listed. A provider may have made
    /// `.skill-meta`, which touches the root; the root is then listed after all.
    pub fn still_holds(&self, root: &Path) -> bool {
        let is_same = |(path, then): (&PathBuf, &Inode)| {
            lstat(root.iter().chain(path).collect::<PathBuf>()).is_ok_and(|now| inode(now) == *then)
        };
        if self.entries.iter().all(is_same) {
            return true;
        }
        if self.has_meta_dir {
            return false;
        }
        let now = Self::of_skill(root, |_| {});
        let root_inode = |tree: &Self| tree.entries.get(Path::new("")).map(|(inode, _)| *inode);
        now.has_meta_dir
            && root_inode(&now) == root_inode(self)
            && now.entries.iter().skip(1).eq(self.entries.iter().skip(1))
    }

    /// Waits until a further write is sure to move the fingerprint. File systems tell time in
    /// ticks, and a second write within one leaves no trace.
    pub fn settle(&self) {
        let newest = self.entries.values().filter_map(|(_, meta)| Some(meta.as_ref()?.ctime)).max();
        let Some(newest) = newest else { return };
        let is_coarse =
            newest.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0);
        let tick = if is_coarse { Duration::from_secs(2) } else { Duration::from_millis(10) };
        thread::sleep(tick.saturating_sub(newest.elapsed().unwrap_or(tick)));
    }
}
