//! The process that decides and serves. Its standard input is a socket to the supervisor.

use std::{
    collections::BTreeMap,
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex, OnceLock, mpsc},
    time::Duration,
};

use fuser::{Config, Session, SessionACL};
use rustix::{
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags},
    process::{self, Resource, Rlimit},
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use skillrein_core::{
    audit::{Exposure, MountEvent},
    base::{Context, Error, Result, home::Home},
};

use super::{
    Ready, Report, kill,
    locks::{ProcessRole, RoleLocks},
    namespace, point,
};
use crate::{
    Plan,
    engine::{Engine, Message},
    fuse::{self, BusyPoll, SkillFs},
    lock,
    log::MountLog,
    spawn,
    stat::Meta,
    view::Shared,
};

/// The supervisor's orders, a byte each.
pub const STOP: u8 = b's';
pub const RELOAD: u8 = b'r';

struct Worker {
    plan: Plan,
    supervisor: Arc<UnixStream>,
    shared: Arc<Shared>,
    engine: OnceLock<mpsc::Sender<Message>>,
    /// Held while the kernel is being told something.
    busy: Mutex<()>,
}

/// Returns only if it could not begin.
pub fn work(home: &Home, plan: &Plan) -> Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned().doing("reach the supervisor")?;
    let supervisor = Arc::new(UnixStream::from(socket));
    if let Err(error) = begin(home, plan, supervisor.clone()) {
        Report::Failed(error).send(&*supervisor);
    }
    Ok(())
}

fn begin(home: &Home, plan: &Plan, supervisor: Arc<UnixStream>) -> Result<()> {
    // Ctrl-C is for the supervisor, which also ends this session's providers if we are killed.
    process::setsid().doing("start a session")?;
    if plan.is_in_place() {
        namespace::keep_source_visible(&plan.source)?;
    }
    let _lock = RoleLocks::of(home, &plan.point)
        .take(ProcessRole::Worker, Duration::from_secs(10))?
        .ok_or_else(|| Error::runtime("an earlier worker of this mount has not ended"))?;
    // Each file that is open for writing takes a descriptor.
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let current = maximum.map(|most| most.min(16_384));
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let source = Meta::at(&plan.source).ok_or_else(|| Error::input("the source has gone"))?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).doing("catch signals")?;

    let ((stale, notices), (connect, connection)) = (mpsc::channel(), mpsc::channel());
    let shared = Arc::new(Shared::new(plan, source, MountLog::start(home, plan)?, stale));
    let (plan, engine, busy) = (plan.clone(), OnceLock::new(), Mutex::new(()));
    let worker = Arc::new(Worker { plan, supervisor, shared, engine, busy });
    let serve = || {
        worker.spawn(move |worker| {
            signals.forever().for_each(|signal| {
                worker.handle_order(if signal == SIGHUP { RELOAD } else { STOP })
            });
        })?;
        worker.spawn(move |worker| worker.follow_supervisor(&connect))?;
        // In place, the source is covered at once, and the kernel holds every request until the
        // session starts. Elsewhere, a link from a skill to the mount point would then hold us.
        if worker.plan.is_in_place() {
            Report::Prepared.send(&*worker.supervisor);
        }
        let (engine, records) = Engine::start(home, &worker.plan, worker.shared.clone())?;
        worker.engine.get_or_init(|| engine.sender());
        if !worker.plan.is_in_place() {
            Report::Prepared.send(&*worker.supervisor);
        }

        let connection = connection.recv().map_err(|_| Error::runtime("nothing was mounted"))?;
        let session = worker.start_session(connection)?;
        // Nothing is cached yet. A notice would make the kernel drop the root's first attributes,
        // and without those it refuses the request that asked for them.
        notices.try_iter().for_each(drop);
        let notifier = session.notifier();
        worker.spawn(move |worker| fuse::invalidate(&notifier, &notices, &worker.busy))?;
        worker.spawn(move |worker| worker.end(session.run().doing("serve the mount")))?;
        Report::Ready(worker.summary(records)).send(&*worker.supervisor);
        engine.run()
    };
    worker.end(serve())
}

impl Worker {
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> Result<()> {
        let worker = self.clone();
        spawn(move || work(&worker))
    }

    fn start_session(&self, connection: OwnedFd) -> Result<Session<SkillFs>> {
        let busy_poll = BusyPoll::new(connection.try_clone().doing("start FUSE")?);
        let files = SkillFs::new(self.shared.clone(), self.plan.clone(), busy_poll)?;
        let acl = if self.plan.allow_other { SessionACL::All } else { SessionACL::Owner };
        Session::from_fd(files, connection, acl, Config::default()).doing("start FUSE")
    }

    fn follow_supervisor(&self, connect: &mpsc::Sender<OwnedFd>) {
        while let Some((order, connection)) = receive(&self.supervisor) {
            match connection {
                Some(connection) => drop(connect.send(connection)),
                None => self.handle_order(order),
            }
        }
        // It was killed. In place, the dead mount stays and keeps the source covered.
        if !self.plan.is_in_place() && point::is_ours(&self.plan.point).unwrap_or(false) {
            let _ = point::unmount(&self.plan.point);
        }
        self.end(Ok(()))
    }

    fn handle_order(&self, order: u8) {
        match (order, self.engine.get()) {
            (RELOAD, Some(engine)) => drop(engine.send(Message::Reload)),
            (RELOAD, None) => {}
            _ => self.end(Ok(())),
        }
    }

    fn end(&self, outcome: Result<()>) -> ! {
        let _busy = lock(&self.busy);
        let outcome = outcome.and(self.shared.log.close());
        kill::session(process::getpid());
        let Err(error) = outcome else { std::process::exit(0) };
        Report::Failed(error).send(&*self.supervisor);
        std::process::exit(1)
    }

    fn summary(&self, records: Vec<MountEvent>) -> Ready {
        let mut last = BTreeMap::new();
        for record in &records {
            let (name, decision) = match record {
                MountEvent::Decision { name, decision, .. } => (name, *decision),
                MountEvent::Failure { name, .. } => (name, Exposure::Hidden),
                _ => continue,
            };
            last.insert(name, (decision, record));
        }
        let count = |wanted| last.values().filter(|(decision, _)| *decision == wanted).count();
        let exceptions = last
            .values()
            .filter(|(decision, _)| self.plan.verbose || *decision != Exposure::Current);
        Ready {
            log: self.shared.log.id.clone(),
            current: count(Exposure::Current),
            fallback: count(Exposure::Fallback),
            hidden: count(Exposure::Hidden),
            exceptions: exceptions.map(|(_, record)| record.to_string()).collect(),
        }
    }
}

/// An order, or the FUSE connection from `fusermount3`. `None` once the supervisor has gone.
fn receive(socket: &UnixStream) -> Option<(u8, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut order, mut control) = ([0], RecvAncillaryBuffer::new(&mut space));
    let bytes = &mut [IoSliceMut::new(&mut order)];
    let call = || rustix::net::recvmsg(socket, bytes, &mut control, RecvFlags::CMSG_CLOEXEC);
    rustix::io::retry_on_intr(call).ok().filter(|message| message.bytes > 0)?;
    let connection = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Some((order[0], connection))
}
