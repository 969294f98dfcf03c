//! The worktrees that a harness would make by itself. One for a whole session is made before that
//! starts, and is its workspace. One that is wanted later is made by a command, under the gate.
//!
//! As in Claude Code itself, a worktree starts from `origin/HEAD` unless `worktree.baseRef` is
//! `head`. The other harnesses' start from `HEAD`. A subagent's stays afterwards.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    process::{self, Stdio},
    sync::mpsc,
};

use skillrein_agents::{Agent, Folders, claude::ClaudeSetup};
use skillrein_core::base::{Context, Error, Result, text::shell_quote};
use skillrein_runtime::{Command, Finished, Handle, HookEvent};

use super::Arguments;
use crate::shell;

/// Prints the folder. One that is there already is used again.
const CREATE: &str = r#"top=$(git rev-parse --show-toplevel); cd "$top"
if [ ! -e "$tree/.git" ]; then
  if git show-ref -q --verify "refs/heads/$branch"; then git worktree add -q "$tree" "$branch"
  else git worktree add -q --no-track -b "$branch" "$tree" "$(git rev-parse -q --verify "$base" || echo HEAD)"; fi
  [ ! -f .worktreeinclude ] || git ls-files -zoi -X .worktreeinclude | git check-ignore -z --stdin |
    xargs -0r cp -a --parents -t "$tree"
fi
printf %s "$PWD/$tree""#;

/// Its branch stays if that has commits of its own.
const REMOVE: &str = r#"branch=$(git -C "$tree" branch --show-current)
git worktree remove --force "$tree"
case $branch in worktree-*) git branch -qd "$branch" || true; esac"#;

/// Takes the option off the command line. The name is empty if none was given.
pub fn take_option(agent: Agent, arguments: &mut Arguments) -> Option<String> {
    let is_option = |word: &_| word == "-w" || word == "--worktree";
    let words = &mut arguments.0;
    let Some(at) = words.iter().take_while(|word| *word != "--").position(is_option) else {
        return arguments.take(&["--worktree"]).pop();
    };
    words.remove(at);
    let is_named = agent != Agent::Codex
        && words.get(at).is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-"));
    Some(if is_named { words.remove(at).to_string_lossy().into_owned() } else { String::new() })
}

/// The script that makes one where this agent keeps them.
pub fn creation(agent: Agent, name: &str, folders: &Folders) -> Result<String> {
    let name = match name.replace('/', "+") {
        name if name.is_empty() => jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f").to_string(),
        name => name,
    };
    if name.starts_with('.') || !name.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c)) {
        return Err(Error::input(format!("`{name}` cannot name a worktree")).help(
            "use letters, digits, dots and dashes; for a pull request, make the worktree with git and start there",
        ));
    }
    let is_fresh = agent == Agent::Claude && !ClaudeSetup::read(folders).branches_from_head();
    let (program, base) = (agent.spec().program, if is_fresh { "origin/HEAD" } else { "HEAD" });
    Ok(format!(
        "set -e; tree=.{program}/worktrees/{name} branch=worktree-{name} base={base}\n{CREATE}"
    ))
}

pub fn removal(tree: &Path) -> String {
    format!("set -e; tree={}\n{REMOVE}", shell_quote(tree.display()))
}

/// For the person, who asked for it on the command line. Returns its folder.
pub fn make(script: &str) -> Result<PathBuf> {
    let mut shell = process::Command::new("sh");
    shell.args(["-c", script]).stdin(Stdio::null()).stderr(Stdio::inherit());
    let made = shell.output().doing("make the worktree")?;
    let folder = String::from_utf8(made.stdout).ok().filter(|_| made.status.success());
    folder.map(PathBuf::from).ok_or_else(|| {
        Error::input("git could not make the worktree")
            .help("start in a repository that has a commit")
    })
}

/// Runs a script as the agent's command. Gives what it printed, or why it failed.
pub fn run_gated(script: String, workspace: &Path, handle: &Handle) -> Result<String, String> {
    let pipes =
        io::pipe().and_then(|output| Ok((output, io::pipe()?, std::fs::File::open("/dev/null")?)));
    let ((output, to_output), (errors, to_errors), input) = pipes.map_err(|e| e.to_string())?;
    let streams = Some([input.into(), to_output.into(), to_errors.into()]);
    let (done, finished) = mpsc::channel();
    let _started = handle.command(
        Command { streams, ..shell::confined(script, workspace) },
        None,
        move |finished: Finished| drop(done.send(finished.for_shell())),
    );
    // The folder's name fits in its pipe meanwhile.
    let [complaints, printed] = [errors, output].map(|mut pipe| {
        let mut bytes = Vec::new();
        let _ = pipe.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    });
    match finished.recv().map_err(|_| "skillrein: the session has ended")? {
        (0, _) if printed.is_empty() => Ok(printed),
        (0, _) => handle.hook(HookEvent::Entering(printed.clone().into()), None).map(|()| printed),
        (_, lines) => Err(complaints + &lines.join("\n")),
    }
}
