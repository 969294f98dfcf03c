//! The front ends for agent harnesses. Each translates; none decides.

mod any_program;
mod arguments;
mod claude;
pub mod claude_frontmatter;
mod claude_inline;
mod codex;
mod codex_app_server;
mod codex_transcript;
#[cfg(test)]
mod fuzz;
mod gemini;
pub mod mcp;
mod opencode;
mod patch;
mod payload;
mod probe;
mod server;
mod worktree;

use std::{
    env,
    ffi::OsString,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::Value;
use skillrein_agents::{Agent, Folders};
use skillrein_core::base::{Context, Error, Result, home::Home, text::note};
use skillrein_runtime::{
    Act, Bootstrap, Discovery, FrontEnd, Handle, HarnessLayout, HookEvent, LaunchSpec,
    TemporaryAccess, Terms,
    broker::{Overlay, Screen, Terminal},
};
use skillrein_sandbox::{Graft, Job};

use self::{any_program::AnyProgram, arguments::Arguments, payload::Payload};
use crate::discovery::{self, SkillSearch};

/// The stand-in, under the names that a harness calls it by.
const HOOK: &str = "/tmp/.skillrein/hook";
const SHELL: &str = "/tmp/.skillrein/shell";
/// The harness's own temporary files. It unpacks code and opens sockets there.
const PRIVATE_TMP: &str = "/tmp/.skillrein/tmp";
/// In seconds. A hook gives up by itself long before, since some harnesses take a time-out for a yes.
const HOOK_TIMEOUT: u32 = 86_400;

/// Translates between one harness and the supervisor.
trait HarnessAdapter: Send + Sync {
    /// The version that the tests run.
    fn tested_version(&self) -> &'static str;

    /// Adds to the `folders` what its command line names, and refuses what cannot be vetted.
    fn skill_search(&self, arguments: &Arguments, folders: &mut Folders) -> Result<SkillSearch>;

    /// Asks the `harness` for the folders of the skills that it finds, where its hooks would tell
    /// of them too late.
    fn listed_skills(
        &self,
        _program: &Path,
        _: &Arguments,
        _: &mut Folders,
    ) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Asks the `harness` for the names of the skills that are part of its program. An `empty`
    /// folder can stand in for its own, so that nothing of the person's is started.
    fn built_in_skills(&self, harness: &mut Command, empty: &Path) -> Result<Vec<String>>;

    fn layout(&self, folders: &Folders, workspace: &Path) -> HarnessLayout;

    /// Puts it under the hooks and the shell wrapper, for this launch only.
    fn equip(&self, launch: &mut Launch<'_>) -> Result<()>;

    fn act(&self, payload: &Payload) -> Result<Act, String>;

    /// What this event shows of the skills that are on their way to the model, beyond what a module
    /// of ours in the harness reports.
    fn skills_in(&self, _: &Payload) -> Result<Vec<HookEvent>, String> {
        Ok(Vec::new())
    }

    /// For an event that leaves it to us to make or remove a worktree, the script that does so.
    fn worktree_script(&self, _: &Payload, _: &Folders) -> Option<Result<String>> {
        None
    }

    /// What a hook prints to let a call through, so that the harness does not ask again.
    fn allow(&self, payload: &Payload) -> Option<Value>;

    fn deny(&self, reason: &str) -> Value;

    /// The command line to run confined, and the script as the model wrote it. `None` for what is
    /// the person's own, such as an MCP server.
    fn shell(&self, script: &str, _: &Job) -> Option<(Vec<String>, String)> {
        Some((["bash", "-c", script].map(str::to_owned).into(), script.to_owned()))
    }
}

struct Launch<'a> {
    program: &'a Path,
    /// A folder for files of ours, which the harness sees at `sandbox::KIT`.
    kit: &'a Path,
    home: &'a Home,
    workspace: &'a Path,
    folders: &'a Folders,
    arguments: Arguments,
    variables: Vec<(&'static str, String)>,
    grafts: Vec<Graft>,
    bundled: Option<PathBuf>,
}

struct Harness {
    agent: Agent,
    adapter: Arc<dyn HarnessAdapter>,
    name: OsString,
    program: PathBuf,
    arguments: Arguments,
    overlay: Option<Overlay>,
    /// Where its skills were searched for.
    folders: Folders,
}

/// The agent that `run` starts.
pub trait AgentProgram: FrontEnd {
    /// Comes before anything is read.
    fn prepare(&mut self, terms: &mut Terms) -> Result<()>;

    fn discover(&mut self, boot: &Bootstrap) -> Result<Discovery>;

    fn screen(&self) -> Box<dyn Screen>;
}

/// The adapter is told by the program's name.
pub fn agent_program(name: &OsString, arguments: &[OsString]) -> Result<Box<dyn AgentProgram>> {
    let stem = Path::new(name).file_stem().and_then(|stem| stem.to_str());
    let (agent, adapter): (_, Arc<dyn HarnessAdapter>) = match stem.and_then(Agent::of_program) {
        Some(it @ Agent::Claude) => (it, Arc::new(claude::Claude)),
        Some(it @ Agent::Codex) => (it, Arc::new(codex::Codex::default())),
        Some(it @ Agent::Gemini) => (it, Arc::new(gemini::Gemini::new()?)),
        Some(it @ Agent::OpenCode) => (it, Arc::new(opencode::OpenCode)),
        _ => return Ok(Box::new(AnyProgram::new(name, arguments)?)),
    };
    let (program, arguments) = (probe::find(name)?, Arguments(arguments.to_vec()));
    let (name, overlay, folders) = (name.clone(), Overlay::new(), Folders::default());
    Ok(Box::new(Harness { agent, adapter, name, program, arguments, overlay, folders }))
}

impl AgentProgram for Harness {
    /// Makes the worktree that its command line asks for, and goes there. Its skills are then vetted
    /// like those of any other workspace.
    fn prepare(&mut self, terms: &mut Terms) -> Result<()> {
        let Some(name) = worktree::take_option(self.agent, &mut self.arguments) else {
            return Ok(());
        };
        if terms.workspace.is_some() {
            return Err(Error::input("--worktree and --workspace each choose the workspace")
                .help("leave one out"));
        }
        let here = env::current_dir().doing("find the current folder")?;
        let folders = Folders::new(&Home::from_env()?.user, [&*here]);
        let tree = worktree::make(&worktree::creation(self.agent, &name, &folders)?)?;
        terms.policy = terms.policy.take().map(|policy| here.join(policy));
        self.program = here.join(&self.program);
        note!("skillrein: working in the worktree {}", tree.display());
        env::set_current_dir(&tree).at("enter", &tree)
    }

    fn discover(&mut self, boot: &Bootstrap) -> Result<Discovery> {
        self.folders = discovery::folders_of(boot);
        let search = self.adapter.skill_search(&self.arguments, &mut self.folders)?;
        let listed =
            self.adapter.listed_skills(&self.program, &self.arguments, &mut self.folders)?;
        let mut layout = self.adapter.layout(&self.folders, &boot.workspace.root);
        layout.temporary.insert(0, (PRIVATE_TMP.into(), TemporaryAccess::Hidden));
        // Its commands call it back, for its own `rg` or `apply_patch`.
        layout.shown.push(probe::installation(&self.program));
        let (adapter, home, program) =
            (Arc::clone(&self.adapter), boot.home.clone(), self.program.clone());
        let built_in = move || {
            probe::built_in_skills(&home, &program, |it, empty| adapter.built_in_skills(it, empty))
        };
        SkillSearch { listed, built_in: Some(Box::new(built_in)), ..search }.discover(
            boot,
            self.folders.clone(),
            layout,
        )
    }

    fn screen(&self) -> Box<dyn Screen> {
        match &self.overlay {
            Some(overlay) => Box::new(overlay.clone()),
            None => Box::new(Terminal),
        }
    }
}

impl FrontEnd for Harness {
    fn open(&mut self, kit: &Path, workspace: &Path, handle: Handle) -> Result<Option<LaunchSpec>> {
        let (home, program) = (&Home::from_env()?, &self.program);
        let variables = vec![("TMPDIR", PRIVATE_TMP.to_owned())];
        let arguments = self.arguments.clone();
        let mut launch = Launch {
            program,
            kit,
            home,
            workspace,
            folders: &self.folders,
            arguments,
            variables,
            grafts: Vec::new(),
            bundled: None,
        };
        self.adapter.equip(&mut launch)?;
        let (version, tested) = (probe::version(home, program), self.adapter.tested_version());
        if version != tested {
            note!(
                "skillrein: {} is version {version}, and only {tested} was tested",
                self.name.display()
            );
        }
        server::serve(kit, Arc::clone(&self.adapter), handle, workspace, self.folders.clone())?;

        let Launch { arguments, variables, grafts, bundled, .. } = launch;
        let environment =
            env::vars_os().chain(variables.into_iter().map(|(k, v)| (k.into(), v.into())));
        let here = env::current_dir().ok().filter(|here| here.starts_with(workspace));
        let command = [program.into()].into_iter().chain(arguments.0);
        let cwd = here.as_deref().unwrap_or(workspace);
        let environment = environment.chain([("PWD".into(), cwd.into())]);
        Ok(Some(LaunchSpec { job: Job::new(command, environment, cwd), grafts, bundled }))
    }

    fn streams(&mut self) -> Result<Option<[OwnedFd; 3]>> {
        self.overlay
            .as_ref()
            .map(Overlay::start)
            .transpose()
            .doing("open a terminal for the harness")
    }

    fn suspend(&self) {
        self.overlay.as_ref().map_or_else(skillrein_runtime::suspend, Overlay::suspend);
    }

    fn close(&mut self) {
        self.overlay.iter().for_each(Overlay::close);
    }
}

/// A harness's own folder, wherever this variable has moved it.
fn moved(variable: &str, default: PathBuf) -> PathBuf {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute()).unwrap_or(default)
}

/// A command line that hands `script` to the supervisor.
fn wrapped(script: &str) -> String {
    format!("{SHELL} -c '{}'", script.replace('\'', r"'\''"))
}

/// Lists are joined, and otherwise ours win.
fn merge(theirs: &mut Value, ours: Value) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => {
            ours.into_iter()
                .for_each(|(key, value)| merge(theirs.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(theirs), Value::Array(ours)) => theirs.extend(ours),
        (theirs, ours) => *theirs = ours,
    }
}
