//! The view's values in fuser's types.

use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    FileAttr, FileType, Generation, INodeNo, ReplyAttr, ReplyEmpty, ReplyEntry, Request, TimeOrNow,
};
use rustix::{
    fs::{Timespec, Timestamps, UTIME_NOW, UTIME_OMIT},
    io::Errno,
};

use crate::{
    stat::Kind,
    view::{Attr, Caller, Changed, FsResult},
};

/// What changes is taken back at once, so this bounds only what a dead mount can still show.
const LASTING: Duration = Duration::from_secs(600);

pub fn caller(req: &Request) -> Caller {
    Caller { thread: req.pid(), uid: req.uid(), gid: req.gid() }
}

pub fn errno(errno: Errno) -> fuser::Errno {
    fuser::Errno::from_i32(errno.raw_os_error())
}

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Folder => FileType::Directory,
        Kind::File => FileType::RegularFile,
        Kind::Link => FileType::Symlink,
    }
}

pub fn attr_of(ino: u64, Attr { meta, .. }: &Attr) -> FileAttr {
    FileAttr {
        ino: INodeNo(ino),
        size: meta.size,
        blocks: meta.size.div_ceil(512),
        atime: meta.mtime,
        mtime: meta.mtime,
        ctime: meta.ctime,
        crtime: meta.mtime,
        kind: file_type(meta.kind),
        perm: meta.mode as u16,
        // For a folder, this tells `find` that its subfolders are not counted.
        nlink: 1,
        uid: meta.uid,
        gid: meta.gid,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

fn lifetime(attr: &Attr) -> Duration {
    if attr.lasts { LASTING } else { Duration::ZERO }
}

/// An entry can carry only the kernel's own number for the inode. Its attributes therefore expire
/// at once, and `stat` gets the lasting number from `answer_attr`.
pub fn answer_entry(reply: ReplyEntry, made: FsResult<Changed>) {
    match made.and_then(|made| made.node.ok_or(Errno::IO)) {
        Ok((ino, attr)) => {
            let (entry_ttl, attr) = (lifetime(&attr), attr_of(ino, &attr));
            reply.entry_with_ttls(&Duration::ZERO, &entry_ttl, &attr, Generation(0));
        }
        Err(e) => reply.error(errno(e)),
    }
}

pub fn answer_attr(reply: ReplyAttr, attr: FsResult<Attr>) {
    match attr {
        Ok(attr) => reply.attr(&lifetime(&attr), &attr_of(attr.number, &attr)),
        Err(e) => reply.error(errno(e)),
    }
}

pub fn answer_empty<T>(reply: ReplyEmpty, outcome: FsResult<T>) {
    match outcome {
        Ok(_) => reply.ok(),
        Err(e) => reply.error(errno(e)),
    }
}

pub fn timestamps(atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>) -> Option<Timestamps> {
    let spec = |time| match time {
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Timespec::try_from(after).unwrap_or_default(),
            Err(before) => -Timespec::try_from(before.duration()).unwrap_or_default(),
        },
    };
    let times = Timestamps { last_access: spec(atime), last_modification: spec(mtime) };
    atime.or(mtime).map(|_| times)
}
