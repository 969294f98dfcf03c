//! Running the command outside the sandbox, once the gate allows that.

use std::{
    env,
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
};

use rustix::{
    fs::{Access, access},
    process::{Pid, Signal, getpid, kill_process},
};

use super::{Bootstrap, REFUSED, Session, settle};
use crate::{
    audit::{Event, Replay},
    base::{Context, Error, Result, home::resolve, text::note},
    gate::{Call, Outcome, Target},
    model::Kind,
    sandbox::{Ending, Report},
    skill::Tree,
};

impl Session<'_> {
    pub(super) fn run_on_host(&mut self) -> Result<u8> {
        if let Some(skill) = self.skills.iter().find(|skill| !skill.is_current) {
            let name = &skill.dir.name;
            return Err(Error::check(format!(
                "outside the sandbox, {name} would run as bytes that were not approved"
            ))
            .help("restore the skill, or review it with `skillrein approve`"));
        }
        let program = program_name(&self.request.command, self.boot, true);
        let call = Call::new(Kind::ToolInvoke, Target::HostProgram(program.clone()));
        let grant = match self.gate.decide(call.into(), &mut self.books.log)? {
            Outcome::Approved(grant) => grant,
            Outcome::Refused(refused) => {
                self.explain(&refused, "The command was not run.");
                return Ok(REFUSED);
            }
        };
        note!("skillrein: running {program} outside the sandbox");
        let mut words = self.request.command.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        let status = match command.args(words).current_dir(&self.boot.cwd).spawn() {
            Ok(child) => self.wait_for(child)?,
            Err(cause) => {
                note!("skillrein: cannot run {program}: {cause}");
                grant.failed(&mut self.books.log, &cause)?;
                return Ok(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };

        let (home, workspace, log) = (&self.boot.home, &self.boot.workspace, &mut self.books.log);
        for skill in &self.skills {
            let (before, after) =
                (skill.tree.digest(), Tree::read(&skill.dir.path).unwrap_or_default().digest());
            if before != after {
                log.append(
                    grant.ticket().id(),
                    Event::SkillMutation { name: skill.dir.name.clone(), before, after },
                )?;
            }
        }
        // Whatever no other session's commit explains is put down to this command.
        let lock = settle(home, workspace)?;
        let effects = Replay::of(home, workspace, log.id())?.differences()?;
        let number =
            (!effects.is_empty()).then(|| workspace.next_commit(&lock, log.id())).transpose()?;
        grant.with_observed(effects).executed(log, number)?;
        log.seal().map(|()| status)
    }

    fn wait_for(&self, mut child: Child) -> Result<u8> {
        let (pid, reporter) = (Pid::from_child(&child), self.reporter.clone());
        let wait = move || {
            let status =
                child.wait().map(|it| it.code().or(it.signal().map(|n| 128 + n)).unwrap_or(1));
            let ending =
                status.map(|status| Ending { status: status as u8, complaints: String::new() });
            let _ = reporter.send(Report::Ended(ending.doing("wait for the command")));
        };
        thread::Builder::new().spawn(wait).doing("start a thread")?;
        loop {
            match self.reports.recv().map_err(|_| Error::runtime("lost track of the command"))? {
                Report::Ended(ending) => return Ok(ending?.status),
                Report::Signal(libc::SIGTSTP) => suspend(),
                // The command shares our terminal, which sends it the keyboard's signals itself.
                Report::Signal(libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH) => {}
                Report::Signal(number) => {
                    let _ = Signal::from_named_raw(number).map(|signal| kill_process(pid, signal));
                }
                _ => {}
            }
        }
    }
}

/// Stops this process until the shell continues it.
pub fn suspend() {
    let _ = kill_process(getpid(), Signal::STOP);
}

/// What a capability calls the command's program: its bare name if that is what PATH finds,
/// and otherwise its whole path, so that `./git` cannot pass for `git`.
pub fn program_name(command: &[OsString], boot: &Bootstrap, on_host: bool) -> String {
    let program = Path::new(command.first().map_or("".as_ref(), OsString::as_os_str));
    let name = program.file_name().unwrap_or_default();
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let search = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search).map(|dir| boot.cwd.join(dir).join(name)).find(runnable);
    let path =
        if program.as_os_str() == name { on_path.clone() } else { Some(boot.cwd.join(program)) };
    // Any command can create a program in the workspace, so one there never gets a bare name.
    let in_workspace =
        |path: &Path| [path, &resolve(path)].iter().any(|it| it.starts_with(&boot.workspace.root));
    match path {
        Some(path)
            if on_path.map(|it| resolve(&it)) != Some(resolve(&path))
                || on_host && in_workspace(&path) =>
        {
            PathBuf::from_iter(path.components()).display().to_string()
        }
        _ => name.display().to_string(),
    }
}
