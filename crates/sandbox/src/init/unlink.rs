//! Deleting a masked file, or a folder that is a piece of a layer. The kernel refuses to remove what
//! the caller's own mount namespace has a mount on. From any other it removes that and its mounts in
//! one step, so nothing is uncovered.

use std::{
    ffi::OsString,
    fs, io,
    os::fd::OwnedFd,
    path::Path,
    sync::mpsc::{self, Sender},
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, open, unlinkat},
    mount::{UnmountFlags, unmount},
};
use skillrein_core::{
    base::{Context, Result, files::parent, nofollow::proc_path},
    model::RawPath,
};

use super::confine::drop_privileges;
use crate::{sys, wire::Plan};

pub struct Unlinker {
    masks: Vec<RawPath>,
    pub pieces: Vec<RawPath>,
    /// A folder, a name in it, and where to say whether that was deleted.
    requests: Sender<(OwnedFd, OsString, AtFlags, Sender<bool>)>,
}

impl Unlinker {
    /// Starts a thread in a mount namespace without those files, which takes privileges.
    pub fn start(plan: &Plan) -> Result<Option<Self>> {
        let (masks, pieces) = (plan.removable_masks.clone(), plan.pieces.clone());
        let removable = [&*masks, &pieces].concat();
        if removable.is_empty() {
            return Ok(None);
        }
        let ((requests, received), (ready, started)) = (mpsc::channel(), mpsc::channel());
        let unlinker = Self { masks, pieces, requests };
        super::spawn(move || {
            let left = sys::unshare_mounts(false).and_then(|()| {
                // The folder's own mount takes the mask along. The root cannot be unmounted.
                for folder in removable.iter().flat_map(|mask| mask.ancestors().skip(1)) {
                    let _ = unmount(folder, UnmountFlags::DETACH);
                }
                drop_privileges()
            });
            let _ = ready.send(left);
            for (folder, name, flags, done) in received {
                let _ = done.send(unlinkat(folder, name, flags).is_ok());
            }
        })?;
        let started = started.recv().map_err(io::Error::other).flatten();
        started.doing("prepare to delete masked files").map(|()| Some(unlinker))
    }

    /// Whether `path` was a removable mask or an empty piece, and is gone.
    pub fn unlink(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let (removable, flags) = match is_folder {
            true => (&self.pieces, AtFlags::REMOVEDIR),
            false => (&self.masks, AtFlags::empty()),
        };
        let name = path.file_name()?;
        removable.iter().find(|mask| mask.ends_with(name))?;
        let folder = open(parent(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let real = fs::read_link(proc_path(&folder)).ok()?.join(name);
        removable.iter().find(|mask| ***mask == real)?;
        if is_folder && fs::read_dir(real).ok()?.next().is_some() {
            return None;
        }
        let (done, answer) = mpsc::channel();
        self.requests.send((folder, name.to_owned(), flags, done)).ok()?;
        answer.recv().ok()
    }
}
