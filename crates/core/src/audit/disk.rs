//! Looking at one path as it really is, without following a symlink in any part of it.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::fd::AsFd,
    path::Path,
};

use rustix::fs::{self as sys, FileType, Stat};

use super::{content::ContentHash, git_index};
use crate::{
    base::{
        files,
        nofollow::{self, PathAt},
        progress,
        stamp::Stamp,
    },
    model::{Hash, Mode, Node},
};

/// What was at a path, and when.
#[derive(Clone, Debug)]
pub struct Seen {
    pub node: Node,
    pub stamp: Stamp,
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn stat(path: &Path) -> io::Result<Option<Stat>> {
    files::optional(PathAt::open(path).and_then(|at| at.stat()))
}

pub fn observe(path: &Path) -> io::Result<Option<Seen>> {
    files::optional(PathAt::open(path).and_then(|at| {
        let stat = at.stat()?;
        Ok(Seen { node: node(&at.dir, at.name, &stat)?, stamp: Stamp::of(&stat) })
    }))
}

/// As `observe`, for comparing with `logged`. A stored log may hold the SHA-256 of a sparse file,
/// which only reading all of it can match.
pub fn observe_like(path: &Path, logged: Option<&Node>) -> io::Result<Option<Seen>> {
    let mut seen = observe(path)?;
    if let Some(Node::File { size: logged_size, sha256: Some(_), .. }) = logged
        && let Some(Seen { node: Node::File { size, sha256, sparse, .. }, .. }) = &mut seen
        && size == logged_size
        && sparse.take().is_some()
    {
        *sha256 = Some(ContentHash::sha256(&nofollow::open_to_read(path)?)?);
    }
    Ok(seen)
}

/// Whether `path` holds what `node` describes.
pub fn holds(path: &Path, node: Option<&Node>) -> io::Result<bool> {
    Ok(Node::agree(observe_like(path, node)?.map(|seen| seen.node).as_ref(), node))
}

/// Whether the file is on a disk of this machine, whose inodes and times can be relied on. Network
/// and FUSE file systems do not all stamp a folder when its names change, or keep its number.
pub fn is_local(file: impl AsFd) -> bool {
    const ZFS: u32 = 0x2fc1_2fc1;
    const BCACHEFS: u32 = 0xca45_1a4e;
    let others = [
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::BTRFS_SUPER_MAGIC,
        libc::F2FS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
    ];
    sys::fstatfs(file).is_ok_and(|fs| {
        others.contains(&fs.f_type) || [ZFS, BCACHEFS].contains(&(fs.f_type as u32))
    })
}

/// Whether another machine, or a FUSE server, can change the file with no inotify event here.
pub fn may_change_elsewhere(file: impl AsFd) -> bool {
    let is_overlay = sys::fstatfs(&file).is_ok_and(|fs| fs.f_type == libc::OVERLAYFS_SUPER_MAGIC);
    !is_overlay && !is_local(file)
}

pub fn node(dir: impl AsFd, name: &OsStr, stat: &Stat) -> io::Result<Node> {
    progress::path_done()?;
    let (mode, size) = (Mode::of(stat.st_mode), Stamp::of(stat).size);
    Ok(match kind(stat) {
        FileType::Directory => Node::Dir { mode },
        FileType::Symlink => Node::Symlink { target: nofollow::read_link(dir, name)?.into() },
        FileType::RegularFile => {
            let (mut sha256, mut sparse, mut staged) = (None, None, None);
            let is_index = name == "index" || git_index::is_shared(name);
            match nofollow::open_file(&dir, name) {
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => {}
                Ok(mut file) if is_index && size <= git_index::MAX_SIZE => {
                    let mut bytes = Vec::new();
                    file.read_to_end(&mut bytes)?;
                    sha256 = Some(Hash::of(&bytes));
                    let of = |bytes: &[u8]| Some(git_index::Index::parse(bytes)?.staged().into());
                    let open = |shared: &str| nofollow::open_file(&dir, shared);
                    staged = of(&bytes).or_else(|| of(&git_index::join(&bytes, open)?));
                }
                file => match ContentHash::of(&file?, size)? {
                    ContentHash::Whole(hash) => sha256 = Some(hash),
                    ContentHash::Sparse(hash) => sparse = Some(Box::new(hash)),
                },
            }
            Node::File { mode, size, sha256, sparse, staged }
        }
        _ => Node::Special { mode },
    })
}
