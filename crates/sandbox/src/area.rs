//! A staged folder, and the layer that holds a command's writes to it.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{self as sys, FileType, Stat};
use skillrein_core::{
    audit::{Workspace, disk},
    base::{
        Context, Result, files,
        nofollow::open_to_read,
        stamp::Stamp,
        walk::{Folder, Walk},
    },
    model::PathGlob,
};

use super::{SetAside, database::has_journal, moves::set_mode, settled::Settled};

/// Set to `y` on a folder that replaces the one beneath it.
const OPAQUE: &str = "user.overlay.opaque";
/// Beside a layer, the extension of a link that says which folder it is for.
const TARGET: &str = "target";
pub(super) const MAX_DEPTH: usize = 200;
/// A larger file is set aside without being read.
const MAX_COMPARED: u64 = 32 << 20;

/// A folder of the host whose writes are held back.
#[derive(Clone, Debug)]
pub struct Area {
    pub target: PathBuf,
    pub(super) upper: PathBuf,
    /// What the command was shown, unless that was `target` itself.
    pub(super) lower: Option<PathBuf>,
    pub role: Role,
    pub(super) settled: Arc<Settled>,
    /// Entries that start out deleted, which is not the command's doing.
    pub(super) erased: Vec<PathBuf>,
    /// The entries of `target` that have layers of their own, which show the real files.
    pub(super) pieces: Vec<PathBuf>,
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

impl Area {
    pub(super) fn new(target: &Path, upper: PathBuf, lower: Option<PathBuf>, role: Role) -> Self {
        Self {
            target: target.to_owned(),
            upper,
            lower,
            role,
            settled: Arc::default(),
            erased: Vec::new(),
            pieces: Vec::new(),
        }
    }

    /// The linked skills that were written to, each as an area of its own.
    pub(super) fn linked(&self) -> impl Iterator<Item = Self> {
        let links = if let Role::Skills(links) = &self.role { links.as_slice() } else { &[] };
        links.iter().filter_map(|(name, target)| {
            let (upper, lower) =
                (self.upper.join(name), self.lower.as_ref().map(|lower| lower.join(name)));
            disk::stat(&upper).ok()?.filter(|stat| disk::kind(stat).is_dir())?;
            Some(Self::new(target, upper, lower, Role::Skills(Vec::new())))
        })
    }

    /// Where the layer has the command's version of the absolute `path`, if that lies here.
    pub fn staged_path(&self, path: &Path) -> Option<PathBuf> {
        Some(self.upper.join(path.strip_prefix(&self.target).ok()?))
    }

    /// Whether the layer has a file, a deletion or a new folder in place of one above the absolute `path`.
    pub fn has_replaced_folder_of(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .filter_map(|up| self.staged_path(up))
            .any(|up| up.symlink_metadata().is_ok_and(|meta| !meta.is_dir() || is_opaque(&up)))
    }

    /// The copy in which the command was shown the real path `target`, if it was one.
    pub(super) fn lower_for(&self, target: &Path) -> Option<&PathBuf> {
        self.lower.as_ref().filter(|_| !self.pieces.iter().any(|piece| target.starts_with(piece)))
    }

    /// Whether `other` was one of its pieces, and the command removed that. Its deletion is then read here.
    pub(super) fn has_removed(&self, other: &Self) -> bool {
        self.pieces.contains(&other.target) && self.has_replaced_folder_of(&other.target.join("_"))
    }

    /// Whether the command may have made a symlink here.
    pub fn has_links(&self) -> bool {
        Walk::new(&self.upper).any(|entry| entry.ok().is_none_or(|entry| entry.kind.is_symlink()))
    }

    /// When anything in the layer last changed, in nanoseconds since 1970.
    pub fn last_change(&self) -> Option<i128> {
        let inside = Walk::new(&self.upper).flatten().filter_map(|entry| entry.stat().ok());
        inside.map(|stat| Stamp::of(&stat)).chain(Stamp::at(&self.upper)).map(|it| it.ctime).max()
    }

    /// Whether the command surely changed nothing here.
    pub fn is_untouched(&self) -> bool {
        let mode = |dir: &Path| dir.metadata().map(|meta| meta.permissions()).ok();
        fs::read_dir(&self.upper).is_ok_and(|mut entries| entries.next().is_none())
            && mode(&self.upper) == mode(self.lower.as_ref().unwrap_or(&self.target))
    }

    /// Moves the files that the command wrote out of the layer.
    pub fn set_aside(&self, aside: &mut SetAside<'_>) -> Result<()> {
        self.set_aside_at(Path::new(""), aside)
    }

    fn set_aside_at(&self, path: &Path, aside: &mut SetAside<'_>) -> Result<()> {
        let (upper, target) = (join(&self.upper, path), join(&self.target, path));
        let Some(stat) = disk::stat(&upper).at("read", &upper)? else { return Ok(()) };
        let (stamp, real) = (Stamp::of(&stat), disk::stat(&target).ok().flatten());
        // A file is copied into the layer, with its time, as soon as it is opened for writing.
        let is_copy = stamp.size <= MAX_COMPARED
            && real.is_some_and(|real| {
                (Stamp::of(&real).mtime, real.st_size) == (stamp.mtime, stat.st_size)
            })
            && disk::observe(&upper).is_ok_and(|seen| {
                disk::holds(&target, seen.map(|seen| seen.node).as_ref()).unwrap_or(false)
            });
        match disk::kind(&stat) {
            FileType::Directory if path.iter().count() < MAX_DEPTH => {
                let names = set_mode(&upper, |mode| mode | 0o700).and_then(|()| names_in(&upper));
                let names = names.at("list", &upper)?;
                names.iter().try_for_each(|name| self.set_aside_at(&path.join(name), aside))
            }
            FileType::CharacterDevice | FileType::Socket => Ok(()),
            _ if has_journal(&upper) => aside.take(&upper, &target),
            _ if is_copy || self.settled.is_unchanged(path, stamp) => Ok(()),
            _ => aside.take(&upper, &target),
        }
    }

    /// Lets `abandoned` find it.
    pub(super) fn mark(&self, workspace: &Path) -> io::Result<()> {
        let target = self.target.strip_prefix(workspace).unwrap_or(&self.target);
        symlink(Path::new(".").join(target), self.upper.with_extension(TARGET))
    }

    /// For one that takes over files of the `other`.
    pub(super) fn inherit_mark(&self, other: &Self) -> io::Result<()> {
        let target = files::optional(other.upper.with_extension(TARGET).read_link())?;
        target.map_or(Ok(()), |target| symlink(target, self.upper.with_extension(TARGET)))
    }

    /// The layers that were left in a session's `scratch` folder, or in one command's.
    pub fn abandoned(scratch: &Path, workspace: &Workspace) -> Vec<Self> {
        let is_for_command = |dir: &PathBuf| {
            dir.file_name().is_some_and(|name| name.as_bytes().starts_with(b"command-"))
        };
        let commands = files::children(scratch).into_iter().filter(is_for_command);
        let entries = commands.chain([scratch.to_owned()]).flat_map(|dir| files::children(&dir));
        let area = |link: PathBuf| {
            let target = workspace.absolute(&link.read_link().ok()?);
            Some(Self::new(&target, link.with_extension(""), None, Role::Files))
        };
        entries
            .filter(|entry| entry.extension().is_some_and(|extension| extension == TARGET))
            .filter_map(area)
            .collect()
    }
}

/// It follows no link, since a command that still runs may be swapping them in as we go.
pub(super) fn names_in(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    names_of(open_to_read(folder)?)
}

pub(super) fn names_of(folder: File) -> io::Result<BTreeSet<OsString>> {
    Ok(Folder(folder.into()).list()?.into_iter().map(|(name, _)| name).collect())
}

/// Whether this file of a layer began as a copy of one beneath it.
pub(super) fn was_copied_up(file: &Path) -> bool {
    sys::lgetxattr(file, "user.overlay.origin", &mut [0_u8; 0]).is_ok()
}

/// Whether this folder of a layer hides all of the one beneath it.
pub(super) fn is_opaque(folder: &Path) -> bool {
    let mut mark = [0];
    sys::lgetxattr(folder, OPAQUE, &mut mark).is_ok() && mark == *b"y"
}

pub(super) fn is_whiteout(stat: &Stat) -> bool {
    disk::kind(stat) == FileType::CharacterDevice
}

/// `Path::join` would add a slash for an empty `path`.
pub(super) fn join(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(path.components()).collect()
}
