//! Whole sessions: the four real harnesses against a scripted model, and a shell script in a
//! harness's place for what no real one does on request.

#![cfg(test)]

mod any_program;
mod attribution;
mod clients;
mod closed;
mod commands;
mod created;
mod credentials;
mod days;
mod docker;
mod drafts;
mod ending;
mod guardian;
mod harness;
mod home;
mod hosts;
mod internet;
mod loading;
mod model;
mod places;
mod programs;
mod promises;
mod questions;
mod remotes;
mod requests;
mod restrictions;
mod script;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod view;
mod worktrees;

use std::{env, fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command, thread};

use support::{Run, World, eventually};

/// Runs the calling test again in a network of its own, as a user who is not root.
#[track_caller]
fn isolated(test: impl FnOnce(&World)) {
    isolated_after(":", test);
}

/// The same, once a script has `set_up` that network and its mounts.
#[track_caller]
fn isolated_after(set_up: &str, test: impl FnOnce(&World)) {
    const INSIDE: &str = "TEST_IS_ISOLATED";
    if env::var_os(INSIDE).is_some() {
        let world = World::new();
        world.sh("git init -q -b main; git config user.name Tester; git config user.email tester@example.test");
        return test(&world);
    }
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--map-user=1000",
        "--map-group=1000",
        "--keep-caps",
        "--net",
        "--mount",
        "sh",
        "-ec",
    ]);
    unshare.arg(format!("(PATH=$PATH:/usr/sbin; ip link set lo up; {set_up}); exec setpriv --ambient-caps -all --inh-caps -all \"$@\""));
    // A shell's background job ignores these, and so would all that it starts.
    unshare.args(["-", "env", "--default-signal=INT,QUIT", "timeout", "300"]);
    unshare.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    print!("{}", Run::of(unshare.arg("--nocapture").env(INSIDE, "1")).ok().says("1 passed").stdout);
}

/// One test for each real harness.
macro_rules! for_each_harness {
    ($name:ident) => {
        mod $name {
            $crate::for_each_harness!($name: claude Claude, codex Codex, gemini Gemini, opencode OpenCode);
        }
    };
    ($name:ident: $($test:ident $harness:ident),*) => {
        $(#[test]
        fn $test() {
            $crate::isolated(|world| super::$name(world, $crate::harness::Harness::$harness));
        })*
    };
}
use for_each_harness;

impl World {
    /// A skill in a harness's folder, whose text is marked with `mark`.
    fn install(&self, folder: &str, name: &str, mark: &str) -> String {
        let text = format!("---\nname: {name}\ndescription: About {mark}.\n---\nFollow {mark}.\n");
        self.write(format!("{folder}/{name}/SKILL.md"), text)
            .parent()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned()
    }

    fn executable(&self, path: &str, text: &str) -> PathBuf {
        // A shell may still be reading the last one.
        let _ = fs::remove_file(self.root.join(path));
        let path = self.write(self.root.join(path), text);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Makes these the whole policy.
    fn allow(&self, capabilities: &[&str]) {
        let rule = |it: &&str| format!("[[rule]]\neffect = 'allow'\ncapability = '{it}'\n");
        self.policy(&String::from_iter(capabilities.iter().map(rule)));
    }

    fn policy(&self, text: &str) {
        self.write(self.config().join("policy.toml"), text);
    }
}
