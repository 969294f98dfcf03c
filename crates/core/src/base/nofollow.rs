//! Reaching a path without following symlinks, so that whoever can write to one of its folders
//! cannot redirect us.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self as sys, AtFlags, CWD, Mode, OFlags, ResolveFlags, Stat},
    io::Errno,
};

use super::files;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Fails with `ELOOP` if any part of `path` is a symlink. The exception is `PATH | NOFOLLOW`,
/// which opens a final link itself.
pub fn open(dir: impl AsFd, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    sys::openat2(dir, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)
}

/// As `open`, and fails with `EXDEV` if `path` leads out of `dir`.
pub fn open_beneath(dir: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    sys::openat2(dir, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Guards only the last part of `name`. For an entry of `dir`, or a path whose folders are trusted.
pub fn open_last(dir: impl AsFd, name: impl AsRef<Path>, flags: OFlags) -> Result<OwnedFd, Errno> {
    sys::openat(dir, name.as_ref(), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// As `open_last`, for reading, and without waiting on a FIFO.
pub fn open_file(dir: impl AsFd, name: impl AsRef<Path>) -> io::Result<File> {
    Ok(open_last(dir, name, OFlags::RDONLY | OFlags::NONBLOCK)?.into())
}

/// Opens a file or folder for reading, with no symlink in any part of `path`.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    PathAt::open(path)?.open_file()
}

pub fn read_link(dir: impl AsFd, name: impl AsRef<Path>) -> Result<PathBuf, Errno> {
    let target = sys::readlinkat(dir, name.as_ref(), Vec::new())?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}

/// A path that leads to what `fd` has open, for calls that take no descriptor.
pub fn proc_path(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// A path as the `*at` calls take it: an open folder and a name in it.
#[derive(Debug)]
pub struct PathAt<'a> {
    pub dir: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> PathAt<'a> {
    /// Fails with "not a directory" where a symlink stands in for one of the path's folders.
    pub fn open(path: &'a Path) -> io::Result<Self> {
        let dir = open(CWD, files::parent(path), FOLDER, Mode::empty()).map_err(not_a_folder)?;
        Ok(Self { dir, name: path.file_name().ok_or(io::ErrorKind::InvalidInput)? })
    }

    /// As `open`, for a path within `root`. The empty path is `root` itself.
    pub fn beneath(root: impl AsFd, path: &'a Path) -> io::Result<Self> {
        let dir = open_beneath(root, files::parent(path), FOLDER).map_err(not_a_folder)?;
        Ok(Self { dir, name: path.file_name().unwrap_or(".".as_ref()) })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(sys::statat(&self.dir, self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn open_with(&self, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(open_last(&self.dir, self.name, flags)?)
    }

    pub fn open_file(&self) -> io::Result<File> {
        open_file(&self.dir, self.name)
    }

    /// `flags` say whether it is a folder.
    pub fn remove(&self, flags: AtFlags) -> io::Result<()> {
        Ok(sys::unlinkat(&self.dir, self.name, flags)?)
    }

    pub fn move_to(&self, destination: &Path) -> io::Result<()> {
        Ok(sys::renameat(&self.dir, self.name, CWD, destination)?)
    }

    /// Changes a folder's mode, even if that mode shuts us out.
    pub fn set_folder_mode(&self, change: impl FnOnce(u32) -> u32) -> io::Result<()> {
        let folder = self.open_with(FOLDER)?;
        let old = sys::fstat(&folder)?.st_mode & 0o7777;
        let new = change(old);
        if new != old {
            sys::chmod(proc_path(&folder), new.into())?;
        }
        Ok(())
    }
}

fn not_a_folder(errno: Errno) -> Errno {
    if errno == Errno::LOOP { Errno::NOTDIR } else { errno }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn no_link_is_followed_in_any_part_of_a_path() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        fs::create_dir(root.join("real")).unwrap();
        fs::write(root.join("real/file"), "").unwrap();
        symlink("real", root.join("folder-link")).unwrap();
        symlink("file", root.join("real/link")).unwrap();
        let read = |path: &str| {
            open_to_read(&root.join(path)).map(drop).map_err(|e| Errno::from_io_error(&e).unwrap())
        };
        assert_eq!(read("real/file"), Ok(()));
        assert_eq!(read("real/link"), Err(Errno::LOOP));
        assert_eq!(read("folder-link/file"), Err(Errno::NOTDIR));

        let real = File::open(root.join("real")).unwrap();
        let outside = open_beneath(&real, Path::new("../real/file"), OFlags::RDONLY);
        assert_eq!(outside.err(), Some(Errno::XDEV));
    }
}
