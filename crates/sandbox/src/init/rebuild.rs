//! Renaming folders in an overlay.
//!
//! Without root, overlayfs refuses to rename a folder that exists in the lower layer, and
//! `git mv`, Python and Node do not fall back to copying. A folder made in the upper layer can be
//! renamed, so we move the contents into a new one, which takes the old one's name.

use std::{
    fs::{self, File, FileTimes},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, RenameFlags, StatxFlags, renameat_with, statx},
    io::Errno,
};
use skillrein_core::base::files::parent;

/// Returns whether the rename was made. If not, the kernel gives the caller its own answer.
pub fn rename_folder(from: &Path, to: &Path, flags: RenameFlags) -> bool {
    // Components drop a final slash, which would make us follow a symlink.
    let (source, target) = (from.components().as_path(), to.components().as_path());
    let exchanged = flags.contains(RenameFlags::EXCHANGE).then_some(target);
    let is_folder = |path: &&Path| path.symlink_metadata().is_ok_and(|meta| meta.is_dir());
    let folders = Vec::from_iter([source].into_iter().chain(exchanged).filter(is_folder));
    let mount = |path| {
        statx(CWD, parent(path), AtFlags::empty(), StatxFlags::MNT_ID).map(|stat| stat.stx_mnt_id)
    };
    if folders.is_empty() || mount(source) != mount(target) {
        return false;
    }
    let rename = || renameat_with(CWD, from, CWD, to, flags);
    match rename() {
        Err(Errno::XDEV) => folders.into_iter().try_for_each(rebuild).is_ok() && rename().is_ok(),
        done => done.is_ok(),
    }
}

/// On failure the folder has its old contents again.
fn rebuild(folder: &Path) -> io::Result<()> {
    let meta = folder.symlink_metadata()?;
    let mut builder = tempfile::Builder::new();
    // Not dropped as a whole tree: it may hold files that could not be moved back.
    let name = builder.prefix(".rename-").tempdir_in(parent(folder))?.keep();
    let new = folder.with_file_name(name.file_name().unwrap_or_default());
    let fill = || {
        if meta.mode() & 0o700 != 0o700 {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
        move_children(folder, &new)?;
        File::open(&new)?.set_times(FileTimes::new().set_modified(meta.modified()?))?;
        fs::rename(&new, folder)
    };
    let filled = fill().inspect_err(|_| {
        let _ = move_children(&new, folder).and_then(|()| fs::remove_dir(&new));
    });
    fs::set_permissions(folder, meta.permissions()).and(filled)
}

fn move_children(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let (old, new, meta) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
        // Moving a folder rewrites its `..`, which takes permission to write to it.
        let locked = meta.is_dir() && meta.mode() & 0o200 == 0;
        if locked {
            fs::set_permissions(&old, fs::Permissions::from_mode(0o700))?;
        }
        let moved = match fs::rename(&old, &new) {
            Err(e) if e.kind() == io::ErrorKind::CrossesDevices && meta.is_dir() => {
                rebuild(&old).and_then(|()| fs::rename(&old, &new))
            }
            moved => moved,
        };
        if locked {
            fs::set_permissions(if moved.is_ok() { &new } else { &old }, meta.permissions())?;
        }
        moved?;
    }
    Ok(())
}
