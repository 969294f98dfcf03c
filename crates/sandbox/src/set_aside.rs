//! Keeping what a command wrote when it cannot be committed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::Workspace,
    base::{Context, Result, files, nofollow::PathAt},
};

use super::moves::{copy_node, set_mode};

/// In a session's folder of old bytes.
const FOLDER: &str = "uncommitted";
/// In each numbered folder there, for the absolute paths.
const OUTSIDE: &str = "outside-the-workspace";

/// A numbered folder of its own, laid out as the workspace is. It is made for its first file, and
/// another for a file whose place is taken.
pub struct SetAside<'a> {
    workspace: &'a Workspace,
    parent: PathBuf,
    folders: Vec<PathBuf>,
}

impl<'a> SetAside<'a> {
    /// `kept` is the session's folder of old bytes.
    pub fn new(workspace: &'a Workspace, kept: &Path) -> Self {
        Self { workspace, parent: kept.join(FOLDER), folders: Vec::new() }
    }

    /// Where the files are, for a message. `None` if there are none.
    pub fn place(&self) -> Option<String> {
        let names = Vec::from_iter(self.folders.iter().map(|folder| folder.display().to_string()));
        (!names.is_empty()).then(|| names.join(" and "))
    }

    /// All of the session's, in no order.
    pub fn all_folders(&self) -> Vec<PathBuf> {
        files::children(&self.parent)
    }

    /// Moves `file` here, as the version of `target` that was meant.
    pub fn take(&mut self, file: &Path, target: &Path) -> Result<()> {
        let place = self.make_room(target)?;
        // The file may be in the layer of a command that is not quite gone, so no link is followed.
        let rename = || PathAt::open(file)?.move_to(&place);
        match rename() {
            Err(e) if e.kind() == io::ErrorKind::CrossesDevices => copy_node(file, &place),
            // A folder is moved only if it can be written to.
            Err(e) if e.kind() == io::ErrorKind::PermissionDenied => {
                set_mode(file, |mode| mode | 0o700).and_then(|()| rename())
            }
            moved => moved,
        }
        .at("keep", target)
    }

    /// As `take`, for a file that must stay where it is.
    pub fn copy(&mut self, file: &Path, target: &Path) -> Result<()> {
        copy_node(file, &self.make_room(target)?).at("keep", target)
    }

    fn make_room(&mut self, target: &Path) -> Result<PathBuf> {
        let path = self.workspace.relative(target);
        let path = path
            .strip_prefix("/")
            .map_or(path.to_owned(), |outside| Path::new(OUTSIDE).join(outside));
        let place = match self.folders.last().filter(|folder| is_free(folder, &path)) {
            Some(folder) => folder.join(path),
            None => self.make_folder()?.join(path),
        };
        let parent = files::parent(&place);
        fs::create_dir_all(parent).at("create", parent).map(|()| place.clone())
    }

    fn make_folder(&mut self) -> Result<PathBuf> {
        files::private_dir(&self.parent)?;
        let mut number = files::children(&self.parent).len();
        loop {
            number += 1;
            let folder = self.parent.join(number.to_string());
            match fs::create_dir(&folder) {
                Err(e) if e.kind() == io::ErrorKind::AlreadyExists => {}
                made => {
                    made.at("create", &folder)?;
                    self.folders.push(folder.clone());
                    return Ok(folder);
                }
            }
        }
    }
}

/// Nothing is at `path`, and only real folders lead to it: a command's symlink is kept here too.
fn is_free(folder: &Path, path: &Path) -> bool {
    let kind = |path: &Path| folder.join(path).symlink_metadata().map(|meta| meta.file_type());
    kind(path).is_err()
        && path.ancestors().skip(1).all(|up| kind(up).map_or(true, |kind| kind.is_dir()))
}
