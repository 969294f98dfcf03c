//! A bash script in a harness's place. It calls the wrapper and the hook as OpenCode does.

use std::process::{Child, Command, Stdio};

use crate::support::{Run, World};

const PRELUDE: &str = r#"#!/bin/bash
[ "$1" = --version ] && exec echo 1.19.5
set -e
run() { /tmp/.skillrein/shell -c "$1" </dev/null; }
hook() { /tmp/.skillrein/hook; }
tool() { echo "{\"hook_event_name\": \"PreToolUse\", \"cwd\": \"$PWD\", \"tool_use_id\": \"$1\", \"tool_name\": \"$1\", \"tool_input\": $2}" | hook 2>&1 | tr -d '\n'; echo; }
done_with() { echo "{\"hook_event_name\": \"PostToolUse\", \"tool_use_id\": \"$1\"}" | hook; }
# Waits for the test to make a file beside the workspace.
await() { touch "../$1.wanted"; until [ -e "../$1" ]; do sleep 0.02; done; }
"#;

impl World {
    pub fn script_command(&self, options: &[&str], script: &str) -> Command {
        let program = self.executable("bin/opencode", &format!("{PRELUDE}{script}\n"));
        self.command(&[&["run"], options, &["--", program.to_str().unwrap()]].concat())
    }

    pub fn script(&self, options: &[&str], script: &str) -> Run {
        Run::of(&mut self.script_command(options, script))
    }

    pub fn start(&self, options: &[&str], script: &str) -> Started<'_> {
        let mut command = self.script_command(options, script);
        Started(self, command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }
}

pub struct Started<'a>(&'a World, pub Child);

impl Started<'_> {
    /// Does something while the script is at `await NAME`.
    #[track_caller]
    pub fn at<T>(&mut self, name: &str, action: impl FnOnce() -> T) -> T {
        let wanted = format!("../{name}.wanted");
        crate::eventually(name, || {
            (self.0.exists(&wanted) || self.1.try_wait().unwrap().is_some()).then_some(())
        });
        if !self.0.exists(&wanted) {
            panic!(
                "it ended before {name}: {}",
                std::io::read_to_string(self.1.stderr.take().unwrap()).unwrap()
            );
        }
        let outcome = action();
        self.0.write(format!("../{name}"), "");
        outcome
    }

    pub fn finish(self) -> Run {
        self.1.wait_with_output().unwrap().into()
    }
}
