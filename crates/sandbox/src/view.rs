//! What a command can see: a list of layers, each at a path of the sandbox's root.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    admitted::{Admitted, AdmittedFolder},
    base::{
        files::children,
        home::{Home, resolve},
    },
    model::{PathGlob, RawPath, secret_file::SecretFormat},
};

use super::{KIT, Role, closed::Closed, init::socket_tools, links, mounts::HostMounts};

/// The most files that one pattern with wildcards can bring into view, or hide.
pub const MAX_MATCHES: usize = 2000;

/// In order of precedence: of two layers at one path, the later kind stays.
#[derive(Clone, Debug)]
pub(super) enum Layer {
    /// An empty, read-only folder.
    Empty,
    /// In place of an empty home folder: this folder, which is writable and never committed.
    Home(PathBuf),
    Link(PathBuf),
    /// Credentials. Hidden, unless a grant names them or something inside them.
    Veil,
    /// A read-only file or folder of our own making.
    Substitute(PathBuf),
    /// The host's files, read-only.
    System,
    /// Writable, but kept in this folder and never committed; a relative one is among the caches.
    /// `over_host` starts from the host's files.
    Private {
        dir: PathBuf,
        over_host: bool,
    },
    /// The host's files, read-only, by a grant.
    Granted,
    /// Staged, showing only what these patterns match.
    Partial(Vec<PathGlob>),
    /// Staged, showing the host's files.
    Live,
    /// A secret file's copy with placeholders, read-only.
    Mask(PathBuf),
    /// Staged, showing the bytes in this folder instead of the host's.
    Pinned(PathBuf, Role),
    /// Hidden, with everything inside.
    Hidden,
}

impl Layer {
    fn precedence(&self) -> u8 {
        match self {
            Self::Empty | Self::Home(_) => 0,
            Self::Link(_) => 1,
            Self::Veil => 2,
            Self::Substitute(_) => 3,
            Self::System => 4,
            Self::Private { .. } => 5,
            Self::Granted => 6,
            Self::Partial(_) => 7,
            Self::Live => 8,
            Self::Mask(_) => 9,
            Self::Pinned(..) => 10,
            Self::Hidden => 11,
        }
    }
}

/// What a command would find at a path of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    Shown,
    Absent,
    /// Kept from it on purpose, even inside a granted folder.
    Withheld,
}

/// The masked files that one repository tracks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrackedMasks {
    pub index: RawPath,
    /// As the index spells them.
    pub files: Vec<RawPath>,
}

#[derive(Clone)]
pub struct View {
    pub(super) home: Home,
    /// This command's own folder, for its layers.
    pub(super) staging: PathBuf,
    pub(super) layers: BTreeMap<PathBuf, Layer>,
    pub(super) host_mounts: HostMounts,
    /// What could not be arranged as asked, for the person.
    pub(super) notices: Vec<String>,
    /// Mounts that git is to see behind.
    pub(super) not_for_git: Vec<PathBuf>,
    /// Staged paths that start out deleted.
    pub(super) erased: Vec<PathBuf>,
    /// Staged folders that may themselves be removed.
    pub(super) removable: Vec<PathBuf>,
    /// A staged folder whose layer is that of the commands that are running.
    pub(super) shared: Option<PathBuf>,
    pub tracked_masks: Vec<TrackedMasks>,
    /// The masked files that a command may delete.
    pub removable_masks: Vec<RawPath>,
    /// The file of patterns that the person's git ignores everywhere.
    pub(super) git_ignore: Option<PathBuf>,
    /// The client certificates and keys that git's settings in the sandbox name.
    pub git_certificate_files: Vec<PathBuf>,
    /// In bytes, if the operator has set one.
    pub memory_limit: Option<u64>,
    pub(super) closed: Option<Closed>,
    /// For an agent, which would load what it wrote there before that was judged.
    pub are_skills_read_only: bool,
    /// /tmp is the session's, and no grant replaces it.
    shares_tmp: bool,
}

impl View {
    /// A view with a private /tmp and an empty home folder.
    pub fn new(home: &Home, staging: &Path) -> Self {
        let mut view = Self {
            home: home.clone(),
            staging: staging.to_owned(),
            layers: BTreeMap::new(),
            host_mounts: HostMounts::read(),
            notices: Vec::new(),
            not_for_git: Vec::new(),
            erased: Vec::new(),
            shared: None,
            tracked_masks: Vec::new(),
            removable_masks: Vec::new(),
            removable: Vec::new(),
            git_ignore: None,
            git_certificate_files: Vec::new(),
            memory_limit: None,
            closed: None,
            are_skills_read_only: false,
            shares_tmp: false,
        };
        view.lend(&Self::tmp(staging), Path::new("/tmp"), true);
        view.lend(&staging.join("var-tmp"), Path::new("/var/tmp"), true);
        view.put(&home.user, Layer::Empty);
        [&home.config, &home.state].into_iter().for_each(|own| view.hide(own));
        view
    }

    /// Where the private /tmp is kept.
    pub fn tmp(staging: &Path) -> PathBuf {
        staging.join("tmp")
    }

    /// For a /tmp that a harness sees too. It has mounts on the `reserved` names, which a command
    /// could take away by removing them, unless they are mounts here as well.
    pub fn share_tmp(&mut self, reserved: &[PathBuf]) {
        for path in reserved.iter().map(PathBuf::as_path).chain([Path::new(KIT)]) {
            let is_file = path.metadata().is_ok_and(|meta| !meta.is_dir());
            let stub = if is_file { Layer::Substitute("/dev/null".into()) } else { Layer::Empty };
            self.layers.entry(path.to_owned()).or_insert(stub);
        }
        self.shares_tmp = true;
    }

    /// Shows a folder or file of ours at another path.
    pub fn lend(&mut self, from: &Path, at: &Path, writable: bool) {
        let private = Layer::Private { dir: from.to_owned(), over_host: false };
        self.put(at, if writable { private } else { Layer::Substitute(from.to_owned()) });
    }

    /// An empty folder that cannot be removed, nor written to.
    pub fn shut(&mut self, path: &Path) {
        self.put(path, Layer::Empty);
    }

    /// Puts `own` in place of git's `programs`, so that git can run behind some mounts.
    pub fn stand_in_for_git(&mut self, own: &Path, programs: &[PathBuf]) {
        programs.iter().for_each(|program| self.lend(own, program, false));
        self.not_for_git.extend_from_slice(programs);
    }

    /// For a command that is to find the sockets of others. It needs git's stand-in.
    pub fn stand_in_for_socket_tools(&mut self) {
        let stand_in = self.not_for_git.first().and_then(|git| self.layers.get(git)).cloned();
        if let Some(Layer::Substitute(own)) = stand_in {
            self.stand_in_for_git(&own, &socket_tools::programs());
        }
    }

    /// For an entry of a staged folder. Its deletion is among the effects.
    pub fn erase(&mut self, path: &Path) {
        self.erased.push(path.to_owned());
    }

    pub fn keep_from_git(&mut self, folder: &Path) {
        self.not_for_git.push(folder.to_owned());
    }

    /// Where it has a layer.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.layers.keys().map(PathBuf::as_path)
    }

    pub fn sight(&self, path: &Path) -> Sight {
        let layers = || path.ancestors().filter_map(|up| self.layers.get(up));
        match layers().next() {
            _ if layers().any(|layer| matches!(layer, Layer::Hidden)) => Sight::Withheld,
            Some(Layer::Veil) => Sight::Withheld,
            Some(Layer::Substitute(_))
                if path.starts_with(&self.home.user) || SecretFormat::of(path).is_some() =>
            {
                Sight::Withheld
            }
            Some(Layer::Partial(globs)) if !globs.iter().any(|glob| glob.matches(path)) => {
                Sight::Absent
            }
            None
            | Some(
                Layer::Empty
                | Layer::Home(_)
                | Layer::Link(_)
                | Layer::Private { over_host: false, .. },
            ) => Sight::Absent,
            _ => Sight::Shown,
        }
    }

    /// Whether a command finds nothing of the host's at `path` only for want of a grant.
    pub fn lacks(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|up| self.layers.get(up));
        self.sight(path) == Sight::Absent
            && !matches!(nearest, Some(Layer::Private { .. }))
            && !["/proc", "/dev", "/run", KIT].iter().any(|own| path.starts_with(own))
    }

    /// Has programs write their profiles to `folder`, unless a grant shows the real home folder. It
    /// comes after all other layers.
    pub fn lend_home(&mut self, folder: &Path) {
        let home = self.home.user.clone();
        // It can only be bound, and Landlock would let its FIFOs be written with the rest of the home.
        let cannot_be_sealed = |(at, layer): (&PathBuf, &Layer)| {
            matches!(layer, Layer::System | Layer::Granted)
                && at.starts_with(&home)
                && self.host_mounts.beneath(at).is_some()
        };
        if self.layers.iter().any(cannot_be_sealed) {
            return;
        }
        let Some(layer @ Layer::Empty) = self.layers.get_mut(&home) else { return };
        *layer = Layer::Home(folder.to_owned());
        // What leads to a layer stays read-only, or a write beside the workspace would seem to succeed.
        let tops = self.paths().filter_map(|at| at.strip_prefix(&home).ok()?.iter().next());
        let visible = tops.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
        for top in Vec::from_iter(visible.map(|name| home.join(name))) {
            self.layers.entry(top).or_insert(Layer::Empty);
        }
    }

    /// Stages a folder without showing what is in it.
    pub fn stage_empty(&mut self, folder: &Path) {
        self.put(folder, Layer::Partial(Vec::new()));
    }

    /// Lets a `folder` that is staged be removed or renamed, without showing what is beside it.
    pub fn make_removable(&mut self, folder: &Path) {
        if matches!(self.layers.get(folder), Some(Layer::Live)) && !self.host_mounts.has(folder) {
            self.stage_empty(folder.parent().unwrap_or(folder));
            self.removable.push(folder.to_owned());
        }
    }

    /// Stages a file or folder that may be read. A folder that holds other layers stays read-only,
    /// since staging it would replace them.
    pub fn stage_readable(&mut self, glob: &PathGlob) {
        if self.paths().any(|at| at != glob.base && at.starts_with(&glob.base)) {
            return self.grant_read(glob);
        }
        if glob.base.is_file() && matches!(self.layers.get(&glob.base), Some(Layer::Granted)) {
            self.layers.remove(&glob.base);
        }
        self.grant_write(glob);
    }

    /// Shows `copy` in place of a pinned folder of skills. It has the same skills, and drafts.
    pub fn add_drafts(&mut self, at: &Path, copy: &Path) {
        if let Some(Layer::Pinned(bytes, _)) = self.layers.get_mut(at) {
            copy.clone_into(bytes);
        }
    }

    /// Something that is withheld inside `folder`, and that the harness itself can read.
    pub fn withheld_in(&self, folder: &Path) -> Option<&Path> {
        let inside = self.layers.range(folder.to_owned()..).map(|(at, _)| at.as_path());
        let is_own = |at: &Path| at == self.home.config || at == self.home.state;
        inside
            .take_while(|at| at.starts_with(folder))
            .find(|at| !is_own(at) && self.sight(at) == Sight::Withheld && at.exists())
    }

    /// Stages a folder as it is on the host.
    pub fn stage(&mut self, folder: &Path) {
        self.put(folder, Layer::Live);
    }

    /// For a view that was made a while ago.
    pub fn reread_mounts(&mut self) {
        self.host_mounts = HostMounts::read();
    }

    /// Such a folder is staged in pieces, of which the topmost is a copy.
    pub fn has_mount_in(&self, folder: &Path) -> bool {
        self.host_mounts.beneath(folder).is_some()
    }

    /// For a folder that is staged already. The mount comes when the sandbox is built.
    pub fn share(&mut self, folder: &Path) {
        self.shared = Some(folder.to_owned());
    }

    /// Stages a skill's folder, but shows its admitted bytes there.
    pub fn pin(&mut self, skill: &Admitted) {
        self.route(&skill.dir().named);
        self.put(&skill.dir().path, Layer::Pinned(skill.bytes().into(), Role::Skills(Vec::new())));
    }

    /// The same for a folder of skills. `links` is as in `Role::Skills`.
    pub fn pin_folder(
        &mut self,
        at: &Path,
        skills: &AdmittedFolder,
        links: Vec<(PathBuf, PathBuf)>,
    ) {
        self.put(at, Layer::Pinned(skills.path().into(), Role::Skills(links)));
    }

    /// Shows a `copy` in place of the secret file at `path`.
    pub fn mask(&mut self, path: &Path, copy: &Path) {
        self.put(path, Layer::Mask(copy.to_owned()));
    }

    /// What git ignores in every repository, for a command with this view.
    pub fn ignored_by_git(&self) -> Vec<u8> {
        let shown =
            self.git_ignore.iter().filter(|file| self.sight(&resolve(file)) == Sight::Shown);
        shown.flat_map(|file| fs::read(file).unwrap_or_default()).collect()
    }

    pub fn hide(&mut self, path: &Path) {
        self.put(path, Layer::Hidden);
    }

    /// Hides all that a pattern matches. False if that is too much to hide.
    #[must_use]
    pub fn hide_matches(&mut self, glob: &PathGlob) -> bool {
        let Expansion { matches, unlisted } = expand(glob);
        // A command could still open a file there by its name.
        matches.iter().chain(&unlisted).for_each(|path| self.hide(path));
        matches.len() + unlisted.len() <= MAX_MATCHES
    }

    pub fn grant_read(&mut self, glob: &PathGlob) {
        let mut matches = self.matches(glob);
        if matches.iter().any(|path| path.parent().is_none()) {
            // The sandbox has its own of these, and /run is where the sockets are.
            let own = ["/proc", "/sys", "/dev", "/run", "/tmp"].map(Path::new);
            matches = children(Path::new("/"));
            matches.retain(|path| !own.contains(&path.as_path()));
            matches.push(self.home.user.clone());
        }
        matches.iter().for_each(|path| self.grant(path, Layer::Granted));
    }

    pub fn grant_write(&mut self, glob: &PathGlob) {
        // A file, or a folder still to be made, is staged through the folder above it.
        let Some(folder) = glob.base.ancestors().find(|path| path.is_dir()) else { return };
        let whole = folder == glob.base && glob.is_whole_tree();
        if let Some(mount) =
            self.host_mounts.beneath(folder).filter(|_| whole || folder.parent().is_none())
        {
            let (folder, mount) = (folder.display(), mount.display());
            self.notices.push(format!(
                "{folder} cannot be staged, since {mount} is a mount; grant a folder inside it"
            ));
        } else if whole {
            self.grant(folder, Layer::Live);
        } else {
            self.put(folder, Layer::Partial(vec![glob.clone()]));
            for inner in
                self.matches(glob).iter().filter(|path| path.is_dir() && !path.is_symlink())
            {
                self.grant(inner, Layer::Live);
            }
        }
    }

    /// Recreates the symlinks on the way to `path`, and returns where it leads.
    pub fn route(&mut self, path: &Path) -> Option<PathBuf> {
        let recreate = |at: &Path| {
            let target =
                at.symlink_metadata()?.is_symlink().then(|| fs::read_link(at)).transpose()?;
            Ok(target.inspect(|target| self.put(at, Layer::Link(target.clone()))))
        };
        links::follow(path, recreate).ok()
    }

    fn grant(&mut self, path: &Path, layer: Layer) {
        if let Ok(target) = fs::read_link(path) {
            return self.put(path, Layer::Link(target));
        }
        if self.home.user.starts_with(path) {
            self.put(&self.home.user.clone(), layer.clone());
        }
        self.put(path, layer);
    }

    fn matches(&mut self, glob: &PathGlob) -> Vec<PathBuf> {
        let mut matches = expand(glob).matches;
        if matches.len() > MAX_MATCHES {
            matches.truncate(MAX_MATCHES);
            let base = glob.base.display();
            self.notices.push(format!("a grant under {base} shows only its first {MAX_MATCHES} matches; grant the folder instead"));
        }
        matches
    }

    pub(super) fn put(&mut self, path: &Path, layer: Layer) {
        let in_shared_memory = path.parent().is_some_and(|up| up.starts_with("/dev/shm"));
        let kernels =
            ["/proc", "/dev"].iter().any(|own| path.starts_with(own)) && !in_shared_memory;
        if kernels || path.parent().is_none() || self.shares_tmp && path == "/tmp" {
            return;
        }
        // Below /tmp, what leads to a layer is read-only, or a write beside the workspace would
        // seem to succeed and then vanish.
        let temporary =
            |up: &&Path| up.parent().is_some_and(|parent| parent == "/tmp" || parent == "/var/tmp");
        if let Some(top) =
            path.ancestors().skip(1).find(temporary).filter(|_| !matches!(layer, Layer::Hidden))
        {
            self.layers.entry(top.to_owned()).or_insert(Layer::Empty);
        }
        let merged = match (self.layers.remove(path), layer) {
            (Some(Layer::Partial(old)), Layer::Partial(new)) => Layer::Partial([old, new].concat()),
            (Some(Layer::System | Layer::Granted), Layer::Partial(_))
            | (Some(Layer::Partial(_)), Layer::System | Layer::Granted) => Layer::Live,
            (Some(Layer::Private { dir, .. }), Layer::Granted) => {
                Layer::Private { dir, over_host: true }
            }
            (Some(old), new) if old.precedence() > new.precedence() => old,
            (_, new) => new,
        };
        self.layers.insert(path.to_owned(), merged);
    }
}

#[derive(Default)]
pub(super) struct Expansion {
    /// The topmost paths that match.
    pub matches: Vec<PathBuf>,
    /// Folders that may hold matches, and could not be listed.
    unlisted: Vec<PathBuf>,
}

/// What a pattern matches now. Stops at one past `MAX_MATCHES`.
pub(super) fn expand(glob: &PathGlob) -> Expansion {
    let (mut found, mut pending) = (Expansion::default(), vec![glob.base.clone()]);
    while let Some(path) = pending.pop().filter(|_| found.matches.len() <= MAX_MATCHES) {
        let meta = match path.symlink_metadata() {
            Ok(meta) => meta,
            // A command can open up a folder of its user's, since the change of mode is only staged.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let shut = path.ancestors().find(|up| up.symlink_metadata().is_ok());
                found.unlisted.extend(shut.map(Path::to_owned));
                continue;
            }
            Err(_) => continue,
        };
        if glob.matches(&path) {
            found.matches.push(path);
        } else if meta.is_dir() && glob.reaches_into(&path) && path != Path::new("/proc") {
            match fs::read_dir(&path).and_then(|entries| entries.collect::<io::Result<Vec<_>>>()) {
                Ok(entries) => pending.extend(entries.iter().map(fs::DirEntry::path)),
                Err(_) => found.unlisted.push(path),
            }
        }
    }
    found.unlisted.dedup();
    found
}
