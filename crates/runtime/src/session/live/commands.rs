//! Starting a shell call: in a sandbox, or on the host if it asks for that and may.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use rustix::process::Pid;
use skillrein_core::{
    audit::Cause,
    base::{Error, Result},
    gate::{Call, Grant, Outcome, Proposal, Target},
    model::Kind,
};
use skillrein_sandbox::{self as sandbox, Claims, Ending, Moment, Ready, Role, SharedLayer, View};

use super::{
    Finished, Live, Shell,
    jobs::{Confined, Job, Place, Progress, STOP},
    layers::Layer,
    lines_of, script,
    step::{Done, Message},
    yard::Recipe,
};
use crate::session::{
    FAILED, REFUSED,
    host::{program_name, programs_of},
    long_work::Waiter,
};

/// The inner error is a refusal, in lines.
type Started<T> = Result<Result<T, Vec<String>>>;

impl Live<'_, '_> {
    pub(super) fn command(
        &mut self,
        id: u64,
        shell: Shell,
        done: Done,
        interrupts: Arc<AtomicU64>,
    ) {
        let named = shell.script.trim().strip_prefix(STOP).and_then(|it| it.parse().ok());
        if let Some(job) =
            named.and_then(|it| self.jobs.get_mut(&it)).filter(|it| it.done.is_none())
        {
            job.done = Some(done);
            return job.kill();
        }
        let reason = self
            .announced
            .reason
            .clone()
            .filter(|_| self.announced.command.as_ref() == Some(&shell.script));
        let cause = Cause { tool: None, command: Some(shell.script.clone()), reason };
        let [.., errors] = &shell.streams;
        let waiter = Waiter { output: errors.try_clone().ok().map(File::from), interrupts };
        match self.launch(id, shell, &cause) {
            Ok(Ok(place)) => {
                drop(self.jobs.insert(id, Job { cause, done: Some(done), waiter, place }))
            }
            Ok(Err(said)) => done(Finished { status: REFUSED, said }),
            Err(error) => done(Finished { status: FAILED, said: lines_of(&error) }),
        }
        if self.jobs.is_empty() {
            self.prepare_spare();
        }
    }

    fn launch(&mut self, id: u64, shell: Shell, cause: &Cause) -> Started<Place> {
        self.check_view(Vec::new())?;
        if let Err(why) = self.activate(self.named_by(&shell.script, &shell.job.cwd))? {
            return Ok(Err(vec![why]));
        }
        self.between_rounds()?;
        self.session.uncover_for(&shell.script, &shell.job.cwd)?;
        self.session.gate.forget_refusals();
        self.traffic.refused.clear();
        match script::for_host(&shell.script, &self.session.boot.home.user)
            .filter(|_| shell.job.cwd.starts_with(&self.session.workspace().root))
        {
            Some(words) => self.on_host(id, &words, &shell.job.cwd, shell.streams, cause),
            None => self.confined(id, shell, cause),
        }
    }

    fn leave_to_start(&mut self, calls: Vec<Call>, cause: &Cause) -> Started<Grant> {
        let (session, cause) = (&mut *self.session, cause.clone());
        Ok(
            match session
                .gate
                .decide(Proposal { calls, cause, ..Proposal::default() }, &mut session.books.log)?
            {
                Outcome::Approved(grant) => Ok(grant),
                Outcome::Refused(refused) => {
                    Err(session.explain(&refused, "The command was not run."))
                }
            },
        )
    }

    fn confined(&mut self, id: u64, shell: Shell, cause: &Cause) -> Started<Place> {
        let (boot, Shell { job, script, streams }) = (self.session.boot, shell);
        let environment = boot.environment_of(&job);
        let job = sandbox::Job::new(
            job.command.iter().map(|it| it.as_os_str()),
            environment.kept(),
            &job.cwd,
        );
        self.yard.served.forward(self.session.forwards());
        // The sandbox confines itself while the decision is synced.
        let joined = self.layer_to_join()?;
        let shared = joined
            .and_then(|id| self.layers.get_mut(&id))
            .map(|layer| layer.shared.share())
            .transpose()?;
        let spare = if shared.is_none() { self.yard.take_spare(&job, &streams) } else { None };
        let (mut mounted, mut berth) = match spare {
            Some(spare) => spare,
            None => self.yard.build(Recipe { shared, ..self.recipe()? }, &job, &streams)?,
        };
        drop(streams);

        let call = |name| Call::new(Kind::SpawnProc, Target::Name(name));
        let calls = programs_of(&script, boot, false).into_iter().map(call).collect();
        let grant = match self.leave_to_start(calls, cause)? {
            Ok(grant) => grant,
            Err(said) => return Ok(Err(said)),
        };
        let (mount, began) = (mounted.workspace.take(), Instant::now());
        let (started, log, sender) =
            (Moment::now(), &mut self.session.books.log, self.sender.clone());
        let start = |ready: Ready| Ok((ready.seccomp_listener, ready.start(&grant)?));
        let (is_watched, running) = match mounted.ready().and_then(start) {
            Ok(started) => started,
            Err(error) => return grant.failed(log, &error.message).and(Err(error)),
        };
        running.watch(move |ending| drop(sender.send(Message::Ended(id, ending))))?;
        grant.executed(log, None)?;

        if let Some(mount) = mount
            && let Some(area) = berth.staging.take_area(&boot.workspace.root)
        {
            let (service, earlier) = (self.yard.network().mount_service(), Rc::clone(&self.latest));
            let shared = SharedLayer::new(area, mount, service, earlier, started);
            self.layers.insert(id, Layer { shared, first: None, is_abandoned: false });
            self.follow_soon(false);
        }
        let layer = joined.unwrap_or(id);
        self.layers
            .entry(layer)
            .and_modify(|layer| layer.shared.add_mount_points(berth.staging.mount_points()));
        Ok(Ok(Place::Confined(Box::new(Confined {
            running,
            berth,
            layer,
            is_watched: joined.is_some() && is_watched,
            inferred: Claims::default(),
            is_partly_committed: false,
            started,
            began,
            environment,
            cwd: job.cwd.0,
            is_server: false,
            progress: Progress::Running,
        }))))
    }

    fn on_host(
        &mut self,
        id: u64,
        words: &[String],
        cwd: &Path,
        streams: [OwnedFd; 3],
        cause: &Cause,
    ) -> Started<Place> {
        let words = Vec::from_iter(words.iter().map(OsString::from));
        let program = program_name(&words, self.session.boot, true);
        let call = Call::new(Kind::ToolInvoke, Target::HostProgram(program.clone()));
        // An answer for this exact command is for this folder too.
        let place = self.session.workspace().relative(cwd);
        let elsewhere = cause.command.as_ref().filter(|_| place != Path::new("."));
        let command =
            elsewhere.map(|it| format!("cd {} && {it}", place.display())).or(cause.command.clone());
        let grant = match self.leave_to_start(vec![call], &Cause { command, ..cause.clone() })? {
            Ok(grant) => grant,
            Err(said) => return Ok(Err(said)),
        };
        let before = self.before_unconfined()?;
        let child = match sandbox::Job::new(words, std::env::vars_os(), cwd)
            .spawn_unconfined(&grant, streams)
        {
            Ok(child) => child,
            Err(cause) => {
                grant.failed(&mut self.session.books.log, &cause)?;
                return Err(Error::runtime(format!("cannot run {program}: {cause}")));
            }
        };
        let (group, sender) = (Pid::from_child(&child), self.sender.clone());
        Ending::of_unconfined(child, move |ending| drop(sender.send(Message::Ended(id, ending))))?;
        Ok(Ok(Place::Host { group, grant, before }))
    }

    /// What a command that started now would see.
    pub(super) fn current_view(&self) -> Result<View> {
        let (mut view, root) = (self.view.clone(), &self.session.workspace().root);
        let erased = self.only_placeholders();
        erased.iter().for_each(|dir| view.erase(dir));
        for (at, shelf) in
            self.shelves.all.iter().filter(|(at, _)| !erased.iter().any(|it| at.starts_with(it)))
        {
            let is_needed = at.starts_with(root)
                || !self.shelves.is_empty(shelf) && matches!(shelf.role, Role::Skills(_));
            if is_needed && at.is_dir() {
                shelf.named.iter().filter(|it| *it != at).for_each(|named| drop(view.route(named)));
                view.pin(at, &shelf.bytes, shelf.role.clone());
                view.keep_from_git(at);
            }
        }
        self.session.apply_grants(&mut view).map(|()| view)
    }

    /// The workspace's folders, if it is empty but for placeholders. `git clone URL .` and its like
    /// need it to look so.
    fn only_placeholders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.session.workspace().root).into_iter().flatten().flatten();
        let top = Vec::from_iter(entries.take(8).map(|it| it.path()));
        let is_hidden = |it: &PathBuf| {
            it.file_name().is_some_and(|it| it != ".git" && it.as_encoded_bytes().starts_with(b"."))
        };
        let empty =
            if top.iter().all(is_hidden) { self.placeholders.0.empty() } else { Vec::new() };
        if top.iter().all(|it| empty.contains(it)) { top } else { Vec::new() }
    }

    fn recipe(&self) -> Result<Recipe> {
        Ok(Recipe { view: self.current_view()?, cache_key: self.session.cache_key(), shared: None })
    }

    pub(super) fn prepare_spare(&mut self) {
        // Which files a pattern shows or hides is settled when a sandbox is built.
        let (table, root) = (self.session.gate.table(), &self.session.workspace().root);
        let mut globs = table.allowances().filter_map(|it| it.paths.as_ref());
        let is_timeless =
            table.unreadable().next().is_none() && globs.all(|it| it.base.starts_with(root));
        if is_timeless
            && self.layers.is_empty()
            && self.yard.wants_spare()
            && self.only_placeholders().is_empty()
            && let Ok(recipe) = self.recipe()
        {
            self.yard.prepare_spare(recipe);
        }
    }
}
