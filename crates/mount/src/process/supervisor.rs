//! The process that owns a mount point, from mounting to unmounting.

use std::{
    fs::{self, File},
    io::{self, BufReader, Write},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use rustix::process::{self, Pid};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use skillrein_core::base::{
    Context, Error, Result, files,
    home::Home,
    text::{note, shell_quote},
};

use super::{
    Ready, Report, SUPERVISOR, WORKER, kill,
    locks::RoleLocks,
    point,
    worker::{RELOAD, STOP},
};
use crate::{Plan, spawn};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How many workers in a row may fail to get ready.
const MOST_FAILURES: u32 = 5;

enum Event {
    Signal(i32),
    /// `None` when the worker has gone.
    Report(Option<Result<Report>>),
}

struct Supervisor<'a> {
    plan: &'a Plan,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

/// Serves until it is told to stop. `on_ready` is called each time that a worker is.
pub fn supervise(home: &Home, plan: &Plan, mut on_ready: impl FnMut(Ready)) -> Result<()> {
    point::check_machine()?;
    let (sender, events) = mpsc::channel();
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).doing("catch signals")?;
    let relay = sender.clone();
    spawn(move || signals.forever().for_each(|signal| drop(relay.send(Event::Signal(signal)))))?;
    let _lock =
        RoleLocks::of(home, &plan.point).supervise(&plan.point, Duration::from_millis(200))?;
    point::clear(&plan.point)?;
    plan.check_folders()?;

    let supervisor = Supervisor { plan, sender, events };
    let (mut pause, mut failures, mut has_served) = (FIRST_PAUSE, 0, false);
    let ended = loop {
        let start = Instant::now();
        failures += 1;
        let served = supervisor.serve(&mut |ready| {
            (failures, has_served) = (0, true);
            on_ready(ready);
        });
        let error = match served {
            Err(error) if plan.managed && has_served && failures < MOST_FAILURES => error,
            ended => break ended,
        };
        note!("skillrein: {}; starting it again", error.message);
        pause = if start.elapsed() > 2 * LONGEST_PAUSE { FIRST_PAUSE } else { pause };
        if supervisor.is_told_to_stop(pause) {
            break Ok(());
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    };
    plan.pid_file.iter().for_each(|path| drop(fs::remove_file(path)));
    if !point::is_ours(&plan.point)? {
        return ended;
    }
    if plan.is_in_place() && has_served && ended.is_err() {
        // Unmounting would show the agent every skill, vetted or not.
        let point = shell_quote(plan.point.display());
        let help =
            format!("the source stays covered: mount it again, or run `skillrein stop {point}`");
        return ended.map_err(|error| error.help(help));
    }
    point::unmount(&plan.point).and(ended)
}

impl Supervisor<'_> {
    /// Runs one worker to its end, which is an error unless the mount was meant to end.
    fn serve(&self, on_ready: &mut dyn FnMut(Ready)) -> Result<()> {
        if point::is_ours(&self.plan.point)? {
            point::unmount(&self.plan.point)?;
        }
        let (socket, theirs) = UnixStream::pair().doing("make a socket")?;
        let mut reports = BufReader::new(socket.try_clone().doing("make a socket")?);
        let started = own_program(WORKER, self.plan)?.stdin(OwnedFd::from(theirs)).spawn();
        let mut worker = started.doing("start the mount's worker")?;
        let sender = self.sender.clone();
        let listening = spawn(move || {
            while let Some(report) = Report::receive(&mut reports) {
                let _ = sender.send(Event::Report(Some(report)));
            }
            let _ = sender.send(Event::Report(None));
        });
        let outcome = listening.and_then(|()| self.handle_events(&worker, &socket, on_ready));
        let _ = worker.kill();
        kill::session(Pid::from_child(&worker));
        let status = worker.wait().doing("wait for the mount's worker")?;
        match outcome? || status.success() {
            true => Ok(()),
            false => Err(Error::runtime(format!("the mount's worker died ({status})"))),
        }
    }

    /// Returns when the worker has gone, and says whether it was asked to.
    fn handle_events(
        &self,
        worker: &Child,
        mut socket: &UnixStream,
        on_ready: &mut dyn FnMut(Ready),
    ) -> Result<bool> {
        let (mut is_stopping, mut failure) = (false, None);
        loop {
            let wait = Duration::from_secs(if is_stopping { 5 } else { 3600 });
            let step = match self.events.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) if !is_stopping => continue,
                Err(_) | Ok(Event::Report(None)) => return failure.map_or(Ok(is_stopping), Err),
                Ok(Event::Signal(signal)) => {
                    is_stopping |= signal != SIGHUP;
                    let _ = socket.write_all(&[if is_stopping { STOP } else { RELOAD }]);
                    continue;
                }
                Ok(Event::Report(Some(Ok(Report::Ready(ready))))) => {
                    // The kernel lets nobody in until it has once had the root's attributes.
                    let _ = fs::metadata(&self.plan.point);
                    on_ready(ready);
                    continue;
                }
                Ok(Event::Report(Some(_))) if is_stopping => continue,
                Ok(Event::Report(Some(report))) => report.and_then(|_| {
                    self.write_pid_file(worker)?;
                    point::mount(self.plan, socket.try_clone().doing("make a socket")?.into())
                }),
            };
            if let Err(error) = step {
                (is_stopping, failure) = (true, Some(error));
                let _ = socket.write_all(&[STOP]);
            }
        }
    }

    /// A managed mount's is the worker's, so that killing it shows the mount coming back.
    fn write_pid_file(&self, worker: &Child) -> Result<()> {
        let pid = if self.plan.managed { worker.id() } else { std::process::id() };
        let write = |path| files::replace(path, format!("{pid}\n").as_bytes(), 0o644);
        self.plan.pid_file.iter().try_for_each(|path| write(path)).map_err(|error| {
            error.blame_input().help("give --pid-file a path in a folder that you can write to")
        })
    }

    fn is_told_to_stop(&self, within: Duration) -> bool {
        matches!(self.events.recv_timeout(within), Ok(Event::Signal(SIGINT | SIGTERM)))
    }
}

/// Starts a supervisor that outlives this process. Returns when the mount is ready, with the
/// file that takes its further output.
pub fn detach(home: &Home, plan: &Plan) -> Result<(Ready, PathBuf)> {
    let path = RoleLocks::of(home, &plan.point).output()?;
    let output = File::options().append(true).create(true).open(&path).at("open", &path)?;
    let mut command = own_program(SUPERVISOR, plan)?;
    let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(output).spawn();
    let mut supervisor = started.doing("start the mount's supervisor")?;
    let report =
        supervisor.stdout.take().and_then(|pipe| Report::receive(&mut BufReader::new(pipe)));
    if let Some(Ok(Report::Ready(ready))) = report {
        return Ok((ready, path));
    }
    let _ = supervisor.wait();
    Err(report.and_then(Result::err).unwrap_or_else(|| {
        Error::runtime("the mount ended before it was ready")
            .help(format!("see {}", path.display()))
    }))
}

/// The process that `detach` starts.
pub fn supervise_detached(home: &Home, plan: &Plan) -> Result<()> {
    process::setsid().doing("leave the terminal")?;
    supervise(home, plan, |ready| Report::Ready(ready).send(io::stdout()))
        .inspect_err(|error| Report::Failed(error.clone()).send(io::stdout()))
}

/// This very build, even if a newer one has been installed since.
fn own_program(role: &str, plan: &Plan) -> Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("skillrein").arg(role).arg(serde_json::to_string(plan).doing("encode the mount")?);
    command.stdout(Stdio::null());
    Ok(command)
}
