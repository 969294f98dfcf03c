//! A staged folder, and the layer that holds a command's writes to it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{self as sys, FileType, Mode, XattrFlags};

use crate::{
    audit::disk::{self, Spot},
    base::files,
    model::{Node, PathGlob},
};

/// Set to `y` on a folder that replaces the one beneath it.
pub(super) const OPAQUE: &str = "user.overlay.opaque";

/// A folder of the host whose writes are held back.
#[derive(Clone, Debug)]
pub struct Area {
    pub target: PathBuf,
    pub(super) upper: PathBuf,
    /// What the command was shown, unless that was `target` itself.
    pub(super) lower: Option<PathBuf>,
    pub role: Role,
}

impl Area {
    /// The linked skills that were written to, each as an area of its own.
    pub(super) fn linked(&self) -> impl Iterator<Item = Self> {
        let links = if let Role::Skills(links) = &self.role { links.as_slice() } else { &[] };
        links.iter().filter_map(|(name, target)| {
            let (upper, lower) =
                (self.upper.join(name), self.lower.as_ref().map(|it| it.join(name)));
            disk::stat(&upper).ok()?.filter(|stat| disk::kind(stat).is_dir())?;
            Some(Self { target: target.clone(), upper, lower, role: Role::Skills(Vec::new()) })
        })
    }

    /// Whether the command may have made a symlink here.
    pub fn has_links(&self) -> bool {
        let mut folders = vec![self.upper.clone()];
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(folder) else { return true };
            for entry in entries {
                match entry.and_then(|it| Ok((it.file_type()?, it))) {
                    Ok((kind, entry)) if kind.is_dir() => folders.push(entry.path()),
                    Ok((kind, _)) if !kind.is_symlink() => {}
                    _ => return true,
                }
            }
        }
        false
    }

    /// Whether the command surely changed nothing here.
    pub fn is_untouched(&self) -> bool {
        let mode = |dir: &Path| dir.metadata().map(|meta| meta.permissions()).ok();
        fs::read_dir(&self.upper).is_ok_and(|mut entries| entries.next().is_none())
            && mode(&self.upper) == mode(self.lower.as_ref().unwrap_or(&self.target))
    }

    /// The writes so far, copied to where the processes that still run cannot change them.
    pub fn snapshot(&self, folder: &Path) -> io::Result<Self> {
        copy_layer(&self.upper, folder).map(|()| Self { upper: folder.to_owned(), ..self.clone() })
    }
}

#[derive(Clone, Debug)]
pub enum Role {
    Files,
    /// Loaded skills. Litter written there is dropped. Each pair is a folder here that stands for
    /// a link, and where that leads.
    Skills(Vec<(PathBuf, PathBuf)>),
    /// /tmp, where only these paths are real and the rest stays private.
    Temporary(Vec<PathGlob>),
}

/// Follows no link, since the layer's owner may be swapping them in as we go.
fn copy_layer(from: &Path, to: &Path) -> io::Result<()> {
    let spot = Spot::open(from)?;
    let stat = spot.stat()?;
    match disk::kind(&stat) {
        FileType::Directory => {
            let dir = disk::open_file(&spot.dir, spot.name)?;
            fs::create_dir(to)?;
            let mut mark = [0];
            if sys::fgetxattr(&dir, OPAQUE, &mut mark).is_ok() {
                sys::setxattr(to, OPAQUE, &mark, XattrFlags::empty())?;
            }
            for entry in sys::Dir::read_from(&dir)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name != "." && name != ".." {
                    files::optional(copy_layer(&from.join(name), &to.join(name)))?;
                }
            }
        }
        FileType::RegularFile => {
            let source = disk::open_file(&spot.dir, spot.name)?;
            let (meta, mut copy) = (source.metadata()?, File::create_new(to)?);
            io::copy(&mut source.take(meta.len()), &mut copy)?;
            copy.set_modified(meta.modified()?)?;
        }
        FileType::Symlink => {
            let Node::Symlink { target } = disk::node(&spot.dir, spot.name, &stat)? else {
                return Ok(());
            };
            return symlink(target, to);
        }
        FileType::Socket => return Ok(()),
        kind => sys::mknodat(sys::CWD, to, kind, Mode::empty(), 0)?,
    }
    fs::set_permissions(to, fs::Permissions::from_mode(stat.st_mode & 0o7777))
}
