//! Judging what a sandboxed command wrote, when it has ended or its shell has returned.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use skillrein_core::{
    audit::Cause,
    base::{Context, Error, Result, text::abridge},
    model::Effect,
};
use skillrein_sandbox::{self as sandbox, Area, Ending, Extracted, SetAside, StartState, Taken};

use super::{
    Live,
    jobs::{Confined, Progress},
    parties::Parties,
    script,
    tools::Pending,
};
use crate::session::{
    FAILED, REFUSED,
    long_work::Waiter,
    transaction::{Transacted, Work, set_aside},
};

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

impl Live<'_, '_> {
    /// Returns the status to report. For `server &`, the writes so far are judged, and the rest
    /// when it has ended.
    pub(super) fn conclude(
        &mut self,
        command: &mut Confined,
        ending: Result<Ending>,
        cause: &Cause,
        waiter: &Waiter,
    ) -> Result<u8> {
        let (status, complaints, is_running) = match ending {
            Ok(Ending::Gone { status, complaints }) => (status, complaints, false),
            Ok(Ending::Lingers { status, complaints }) => (status, complaints, true),
            lost => {
                self.drop_writes(command, waiter);
                return lost.map(|_| FAILED);
            }
        };
        let is_abandoned = self.layers.get(&command.layer).is_some_and(|layer| layer.is_abandoned);
        if is_abandoned || matches!(command.progress, Progress::Rejected { .. }) {
            if !is_running {
                self.drop_writes(command, waiter);
            }
            return match &command.progress {
                Progress::Rejected { why: None } => Ok(0),
                Progress::Rejected { why: Some(why) } => Err(Error::runtime(why)),
                _ => Err(Error::runtime(
                    "this command was ended, along with the others that were running",
                )),
            };
        }
        let status = if command.progress == Progress::Lingering { 0 } else { status };
        if status != 0 {
            self.hint(command, cause, &complaints);
        }
        let outcome = self.judge(command, is_running, cause, waiter);
        let is_committed = matches!(outcome, Ok(true));
        if !is_committed && command.is_partly_committed {
            self.unsaid.push(
                "skillrein: some of its earlier writes may be in the workspace all the same. They were judged and \
                 committed with another command that changed the same files"
                    .to_owned(),
            );
        }
        if is_running && is_committed {
            (command.progress, command.is_server) = (Progress::Lingering, true);
        } else if is_running {
            // It would go on seeing writes that were never made.
            command.running.kill();
            command.progress = Progress::Rejected { why: None };
        }
        outcome.map(|_| if is_committed { status } else { REFUSED })
    }

    fn hint(&mut self, command: &Confined, cause: &Cause, complaints: &str) {
        let places = self.session.gate.table().places();
        let mut hints = sandbox::hints(
            complaints,
            &command.berth.staging,
            places,
            &command.cwd,
            &command.environment,
        );
        if cause.command.as_deref().is_some_and(script::buries_host_command) {
            hints = vec!["`git push`, `fetch` and `pull`, `gh` and `docker` can ask to run outside the sandbox, \
                but only as a command of their own, with no pipe, `&&` or variable".to_owned()];
        }
        self.unsaid.extend(hints.iter().map(|hint| format!("skillrein: hint: {hint}")));
    }

    /// False if the gate refused.
    fn judge(
        &mut self,
        command: &mut Confined,
        is_running: bool,
        cause: &Cause,
        waiter: &Waiter,
    ) -> Result<bool> {
        self.settle_pending(Pending::has_written)
            .map_err(|error| self.give_up(command, is_running, error))?;
        let writes = self.writes_of(command, is_running, "judged", waiter);
        let writes = writes.map_err(|error| self.give_up(command, is_running, error))?;
        let transacted = self.transact(command, &writes, cause, waiter);
        // Each holds on to what its layer has settled, which would have to be copied to be changed.
        let Writes { areas, shared, own, parties, locked } = writes;
        drop(areas);
        let joined = parties.map(|parties| parties.joined).unwrap_or_default();
        let Ok(Transacted::Committed(effects, remarks)) = transacted else {
            if let Ok(Transacted::Refused(lines)) = &transacted {
                self.unsaid.extend_from_slice(lines);
            }
            if !joined.is_empty() || !locked.is_empty() && self.is_in_use(command.layer) {
                self.reject_with_others(command, &joined, is_running, cause, waiter);
            } else if let Some(taken) = shared.filter(|_| !is_running) {
                self.discard(command.layer, &taken);
            }
            return transacted.map(|_| false);
        };
        if let Some((layer, taken)) = self.layers.get_mut(&command.layer).zip(shared) {
            layer.shared.settle(&effects, &taken);
        }
        for (area, taken) in command.berth.staging.areas.iter_mut().zip(own) {
            area.settle(&effects, &taken, &self.session.workspace().root);
        }
        for id in joined.into_iter().filter(|_| !effects.is_empty()) {
            self.confined_mut(id).into_iter().for_each(|other| other.is_partly_committed = true);
        }
        let held = locked.iter().map(|path| {
            format!(
                "skillrein: a running command holds a lock on {}, so any changes to it are judged and reach the \
                 workspace once that has ended. The session's commands see them already",
                path.display()
            )
        });
        self.unsaid.extend(abridge(held, 5));
        self.unsaid.extend(remarks);
        self.unsaid.extend(self.shelved(&effects).map(|note| format!("skillrein: {note}")));
        self.changed(&effects, Some(command.layer));
        Ok(true)
    }

    /// The `joined` commands' writes have failed with this one's, and they must not go on as if
    /// those had been made.
    fn reject_with_others(
        &mut self,
        command: &Confined,
        joined: &[u64],
        is_running: bool,
        cause: &Cause,
        waiter: &Waiter,
    ) {
        if joined.is_empty() {
            return self
                .abandon(command.layer, "one of them holds a lock on a file that this one wrote");
        }
        let line = cause.command.as_deref().unwrap_or_default();
        let why = format!(
            "this command was ended, and its writes were not committed: it shares files with `{line:.200}`, whose writes were refused or met a conflict"
        );
        for id in joined {
            let is_awaited = self.jobs.get(id).is_some_and(|job| job.done.is_some());
            if let Some(other) = self.confined_mut(*id) {
                other.running.kill();
                other.progress = Progress::Rejected { why: is_awaited.then(|| why.clone()) };
            }
            let line =
                self.jobs.get(id).and_then(|job| job.cause.command.as_deref()).unwrap_or_default();
            self.unsaid.push(format!(
                "skillrein: `{line:.200}` was still running and had written to the same files, so it has been ended, \
                 and its own uncommitted writes are among those that were kept"
            ));
        }
        if !is_running {
            // Freezing waits until they are dead, and their locks gone.
            self.drop_writes(command, waiter);
        }
    }

    /// `purpose` names the folders, and no command has the same one twice.
    fn writes_of(
        &mut self,
        command: &Confined,
        is_running: bool,
        purpose: &str,
        waiter: &Waiter,
    ) -> Result<Writes> {
        let extent = if is_running { "so-far" } else { "in-all" };
        let folder = |name: &str| command.berth.folder.0.join(format!("{purpose}-{extent}-{name}"));
        let mut writes = Writes::default();
        let work = self.session.long_work(waiter);
        work.run("copying the command's writes", || {
            match self.extract(command, is_running, folder("workspace"))? {
                Some((Extracted { area, record, locked }, parties)) => {
                    writes.areas.push(area);
                    (writes.shared, writes.parties, writes.locked) =
                        (Some(record), Some(parties), locked);
                }
                None => writes.areas.extend(
                    self.layers.get(&command.layer).map(|layer| layer.shared.area().clone()),
                ),
            }
            for (number, area) in command.berth.staging.areas.iter().enumerate() {
                if is_running || command.progress != Progress::Running {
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

    fn transact(
        &mut self,
        command: &Confined,
        writes: &Writes,
        cause: &Cause,
        waiter: &Waiter,
    ) -> Result<Transacted> {
        if writes.areas.iter().all(Area::is_untouched) {
            return Ok(Transacted::Committed(Default::default(), Vec::new()));
        }
        let joined = writes.parties.iter().flat_map(|parties| &parties.joined);
        let others = Vec::from_iter(joined.filter_map(|id| self.jobs.get(id)));
        let mut cause = cause.clone();
        for other in others.iter().filter_map(|job| job.cause.command.as_ref()) {
            cause
                .command
                .get_or_insert_default()
                .push_str(&format!("\n# with the writes so far of: {other}"));
        }
        let mut edited = HashSet::new();
        if let Some(layer) = self.layers.get(&command.layer) {
            edited = layer.shared.edited_since(command.began);
            for other in others.iter().filter_map(|job| job.confined()) {
                let is_theirs = |path: &PathBuf| {
                    writes.parties.as_ref().is_some_and(|parties| !parties.own.covers(path))
                };
                edited.extend(layer.shared.edited_since(other.began).into_iter().filter(is_theirs));
            }
        }
        let (baseline, earlier) = self.snapshots_of(command.layer);
        let (workspace, time) = (self.session.workspace(), command.started);
        self.session.transact(&Work {
            areas: &writes.areas,
            start: StartState {
                workspace,
                baseline: baseline.as_deref(),
                earlier: &earlier,
                edited,
                time,
            },
            cause: &cause,
            discard: None,
            placeholders: &self.placeholders.0.empty(),
            is_mixed: writes.shared.is_some(),
            waiter,
        })
    }

    /// For writes that cannot even be told apart from the other commands'.
    fn give_up(&mut self, command: &Confined, is_running: bool, error: Error) -> Error {
        self.abandon(command.layer, &error.message);
        if !is_running {
            self.keep_abandoned(command);
        }
        Error { message: format!("{}. Nothing was written.", error.message), ..error }
    }

    /// For a command that has ended, and whose writes are not to be judged.
    fn drop_writes(&mut self, command: &Confined, waiter: &Waiter) {
        let Some(layer) = self.layers.get(&command.layer) else { return };
        if layer.is_abandoned {
            return self.keep_abandoned(command);
        }
        if !layer.shared.is_mixed() {
            return;
        }
        match self.writes_of(command, false, "dropped", waiter) {
            Ok(Writes { areas, shared, locked, parties, .. }) => {
                self.keep(&areas);
                drop(areas);
                let mut joined = parties
                    .iter()
                    .flat_map(|parties| &parties.joined)
                    .filter_map(|id| self.jobs.get(id)?.confined());
                if !locked.is_empty()
                    || joined.any(|other| !matches!(other.progress, Progress::Rejected { .. }))
                {
                    self.abandon(command.layer, "they had written to the same files");
                } else if let Some(taken) = shared {
                    self.discard(command.layer, &taken);
                }
            }
            Err(error) => drop(self.give_up(command, false, error)),
        }
    }

    /// The last command of the layer takes all that is left in it.
    fn keep_abandoned(&mut self, command: &Confined) {
        let mut areas = command.berth.staging.areas.clone();
        if !self.is_in_use(command.layer) {
            areas.extend(self.layers.get(&command.layer).map(|layer| layer.shared.area().clone()));
            areas.extend(Area::abandoned(&command.berth.folder.0, self.session.workspace()));
        }
        self.keep(&areas);
    }

    fn keep(&mut self, areas: &[Area]) {
        let mut aside = SetAside::new(self.session.workspace(), &self.session.old_bytes());
        let kept = set_aside(areas, &mut aside);
        self.unsaid.extend(kept.map(|kept| {
            format!("skillrein: an ended command's writes were not committed; as they last stood, {kept}")
        }));
    }

    /// What to tell an agent that will not find its own change in the view.
    fn shelved(&self, effects: &[Effect]) -> Option<&'static str> {
        let is_shelved = |effect: &Effect| {
            self.shelves.holding(&self.session.workspace().absolute(&effect.path)).is_some()
        };
        effects.iter().any(is_shelved).then_some(super::writes::SAVED)
    }
}
