//! Judging what a sandboxed command wrote, when it has ended or its shell has returned.

use std::collections::HashSet;

use super::{
    Live,
    jobs::{Confined, Progress},
    script,
    tools::Pending,
};
use crate::{
    audit::Cause,
    base::{Context, Error, Result, text::abridge},
    model::Effect,
    sandbox::{self, Area, Ending, Extracted, SetAside, StartState, Taken},
    session::{
        FAILED, REFUSED,
        long_work::Waiter,
        transaction::{Transacted, Work, set_aside},
    },
};

/// One transaction's writes, where no running process can change them.
#[derive(Default)]
struct Writes {
    areas: Vec<Area>,
    /// What was taken from the workspace's layer, and from each of the command's own.
    shared: Option<Taken>,
    own: Vec<Taken>,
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
        let (status, is_running) = match ending {
            Ok(Ending::Gone { .. }) if command.progress != Progress::Running => (0, false),
            Ok(Ending::Gone { status, complaints }) => {
                (self.hint(command, cause, status, &complaints), false)
            }
            Ok(Ending::Lingers { status, complaints }) => {
                (self.hint(command, cause, status, &complaints), true)
            }
            lost => {
                self.drop_writes(command, waiter);
                return lost.map(|_| FAILED);
            }
        };
        let is_abandoned = self.layers.get(&command.layer).is_some_and(|layer| layer.is_abandoned);
        if command.progress == Progress::Rejected || is_abandoned {
            if !is_running {
                self.drop_writes(command, waiter);
            }
            return Ok(if is_abandoned { FAILED } else { status });
        }
        let outcome = self.judge(command, is_running, cause, waiter);
        if is_running {
            (command.progress, command.is_server) = (Progress::Lingering, true);
            if !matches!(outcome, Ok(true)) {
                // It would go on seeing writes that were never made.
                command.running.kill();
                command.progress = Progress::Rejected;
            }
        }
        outcome.map(|is_committed| if is_committed { status } else { REFUSED })
    }

    /// Returns the `status`.
    fn hint(&mut self, command: &Confined, cause: &Cause, status: u8, complaints: &str) -> u8 {
        if status != 0 {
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
        status
    }

    /// False if the gate refused.
    fn judge(
        &mut self,
        command: &mut Confined,
        is_running: bool,
        cause: &Cause,
        waiter: &Waiter,
    ) -> Result<bool> {
        let writes = self
            .writes_of(command, is_running, waiter)
            .map_err(|error| self.give_up(command, is_running, error))?;
        if writes.areas.iter().all(Area::is_untouched) {
            return Ok(true);
        }
        let transacted = self
            .settle_pending(Pending::has_written)
            .and_then(|()| self.transact(command, &writes, cause, waiter));
        // Each holds on to what its layer has settled, which would have to be copied to be changed.
        let Writes { areas, shared, own } = writes;
        drop(areas);
        let Ok(Transacted::Committed(effects, remarks)) = transacted else {
            if let Some(taken) = shared.filter(|_| !is_running) {
                self.discard(command.layer, &taken);
            }
            if let Transacted::Refused(lines) = transacted? {
                self.unsaid.extend(lines);
            }
            return Ok(false);
        };
        if let Some((layer, taken)) = self.layers.get_mut(&command.layer).zip(shared) {
            layer.shared.settle(&effects, &taken);
        }
        for (area, taken) in command.berth.staging.areas.iter_mut().zip(own) {
            area.settle(&effects, &taken, &self.session.workspace().root);
        }
        self.unsaid.extend(remarks);
        self.unsaid.extend(self.shelved(&effects).map(|note| format!("skillrein: {note}")));
        self.changed(&effects, Some(command.layer));
        Ok(true)
    }

    fn writes_of(
        &mut self,
        command: &Confined,
        is_running: bool,
        waiter: &Waiter,
    ) -> Result<Writes> {
        let folder = |name: &str| {
            command
                .berth
                .folder
                .0
                .join(format!("{name}-{}", if is_running { "so-far" } else { "in-all" }))
        };
        let mut writes = Writes::default();
        let work = self.session.long_work(waiter);
        work.run("copying the command's writes", || {
            match self.extract(command, is_running, folder("workspace"))? {
                Some(Extracted { area, record, locked }) => {
                    let held = locked.iter().map(|path| {
                        format!(
                            "skillrein: a running command holds a lock on {}, so the changes to it reach the \
                             workspace once that has ended. The session's commands see them already",
                            path.display()
                        )
                    });
                    self.unsaid.extend(abridge(held, 5));
                    writes.areas.push(area);
                    writes.shared = Some(record);
                }
                None => writes.areas.extend(self.layers.get(&command.layer).map(|layer| layer.shared.area().clone())),
            }
            for (number, area) in command.berth.staging.areas.iter().enumerate() {
                if is_running || command.progress != Progress::Running {
                    let extracted = area.extract(&folder(&number.to_string()), is_running).doing("read what the command wrote")?;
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
        let (baseline, earlier) = self.snapshots_of(command.layer);
        let layer = self.layers.get(&command.layer).filter(|_| !command.is_server);
        let start = StartState {
            workspace: self.session.workspace(),
            baseline: baseline.as_deref(),
            earlier: &earlier,
            edited: layer
                .map_or_else(HashSet::new, |layer| layer.shared.edited_since(command.began)),
            time: command.started,
        };
        self.session.transact(&Work {
            areas: &writes.areas,
            start,
            cause,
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
        match self.writes_of(command, false, waiter) {
            Ok(Writes { areas, shared, .. }) => {
                self.keep(&areas);
                drop(areas);
                shared.iter().for_each(|taken| self.discard(command.layer, taken));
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
            format!("skillrein: a command was ended with writes that were not committed; {kept}")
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
