//! The file operations that commits are made of.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self as sys, AtFlags, CWD, FileType, OFlags, RenameFlags, Stat, Timespec, Timestamps},
    io::Errno,
    process::{getegid, geteuid},
};
use skillrein_core::base::{
    Context, Result, files,
    nofollow::{PathAt, open_to_read, proc_path},
    sparse,
    stamp::Stamp,
};

use super::{Source, Writers, writers::Exclusion};

const OVERLAY_MARKS: &[u8] = b"user.overlay.";

/// Puts a new file in its slot, as it should be at `target`. One that `must_be_copied` is not moved.
pub fn stage(source: &Source, must_be_copied: bool, slot: &Path, target: &Path) -> io::Result<()> {
    // Recovery takes a slot that does not hold the new file for one that holds the old.
    let copy_whole = |from: &Path| {
        let partial = slot.with_extension("partial");
        let copied = copy_node(from, &partial).and_then(|()| fs::rename(&partial, slot));
        copied.inspect_err(|_| drop(fs::remove_file(&partial)))
    };
    match source {
        Source::None => return Ok(()),
        Source::Copy(kept) => copy_whole(kept)?,
        Source::Take(staged) if must_be_copied => copy_whole(staged)?,
        Source::Take(staged) => match fs::rename(staged, slot) {
            Err(e) if e.kind() == io::ErrorKind::CrossesDevices => copy_whole(staged)?,
            moved => moved.and_then(|()| strip_overlay_marks(slot))?,
        },
    }
    // The sandbox knows only our own ids. Where we may not set others, ours stay.
    let old = match source {
        Source::Copy(kept) => kept.symlink_metadata(),
        _ => target.symlink_metadata(),
    };
    let shared_folder =
        || files::parent(target).metadata().ok().filter(|meta| meta.mode() & 0o2000 != 0);
    let ours = (geteuid().as_raw(), getegid().as_raw());
    let ids = old
        .map(|meta| (meta.uid(), meta.gid()))
        .ok()
        .or_else(|| Some((ours.0, shared_folder()?.gid())));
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
    let mut marks = names.split(|byte| *byte == 0).filter(|name| name.starts_with(OVERLAY_MARKS));
    with_access(file, 0o200, || Ok(marks.try_for_each(|name| sys::lremovexattr(file, name))?))
}

/// Runs `work` on a file of ours, lending ourselves the permission bits that it needs.
pub fn with_access<T>(
    file: &Path,
    bits: u32,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let meta = file.symlink_metadata()?;
    if meta.mode() & bits == bits {
        return work();
    }
    fs::set_permissions(file, fs::Permissions::from_mode(meta.mode() | bits))?;
    let outcome = work();
    fs::set_permissions(file, meta.permissions()).and(outcome)
}

/// Opens a file of ours even if its mode shuts us out, following no link.
pub fn open_own_file(file: &Path) -> io::Result<File> {
    if let Ok(opened) = open_to_read(file) {
        return Ok(opened);
    }
    let handle = PathAt::open(file)?.open_with(OFlags::PATH)?;
    let (name, stat) = (proc_path(&handle), sys::fstat(&handle)?);
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(io::ErrorKind::NotFound.into());
    }
    sys::chmod(&name, (stat.st_mode | 0o400).into())?;
    let opened = File::open(&name);
    sys::chmod(&name, stat.st_mode.into())?;
    opened
}

/// Copies what extended attributes it can, but for the overlay's own.
pub fn copy_attributes(from: &File, to: &File) {
    let mut names = [0; 4096];
    let length = sys::flistxattr(from, &mut names).unwrap_or(0);
    for name in names.get(..length).unwrap_or_default().split(|byte| *byte == 0) {
        if !name.is_empty() && !name.starts_with(OVERLAY_MARKS) {
            let mut value = vec![0; 64 << 10];
            let length = sys::fgetxattr(from, name, &mut value).unwrap_or(0);
            let _ = sys::fsetxattr(
                to,
                name,
                value.get(..length).unwrap_or_default(),
                sys::XattrFlags::empty(),
            );
        }
    }
}

/// Copies a file, symlink or FIFO with its mode, modification time and holes.
pub fn copy_node(from: &Path, to: &Path) -> io::Result<()> {
    let stat = sys::lstat(from)?;
    let kind = FileType::from_raw_mode(stat.st_mode);
    match kind {
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        FileType::RegularFile => {
            sparse::copy(&open_own_file(from)?, &File::create_new(to)?, Stamp::of(&stat).size)?
        }
        _ => sys::mknodat(CWD, to, kind, sys::Mode::empty(), 0)?,
    }
    if !kind.is_symlink() {
        fs::set_permissions(to, fs::Permissions::from_mode(stat.st_mode))?;
    }
    Ok(sys::utimensat(CWD, to, &times_of(&stat), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// For giving a copy the modification time of its original.
pub fn times_of(stat: &Stat) -> Timestamps {
    let time =
        Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec.try_into().unwrap_or(0) };
    Timestamps { last_access: time, last_modification: time }
}

pub fn sync_file_system(path: &Path) -> Result<()> {
    let open = path.ancestors().find_map(|path| File::open(path).ok());
    open.iter().try_for_each(sys::syncfs).at("sync", path)
}

// Each of these reaches a real path through `PathAt`, so that no symlink can redirect it.

pub enum Displaced {
    /// `is_leased`: the kernel vouched that nobody had it open for writing.
    Done { is_leased: bool, owner: u32 },
    /// With the reason.
    InUse(String),
    /// `was_exposed`: its replacement was at the path for a moment.
    Changed { was_exposed: bool },
}

/// Moves the file at `target` into `slot`, if it is still the `expected` one and nobody is writing
/// to it. The file `with` takes its place in the same instant, so no reader finds the path empty.
pub fn displace(
    target: &Path,
    expected: Option<Stamp>,
    with: Option<&Path>,
    slot: &Path,
    writers: &Writers,
) -> io::Result<Displaced> {
    let at = PathAt::open(target)?;
    let is_expected =
        |stat: &Stat| expected.is_some_and(|stamp| stamp.has_same_bytes(&Stamp::of(stat)));
    let Some(stat) = files::optional(at.stat())?.filter(is_expected) else {
        return Ok(Displaced::Changed { was_exposed: false });
    };
    let exclusion = match writers.exclude(&at, &stat) {
        Ok(exclusion) => exclusion,
        Err(why) => return Ok(Displaced::InUse(why)),
    };
    // Someone may have saved it since the look above, or be waiting to open it.
    let is_intact =
        |moved: &Path| io::Result::Ok(is_expected(&sys::lstat(moved)?) && !exclusion.is_broken());
    let exchange = |with| sys::renameat_with(CWD, with, &at.dir, at.name, RenameFlags::EXCHANGE);
    match with.map(|with| (with, exchange(with))) {
        Some((with, Ok(()))) if is_intact(with)? => fs::rename(with, slot)?,
        Some((with, Ok(()))) => {
            exchange(with).or_else(|_| sys::rename(with, slot))?;
            return Ok(Displaced::Changed { was_exposed: true });
        }
        // NFS and its like know no flags. A second name keeps the old file, and the path filled.
        Some((with, Err(Errno::INVAL | Errno::NOSYS))) => {
            let is_linked = sys::linkat(&at.dir, at.name, CWD, slot, AtFlags::empty()).is_ok();
            if !is_linked {
                at.move_to(slot)?;
            }
            if !is_intact(slot)? {
                let _ = if is_linked { fs::remove_file(slot) } else { move_in(slot, target) };
                return Ok(Displaced::Changed { was_exposed: false });
            }
            sys::renameat(CWD, with, &at.dir, at.name)?;
        }
        Some((_, Err(Errno::NOENT))) => return Ok(Displaced::Changed { was_exposed: false }),
        Some((_, Err(e))) => return Err(e.into()),
        None => {
            at.move_to(slot)?;
            if !is_intact(slot)? {
                // If its name has been taken already, the rollback says where it is.
                let _ = move_in(slot, target);
                return Ok(Displaced::Changed { was_exposed: false });
            }
        }
    }
    Ok(Displaced::Done { is_leased: matches!(exclusion, Exclusion::Leased(_)), owner: stat.st_uid })
}

/// Never replaces anything.
pub fn move_in(slot: &Path, target: &Path) -> io::Result<()> {
    let at = PathAt::open(target)?;
    Ok(match sys::renameat_with(CWD, slot, &at.dir, at.name, RenameFlags::NOREPLACE) {
        // NFS and its like know no flags.
        Err(Errno::INVAL) if at.stat().is_err() => sys::renameat(CWD, slot, &at.dir, at.name),
        moved => moved,
    }?)
}

pub fn make_dir(target: &Path) -> io::Result<()> {
    let at = PathAt::open(target)?;
    Ok(sys::mkdirat(&at.dir, at.name, sys::Mode::RWXU)?)
}

pub fn remove_dir(target: &Path) -> io::Result<()> {
    PathAt::open(target)?.remove(AtFlags::REMOVEDIR)
}

pub fn set_mode(dir: &Path, change: impl FnOnce(u32) -> u32) -> io::Result<()> {
    PathAt::open(dir)?.set_folder_mode(change)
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
