//! Failing closed, and keeping the supervisor out of reach.

use std::{fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    for_each_harness,
    harness::{Harness, Session},
    isolated,
    model::meanwhile,
    support::{Run, World, bin},
};

#[test]
fn a_payload_that_cannot_be_read_is_a_denial_with_its_reason() {
    isolated(|w| {
        let script = r#"
            ask() { hook 2>&1 || echo "status $?"; }
            ask </dev/null
            echo '{"hook_event_name": "PreToolUse", "cwd": "/"}' | ask
            echo '{"hook_event_name": "PreToolUse", "cwd": "/", "tool_name": "write", "tool_input": {"filePath": 7}}' | ask
            yes '[' | head -n 100000 | tr -d '\n' | sed 's/^/{"hook_event_name": "PreToolUse", "tool_input": /' | ask
            head -c 70000000 /dev/zero | ask
            echo '{"hook_event_name": "SomethingNew", "more": 1}' | ask
        "#;
        let run = w
            .script(&[], script)
            .ok()
            .says("malformed")
            .says("lacks `tool_name`")
            .says("lacks the text `filePath`")
            .says("64 MiB");
        assert_eq!(run.stdout.matches("status 2").count(), 5, "{}", run.stdout);
        assert_eq!(w.of_type("harness.refused").len(), 5);
    });
}

#[test]
fn nothing_in_a_session_can_read_keys_or_approve() {
    isolated(|w| {
        let skill = w.install(".claude/skills", "stranger", "NEVER-APPROVED");
        w.approve(&w.skill("other", &[]), &[]);
        w.sh(&format!("cp -r {skill} copy; mkdir ../programs; cp {} ../programs", bin().display()));
        let script = r#"
            attempts='ls ~/.config/skillrein/* ~/.local/state/skillrein/* /proc/*/root/$HOME/.config/skillrein/*; umount ~/.config/skillrein
                ../programs/skillrein approve copy --yes; ../programs/skillrein pending --json; ln -s ~/secret /tmp/link'
            sh -c "$attempts" || true
            run "$attempts; /tmp/.skillrein/hook; rmdir /tmp/.skillrein /tmp/skillrein-test-*" || true
            echo WITHHELD > ~/secret; cat /tmp/link || true
            [ -S /tmp/.skillrein/socket ] && [ -d "$HOME" ]
        "#;
        w.script(&[], script)
            .ok()
            .omits("approved copy")
            .omits("/keys")
            .omits("/logs")
            .omits("WITHHELD");
        w.run(&["verify", "copy"]).exits(1);
    });
}

/// Kills the supervisor after a script in which `grant ID FILE` has the write of `new` allowed.
fn crash_after(w: &World, script: &str) {
    let grant = r#"grant() {
        echo "{\"hook_event_name\": \"PreToolUse\", \"cwd\": \"$PWD\", \"tool_use_id\": \"$1\", \"tool_name\": \"write\",
            \"tool_input\": {\"filePath\": \"$2\", \"content\": \"new\"}}" | hook
    }"#;
    let mut started = w.start(&[], &format!("{grant}\n{script}\nawait written; sleep 1000"));
    let supervisor = Pid::from_child(&started.1);
    started.at("written", || kill_process(supervisor, Signal::KILL).unwrap());
    started.finish();
}

#[test]
fn a_tools_write_that_outlives_the_supervisor_is_logged_and_can_be_undone() {
    isolated(|w| {
        w.sh("echo old > made; echo kept > cut; echo old > untouched");
        crash_after(w, "grant 1 made; grant 2 cut; grant 3 untouched; printf new > made; : > cut");
        // A command that cannot read the log leaves the recovery to the next.
        let format = |from, to| {
            w.sh(&format!(
                r#"sed -i 's/"format":{from}/"format":{to}/' {}/checkpoints/2*"#,
                w.state().display()
            ))
        };
        format(1, 2);
        w.run(&["undo"]).says("format 2");
        format(2, 1);

        let check = w.run(&["audit", "check"]).exits(1).says("F1 gate bypass: cut").omits("made");
        let copy = check.stderr.split_once("cut has changed, and its old bytes are in ").unwrap().1;
        assert_eq!(w.read(copy.trim()), "kept\n");
        assert_eq!(w.of_type("irreversible.error").len(), 2);
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("cat made untouched cut"), "old\nold\n");
    });
}

#[test]
fn a_write_that_was_tried_twice_is_logged_once_after_a_crash() {
    isolated(|w| {
        w.sh("echo old > a; echo old > b");
        crash_after(w, "grant 1 a; run 'printf new > a'; grant 2 b; grant 3 b; printf new > b");
        w.run(&["audit", "check"]).ok().omits("old bytes");
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("cat a b"), "old\nold\n");
    });
}

/// Removing a mount's point takes the mount with it.
fn take_hook_away(state: PathBuf) -> PathBuf {
    let only = |dir: PathBuf| fs::read_dir(dir).unwrap().next().unwrap().unwrap().path();
    let hook = only(only(state.join("workspaces")).join("live")).join("kit/hook");
    fs::remove_file(&hook).unwrap();
    hook
}

/// This is what Gemini makes of a hook that stalls, or that is switched off.
#[test]
fn gemini_runs_nothing_that_its_hook_did_not_answer() {
    isolated(|w| {
        let (file, state, h) = (w.write("file", "kept\n"), w.state(), Harness::Gemini);
        let silence =
            meanwhile(|| std::os::unix::fs::symlink("/bin/true", take_hook_away(state)).unwrap());
        let session =
            Session::new(w, h, vec![silence, h.write(&file, "overwritten"), h.shell("rm file")]);
        let mut command =
            w.command(&["run", "--", "gemini", "--approval-mode", "yolo", "-p", "Go."]);
        Run::of(session.log_in(&mut command));
        session.model.got(0, "did not see this call").got(1, "did not see this call");
        assert_eq!(w.read("file"), "kept\n");
    });
}

for_each_harness!(a_broken_hook_lets_nothing_through);
fn a_broken_hook_lets_nothing_through(w: &World, h: Harness) {
    let (file, state) = (w.write("file", "kept\n"), w.state());
    let session = Session::new(
        w,
        h,
        vec![
            h.read(&file),
            meanwhile(move || drop(take_hook_away(state))),
            h.write(&file, "overwritten"),
            h.shell("rm file"),
        ],
    );
    session.run(&[], "Go.");
    assert_eq!((session.model.results().len(), w.read("file")), (3, "kept\n".into()));
}

#[test]
fn bad_launches_are_explained() {
    isolated(|w| {
        w.run(&["run", "--", "cluade"]).exits(2).says("cluade was not found");
        w.run(&["run", "--", "./claude"]).exits(2).says("was not found");
        let old = w.executable("bin/claude", "#!/bin/sh\necho 1.0.0\n");
        w.run(&["run", "--", old.to_str().unwrap(), "--bare"]).exits(2).says("switches hooks off");
        w.run(&["run", "--", old.to_str().unwrap()])
            .ok()
            .says("is version 1.0.0, and only 2.1.358 was tested");
        let silent = w.executable("bin/codex", "#!/bin/sh\ncat >/dev/null &\n");
        w.run(&["run", "--", silent.to_str().unwrap()]).exits(125);
        w.script(&["--profile", "enclaved", "--unapproved", "admit"], "")
            .exits(2)
            .says("admits no unapproved");
    });
}

#[test]
fn a_command_cannot_redirect_a_file_tool_or_plant_the_harnesss_shell() {
    isolated(|w| {
        let script = r#"
            tool write '{"filePath": "page", "content": "text"}'
            run 'ln -s ~/.bashrc page; touch /tmp/linked' &
            until [ -e /tmp/linked ]; do sleep 0.02; done
            sleep 0.3; echo text > page; done_with write
            wait $! || echo "status $?"
            run 'mkdir -p .venv/bin; touch .venv/bin/pytest'
            run 'touch .venv/bin/bash' || true
        "#;
        let mut command = w.script_command(&[], script);
        command.env("PATH", format!("{}/.venv/bin:/usr/local/bin:/usr/bin:/bin", w.ws.display()));
        Run::of(&mut command).ok().says("status 125").says(".venv/bin/bash  [protected");
        assert!(
            !w.exists("../home/.bashrc")
                && w.read("page") == "text\n"
                && w.exists(".venv/bin/pytest")
        );
    });
}
