//! Taking one transaction's writes out of a layer that is still in use, as a layer of their own.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use rustix::fs::{self as sys, FileType, Stat};
use skillrein_core::{
    audit::{Known, Snapshot, disk},
    base::{
        files,
        nofollow::{self, PathAt},
        progress, sparse,
        stamp::Stamp,
    },
    model::{Effect, Mode, Node},
};

use super::{Selection, claims::is_git_lock};
use crate::{
    Area,
    area::{MAX_DEPTH, is_opaque, is_whiteout, join, names_in},
    database::{database_of, has_journal},
    moves::{copy_attributes, open_own_file, set_mode, times_of},
    settled::Shown,
    writers::is_open_for_writing,
};

pub struct Extracted {
    /// It has only what changed, and a whiteout for every deletion.
    pub area: Area,
    pub record: Taken,
    /// Files that were left behind, since a command holds a lock on them.
    pub locked: BTreeSet<PathBuf>,
}

/// What was extracted, and into which folder.
pub struct Taken {
    folder: PathBuf,
    /// Each file has its modification time then, and its stamp if any later write is sure to change that.
    pub(super) paths: HashMap<PathBuf, (Option<i128>, Option<Stamp>)>,
}

impl Taken {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }
}

pub(super) struct Extraction<'a> {
    pub from: &'a Area,
    pub selection: &'a Selection,
    /// The workspace as the layer shows it, if that is known.
    pub baseline: Option<&'a Snapshot>,
    /// With no command left, files are moved and not copied.
    pub is_in_use: bool,
    pub is_locked: &'a dyn Fn(&Path) -> bool,
}

impl Extraction<'_> {
    pub fn write_to(&self, folder: &Path) -> io::Result<Extracted> {
        let area = Area { upper: folder.to_owned(), ..self.from.clone() };
        if !self.is_in_use {
            area.inherit_mark(self.from)?;
        }
        let mut extracted = Extracted {
            area,
            record: Taken { folder: folder.to_owned(), paths: HashMap::new() },
            locked: BTreeSet::new(),
        };
        self.entry(Path::new(""), false, &mut extracted).map(|()| extracted)
    }

    /// `is_replaced`: a folder above hides what is beneath the layer.
    fn entry(&self, path: &Path, is_replaced: bool, out: &mut Extracted) -> io::Result<()> {
        let stat = disk::stat(&join(&self.from.upper, path))?;
        let shown = self.from.settled.shown(path);
        let is_pending = match &stat {
            Some(stat) if disk::kind(stat).is_dir() => {
                return self.folder(path, stat, is_replaced, out);
            }
            Some(stat) if is_whiteout(stat) && self.from.erased.iter().any(|name| name == path) => {
                false
            }
            Some(stat) if is_whiteout(stat) => shown.is_none_or(|shown| shown.node.is_some()),
            // A journal that is set aside needs its database.
            Some(stat) => {
                !self.from.settled.is_unchanged(path, Stamp::of(stat))
                    || has_journal(&join(&self.from.upper, path))
            }
            None => shown.map_or_else(|| self.was_shown(path), |shown| shown.node.is_some()),
        };
        if !is_pending || !self.selection.includes(path) || self.is_in_use && is_git_lock(path) {
            return Ok(());
        }
        if self.is_in_use && (self.is_locked)(path) {
            out.locked.insert(database_of(path).to_owned());
            return Ok(());
        }
        let (from, to) = (join(&self.from.upper, path), join(&out.area.upper, path));
        let times = match stat.map(|stat| (disk::kind(&stat), stat)) {
            None | Some((FileType::CharacterDevice | FileType::Socket, _)) => {
                sys::mknodat(sys::CWD, &to, FileType::CharacterDevice, sys::Mode::empty(), 0)?;
                (None, None)
            }
            Some(_) if !self.is_in_use => fs::rename(&from, &to).map(|()| (None, None))?,
            Some((_, stat)) => copy(&from, &to, &stat)?,
        };
        out.record.paths.insert(path.to_owned(), times);
        progress::path_done()
    }

    fn was_shown(&self, path: &Path) -> bool {
        self.baseline.is_none_or(|baseline| baseline.get(path) != Known::Is(None))
    }

    fn folder(
        &self,
        path: &Path,
        stat: &Stat,
        is_replaced: bool,
        out: &mut Extracted,
    ) -> io::Result<()> {
        let is_root = path.as_os_str().is_empty();
        if !is_root && !self.selection.reaches_into(path) {
            return Ok(());
        }
        if path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other("it made folders past the limit of 200 levels"));
        }
        let (from, to) = (join(&self.from.upper, path), join(&out.area.upper, path));
        let mode = Mode::of(stat.st_mode);
        fs::create_dir(&to)?;
        let is_shut = mode.bits() & 0o700 != 0o700;
        if is_shut {
            set_mode(&from, |mode| mode | 0o700)?;
        }
        let inside = self.children(path, is_replaced || is_opaque(&from), out);
        if is_shut {
            set_mode(&from, |_| mode.bits())?;
        }
        inside?;

        let shown = match self.from.settled.shown(path) {
            Some(shown) => Known::Is(shown.node.clone()),
            None => self.baseline.map_or(Known::Unknown, |baseline| baseline.get(path)),
        };
        let is_pending = shown != Known::Is(Some(Node::Dir { mode }));
        if is_pending && self.selection.includes(path) {
            out.record.paths.insert(path.to_owned(), (None, None));
        } else if !is_root && fs::remove_dir(&to).is_ok() {
            return Ok(());
        }
        fs::set_permissions(&to, fs::Permissions::from_mode(mode.bits()))
    }

    fn children(&self, path: &Path, is_replaced: bool, out: &mut Extracted) -> io::Result<()> {
        let mut names = names_in(&join(&self.from.upper, path))?;
        names.extend(self.from.settled.expected_in(path).cloned());
        if is_replaced {
            let beneath = join(self.from.lower.as_ref().unwrap_or(&self.from.target), path);
            names.extend(names_in(&beneath).unwrap_or_default());
        }
        names.iter().try_for_each(|name| {
            files::optional(self.entry(&path.join(name), is_replaced, out)).map(drop)
        })
    }
}

fn copy(from: &Path, to: &Path, stat: &Stat) -> io::Result<(Option<i128>, Option<Stamp>)> {
    let (stamp, mut is_at_rest) = (Stamp::of(stat), true);
    match disk::kind(stat) {
        FileType::RegularFile => {
            let source = open_own_file(from)?;
            // A write through a mapping leaves the times as they are.
            is_at_rest = !is_open_for_writing(&source);
            let copy = File::create_new(to)?;
            sparse::copy(&source, &copy, stamp.size)?;
            copy_attributes(&source, &copy);
            copy.set_permissions(fs::Permissions::from_mode(Mode::of(stat.st_mode).bits()))?;
        }
        FileType::Symlink => {
            let at = PathAt::open(from)?;
            symlink(nofollow::read_link(&at.dir, at.name)?, to)?;
        }
        kind => {
            sys::mknodat(sys::CWD, to, kind, sys::Mode::empty(), 0)?;
            fs::set_permissions(to, fs::Permissions::from_mode(Mode::of(stat.st_mode).bits()))?;
        }
    }
    sys::utimensat(sys::CWD, to, &times_of(stat), sys::AtFlags::SYMLINK_NOFOLLOW)?;
    Ok((
        Some(stamp.mtime),
        Some(stamp).filter(|stamp| is_at_rest && stamp.is_settled(Timestamp::now())),
    ))
}

impl Area {
    /// The writes so far to an area that only one command has. `is_in_use`: it still runs.
    pub fn extract(&self, folder: &Path, is_in_use: bool) -> io::Result<Extracted> {
        Extraction {
            from: self,
            selection: &Selection::All,
            baseline: None,
            is_in_use,
            is_locked: &|_| false,
        }
        .write_to(folder)
    }

    /// These effects have been committed, from what was `taken`, while the layer stays in use.
    /// `root` is the workspace.
    pub fn settle(&mut self, effects: &[Effect], taken: &Taken, root: &Path) {
        let mut committed = HashMap::new();
        for effect in effects {
            // A database has an effect for its journal's sake, without being in the layer.
            if let Ok(path) = join(root, &effect.path).strip_prefix(&self.target)
                && (taken.paths.contains_key(path)
                    || effect.after.as_ref().is_none_or(Node::is_dir))
            {
                committed.insert(path.to_owned(), effect.after.clone());
            }
        }
        self.erased.retain(|name| !committed.contains_key(name));
        // What came to no effect is no longer pending either. It is still in the folder.
        for path in taken.paths.keys() {
            let copy = join(&taken.folder, path);
            if !committed.contains_key(path)
                && let Ok(Some(seen)) = disk::observe(&copy)
            {
                let is_deletion =
                    disk::stat(&copy).is_ok_and(|stat| stat.as_ref().is_some_and(is_whiteout));
                committed.insert(path.clone(), Some(seen.node).filter(|_| !is_deletion));
            }
        }
        let settled = Arc::make_mut(&mut self.settled);
        for (path, node) in committed {
            let (mtime, stamp) = taken.paths.get(&path).copied().unwrap_or_default();
            settled.show(&path, Shown { node, mtime, is_in_layer: true });
            if let Some(stamp) = stamp {
                settled.stamp(&path, stamp);
            }
        }
    }
}
