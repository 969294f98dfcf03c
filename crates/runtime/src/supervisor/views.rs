//! What a session's commands can see.

use std::{
    cell::OnceCell,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{Error, Result, text::count},
    gate::{Call, Owners, Target},
    model::{Kind, Scope},
};
use skillrein_sandbox::{self as sandbox, Sight, View};

use super::{agent::AgentView, commands::closed};
use crate::session::{Session, git, secret_files::Masks};

#[derive(Default)]
pub struct Views {
    /// Made on first use, since a session may run no command.
    plain: OnceCell<View>,
    private_files: OnceCell<Vec<PathBuf>>,
    /// For an agent that finds its own skills. Without it, each skill is shown at its own path.
    pub agent: Option<AgentView>,
}

impl Views {
    /// What a command that started now would see, before secret files are masked.
    pub fn current(&self, session: &Session<'_>) -> Result<View> {
        let mut view = match &self.agent {
            Some(agent) => agent.view(session),
            None => {
                let mut view = match self.plain.get() {
                    Some(view) => view.clone(),
                    None => plain(session).map(|view| self.plain.get_or_init(|| view).clone())?,
                };
                session.skills.iter().for_each(|skill| view.pin(skill));
                view
            }
        };
        if session.gate.table().has_skill() {
            view.withhold(self.private_files.get_or_init(sandbox::private_system_files));
        }
        if session.gate.table().is_closed() {
            view = closed::view(session, &view)?;
        } else {
            show_project(session, &mut view);
            show_granted(session, &mut view);
        }
        hide_forbidden(session, &mut view)?;
        session.show_authority(&mut view)?;
        Ok(view)
    }

    pub fn masks(&self, session: &mut Session<'_>) -> Result<Masks> {
        if !session.gate.table().has_skill() {
            return Ok(Masks::default());
        }
        let base = self.current(session)?;
        Masks::for_command(session, &base)
    }

    pub fn masked(&self, session: &Session<'_>, masks: &Masks) -> Result<View> {
        let mut view = self.current(session)?;
        masks.show_in(&mut view);
        if session.gate.table().is_closed() {
            let mut tracked = std::mem::take(&mut view.tracked_masks);
            tracked.retain(|masks| view.sight(&masks.index) == Sight::Shown);
            view.tracked_masks = tracked;
            if view.sight(&session.workspace().root.join(".git")) != Sight::Shown {
                Masks::leave_out_git(&mut view);
            }
        }
        Ok(view)
    }

    pub fn version(&self, session: &Session<'_>, masks: &Masks) -> Version {
        Version {
            skills: session.active().count()
                + session.revoked().count()
                + self.agent.as_ref().map_or(0, AgentView::version),
            owners: session.distinct(session.gate.table().owners()),
            masks: masks.clone(),
            answers: session.gate.answered_paths().count(),
        }
    }
}

/// Two views that were made at one version show the same.
#[derive(PartialEq, Eq)]
pub struct Version {
    /// Rises whenever a view would show other skills.
    skills: usize,
    owners: Owners,
    masks: Masks,
    answers: usize,
}

/// The system, the toolchains and the workspace.
pub fn plain(session: &Session<'_>) -> Result<View> {
    let (boot, places) = (session.boot, &session.boot.setup.places);
    let mut view = View::new(&boot.home, &session.scratch);
    view.memory_limit = boot.settings.memory_bytes();
    view.add_system();
    view.stage(&places.workspace);
    // So that absolute paths, as the person's shell spells them, work inside.
    if let Some(spelled) = std::env::var_os("PWD") {
        view.route(Path::new(&spelled));
    }
    places.repository.iter().for_each(|dir| view.stage(dir));
    view.add_toolchains(&boot.environment, places.agents, &places.workspace)?;
    Ok(view)
}

/// For the person's own command in a subfolder, whose git needs the whole repository.
fn show_project(session: &Session<'_>, view: &mut View) {
    let (table, places) = (session.gate.table(), &session.boot.setup.places);
    let read = Call::new(Kind::FsRead, Target::Path(places.project.clone()));
    if places.works_in_project && !table.has_skill() && !table.lacks_label(&read) {
        let linked = git::linked_dir(&places.project);
        linked.iter().chain([&places.project]).for_each(|folder| view.stage(folder));
    }
}

fn show_granted(session: &Session<'_>, view: &mut View) {
    let (table, places) = (session.gate.table(), &session.boot.setup.places);
    for grant in table.allowances() {
        let (Some(glob), Scope::Paths(written)) = (&grant.paths, grant.capability.scope()) else {
            continue;
        };
        let read = Call::new(Kind::FsRead, Target::Path(glob.base.clone()));
        if glob.base.starts_with(&places.workspace) || table.lacks_label(&read) {
            continue;
        }
        view.route(&written.place(&places.workspace, &places.home).base);
        match grant.capability.kind() {
            Kind::FsWriteIrrev => view.grant_write(glob),
            Kind::FsRead => view.grant_read(glob),
            _ => {}
        }
    }
    for answer in session.gate.answered_paths() {
        let Some(glob) = &answer.paths else { continue };
        // A file would be staged through its folder, which may be the home folder. That is done only
        // for a command that names it.
        if answer.capability.kind() == Kind::FsWriteIrrev && glob.base.is_dir() {
            view.grant_write(glob);
        } else if !glob.base.is_file() || view.lacks(&glob.base) {
            view.grant_read(glob);
        }
    }
}

fn hide_forbidden(session: &Session<'_>, view: &mut View) -> Result<()> {
    session.revoked().flat_map(|skill| skill.folders()).for_each(|folder| view.hide(folder));
    for rule in session.gate.table().unreadable() {
        let Some(glob) = &rule.paths else { continue };
        let unusable =
            |why: &str| Error::input(format!("the policy's rule for {} {why}", rule.capability));
        if glob.matches(&session.boot.cwd) {
            return Err(
                unusable("hides the working folder").help("narrow the rule, or work elsewhere")
            );
        }
        if !view.hide_matches(glob) {
            let why = format!("matches more than {}", count(sandbox::MAX_MATCHES, "path"));
            return Err(unusable(&why).help("name their folder instead"));
        }
    }
    Ok(())
}

/// The host's loopback ports that a grant or a rule names.
pub fn forwarded_ports(session: &Session<'_>) -> Vec<u16> {
    let grants = session.gate.table().allowances();
    let addresses =
        grants.filter_map(|grant| grant.capability.scope().hosts()?.endpoint()?.address());
    addresses
        .filter(|address| address.ip() == Ipv4Addr::LOCALHOST)
        .map(|address| address.port())
        .collect()
}
