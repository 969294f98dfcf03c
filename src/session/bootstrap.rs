//! What is fixed before any skill is read (G1): the workspace, the trust root and the policy.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::Exec;
use crate::{
    audit::Workspace,
    base::{
        Context, Error, Result, files,
        home::{Home, resolve},
        text::note,
    },
    gate::{Active, Matcher, Places, Table},
    model::{PathGlob, PolicyFile, Profile, Rule, RuleEffect, Settings},
    sandbox::Environment,
    trust::Trust,
};

/// Shared by reference only, so nothing in it can change during the session.
pub struct Bootstrap {
    pub home: Home,
    pub settings: Settings,
    pub trust: Trust,
    pub profile: Profile,
    pub workspace: Workspace,
    pub cwd: PathBuf,
    pub environment: Environment,
    /// Every file that the rules came from, or could have.
    pub policy_files: Vec<PathBuf>,
    rules: Vec<Rule>,
}

impl Bootstrap {
    pub fn new(home: Home, request: &Exec) -> Result<Self> {
        let here =
            env::current_dir().doing("find the current folder").map_err(Error::blame_input)?;
        let root = request.workspace.as_deref().unwrap_or(&here);
        let root = root
            .join(".")
            .canonicalize()
            .at("open the workspace", root)
            .map_err(Error::blame_input)?;
        check_workspace(&root, &home)?;
        let settings = Settings::load(&home)?;
        let trust = Trust::bootstrap(&home, &settings)?;

        let operators = home.config.join(PolicyFile::OPERATOR);
        let mut rules = PolicyFile::load(&operators)?.rules;
        if let Some(path) = &request.policy {
            rules.extend(files::parse_toml::<PolicyFile>(path, &files::require_text(path)?)?.rules);
        }
        let projects = root.join(PolicyFile::PROJECT);
        let (loosening, tightening): (Vec<_>, Vec<_>) = PolicyFile::load(&projects)?
            .rules
            .into_iter()
            .partition(|rule| rule.effect == RuleEffect::Allow);
        if !loosening.is_empty() {
            note!(
                "skillrein: the `allow` rules in {} are ignored: a project can only tighten the policy",
                PolicyFile::PROJECT
            );
        }
        rules.extend(tightening);
        let named = request.policy.iter().map(|path| here.join(path));
        let policy_files =
            [operators, projects].into_iter().chain(named).map(|path| resolve(&path)).collect();

        let mut environment =
            Environment::inherit(request.profile, &[&*settings.pass_env, &request.env].concat());
        let cwd = if here.starts_with(&root) { here } else { root.clone() };
        environment.set("PWD", &cwd);
        let workspace = Workspace::new(&home, root);
        Ok(Self {
            home,
            settings,
            trust,
            profile: request.profile,
            workspace,
            cwd,
            environment,
            policy_files,
            rules,
        })
    }

    pub fn table(&self, active: Vec<Active>) -> Table {
        let places = Places {
            workspace: self.workspace.root.clone(),
            home: self.home.user.clone(),
            repository: super::git::linked_dir(&self.workspace.root),
        };
        Table::new(self.profile, places, active, &self.rules, |matcher, restricts| {
            let Some(glob) = &matcher.paths else { return vec![matcher] };
            let rebased = |base| {
                let mut paths: PathGlob = glob.clone();
                paths.base = base;
                Matcher { capability: matcher.capability.clone(), paths: Some(paths) }
            };
            let granted = self.resolve_outside_workspace(&glob.base);
            let followed =
                restricts.then(|| resolve(&glob.base)).filter(|followed| *followed != granted);
            [granted].into_iter().chain(followed).map(rebased).collect()
        })
    }

    /// The workspace's contents are untrusted: were `out` a link to ~/.ssh, a grant of `out/**`
    /// must not follow it.
    fn resolve_outside_workspace(&self, path: &Path) -> PathBuf {
        path.components().fold(PathBuf::new(), |at, name| {
            let next = at.join(name);
            if !at.starts_with(&self.workspace.root) && next.is_symlink() {
                resolve(&next)
            } else {
                next
            }
        })
    }
}

/// A command sees all of its workspace, so that must not hold what it may never see.
fn check_workspace(root: &Path, home: &Home) -> Result<()> {
    let refuse = |why: &str, help: &str| {
        Err(Error::input(format!("the workspace {} {why}", root.display())).help(help))
    };
    if home.user.starts_with(root) {
        return refuse(
            "holds your whole home folder",
            "run this in a project's folder, or name one with --workspace",
        );
    }
    if [&home.config, &home.state].iter().any(|own| own.starts_with(root) || root.starts_with(own))
    {
        return refuse(
            "overlaps skillrein's keys and logs",
            "choose another workspace, or move SKILLREIN_HOME out of it",
        );
    }
    Ok(())
}
