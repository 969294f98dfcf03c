//! A skill's files, read so that what is scanned is what the digest covers.

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::HashMap,
    fs::File,
    io::{self, Read},
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

use memchr::{memchr, memchr_iter};
use skillrein_core::{
    base::{Context, Error, Result, files},
    model::Hash,
    skill::{Contents, Entry, EntryKind, Tree},
};

use super::kind::Kind;

/// Larger files are identified by their first bytes and never loaded.
pub const MAX_FILE: u64 = 4 << 20;
pub const HEAD: usize = 1024;

/// A file's position in its bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(usize);

impl FileId {
    pub fn at(self, line: usize) -> Location {
        Location { file: self, line }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub file: FileId,
    pub line: usize,
}

impl Location {
    /// A number that is this line's alone.
    pub fn number(self) -> usize {
        self.line * 100_000 + self.file.0
    }
}

enum Storage<'a> {
    Folder(&'a Path, File, Option<&'a Contents>),
    /// The text of every file in the tree.
    Memory(&'a str),
}

pub struct Bundle<'a> {
    storage: Storage<'a>,
    tree: &'a Tree,
    by_hash: OnceLock<HashMap<Hash, FileId>>,
    /// Sorted by path, as the tree is.
    files: Vec<(&'a Path, &'a Entry)>,
}

impl<'a> Bundle<'a> {
    pub fn open(root: &'a Path, tree: &'a Tree) -> Result<Self> {
        Self::with_contents(root, tree, None)
    }

    /// As `open`, but what `kept` holds is not read again.
    pub(super) fn with_contents(
        root: &'a Path,
        tree: &'a Tree,
        kept: Option<&'a Contents>,
    ) -> Result<Self> {
        Ok(Self::new(Storage::Folder(root, File::open(root).at("open", root)?, kept), tree))
    }

    pub(super) fn in_memory(text: &'a str, tree: &'a Tree) -> Self {
        Self::new(Storage::Memory(text), tree)
    }

    fn new(storage: Storage<'a>, tree: &'a Tree) -> Self {
        let files = tree.entries.iter().map(|(path, entry)| (path.as_path(), entry)).collect();
        Self { storage, tree, by_hash: OnceLock::new(), files }
    }

    /// The folder that the files are in, unless they are only in memory.
    pub(super) fn root(&self) -> Option<&'a Path> {
        match self.storage {
            Storage::Folder(root, ..) => Some(root),
            Storage::Memory(_) => None,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (FileId, &'a Path, &'a Entry)> {
        self.files.iter().enumerate().map(|(n, (path, entry))| (FileId(n), *path, *entry))
    }

    pub fn find(&self, path: &Path) -> Option<FileId> {
        self.files.binary_search_by(|(other, _)| (*other).cmp(path)).ok().map(FileId)
    }

    pub fn path(&self, file: FileId) -> &'a Path {
        self.files.get(file.0).map_or(Path::new(""), |(path, _)| path)
    }

    /// A file with the bytes that a symlink leads to, unless it leads outside or to a folder.
    pub fn target(&self, link: FileId) -> Option<FileId> {
        let entry = self.tree.resolve(self.path(link))?;
        let regular =
            self.files().filter(|(_, _, entry)| matches!(entry.kind, EntryKind::File { .. }));
        let by_hash = self
            .by_hash
            .get_or_init(|| regular.map(|(file, _, entry)| (entry.hash, file)).collect());
        by_hash.get(&entry.hash).copied()
    }

    pub fn is_executable(&self, file: FileId) -> bool {
        self.files
            .get(file.0)
            .is_some_and(|(_, entry)| entry.kind == EntryKind::File { executable: true })
    }

    pub fn size(&self, file: FileId) -> u64 {
        self.files.get(file.0).map_or(0, |(_, entry)| entry.size)
    }

    /// All of a file's bytes, proved against the tree; only the head of one over [`MAX_FILE`].
    /// A symlink has none.
    pub fn read(&self, file: FileId) -> Result<Cow<'a, [u8]>> {
        let Some((path, entry @ Entry { kind: EntryKind::File { .. }, .. })) =
            self.files.get(file.0)
        else {
            return Ok(Cow::default());
        };
        let (root, dir) = match &self.storage {
            Storage::Folder(root, dir, contents) => {
                match contents.and_then(|kept| kept.of(entry)) {
                    Some(bytes) => return Ok(bytes.into()),
                    None => (root, dir),
                }
            }
            Storage::Memory(text) => return Ok(text.as_bytes().into()),
        };
        let whole = entry.size <= MAX_FILE;
        let read = || -> io::Result<Vec<u8>> {
            let most = if whole { entry.size + 1 } else { HEAD as u64 };
            let mut bytes = Vec::with_capacity(most as usize);
            skillrein_core::skill::open_listed(dir, path)?.take(most).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let bytes = read().at("read", root.join(path))?;
        if whole && Hash::of(&bytes) != entry.hash {
            let path = root.join(path);
            return Err(Error::check(format!("{} changed while it was read", path.display()))
                .help("wait until nothing writes to it, then try again"));
        }
        Ok(bytes.into())
    }

    /// A file's text for a person to read; `None` if it is absent, binary or too large.
    pub fn shown(&self, path: &Path) -> Result<Option<String>> {
        let Some(file) = self.find(path).filter(|file| self.size(*file) <= MAX_FILE) else {
            return Ok(None);
        };
        let bytes = self.read(file)?;
        Ok((!matches!(Kind::of(path, &bytes), Kind::Binary(_)))
            .then(|| text_of(&bytes).into_owned()))
    }

    pub fn text(&self, file: FileId) -> Result<String> {
        self.read(file).map(|bytes| text_of(&bytes).into_owned())
    }
}

/// Where a relative path written in `file` leads; `None` if it leaves the skill.
pub fn beside(file: &Path, target: &Path) -> Option<PathBuf> {
    let mut path = file.parent()?.to_owned();
    for component in target.components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => path.pop().then_some(())?,
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

/// Text in any usual encoding, with `\n` line ends. Interpreters and models read on past a bad
/// byte, so the scanner does too.
pub fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.starts_with('\u{feff}')
        && memchr(b'\r', bytes).is_none()
    {
        return text.into();
    }
    files::decode_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n").into()
}

/// Finds the line numbers of byte offsets.
pub struct Lines<'a> {
    text: &'a str,
    ends: OnceCell<Vec<usize>>,
}

impl<'a> Lines<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, ends: OnceCell::new() }
    }

    pub fn at(&self, offset: usize) -> usize {
        let ends = self.ends.get_or_init(|| memchr_iter(b'\n', self.text.as_bytes()).collect());
        1 + ends.partition_point(|end| *end < offset)
    }
}
