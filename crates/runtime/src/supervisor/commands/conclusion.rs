//! Judging what a sandboxed command wrote, when it has ended or its shell has returned.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    rc::Rc,
};

use skillrein_core::{
    audit::Cause,
    base::{Context, Error, Result, text::abridge},
    model::Effects,
};
use skillrein_sandbox::{
    self as sandbox, Area, Ending, Extracted, Frozen, SetAside, StartState, Symptoms, Taken,
};

use super::{
    Confined, FAILED, Job, Jobs, Layers, Outcome, Progress, Views, closed, layers::Layer,
    parties::Parties, private_home,
};
use crate::{
    Denial, Gated, REFUSED,
    session::{
        Session,
        long_work::{LongWork, Waiter},
        secret_files,
        transaction::{Committed, Transaction, set_aside},
    },
    supervisor::agent::{is_draft, show_edits},
};

const UNSUCCESSFUL: &str = "the command did not succeed, and --atomic was given";

/// One transaction's writes, where no running process can change them.
#[derive(Default)]
struct Writes {
    areas: Vec<Area>,
    /// What was taken from the workspace's layer, and from each of the command's own.
    shared: Option<Taken>,
    own: Vec<Taken>,
    parties: Option<Parties>,
    /// Files that belong to it, and that were left in the layer since they are locked.
    locked: BTreeSet<PathBuf>,
}

pub struct Conclusion<'c, 'a> {
    pub session: &'c mut Session<'a>,
    pub views: &'c Views,
    /// The other commands.
    pub jobs: &'c mut Jobs,
    pub layers: &'c mut Layers,
    pub command: &'c mut Confined,
    pub cause: &'c Cause,
    pub waiter: &'c Waiter,
}

impl Conclusion<'_, '_> {
    /// For `server &`, the writes so far are judged, and the rest when it has ended. `earlier` is how
    /// it went to record all that has to be in the log before them.
    pub fn reach(
        mut self,
        ending: Result<Ending>,
        earlier: Result<()>,
        was_host_refused: bool,
    ) -> Result<Outcome> {
        if self.command.is_exposed {
            self.command.folders.clear_caches()?;
        } else if matches!(ending, Ok(Ending::Gone { .. })) {
            self.command.folders.keep_deferred_caches();
        }
        let (status, mut symptoms, is_running) = match ending {
            Ok(Ending::Gone { status, symptoms }) => (status, symptoms, false),
            Ok(Ending::Lingers { status, symptoms }) => (status, symptoms, true),
            lost => {
                self.drop_writes();
                return lost.map(|_| Outcome::of(FAILED));
            }
        };
        if self.layer().is_some_and(|layer| layer.is_abandoned) || self.command.is_rejected() {
            if !is_running {
                self.drop_writes();
            }
            return match &self.command.progress {
                Progress::Rejected { why: None } => Ok(Outcome::of(0)),
                Progress::Rejected { why: Some(why) } => Err(Error::runtime(why)),
                _ => Err(Error::runtime(
                    "this command was ended, along with the others that were running",
                )),
            };
        }
        let status = if self.command.progress == Progress::Lingering { 0 } else { status };
        if self.command.is_exposed {
            // A hint quotes what the command has said.
            symptoms = Symptoms::default();
        } else {
            closed::log_attempts(self.session, &symptoms.attempts, self.cause, status != 0)?;
            self.give_hints((status != 0).then_some(&symptoms.complaints));
        }
        let discard = (self.command.command.is_atomic && (status != 0 || was_host_refused))
            .then_some(UNSUCCESSFUL);
        let is_misplaced = match &self.command.folders.home {
            Some(home) => private_home::report(self.session, home, self.command.started),
            None => Ok(false),
        };
        let is_misplaced = is_misplaced.unwrap_or_else(|error| {
            self.session.tell_all(Denial::Failed(error).into_lines());
            true
        });
        let discard =
            discard.or((self.command.command.is_atomic && is_misplaced).then_some(UNSUCCESSFUL));
        let outcome = match self.judge(earlier, is_running, discard) {
            Ok(Some(effects)) => {
                let status = if status == 0 && is_misplaced { REFUSED } else { status };
                let is_refused = self.command.is_exposed || self.command.has_lost_writes;
                Ok(Outcome { status, effects, is_refused })
            }
            Ok(None) => Ok(Outcome { is_refused: true, ..Outcome::of(status) }),
            Err(error) => Err(error),
        };
        let Confined { masks, command, .. } = &*self.command;
        secret_files::after_command(
            self.session,
            masks,
            (command, self.cause),
            &symptoms,
            // A higher status is that of a signal.
            (1..=128).contains(&status),
        );
        let is_committed = outcome.as_ref().is_ok_and(|outcome| !outcome.is_refused);
        if !is_committed && self.command.is_partly_committed && !command.is_agent {
            self.session.tell(
                "skillrein: some of its earlier writes may be in the workspace all the same. They were judged and \
                 committed for another call that used the same files"
                    .to_owned(),
            );
        }
        if is_running && is_committed {
            self.command.progress = Progress::Lingering;
            self.command.is_server = true;
        } else if is_running {
            // It would go on seeing writes that were never made.
            self.command.running.kill();
            self.command.progress = Progress::Rejected { why: None };
        }
        outcome
    }

    /// Judges a server's writes so far, for a call that is about to read them.
    pub fn reach_so_far(mut self) -> Result<Effects> {
        let judged = self.judge(Ok(()), true, None);
        if let Ok(Some(effects)) = judged {
            self.command.is_partly_committed |= !effects.is_empty();
            return Ok(effects);
        }
        self.command.running.kill();
        let why = "this command was ended, since its writes were refused or met a conflict";
        self.session
            .tell(format!("skillrein: about `{:.200}`: {why}", self.command.command.script));
        let is_awaited = self.command.progress == Progress::Running;
        self.command.progress = Progress::Rejected { why: is_awaited.then(|| why.to_owned()) };
        judged.map(Option::unwrap_or_default)
    }

    fn layer(&self) -> Option<&Layer> {
        self.layers.by_id.get(&self.command.layer)
    }

    /// Only a command that failed has `complaints`.
    fn give_hints(&mut self, complaints: Option<&str>) {
        let Confined { command, folders, environment, .. } = &*self.command;
        let mut hints =
            BTreeSet::from_iter(sandbox::hints_for_variables(&command.script, environment));
        let missing = sandbox::missing_variables(&command.script, complaints, environment);
        let advise = |(name, is_withheld)| self.session.advise_on_key(name, is_withheld);
        hints.extend(missing.into_iter().filter_map(advise).take(5));
        if let Some(complaints) = complaints {
            let places = &self.session.boot.setup.places;
            hints.extend(sandbox::hints(
                complaints,
                &folders.staging,
                places,
                &command.cwd,
                environment,
            ));
        }
        self.session.tell_all(hints.iter().map(|hint| format!("skillrein: hint: {hint}")));
    }

    /// `None` if the gate refused.
    fn judge(
        &mut self,
        earlier: Result<()>,
        is_running: bool,
        discard: Option<&str>,
    ) -> Result<Option<Effects>> {
        let writes = earlier.and_then(|()| self.take_writes(is_running));
        let writes = writes.map_err(|error| self.give_up(is_running, error))?;
        let transacted = self.transact(&writes, discard);
        // Each holds on to what its layer has settled, which would have to be copied to be changed.
        let Writes { areas, shared, own, parties, mut locked } = writes;
        drop(areas);
        let (layer, joined) =
            (self.command.layer, parties.map(|parties| parties.joined).unwrap_or_default());
        let Committed { effects, remarks } = match transacted {
            Ok(committed) => committed,
            Err(denial) => {
                let outcome = match denial {
                    Denial::Failed(error) => Err(error),
                    Denial::Refused(lines) => {
                        self.session.tell_all(lines);
                        Ok(None)
                    }
                };
                if !joined.is_empty() {
                    self.reject_others(&joined, is_running);
                } else if is_running && self.take_from_agent(shared.as_ref()) {
                    let lines = outcome.err().map(|error| Denial::Failed(error).into_lines());
                    self.session.tell_all(lines.unwrap_or_default());
                    return Ok(Some(Effects::default()));
                } else if !locked.is_empty() && self.jobs.use_layer(layer) {
                    self.layers.abandon(
                        self.session,
                        self.jobs,
                        layer,
                        "one of them holds a lock on a file that this one wrote",
                    );
                } else if let Some(taken) = shared.filter(|_| !is_running) {
                    self.layers.discard(self.session, self.jobs, layer, &taken);
                }
                return outcome;
            }
        };

        let workspace = self.session.workspace();
        if let Some((layer, taken)) = self.layers.by_id.get_mut(&layer).zip(shared) {
            layer.shared.settle(&effects, &taken);
        }
        for (area, taken) in self.command.folders.staging.areas.iter_mut().zip(own) {
            area.settle(&effects, &taken, &workspace.root);
        }
        for id in joined.iter().filter(|_| !effects.is_empty()) {
            if let Some(other) = self.jobs.by_id.get_mut(id).and_then(Job::confined_mut) {
                other.is_partly_committed = true;
            }
        }
        // An agent may hold its own database for the whole session.
        let Confined { command, reported_locks, .. } = &mut *self.command;
        locked.retain(|path| !command.is_agent || reported_locks.insert(path.clone()));
        let held = locked.iter().map(|path| {
            format!(
                "skillrein: a running command holds a lock on {}, so any changes to it are judged and reach the \
                 workspace once that has ended. The session's commands see them already",
                path.display()
            )
        });
        self.session.tell_all(abridge(held, 5).into_iter().chain(remarks));
        // The agent will not find such a change in its view.
        if let Some(agent) = &self.views.agent
            && effects.iter().any(|effect| {
                agent.covers(&workspace.absolute(&effect.path))
                    && !effect.is_dir()
                    && !is_draft(self.session, &effect.path)
            })
        {
            self.session.tell_all(show_edits(self.session, &effects));
        }
        Ok(Some(effects))
    }

    /// Takes the writes that were not committed out of an agent's sight, so that it can go on. False
    /// if it cannot: only the workspace's layer can be put back.
    fn take_from_agent(&mut self, taken: Option<&Taken>) -> bool {
        let Confined { command, layer, running, has_lost_writes, .. } = &mut *self.command;
        let taken = taken.filter(|taken| command.is_agent && !taken.is_empty());
        let Some((taken, layer)) = taken.zip(self.layers.by_id.get_mut(layer)) else {
            return false;
        };
        *has_lost_writes = true;
        layer.discard(self.session, taken, Frozen::new([&*running])).is_ok()
    }

    /// The `joined` commands' writes have failed with this one's, and they must not go on as if
    /// those had been made.
    fn reject_others(&mut self, joined: &[u64], is_running: bool) {
        let line = &self.command.command.script;
        let why = format!(
            "this command was ended, and its writes were not committed: it shares files with `{line:.200}`, whose writes were refused or met a conflict"
        );
        for id in joined {
            let Some(job) = self.jobs.by_id.get_mut(id) else { continue };
            let why = job.is_awaited().then(|| why.clone());
            let Some(other) = job.confined_mut() else { continue };
            other.running.kill();
            other.progress = Progress::Rejected { why };
            self.session.tell(format!(
                "skillrein: `{:.200}` was still running and had written to the same files, so it has been ended, \
                 and its own uncommitted writes are among those that were kept",
                other.command.script
            ));
        }
        if !is_running {
            // Freezing waits until they are dead, and their locks gone.
            self.drop_writes();
        }
    }

    fn take_writes(&mut self, is_running: bool) -> Result<Writes> {
        self.command.takings += 1;
        let command = &*self.command;
        let folder =
            |name: &str| command.folders.path().join(format!("taken-{}-{name}", command.takings));
        let mut writes = Writes::default();
        LongWork::new(self.session, self.waiter).run("copying the command's writes", || {
            match self.layers.extract(self.jobs, command, is_running, &folder("workspace"))? {
                Some((Extracted { area, record, locked }, parties)) => {
                    writes = Writes {
                        areas: vec![area],
                        shared: Some(record),
                        own: Vec::new(),
                        parties: Some(parties),
                        locked,
                    };
                }
                None => writes.areas.extend(self.layers.area(command.layer).cloned()),
            }
            for (number, area) in command.folders.staging.areas.iter().enumerate() {
                if is_running || command.takings > 1 || command.progress != Progress::Running {
                    let extracted = area
                        .extract(&folder(&number.to_string()), is_running)
                        .doing("read what the command wrote")?;
                    writes.areas.push(extracted.area);
                    writes.own.push(extracted.record);
                } else {
                    writes.areas.push(area.clone());
                }
            }
            Ok(writes)
        })
    }

    fn transact(&mut self, writes: &Writes, discard: Option<&str>) -> Gated<Committed> {
        if writes.areas.iter().all(Area::is_untouched) {
            return Ok(Committed::default());
        }
        let joined = writes.parties.iter().flat_map(|parties| &parties.joined);
        let joined = Vec::from_iter(joined.filter_map(|id| self.jobs.by_id.get(id)));
        // Their writes are in it too, so it is asked about while any of their callers waits.
        let waiters = joined.iter().map(|job| &job.client.waiter).chain([self.waiter]);
        let _on_behalf = (!joined.is_empty()).then(|| self.session.on_behalf_of(waiters));
        let others = Vec::from_iter(joined.iter().filter_map(|job| job.confined()));
        let mut cause = self.cause.clone();
        for other in &others {
            *cause.command.get_or_insert_default() +=
                &format!("\n# with the writes so far of: {}", other.command.script);
        }
        // The workspace as the command was shown it, if that is known, and as it was some time before.
        let mut baseline =
            (!self.session.boot.is_lasting()).then(|| Rc::clone(&self.session.baseline));
        let (mut earlier, mut edited) = (Rc::clone(&self.session.latest), HashSet::new());
        if let Some(Layer { shared, .. }) = self.layer() {
            (baseline, earlier) = (shared.baseline(), shared.earlier());
            // An agent runs for hours, and builds on the edits that it has been shown. One that it
            // could not be shown, since it was writing that file, conflicts all the same.
            if !self.command.command.is_agent {
                edited = shared.edited_since(self.command.began);
            }
            let is_theirs = |path: &PathBuf| {
                writes.parties.as_ref().is_some_and(|parties| !parties.own.covers(path))
            };
            for other in &others {
                edited.extend(shared.edited_since(other.began).into_iter().filter(is_theirs));
            }
        }
        let transaction = Transaction {
            areas: &writes.areas,
            start: StartState {
                workspace: self.session.workspace(),
                baseline: baseline.as_deref(),
                earlier: &earlier,
                edited,
                time: self.command.started,
                placeholders: &self
                    .views
                    .agent
                    .as_ref()
                    .map(|agent| agent.empty_placeholders())
                    .unwrap_or_default(),
            },
            cause: &cause,
            discard,
            is_exposed: self.command.is_exposed,
            is_mixed: writes.shared.is_some(),
            waiter: self.waiter,
        };
        transaction.carry_out(self.session)
    }

    /// For writes that cannot even be told apart from the other commands'.
    fn give_up(&mut self, is_running: bool, error: Error) -> Error {
        self.layers.abandon(self.session, self.jobs, self.command.layer, &error.message);
        if !is_running {
            self.keep_abandoned();
        }
        Error { message: format!("{}. Nothing was written.", error.message), ..error }
    }

    /// For a command that has ended, and whose writes are not to be judged.
    fn drop_writes(&mut self) {
        match self.layer() {
            Some(layer) if layer.is_abandoned => return self.keep_abandoned(),
            Some(layer) if layer.shared.is_mixed() => {}
            _ => return,
        }
        let Writes { areas, shared, locked, parties, .. } = match self.take_writes(false) {
            Ok(writes) => writes,
            Err(error) => return drop(self.give_up(false, error)),
        };
        self.keep(areas);
        let joined = parties.iter().flat_map(|parties| &parties.joined);
        let mut others = joined.filter_map(|id| self.jobs.by_id.get(id)?.confined());
        if !locked.is_empty() || others.any(|other| !other.is_rejected()) {
            self.layers.abandon(
                self.session,
                self.jobs,
                self.command.layer,
                "they had written to the same files",
            );
        } else if let Some(taken) = shared {
            self.layers.discard(self.session, self.jobs, self.command.layer, &taken);
        }
    }

    /// The last command of the layer takes all that is left in it.
    fn keep_abandoned(&mut self) {
        let Confined { folders, layer, .. } = &*self.command;
        let mut areas = folders.staging.areas.clone();
        if !self.jobs.use_layer(*layer) {
            areas.extend(self.layers.area(*layer).cloned());
            areas.extend(Area::abandoned(folders.path(), self.session.workspace()));
        }
        self.keep(areas);
    }

    fn keep(&mut self, areas: Vec<Area>) {
        let mut aside = SetAside::new(self.session.workspace(), &self.session.old_bytes());
        if let Some(kept) = set_aside(&areas, &mut aside) {
            self.session.tell(format!("skillrein: an ended command's writes were not committed; as they last stood, {kept}"));
        }
    }
}
