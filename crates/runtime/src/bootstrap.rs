//! What is fixed before any skill is read (G1): the workspace, the trust root and the policy.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admission::Admission,
    admitted::{Admitted, Candidate},
    audit::Workspace,
    base::{Context, Error, Result, home::Home, text::note},
    gate::{BrokerChoice, Closing, Places, Setup},
    ledger::Ledger,
    model::{
        AgentFiles, Manifest, Profile, RequestMap, Settings, ToolMap,
        credential::{Binding, SecretName, SecretsFile},
    },
    policy::Policy,
    skill::SkillDir,
    trust::{Reason, Refusal, Trust},
};
use skillrein_sandbox::{Environment, can_close};

use crate::{model_access::ModelAccess, session::git};

/// What the operator sets for a session.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub workspace: Option<PathBuf>,
    pub profile: Profile,
    pub policy: Option<PathBuf>,
    pub broker: BrokerChoice,
    /// Variables to pass although they look like credentials.
    pub env: Vec<String>,
    pub confined_agent: Option<ConfinedAgent>,
}

/// An agent that has no adapter, and so runs in the sandbox.
#[derive(Clone, Debug)]
pub struct ConfinedAgent {
    pub program: PathBuf,
    /// Its folders and variables go by this.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionKind {
    /// A person runs one command, and reads what skillrein says as it goes.
    OneCommand,
    /// An agent finds its own skills, and works on its whole repository.
    Agent,
    /// A program sends envelopes, whose paths and commands start from the workspace.
    Envelopes,
}

/// Shared by reference only, so nothing in it can change during the session.
pub struct Bootstrap {
    pub kind: SessionKind,
    pub home: Home,
    pub settings: Settings,
    pub trust: Trust,
    pub workspace: Workspace,
    pub cwd: PathBuf,
    pub environment: Environment,
    pub setup: Setup,
    pub(crate) broker: BrokerChoice,
    /// Every file that the rules came from, or could have.
    pub(crate) policy_files: Vec<PathBuf>,
    /// The operator's, since a mapping can loosen.
    pub(crate) tools: Vec<ToolMap>,
    pub(crate) requests: Vec<RequestMap>,
    pub(crate) secrets: BTreeMap<SecretName, Binding>,
    admission: Admission,
    /// The variables that the operator passes by name.
    pub(crate) pass_env: Vec<String>,
    pub(crate) confined_agent: Option<ConfinedAgent>,
    pub model_access: ModelAccess,
}

impl Bootstrap {
    pub fn new(
        kind: SessionKind,
        home: Home,
        terms: &Terms,
        agents: &'static AgentFiles,
    ) -> Result<Self> {
        let here =
            env::current_dir().doing("find the current folder").map_err(Error::blame_input)?;
        let root = match &terms.workspace {
            Some(named) => named,
            None if kind == SessionKind::Agent => top_of_repository(&here, &home),
            None => &here,
        };
        let root = root
            .join(".")
            .canonicalize()
            .at("open the workspace", root)
            .map_err(Error::blame_input)?;
        check_workspace(&root, &home)?;
        let settings = Settings::load(&home)?;
        let trust = Trust::bootstrap(&home, &settings)?;

        let policy = Policy::load(&home, terms.policy.as_deref(), &root)?;
        for line in policy.ignored() {
            note!("skillrein: {line}");
        }
        let project = top_of_repository(&root, &home).to_owned();
        let mut secrets = SecretsFile::load(&home)?.secrets;
        let model_access = match &terms.confined_agent {
            Some(it) if terms.profile == Profile::Open => ModelAccess::find(&it.name, &mut secrets),
            _ => ModelAccess::default(),
        };
        let setup = Setup {
            profile: terms.profile,
            places: Places {
                works_in_project: kind == SessionKind::OneCommand
                    && terms.workspace.is_none()
                    && terms.profile == Profile::Open
                    && project != root
                    && check_workspace(&project, &home).is_ok(),
                project,
                repository: git::linked_dir(&root),
                ..Places::new(root.clone(), home.user.clone(), agents)
            },
            rules: policy.rules().into_iter().chain(model_access.rules()).collect(),
            labels: policy.labels(&settings)?,
            fence: None,
            closing: if kind == SessionKind::Agent {
                Closing::OwnCommands
            } else {
                Closing::AllCalls
            },
            is_use_unreported: terms.confined_agent.is_some(),
        };

        let starts_here = kind != SessionKind::Envelopes && here.starts_with(&root);
        let cwd = if starts_here { here } else { root.clone() };
        let pass_env = [&*settings.pass_env, &terms.env, &model_access.variables].concat();
        let is_passed = |name: &str| pass_env.iter().any(|passed| passed == name);
        let environment = Environment::filter(env::vars_os(), terms.profile, is_passed);
        Ok(Self {
            kind,
            workspace: Workspace::at(&home, root)?,
            secrets,
            home,
            settings,
            trust,
            cwd,
            environment,
            setup,
            broker: terms.broker,
            policy_files: policy.paths(),
            tools: policy.tools(),
            requests: policy.requests(),
            admission: Admission::new(policy, agents),
            pass_env,
            confined_agent: terms.confined_agent.clone(),
            model_access,
        })
    }

    pub fn policy(&self) -> &Policy {
        self.admission.policy()
    }

    pub fn assess(&self, skill: SkillDir) -> Result<Candidate> {
        Candidate::assess(skill, &self.admission, &Ledger::new(&self.home), &self.trust)
    }

    /// The part of a certificate's check that depends on this machine.
    pub fn check_proof(&self, skill: &Admitted) -> Result<(), Refusal> {
        let refusal =
            |why| Reason::EvidenceMissing.because(format!("its proof does not hold here: {why}"));
        match skill.manifest().is_some_and(Manifest::is_proved) {
            true => self.check_closable(skill).map_err(refusal),
            false => Ok(()),
        }
    }

    /// The same for a skill that has no certificate yet.
    pub fn check_closable(&self, skill: &Admitted) -> Result<(), String> {
        if !can_close() {
            return Err(
                "the sandbox needs Landlock, as of Linux 5.19, to close its commands".into()
            );
        }
        self.setup.check_proof(skill)
    }

    /// Whether more calls follow the first.
    pub(crate) fn is_lasting(&self) -> bool {
        self.kind != SessionKind::OneCommand
    }

    /// Our own, as a command that starts in `cwd` would inherit them.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        env::vars_os().chain([("PWD".into(), self.cwd.clone().into())])
    }
}

/// The folder itself, if it lies in no repository but one that holds the whole home folder.
fn top_of_repository<'f>(folder: &'f Path, home: &Home) -> &'f Path {
    let is_top = |dir: &&Path| dir.join(".git").exists() && !home.user.starts_with(dir);
    folder.ancestors().find(is_top).unwrap_or(folder)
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
