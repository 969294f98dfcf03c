//! `exec`, `audit` and `undo` on real namespaces and mounts. `scripts/test` also runs these as
//! an ordinary user.

#![cfg(test)]

mod audit;
mod commit;
mod confinement;
mod endurance;
mod everyday;
mod gate;
mod git;
mod git_matrix;
mod late_secrets;
mod machine;
mod model;
mod mounts;
mod network;
mod owners;
mod questions;
mod runs_later;
mod secret_files;
mod shown;
mod skills;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod undo;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
};

use support::{Run, World, eventually};

impl World {
    fn exec_command(&self, options: &[&str], script: &str) -> Command {
        self.command(&[&["exec"], options, &["--", "sh", "-ec", script]].concat())
    }

    fn exec(&self, options: &[&str], script: &str) -> Run {
        Run::of(&mut self.exec_command(options, script))
    }

    /// Runs under `deny-all` and a skill that was approved with these capabilities.
    fn granted(&self, caps: &[&str], script: &str) -> Run {
        let skill = self.skill("granted", &[]);
        self.approve(&skill, caps);
        self.exec(&["--skill", &skill, "--broker", "deny-all"], script)
    }

    /// Runs under `deny-all` and a skill that was never approved.
    fn unverified(&self, script: &str) -> Run {
        self.exec(&["--skill", &self.skill("stranger", &[]), "--broker", "deny-all"], script)
    }

    /// Sets the operator's policy.
    fn policy(&self, rules: &[(&str, &str)]) {
        let rule = |(effect, cap): &(&str, &str)| {
            format!("[[rule]]\neffect = '{effect}'\ncapability = '{cap}'\n")
        };
        self.write(self.config().join("policy.toml"), rules.iter().map(rule).collect::<String>());
    }

    /// Runs a script to its end, but holds the command there until `Held::release`.
    fn hold(&self, options: &[&str], script: &str) -> Held {
        self.hold_with(&[], options, script)
    }

    fn hold_with(&self, variables: &[(&str, String)], options: &[&str], script: &str) -> Held {
        let mut command = self.exec_command(options, &format!("{script}\necho held; read _"));
        command.envs(variables.iter().cloned());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "held"), "{:?}", child.wait_with_output());
        Held(child)
    }
}

struct Held(Child);

impl Held {
    fn release(mut self) -> Run {
        self.0.stdin.take().unwrap().write_all(b"\n").unwrap();
        self.0.wait_with_output().unwrap().into()
    }
}

fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
