//! Commands that are running, and what happens when they end.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Finished, Live, lines_of, script, step::Done, tools::Pending, yard::Berth};
use crate::{
    audit::{Cause, Snapshot},
    base::{Context, Result},
    gate::Grant,
    model::Effect,
    sandbox::{self, Area, Ending, Environment, Mirror, Moment, Running, StartState},
    session::{
        FAILED, REFUSED,
        transaction::{Transacted, Work},
    },
};

/// With a job's number, the command that ends it.
pub const STOP: &str = "kill %skillrein-";

pub struct Job {
    pub cause: Cause,
    /// Gone once the harness has had its answer, although processes may linger.
    pub done: Option<Done>,
    pub place: Place,
}

pub enum Place {
    Confined(Box<Confined>),
    Host { group: Pid, grant: Grant, before: Rc<Snapshot> },
}

pub struct Confined {
    pub running: Running,
    pub berth: Berth,
    pub mirror: Option<Mirror>,
    pub started: Moment,
    pub environment: Environment,
    pub cwd: PathBuf,
    /// Its status has been reported already.
    pub has_lingered: bool,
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

    /// As when a harness times a command out. What it wrote is still judged.
    pub fn hang_up(&self) {
        if self.done.is_some() {
            self.kill();
        }
    }
}

/// While a server runs, the workspace is watched for the person's own edits.
pub struct Follower {
    seen: Rc<Snapshot>,
    due: Instant,
}

impl Follower {
    const EVERY: Duration = Duration::from_millis(300);

    pub fn new(seen: Rc<Snapshot>) -> Self {
        Self { seen, due: Instant::now() + Self::EVERY }
    }

    pub fn due_in(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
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
                    it.berth.staging.areas.iter().any(Area::has_links)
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
        let Some(Job { cause, done, place }) = self.jobs.remove(&id) else { return };
        let (outcome, lingering) = match (place, ending) {
            (Place::Host { grant, before, .. }, ending) => {
                let status =
                    if let Ok(Ending::Gone { status, .. }) = ending { status } else { FAILED };
                let settled = self.settle_pending(Pending::has_written);
                let effects =
                    settled.and_then(|()| self.session.record_observed(grant, Some(&before)));
                (effects.map(|effects| self.changed(&effects)).map(|()| status), None)
            }
            (Place::Confined(mut it), Ok(Ending::Lingers { status, complaints })) => {
                it.has_lingered = true;
                let outcome = self.conclude_for_now(&mut it, &cause, status, &complaints);
                if !it.berth.staging.areas.is_empty() {
                    self.unsaid.push(format!("skillrein: what this left running is out of sight of later commands. To end it, run just: {STOP}{id}"));
                }
                (outcome, Some((it, true)))
            }
            (Place::Confined(mut it), Ok(Ending::Gone { status, complaints })) => {
                let areas = it.berth.staging.areas.clone();
                let status = if it.has_lingered { 0 } else { status };
                (self.conclude(&mut it, &areas, &cause, status, &complaints), Some((it, false)))
            }
            (Place::Confined(it), lost) => (lost.map(|_| FAILED), Some((it, false))),
        };
        let status = outcome.as_ref().copied().unwrap_or(FAILED);
        self.unsaid.extend(outcome.err().iter().flat_map(lines_of));
        if let Some(done) = done {
            done(Finished { status, said: std::mem::take(&mut self.unsaid) });
            // Whoever waits was woken on this processor, and should not queue behind our tidying.
            thread::yield_now();
        }
        match lingering {
            Some((it, true)) => {
                drop(self.jobs.insert(id, Job { cause, done: None, place: Place::Confined(it) }))
            }
            Some((it, false)) => {
                let Confined { running, berth, mirror, .. } = *it;
                self.yard.retire(mirror, running, berth);
            }
            None => {}
        }
        self.follower.take_if(|_| self.jobs.is_empty());
        self.prepare_spare();
    }

    /// For `server &`: the writes so far are judged from a copy, and the rest when it has ended.
    fn conclude_for_now(
        &mut self,
        it: &mut Confined,
        cause: &Cause,
        status: u8,
        complaints: &str,
    ) -> Result<u8> {
        let copy = |(number, area): (usize, &Area)| {
            area.snapshot(&it.berth.folder.0.join(format!("copy-{number}")))
        };
        let areas = it
            .berth
            .staging
            .areas
            .iter()
            .enumerate()
            .map(copy)
            .collect::<std::io::Result<Vec<_>>>();
        let outcome = areas
            .doing("copy what the command wrote")
            .and_then(|areas| self.conclude(it, &areas, cause, status, complaints));
        if outcome.as_ref().ok() != Some(&status) {
            // They would go on seeing writes that were never made.
            it.running.kill();
            it.berth.staging.areas.clear();
        }
        outcome
    }

    fn conclude(
        &mut self,
        it: &mut Confined,
        areas: &[Area],
        cause: &Cause,
        status: u8,
        complaints: &str,
    ) -> Result<u8> {
        if status != 0 {
            let places = self.session.gate.table().places();
            let mut hints =
                sandbox::hints(complaints, &it.berth.staging, places, &it.cwd, &it.environment);
            if cause.command.as_deref().is_some_and(script::buries_host_command) {
                hints = vec!["`git push`, `fetch` and `pull`, `gh` and `docker` can ask to run outside the sandbox, \
                    but only as a command of their own, with no pipe, `&&` or variable".to_owned()];
            }
            self.unsaid.extend(hints.iter().map(|hint| format!("skillrein: hint: {hint}")));
        }
        if areas.iter().all(Area::is_untouched) {
            return Ok(status);
        }
        self.settle_pending(Pending::has_written)?;
        let (workspace, placeholders) = (self.session.workspace(), self.placeholders.0.empty());
        let start =
            StartState { workspace, baseline: None, mirror: it.mirror.as_ref(), time: it.started };
        match self.session.transact(&Work {
            areas,
            start,
            cause,
            discard: None,
            placeholders: &placeholders,
        })? {
            Transacted::Refused(lines) => {
                self.unsaid.extend(lines);
                return Ok(REFUSED);
            }
            Transacted::Committed(effects) => {
                it.mirror.iter_mut().for_each(|mirror| mirror.committed(&effects));
                self.unsaid.extend(self.shelved(&effects).map(|note| format!("skillrein: {note}")));
                self.changed(&effects);
            }
            Transacted::Discarded => {}
        }
        Ok(status)
    }

    /// What to tell an agent that will not find its own change in the view.
    pub(super) fn shelved(&self, effects: &[Effect]) -> Option<&'static str> {
        let is_shelved = |it: &Effect| {
            self.shelves.holding(&self.session.workspace().absolute(&it.path)).is_some()
        };
        effects.iter().any(is_shelved).then_some(super::writes::SAVED)
    }

    /// Brings running commands, and writes that are under way, up to date with these effects.
    pub(super) fn changed(&mut self, effects: &[Effect]) {
        self.pending.values_mut().for_each(|pending| pending.rebase(effects));
        self.mirror(&Vec::from_iter(effects.iter().map(|effect| &*effect.path)));
    }

    fn mirror(&mut self, paths: &[&Path]) {
        for job in self.jobs.values_mut() {
            if let Place::Confined(it) = &mut job.place {
                it.mirror.iter_mut().for_each(|mirror| mirror.follow(paths));
            }
        }
    }

    pub(super) fn follow_outside_edits(&mut self) {
        let (began, Some(Follower { seen, .. })) = (Instant::now(), self.follower.take()) else {
            return;
        };
        let now = self.snapshot().unwrap_or_else(|_| Rc::clone(&seen));
        self.mirror(&Vec::from_iter(seen.changed(&now).iter().map(PathBuf::as_path)));
        // A large workspace is looked at less often, so that this takes a tenth of the time at most.
        let due = Instant::now() + Follower::EVERY.max(10 * began.elapsed());
        self.follower = (!self.jobs.is_empty()).then_some(Follower { seen: now, due });
    }
}
