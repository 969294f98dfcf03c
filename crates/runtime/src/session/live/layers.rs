//! The workspace's layer while commands run: who shares it, keeping it up to date, and taking each
//! command's writes out of it.

use std::{
    fs::File,
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::Snapshot,
    base::{Context, Result, text::abridge},
    model::Effect,
};
use skillrein_sandbox::{Extracted, Frozen, SetAside, SharedLayer, Taken};

use super::{
    Live,
    jobs::{Confined, Job, Place, Progress},
    parties::{Parties, all_claims},
    yard::Berth,
};

/// Most commands have ended by then, and need no following.
const FIRST_FOLLOW: Duration = Duration::from_secs(1);
const FOLLOW_EVERY: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// In a command's folder.
pub const CLAIMS: &str = "claims";

/// A layer, known by the id of the command that it was made for.
pub struct Layer {
    pub shared: SharedLayer,
    /// That command's folders, if it has ended before the others.
    pub first: Option<Berth>,
    /// It holds writes that were refused, so nothing more is committed from it.
    pub is_abandoned: bool,
}

impl Live<'_, '_> {
    fn members(&self, layer: u64) -> impl Iterator<Item = &Confined> {
        members(self.jobs.values(), layer)
    }

    pub(super) fn is_in_use(&self, layer: u64) -> bool {
        self.members(layer).next().is_some()
    }

    /// The layer that a new command is to share, up to date.
    pub(super) fn layer_to_join(&mut self) -> Result<Option<u64>> {
        // The workspace may be changing as it is followed.
        const TRIES: usize = 3;
        let is_healthy = |id: u64| {
            self.members(id).any(|member| !matches!(member.progress, Progress::Rejected { .. }))
        };
        let newest =
            self.layers.iter().rfind(|(id, layer)| !layer.is_abandoned && is_healthy(**id));
        let Some(id) = newest.map(|(id, _)| *id) else { return Ok(None) };
        for tries in 1..=TRIES {
            match self.prepare_to_join(id) {
                Ok(()) => return Ok(Some(id)),
                Err(error) if tries == TRIES => self.unsaid.push(format!(
                    "skillrein: the commands that are still running no longer see the workspace as it is ({}), \
                     so this one did not share their files. Restart them",
                    error.message
                )),
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn prepare_to_join(&mut self, id: u64) -> Result<()> {
        let now = self.snapshot()?;
        self.follow(id, now, &[])?;
        let (view, claimed) =
            (self.current_view()?, all_claims(self.members(id).filter(|member| member.is_watched)));
        let Some(layer) = self.layers.get_mut(&id) else { return Ok(()) };
        let running = members(self.jobs.values(), id).map(|member| &member.running);
        layer.shared.restore_erased(view.paths(), || Frozen::new(running))?;
        layer.shared.check_mount_points(view.paths())?;
        let diverged = layer.shared.newly_diverged().into_iter().map(|path| {
            format!(
                "skillrein: {} was changed outside the session while a running command is using it. Commands \
                 go on seeing the session's version, and their changes to it will conflict until that one has ended",
                path.display()
            )
        });
        self.unsaid.extend(abridge(diverged, 5));
        let unclaimed =
            layer.shared.unclaimed(&claimed.doing("read the running commands' writes")?);
        for job in self.jobs.values_mut() {
            if let Place::Confined(member) = &mut job.place
                && member.layer == id
                && !member.is_watched
            {
                member.inferred.extend(unclaimed.clone());
            }
        }
        Ok(())
    }

    fn follow(&mut self, id: u64, now: Rc<Snapshot>, own: &[Effect]) -> Result<()> {
        let Some(layer) = self.layers.get_mut(&id) else { return Ok(()) };
        let running = members(self.jobs.values(), id).map(|member| &member.running);
        let hidden = Vec::from_iter(
            self.session.gate.table().unreadable().filter_map(|rule| rule.paths.clone()),
        );
        layer.shared.follow(now, own, hidden, || Frozen::new(running))
    }

    /// Shows the running commands the workspace `now`, with these changes of the session's `own`.
    /// A layer that
    /// cannot follow is reported when a command would join it.
    pub(super) fn follow_all(&mut self, now: &Rc<Snapshot>, own: &[Effect], except: Option<u64>) {
        let is_due = |(id, layer): &(&u64, &Layer)| Some(**id) != except && !layer.is_abandoned;
        for id in Vec::from_iter(self.layers.iter().filter(is_due).map(|(id, _)| *id)) {
            let _ = self.follow(id, Rc::clone(now), own);
        }
    }

    pub(super) fn follow_soon(&mut self, is_server: bool) {
        let due = Instant::now() + if is_server { FOLLOW_EVERY } else { FIRST_FOLLOW };
        self.next_follow = Some(self.next_follow.map_or(due, |planned| planned.min(due)));
    }

    /// While commands run, the workspace is watched for the person's own edits.
    pub(super) fn follow_if_due(&mut self) {
        let began = Instant::now();
        if self.next_follow.take_if(|due| *due <= began).is_none() || self.layers.is_empty() {
            return;
        }
        let now = self.snapshot();
        // A large workspace is looked at less often, so that this takes a tenth of the time at most
        // beside a server, and a fiftieth beside what may be a build.
        let has_server =
            self.layers.keys().any(|id| self.members(*id).any(|member| member.is_server));
        let pause = began.elapsed() * if has_server { 10 } else { 50 };
        if let Ok(now) = now {
            self.follow_all(&now, &[], None);
        }
        self.next_follow = Some(Instant::now() + pause.clamp(FOLLOW_EVERY, LONGEST_PAUSE));
    }

    /// Takes out what a command has written to the workspace. `None` if its layer has only ever held
    /// that, and it has ended.
    pub(super) fn extract(
        &mut self,
        command: &Confined,
        is_running: bool,
        folder: PathBuf,
    ) -> Result<Option<(Extracted, Parties)>> {
        let all = self.jobs.iter().filter_map(|(id, job)| Some((*id, job.confined()?)));
        let others = Vec::from_iter(all.filter(|(_, other)| other.layer == command.layer));
        let is_in_use = is_running || !others.is_empty();
        let Some(layer) = self
            .layers
            .get_mut(&command.layer)
            .filter(|layer| is_in_use || layer.shared.is_mixed())
        else {
            return Ok(None);
        };
        let running = others.iter().map(|(_, other)| *other).chain(is_running.then_some(command));
        let frozen = is_in_use.then(|| Frozen::new(running.map(|member| &member.running)));
        let extracted = Parties::of(command, &others).and_then(|parties| {
            Ok((layer.shared.extract(&parties.selection, &folder, frozen.as_ref())?, parties))
        });
        extracted.map(Some).doing("read what the command wrote")
    }

    /// Takes writes that were not committed away from the commands that still run. If that cannot be
    /// done, they are ended.
    pub(super) fn discard(&mut self, id: u64, taken: &Taken) {
        let kept = self.session.old_bytes();
        let mut aside = SetAside::new(self.session.workspace(), &kept);
        let members = Vec::from_iter(members(self.jobs.values(), id).map(|member| &member.running));
        let Some(layer) = self.layers.get_mut(&id).filter(|_| !members.is_empty()) else { return };
        let discarded = layer.shared.discard(taken, &mut aside, Frozen::new(members));
        self.unsaid.extend(aside.place().map(|folder| {
            format!(
                "skillrein: what running commands had since added to those files is in {}",
                folder
            )
        }));
        if let Err(error) = discarded {
            self.abandon(id, &error.message);
        }
    }

    pub(super) fn abandon(&mut self, id: u64, why: &str) {
        self.layers.entry(id).and_modify(|layer| layer.is_abandoned = true);
        if self.is_in_use(id) {
            self.members(id).for_each(|member| member.running.kill());
            self.unsaid.push(format!(
                "skillrein: the commands that were still running have been ended, since they would go on seeing \
                 writes that were not made ({why})"
            ));
        }
    }

    /// The workspace as a command was shown it, if that is known, and as it was some time before.
    pub(super) fn snapshots_of(&self, id: u64) -> (Option<Rc<Snapshot>>, Rc<Snapshot>) {
        match self.layers.get(&id) {
            Some(layer) => (layer.shared.baseline(), layer.shared.earlier()),
            None => (None, Rc::clone(&self.latest)),
        }
    }
}

fn members<'a>(
    jobs: impl Iterator<Item = &'a Job>,
    layer: u64,
) -> impl Iterator<Item = &'a Confined> {
    jobs.filter_map(Job::confined).filter(move |command| command.layer == layer)
}

pub fn create_claims(folder: &Path) -> Result<File> {
    let path = folder.join(CLAIMS);
    File::options().append(true).create_new(true).open(&path).at("create", &path)
}
