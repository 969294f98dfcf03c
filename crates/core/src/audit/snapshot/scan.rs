//! Reading a workspace into a snapshot, with as little as its last one leaves to be read.
//! It drives `Folder` itself, since a `Walk` has one thread and lists every folder.

use std::{
    ffi::OsStr,
    io,
    os::{
        fd::AsFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::Path,
};

use jiff::Timestamp;
use rayon::prelude::*;
use rustix::{
    fs::{self as sys, AtFlags, FileType, OFlags, Stat},
    process::{getegid, geteuid},
};

use super::{Content, FileState, Item, Listed};
use crate::{
    audit::disk,
    base::{files, stamp::Stamp, walk::Folder},
    model::Node,
};

/// A larger file is known by its stamp, so that a folder of videos does not delay the start.
const MAX_HASHED: u64 = 32 << 20;
const MAX_DEPTH: usize = 200;

pub(super) fn read(root: &Path, cached: Option<&Item>) -> io::Result<Item> {
    let is_local = sys::open(root, OFlags::PATH | OFlags::CLOEXEC, sys::Mode::empty())
        .is_ok_and(disk::is_local);
    let scan = Scan {
        now: Timestamp::now(),
        ids: (geteuid().as_raw(), getegid().as_raw()),
        stamping: sys::stat(root).ok().filter(|_| is_local).map(|stat| stat.st_dev),
    };
    scan.item(sys::CWD, root.as_os_str().as_bytes().into(), cached, 0)
}

struct Scan {
    now: Timestamp,
    ids: (u32, u32),
    /// The device whose folders are known by their stamps.
    stamping: Option<u64>,
}

impl Scan {
    fn item(
        &self,
        dir: impl AsFd,
        name: Box<[u8]>,
        cached: Option<&Item>,
        depth: usize,
    ) -> io::Result<Item> {
        let os_name = OsStr::from_bytes(&name);
        let stat = sys::statat(&dir, os_name, AtFlags::SYMLINK_NOFOLLOW)?;
        let content = match disk::kind(&stat) {
            FileType::RegularFile => Content::File(self.file(dir, os_name, &stat, cached)?.into()),
            FileType::Symlink => {
                Content::Link(sys::readlinkat(dir, os_name, [])?.into_bytes().into())
            }
            FileType::Directory if depth == MAX_DEPTH => Content::Closed,
            FileType::Directory => match self.folder(dir, os_name, &stat, cached, depth) {
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => Content::Closed,
                content => content?,
            },
            _ => Content::Special,
        };
        Ok(Item {
            name,
            mode: stat.st_mode,
            foreign: (stat.st_uid, stat.st_gid) != self.ids,
            content,
        })
    }

    fn folder(
        &self,
        parent: impl AsFd,
        name: &OsStr,
        stat: &Stat,
        cached: Option<&Item>,
        depth: usize,
    ) -> io::Result<Content> {
        let folder = Folder::open(parent, name)?;
        // An entry that vanishes between the listing and the look is simply not there.
        let child = |name, cached| {
            files::optional(self.item(&folder.0, name, cached, depth + 1)).transpose()
        };
        let stamp = Some(Stamp::of(stat))
            .filter(|stamp| stamp.is_settled(self.now) && self.stamping == Some(stat.st_dev));
        let children: io::Result<_> = match cached.map(|item| &item.content) {
            Some(Content::Dir(known, Listed(Some(then)))) if stamp == Some(**then) => {
                known.par_iter().filter_map(|item| child(item.name.clone(), Some(item))).collect()
            }
            _ => {
                let find = |name: Box<[u8]>| {
                    let cached = cached.and_then(|dir| dir.child(&name));
                    child(name, cached)
                };
                let names = folder.list()?.into_iter().map(|(name, _)| name.into_vec().into());
                let mut names = Vec::<Box<[u8]>>::from_iter(names);
                names.sort_unstable();
                names.into_par_iter().filter_map(find).collect()
            }
        };
        Ok(Content::Dir(children?, Listed(stamp.map(Box::new))))
    }

    fn file(
        &self,
        dir: impl AsFd,
        name: &OsStr,
        stat: &Stat,
        cached: Option<&Item>,
    ) -> io::Result<FileState> {
        let stamp = Stamp::of(stat);
        if let Some(Content::File(known)) = cached.map(|item| &item.content)
            && known.settled
            && known.stamp == stamp
        {
            return Ok((**known).clone());
        }
        let settled = stamp.is_settled(self.now);
        let node = (stamp.size <= MAX_HASHED).then(|| disk::node(dir, name, stat)).transpose()?;
        let (sha256, staged) = match node {
            Some(Node::File { sha256, staged, .. }) => (sha256.map(|h| h.0), staged.map(|h| h.0)),
            _ => (None, None),
        };
        Ok(FileState { stamp, settled, sha256, staged })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::PathBuf, thread, time::Duration};

    use crate::audit::Snapshot;

    #[test]
    fn a_remembered_folder_hides_no_change() {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let at = |path: &str| dir.path().join(path);
        for folder in ["a", "b", "c"] {
            fs::create_dir_all(at(folder).join("deep")).unwrap();
            fs::write(at(folder).join("deep/file"), "old").unwrap();
        }
        // Until then, nothing is remembered of them.
        thread::sleep(Duration::from_millis(50));
        let before = Snapshot::take(dir.path(), None).unwrap();
        let (folder, modified) = (at("a/deep"), at("a/deep").metadata().unwrap().modified());
        fs::write(folder.join("new"), "").unwrap();
        fs::File::open(folder).unwrap().set_modified(modified.unwrap()).unwrap();
        fs::write(at("b/deep/file"), "new").unwrap();
        fs::rename(at("c/deep/file"), at("c/deep/moved")).unwrap();
        thread::sleep(Duration::from_millis(50));

        let changed = before.changed(&Snapshot::take(dir.path(), Some(&before)).unwrap());
        let expected = ["a/deep/new", "b/deep/file", "c/deep/file", "c/deep/moved"];
        assert_eq!(changed, expected.map(PathBuf::from));
    }
}
