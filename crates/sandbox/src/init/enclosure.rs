//! The harness's keeper. It arranges the mounts, starts the harness, and keeps the view in place.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    sync::{Arc, mpsc},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, CWD, FileType, StatxFlags, statx},
    io::retry_on_intr,
    mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags},
    process::{self as proc, Signal},
    stdio,
    thread::UnshareFlags,
};
use skillrein_core::{
    base::{Context, Result},
    model::RawPath,
};

use super::{
    confine, filter, git,
    process_tree::{FirstProcess, Grouping, ProcessTree},
    spawn,
};
use crate::{
    Symptoms,
    enclosure::{Access, Cover, Graft, Layout, Mask, Request, Restored},
    stand_in::GIT_SOCKET,
    sys,
    wire::{Channel, Order, Reply, listen_in},
};

/// A rename takes a mount along without any event, so the covers are also looked at this often.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub fn main(channel: &Arc<Channel>) -> Result<()> {
    let unshared = super::enter(UnshareFlags::NEWNS)?;
    let Ok((layout, streams)) = channel.receive::<Layout>() else { return Ok(()) };
    let has_pty = !streams.is_empty();
    super::stdio::adopt(&streams)?;
    drop(streams);
    if has_pty {
        proc::ioctl_tiocsctty(stdio::stdout()).doing("take the terminal")?;
    }
    let socket = listen_in(&layout.kit, GIT_SOCKET).doing("listen for git")?;
    graft(&layout.grafts)?;
    let mut covers = Covers::default();
    covers.add(layout.covers)?;
    let listener = filter::install_for_harness();
    let ready = Reply::Ready { landlock_abi: 0, seccomp_listener: listener.is_some() };
    channel
        .send(&ready, listener.as_ref().map(AsFd::as_fd).as_slice())
        .doing("reach the supervisor")?;
    drop(listener);
    git::fork_server(&unshared, socket, &layout.not_for_git, (git::Client::Harness, ()), || {
        confine::drop_privileges().doing("drop privileges")
    })?;
    super::outlast_signals()?;

    let ((theirs, ours), (give_harness, harness)) =
        (UnixStream::pair().doing("make a socket")?, mpsc::channel::<FirstProcess>());
    let (root, reports) = (File::open("/").doing("open the root")?, Arc::clone(channel));
    // Capabilities belong to threads, so this one keeps them for mounting.
    spawn(move || {
        if let (Ok(harness), Err(error)) = (harness.recv(), covers.keep(&Channel(ours))) {
            let _ = reports.send(&Reply::Failed(error.message), &[]);
            harness.abort();
        }
    })?;
    confine::drop_privileges().doing("drop privileges")?;
    let program = layout.job.command.first().cloned().unwrap_or_default();
    let grouping = if has_pty { Grouping::Foreground } else { Grouping::Ours };
    let processes = ProcessTree::start(layout.job.to_command(), grouping).at("run", &program)?;
    let _ = give_harness.send(processes.first());
    channel.send(&Reply::Mounted, &[root.as_fd(), theirs.as_fd()]).doing("reach the supervisor")?;
    drop(theirs);
    let (orders, harness) = (Arc::clone(channel), processes.first());
    spawn(move || {
        while let Ok((Order::Signal(number), _)) = orders.receive() {
            Signal::from_named_raw(number).into_iter().for_each(|signal| harness.signal(signal));
        }
        harness.abort();
    })?;

    loop {
        let status = processes.wait().doing("wait for the harness")?;
        match super::exit_code(status) {
            Some(status) => {
                let ended = Reply::Ended { status, symptoms: Symptoms::default(), lingers: false };
                return processes
                    .release(|| channel.send(&ended, &[]))
                    .doing("reach the supervisor");
            }
            None if has_pty => channel.send(&Reply::Stopped, &[]).doing("reach the supervisor")?,
            None => {}
        }
    }
}

/// Every source is taken first, since a graft may hide the next one's.
fn graft(grafts: &[Graft]) -> Result<()> {
    let take =
        |graft: &Graft| graft.from.as_ref().map(|from| clone(from).at("take", from)).transpose();
    let trees = grafts.iter().map(take).collect::<Result<Vec<_>>>()?;
    grafts
        .iter()
        .zip(trees)
        .try_for_each(|(graft, tree)| attach(tree, &graft.at, graft.access).at("mount", &graft.at))
}

fn clone(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(mount::open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)?)
}

/// With no tree, an empty and read-only folder.
fn attach(tree: Option<OwnedFd>, at: &Path, access: Access) -> io::Result<()> {
    let Some(tree) = tree else {
        return Ok(mount::mount("tmpfs", at, "tmpfs", MountFlags::RDONLY, c"mode=755")?);
    };
    match access {
        Access::Writable => {}
        Access::ReadOnly => sys::make_read_only(tree.as_fd(), false)?,
        Access::NoLinks => sys::restrict_mount(tree.as_fd(), libc::MOUNT_ATTR_NOSYMFOLLOW, false)?,
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(mount::move_mount(tree, "", CWD, at, flags)?)
}

/// Of what `path` leads to, if that is of this `kind`.
fn mount_id(path: &Path, kind: FileType) -> Option<u64> {
    let stat = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    (FileType::from_raw_mode(stat.stx_mode.into()) == kind).then_some(stat.stx_mnt_id)
}

#[derive(Default)]
struct Covers {
    /// Each with its mount's id.
    all: Vec<(Cover, Option<u64>)>,
    /// The same for the secret files' masks.
    masks: Vec<(Mask, Option<u64>)>,
    restored: Restored,
}

impl Covers {
    /// Answers each request, which may add covers, once all are in place.
    fn keep(&mut self, requests: &Channel) -> Result<()> {
        let table = File::open("/proc/thread-self/mountinfo").doing("watch the mounts")?;
        loop {
            let mut both =
                [PollFd::new(&requests.0, PollFlags::IN), PollFd::new(&table, PollFlags::PRI)];
            retry_on_intr(|| poll(&mut both, Some(&RECHECK))).doing("watch the mounts")?;
            if both[0].revents().is_empty() {
                self.add(Vec::new()).and_then(|()| self.mount_masks())?;
                continue;
            }
            match requests.receive().doing("hear the supervisor")?.0 {
                Request::Cover(more) => self.add(more)?,
                Request::Mask(masks) => self.replace_masks(masks)?,
            }
            self.mount_masks()?;
            requests
                .send(&std::mem::take(&mut self.restored), &[])
                .doing("reach the supervisor")?;
        }
    }

    fn replace_masks(&mut self, wanted: Vec<Mask>) -> Result<()> {
        for (mask, id) in self.masks.extract_if(.., |(mask, _)| !wanted.contains(mask)) {
            if id.is_some() && id == mount_id(&mask.at, FileType::RegularFile) {
                mount::unmount(&*mask.at, UnmountFlags::DETACH).at("unmask", &mask.at)?;
            }
        }
        let is_new = |mask: &Mask| self.masks.iter().all(|(known, _)| known != mask);
        self.masks
            .extend(Vec::from_iter(wanted.into_iter().filter(is_new).map(|mask| (mask, None))));
        Ok(())
    }

    /// An editor that saves a file by renaming another over it takes its mount away.
    fn mount_masks(&mut self) -> Result<()> {
        for (mask, id) in &mut self.masks {
            let now = mount_id(&mask.at, FileType::RegularFile);
            if now.is_some() && now != *id {
                match clone(&mask.from)
                    .and_then(|copy| attach(Some(copy), &mask.at, Access::ReadOnly))
                {
                    Err(e) if e.kind() == io::ErrorKind::NotFound && !mask.at.exists() => continue,
                    attached => attached.at("mask", &mask.at)?,
                }
                *id = mount_id(&mask.at, FileType::RegularFile);
            }
        }
        Ok(())
    }

    /// Removing a folder from outside takes its mount away, so this also puts those back.
    fn add(&mut self, more: Vec<Cover>) -> Result<()> {
        let mount_id = |path: &Path| mount_id(path, FileType::Directory);
        self.all.extend(more.into_iter().map(|cover| (cover, None)));
        let mut ours = Vec::from_iter(self.all.iter().filter_map(|(_, id)| *id));
        for (cover, id) in &mut self.all {
            if cover.is_kept {
                let missing = cover.at.ancestors().take_while(|up| up.symlink_metadata().is_err());
                let made = Vec::from_iter(missing)
                    .into_iter()
                    .rev()
                    .filter(|folder| fs::create_dir(folder).is_ok());
                self.restored.made.extend(made.map(RawPath::from));
            }
            // Links can lead two covers to one folder.
            if mount_id(&cover.at).is_none_or(|now| ours.contains(&now)) {
                continue;
            }
            let tree = cover.from.as_ref().map(|from| clone(from)).transpose();
            match tree.and_then(|tree| attach(tree, &cover.at, Access::ReadOnly)) {
                Err(e) if e.kind() == io::ErrorKind::NotFound => continue,
                attached => attached.at("keep the view of", &cover.at)?,
            }
            self.restored.lost.extend(id.map(|_| cover.at.clone()));
            ours.retain(|known| Some(*known) != *id);
            *id = mount_id(&cover.at);
            ours.extend(*id);
        }
        Ok(())
    }
}
