//! Listing the paths that a command writes in a layer that it shares. `layer/claims.rs` reads the list.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use libc::c_long;
use rustix::fs::{Mode, OFlags};
use skillrein_core::base::{files::parent, nofollow::proc_path};

/// Where a system call has the path that it changes.
#[derive(Clone, Copy)]
pub struct WriteCall {
    pub number: c_long,
    /// The argument with a folder's descriptor, or with the file's own.
    pub descriptor: Option<usize>,
    pub path: Option<usize>,
    /// The argument with its `open` flags, if those say whether it writes.
    pub flags: Option<usize>,
    pub follows_link: bool,
    pub makes_folder: bool,
}

const fn call(
    number: c_long,
    descriptor: Option<usize>,
    path: usize,
    follows_link: bool,
) -> WriteCall {
    WriteCall {
        number,
        descriptor,
        path: Some(path),
        flags: None,
        follows_link,
        makes_folder: false,
    }
}

const FCHMODAT2: c_long = 452;
#[cfg(target_arch = "x86_64")]
const TRUNCATE: c_long = libc::SYS_truncate;
#[cfg(target_arch = "aarch64")]
const TRUNCATE: c_long = 45;

/// Renames are handed over in every sandbox.
pub const WRITE_CALLS: &[WriteCall] = &[
    WriteCall { flags: Some(2), ..call(libc::SYS_openat, Some(0), 1, true) },
    call(libc::SYS_unlinkat, Some(0), 1, false),
    WriteCall { makes_folder: true, ..call(libc::SYS_mkdirat, Some(0), 1, false) },
    call(libc::SYS_mknodat, Some(0), 1, false),
    call(libc::SYS_symlinkat, Some(1), 2, false),
    call(libc::SYS_linkat, Some(2), 3, false),
    call(libc::SYS_fchmodat, Some(0), 1, true),
    call(FCHMODAT2, Some(0), 1, true),
    call(libc::SYS_utimensat, Some(0), 1, true),
    call(TRUNCATE, None, 0, true),
    WriteCall { path: None, ..call(libc::SYS_fchmod, Some(0), 0, true) },
    // Its flags are in memory, where a filter cannot see them.
    call(libc::SYS_openat2, Some(0), 1, true),
    #[cfg(target_arch = "x86_64")]
    WriteCall { flags: Some(1), ..call(libc::SYS_open, None, 0, true) },
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_creat, None, 0, true),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_unlink, None, 0, false),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_rmdir, None, 0, false),
    #[cfg(target_arch = "x86_64")]
    WriteCall { makes_folder: true, ..call(libc::SYS_mkdir, None, 0, false) },
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mknod, None, 0, false),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_symlink, None, 1, false),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_link, None, 1, false),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_chmod, None, 0, true),
];

/// Setting an access control list changes a file's mode too.
pub const ACL_CALLS: &[WriteCall] = &[
    call(libc::SYS_setxattr, None, 0, true),
    call(libc::SYS_lsetxattr, None, 0, true),
    WriteCall { path: None, ..call(libc::SYS_fsetxattr, Some(0), 0, true) },
];

pub const WRITE_FLAGS: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

pub struct ClaimList {
    /// Open for appending.
    file: File,
    workspace: PathBuf,
    listed: HashSet<Vec<u8>>,
}

impl ClaimList {
    pub fn new(file: File, workspace: &Path) -> Self {
        Self { file, workspace: workspace.to_owned(), listed: HashSet::new() }
    }

    pub fn add(&mut self, kind: u8, path: &Path, follows_link: bool) -> Option<()> {
        let path = locate(path, follows_link)?;
        let inside = path.strip_prefix(&self.workspace).ok()?;
        let entry = [&[kind], inside.as_os_str().as_bytes(), b"\0"].concat();
        if !self.listed.contains(&entry) {
            self.file.write_all(&entry).ok()?;
            self.listed.insert(entry);
        }
        Some(())
    }
}

/// What a call that names `path` would change.
pub fn locate(path: &Path, follows_link: bool) -> Option<PathBuf> {
    const MAX_LINKS: usize = 8;
    let (mut path, mut whole) = (path.to_owned(), None);
    for _ in 0..if follows_link { MAX_LINKS } else { 0 } {
        whole = resolve(&path);
        // Writing through a dangling link makes its target.
        match whole.is_none().then(|| path.read_link()) {
            Some(Ok(target)) => path = parent(&path).join(target),
            _ => break,
        }
    }
    whole.or_else(|| Some(resolve(parent(&path))?.join(path.file_name()?)))
}

fn resolve(path: &Path) -> Option<PathBuf> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    fs::read_link(proc_path(&file)).ok()
}
