//! Running the command in the sandbox, and answering for it while it runs.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
    path::Path,
};

use super::{REFUSED, Session, host::program_name, keeping};
use crate::{
    audit::{Event, RequestId},
    base::{
        Error, Result,
        text::{count, note},
    },
    gate::{Call, Outcome, Target, Ticket},
    model::{Endpoint, Kind, Profile, Scope},
    sandbox::{self, Ending, Report, Role, Running, Sandbox, View},
};

/// What happened on the network while the command ran.
#[derive(Default)]
struct Traffic {
    refused: BTreeSet<Endpoint>,
    /// Granted connections whose outcome has not been reported.
    dialling: HashMap<RequestId, Ticket>,
}

impl Session<'_> {
    pub(super) fn run_confined(&mut self, sandbox: Sandbox) -> Result<u8> {
        let caches = keeping::Caches::claim(self.workspace(), &self.skills, &self.books.scratch)?;
        let mut staging = self.view(&caches.dir)?.prepare()?;
        staging.notices().iter().for_each(|notice| note!("skillrein: {notice}"));
        staging.copy_foreign(&self.workspace().root, &self.books.baseline.foreign())?;
        let built = match staging.mount(sandbox, &self.boot.cwd, self.forwards()) {
            Ok(built) => built,
            Err(error) => return self.without_sandbox(&error),
        };
        let (landlock_abi, seccomp_listener) = (built.landlock_abi, built.seccomp_listener);
        self.books.log.note(Event::SandboxReady { landlock_abi, seccomp_listener })?;

        let program = Target::Name(program_name(&self.request.command, self.boot, false));
        let grant = match self
            .gate
            .decide(Call::new(Kind::SpawnProc, program).into(), &mut self.books.log)?
        {
            Outcome::Approved(grant) => grant,
            Outcome::Refused(refused) => {
                self.explain(&refused, "The command was not run.");
                return Ok(REFUSED);
            }
        };
        let running = match built.start(&grant, &self.reporter, self.boot.profile == Profile::Open)
        {
            Ok(running) => running,
            Err(error) => return grant.failed(&mut self.books.log, &error.message).and(Err(error)),
        };
        grant.executed(&mut self.books.log, None)?;
        let (Ending { status, complaints }, traffic) = self.supervise(&running)?;

        if status != 0 {
            let places = self.gate.table().places();
            let hints = sandbox::hints(
                &complaints,
                &staging,
                places,
                &self.boot.cwd,
                &self.boot.environment,
            );
            hints.iter().for_each(|hint| note!("skillrein: hint: {hint}"));
        }
        let status = if traffic.refused.is_empty() { status } else { REFUSED };
        let discard = (self.request.atomic && status != 0)
            .then_some("the command did not succeed, and --atomic was given");
        Ok(if self.transact(&staging.areas, discard)? { status } else { REFUSED })
    }

    /// Nothing runs unconfined silently: the command becomes a request for the host.
    fn without_sandbox(&mut self, error: &Error) -> Result<u8> {
        self.books.log.note(Event::SandboxUnavailable { message: error.message.clone() })?;
        note!("skillrein: the sandbox cannot be built: {}", error.message);
        note!("  help: {}", error.help.as_deref().unwrap_or("`skillrein doctor` gives the remedy"));
        if self.request.atomic {
            return Err(Error::runtime("--atomic needs the sandbox, so the command was not run"));
        }
        self.run_on_host()
    }

    fn view(&self, caches: &Path) -> Result<View> {
        let (boot, table) = (self.boot, self.gate.table());
        let root = &boot.workspace.root;
        let mut view = View::new(&boot.home, &self.books.scratch);
        view.add_system();
        view.add_toolchains(&boot.environment, caches)?;
        view.stage(root);
        // So that absolute paths, as the person's shell spells them, work inside.
        std::env::var_os("PWD").iter().for_each(|pwd| drop(view.route(Path::new(pwd))));
        table.places().repository.iter().for_each(|dir| view.stage(dir));
        for skill in &self.skills {
            view.route(&skill.dir.named);
            view.pin(&skill.dir.path, &skill.bytes, Role::Skill);
        }
        for grant in table.allowances() {
            let (Some(glob), Scope::Paths(written)) = (&grant.paths, grant.capability.scope())
            else {
                continue;
            };
            if !glob.base.starts_with(root) {
                view.route(&written.place(root, &boot.home.user).base);
                if grant.capability.kind() == Kind::FsWriteIrrev {
                    view.grant_write(glob);
                } else if grant.capability.kind() == Kind::FsRead {
                    view.grant_read(glob);
                }
            }
        }
        for rule in table.unreadable() {
            let unusable = |why: String| {
                Error::input(format!("the policy's rule for {} {why}", rule.capability))
            };
            match &rule.paths {
                Some(glob) if glob.matches(&boot.cwd) => {
                    return Err(unusable("hides the working folder".to_owned())
                        .help("narrow the rule, or work elsewhere"));
                }
                Some(glob) if !view.hide_matches(glob) => {
                    let limit = count(sandbox::MAX_MATCHES, "path");
                    return Err(unusable(format!("matches more than {limit}"))
                        .help("name their folder instead"));
                }
                _ => {}
            }
        }
        Ok(view)
    }

    /// The host's loopback ports that a grant or a rule names.
    fn forwards(&self) -> Vec<u16> {
        let port = |scope: &Scope| match scope {
            Scope::Hosts(hosts) => {
                hosts.endpoint()?.address().filter(|it| it.ip() == Ipv4Addr::LOCALHOST)
            }
            _ => None,
        };
        self.gate
            .table()
            .allowances()
            .filter_map(|grant| Some(port(grant.capability.scope())?.port()))
            .collect()
    }

    fn supervise(&mut self, running: &Running) -> Result<(Ending, Traffic)> {
        let mut traffic = Traffic::default();
        loop {
            let log = &mut self.books.log;
            match self.reports.recv().map_err(|_| Error::runtime("lost track of the sandbox"))? {
                Report::Signal(libc::SIGTSTP) => running.frozen(super::host::suspend),
                Report::Signal(signal) => running.signal(signal),
                Report::Wants(endpoint, reply) => {
                    let call = Call::new(Kind::NetEgress, Target::Endpoint(endpoint.clone()));
                    let asks = self.gate.would_ask(std::slice::from_ref(&call));
                    let decide = || self.gate.decide(call.into(), log);
                    let answer = match if asks { running.frozen(decide) } else { decide() }? {
                        Outcome::Approved(grant) => {
                            traffic
                                .dialling
                                .insert(grant.ticket().id().clone(), grant.ticket().clone());
                            Ok(grant)
                        }
                        Outcome::Refused(refused) => {
                            if traffic.refused.insert(endpoint) {
                                self.explain(&refused, "No connection was made.");
                            }
                            Err(refused.reason)
                        }
                    };
                    // If its thread is gone, the ticket is closed when the command ends.
                    let _ = reply.send(answer);
                }
                Report::Dialled(grant, outcome) => {
                    traffic.dialling.remove(grant.ticket().id());
                    match outcome {
                        Ok(()) => grant.executed(log, None)?,
                        Err(cause) => grant.failed(log, cause)?,
                    }
                }
                Report::Published(port) => log.note(Event::SandboxPort { port })?,
                Report::Ended(ending) => {
                    for (_, ticket) in traffic.dialling.drain() {
                        ticket.failed(log, "the command ended before the connection was made")?;
                    }
                    return Ok((ending?, traffic));
                }
            }
        }
    }
}
