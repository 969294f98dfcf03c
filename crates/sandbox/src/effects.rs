//! Reading what a command did from its staging layers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsString,
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::{FileType, Stat};
use skillrein_core::{
    audit::{
        Known, Snapshot, Workspace,
        disk::{self, Seen},
    },
    base::{
        Context, Error, Result, files,
        nofollow::{PathAt, open_to_read},
        stamp::Stamp,
    },
    model::{Effect, Hash, Mode, Node, Op},
    skill,
};

use super::{
    Area, Moment, Opened, Origin, Role, Source, Writers,
    area::{MAX_DEPTH, is_opaque, join, names_in, was_copied_up},
    commit::CHANGED,
    database::{
        database_of, has_rows, holds_no_rows, is_database, is_journal, journals_of, may_be_database,
    },
};

const SETUID_AND_SETGID: u32 = 0o6000;

/// How things stood when the command started.
pub struct StartState<'a> {
    pub workspace: &'a Workspace,
    /// The workspace as the command was shown it. Without one, times tell what changed meanwhile.
    pub baseline: Option<&'a Snapshot>,
    /// From any earlier time.
    pub earlier: &'a Snapshot,
    /// Paths that someone else has changed since, although the command was then shown that.
    pub edited: HashSet<PathBuf>,
    /// From before the baseline was taken.
    pub time: Moment,
    /// Empty folders of ours, which `git clean` and its like remove without meaning to.
    pub placeholders: &'a [PathBuf],
}

/// A command's effects, each folder before what is inside it.
#[derive(Debug, Default)]
pub struct Staged {
    pub effects: Vec<Effect>,
    /// For each effect, where its new bytes are and which file they replace.
    pub origins: Vec<Origin>,
    /// Paths that someone else changed meanwhile, each with the reason.
    pub conflicts: Vec<String>,
}

impl Staged {
    pub fn read(areas: &[Area], start: &StartState<'_>) -> Result<Self> {
        let (mut staged, writers) = (Self::default(), &Writers::default());
        let left = areas.iter().filter(|area| !areas.iter().any(|outer| outer.has_removed(area)));
        for area in left.flat_map(|area| area.linked().chain([area.clone()])) {
            let mut reader = LayerReader {
                area: &area,
                start,
                writers,
                staged: &mut staged,
                opened: Opened::default(),
                databases: BTreeSet::new(),
            };
            reader.entry(Path::new(""), false)?;
            reader.include_databases()?;
        }
        staged.pair_renames();
        Ok(staged)
    }

    /// The overlay shows a rename as a deletion and a creation.
    fn pair_renames(&mut self) {
        let content = |node: &Option<Node>| match node {
            Some(file @ Node::File { size: 1.., .. }) => file.content_hash(),
            _ => None,
        };
        let mut arrivals: HashMap<_, Vec<_>> = HashMap::new();
        for effect in self
            .effects
            .iter()
            .rev()
            .filter(|effect| matches!(effect.op, Op::Create | Op::Overwrite))
        {
            arrivals.entry(content(&effect.after)).or_default().push(effect.path.clone());
        }
        arrivals.remove(&None);
        for effect in self.effects.iter_mut().filter(|effect| effect.op == Op::Delete) {
            effect.to = arrivals.get_mut(&content(&effect.before)).and_then(Vec::pop);
            effect.op = if effect.to.is_some() { Op::Rename } else { Op::Delete };
        }
    }
}

/// One path: as it really is now, and as the command first saw it.
struct Versions {
    target: PathBuf,
    real: Option<Seen>,
    shown: Option<Node>,
    shown_mtime: Option<i128>,
    /// Whether the real file is no longer the one that the command saw.
    stale: bool,
    /// Whether nothing can tell that any more.
    is_doubtful: bool,
}

/// Which version of a file a command worked on, compared with the one that is there now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Basis {
    Same,
    Unknown,
    Other,
}

impl Basis {
    fn other_if(is_other: bool) -> Self {
        if is_other { Self::Other } else { Self::Same }
    }
}

struct LayerReader<'a> {
    area: &'a Area,
    start: &'a StartState<'a>,
    writers: &'a Writers,
    staged: &'a mut Staged,
    opened: Opened,
    /// The real paths of those whose journals change.
    databases: BTreeSet<PathBuf>,
}

impl LayerReader<'_> {
    /// `replaced`: a folder above was removed and made again, so only the upper layer counts.
    fn entry(&mut self, path: &Path, replaced: bool) -> Result<()> {
        let upper = join(&self.area.upper, path);
        if path.iter().count() > MAX_DEPTH {
            return Err(Error::runtime("the command made folders past the limit of 200 levels"));
        }
        let at = PathAt::open(&upper).at("read", &upper)?;
        let stat = at.stat().at("read", &upper)?;
        if !self.counts(path) {
            return Ok(());
        }
        match disk::kind(&stat) {
            FileType::Directory => {
                drop(at);
                self.folder(path, &upper, Mode::of(stat.st_mode), replaced)
            }
            // A whiteout, or a socket, which means nothing once its server is gone.
            FileType::CharacterDevice | FileType::Socket => self.removed(path, true),
            _ => self.file(path, &upper, &at, &stat),
        }
    }

    fn counts(&self, path: &Path) -> bool {
        let target = join(&self.area.target, path);
        match &self.area.role {
            Role::Files => true,
            Role::Skills(_) => {
                !skill::is_litter(path)
                    && !self.area.linked().any(|linked| linked.upper == self.area.upper.join(path))
            }
            Role::Temporary(globs) => globs.iter().any(|glob| glob.reaches_into(&target)),
        }
    }

    fn file(&mut self, path: &Path, upper: &Path, at: &PathAt<'_>, stat: &Stat) -> Result<()> {
        if self.area.settled.is_unchanged(path, Stamp::of(stat)) {
            return Ok(());
        }
        let versions = self.versions(path)?;
        let after = staged_node(upper, at, stat, versions.shown.as_ref()).at("read", upper)?;
        // Opening a file for writing is enough to copy it up, so presence is not change.
        let mtime = Stamp::of(stat).mtime;
        let is_copy_of = |node: Option<&Node>, time: Option<i128>| match node {
            Some(index @ Node::File { staged: Some(_), .. }) => index.agrees_with(&after),
            Some(huge) if huge.is_unhashed() => huge.agrees_with(&after) && time == Some(mtime),
            _ => node == Some(&after) && time.is_none_or(|time| time == mtime),
        };
        let untouched = !self.area.settled.is_uncertain(path)
            && is_copy_of(versions.shown.as_ref(), versions.shown_mtime)
            || versions
                .real
                .as_ref()
                .is_some_and(|real| is_copy_of(Some(&real.node), Some(real.stamp.mtime)));
        // Two commands that each make the same git object or cache file do not clash.
        let derived = skill::is_litter(path)
            || versions.target.ancestors().any(|up| up.ends_with(".git/objects"));
        if untouched || derived && versions.stale && versions.real.is_some() {
            return Ok(());
        }
        let is_folder = versions.real.as_ref().is_some_and(|real| real.node.is_dir());
        self.check_database(path, upper, stat)?;
        self.push(&versions, Some(after), Source::Take(upper.to_owned()));
        if is_folder {
            self.removed_children(path, &versions, &BTreeSet::new(), true)
        } else {
            Ok(())
        }
    }

    /// A database's files must all come from one side, even those that this command left as they were.
    fn check_database(&mut self, path: &Path, upper: &Path, stat: &Stat) -> Result<()> {
        const SMALLEST_PAGE: i64 = 512;
        let others = if is_journal(path) {
            vec![database_of(path).to_owned()]
        } else if stat.st_size % SMALLEST_PAGE == 0 && is_database(upper) {
            journals_of(path).to_vec()
        } else {
            return Ok(());
        };
        for other in others {
            let versions = self.versions(&other)?;
            if versions.stale && versions.real.as_ref().is_some_and(|real| real.stamp.size > 0) {
                let name = self.start.workspace.relative(&versions.target).display();
                self.staged.conflicts.push(format!("{name} {CHANGED}"));
            }
        }
        Ok(())
    }

    /// Whoever next opens a database writes its journal into it. So the database counts as changed
    /// when its journal does: the gate judges it, and its old bytes are kept.
    fn include_databases(&mut self) -> Result<()> {
        for target in std::mem::take(&mut self.databases) {
            let name = self.start.workspace.relative(&target);
            if self.staged.conflicts.is_empty()
                && may_be_database(&target)
                && !self.staged.effects.iter().any(|effect| *effect.path == *name)
                && let Ok(path) = target.strip_prefix(&self.area.target)
            {
                let versions = self.versions(path)?;
                let node = versions.real.as_ref().map(|real| real.node.clone());
                self.push(&versions, node, Source::Copy(target));
            }
        }
        Ok(())
    }

    fn folder(&mut self, path: &Path, upper: &Path, mode: Mode, replaced: bool) -> Result<()> {
        let versions = self.versions(path)?;
        if mode.bits() & 0o700 != 0o700 {
            chmod(upper, 0o700).at("read", upper)?;
        }
        let (real, shown) =
            (versions.real.as_ref().map(|real| &real.node), versions.shown.as_ref());
        let (is_folder, was_folder) =
            (real.is_some_and(Node::is_dir), shown.is_some_and(Node::is_dir));
        let after = Node::Dir { mode };
        // Two commands may both make a folder; the second finds it made.
        let settled = is_folder && (!was_folder || shown == Some(&after) || real == Some(&after));
        let (effects, conflicts) = (self.staged.effects.len(), self.staged.conflicts.len());
        if !settled {
            self.push(&versions, Some(after.clone()), Source::None);
        }
        if is_folder {
            self.opened.open(&versions.target);
        }

        let replaced = replaced || is_opaque(upper);
        let names = names_in(upper).at("list", upper)?;
        names.iter().try_for_each(|name| self.entry(&path.join(name), replaced))?;
        if replaced && is_folder && was_folder {
            self.removed_children(path, &versions, &names, false)?;
        }
        // A folder that was only shown, or only passed through, is not made for its own sake.
        if !settled && shown == Some(&after) && self.staged.effects.len() == effects + 1 {
            self.staged.effects.truncate(effects);
            self.staged.origins.truncate(effects);
            self.staged.conflicts.truncate(conflicts);
        }
        Ok(())
    }

    /// Unless it `must_go`, something that the command never saw is left alone.
    fn removed(&mut self, path: &Path, must_go: bool) -> Result<()> {
        let mut versions = self.versions(path)?;
        let Some(real) = versions.real.as_ref().filter(|_| must_go || versions.shown.is_some())
        else {
            return Ok(());
        };
        let is_folder = real.node.is_dir();
        versions.stale &= self.counts(path);
        self.push(&versions, None, Source::None);
        if is_folder {
            self.removed_children(path, &versions, &BTreeSet::new(), true)
        } else {
            Ok(())
        }
    }

    fn removed_children(
        &mut self,
        path: &Path,
        folder: &Versions,
        kept: &BTreeSet<OsString>,
        must_go: bool,
    ) -> Result<()> {
        self.opened.open(&folder.target);
        names_in(&folder.target)
            .at("list", &folder.target)?
            .difference(kept)
            .try_for_each(|name| self.removed(&path.join(name), must_go))
    }

    fn versions(&self, path: &Path) -> Result<Versions> {
        let target = join(&self.area.target, path);
        let real = disk::observe(&target).at("read", &target)?;
        let (node, mtime) =
            (real.as_ref().map(|real| &real.node), real.as_ref().map(|real| real.stamp.mtime));
        let logged = self.start.workspace.relative(&target);
        let is_recent = || match node {
            Some(node) => {
                !node.is_dir()
                    && has_changed_since(
                        &self.start.workspace.root,
                        logged,
                        self.start.time,
                        self.start.earlier,
                    )
            }
            None => {
                was_removed_since(self.area, (path, logged), self.start.time, self.start.earlier)
            }
        };
        let (shown, shown_mtime, stale) = if let Some(shown) = self.area.settled.shown(path) {
            let is_stale = !Node::agree(shown.node.as_ref(), node)
                || shown.node.as_ref().is_some_and(Node::is_unhashed);
            (shown.node.clone(), shown.mtime, is_stale)
        } else if let Some(lower) = self.area.lower_for(&target) {
            let copy = disk::observe(&join(lower, path)).at("read", lower)?;
            let shown = copy.as_ref().map(|copy| copy.node.clone());
            // Stored copies have plain modes, and a folder may be shown only to hold a mount.
            let same = match (&shown, node) {
                (Some(Node::Dir { .. }), None | Some(Node::Dir { .. })) => true,
                (Some(a @ Node::File { .. }), Some(b)) => a.has_same_bytes(b),
                (a, b) => a.as_ref() == b,
            };
            (shown, copy.map(|copy| copy.stamp.mtime), !same)
        } else {
            match self.start.baseline.map_or(Known::Unknown, |baseline| baseline.get(logged)) {
                Known::Is(was) if !Node::agree(was.as_ref(), node) => (was, None, true),
                // Only times can tell whether a file too large to have been hashed has changed.
                Known::Is(Some(Node::File { sha256: None, .. })) | Known::Unknown => {
                    (node.cloned(), mtime, is_recent())
                }
                Known::Is(_) => (node.cloned(), mtime, false),
            }
        };
        let basis = match &real {
            _ if stale => Basis::Other,
            None => Basis::Same,
            Some(real) => match self.basis(path, logged, real) {
                Basis::Same => Basis::Same,
                _ if builds_on(&join(&self.area.upper, path), node) => Basis::Same,
                basis => basis,
            },
        };
        let (stale, is_doubtful) = (basis == Basis::Other, basis == Basis::Unknown);
        Ok(Versions { target, real, shown, shown_mtime, stale, is_doubtful })
    }

    /// The command may have worked on something other than `real`, although that equals what it was
    /// shown. An overlay shows changes beneath it at once, also those that are then reversed.
    fn basis(&self, path: &Path, logged: &Path, real: &Seen) -> Basis {
        let (settled, start) = (&self.area.settled, self.start);
        if start.edited.contains(logged) {
            return Basis::Other;
        }
        // Even `git status` writes the index again.
        if self.area.lower_for(&join(&self.area.target, path)).is_some()
            || matches!(real.node, Node::File { staged: Some(_), .. })
        {
            return Basis::Same;
        }
        if settled.shown(path).is_some() {
            return Basis::other_if(settled.is_uncertain(path));
        }
        let before = start.baseline.and_then(|baseline| baseline.stamp(logged));
        if !real.node.is_dir() && before.is_some_and(|stamp| stamp != real.stamp) {
            return Basis::Other;
        }
        let folders = logged.ancestors().skip(usize::from(!real.node.is_dir()));
        folders
            .filter(|folder| folder.file_name().is_some())
            .map(|folder| basis_beneath(&join(&start.workspace.root, folder), start.time))
            .max()
            .unwrap_or(Basis::Same)
    }

    fn push(&mut self, versions: &Versions, after: Option<Node>, source: Source) {
        let path = self.start.workspace.relative(&versions.target);
        let before = versions.real.as_ref().map(|real| real.node.clone());
        if has_rows(path, before.as_ref()) || has_rows(path, after.as_ref()) {
            self.databases.insert(database_of(&versions.target).to_owned());
        }
        let removes_placeholder =
            after.is_none() && self.start.placeholders.contains(&versions.target);
        let is_stale = versions.stale
            && !removes_placeholder
            && !(before.is_some() && holds_no_rows(&versions.target));
        let conflict = match (&before, is_stale, self.area.lower_for(&versions.target)) {
            (_, true, None) => Some(CHANGED.to_owned()),
            (_, true, Some(_)) => Some("differs from what the command was shown".to_owned()),
            // Locks do not cross the overlay, so the command could not have known.
            (Some(Node::File { .. }), ..) => self.writers.obstacle(&versions.target),
            _ => None,
        };
        self.staged.conflicts.extend(conflict.map(|why| format!("{} {why}", path.display())));
        self.staged.origins.push(Origin {
            is_doubtful: versions.is_doubtful,
            ..Origin::new(source, versions.real.as_ref().map(|real| real.stamp))
        });
        self.staged.effects.push(Effect::new(path.into(), before, after));
    }
}

/// Whether what is at `path` has changed, or has come there, since `time`. `path` is as the log
/// spells it, and `earlier` is the workspace `root` at any time before.
pub(super) fn has_changed_since(
    root: &Path,
    path: &Path,
    time: Moment,
    earlier: &Snapshot,
) -> bool {
    let stamp =
        |path: &Path| disk::stat(&join(root, path)).ok().flatten().map(|stat| Stamp::of(&stat));
    let Some(now) = stamp(path) else { return false };
    // Renaming a folder stamps it and the one above it, but nothing inside.
    let may_have_moved = |folder: &Path| {
        stamp(folder).is_some_and(|moved| {
            time.precedes(moved.ctime)
                && earlier
                    .stamp(folder)
                    .map_or(path.is_relative() || moved.mtime != moved.ctime, |then| {
                        then.inode != moved.inode
                    })
                && stamp(files::parent(folder)).is_some_and(|above| time.precedes(above.mtime))
        })
    };
    let mut folders = path.ancestors().skip(1).filter(|folder| folder.file_name().is_some());
    time.precedes(now.ctime) || earlier.stamp(path) != Some(now) && folders.any(may_have_moved)
}

/// A rename moves a folder's ctime without its mtime, and changes the folder above. A later change
/// of its entries moves both, and then looks like ordinary work in the two folders.
fn basis_beneath(folder: &Path, time: Moment) -> Basis {
    let Some(stamp) = Stamp::at(folder).filter(|stamp| time.precedes(stamp.ctime)) else {
        return Basis::Same;
    };
    match Stamp::at(files::parent(folder)) {
        Some(above) if !time.precedes(above.ctime) => Basis::Same,
        Some(above) if time.precedes(above.mtime) && stamp.ctime != stamp.mtime => Basis::Other,
        _ => Basis::Unknown,
    }
}

/// Whether the command wrote to a file that has since been removed or renamed. Its path is given
/// within the area, and as the log spells it.
pub(super) fn was_removed_since(
    area: &Area,
    (path, logged): (&Path, &Path),
    time: Moment,
    earlier: &Snapshot,
) -> bool {
    let target = join(&area.target, path);
    matches!(earlier.get(logged), Known::Is(Some(Node::File { .. })))
        && was_copied_up(&join(&area.upper, path))
        && target.symlink_metadata().is_err()
        && match Stamp::at(files::parent(&target)) {
            Some(folder) => time.precedes(folder.mtime),
            None => may_have_gone_since(area, files::parent(path), time),
        }
}

/// A `folder` that is missing may have gone before `time`, such as by the previous command. Going
/// later, it would have stamped the nearest one that is left, unless that came there by a rename,
/// which stamps the renamed folder and the one above it.
fn may_have_gone_since(area: &Area, folder: &Path, time: Moment) -> bool {
    let left = folder.ancestors().filter_map(|up| Stamp::at(&join(&area.target, up)));
    let stamped = Vec::from_iter(left.map(|stamp| time.precedes(stamp.ctime)));
    stamped.first() != Some(&false) || stamped.windows(2).any(|pair| pair == [true, true])
}

/// Whether a staged file shows that its writer had seen the `real` one: it begins with all of that,
/// or is a database, which is read afresh for each transaction.
fn builds_on(staged: &Path, real: Option<&Node>) -> bool {
    let Some(Node::File { size, sha256, .. }) = real else { return real.is_none() };
    let start = open_to_read(staged).and_then(|file| Hash::of_reader(file.take(*size)));
    is_database(staged) || start.is_ok_and(|(hash, _)| Some(hash) == *sha256)
}

/// Reads a staged file, which is ours to open whatever its mode.
fn staged_node(
    upper: &Path,
    at: &PathAt<'_>,
    stat: &Stat,
    shown: Option<&Node>,
) -> io::Result<Node> {
    let mode = stat.st_mode;
    let unreadable = disk::kind(stat) == FileType::RegularFile && mode & 0o400 == 0;
    if unreadable {
        chmod(upper, 0o400)?;
    }
    let mut node = disk::node(&at.dir, at.name, stat)?;
    // A new setuid program would lend the person's identity to anyone who runs it.
    let is_new = shown != Some(&node);
    if let Node::File { mode: kept, .. } = &mut node {
        *kept = Mode::of(if is_new { mode & !SETUID_AND_SETGID } else { mode });
        if unreadable || *kept != Mode::of(mode) {
            chmod(upper, kept.bits())?;
        }
    }
    Ok(node)
}

fn chmod(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o7777))
}
