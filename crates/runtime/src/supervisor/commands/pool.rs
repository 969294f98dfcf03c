//! Where sandboxes come from. A lasting session's share one network, and are built ahead of time and
//! cleared away afterwards, off the supervisor's thread.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    fs::File,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use rayon::prelude::*;
use rustix::termios::isatty;
use skillrein_core::{
    audit::Workspace,
    base::{Context, Error, Result, files, nofollow::PathAt, ports, sync::lock},
    model::Hash,
};
use skillrein_sandbox::{
    Job, Listeners, MountService, Mounted, Network, Running, Sandbox, Sharing, Staging, View,
};

use super::{Message, Views, private_home, traffic::RunningProxy};
use crate::{
    session::{Session, retention::Caches, secret_files::Masks},
    supervisor::views::{Version, forwarded_ports},
};

/// All that a sandbox is built from.
pub(super) struct SandboxSpec {
    pub view: View,
    /// A mount of the running commands' overlay, in place of a new one on the workspace.
    pub shared: Option<OwnedFd>,
    /// Whether it shares the session's PID namespace.
    pub sees_others: bool,
    pub workspace: Workspace,
    pub scratch: PathBuf,
    /// What the toolchains' caches are kept apart by.
    pub cache_key: BTreeSet<String>,
    /// The private home folder. Without one, the home folder is read-only.
    pub home: Option<PathBuf>,
    pub is_only_command: bool,
    /// For a closed command, the key of its grants.
    pub closed: Option<Hash>,
}

impl SandboxSpec {
    pub fn new(session: &Session<'_>, views: &Views, masks: &Masks) -> Result<Self> {
        let mut view = views.masked(session, masks)?;
        if session.boot.is_lasting() {
            view.reread_mounts();
        }
        Ok(Self {
            view,
            shared: None,
            sees_others: true,
            workspace: session.workspace().clone(),
            scratch: session.scratch.clone(),
            cache_key: (session.acting().map(|skill| skill.tree().digest().to_string()))
                .chain(session.boot.confined_agent.iter().map(|agent| agent.name.clone()))
                .collect(),
            home: Some(private_home::folder(session)),
            closed: session.gate.table().is_closed().then(|| session.grants_key()),
            is_only_command: !session.boot.is_lasting(),
        })
    }

    /// `foreign` are the workspace's files of other owners.
    fn build(mut self, sandbox: Sandbox, foreign: &[PathBuf], forwards: Vec<u16>) -> Result<Built> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let folder =
            Removed(self.scratch.join(format!("command-{}", NEXT.fetch_add(1, Ordering::Relaxed))));
        files::private_dir(&folder.0)?;
        let (root, caches) =
            (&self.workspace.root, Caches::claim(&self.workspace, &self.cache_key)?);
        let mut sharing = None;
        if let Some(mount) = self.shared {
            self.view.share(root);
            let path = folder.0.join(CLAIMS);
            let claims =
                File::options().append(true).create_new(true).open(&path).at("create", &path)?;
            sharing = Some(Sharing { mount, claims });
        }
        self.home.iter().for_each(|home| self.view.lend_home(home));
        let deferred_caches = if self.is_only_command {
            self.view.defer_empty_caches(&caches.dir)
        } else {
            Vec::new()
        };
        let mut staging = self.view.prepare(&folder.0, &caches.dir)?;
        staging.copy_foreign(root, foreign)?;
        let mounted = staging.mount(sandbox, root, forwards, sharing);
        Ok(Built {
            mounted,
            folders: CommandFolders { staging, home: self.home, folder, caches, deferred_caches },
        })
    }
}

/// In a command's folder, the list of the paths that it writes.
const CLAIMS: &str = "claims";

pub(super) struct Built {
    /// The error is why this machine cannot confine the command.
    pub mounted: Result<Mounted>,
    pub folders: CommandFolders,
}

/// A command's layers. They go when this does.
pub(super) struct CommandFolders {
    pub staging: Staging,
    pub home: Option<PathBuf>,
    folder: Removed,
    caches: Caches,
    deferred_caches: Vec<(PathBuf, PathBuf)>,
}

impl CommandFolders {
    pub fn path(&self) -> &Path {
        &self.folder.0
    }

    /// They would carry over to later sessions.
    pub fn clear_caches(&self) -> Result<()> {
        files::remove_tree(&self.caches.dir)
    }

    /// Once the command's processes are gone. A link must not become a layer, and a cache may be lost.
    pub fn keep_deferred_caches(&self) {
        for (filled, kept) in &self.deferred_caches {
            if filled.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
                let _ = PathAt::open(filled).and_then(|at| at.move_to(kept));
            }
        }
    }

    pub fn claims(&self) -> PathBuf {
        self.folder.0.join(CLAIMS)
    }
}

/// A folder that is removed when this is dropped.
struct Removed(PathBuf);

impl Drop for Removed {
    fn drop(&mut self) {
        // Removing a folder can wait for the disk, and `exec` waits for this.
        let layers = files::children(&self.0).into_par_iter().filter(|path| path.is_dir());
        layers.for_each(|layer| drop(files::remove_tree(&layer)));
        // What is left goes with the session's folder.
        let _ = files::remove_tree(&self.0);
    }
}

/// By default it opens a network when the first command needs one.
#[derive(Default)]
pub struct SandboxPool {
    /// Namespaces that were begun before the session opened.
    alone: Option<Sandbox>,
    opened: Option<(Network, Listeners)>,
    shared: Option<SharedNetwork>,
    /// By the key of their grants, so that closed commands reach no other command's servers.
    closed: HashMap<Hash, (Network, RunningProxy)>,
    /// Known once it is connected. The ports are for a sandbox that is alone.
    foreign: Vec<PathBuf>,
    forwards: Vec<u16>,
    /// With the version of the view that it shows.
    spare: Option<(Version, Receiver<Result<Built>>)>,
}

struct SharedNetwork {
    network: Arc<Network>,
    proxy: RunningProxy,
    tasks: Sender<Box<dyn FnOnce() + Send>>,
    worker: JoinHandle<()>,
    deferred: Arc<Mutex<Deferred>>,
}

/// Work that is done after a spare is built, so that the one after it is built sooner.
#[derive(Default)]
struct Deferred {
    unbuilt: Option<Sandbox>,
    spent: Option<Removed>,
}

impl SandboxPool {
    /// For one command on our own streams. The kernel makes its namespaces while the session opens.
    pub fn alone() -> Result<Self> {
        Ok(Self { alone: Some(Sandbox::alone()?), ..Self::default() })
    }

    /// Fails now if this machine can make no sandbox.
    pub fn shared() -> Result<Self> {
        Ok(Self { opened: Some(Network::open()?), ..Self::default() })
    }

    /// Comes before each build. It starts the proxy, and has it forward the ports that are granted.
    pub(super) fn connect(
        &mut self,
        session: &Session<'_>,
        sender: &Sender<Message>,
    ) -> Result<()> {
        if self.shared.is_none() {
            self.foreign = session.baseline.foreign();
            if self.alone.is_some() {
                self.forwards = forwarded_ports(session);
                return Ok(());
            }
            let (network, listeners) = self.opened.take().map_or_else(Network::open, Ok)?;
            let (tasks, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
            self.shared = Some(SharedNetwork {
                network: Arc::new(network),
                proxy: RunningProxy::start(session, listeners, sender, false)?,
                tasks,
                worker: thread::Builder::new()
                    .spawn(|| queue.into_iter().for_each(|task| task()))
                    .doing("start a thread")?,
                deferred: Arc::default(),
            });
        }
        if !session.gate.table().is_closed() {
            self.shared.iter().for_each(|shared| shared.proxy.forward(forwarded_ports(session)));
        } else if let Entry::Vacant(slot) = self.closed.entry(session.grants_key()) {
            let (network, listeners) = Network::open()?;
            let proxy = RunningProxy::start(session, listeners, sender, true)?;
            proxy.forward(forwarded_ports(session));
            slot.insert((network, proxy));
        }
        Ok(())
    }

    pub(super) fn is_served_by_host(&self, port: u16) -> bool {
        match &self.shared {
            Some(shared) => shared.proxy.is_served_by_host(port),
            None => ports::listening("self").contains(&port),
        }
    }

    /// A sandbox that is alone has its own network, which is there only once it is confined.
    pub(super) fn connect_alone(
        &self,
        session: &Session<'_>,
        mounted: &mut Mounted,
        sender: &Sender<Message>,
    ) -> Result<()> {
        if self.shared.is_none() {
            RunningProxy::start(
                session,
                mounted.listeners()?,
                sender,
                session.gate.table().is_closed(),
            )?;
        }
        Ok(())
    }

    /// Whether a command with these `masks` may see the session's other processes. Anyone can read
    /// a command line, and one that began with other masks may have a secret in it.
    pub(super) fn may_see_others(&self, masks: &Masks) -> bool {
        self.shared.as_ref().is_some_and(|shared| {
            shared.network.shares_processes()
                && (masks.files.is_empty()
                    || !shared.network.command_lines().any(|line| masks.has_value_in(&line)))
        })
    }

    pub(super) fn shares_processes(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.network.shares_processes())
    }

    /// Absent where no second command could share the first one's files.
    pub(super) fn mount_service(&self) -> Option<MountService> {
        self.shared.as_ref().map(|shared| shared.network.mount_service())
    }

    pub(super) fn build(
        &mut self,
        spec: SandboxSpec,
        job: &Job,
        streams: &[OwnedFd],
    ) -> Result<Built> {
        let sandbox = match &self.shared {
            Some(_) if let Some(key) = spec.closed => {
                let lost = || Error::runtime("lost track of a closed network");
                self.closed.get(&key).ok_or_else(lost)?.0.sandbox(true)?
            }
            Some(shared) if !spec.sees_others => shared.network.sandbox(false)?,
            Some(shared) => next_sandbox(&shared.network, &shared.deferred)?,
            None => self
                .alone
                .take()
                .ok_or_else(|| Error::runtime("the session has no sandbox left"))?,
        };
        sandbox.attach(job, streams);
        spec.build(sandbox, &self.foreign, std::mem::take(&mut self.forwards))
    }

    /// Drops a spare that shows another `version` of the view. Files of other owners are copied in
    /// ahead, and a spare's copy would grow stale.
    pub(super) fn wants_spare(&mut self, version: &Version) -> bool {
        if let Some(stale) = self.spare.take_if(|(shown, _)| shown != version) {
            self.later(move || drop(stale));
        }
        self.spare.is_none() && self.foreign.is_empty()
    }

    pub(super) fn prepare_spare(&mut self, version: Version, spec: SandboxSpec) {
        let Some(shared) = self.shared.as_ref().filter(|_| self.foreign.is_empty()) else { return };
        let (network, deferred, (built, spare)) =
            (Arc::clone(&shared.network), Arc::clone(&shared.deferred), mpsc::channel());
        self.later(move || {
            let sandbox = next_sandbox(&network, &deferred);
            drop(built.send(sandbox.and_then(|sandbox| spec.build(sandbox, &[], Vec::new()))));
            let unbuilt = network.sandbox(true).ok();
            *lock(&deferred) = Deferred { unbuilt, spent: None };
        });
        self.spare = Some((version, spare));
    }

    /// The spare with the job attached, if it shows this `version` and can take these streams.
    pub(super) fn take_spare(
        &mut self,
        version: &Version,
        job: &Job,
        streams: &[OwnedFd],
    ) -> Option<Built> {
        let (_, spare) =
            self.spare.take_if(|(shown, _)| shown == version && !streams.iter().any(isatty))?;
        let built = spare.recv().ok()?.ok()?;
        built.mounted.as_ref().ok()?.sandbox.attach(job, streams);
        Some(built)
    }

    /// `mounts` keep the overlays of the `folders` mounted.
    pub(super) fn retire(
        &self,
        mounts: Vec<OwnedFd>,
        mut running: Running,
        folders: Vec<CommandFolders>,
    ) {
        let Some(shared) = &self.shared else { return drop((running, folders)) };
        let deferred = Arc::clone(&shared.deferred);
        self.later(move || {
            drop(mounts);
            running.finish();
            for CommandFolders { folder, caches: _caches, .. } in folders {
                lock(&deferred).spent = Some(folder);
            }
        });
    }

    /// Returns once nothing is left mounted or being built.
    pub(super) fn close(&mut self) {
        self.closed.clear();
        let spare = self.spare.take();
        self.later(move || drop(spare));
        if let Some(SharedNetwork { tasks, worker, deferred, network: _network, .. }) =
            self.shared.take()
        {
            drop(tasks);
            let _ = worker.join();
            *lock(&deferred) = Deferred::default();
        }
    }

    fn later(&self, task: impl FnOnce() + Send + 'static) {
        if let Some(shared) = &self.shared {
            let _ = shared.tasks.send(Box::new(task));
        }
    }
}

fn next_sandbox(network: &Network, deferred: &Mutex<Deferred>) -> Result<Sandbox> {
    let unbuilt = lock(deferred).unbuilt.take();
    unbuilt.map_or_else(|| network.sandbox(true), Ok)
}
