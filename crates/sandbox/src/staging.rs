//! Turning a view's layers into mounts, and making the folders that those need.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{MetadataExt, OpenOptionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{Access, CWD, FileType, Mode, StatVfsMountFlags, access, mknodat, statvfs};
use skillrein_core::{
    audit::disk,
    base::{Context, Result, files, stamp::Stamp},
    model::{PathGlob, RawPath},
};

use super::{
    Area, Moment, Mounted, Role, Sandbox, View,
    view::{Layer, MAX_MATCHES, expand},
    wire::{MAX_FORWARDS, Mount, Plan},
};

/// The most that is copied ahead of time because it belongs to another user or group.
const MAX_FOREIGN_BYTES: u64 = 256 << 20;
/// Beside a mount, or beside a folder that leads to one, a larger file is shown read-only.
const MAX_COPIED_FILE: u64 = 256 << 20;

/// A layer that is in the plan, as the layers beneath its path need to know it.
struct Parent {
    at: PathBuf,
    layer: Layer,
    /// The folder whose files it shows, if any.
    shows: Option<PathBuf>,
}

/// A view with its folders made, ready to be mounted.
pub struct Staging {
    pub(super) view: View,
    pub(super) mounts: Vec<(PathBuf, Mount)>,
    pub areas: Vec<Area>,
    masks: Vec<RawPath>,
    /// The folders that are mounts only because the one above them has a mount inside, or is not shown.
    pieces: Vec<RawPath>,
    /// When the first such folder's own files were copied.
    pub split_at: Option<Moment>,
    caches: PathBuf,
    serial: u32,
}

/// For a command that joins those that are running.
pub struct Sharing {
    /// A detached mount of their overlay.
    pub mount: OwnedFd,
    /// Where the paths that it writes are listed, open for appending.
    pub claims: File,
}

impl View {
    /// The layers go in `folder`, and what is written to cache folders in `caches`.
    pub fn prepare(mut self, folder: &Path, caches: &Path) -> Result<Staging> {
        let mut layers = std::mem::take(&mut self.layers);
        self.staging = folder.to_owned();
        let (mounts, areas, caches) = (Vec::new(), Vec::new(), caches.to_owned());
        let (masks, pieces, split_at) = Default::default();
        let mut staging =
            Staging { view: self, mounts, areas, masks, pieces, split_at, caches, serial: 0 };
        // Paths sort with each folder just before what is inside it.
        let mut parents: Vec<Parent> = Vec::new();
        let mut entries = BTreeMap::new();
        while let Some((at, layer)) = layers.pop_first() {
            parents.retain(|parent| at.starts_with(&parent.at));
            let settled = staging.settle(&at, layer, parents.last());
            let Some(layer) = settled.or_else(|| entries.remove(&at)) else { continue };
            let shows = if matches!(layer, Layer::Live)
                && staging.view.has_mount_in(&at)
                && staging.view.shared.as_ref() != Some(&at)
            {
                for (path, entry) in staging.split(&at).at("prepare", &at)? {
                    layers.entry(path.clone()).or_insert(Layer::Live);
                    entries.insert(path, entry);
                }
                Some(at.clone())
            } else {
                staging.add(&at, &layer, parents.last()).at("prepare", &at)?
            };
            if matches!(layer, Layer::Live) && staging.view.removable.contains(&at) {
                staging.add_piece(&at);
            }
            parents.push(Parent { at, layer, shows });
        }
        Ok(staging)
    }
}

impl Staging {
    pub fn notices(&self) -> &[String] {
        &self.view.notices
    }

    /// Whether the host's `path` is there inside, and if so whether writes to it are staged.
    pub(super) fn shows(&self, path: &Path) -> Option<bool> {
        let (at, mount) = self.mounts.iter().rfind(|(at, _)| path.starts_with(at))?;
        match mount {
            Mount::Bind { from, .. } | Mount::Sealed { from, .. } if **from == **at => Some(false),
            Mount::Shared => path.exists().then_some(true),
            Mount::Overlay { lower, .. } if lower.join(path.strip_prefix(at).ok()?).exists() => {
                Some(true)
            }
            _ => None,
        }
    }

    /// Whether `path` lies where only admitted skills and drafts are shown.
    pub(super) fn pins(&self, path: &Path) -> bool {
        let is_pinned = |area: &&Area| matches!(area.role, Role::Skills(_));
        self.areas.iter().filter(is_pinned).any(|area| path.starts_with(&area.target))
    }

    /// Whether `path` is skillrein's own, which no grant can show.
    pub(super) fn forbids(&self, path: &Path) -> bool {
        path.starts_with(&self.view.home.config) || path.starts_with(&self.view.home.state)
    }

    /// Overlayfs cannot copy up what has an owner or group that the namespace does not map, so
    /// such paths of the workspace are copied now. An untouched copy is no effect.
    pub fn copy_foreign(&mut self, workspace: &Path, paths: &[PathBuf]) -> Result<()> {
        let mut budget = MAX_FOREIGN_BYTES;
        for real in paths.iter().map(|path| workspace.join(path)) {
            let holds = |area: &&mut Area| area.lower.is_none() && real.starts_with(&area.target);
            let Some(area) = self.areas.iter_mut().rfind(holds) else { continue };
            let (Ok(meta), Ok(path)) = (real.symlink_metadata(), real.strip_prefix(&area.target))
            else {
                continue;
            };
            // Our copy would be ours to write to, so what we may not write to stays as it is.
            let writable = access(&real, Access::WRITE_OK).is_ok();
            let Some(left) = budget.checked_sub(meta.len().max(4096)).filter(|_| writable) else {
                continue;
            };
            budget = left;
            match copy_with_parents(&area.target, &area.upper, path) {
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => {}
                copied => copied.at("stage", path)?,
            }
            if let Ok(Some(copy)) = disk::stat(&area.upper.join(path)) {
                Arc::make_mut(&mut area.settled).stamp(path, Stamp::of(&copy));
            }
        }
        Ok(())
    }

    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().map(|(at, _)| at.as_path())
    }

    /// Takes out the area of the workspace, if it shows all the real files, for others to share.
    pub fn take_area(&mut self, workspace: &Path) -> Option<Area> {
        let is_whole = |area: &Area| area.lower.is_none() && area.pieces.is_empty();
        let place =
            self.areas.iter().position(|area| area.target == workspace && is_whole(area))?;
        Some(self.areas.remove(place))
    }

    pub fn mount(
        &mut self,
        sandbox: Sandbox,
        workspace: &Path,
        mut forwards: Vec<u16>,
        sharing: Option<Sharing>,
    ) -> Result<Mounted> {
        for area in self.areas.iter().filter(|area| area.lower.is_none()) {
            area.mark(workspace).at("prepare", &area.upper)?;
        }
        // Without these the overlay mounts, and then fails to remove folders.
        rustix::fs::setxattr(
            &self.view.staging,
            "user.skillrein",
            b"",
            rustix::fs::XattrFlags::empty(),
        )
        .at("keep an overlay's attributes in", &self.view.home.state)?;
        forwards.sort_unstable();
        forwards.dedup();
        forwards.truncate(MAX_FORWARDS);
        let root = self.folder().at("prepare", &self.view.staging)?.into();
        let mounts =
            self.mounts.iter().map(|(at, mount)| (at.clone().into(), mount.clone())).collect();
        let is_mounted = |path: &&PathBuf| self.mounts.iter().any(|(at, _)| at == *path);
        let not_for_git = self.view.not_for_git.iter().filter(is_mounted);
        let not_for_git = not_for_git.map(|path| path.clone().into()).collect();
        let fds = Vec::from_iter(
            sharing.iter().flat_map(|sharing| [sharing.mount.as_fd(), sharing.claims.as_fd()]),
        );
        let plan = Plan {
            root,
            mounts,
            forwards,
            workspace: workspace.into(),
            not_for_git,
            keeps_covered_folders: self.view.are_skills_read_only,
            masks: self.masks.clone(),
            tracked_masks: self.view.tracked_masks.clone(),
            programs: self.view.closed.as_ref().map(|closed| {
                let files = closed.programs.iter().map(|program| &program.path);
                files.chain(&closed.folders).map(|path| path.clone().into()).collect()
            }),
            removable_masks: self.view.removable_masks.clone(),
            pieces: self.pieces.clone(),
            memory_limit: self.view.memory_limit,
        };
        sandbox.build(plan, &fds)
    }

    /// What is left of a layer, given the one that it lies in.
    fn settle(&self, at: &Path, layer: Layer, parent: Option<&Parent>) -> Option<Layer> {
        use Layer::*;
        let Some(parent) = parent else { return (!matches!(layer, Veil)).then_some(layer) };
        let on_host = parent.shows.as_ref() == Some(&parent.at);
        let shown = parent.backing(at).is_some_and(|path| path.symlink_metadata().is_ok());
        match (&parent.layer, layer) {
            (Hidden | Link(_), _) => None,
            (_, Hidden) => Some(Hidden),
            (_, layer @ Mask(_)) => shown.then_some(layer),
            (Pinned(..), layer) => {
                (shown && matches!(layer, Pinned(..) | Substitute(_))).then_some(layer)
            }
            (_, layer @ Pinned(..)) => Some(layer),
            (_, Veil) => shown.then_some(Veil),
            // The home folder is never shown merely because it lies in something that is.
            (_, layer @ (Empty | Home(_))) if on_host => {
                (shown && at == self.view.home.user).then_some(layer)
            }
            (_, Substitute(file)) if on_host => shown.then_some(Substitute(file)),
            (Live, _) => None,
            (_, Link(_)) | (System | Granted, System | Granted) if on_host => None,
            (_, Partial(_)) if on_host && self.view.host_mounts.beneath(at).is_none() => Some(Live),
            (_, layer) => (shown || !on_host).then_some(layer),
        }
    }

    /// Returns the folder whose files the layer shows.
    fn add(
        &mut self,
        at: &Path,
        layer: &Layer,
        parent: Option<&Parent>,
    ) -> io::Result<Option<PathBuf>> {
        let backing = parent.and_then(|parent| parent.backing(at));
        let host = || Some(at.to_owned());
        let read_only = |from: &Path| Mount::Bind { from: from.into(), writable: false };
        let can_overlay = at.is_dir() && !self.view.has_mount_in(at);
        let (mount, shows) = match layer {
            Layer::Empty => (Mount::Empty, None),
            Layer::Home(dir) => {
                fs::create_dir_all(dir)?;
                (Mount::Bind { from: dir.clone().into(), writable: true }, None)
            }
            Layer::Link(target) => (Mount::Link { target: target.clone().into() }, None),
            Layer::Substitute(file) => (read_only(file), None),
            Layer::Mask(copy) => {
                self.masks.push(at.into());
                (read_only(copy), None)
            }
            Layer::Veil | Layer::Hidden => match backing.as_ref().map(fs::symlink_metadata) {
                Some(Ok(meta)) if meta.is_dir() && matches!(layer, Layer::Veil) => {
                    (Mount::Empty, None)
                }
                // Nothing can be mounted on it in an overlay, and no command can open it up.
                Some(Ok(meta)) if meta.is_dir() && is_anothers_private(&meta, at) => {
                    return Ok(None);
                }
                Some(Ok(meta)) if meta.is_dir() => (Mount::Shut, None),
                Some(Ok(meta)) if !meta.is_symlink() => (read_only(&self.unreadable_file()?), None),
                _ => return Ok(None),
            },
            Layer::Granted if can_overlay => (Mount::Sealed { from: at.into() }, host()),
            // Landlock's rule for a writable mount, such as the home folder, covers the mounts in it.
            Layer::System if can_overlay && parent.is_some() => {
                (Mount::Sealed { from: at.into() }, host())
            }
            Layer::System | Layer::Granted if !at.is_dir() && !at.is_file() => return Ok(None),
            Layer::System | Layer::Granted => (read_only(at), host()),
            Layer::Private { dir, over_host } => {
                let dir = &self.caches.join(dir);
                fs::create_dir_all(dir)?;
                if *over_host && can_overlay {
                    (self.overlay(at, dir)?, host())
                } else {
                    (Mount::Bind { from: dir.clone().into(), writable: true }, None)
                }
            }
            Layer::Live if self.view.shared.as_deref() == Some(at) => (Mount::Shared, host()),
            Layer::Live => (self.stage(at, None, Role::Files)?, host()),
            Layer::Pinned(bytes, _) if self.view.are_skills_read_only => {
                (read_only(bytes), Some(bytes.clone()))
            }
            Layer::Pinned(bytes, role) => {
                (self.stage(at, Some(bytes), role.clone())?, Some(bytes.clone()))
            }
            Layer::Partial(globs) => {
                let lower = self.excerpt(at, globs)?;
                let temporary = at == Path::new("/tmp") || at == Path::new("/var/tmp");
                let role = if temporary { Role::Temporary(globs.clone()) } else { Role::Files };
                (self.stage(at, Some(&lower), role)?, Some(lower))
            }
        };
        // A mount point made through an overlay would look like the command's own work.
        if let Some(point) =
            backing.filter(|_| matches!(parent, Some(Parent { layer: Layer::Partial(_), .. })))
        {
            make_mount_point(&point, &mount)?;
        }
        if let Some(Parent { at: home, layer: Layer::Home(dir), .. }) = parent
            && is_obstructed(dir, at.strip_prefix(home).map_err(io::Error::other)?, &mount)
        {
            self.renew_home(dir, at)?;
        }
        self.mounts.push((at.to_owned(), mount));
        Ok(shows)
    }

    /// Stages a folder with a mount inside, which cannot be an overlay's lower layer. Its files are
    /// copied to one that can. Returns the layers for the entries that are only mount points there.
    fn split(&mut self, at: &Path) -> io::Result<Vec<(PathBuf, Layer)>> {
        self.split_at.get_or_insert_with(Moment::now);
        let (copy, mut entries) = (self.folder()?, Vec::new());
        for entry in fs::read_dir(at)? {
            let entry = entry?;
            let (path, point) = (entry.path(), copy.join(entry.file_name()));
            let Some(meta) = files::optional(entry.metadata())? else { continue };
            let is_mount = self.view.host_mounts.has(&path);
            if meta.is_dir() {
                fs::create_dir(&point)?;
                let is_read_only = is_anothers_private(&meta, &path)
                    || statvfs(&path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
                self.pieces.extend((!is_mount && !is_read_only).then(|| path.clone().into()));
                entries.push((path, if is_read_only { Layer::System } else { Layer::Live }));
            } else if meta.is_file()
                // A commit could not replace one that is a mount.
                && (is_mount || meta.len() > MAX_COPIED_FILE || access(&path, Access::READ_OK).is_err())
            {
                File::create_new(&point)?;
                entries.push((path, Layer::System));
            } else {
                files::optional(copy_with_parents(at, &copy, entry.file_name().as_ref()))?;
            }
        }
        let upper = self.folder()?;
        fs::set_permissions(&upper, at.metadata()?.permissions())?;
        let mount = self.overlay(&copy, &upper)?;
        self.mounts.push((at.to_owned(), mount));
        let pieces = entries.iter().map(|(path, _)| path.clone()).collect();
        self.areas.push(Area { pieces, ..Area::new(at, upper, None, Role::Files) });
        Ok(entries)
    }

    /// If the command removes this staged `folder`, that is read in the area of the one above.
    fn add_piece(&mut self, folder: &Path) {
        let is_above = |area: &&mut Area| {
            Some(&*area.target) == folder.parent() && matches!(area.role, Role::Files)
        };
        if let Some(area) = self.areas.iter_mut().find(is_above) {
            area.pieces.push(folder.to_owned());
            self.pieces.push(folder.into());
        }
    }

    /// Otherwise no later command could start. The old one stays, for the commands that run on it.
    fn renew_home(&mut self, dir: &Path, obstructed: &Path) -> io::Result<()> {
        fs::rename(dir, dir.with_extension(dir.symlink_metadata()?.ino().to_string()))?;
        self.view.notices.push(format!(
            "the private home folder is empty again, since a command left something in the way of {}",
            self.view.home.abbreviate(obstructed)
        ));
        fs::create_dir(dir)
    }

    fn stage(&mut self, at: &Path, lower: Option<&PathBuf>, role: Role) -> io::Result<Mount> {
        let (upper, shown) = (self.folder()?, lower.map_or(at, |lower| lower));
        // The overlay's root takes its mode from the upper layer.
        fs::set_permissions(&upper, shown.metadata()?.permissions())?;
        let erased = self.view.erased.iter().filter(|path| path.parent() == Some(at));
        let erased = Vec::from_iter(erased.filter_map(|path| path.file_name()).map(PathBuf::from));
        for name in &erased {
            mknodat(CWD, upper.join(name), FileType::CharacterDevice, Mode::empty(), 0)?;
        }
        let mount = self.overlay(shown, &upper)?;
        self.areas.push(Area { erased, ..Area::new(at, upper, lower.cloned(), role) });
        Ok(mount)
    }

    fn overlay(&mut self, lower: &Path, upper: &Path) -> io::Result<Mount> {
        Ok(Mount::Overlay { lower: lower.into(), upper: upper.into(), work: self.folder()?.into() })
    }

    /// A copy of the files under `at` that the patterns match. Folders that match are staged whole.
    fn excerpt(&mut self, at: &Path, globs: &[PathGlob]) -> io::Result<PathBuf> {
        let copy = self.folder()?;
        let matches =
            globs.iter().flat_map(|glob| expand(glob).matches.into_iter().take(MAX_MATCHES));
        let more = self.view.closed.iter().flat_map(|closed| &closed.copied);
        for path in matches.chain(
            more.filter(|path| path.starts_with(at) && path.symlink_metadata().is_ok()).cloned(),
        ) {
            match copy_with_parents(at, &copy, path.strip_prefix(at).map_err(io::Error::other)?) {
                Err(e) if e.kind() == io::ErrorKind::PermissionDenied => {}
                copied => copied?,
            }
        }
        Ok(copy)
    }

    fn unreadable_file(&self) -> io::Result<PathBuf> {
        let path = self.view.staging.join("unreadable");
        if !path.exists() {
            File::options().write(true).create_new(true).mode(0o000).open(&path)?;
        }
        Ok(path)
    }

    fn folder(&mut self) -> io::Result<PathBuf> {
        self.serial += 1;
        let path = self.view.staging.join(self.serial.to_string());
        fs::create_dir(&path).map(|()| path)
    }
}

impl Parent {
    /// Where the file that this layer shows at `path` really is.
    fn backing(&self, path: &Path) -> Option<PathBuf> {
        Some(self.shows.as_ref()?.join(path.strip_prefix(&self.at).ok()?))
    }
}

fn is_anothers_private(folder: &fs::Metadata, at: &Path) -> bool {
    folder.uid() != rustix::process::geteuid().as_raw()
        && access(at, Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS)
}

/// Whether what is in `folder` keeps `mount` from being made or used at `path` there.
fn is_obstructed(folder: &Path, path: &Path, mount: &Mount) -> bool {
    let is_open = |meta: fs::Metadata| meta.is_dir() && meta.mode() & 0o700 == 0o700;
    let fits = |meta: fs::Metadata| match mount {
        Mount::Link { .. } => meta.is_symlink(),
        Mount::Bind { from, .. } if !from.is_dir() => meta.is_file(),
        _ => meta.is_dir(),
    };
    let look = |path: &Path| folder.join(path).symlink_metadata();
    path.ancestors().skip(1).any(|up| look(up).is_ok_and(|it| !is_open(it)))
        || look(path).is_ok_and(|it| !fits(it))
}

fn make_mount_point(point: &Path, mount: &Mount) -> io::Result<()> {
    if point.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(files::parent(point))?;
    match mount {
        Mount::Link { target } => symlink(target, point),
        Mount::Bind { from, .. } if !from.is_dir() => File::create_new(point).map(drop),
        _ => fs::create_dir(point),
    }
}

/// Copies one path, and the folders above it, with modes and modification times.
fn copy_with_parents(from: &Path, to: &Path, path: &Path) -> io::Result<()> {
    let (source, copy) = (from.join(path), to.join(path));
    if copy.symlink_metadata().is_ok() {
        return Ok(());
    }
    copy_with_parents(from, to, path.parent().unwrap_or(Path::new("")))?;
    let meta = source.symlink_metadata()?;
    if meta.is_dir() {
        fs::create_dir(&copy).and_then(|()| fs::set_permissions(&copy, meta.permissions()))
    } else if meta.is_file() || meta.is_symlink() {
        super::moves::copy_node(&source, &copy)
    } else {
        Ok(())
    }
}
