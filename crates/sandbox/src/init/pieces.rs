//! Renaming between the pieces of a folder that has a mount inside. On the host they are one file
//! system, and `git mv`, Python and Node do not fall back to copying, so we copy for them.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::Path,
};

use rustix::fs::{Access, AtFlags, CWD, RenameFlags, StatxFlags, access, renameat_with, statx};
use skillrein_core::base::files::{self, parent};

use super::{claims::locate, unlink::Unlinker};
use crate::{copy_node, sys};

/// Whether the rename was made. `None` if no piece is in its way.
pub fn rename(unlinker: &Unlinker, from: &Path, to: &Path, flags: RenameFlags) -> Option<bool> {
    unlinker.pieces.first()?;
    let (from, to) = (locate(from, false)?, locate(to, false)?);
    let is_piece = |path: &Path| {
        unlinker.pieces.iter().any(|piece| **piece == *path)
            && mount_of(path).is_some_and(|own| mount_of(parent(path)) != Some(own))
    };
    // The mount that a folder would be on, were the pieces none.
    let on_host = |folder: &Path| {
        let is_top = |up: &&Path| mount_of(up) != mount_of(parent(up)) && !is_piece(up);
        folder.ancestors().find(is_top).map(Path::to_owned)
    };
    let is_split =
        mount_of(parent(&from)) != mount_of(parent(&to)) || is_piece(&from) || is_piece(&to);
    let is_mount = mount_of(&from) != mount_of(parent(&from)) && !is_piece(&from);
    let is_possible = !flags.contains(RenameFlags::EXCHANGE)
        && !to.starts_with(&from)
        && access(parent(&from), Access::WRITE_OK).is_ok();
    if !is_split || is_mount || !is_possible || on_host(parent(&from)) != on_host(parent(&to)) {
        return None;
    }
    let carry_out = || {
        let folder = tempfile::Builder::new().prefix(".rename-").tempdir_in(parent(&to))?;
        let copy = folder.path().join("copy");
        copy_tree(&from, &copy, mount_of(&from))?;
        if from.symlink_metadata()?.is_dir() && flags.is_empty() {
            unlinker.unlink(&to, true);
        }
        renameat_with(CWD, &copy, CWD, &to, flags)?;
        if !from.symlink_metadata()?.is_dir() {
            return fs::remove_file(&from);
        }
        // A piece is emptied by this, and then stays.
        let removed =
            files::remove_tree(&from).is_ok() || unlinker.unlink(&from, true) == Some(true);
        removed.then_some(()).ok_or(io::Error::from(io::ErrorKind::ResourceBusy))
    };
    Some(carry_out().is_ok())
}

fn mount_of(path: &Path) -> Option<u64> {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID).ok().map(|it| it.stx_mnt_id)
}

/// Fails for what is not on this `mount`, and for a file whose later writes the copy would miss.
fn copy_tree(from: &Path, to: &Path, mount: Option<u64>) -> io::Result<()> {
    let meta = from.symlink_metadata()?;
    let is_written = || {
        let lease = File::open(from).and_then(|file| sys::take_read_lease(file.as_fd()));
        lease.is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock)
    };
    if mount_of(from) != mount || meta.is_file() && is_written() {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    if !meta.is_dir() {
        return copy_node(from, to);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy_tree(&from.join(&name), &to.join(name), mount)?;
    }
    fs::set_permissions(to, meta.permissions())
}
