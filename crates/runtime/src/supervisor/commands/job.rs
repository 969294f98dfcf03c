//! Commands that are running.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Instant,
};

use skillrein_core::{
    audit::Cause,
    gate::{HostAnswer, OpenRequest, Owners},
};
use skillrein_sandbox::{Claims, Environment, Moment, Running};

use super::pool::CommandFolders;
use crate::{
    Command, Denial, Finished,
    session::{
        long_work::Waiter,
        secret_files::{Masks, Unmasked},
        unconfined::Before,
    },
    suspend,
    terminal::Relay,
};

/// Whoever handed a command in.
#[derive(Default)]
pub struct Client {
    /// Gone once they have had their answer, although processes may linger.
    pub done: Option<Box<dyn FnOnce(Finished) + Send>>,
    pub waiter: Waiter,
    /// They send nothing else until it has finished, and it may leave nothing running.
    pub is_foreground: bool,
}

impl Client {
    /// For a command that never started.
    pub fn deny(self, denial: Denial) {
        let Some(done) = self.done else { return };
        done(match denial {
            Denial::Refused(notices) => Finished { status: Ok(0), is_refused: true, notices },
            Denial::Failed(error) => {
                Finished { status: Err(error), is_refused: false, notices: Vec::new() }
            }
        });
    }
}

pub struct Job {
    pub(super) cause: Cause,
    pub(super) client: Client,
    pub(super) placement: Placement,
}

pub(super) enum Placement {
    Confined(Box<Confined>),
    Host {
        running: Running,
        request: OpenRequest,
        before: Before,
    },
    /// Its program could not be run.
    NotStarted,
}

pub(super) struct Confined {
    pub command: Command,
    pub environment: Environment,
    pub masks: Masks,
    /// Absent if no skill is active.
    pub unmasked: Option<Arc<Mutex<Unmasked>>>,
    /// It was ended, since it may have read a secret file that it was refused.
    pub is_exposed: bool,
    /// It shares no layer and no network with a command that has other grants.
    pub is_closed: bool,
    pub owners: Owners,
    /// Of its terminal, if it was given the person's.
    pub relay: Option<Relay>,
    pub running: Running,
    pub folders: CommandFolders,
    /// The layer that holds its writes to the workspace.
    pub layer: u64,
    /// Whether it lists the paths that it writes there.
    pub is_watched: bool,
    /// If not: those that were pending, and nobody else's, whenever another command joined.
    pub inferred: Claims,
    /// Some of its writes have been committed with another command's.
    pub is_partly_committed: bool,
    /// Some were refused or met a conflict, and it went on without them.
    pub has_lost_writes: bool,
    /// The files that the person has been told wait for a lock.
    pub reported_locks: BTreeSet<PathBuf>,
    /// How often its writes have been taken out of their layers.
    pub takings: u32,
    pub started: Moment,
    pub began: Instant,
    /// It should soon see what others change.
    pub is_server: bool,
    pub progress: Progress,
    /// It has been allowed to run docker.
    pub docker_answer: Option<HostAnswer>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    Running,
    /// Its status has been reported, and its writes up to then committed.
    Lingering,
    /// Writes of its were not committed, so it has been killed, and the rest are not judged. `why`
    /// is for whoever has not been told.
    Rejected {
        why: Option<String>,
    },
}

impl Confined {
    /// Stops it and us, until the person's shell has us go on.
    pub fn suspend(&self) {
        self.running.frozen(|| match &self.relay {
            Some(relay) => relay.suspended(suspend),
            None => suspend(),
        });
    }

    pub fn is_rejected(&self) -> bool {
        matches!(self.progress, Progress::Rejected { .. })
    }
}

impl Job {
    pub fn signal(&self, number: i32) {
        match &self.placement {
            Placement::Confined(command) => command.running.signal(number),
            Placement::Host { running, .. } => running.signal(number),
            Placement::NotStarted => {}
        }
    }

    /// For a signal that this process got while it waited for the job.
    pub fn pass_on(&self, number: i32) {
        match (self.confined(), number) {
            (Some(command), libc::SIGTSTP)
                if command.relay.as_ref().is_some_and(Relay::has_job_control) =>
            {
                self.signal(number);
            }
            (Some(command), libc::SIGTSTP) => command.suspend(),
            (Some(command), libc::SIGWINCH) => {
                command.relay.iter().for_each(Relay::resize);
                self.signal(number);
            }
            (None, libc::SIGTSTP) => suspend(),
            // It shares our terminal, which sends it the keyboard's signals itself.
            (None, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH) => {}
            _ => self.signal(number),
        }
    }

    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
        if let Some(command) = self.confined() {
            command.running.kill();
        }
    }

    /// As when a harness times a command out. What it wrote still goes to the gate.
    pub fn hang_up(&self) {
        if self.is_awaited() {
            self.kill();
        }
    }

    /// Says whether its caller has killed it, now that it has ended with `status`. Nobody is asked
    /// about such a command. But that is how a server usually ends, so a server loses its waiter
    /// instead, and its writes are judged as a background command's are.
    pub(super) fn settle_waiter(&mut self, status: u8) -> bool {
        let is_server = self.confined().is_some_and(|command| command.is_server);
        let waiter = &mut self.client.waiter;
        // These are the statuses of the signals.
        if (129..=192).contains(&status) {
            waiter.give_up_if_interrupted();
        }
        let was_killed = waiter.has_given_up.load(Relaxed);
        if is_server && was_killed {
            *waiter = Waiter { is_cancelled: waiter.is_cancelled.take(), ..Waiter::default() };
        }
        was_killed
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.client.done.is_some()
    }

    pub(super) fn confined(&self) -> Option<&Confined> {
        match &self.placement {
            Placement::Confined(command) => Some(command),
            _ => None,
        }
    }

    pub(super) fn confined_mut(&mut self) -> Option<&mut Confined> {
        match &mut self.placement {
            Placement::Confined(command) => Some(command),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    pub by_id: BTreeMap<u64, Job>,
}

impl Jobs {
    /// The commands that share a layer.
    pub fn members(&self, layer: u64) -> impl Iterator<Item = &Confined> {
        self.by_id.values().filter_map(Job::confined).filter(move |command| command.layer == layer)
    }

    /// All commands share one network, so a connection or a server may be that of any of them.
    pub fn all_owners(&self) -> Owners {
        Owners::of_all(
            self.by_id
                .values()
                .filter_map(Job::confined)
                .filter(|it| !it.is_closed)
                .map(|command| &command.owners),
        )
    }

    pub fn running_in(&self, layer: u64) -> impl Iterator<Item = &Running> {
        self.members(layer).map(|member| &member.running)
    }

    pub fn use_layer(&self, layer: u64) -> bool {
        self.members(layer).next().is_some()
    }

    pub fn all_confined_mut(&mut self) -> impl Iterator<Item = &mut Confined> {
        self.by_id.values_mut().filter_map(Job::confined_mut)
    }
}
