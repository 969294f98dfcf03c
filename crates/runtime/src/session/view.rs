//! What a session's commands can see.

use std::{collections::BTreeSet, net::Ipv4Addr, path::Path};

use skillrein_core::{
    base::{Error, Result, text::count},
    gate::{Call, Target},
    model::{Kind, Scope},
};
use skillrein_sandbox::{self as sandbox, Role, View};

use super::Session;

impl Session<'_> {
    /// The system, the toolchains and the workspace.
    pub(super) fn plain_view(&self) -> Result<View> {
        let mut view = View::new(&self.boot.home, &self.books.scratch);
        view.add_system();
        view.add_toolchains(&self.boot.environment, &skillrein_agents::AGENT_FILES)?;
        view.stage(&self.workspace().root);
        // So that absolute paths, as the person's shell spells them, work inside.
        std::env::var_os("PWD").iter().for_each(|pwd| drop(view.route(Path::new(pwd))));
        self.gate.table().places().repository.iter().for_each(|dir| view.stage(dir));
        Ok(view)
    }

    /// Shows each skill's admitted bytes at its own path.
    pub(super) fn pin_skills(&self, view: &mut View) {
        for skill in &self.skills {
            view.route(&skill.dir.named);
            view.pin(&skill.dir.path, &skill.bytes, Role::Skills(Vec::new()));
        }
    }

    /// What the toolchains' caches are kept apart by.
    pub(super) fn cache_key(&self) -> BTreeSet<String> {
        self.active().map(|skill| skill.tree.digest().to_string()).collect()
    }

    /// Shows what is granted, and hides what may not be read.
    pub(super) fn apply_grants(&self, view: &mut View) -> Result<()> {
        let (boot, table, root) = (self.boot, self.gate.table(), &self.workspace().root);
        for grant in table.allowances() {
            let (Some(glob), Scope::Paths(written)) = (&grant.paths, grant.capability.scope())
            else {
                continue;
            };
            let read = Call::new(Kind::FsRead, Target::Path(glob.base.clone()));
            if !glob.base.starts_with(root) && !table.lacks_label(&read) {
                view.route(&written.place(root, &boot.home.user).base);
                if grant.capability.kind() == Kind::FsWriteIrrev {
                    view.grant_write(glob);
                } else if grant.capability.kind() == Kind::FsRead {
                    view.grant_read(glob);
                }
            }
        }
        for (_, skill, _) in self.revoked() {
            skill.shown_at.iter().chain([&skill.dir.path]).for_each(|at| view.hide(at));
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
        Ok(())
    }

    /// The host's loopback ports that a grant or a rule names.
    pub(super) fn forwards(&self) -> Vec<u16> {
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
}
