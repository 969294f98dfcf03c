//! The effects that a file tool would have.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::disk,
    base::{Context, Error, Result},
    model::{Effect, Hash, Mode, Node},
};
use skillrein_sandbox::{Origin, Source};

/// A larger file is edited without a prediction.
const MAX_PREDICTED: u64 = 16 << 20;

pub struct Draft {
    /// Holds the new files, for diffs and commits.
    folder: tempfile::TempDir,
    /// Each folder before what is inside it.
    pub effects: Vec<Effect>,
    pub origins: Vec<Origin>,
}

impl Draft {
    pub fn new(scratch: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(scratch).at("create a folder in", scratch)?;
        Ok(Self { folder, effects: Vec::new(), origins: Vec::new() })
    }

    /// As an earlier edit of the same call leaves it. A missing file is empty.
    pub fn text_at(&self, path: &Path, root: &Path) -> Option<String> {
        let drafted = self
            .effects
            .iter()
            .zip(&self.origins)
            .find(|(effect, _)| root.join(&effect.path) == path);
        let file = match drafted.map(|(_, origin)| &origin.source) {
            Some(Source::Take(staged)) => staged,
            Some(_) => return None,
            None => path,
        };
        match file.symlink_metadata() {
            Ok(meta) if meta.is_file() && meta.len() <= MAX_PREDICTED => {
                fs::read_to_string(file).ok()
            }
            Ok(_) => None,
            Err(_) => Some(String::new()),
        }
    }

    /// No text is a deletion; a text that is not known is any.
    pub fn add(&mut self, path: &Path, text: Option<Option<String>>, root: &Path) -> Result<()> {
        let seen = disk::observe(path).at("read", path)?;
        let mode = match seen.as_ref().map(|seen| &seen.node) {
            None => 0o644,
            Some(Node::File { mode, .. }) => mode.bits(),
            Some(_) => {
                return Err(Error::check(format!(
                    "refused: {} is not a regular file",
                    path.display()
                )));
            }
        };
        let (after, source) = match text {
            None => (None, Source::None),
            Some(text) => {
                let missing = Vec::from_iter(
                    path.ancestors().skip(1).take_while(|up| up.symlink_metadata().is_err()),
                );
                for dir in missing.into_iter().rev() {
                    let origin = Origin::new(Source::None, None);
                    self.put(dir, None, Some(Node::Dir { mode: Mode::of(0o755) }), origin, root);
                }
                let size = text.as_ref().map_or(0, |text| text.len() as u64);
                let sha256 = text.as_ref().map(Hash::of);
                let source = match text {
                    Some(text) => Source::Take(self.stage(&text, mode)?),
                    None => Source::None,
                };
                (
                    Some(Node::File {
                        mode: Mode::of(mode),
                        size,
                        sha256,
                        sparse: None,
                        staged: None,
                    }),
                    source,
                )
            }
        };
        let origin = Origin::new(source, seen.as_ref().map(|seen| seen.stamp));
        self.put(path, seen.map(|seen| seen.node), after, origin, root);
        Ok(())
    }

    fn stage(&self, text: &str, mode: u32) -> Result<PathBuf> {
        let stage = || {
            let (_, path) = tempfile::NamedTempFile::new_in(&self.folder)?.keep()?;
            fs::write(&path, text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).map(|()| path)
        };
        stage().at("write in", &self.folder)
    }

    fn put(
        &mut self,
        path: &Path,
        before: Option<Node>,
        after: Option<Node>,
        origin: Origin,
        root: &Path,
    ) {
        let path = path.strip_prefix(root).unwrap_or(path);
        let found = self.effects.binary_search_by(|effect| (*effect.path).cmp(path));
        let (Ok(at) | Err(at)) = found;
        if found.is_ok() {
            self.effects.remove(at);
            self.origins.remove(at);
        }
        if before.is_some() || after.is_some() {
            self.effects.insert(at, Effect::new(path.into(), before, after));
            self.origins.insert(at, origin);
        }
    }
}
