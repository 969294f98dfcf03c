//! A skill's files, and the digest over them. `skillrein help digest` specifies the digest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use rustix::fs::{FileType, Mode, OFlags};

use super::{Contents, Hashes, Listing, is_skill_md, links::Checkout};
use crate::{
    base::{
        Context, Error, Result, files, nofollow,
        walk::{self, Walk},
    },
    model::{Digest, Hash},
};

pub const META_DIR: &str = ".skill-meta";
pub const MAX_FILES: usize = 100_000;
pub const MAX_DEPTH: usize = 64;
pub const MAX_SKILL_MD: u64 = 4 << 20;
const KERNEL_LINK_LIMIT: u32 = 40;
const LITTER: [&str; 6] =
    ["__pycache__", ".DS_Store", "Thumbs.db", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// Whether a path within a skill is, or lies in, something that tools leave behind.
pub fn is_litter(path: &Path) -> bool {
    path.iter().any(|name| LITTER.iter().any(|litter| name == *litter))
}

/// Whether a path within a skill is left out of the digest, and so is never served.
pub fn is_outside_digest(path: &Path) -> bool {
    path.starts_with(META_DIR) || path.starts_with(".git") || is_litter(path)
}

/// Removes the litter from a folder that is within the limits. Compiled caches can be loaded in
/// place of the code that was approved, by a program that runs outside skillrein.
pub fn clear_litter(dir: &Path) -> Result<()> {
    let mut walk = Walk::new(dir);
    while let Some(entry) = walk.next() {
        let entry = entry.or_else(|folder| Err(folder.cause).at("list", dir.join(folder.path)))?;
        let (name, path) = (Path::new(entry.name()), dir.join(&entry.path));
        if is_outside_digest(name) {
            walk.skip_contents();
        }
        if is_litter(name) && entry.kind.is_dir() {
            files::remove_tree(&path)?;
        } else if is_litter(name) {
            fs::remove_file(&path).at("remove", &path)?;
        }
    }
    Ok(())
}

/// Whether the folder holds nothing that the digest overlooks.
pub fn is_all_in_digest(dir: &Path) -> bool {
    Walk::new(dir).all(|entry| entry.is_ok_and(|entry| !is_outside_digest(&entry.path)))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File { executable: bool },
    Symlink { target: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: EntryKind,
    pub size: u64,
    /// Of a file's bytes, or of a symlink's target.
    pub hash: Hash,
}

impl Entry {
    pub fn file(mode: u32, size: u64, hash: Hash) -> Self {
        Self { kind: EntryKind::File { executable: mode & 0o100 != 0 }, size, hash }
    }

    pub fn symlink(target: PathBuf) -> Self {
        let bytes = target.as_os_str().as_bytes();
        Self {
            size: bytes.len() as u64,
            hash: Hash::of(bytes),
            kind: EntryKind::Symlink { target },
        }
    }
}

/// Everything that the digest covers, by path within the skill.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    pub entries: BTreeMap<PathBuf, Entry>,
}

impl Tree {
    pub fn read(root: &Path) -> Result<Self> {
        Self::read_with(root, &Hashes::default(), &mut Contents::none())
    }

    /// Leaves the bytes of small files in `contents`, as far as it has room.
    pub fn read_with(root: &Path, hashes: &Hashes, contents: &mut Contents) -> Result<Self> {
        Self::read_in(root, || Checkout::around(root), hashes, contents)
    }

    /// Links are followed within the plain folder `top`, in place of a repository.
    pub fn read_within(root: &Path, top: &Path) -> Result<Self> {
        let around = || Checkout::of_folder(root, top);
        Self::read_in(root, around, &Hashes::default(), &mut Contents::none())
    }

    fn read_in(
        root: &Path,
        around: impl FnOnce() -> Option<Checkout>,
        hashes: &Hashes,
        contents: &mut Contents,
    ) -> Result<Self> {
        let read = || {
            // Listing comes first so that a skill past the limits is refused before any hashing.
            let listed = list(root)?;
            let dir = File::open(root).at("open", root)?;
            // Tools for dotfiles link each command by itself. What counts is the page that it leads to.
            let follows_pages = root.ends_with("commands")
                && listed.iter().all(|(path, _)| !is_skill_md(path.as_os_str()));
            let entry = |(path, kind): (PathBuf, FileType)| {
                let entry = match kind {
                    FileType::Symlink if follows_pages && is_link_to_page(&root.join(&path)) => {
                        open_listed(&dir, &path).and_then(|file| hashes.entry(&file, contents))
                    }
                    FileType::Symlink => {
                        nofollow::read_link(&dir, &path).map(Entry::symlink).map_err(Into::into)
                    }
                    _ => open_file(&dir, &path).and_then(|file| hashes.entry(&file, contents)),
                };
                let entry = entry.at("read", root.join(&path))?;
                Ok((path, entry))
            };
            let entries = listed.into_iter().map(entry).collect::<Result<_>>()?;
            Self { entries }.with_linked_files(around, hashes, contents)
        };
        read().map_err(Error::blame_input)
    }

    fn with_linked_files(
        mut self,
        around: impl FnOnce() -> Option<Checkout>,
        hashes: &Hashes,
        contents: &mut Contents,
    ) -> Result<Self> {
        let links = Vec::from_iter(self.escaping_links().map(Path::to_owned));
        let Some(checkout) = links.first().and_then(|_| around()) else {
            return Ok(self);
        };
        for link in links {
            let fits = |files: &Vec<_>| self.entries.len() + files.len() <= MAX_FILES;
            for (path, real) in checkout.files_behind(&link).filter(fits).unwrap_or_default() {
                let file = nofollow::open_to_read(&real).and_then(regular);
                let entry =
                    file.and_then(|file| hashes.entry(&file, contents)).at("read", &real)?;
                self.entries.remove(&link);
                self.entries.insert(path, entry);
            }
        }
        Ok(self)
    }

    pub fn digest(&self) -> Digest {
        Listing::of(self).digest()
    }

    /// One line for each path that differs from `old`.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        Listing::of(self).changes_since(&Listing::of(old), None)
    }

    /// The SKILL.md at its top, however that is capitalised.
    pub fn skill_md(&self) -> Option<&Path> {
        self.entries.keys().map(PathBuf::as_path).find(|path| is_skill_md(path.as_os_str()))
    }

    /// The file that `path` leads to, if it is one of the skill's own.
    pub fn resolve(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(&self.follow(PathBuf::new(), path, &mut { KERNEL_LINK_LIMIT })?)
    }

    /// The symlinks that lead out of the skill, directly or through other links.
    pub fn escaping_links(&self) -> impl Iterator<Item = &Path> {
        let links =
            self.entries.iter().filter(|(_, e)| matches!(e.kind, EntryKind::Symlink { .. }));
        links
            .map(|(path, _)| path.as_path())
            .filter(|path| self.follow(PathBuf::new(), path, &mut { KERNEL_LINK_LIMIT }).is_none())
    }

    /// Resolves `path` from `at` as the kernel would; `None` once it leaves the tree.
    fn follow(&self, mut at: PathBuf, path: &Path, links_left: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => at.pop().then_some(())?,
                Component::RootDir | Component::Prefix(_) => return None,
                Component::Normal(name) => match self.entries.get(&at.join(name)) {
                    Some(Entry { kind: EntryKind::Symlink { target }, .. }) => {
                        *links_left = links_left.checked_sub(1)?;
                        at = self.follow(at, target, links_left)?;
                    }
                    _ => at.push(name),
                },
            }
        }
        Some(at)
    }

    /// Copies these entries from `source` into the empty folder `copy`, and proves the copy.
    pub fn copy(&self, source: &Path, copy: &Path) -> Result<()> {
        let dir = File::open(source).at("open", source)?;
        for (path, entry) in &self.entries {
            let to = copy.join(path);
            let write = || {
                fs::create_dir_all(files::parent(&to))?;
                match &entry.kind {
                    EntryKind::Symlink { target } => symlink(target, &to),
                    EntryKind::File { executable } => {
                        let mode = if *executable { 0o755 } else { 0o644 };
                        let mut file =
                            File::options().write(true).create_new(true).mode(mode).open(&to)?;
                        io::copy(&mut open_listed(&dir, path)?, &mut file).map(drop)
                    }
                }
            };
            write().at("copy", source.join(path))?;
        }
        if Self::read(copy)? != *self {
            return Err(Error::check(format!("{} changed while it was read", source.display()))
                .help("wait until nothing writes to it, then try again"));
        }
        Ok(())
    }

    /// Makes the copy at `root` durable.
    pub fn sync(&self, root: &Path) -> Result<()> {
        let regular = self.entries.iter().filter(|(_, e)| matches!(e.kind, EntryKind::File { .. }));
        let folders: BTreeSet<&Path> =
            self.entries.keys().flat_map(|p| p.ancestors().skip(1)).collect();
        let mut paths = regular.map(|(path, _)| path.as_path()).chain(folders);
        paths.try_for_each(|path| files::sync(&root.join(path)))
    }
}

/// Opens a regular file under `dir`, even if its path is swapped for a link or FIFO meanwhile.
pub fn open_file(dir: &File, path: &Path) -> io::Result<File> {
    regular(nofollow::open_beneath(dir, path, OFlags::RDONLY | OFlags::NONBLOCK)?.into())
}

/// For a file of a tree, which may lie behind a link. Whoever reads it must prove its hash.
pub fn open_listed(dir: &File, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    regular(rustix::fs::openat(dir, path, flags, Mode::empty())?.into())
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn is_link_to_page(link: &Path) -> bool {
    is_page(link) && link.canonicalize().is_ok_and(|target| is_page(&target) && target.is_file())
}

fn regular(file: File) -> io::Result<File> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

/// The files and symlinks that the digest covers, if they are within the limits.
fn list(root: &Path) -> Result<Vec<(PathBuf, FileType)>> {
    let past = |limit: &str| {
        Err(Error::input(format!("{} is over the limit of {limit}", root.display()))
            .help("move what the skill does not need out of its folder"))
    };
    let (mut walk, mut found, mut folders) = (Walk::new(root), Vec::new(), 0);
    while let Some(entry) = walk.next() {
        let walk::Entry { path, depth, kind, .. } =
            entry.or_else(|folder| Err(folder.cause).at("list", root.join(folder.path)))?;
        if is_outside_digest(&path) {
            walk.skip_contents();
        } else if depth > MAX_DEPTH {
            return past("64 levels of folders");
        } else if found.len().max(folders) == MAX_FILES {
            return past("100,000 files");
        } else if kind.is_dir() {
            folders += 1;
        } else if !kind.is_file() && !kind.is_symlink() {
            let what = format!("{} is a FIFO, socket or device", root.join(path).display());
            return Err(Error::input(what).help("remove it: a skill holds only files and links"));
        } else if is_skill_md(path.as_os_str())
            && root.join(&path).metadata().is_ok_and(|meta| meta.len() > MAX_SKILL_MD)
        {
            return past("4 MiB of SKILL.md");
        } else {
            found.push((path, kind));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_through_other_links() {
        let links = [
            ("inside", "sub/../SKILL.md"),
            ("sub/top", ".."),
            ("absolute", "/etc/hosts"),
            ("up", "../sibling"),
            ("indirect", "sub/top/.."),
            ("loop", "loop"),
        ];
        let entries = links.map(|(path, target)| (path.into(), Entry::symlink(target.into())));
        let tree = Tree { entries: entries.into() };
        let escaping = Vec::from_iter(tree.escaping_links());
        assert_eq!(escaping, ["absolute", "indirect", "loop", "up"].map(Path::new));
    }
}
