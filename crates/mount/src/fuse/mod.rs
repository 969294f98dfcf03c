//! The FUSE requests, translated for the view. One thread takes them all and answers only what is
//! quick; changes go to a second, in order, and each long wait gets its own.

mod busy_poll;
mod invalidate;
mod reply;

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use fuser::{
    BsdFileFlags, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenAccMode, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow,
    WriteFlags,
};
use rustix::{
    fs::{OFlags, StatVfs},
    io::Errno,
};
use skillrein_core::base::Result;

use self::reply::{
    answer_attr, answer_empty, answer_entry, attr_of, caller, errno, file_type, timestamps,
};
pub use self::{
    busy_poll::BusyPoll,
    invalidate::{Stale, invalidate},
};
use crate::{
    Plan, spawn,
    stat::Kind,
    view::{Attributes, Change, Changed, FsResult, Readable, Shared},
};

type Job = Box<dyn FnOnce(&Shared) + Send>;

/// A writer's bytes must not pass through a page cache.
const WRITER: FopenFlags = FopenFlags::FOPEN_DIRECT_IO;
/// A resolved inode's bytes never change.
const READER: FopenFlags = FopenFlags::FOPEN_KEEP_CACHE;

pub struct SkillFs {
    shared: Arc<Shared>,
    plan: Plan,
    changes: mpsc::Sender<Job>,
    busy_poll: BusyPoll,
    /// Whether the kernel can do without asking at each `open`.
    skips_open: bool,
    skips_opendir: bool,
}

impl SkillFs {
    pub fn new(shared: Arc<Shared>, plan: Plan, busy_poll: BusyPoll) -> Result<Self> {
        let (changes, jobs) = mpsc::channel::<Job>();
        let for_jobs = shared.clone();
        spawn(move || jobs.iter().for_each(|job| job(&for_jobs)))?;
        Ok(Self { shared, plan, changes, busy_poll, skips_open: false, skips_opendir: false })
    }

    fn change(
        &self,
        req: &Request,
        change: Change,
        reply: impl FnOnce(FsResult<Changed>) + Send + 'static,
    ) {
        let by = caller(req);
        // A reply that is dropped answers EIO.
        let _ = self.changes.send(Box::new(move |shared| reply(shared.change(by, &change))));
    }

    /// A change that is answered with the name that it made.
    fn make(&self, req: &Request, change: Change, reply: ReplyEntry) {
        self.change(req, change, |made| answer_entry(reply, made));
    }

    /// A change that is answered only with how it went.
    fn alter(&self, req: &Request, change: Change, reply: ReplyEmpty) {
        self.change(req, change, |made| answer_empty(reply, made));
    }

    fn in_own_thread(&self, work: impl FnOnce(&Shared) + Send + 'static) {
        let shared = self.shared.clone();
        let _ = thread::Builder::new().spawn(move || work(&shared));
    }

    /// Does `work` once whatever was just written to the inode has had its decision.
    fn when_decided(&self, ino: u64, work: impl FnOnce(&Shared) + Send + 'static) {
        let readable = self.shared.view().readable(ino);
        match readable {
            Readable::Now => work(&self.shared),
            Readable::After(name, clock) => self.in_own_thread(move |shared| {
                shared.await_decision(&name, clock);
                work(shared);
            }),
        }
    }
}

impl Filesystem for SkillFs {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let offered = config.capabilities();
        // Only an `open` can keep a writer off a resolved inode, so it is skipped only without them.
        self.skips_open = self.plan.read_only && offered.contains(InitFlags::FUSE_NO_OPEN_SUPPORT);
        self.skips_opendir = offered.contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC | InitFlags::FUSE_PARALLEL_DIROPS;
        let _ = config.add_capabilities(wanted & offered);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.shared.view().lookup(caller(req), parent.0, name);
        answer_entry(reply, found.map(Changed::from));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.shared.view().forget(ino.0, lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attr = self.shared.view().attr(ino.0);
        answer_attr(reply, attr);
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        self.when_decided(ino.0, move |shared| match shared.view().read_link(ino.0) {
            Ok(target) => reply.data(target.as_os_str().as_bytes()),
            Err(e) => reply.error(errno(e)),
        });
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if self.skips_open {
            return reply.error(fuser::Errno::ENOSYS);
        }
        let (by, bits) = (caller(req), OFlags::from_bits_retain(flags.0.cast_unsigned()));
        if flags.acc_mode() != OpenAccMode::O_RDONLY || bits.contains(OFlags::TRUNC) {
            return self.change(req, Change::Open(ino.0, bits), |made| match made {
                Ok(made) => reply.opened(FileHandle(made.handle), WRITER),
                Err(e) => reply.error(errno(e)),
            });
        }
        let open = move |shared: &Shared| {
            let opened = shared.view().open_to_read(by, ino.0);
            match opened {
                Ok(()) => reply.opened(FileHandle(0), READER),
                Err(e) => reply.error(errno(e)),
            }
        };
        let has_waited = self.shared.view().is_retrying(by, ino.0);
        if has_waited {
            open(&self.shared)
        } else {
            self.when_decided(ino.0, open)
        }
        self.busy_poll.for_next_request();
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let read = move |shared: &Shared| {
            let content = shared.view().content(ino.0, handle.0);
            let recheck = |_| {
                shared.view().recheck(ino.0);
                Errno::IO
            };
            match content.and_then(|content| content.read(offset, size.into()).map_err(recheck)) {
                Ok(bytes) => reply.data(&bytes),
                Err(e) => reply.error(errno(e)),
            }
        };
        let is_slow =
            self.shared.view().content(ino.0, handle.0).is_ok_and(|content| content.is_slow());
        match handle.0 {
            0 if is_slow => self.in_own_thread(read),
            0 => read(&self.shared),
            _ => self.when_decided(ino.0, read),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        if handle.0 != 0 {
            self.shared.view().release(handle.0);
        }
        reply.ok();
        self.busy_poll.for_next_request();
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        match self.skips_opendir {
            true => reply.error(fuser::Errno::ENOSYS),
            false => reply.opened(FileHandle(0), FopenFlags::empty()),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        after: u64,
        mut reply: ReplyDirectory,
    ) {
        let listing = match self.shared.view().list(ino.0) {
            Ok(listing) => listing,
            Err(e) => return reply.error(errno(e)),
        };
        for entry in listing.iter().skip(listing.partition_point(|entry| entry.cookie <= after)) {
            if reply.add(INodeNo(entry.number), entry.cookie, file_type(entry.kind), &entry.name) {
                break;
            }
        }
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match rustix::fs::statvfs(&*self.plan.source) {
            Ok(StatVfs {
                f_blocks,
                f_bfree,
                f_bavail,
                f_files,
                f_ffree,
                f_bsize,
                f_frsize,
                ..
            }) => {
                let (block, fragment) = (f_bsize as u32, f_frsize as u32);
                reply.statfs(f_blocks, f_bfree, f_bavail, f_files, f_ffree, block, 255, fragment);
            }
            Err(e) => reply.error(errno(e)),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.shared.view().write(handle.0, offset, bytes);
        match written {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(e) => reply.error(errno(e)),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        let Some(file) = self.shared.view().file(handle.0) else { return reply.ok() };
        self.in_own_thread(move |_| answer_empty(reply, rustix::fs::fsync(file)));
    }

    fn setattr(
        &self,
        req: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let to = Attributes { mode, uid, gid, size, times: timestamps(atime, mtime) };
        self.change(req, Change::Set(ino.0, handle.map(|handle| handle.0), to), |made| {
            answer_attr(
                reply,
                made.and_then(|made| made.node.map(|(_, attr)| attr).ok_or(Errno::IO)),
            );
        });
    }

    fn create(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let flags = OFlags::from_bits_retain(flags.cast_unsigned());
        self.change(req, Change::Create((parent.0, name.into()), flags, mode), |made| match made {
            Ok(Changed { node: Some((ino, attr)), handle }) => {
                let attr = attr_of(ino, &attr);
                reply.created(&Duration::ZERO, &attr, Generation(0), FileHandle(handle), WRITER);
            }
            made => reply.error(errno(made.err().unwrap_or(Errno::IO))),
        });
    }

    fn mknod(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(req, Change::Special((parent.0, name.into())), reply);
    }

    fn mkdir(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(req, Change::Folder((parent.0, name.into()), mode), reply);
    }

    fn symlink(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let change = Change::Symlink((parent.0, name.into()), target.into());
        self.make(req, change, reply);
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make(req, Change::HardLink(ino.0, (parent.0, name.into())), reply);
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.alter(req, Change::Remove((parent.0, name.into()), Kind::File), reply);
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.alter(req, Change::Remove((parent.0, name.into()), Kind::Folder), reply);
    }

    fn rename(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        let change =
            Change::Rename((parent.0, name.into()), (new_parent.0, new_name.into()), flags);
        self.alter(req, change, reply);
    }
}
