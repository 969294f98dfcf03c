//! The front end for an agent with no adapter, which runs in the sandbox like any command.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use skillrein_core::base::{
    Error, Result,
    text::{note, shell_quote},
};
use skillrein_runtime::{
    Bootstrap, Command, ConfinedAgent, Discovery, FrontEnd, Handle, HarnessLayout, LaunchSpec,
    Terms,
    broker::{Screen, Terminal},
};
use skillrein_sandbox::agent_folders;

use super::{AgentProgram, probe};
use crate::discovery::{self, SkillSearch};

pub struct AnyProgram {
    agent: ConfinedAgent,
    /// As the person gave them, the program first.
    words: Vec<OsString>,
    cwd: PathBuf,
    hosts: Vec<String>,
}

impl AnyProgram {
    pub fn new(name: &OsString, arguments: &[OsString]) -> Result<Self> {
        let program = probe::find(name)?;
        let stem = program.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // Its name would leave the agent's own skill folders unvetted.
        if stem == "env" {
            return Err(Error::input("`env` is not an agent")
                .help("set the variables first, as in `NAME=VALUE skillrein run -- aider`"));
        }
        Ok(Self {
            agent: ConfinedAgent { program, name: stem },
            words: [name].into_iter().chain(arguments).cloned().collect(),
            cwd: PathBuf::new(),
            hosts: Vec::new(),
        })
    }
}

impl AgentProgram for AnyProgram {
    fn prepare(&mut self, terms: &mut Terms) -> Result<()> {
        terms.confined_agent = Some(self.agent.clone());
        Ok(())
    }

    fn discover(&mut self, boot: &Bootstrap) -> Result<Discovery> {
        self.cwd.clone_from(&boot.cwd);
        self.hosts = boot.model_access.hosts.iter().cloned().collect();
        let shown = vec![self.agent.program.clone(), probe::installation(&self.agent.program)];
        let layout = HarnessLayout { shown, ..HarnessLayout::default() };
        let folders = discovery::folders_of(boot);
        let mut own = agent_folders(&self.agent.name, &boot.home.user, &boot.environment);
        // Copilot reads a project's skills from `.github`.
        for name in [&self.agent.name, "github"] {
            own.extend(folders.upwards().map(|project| project.join(format!(".{name}"))));
        }
        let own_roots = own.iter().map(|folder| folder.join("skills")).collect();
        let search = SkillSearch { own_roots, ..SkillSearch::default() };
        let mut discovery = search.discover(boot, folders, layout)?;
        // Its sandbox is built once. A folder that appeared later, as by a pull, would not be covered.
        for (root, is_made) in &mut discovery.roots {
            *is_made = root.starts_with(&boot.workspace.root);
        }
        Ok(discovery)
    }

    fn screen(&self) -> Box<dyn Screen> {
        Box::new(Terminal)
    }
}

impl FrontEnd for AnyProgram {
    fn open(&mut self, _: &Path, _: &Path, _: Handle) -> Result<Option<LaunchSpec>> {
        note!(
            "skillrein: {} runs in the sandbox. No skill's grants apply to it, and it is not told \
             when you refuse a change",
            self.agent.name
        );
        if !self.hosts.is_empty() {
            note!("  for its model it may reach {}", self.hosts.join(", "));
        }
        Ok(None)
    }

    fn confined_agent(&self) -> Option<Command> {
        let quoted = Vec::from_iter(self.words.iter().map(|word| shell_quote(word.display())));
        let arguments = self.words.iter().skip(1).cloned();
        Some(Command {
            words: [self.agent.program.clone().into()].into_iter().chain(arguments).collect(),
            script: quoted.join(" "),
            programs: self.words.iter().take(1).cloned().collect(),
            cwd: self.cwd.clone(),
            ..Command::default()
        })
    }
}
