//! Commands that are running, and what happens when they end.

use std::{path::PathBuf, thread, time::Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use skillrein_core::{audit::Cause, base::Result, gate::Grant, model::Effect};
use skillrein_sandbox::{Area, Claims, Ending, Environment, Moment, Running};

use super::{Finished, Live, lines_of, step::Done, tools::Pending, yard::Berth};
use crate::session::{FAILED, host::Before, long_work::Waiter};

/// With a job's number, the command that ends it.
pub const STOP: &str = "kill %skillrein-";

pub struct Job {
    pub cause: Cause,
    /// Gone once the harness has had its answer, although processes may linger.
    pub done: Option<Done>,
    pub waiter: Waiter,
    pub place: Place,
}

pub enum Place {
    Confined(Box<Confined>),
    Host { group: Pid, grant: Grant, before: Before },
}

pub struct Confined {
    pub running: Running,
    pub berth: Berth,
    /// The layer that holds its writes to the workspace.
    pub layer: u64,
    /// Whether it lists the paths that it writes there.
    pub is_watched: bool,
    /// If not: those that were pending, and nobody else's, whenever another command joined.
    pub inferred: Claims,
    /// Some of its writes have been committed with another command's.
    pub is_partly_committed: bool,
    pub started: Moment,
    pub began: Instant,
    pub environment: Environment,
    pub cwd: PathBuf,
    /// It should soon see what others change.
    pub is_server: bool,
    pub progress: Progress,
}

#[derive(PartialEq, Eq)]
pub enum Progress {
    Running,
    /// Its status has been reported, and its writes up to then committed.
    Lingering,
    /// Writes of its were not committed, so it has been killed, and the rest are not judged. `why`
    /// is for whoever has not been told.
    Rejected {
        why: Option<String>,
    },
}

impl Job {
    pub fn signal(&self, number: i32) {
        match &self.place {
            Place::Confined(it) => it.running.signal(number),
            Place::Host { group, .. } => {
                let _ = Signal::from_named_raw(number).map(|it| kill_process_group(*group, it));
            }
        }
    }

    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
        if let Place::Confined(it) = &self.place {
            it.running.kill();
        }
    }

    pub fn confined(&self) -> Option<&Confined> {
        match &self.place {
            Place::Confined(confined) => Some(confined),
            Place::Host { .. } => None,
        }
    }

    pub fn take_for_server(&mut self) {
        if let Place::Confined(confined) = &mut self.place {
            confined.is_server = true;
        }
    }

    /// As when a harness times a command out. What it wrote is still judged.
    pub fn hang_up(&self) {
        if self.done.is_some() {
            self.kill();
        }
    }
}

impl Live<'_, '_> {
    /// A file tool is allowed a path, and opens it a moment later. A link that was committed in
    /// between would lead it elsewhere, so such a command waits for the tool's result.
    pub(super) fn release_held(&mut self) {
        for (id, ending) in std::mem::take(&mut self.held) {
            let may_link = || match (self.jobs.get(&id).map(|job| &job.place), &ending) {
                (_, Ok(Ending::Lingers { .. })) => true,
                (Some(Place::Confined(it)), _) => {
                    let shared = self.layers.get(&it.layer).map(|layer| layer.shared.area());
                    it.berth.staging.areas.iter().chain(shared).any(Area::has_links)
                }
                _ => false,
            };
            let is_behind = self.held.iter().any(|(earlier, _)| *earlier == id);
            if is_behind || self.pending.values().any(Pending::is_opening) && may_link() {
                self.held.push_back((id, ending));
            } else {
                self.ended(id, ending);
            }
        }
    }

    fn ended(&mut self, id: u64, ending: Result<Ending>) {
        let Some(Job { cause, done, waiter, place }) = self.jobs.remove(&id) else { return };
        let (said_before, is_awaited) = (self.unsaid.len(), done.is_some());
        let lingers = matches!(ending, Ok(Ending::Lingers { .. }));
        let (outcome, confined) = match place {
            Place::Host { grant, before, .. } => {
                let status =
                    if let Ok(Ending::Gone { status, .. }) = ending { status } else { FAILED };
                let settled = self.settle_pending(Pending::has_written);
                let effects =
                    settled.and_then(|()| self.session.record_observed(grant, Some(&before)));
                (effects.map(|effects| self.changed(&effects, None)).map(|()| status), None)
            }
            Place::Confined(mut confined) => {
                let outcome = self.conclude(&mut confined, ending, &cause, &waiter);
                if lingers && confined.progress == Progress::Lingering {
                    self.unsaid.push(format!("skillrein: what this left running is out of sight of later commands. To end it, run just: {STOP}{id}"));
                }
                (outcome, Some(confined))
            }
        };
        // Whoever reads the command's output waits for this copy of it to be closed.
        drop(waiter);
        let status = outcome.as_ref().copied().unwrap_or(FAILED);
        self.unsaid.extend(outcome.err().iter().flat_map(lines_of));
        if !is_awaited && self.unsaid.len() > said_before {
            // These lines go out with some other command's.
            let line = cause.command.as_deref().unwrap_or_default();
            self.unsaid.insert(
                said_before,
                format!("skillrein: about `{line:.200}`, which was running in the background:"),
            );
        }
        if let Some(done) = done {
            done(Finished { status, said: std::mem::take(&mut self.unsaid) });
            // Whoever waits was woken on this processor, and should not queue behind our tidying.
            thread::yield_now();
        }
        match confined {
            Some(confined) if lingers => {
                let (waiter, place) = (Waiter::default(), Place::Confined(confined));
                self.jobs.insert(id, Job { cause, done: None, waiter, place });
                self.follow_soon(true);
            }
            Some(confined) => self.retire(id, *confined),
            None => {}
        }
        self.prepare_spare();
    }

    pub(super) fn confined_mut(&mut self, id: u64) -> Option<&mut Confined> {
        match &mut self.jobs.get_mut(&id)?.place {
            Place::Confined(confined) => Some(confined),
            Place::Host { .. } => None,
        }
    }

    fn retire(&mut self, id: u64, Confined { running, berth, layer, .. }: Confined) {
        let (mut mounts, mut berths) = (Vec::new(), vec![berth]);
        if !self.is_in_use(layer) {
            if let Some(layer) = self.layers.remove(&layer) {
                mounts = layer.shared.into_descriptors();
                berths.extend(layer.first);
            }
        } else if let Some(layer) = self.layers.get_mut(&id) {
            layer.first = berths.pop();
        }
        self.next_follow.take_if(|_| self.layers.is_empty());
        self.yard.retire(mounts, running, berths);
    }

    /// Brings running commands, and writes that are under way, up to date with these effects. The
    /// layer that they came `from` has them already.
    pub(super) fn changed(&mut self, effects: &[Effect], from: Option<u64>) {
        self.pending.values_mut().for_each(|pending| pending.rebase(effects));
        if !effects.is_empty()
            && self.layers.keys().any(|id| Some(*id) != from)
            && let Ok(now) = self.snapshot()
        {
            self.follow_all(&now, effects, from);
        }
    }
}
