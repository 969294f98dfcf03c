//! The workspace's layer while commands run: who shares it, keeping it up to date, and taking each
//! command's writes out of it.

use std::{
    collections::BTreeMap,
    os::fd::OwnedFd,
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::Snapshot,
    base::{Context, Error, Result, text::abridge},
    gate::Owners,
    model::Effect,
};
use skillrein_sandbox::{Area, Extracted, Frozen, SetAside, SharedLayer, Taken, View};

use super::{
    Confined, Jobs,
    parties::{Parties, all_claims},
    pool::CommandFolders,
};
use crate::session::{Session, secret_files};

/// Most commands have ended by then, and need no following.
const FIRST_FOLLOW: Duration = Duration::from_secs(1);
const FOLLOW_EVERY: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Layer {
    pub shared: SharedLayer,
    /// The folders of the command that it was made for, if that has ended before the others.
    first: Option<CommandFolders>,
    /// It holds writes that were refused, so nothing more is committed from it.
    pub is_abandoned: bool,
    /// Those of every command that it has had. One could pass its writes off as another's.
    pub owners: Owners,
    /// It shows all that the workspace had at this time, and all that the session has done since.
    current_at: Option<Instant>,
}

#[derive(Default)]
pub struct Layers {
    /// Each by the id of the command that it was made for.
    pub by_id: BTreeMap<u64, Layer>,
    /// When they are next brought up to date with the workspace.
    pub next_follow: Option<Instant>,
}

impl Layers {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn area(&self, id: u64) -> Option<&Area> {
        self.by_id.get(&id).map(|layer| layer.shared.area())
    }

    pub fn add(&mut self, id: u64, shared: SharedLayer) {
        let (first, owners, current_at) = Default::default();
        self.by_id.insert(id, Layer { shared, first, is_abandoned: false, owners, current_at });
        self.follow_soon(false);
    }

    /// For when a command has joined the layer, or left it.
    pub fn note_members(&mut self, jobs: &Jobs, id: u64) {
        if let Some(layer) = self.by_id.get_mut(&id) {
            layer.shared.set_mount_points(
                jobs.members(id).flat_map(|member| member.folders.staging.mount_points()),
            );
            layer.owners = Owners::of_all(
                jobs.members(id).map(|member| &member.owners).chain([&layer.owners]),
            );
        }
    }

    /// A mount of it, for another command's sandbox.
    pub fn share(&mut self, id: u64) -> Result<OwnedFd> {
        self.by_id
            .get_mut(&id)
            .ok_or_else(|| Error::runtime("lost track of a layer"))?
            .shared
            .share()
    }

    /// For a command that has ended: the mounts and folders that no other needs any more.
    pub fn release(
        &mut self,
        jobs: &Jobs,
        (command, id): (u64, u64),
        own: CommandFolders,
    ) -> (Vec<OwnedFd>, Vec<CommandFolders>) {
        let (mut mounts, mut folders) = (Vec::new(), vec![own]);
        if !jobs.use_layer(id) {
            if let Some(layer) = self.by_id.remove(&id) {
                mounts = layer.shared.into_descriptors();
                folders.extend(layer.first);
            }
        } else if let Some(layer) = self.by_id.get_mut(&command) {
            layer.first = folders.pop();
        }
        self.note_members(jobs, id);
        if self.is_empty() {
            self.next_follow = None;
        }
        (mounts, folders)
    }

    /// The layer that a new command with this `view` is to share, up to date. Commands with different
    /// grants share none, or each could act on the other's unjudged writes. The command was handed in
    /// at `arrived`.
    pub fn layer_to_join(
        &mut self,
        session: &mut Session<'_>,
        view: impl Fn(&Session<'_>) -> Result<View>,
        jobs: &mut Jobs,
        arrived: Instant,
    ) -> Option<u64> {
        // The workspace may be changing as it is followed.
        const TRIES: usize = 3;
        let is_healthy = |id: u64| jobs.members(id).any(|member| !member.is_rejected());
        let owners = session.distinct(session.gate.table().owners());
        let (&id, layer) = self.by_id.iter_mut().rfind(|(id, layer)| {
            !layer.is_abandoned && is_healthy(**id) && session.distinct(&layer.owners) == owners
        })?;
        for tries in 1..=TRIES {
            layer.current_at.take_if(|at| tries > 1 || *at < arrived);
            match layer.prepare_to_join(session, &view, jobs, id) {
                Ok(()) => return Some(id),
                Err(error) if tries == TRIES => session.tell(format!(
                    "skillrein: the commands that are still running no longer see the workspace as it is ({}), \
                     so this one did not share their files. Restart them",
                    error.message
                )),
                Err(_) => {}
            }
        }
        None
    }

    /// Shows the running commands these changes of the session's `own`, except in the layer that they
    /// came `from`.
    pub fn follow_own(
        &mut self,
        session: &mut Session<'_>,
        jobs: &Jobs,
        own: &[Effect],
        from: Option<u64>,
    ) {
        if own.is_empty() {
            return;
        }
        self.by_id.values_mut().for_each(|layer| layer.current_at = None);
        if self.by_id.keys().any(|id| Some(*id) != from)
            && let Ok(now) = session.snapshot()
        {
            self.follow_all(session, jobs, &now, own, from);
        }
    }

    /// A layer that cannot follow is reported when a command would join it.
    fn follow_all(
        &mut self,
        session: &Session<'_>,
        jobs: &Jobs,
        now: &Rc<Snapshot>,
        own: &[Effect],
        except: Option<u64>,
    ) {
        for (&id, layer) in &mut self.by_id {
            if Some(id) != except && !layer.is_abandoned {
                let _ = layer.follow(session, jobs, id, Rc::clone(now), own);
            }
        }
    }

    pub fn follow_soon(&mut self, is_server: bool) {
        let due = Instant::now() + if is_server { FOLLOW_EVERY } else { FIRST_FOLLOW };
        self.next_follow = Some(self.next_follow.map_or(due, |planned| planned.min(due)));
    }

    /// While commands run, the workspace is watched for the person's own edits.
    pub fn follow_if_due(&mut self, session: &mut Session<'_>, jobs: &Jobs) {
        let began = Instant::now();
        if self.next_follow.take_if(|due| *due <= began).is_none() || self.is_empty() {
            return;
        }
        let now = session.snapshot();
        // A large workspace is looked at less often, so that this takes a tenth of the time at most
        // beside a server, and a fiftieth beside what may be a build.
        let has_server =
            self.by_id.keys().any(|id| jobs.members(*id).any(|member| member.is_server));
        let pause = began.elapsed() * if has_server { 10 } else { 50 };
        if let Ok(now) = now {
            self.follow_all(session, jobs, &now, &[], None);
        }
        self.next_follow = Some(Instant::now() + pause.clamp(FOLLOW_EVERY, LONGEST_PAUSE));
    }

    /// Takes out what a command has written to the workspace. `None` if its layer has only ever held
    /// that, and it has ended.
    pub fn extract(
        &mut self,
        jobs: &Jobs,
        command: &Confined,
        is_running: bool,
        folder: &Path,
    ) -> Result<Option<(Extracted, Parties)>> {
        let all = jobs.by_id.iter().filter_map(|(id, job)| Some((*id, job.confined()?)));
        let others = Vec::from_iter(all.filter(|(_, other)| other.layer == command.layer));
        let is_in_use = is_running || !others.is_empty();
        let Some(layer) =
            self.by_id.get_mut(&command.layer).filter(|layer| is_in_use || layer.shared.is_mixed())
        else {
            return Ok(None);
        };
        let running = jobs.running_in(command.layer).chain(is_running.then_some(&command.running));
        let frozen = is_in_use.then(|| Frozen::new(running));
        let extracted = Parties::of(command, &others).and_then(|parties| {
            Ok((layer.shared.extract(&parties.selection, folder, frozen.as_ref())?, parties))
        });
        extracted.map(Some).doing("read what the command wrote")
    }

    /// Takes writes that were not committed away from the commands that still run. If that cannot be
    /// done, they are ended.
    pub fn discard(&mut self, session: &mut Session<'_>, jobs: &Jobs, id: u64, taken: &Taken) {
        let Some(layer) = self.by_id.get_mut(&id).filter(|_| jobs.use_layer(id)) else { return };
        if let Err(error) = layer.discard(session, taken, Frozen::new(jobs.running_in(id))) {
            self.abandon(session, jobs, id, &error.message);
        }
    }

    pub fn abandon(&mut self, session: &mut Session<'_>, jobs: &Jobs, id: u64, why: &str) {
        if let Some(layer) = self.by_id.get_mut(&id) {
            layer.is_abandoned = true;
        }
        if jobs.use_layer(id) {
            jobs.running_in(id).for_each(|running| running.kill());
            session.tell(format!(
                "skillrein: the commands that were still running have been ended, since they would go on seeing \
                 writes that were not made ({why})"
            ));
        }
    }
}

impl Layer {
    pub fn discard(
        &mut self,
        session: &mut Session<'_>,
        taken: &Taken,
        frozen: Frozen,
    ) -> Result<()> {
        let mut aside = SetAside::new(session.workspace(), &session.old_bytes());
        let discarded = self.shared.discard(taken, &mut aside, frozen);
        if let Some(folder) = aside.place() {
            session.tell(format!(
                "skillrein: what running commands had since added to those files is in {folder}"
            ));
        }
        discarded
    }

    fn prepare_to_join(
        &mut self,
        session: &mut Session<'_>,
        view: impl Fn(&Session<'_>) -> Result<View>,
        jobs: &mut Jobs,
        id: u64,
    ) -> Result<()> {
        // Commands that an agent starts together wait in line, and one snapshot serves them all.
        if self.current_at.is_none() {
            let (began, now) = (Instant::now(), session.snapshot()?);
            self.follow(session, jobs, id, now, &[])?;
            self.current_at = Some(began);
        }
        let view = view(session)?;
        let claimed = all_claims(jobs.members(id).filter(|member| member.is_watched));
        self.shared.restore_erased(view.paths(), || Frozen::new(jobs.running_in(id)))?;
        self.shared.check_mount_points(view.paths())?;
        let diverged = self.shared.newly_diverged().into_iter().map(|path| {
            format!(
                "skillrein: {} was changed outside the session while a running command is using it. Commands \
                 go on seeing the session's version, and their changes to it will conflict until that one has ended",
                path.display()
            )
        });
        session.tell_all(abridge(diverged, 5));
        let unclaimed =
            self.shared.area().unclaimed(&claimed.doing("read the running commands' writes")?);
        for member in
            jobs.all_confined_mut().filter(|member| member.layer == id && !member.is_watched)
        {
            member.inferred.extend(unclaimed.clone());
        }
        Ok(())
    }

    fn follow(
        &mut self,
        session: &Session<'_>,
        jobs: &Jobs,
        id: u64,
        now: Rc<Snapshot>,
        own: &[Effect],
    ) -> Result<()> {
        self.current_at = None;
        let hidden =
            session.gate.table().unreadable().filter_map(|rule| rule.paths.clone()).collect();
        let may_be_secret = |path: &Path| secret_files::may_be_secret(session, path);
        let watch = secret_files::watch(session);
        let freeze = || {
            let frozen = Frozen::new(jobs.running_in(id));
            let commands = jobs.members(id).filter_map(|member| member.unmasked.as_deref());
            (watch.while_frozen(commands.collect()), frozen)
        };
        // It may also drop the overlay's cached names with no freeze.
        watch.mark_lookups();
        let followed = self.shared.follow(now, own, hidden, &may_be_secret, freeze);
        watch.mark_lookups();
        followed
    }
}
