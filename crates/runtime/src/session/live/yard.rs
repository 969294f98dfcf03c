//! Building sandboxes ahead of time and clearing them away afterwards, off the supervisor's thread.

use std::{
    collections::BTreeSet,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use rustix::termios::isatty;
use skillrein_core::{
    audit::Workspace,
    base::{Context, Result, files},
};
use skillrein_sandbox::{Job, Mounted, Network, Running, Sandbox, Sharing, Staging, View};

use super::layers::create_claims;
use crate::session::{Session, keeping::Caches, network::Served};

pub struct Recipe {
    pub view: View,
    pub cache_key: BTreeSet<String>,
    /// A mount of the running commands' overlay, in place of a new one on the workspace.
    pub shared: Option<OwnedFd>,
}

/// A command's layers. They go when this does.
pub struct Berth {
    pub staging: Staging,
    pub folder: Folder,
    _caches: Caches,
}

pub struct Folder(pub PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        // What is left goes with the session's folder.
        let _ = files::remove_tree(&self.0);
    }
}

type Chore = Box<dyn FnOnce() + Send>;
type Built = Result<(Mounted, Berth)>;

struct Builder {
    network: Network,
    workspace: Workspace,
    scratch: PathBuf,
    foreign: Vec<PathBuf>,
    serial: AtomicU64,
    slack: Mutex<Slack>,
}

/// Work that is done after a spare is built, so that the one after it is built sooner.
#[derive(Default)]
struct Slack {
    unbuilt: Option<Sandbox>,
    spent: Option<Folder>,
}

pub struct Yard {
    pub served: Served,
    builder: Arc<Builder>,
    worker: Option<(Sender<Chore>, JoinHandle<()>)>,
    spare: Option<Receiver<Built>>,
}

impl Yard {
    pub fn open((network, served): (Network, Served), session: &Session<'_>) -> Result<Self> {
        let (workspace, scratch) = (session.workspace().clone(), session.books.scratch.clone());
        let (foreign, serial) = (session.books.baseline.foreign(), AtomicU64::new(0));
        let (chores, queue) = mpsc::channel::<Chore>();
        let thread = thread::Builder::new().spawn(|| queue.into_iter().for_each(|chore| chore()));
        Ok(Self {
            builder: Arc::new(Builder {
                network,
                workspace,
                scratch,
                foreign,
                serial,
                slack: Mutex::default(),
            }),
            worker: Some((chores, thread.doing("start a thread")?)),
            spare: None,
            served,
        })
    }

    pub fn network(&self) -> &Network {
        &self.builder.network
    }

    /// Files of other owners are copied in ahead, and a copy would grow stale.
    pub fn wants_spare(&self) -> bool {
        self.spare.is_none() && self.builder.foreign.is_empty()
    }

    pub fn prepare_spare(&mut self, recipe: Recipe) {
        let ((built, spare), builder) = (mpsc::channel(), Arc::clone(&self.builder));
        self.later(move || {
            drop(built.send(builder.build(recipe, None)));
            let sandbox = builder.network.sandbox().ok();
            *builder.slack() = Slack { unbuilt: sandbox, spent: None };
        });
        self.spare = Some(spare);
    }

    pub fn discard_spare(&mut self) {
        let spare = self.spare.take();
        self.later(move || drop(spare));
    }

    /// The spare with the job attached, if there is one and it can take these streams.
    pub fn take_spare(&mut self, job: &Job, streams: &[OwnedFd; 3]) -> Option<(Mounted, Berth)> {
        let spare = self.spare.take_if(|_| !streams.iter().any(isatty))?;
        spare.recv().ok()?.ok().inspect(|(mounted, _)| mounted.sandbox.attach(job, streams))
    }

    pub fn build(&self, recipe: Recipe, job: &Job, streams: &[OwnedFd; 3]) -> Built {
        self.builder.build(recipe, Some((job, streams)))
    }

    /// `mounts` keep the overlays of the `berths` mounted.
    pub fn retire(&self, mounts: Vec<OwnedFd>, mut running: Running, berths: Vec<Berth>) {
        let builder = Arc::clone(&self.builder);
        self.later(move || {
            drop(mounts);
            running.finish();
            for Berth { folder, _caches, .. } in berths {
                builder.slack().spent = Some(folder);
            }
        });
    }

    /// Returns once nothing is left mounted or being built.
    pub fn close(&mut self) {
        self.discard_spare();
        if let Some((chores, thread)) = self.worker.take() {
            drop(chores);
            let _ = thread.join();
        }
        *self.builder.slack() = Slack::default();
    }

    fn later(&self, chore: impl FnOnce() + Send + 'static) {
        if let Some((chores, _)) = &self.worker {
            let _ = chores.send(Box::new(chore));
        }
    }
}

impl Builder {
    fn slack(&self) -> MutexGuard<'_, Slack> {
        self.slack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn build(&self, mut recipe: Recipe, job: Option<(&Job, &[OwnedFd; 3])>) -> Built {
        let unbuilt = self.slack().unbuilt.take();
        let sandbox = unbuilt.map_or_else(|| self.network.sandbox(), Ok)?;
        job.into_iter().for_each(|(job, streams)| sandbox.attach(job, streams));
        let folder =
            self.scratch.join(format!("command-{}", self.serial.fetch_add(1, Ordering::Relaxed)));
        files::private_dir(&folder)?;
        let caches = Caches::claim(&self.workspace, &recipe.cache_key)?;
        let sharing = match recipe.shared {
            Some(mount) => {
                recipe.view.share(&self.workspace.root);
                Some(Sharing { mount, claims: create_claims(&folder)? })
            }
            None => None,
        };
        let mut berth = Berth {
            staging: recipe.view.prepare(&folder, &caches.dir)?,
            folder: Folder(folder),
            _caches: caches,
        };
        berth.staging.copy_foreign(&self.workspace.root, &self.foreign)?;
        Ok((berth.staging.mount(sandbox, &self.workspace.root, Vec::new(), sharing)?, berth))
    }
}
