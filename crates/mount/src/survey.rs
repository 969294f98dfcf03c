//! A folder's metadata, and a fingerprint that any change to it moves.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sha2::{Digest as _, Sha256};
use skillrein_core::{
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
    pub fn of(it: &fs::Metadata) -> Option<Self> {
        let kind = match it.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_file() => Kind::File,
            kind if kind.is_symlink() => Kind::Link,
            _ => return None,
        };
        let ctime = Duration::new(it.ctime().try_into().unwrap_or(0), it.ctime_nsec() as u32);
        Some(Self {
            kind,
            mode: it.mode() & 0o777,
            uid: it.uid(),
            gid: it.gid(),
            size: it.size(),
            mtime: it.modified().unwrap_or(UNIX_EPOCH),
            ctime: UNIX_EPOCH + ctime,
        })
    }

    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&path.symlink_metadata().ok()?)
    }
}

/// An inode's number and its metadata.
type Stamp = (u64, Option<Meta>);

/// The root is under the empty path. It is absent if it is not a real folder.
#[derive(Debug, Default)]
pub struct Survey {
    entries: BTreeMap<PathBuf, Stamp>,
    /// Whether the root has a `.skill-meta`, which the survey of a skill leaves out.
    pub has_meta_dir: bool,
}

impl Survey {
    /// What the digest covers. `enter` is told of each folder before it is read.
    pub fn of_skill(root: &Path, enter: impl Fn(&Path)) -> Self {
        Self::take(root, is_outside_digest, enter)
    }

    pub fn of_all(root: &Path, enter: impl Fn(&Path)) -> Self {
        Self::take(root, |_| false, enter)
    }

    fn take(root: &Path, skips: fn(&Path) -> bool, enter: impl Fn(&Path)) -> Self {
        let mut survey = Self::default();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let dir = root.iter().chain(&folder).collect::<PathBuf>();
            enter(&dir);
            let Some(meta) = dir.symlink_metadata().ok().filter(fs::Metadata::is_dir) else {
                continue;
            };
            survey.entries.insert(folder.clone(), (meta.ino(), Meta::of(&meta)));
            // Past the limits, reading the skill's tree fails and says why.
            if folder.iter().count() > MAX_DEPTH {
                continue;
            }
            let room = (2 * MAX_FILES + 1).saturating_sub(survey.entries.len() + folders.len());
            for entry in fs::read_dir(&dir).into_iter().flatten().flatten().take(room) {
                let path = folder.join(entry.file_name());
                survey.has_meta_dir |= path.as_os_str() == META_DIR;
                if skips(&path) {
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if let Ok(meta) = entry.metadata() {
                    survey.entries.insert(path, (meta.ino(), Meta::of(&meta)));
                }
            }
        }
        survey
    }

    pub fn get(&self, path: &Path) -> Option<Meta> {
        self.entries.get(path)?.1
    }

    pub fn root(&self) -> Option<Meta> {
        self.get(Path::new(""))
    }

    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let is_folder = |meta: &Option<Meta>| meta.is_some_and(|it| it.kind == Kind::Folder);
        self.entries
            .iter()
            .filter(move |(_, (_, meta))| is_folder(meta))
            .map(|(it, _)| it.as_path())
    }

    pub fn fingerprint(&self) -> Hash {
        self.fingerprint_under(Path::new(""))
    }

    pub fn fingerprint_under(&self, top: &Path) -> Hash {
        let mut hasher = Sha256::new();
        for (path, (inode, meta)) in self.entries.iter().filter(|(path, _)| path.starts_with(top)) {
            let nanos =
                |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
            let stamp =
                meta.map(|it| [nanos(it.ctime), nanos(it.mtime), it.size.into(), it.mode.into()]);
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
        let is_same = |(path, then): (&PathBuf, &Stamp)| {
            let now = root.iter().chain(path).collect::<PathBuf>().symlink_metadata();
            now.is_ok_and(|now| (now.ino(), Meta::of(&now)) == *then)
        };
        self.entries.iter().all(is_same)
            || !self.has_meta_dir && {
                let now = Self::of_skill(root, |_| {});
                let inode = |it: &Self| it.entries.get(Path::new("")).map(|root| root.0);
                now.has_meta_dir
                    && inode(&now) == inode(self)
                    && now.entries.iter().skip(1).eq(self.entries.iter().skip(1))
            }
    }

    /// Waits until a further write is sure to move the fingerprint. File systems tell time in
    /// ticks, and a second write within one leaves no trace.
    pub fn settle(&self) {
        let newest = self.entries.values().filter_map(|(_, meta)| Some(meta.as_ref()?.ctime)).max();
        let Some(newest) = newest else { return };
        let is_coarse = newest.duration_since(UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() == 0);
        let tick = if is_coarse { Duration::from_secs(2) } else { Duration::from_millis(10) };
        thread::sleep(tick.saturating_sub(newest.elapsed().unwrap_or(tick)));
    }
}
