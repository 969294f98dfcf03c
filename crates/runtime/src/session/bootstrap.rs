//! What is fixed before any skill is read (G1): the workspace, the trust root and the policy.

use std::{
    env,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admission::Admission,
    audit::Workspace,
    base::{
        Context, Error, Result,
        home::{Home, resolve},
        text::note,
    },
    gate::{Active, Matcher, Places, Table},
    ledger::{Assessment, Ledger},
    model::{PathGlob, Profile, Rule, Settings, ToolMap},
    policy::{Labels, Policy},
    skill::SkillDir,
    trust::Trust,
};
use skillrein_sandbox::{Environment, Job};

use super::Terms;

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
    /// It is a whole session, and not one command.
    pub is_lasting: bool,
    /// The operator's, since a mapping can loosen.
    pub tools: Vec<ToolMap>,
    /// For a test: the only folder that it may change.
    pub fence: Option<PathBuf>,
    markings: Labels,
    admission: Admission,
    pass_env: Vec<String>,
    rules: Vec<Rule>,
}

impl Bootstrap {
    pub fn new(home: Home, request: &Terms, is_lasting: bool) -> Result<Self> {
        let here =
            env::current_dir().doing("find the current folder").map_err(Error::blame_input)?;
        // A harness that is started in a subfolder still works on its whole repository.
        let is_repository = |dir: &&Path| dir.join(".git").exists() && !home.user.starts_with(dir);
        let repository = here.ancestors().find(is_repository).filter(|_| is_lasting);
        let root = request.workspace.as_deref().or(repository).unwrap_or(&here);
        let root = root
            .join(".")
            .canonicalize()
            .at("open the workspace", root)
            .map_err(Error::blame_input)?;
        check_workspace(&root, &home)?;
        let settings = Settings::load(&home)?;
        let trust = Trust::bootstrap(&home, &settings)?;

        let policy = Policy::load(&home, request.policy.as_deref(), &root)?;
        policy.ignored().iter().for_each(|line| note!("skillrein: {line}"));
        let (rules, tools, policy_files) = (policy.rules(), policy.tools(), policy.paths());
        let markings = policy.labels(&settings)?;

        let pass_env = [&*settings.pass_env, &request.env].concat();
        let mut environment = Environment::filter(env::vars_os(), request.profile, &pass_env);
        let cwd = if here.starts_with(&root) { here } else { root.clone() };
        environment.set("PWD", &cwd);
        let admission = Admission::new(policy, &skillrein_agents::AGENT_FILES);
        let workspace = Workspace::at(&home, root)?;
        Ok(Self {
            home,
            settings,
            trust,
            profile: request.profile,
            workspace,
            cwd,
            environment,
            policy_files,
            is_lasting,
            tools,
            fence: None,
            markings,
            admission,
            pass_env,
            rules,
        })
    }

    /// For a session of envelopes, whose paths and commands start from the workspace.
    pub fn for_envelopes(home: Home, request: &Terms) -> Result<Self> {
        let mut boot = Self::new(home, request, false)?;
        boot.cwd.clone_from(&boot.workspace.root);
        boot.environment.set("PWD", &boot.cwd);
        Ok(Self { is_lasting: true, ..boot })
    }

    pub fn assess(&self, skill: &SkillDir) -> Result<Assessment> {
        self.admission.assess(&Ledger::new(&self.home), skill, &self.trust)
    }

    /// What a command may see of the variables that a harness gave it.
    pub fn environment_of(&self, job: &Job) -> Environment {
        Environment::filter(job.variables(), self.profile, &self.pass_env)
    }

    pub fn table(&self, active: Vec<Active>) -> Table {
        let places = Places {
            workspace: self.workspace.root.clone(),
            home: self.home.user.clone(),
            repository: super::git::linked_dir(&self.workspace.root),
        };
        let forms = |matcher: Matcher, restricts: bool| {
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
        };
        let flow = skillrein_core::gate::Flow::new(&self.markings, &places, forms);
        Table::new(self.profile, places, active, &self.rules, forms)
            .labelled(flow)
            .fenced(self.fence.clone())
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
