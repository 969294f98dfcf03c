//! What the supervisor, which has no capabilities, cannot do to a sandbox's overlay. The process
//! that holds the session's user namespace has them in every sandbox of the session.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    thread,
};

use rustix::{
    mount::{self, FsPickFlags, OpenTreeFlags},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{
    sys,
    wire::{Channel, MountWanted},
};

pub fn serve(channel: &Channel) {
    while let Ok((wanted, fds)) = channel.receive() {
        // A thread of its own, so that we do not stay in that namespace and keep it alive.
        let outcome = thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, || carry_out(wanted, fds))?;
            worker.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
        });
        let _ = match outcome {
            Ok(mount) => channel.send(&None::<String>, mount.as_ref().map(AsFd::as_fd).as_slice()),
            Err(e) => channel.send(&Some(e.to_string()), &[]),
        };
    }
}

fn carry_out(wanted: MountWanted, fds: Vec<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    let [namespace, root] = fds.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    sys::unshare_root()?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    match wanted {
        MountWanted::Clone => {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC
                | OpenTreeFlags::AT_EMPTY_PATH;
            Ok(Some(mount::open_tree(root, "", flags)?))
        }
        MountWanted::DropCachedNames => {
            let context = mount::fspick(
                root,
                "",
                FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC,
            )?;
            Ok(mount::fsconfig_reconfigure(context).map(|()| None)?)
        }
    }
}
