//! The file operations that commits are made of.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self as sys, AtFlags, CWD, FileType, OFlags, RenameFlags, Timespec, Timestamps},
    io::Errno,
    process::{getegid, geteuid},
};

use super::Source;
use crate::{
    audit::disk::Spot,
    base::{Context, Result, files},
    model::Mode,
};

/// Puts a new file in its slot, as it should be at `target`.
pub fn stage(source: &Source, slot: &Path, target: &Path) -> io::Result<()> {
    match source {
        Source::None => return Ok(()),
        Source::Copy(kept) => copy_node(kept, slot)?,
        Source::Take(staged) => match fs::rename(staged, slot) {
            Err(e) if e.kind() == io::ErrorKind::CrossesDevices => copy_node(staged, slot)?,
            moved => moved.and_then(|()| strip_overlay_marks(slot))?,
        },
    }
    // The sandbox knows only our own ids. Where we may not set others, ours stay.
    let old = match source {
        Source::Copy(kept) => kept.symlink_metadata(),
        _ => target.symlink_metadata(),
    };
    let shared_folder =
        || files::parent(target).metadata().ok().filter(|it| it.mode() & 0o2000 != 0);
    let ours = (geteuid().as_raw(), getegid().as_raw());
    let ids =
        old.map(|it| (it.uid(), it.gid())).ok().or_else(|| Some((ours.0, shared_folder()?.gid())));
    if let Some((user, group)) = ids.filter(|ids| *ids != ours) {
        let _ = lchown(slot, Some(user), Some(group)).or_else(|_| lchown(slot, None, Some(group)));
    }
    Ok(())
}

fn strip_overlay_marks(file: &Path) -> io::Result<()> {
    let mut names = vec![0; sys::llistxattr(file, &mut [0_u8; 0])?];
    if names.is_empty() {
        return Ok(());
    }
    let length = sys::llistxattr(file, &mut names)?;
    names.truncate(length);
    let mut marks =
        names.split(|byte| *byte == 0).filter(|name| name.starts_with(b"user.overlay."));
    with_access(file, 0o200, || Ok(marks.try_for_each(|name| sys::lremovexattr(file, name))?))
}

/// Runs `work` on a file of ours, lending ourselves the permission bits that it needs.
fn with_access<T>(file: &Path, bits: u32, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let meta = file.symlink_metadata()?;
    if meta.mode() & bits == bits {
        return work();
    }
    fs::set_permissions(file, fs::Permissions::from_mode(meta.mode() | bits))?;
    let outcome = work();
    fs::set_permissions(file, meta.permissions()).and(outcome)
}

/// Copies a file, symlink or FIFO with its mode and modification time.
pub fn copy_node(from: &Path, to: &Path) -> io::Result<()> {
    let meta = from.symlink_metadata()?;
    if meta.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else {
        if meta.is_file() {
            io::copy(
                &mut with_access(from, 0o400, || File::open(from))?,
                &mut File::create_new(to)?,
            )?;
        } else {
            sys::mknodat(CWD, to, FileType::from_raw_mode(meta.mode()), sys::Mode::empty(), 0)?;
        }
        fs::set_permissions(to, meta.permissions())?;
    }
    let time = Timespec { tv_sec: meta.mtime(), tv_nsec: meta.mtime_nsec() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(sys::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn sync_file_system(path: &Path) -> Result<()> {
    let open = path.ancestors().find_map(|path| File::open(path).ok());
    open.iter().try_for_each(sys::syncfs).at("sync", path)
}

// Each of these reaches a real path through `Spot`, so that no symlink can redirect it.

pub fn move_out(target: &Path, slot: &Path) -> io::Result<()> {
    let spot = Spot::open(target)?;
    Ok(sys::renameat(&spot.dir, spot.name, CWD, slot)?)
}

/// Never replaces anything.
pub fn move_in(slot: &Path, target: &Path) -> io::Result<()> {
    let spot = Spot::open(target)?;
    Ok(match sys::renameat_with(CWD, slot, &spot.dir, spot.name, RenameFlags::NOREPLACE) {
        // NFS and its like know no flags.
        Err(Errno::INVAL) if spot.stat().is_err() => sys::renameat(CWD, slot, &spot.dir, spot.name),
        moved => moved,
    }?)
}

pub fn make_dir(target: &Path) -> io::Result<()> {
    let spot = Spot::open(target)?;
    Ok(sys::mkdirat(&spot.dir, spot.name, sys::Mode::RWXU)?)
}

pub fn remove_dir(target: &Path) -> io::Result<()> {
    let spot = Spot::open(target)?;
    Ok(sys::unlinkat(&spot.dir, spot.name, AtFlags::REMOVEDIR)?)
}

pub fn set_mode(dir: &Path, change: impl FnOnce(u32) -> u32) -> io::Result<()> {
    let spot = Spot::open(dir)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = sys::openat(&spot.dir, spot.name, flags, sys::Mode::empty())?;
    let mode = Mode::of(sys::fstat(&handle)?.st_mode).bits();
    match change(mode) {
        same if same == mode => Ok(()),
        new => Ok(sys::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), new.into())?),
    }
}

/// Folders of ours whose modes shut us out, opened for a look and shut again when this is dropped.
#[derive(Debug, Default)]
pub struct Opened(Vec<(PathBuf, u32)>);

impl Opened {
    /// If this does not work, the look that follows says so.
    pub fn open(&mut self, dir: &Path) {
        if sys::access(dir, sys::Access::READ_OK | sys::Access::EXEC_OK) == Err(Errno::ACCESS) {
            let _ = set_mode(dir, |mode| {
                self.0.push((dir.to_owned(), mode));
                mode | 0o500
            });
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|(dir, mode)| drop(set_mode(dir, |_| *mode)));
    }
}
