//! Keeping a long-running command and the workspace in step.
//!
//! An overlay keeps a replaced or deleted file as it first saw it, and fires no inotify event for
//! a change beneath it. So later edits are made again through the command's own mount.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, ResolveFlags};

use super::Area;
use crate::{
    audit::disk::{self, Spot, Stamp},
    base::files,
    model::{self, Effect, Node},
};

/// Past these, a change is an install or a build, and no edit that a server should follow.
const MAX_PATHS: usize = 2000;
const MAX_BYTES: u64 = 8 << 20;
const TEMPORARY: &str = ".skillrein-edit";

pub struct Mirror {
    mount: OwnedFd,
    area: Area,
    /// By real path: what the command's layer holds there by our doing, or was committed from it.
    shown: HashMap<PathBuf, (Option<Node>, Option<Stamp>)>,
}

impl Mirror {
    /// `mount` is the root of the area's overlay.
    pub fn new(mount: OwnedFd, area: Area) -> Self {
        Self { mount, area, shown: HashMap::new() }
    }

    pub(super) fn shown(&self, target: &Path) -> Option<Option<&Node>> {
        self.shown.get(target).map(|(node, _)| node.as_ref())
    }

    /// Shows the command these paths as they are now. They are relative to the workspace, each
    /// folder before what is inside it. One that fails stays as the command first saw it.
    pub fn follow(&mut self, paths: &[&Path]) {
        let is_edit = |path: &&&Path| path.is_relative() && !path.starts_with(".git");
        let edits = Vec::from_iter(paths.iter().filter(is_edit));
        if edits.len() > MAX_PATHS {
            return;
        }
        let exists = |path: &Path| self.area.target.join(path).symlink_metadata().is_ok();
        let (present, gone): (Vec<&Path>, Vec<&Path>) =
            edits.into_iter().partition(|it| exists(it));
        for path in gone.into_iter().rev().chain(present) {
            let is_new = |up: &&Path| self.area.upper.join(up).symlink_metadata().is_err();
            let new = Vec::from_iter(path.ancestors().filter(is_new));
            let _ = self.repeat(path);
            // The folders that this brought into the layer are not the command's doing either.
            let ours = self.shown.contains_key(&self.area.target.join(path)).then_some(path);
            for dir in new.into_iter().chain(ours) {
                let seen = disk::stat(&self.area.upper.join(dir)).ok().flatten();
                if let Some(stat) = seen.filter(|it| disk::kind(it).is_dir()) {
                    let node = Node::Dir { mode: model::Mode::of(stat.st_mode) };
                    self.shown.insert(self.area.target.join(dir), (Some(node), None));
                }
            }
        }
    }

    /// These of the command's own effects have been committed while it runs on.
    pub fn committed(&mut self, effects: &[Effect]) {
        for effect in effects {
            let stat = disk::stat(&self.area.upper.join(&effect.path)).ok().flatten();
            let state = (effect.after.clone(), stat.as_ref().map(Stamp::of));
            self.shown.insert(self.area.target.join(&effect.path), state);
        }
    }

    fn repeat(&mut self, path: &Path) -> io::Result<()> {
        let (target, upper) = (self.area.target.join(path), self.area.upper.join(path));
        // What the command has written itself is a conflict to report, not ours to replace.
        let ours = self.shown.get(&target).and_then(|(_, stamp)| *stamp);
        let is_its_own = |stat: &sys::Stat| match disk::kind(stat) {
            FileType::Directory => false,
            // Whiteouts share one inode, whose times change with each.
            FileType::CharacterDevice => self.shown(&target) != Some(None),
            _ => Some(Stamp::of(stat)) != ours,
        };
        if disk::stat(&upper)?.as_ref().is_some_and(is_its_own) {
            return Ok(());
        }
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = sys::openat2(&self.mount, files::parent(path), flags, Mode::empty(), resolve)?;
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
        match disk::stat(&target)?.map(|stat| (disk::kind(&stat), stat)) {
            None => {
                let unlink = |flags| sys::unlinkat(&dir, name, flags);
                unlink(AtFlags::empty()).or_else(|_| unlink(AtFlags::REMOVEDIR))?;
            }
            Some((FileType::Directory, stat)) => {
                // It is often there already.
                let _ = sys::mkdirat(&dir, name, Mode::RWXU);
                sys::fchmod(disk::open_file(&dir, name)?, Mode::from(stat.st_mode))?;
            }
            Some((FileType::RegularFile, stat)) if Stamp::of(&stat).size <= MAX_BYTES => {
                let spot = Spot::open(&target)?;
                let mut source = disk::open_file(&spot.dir, spot.name)?.take(MAX_BYTES);
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut copy = File::from(sys::openat(&dir, TEMPORARY, flags, Mode::RUSR)?);
                let placed = io::copy(&mut source, &mut copy)
                    .and_then(|_| Ok(sys::fchmod(&copy, Mode::from(stat.st_mode))?))
                    .and_then(|()| Ok(sys::renameat(&dir, TEMPORARY, &dir, name)?));
                placed.inspect_err(|_| {
                    sys::unlinkat(&dir, TEMPORARY, AtFlags::empty()).unwrap_or_default()
                })?;
            }
            Some(_) => return Ok(()),
        }
        let seen = disk::observe(&upper)?.filter(|it| !matches!(it.node, Node::Special { .. }));
        self.shown.insert(target, (seen.clone().map(|it| it.node), seen.map(|it| it.stamp)));
        Ok(())
    }
}
