//! A sandbox's init: it builds the root, gives up its powers, runs the command, and reports when
//! no process is left. It is PID 1, unless the command shares the session's PID namespace.

use std::{
    cell::LazyCell,
    fs::{self, File},
    io, iter,
    ops::ControlFlow,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process::{self as proc, Pid, Signal, WaitOptions},
    termios,
    thread::{UnshareFlags, move_into_link_name_space},
};
use skillrein_core::base::{Context, Error, Result, files::children, text::note};

use super::{
    ANY_CHILD, Part,
    claims::ClaimList,
    closed::Closure,
    confine::{Confinement, SignalScope},
    descendants,
    freeze::Stopped,
    git,
    limits::Disk,
    masks::{MaskedIndex, OpenedMasks},
    memory::{self, Memory},
    network,
    notify::{MaskHelp, SyscallServer},
    root,
    signal_relay::SignalRelay,
    socket_tools, spawn, stdio,
    unlink::Unlinker,
};
use crate::{
    Job, Symptoms,
    environment::use_proxy,
    sys::{self, InPidNamespace, Unshared},
    wire::{Channel, Order, Reply},
};

/// What a command leaves behind has this long to finish before it counts as a server.
const GRACE: Duration = Duration::from_millis(200);
const MEASURE_EVERY: Duration = Duration::from_millis(90);

/// What a command takes from its session.
struct Joined {
    proxy: u16,
    /// Present if it shares the session's PID namespace.
    socket_tools: Option<socket_tools::Client>,
}

pub fn main(channel: &Arc<Channel>, part: Part) -> Result<()> {
    let own = UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
    let (proxy, shares_processes) =
        (part == Part::Member).then(|| join(channel)).transpose()?.unzip();
    let joined = |socket_tools| proxy.map(|proxy| Joined { proxy, socket_tools });
    if shares_processes != Some(true) {
        let network = if proxy.is_some() { UnshareFlags::empty() } else { UnshareFlags::NEWNET };
        let unshared = super::enter(own | UnshareFlags::NEWPID | network)?;
        let outside = proc::getpid();
        let Some(inside) = super::fork_init(&unshared, || ())? else { return Ok(()) };
        if proxy.is_some() {
            // A kernel that is built without checkpoints has no such setting.
            let _ = number_apart(outside);
        }
        return run(channel, joined(None), unshared, inside);
    }
    // The parent stays in the session's user namespace, from where it can look into every command.
    let (served, tools) = UnixStream::pair().doing("make a socket")?;
    let mut tools = Some(socket_tools::Client::new(Channel(tools)));
    let serve = || {
        tools = None;
        socket_tools::serve(&Channel(served));
    };
    let single = sys::single_threaded().doing("start the sandbox")?;
    let Some(inside) = super::fork_init(&single, serve)? else { return Ok(()) };
    proc::set_child_subreaper(Some(proc::getpid())).doing("start the sandbox")?;
    // A command can join our process group, which the kernel hangs up when it is orphaned.
    super::outlast_signals()?;
    let unshared = super::enter(own)?;
    await_order(channel).doing("hear the supervisor")?;
    run(channel, joined(tools), unshared, inside)
}

/// Each PID namespace counts from 1, so `kill` with the id of an earlier command's server would end
/// some process of this command instead, and succeed. This starts the count far from where the
/// session's other commands do, by Fibonacci hashing of our id `outside`.
fn number_apart(outside: Pid) -> io::Result<()> {
    let limit = fs::read_to_string("/proc/sys/kernel/pid_max")?;
    let limit: u64 = limit.trim().parse().map_err(io::Error::other)?;
    let fraction = outside.as_raw_pid().unsigned_abs().wrapping_mul(0x9e37_79b9);
    fs::write("/proc/sys/kernel/ns_last_pid", ((u64::from(fraction) * limit) >> 32).to_string())
}

/// Other commands may list our mounts as far as they lie beneath our root, and they are still the
/// machine's. A spare sandbox may wait for long.
fn await_order(channel: &Channel) -> io::Result<()> {
    let root = File::open("/")?;
    proc::chroot("/proc")?;
    retry_on_intr(|| poll(&mut [PollFd::new(&channel.0, PollFlags::IN)], None))?;
    Ok(proc::fchdir(root).and_then(|()| proc::chroot("."))?)
}

/// Enters the session's namespaces. Returns its proxy's port, and whether the PID namespace is one.
fn join(channel: &Channel) -> Result<(u16, bool)> {
    let (Order::Join { proxy }, namespaces) = channel.receive().doing("hear the supervisor")?
    else {
        return Err(Error::runtime("no network to join"));
    };
    let enter = |fd: &OwnedFd| move_into_link_name_space(fd.as_fd(), None);
    namespaces.iter().try_for_each(enter).doing("join the session's network")?;
    Ok((proxy, namespaces.len() > 2))
}

fn run(
    channel: &Arc<Channel>,
    joined: Option<Joined>,
    unshared: Unshared,
    inside: InPidNamespace,
) -> Result<()> {
    let (joined, socket_tools) = joined.map(|it| (it.proxy, it.socket_tools)).unzip();
    let tell = |reply: Reply, fds: &[OwnedFd]| {
        let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
        channel.send(&reply, &fds).doing("reach the supervisor")
    };
    let mut attached = None;
    let (plan, sharing) = loop {
        match channel.receive() {
            Ok((Order::Attach(job), streams)) => attached = Some(attach(job, &streams)?),
            Ok((Order::Build(plan), fds)) => break (plan, <[OwnedFd; 2]>::try_from(fds).ok()),
            _ => return Ok(()),
        }
    };
    let sockets = joined.is_none().then(|| network::open(&plan.forwards)).transpose()?;
    let (shared, list) = sharing.map(|[mount, list]| (mount, list)).unzip();
    let proxy = sockets.as_ref().map(|sockets| sockets.proxy).or(joined).unwrap_or_default();
    let claims = list.map(|list| ClaimList::new(list.into(), &plan.workspace));
    let syscalls = Arc::new(SyscallServer::new(claims, proxy)?);
    let confine = || {
        if plan.keeps_covered_folders {
            git::keep_folders(&plan.not_for_git)?;
        }
        let masks = MaskHelp { unlinker: Unlinker::start(&plan)?, indexes: Vec::new() };
        Confinement::prepare(&plan)?.enforce().and_then(|_| syscalls.install(masks))
    };
    let mut indexes = Vec::from_iter(plan.tracked_masks.iter().filter_map(MaskedIndex::open));
    memory::yield_to_other_programs();
    let start_git = |socket| {
        let (until, running) = UnixStream::pair().doing("start git's server")?;
        let client = git::Client::Command { until, inside, socket_tools: socket_tools.flatten() };
        git::fork_server(&unshared, socket, &plan.not_for_git, (client, running), confine)
    };
    let (git, git_runs) = root::build(&plan, shared)?.map(start_git).transpose()?.unzip();
    let open = |path: &Path| File::open(path).at("open", path).map(OwnedFd::from);
    tell(
        Reply::Mounted,
        &[open("/proc/self/ns/mnt".as_ref())?, open(&plan.workspace)?, open("/".as_ref())?],
    )?;

    // A spare sandbox does as much as it can before its command comes.
    let unlinker = Unlinker::start(&plan)?;
    let confinement = Confinement::prepare(&plan)?;
    let mut scope = SignalScope::default();
    if !proc::getpid().is_init() {
        scope = SignalScope::new()?;
        let _ = syscalls.signals.set(SignalRelay::start()?);
    }
    let monitor = Arc::new(Monitor {
        channel: Arc::clone(channel),
        may_linger: AtomicBool::new(joined.is_some()),
        has_ended: AtomicBool::new(false),
        is_over: AtomicBool::new(false),
        git,
        terminal: OnceLock::new(),
        exceeded: OnceLock::new(),
        memory_limit: plan.memory_limit,
    });
    let ((started, commands), watching) = (mpsc::channel(), Arc::clone(&monitor));
    spawn(move || commands.iter().for_each(|(pid, disk)| watching.watch(pid, &disk)))?;
    let (job, stdin) = match attached {
        Some(attached) => attached,
        None => match channel.receive() {
            Ok((Order::Attach(job), streams)) => attach(job, &streams)?,
            _ => return Ok(()),
        },
    };

    proc::chdir(&*job.cwd).at("enter", &job.cwd)?;
    let landlock_abi = confinement.enforce()?;
    if let Some(programs) = &plan.programs {
        let _ = syscalls.closure.set(Closure::enforce(programs)?);
    }
    indexes.iter_mut().for_each(MaskedIndex::mask);
    let opened = OpenedMasks::watch(&plan.masks);
    let symptoms = |is_over| Symptoms {
        complaints: syscalls.complaints(is_over),
        opened_masks: opened.take(),
        attempts: syscalls.closure.get().map(Closure::take).unwrap_or_default(),
    };
    let mut fds = Vec::new();
    if let Some(sockets) = sockets {
        fds = sockets.fds;
        spawn(move || sockets.service.serve())?;
    }
    let seccomp_listener = syscalls.install(MaskHelp { unlinker, indexes })?;
    tell(Reply::Ready { landlock_abi, seccomp_listener }, &fds)?;
    drop(fds);
    let Ok((Order::Start, _)) = channel.receive() else { return Ok(()) };

    let disk = Disk::under(&plan.workspace);
    let terminal = stdio::take_terminal();
    let _ = monitor.terminal.set(terminal.and_then(|fd| fd.try_clone_to_owned().ok()));
    let started_job = job.spawn(
        |command| {
            terminal.into_iter().for_each(|terminal| sys::in_foreground(command, terminal));
            // To git, each piece of a folder is another file system.
            command.envs(plan.pieces.first().map(|_| ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1")));
            scope.apply_to(use_proxy(command, proxy).process_group(0))
        },
        scope.ruleset().filter(|_| terminal.is_none()),
    );
    let status = match started_job {
        Ok(pid) => {
            let _ = started.send((pid, disk.clone()));
            wait_for(pid, || drop(terminal.map(|_| tell(Reply::Stopped, &[]))))
                .doing("wait for the command")?
        }
        Err(e) => {
            let program = job.command.first().cloned().unwrap_or_default();
            note!("skillrein: cannot run {}: {e}", program.display());
            if e.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
    };
    monitor.has_ended.store(true, Ordering::Relaxed);
    stdin.iter().for_each(stdio::SealedInput::share_offset);
    stdio::release()?;

    let (ended, mut is_told) = (Instant::now(), false);
    while monitor.may_linger.load(Ordering::Relaxed) && others_remain(git) {
        if !is_told && ended.elapsed() > GRACE {
            tell(Reply::Ended { status, symptoms: symptoms(false), lingers: true }, &[])?;
            is_told = true;
        }
        thread::sleep(Duration::from_millis(if is_told { 20 } else { 2 }));
    }
    monitor.is_over.store(true, Ordering::Relaxed);
    let has_run_git = git_runs.as_ref().is_some_and(git::stop_server);
    end_all(inside, git.filter(|_| !has_run_git));
    monitor.exceeded.get().cloned().map_or_else(|| disk.check(), Err)?;
    tell(Reply::Ended { status, symptoms: symptoms(true), lingers: false }, &[])
}

fn attach(job: Job, streams: &[OwnedFd]) -> Result<(Job, Option<stdio::SealedInput>)> {
    stdio::adopt(streams)?;
    Ok((job, stdio::seal()?))
}

/// Passes the supervisor's orders on, and ends a command that fills the disk or the memory. Its
/// thread starts before Landlock, which keeps the others' signals from git's server.
struct Monitor {
    channel: Arc<Channel>,
    may_linger: AtomicBool,
    /// The first process has, so its id may be another's.
    has_ended: AtomicBool,
    is_over: AtomicBool,
    git: Option<Pid>,
    /// The command's controlling one.
    terminal: OnceLock<Option<OwnedFd>>,
    /// Why it was ended.
    exceeded: OnceLock<Error>,
    memory_limit: Option<u64>,
}

impl Monitor {
    fn watch(&self, command: Pid, disk: &Disk) {
        const EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        let (mut stopped, memory) =
            (Stopped::default(), LazyCell::new(|| Memory::new(self.memory_limit)));
        let (mut next_measure, mut is_alone) = (Instant::now() + MEASURE_EVERY, false);
        loop {
            if is_alone {
                thread::sleep(MEASURE_EVERY);
            } else if poll(&mut [PollFd::new(&self.channel.0, PollFlags::IN)], Some(&EVERY))
                == Ok(1)
            {
                is_alone = self.handle_order(command, &mut stopped).is_break();
            }
            if self.is_over.load(Ordering::Relaxed) {
                // These are left only if git's server was killed before it could end them.
                let left = descendants::all().into_keys().filter(|pid| Some(*pid) != self.git);
                left.for_each(|pid| _ = proc::kill_process(pid, Signal::KILL));
            }
            let (mut checked, began) = (disk.check(), Instant::now());
            if began >= next_measure {
                checked = checked.and_then(|()| memory.check());
                // With many processes it is done less often, so that it takes a fiftieth of the time.
                next_measure =
                    began + (began.elapsed() * 50).clamp(MEASURE_EVERY, 10 * MEASURE_EVERY);
            }
            if let Err(error) = checked {
                let _ = self.exceeded.set(error);
                self.kill(command);
            }
        }
    }

    /// The main thread then kills the rest.
    fn kill(&self, command: Pid) {
        self.may_linger.store(false, Ordering::Relaxed);
        if !self.has_ended.load(Ordering::Relaxed) {
            let _ = proc::kill_process(command, Signal::KILL);
        }
    }

    fn handle_order(&self, command: Pid, stopped: &mut Stopped) -> ControlFlow<()> {
        match self.channel.receive() {
            Ok((Order::Signal(number), _)) => {
                self.may_linger.fetch_and(number == libc::SIGWINCH, Ordering::Relaxed);
                if let Some(signal) = Signal::from_named_raw(number) {
                    // The keyboard's signals are for the job that a shell has in the foreground.
                    let is_key = [Signal::INT, Signal::QUIT, Signal::TSTP].contains(&signal);
                    let terminal = self.terminal.get().into_iter().flatten().find(|_| is_key);
                    let job = terminal.and_then(|terminal| termios::tcgetpgrp(terminal).ok());
                    let _ = proc::kill_process_group(job.unwrap_or(command), signal)
                        .or_else(|_| proc::kill_process(command, signal));
                }
            }
            Ok((Order::Freeze, _closed_when_stopped)) => stopped.freeze(),
            Ok((Order::Thaw, _)) => stopped.thaw(),
            Ok((Order::Kill, _)) => self.kill(command),
            // The supervisor is gone.
            _ => {
                self.kill(command);
                stopped.thaw();
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}

/// `suspended` is called if it stops itself, as an editor does at Ctrl-Z.
fn wait_for(command: Pid, suspended: impl Fn()) -> io::Result<u8> {
    loop {
        let waited = retry_on_intr(|| proc::wait(ANY_CHILD | WaitOptions::UNTRACED))?;
        let Some((_, status)) = waited.filter(|(pid, _)| *pid == command) else { continue };
        if let Some(code) = super::exit_code(status) {
            return Ok(code);
        }
        if status.stopping_signal() == Some(libc::SIGTSTP) {
            suspended();
        }
    }
}

/// Whether there is any process but us and git's server.
fn others_remain(git: Option<Pid>) -> bool {
    while let Ok(Some(_)) = proc::wait(ANY_CHILD | WaitOptions::NOHANG) {}
    let has_children = |task: &PathBuf| match fs::read_to_string(task.join("children")) {
        Ok(listed) => {
            listed.split_whitespace().any(|pid| pid.parse().ok().and_then(Pid::from_raw) != git)
        }
        // Not every kernel lists them.
        Err(_) => descendants::all().into_keys().any(|pid| Some(pid) != git),
    };
    let gits = git.into_iter().flat_map(|git| children(&descendants::folder_of(git).join("task")));
    iter::once("/proc/thread-self".into()).chain(gits).any(|task| has_children(&task))
}

/// A survivor could write to a staged file after it was judged. Git's server ends its own, and an
/// `idle` one is not waited for.
fn end_all(inside: InPidNamespace, idle: Option<Pid>) {
    sys::kill_all(inside);
    if idle.is_none() || others_remain(idle) {
        while !matches!(proc::wait(ANY_CHILD), Err(Errno::CHILD)) {}
    }
}
