//! Keeping what a command wrote when it cannot be committed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::moves::{copy_node, set_mode};
use crate::{
    audit::{Workspace, disk::Spot},
    base::{Context, Result, files},
};

/// In a session's folder of old bytes.
const FOLDER: &str = "uncommitted";
/// In each numbered folder there, for the absolute paths.
const OUTSIDE: &str = "outside-the-workspace";

/// A numbered folder of its own, laid out as the workspace is. It is made for its first file.
pub struct SetAside<'a> {
    workspace: &'a Workspace,
    parent: PathBuf,
    folder: Option<PathBuf>,
}

impl<'a> SetAside<'a> {
    /// `kept` is the session's folder of old bytes.
    pub fn new(workspace: &'a Workspace, kept: &Path) -> Self {
        Self { workspace, parent: kept.join(FOLDER), folder: None }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// All of the session's, in no order.
    pub fn all_folders(&self) -> Vec<PathBuf> {
        files::children(&self.parent)
    }

    /// Moves `file` here, as the version of `target` that was meant. The first for a path stays.
    pub fn take(&mut self, file: &Path, target: &Path) -> Result<()> {
        let Some(place) = self.place(target)? else { return Ok(()) };
        // The file may be in the layer of a command that is not quite gone, so no link is followed.
        let rename = || {
            let spot = Spot::open(file)?;
            io::Result::Ok(rustix::fs::renameat(spot.dir, spot.name, rustix::fs::CWD, &place)?)
        };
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
        let Some(place) = self.place(target)? else { return Ok(()) };
        copy_node(file, &place).at("keep", target)
    }

    fn place(&mut self, target: &Path) -> Result<Option<PathBuf>> {
        let folder = self.folder.take().map_or_else(|| self.make_folder(), Ok)?;
        let path = self.workspace.relative(target);
        let place = match path.strip_prefix("/") {
            Ok(outside) => folder.join(OUTSIDE).join(outside),
            Err(_) => folder.join(path),
        };
        self.folder = Some(folder);
        let parent = files::parent(&place);
        fs::create_dir_all(parent).at("create", parent)?;
        Ok(place.symlink_metadata().is_err().then_some(place))
    }

    fn make_folder(&self) -> Result<PathBuf> {
        files::private_dir(&self.parent)?;
        let mut number = files::children(&self.parent).len();
        loop {
            number += 1;
            let folder = self.parent.join(number.to_string());
            match fs::create_dir(&folder) {
                Err(e) if e.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.at("create", &folder).map(|()| folder),
            }
        }
    }
}
