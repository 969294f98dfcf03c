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
    fs::{AtFlags, CWD, StatxFlags, statx},
    io::retry_on_intr,
    mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags},
    process::{self as proc, Signal},
    stdio,
    thread::UnshareFlags,
};
use skillrein_core::{
    base::{Context, Result},
    model::RawPath,
};

use super::{
    confine, git,
    process_tree::{HarnessHandle, ProcessTree},
    spawn,
};
use crate::{
    enclosure::{Access, Cover, Graft, Layout, Restored},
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
    git::fork_server(&unshared, socket, &layout.not_for_git, || {
        confine::drop_privileges().doing("drop privileges")
    })?;
    // Without a terminal of its own, the harness shares ours and gets the keyboard's signals.
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTERM] {
        if !sys::is_ignored(signal) {
            signal_hook::flag::register(signal, Arc::default()).doing("catch signals")?;
        }
    }

    let ((theirs, ours), (give_harness, harness)) =
        (UnixStream::pair().doing("make a socket")?, mpsc::channel::<HarnessHandle>());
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
    let processes = ProcessTree::start(layout.job.to_command(), has_pty).at("run", &program)?;
    let _ = give_harness.send(processes.harness());
    channel.send(&Reply::Mounted, &[root.as_fd(), theirs.as_fd()]).doing("reach the supervisor")?;
    drop(theirs);
    let (orders, harness) = (Arc::clone(channel), processes.harness());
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
                let ended = Reply::Ended { status, complaints: String::new(), lingers: false };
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

#[derive(Default)]
struct Covers {
    /// Each with its mount's id.
    all: Vec<(Cover, Option<u64>)>,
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
                self.add(Vec::new())?;
                continue;
            }
            self.add(requests.receive().doing("hear the supervisor")?.0)?;
            requests
                .send(&std::mem::take(&mut self.restored), &[])
                .doing("reach the supervisor")?;
        }
    }

    /// Removing a folder from outside takes its mount away, so this also puts those back.
    fn add(&mut self, more: Vec<Cover>) -> Result<()> {
        let mount_id = |path: &Path| {
            let stat = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
            rustix::fs::FileType::from_raw_mode(stat.stx_mode.into())
                .is_dir()
                .then_some(stat.stx_mnt_id)
        };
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
