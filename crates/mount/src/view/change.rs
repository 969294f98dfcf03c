//! Carrying out changes made through the mount, on the live source.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use rustix::{
    fs::{OFlags, RenameFlags, Timestamps},
    io::Errno,
};
use skillrein_core::audit::MountEvent;

use super::{
    Attr, Caller, FsResult, Shared, View, live,
    nodes::{Class, Role, State},
    place::{self, SkillPath},
    rules::{Target, is_marker},
    skills::{Install, Skill},
};
use crate::stat::{Kind, Meta};

/// A name in a folder.
pub type Name = (u64, OsString);

#[derive(Debug, Default)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub times: Option<Timestamps>,
}

#[derive(Debug)]
pub enum Change {
    Open(u64, OFlags),
    Create(Name, OFlags, u32),
    Folder(Name, u32),
    Symlink(Name, PathBuf),
    HardLink(u64, Name),
    /// A FIFO, a socket or a device.
    Special(Name),
    Remove(Name, Kind),
    Rename(Name, Name, RenameFlags),
    /// With the handle, if it came by one.
    Set(u64, Option<u64>, Attributes),
}

/// What the kernel is told of a change; each has the parts that its reply needs.
#[derive(Default)]
pub struct Changed {
    pub node: Option<(u64, Attr)>,
    pub handle: u64,
}

impl Shared {
    /// Logs a change, refused or not, and then makes it.
    pub fn change(&self, by: Caller, change: &Change) -> FsResult<Changed> {
        let (target, allowed, record) = {
            let mut view = self.view();
            let target = view.target(by, change)?;
            let allowed = view.judge(change, &target);
            let shown = |path: &Path| {
                path.strip_prefix(place::root(view.plan.is_in_place())).unwrap_or(path).into()
            };
            let record = MountEvent::Write {
                op: change.name().to_owned(),
                path: shown(&target.path),
                other: target.other.as_deref().map(shown),
                uid: by.uid,
                pid: by.thread,
                refused: allowed.err().map(|refused| refused.reason.to_owned()),
            };
            (target, allowed, record)
        };
        self.log.record([record]).map_err(|_| Errno::IO)?;
        allowed.map_err(|refused| refused.errno)?;
        // The skill may have been hidden while the log was synced.
        let mut view = self.view();
        view.judge(change, &target).map_err(|refused| refused.errno)?;
        view.make(by, change, &target)
    }
}

impl View {
    fn make(&mut self, by: Caller, change: &Change, target: &Target) -> FsResult<Changed> {
        let (path, other) = (&target.path, target.other.as_deref().unwrap_or(&target.path));
        let place = SkillPath::of(path).ok_or(Errno::ACCESS)?;
        match change {
            Change::Open(ino, flags) => {
                let file = live::open(&self.restore(path)?, *flags)?;
                self.touch(path);
                let handle = self.add_writer(*ino, file, flags.contains(OFlags::TRUNC));
                Ok(Changed { node: None, handle })
            }
            Change::Create(..) if is_marker(&place) => self.complete(&place, path),
            Change::Create(_, flags, mode) => {
                let at = self.make_room(path)?;
                let file = match live::create(&at, *flags, *mode) {
                    Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => live::open(&at, *flags)?,
                    made => made.inspect(|_| set_creator(&at, by))?,
                };
                let (ino, attr) = self.made(path)?;
                Ok(Changed { node: Some((ino, attr)), handle: self.add_writer(ino, file, true) })
            }
            Change::Folder(_, mode) => self.make_folder(by, &place, path, *mode).map(Changed::from),
            Change::Symlink(_, to) => {
                let at = self.make_room(path)?;
                live::make_link(&at, to).inspect(|()| set_creator(&at, by))?;
                self.made(path).map(Changed::from)
            }
            Change::HardLink(..) => {
                live::hard_link(&self.restore(path)?, &self.make_room(other)?)?;
                self.made(other).map(Changed::from)
            }
            Change::Special(_) => Err(Errno::PERM),
            Change::Remove(_, kind) => {
                if !self.children(path).is_empty() {
                    return Err(Errno::NOTEMPTY);
                }
                live::remove(&self.physical(path).ok_or(Errno::NOENT)?, *kind)?;
                self.nodes.retire_within(path);
                if place.is_top() {
                    self.skills.entry(place.name).and_modify(|skill| skill.install = None);
                }
                self.touch_name(path);
                Ok(Changed::default())
            }
            Change::Rename(_, _, flags) => {
                self.rename(path, other, *flags).map(|()| Changed::default())
            }
            Change::Set(ino, handle, to) => self.set(*ino, *handle, path, to),
        }
    }

    fn make_folder(
        &mut self,
        by: Caller,
        place: &SkillPath<'_>,
        path: &Path,
        mode: u32,
    ) -> FsResult<(u64, Attr)> {
        let at = match self.skills.contains_key(&place.name) {
            true => self.restore_parent(path)?,
            false => self.plan.source.join(place.name.as_str()),
        };
        let install = match live::make_folder(&at, mode) {
            // The view did not show it.
            Err(Errno::EXIST) if live::meta(&at).is_some_and(|meta| meta.kind == Kind::Folder) => {
                Install::Update
            }
            made => made.inspect(|()| set_creator(&at, by)).map(|()| Install::New)?,
        };
        let skill = self.skills.entry(place.name.clone()).or_insert(Skill::new(at));
        if place.in_inbox && place.is_top() {
            skill.install = Some(install);
        }
        self.made(path)
    }

    fn rename(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> FsResult<()> {
        if !self.children(to).is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        let inside = self.descendants(from).into_iter().filter(|path| self.meta_at(path).is_some());
        let inside = Vec::from_iter(inside);
        inside.iter().try_for_each(|path| self.restore(path).map(drop))?;
        live::rename(&self.restore(from)?, &self.restore_parent(to)?, flags)?;
        let moved = self.nodes.rename(from, to);
        for path in &inside {
            self.touch(path);
            self.touch(&place::join(to, path.strip_prefix(from).unwrap_or(path)));
        }
        self.touch_name(from);
        self.touch_name(to);
        for ino in moved {
            match self.nodes.get(ino).map(|node| (node.path.clone(), node.role.class())) {
                Some((path, Class::Folder)) => self.relist(&path),
                Some((path, Class::Vetted)) => self.uncache(&path),
                _ => {}
            }
        }
        Ok(())
    }

    fn set(
        &mut self,
        ino: u64,
        handle: Option<u64>,
        path: &Path,
        to: &Attributes,
    ) -> FsResult<Changed> {
        let node = self.node(ino)?;
        let is_named = node.state != State::Gone;
        let held = handle.and_then(|handle| self.file(handle)).or_else(|| match &node.role {
            Role::Draft(_, file) => file.upgrade(),
            _ => None,
        });
        let file = match held {
            Some(file) => file,
            None if !is_named => return Err(Errno::NOENT),
            None if to.size.is_some() => {
                Arc::new(live::open(&self.restore(path)?, OFlags::empty())?)
            }
            None => Arc::new(live::pin(&self.restore(path)?)?),
        };
        let resized =
            to.size.into_iter().try_for_each(|size| file.set_len(size).map_err(live::errno));
        let changed = resized.and_then(|()| live::set_attributes(&file, to));
        if is_named {
            self.touch(path);
        }
        handle.into_iter().for_each(|handle| self.wrote(handle));
        changed?;
        let now = Meta::of_file(&file).ok_or(Errno::IO)?;
        if let Some(Role::Vetted(item)) = self.nodes.get_mut(ino).map(|node| &mut node.role) {
            // Its bytes stay those of its version, and nobody can open it again.
            item.meta = Meta { kind: item.meta.kind, size: item.meta.size, ..now };
            self.nodes.retire(ino, State::Outdated);
            self.uncache(path);
        }
        self.attr(ino).map(|attr| Changed::from((ino, attr)))
    }

    /// Ends an installation. The marker is never stored, since it would change the digest.
    fn complete(&mut self, place: &SkillPath<'_>, path: &Path) -> FsResult<Changed> {
        let file = tempfile::tempfile().map_err(live::errno)?;
        self.skills.entry(place.name.clone()).and_modify(|skill| skill.install = None);
        self.touch(path.parent().unwrap_or(path));
        let ino = self.nodes.remember(path, Role::Draft(Kind::File, Weak::new()));
        self.nodes.retire(ino, State::Gone);
        let handle = self.add_writer(ino, file, false);
        Ok(Changed { node: Some((ino, self.attr(ino)?)), handle })
    }

    /// The inode for a name that has just been made.
    fn made(&mut self, path: &Path) -> FsResult<(u64, Attr)> {
        self.nodes.retire_within(path);
        self.touch_name(path);
        let role = match self.live_meta(path).ok_or(Errno::NOENT)?.kind {
            Kind::Folder => Role::Folder(None),
            kind => Role::Draft(kind, Weak::new()),
        };
        let ino = self.nodes.remember(path, role);
        self.attr(ino).map(|attr| (ino, attr)).inspect_err(|_| self.nodes.forget(ino, 1))
    }

    /// Where `path` is on the disk, after putting it back if only the shown version has it.
    fn restore(&self, path: &Path) -> FsResult<PathBuf> {
        let at = self.physical(path).ok_or(Errno::NOENT)?;
        if let Some(item) =
            self.vetted(path).filter(|_| live::pin(&at).is_err_and(|errno| errno == Errno::NOENT))
        {
            live::restore(&self.restore_parent(path)?, item)?;
        }
        Ok(at)
    }

    fn restore_parent(&self, path: &Path) -> FsResult<PathBuf> {
        if let Some(parent) = path.parent().filter(|parent| SkillPath::of(parent).is_some()) {
            self.restore(parent)?;
        }
        self.physical(path).ok_or(Errno::NOENT)
    }

    /// The inbox shows no earlier file, so what is put there replaces it.
    fn make_room(&self, path: &Path) -> FsResult<PathBuf> {
        let at = self.restore_parent(path)?;
        if SkillPath::of(path).is_some_and(|place| place.in_inbox) {
            live::remove(&at, Kind::File)?;
        }
        Ok(at)
    }
}

impl From<(u64, Attr)> for Changed {
    fn from(node: (u64, Attr)) -> Self {
        Self { node: Some(node), handle: 0 }
    }
}

/// Hands something new to whoever made it. Only root can; for others it stays their own.
fn set_creator(path: &Path, to: Caller) {
    if to.uid.is_some_and(|uid| uid != rustix::process::geteuid().as_raw()) {
        let _ = live::pin(path).and_then(|file| live::set_owner(&file, to.uid, to.gid));
    }
}
