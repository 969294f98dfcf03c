//! The closing check: whose doing a change outside the gate was.

use std::{thread, time::Duration};

use crate::{
    for_each_harness,
    harness::{Harness, Session},
    isolated,
    model::meanwhile,
    support::{Run, World, eventually},
};

/// Longer than a change is put down to whoever has just opened the file.
const A_WHILE: Duration = Duration::from_millis(2100);

fn the_persons_own_work_passes(w: &World, h: Harness) {
    w.sh("echo 1 > a; echo 1 > gone; git add -A; git commit -qm first");
    let mut person = w.program("sh");
    person.args(["-ec", "echo mine >> new; echo 3 > a; rm gone; mkdir d; git commit -qam mine"]);
    let script = vec![
        h.write(&w.ws.join("new"), "written"),
        h.shell("echo 2 > a"),
        meanwhile(move || {
            thread::sleep(A_WHILE);
            Run::of(&mut person).ok();
        }),
        h.shell("echo 4 >> a"),
    ];
    let run = Session::new(w, h, script).run(&[], "Go.").ok();
    run.says("pass: the agent did only what was logged").omits("F1");
    w.run(&["audit", "check"]).exits(1).says("F1 gate bypass: gone");
}
for_each_harness!(the_persons_own_work_passes);

#[test]
fn what_the_harnesss_side_changes_outside_the_gate_is_f1() {
    isolated(|w| {
        w.sh("mkdir d; touch a d/b gone mode; ln -s \"$PWD/a\" ../link; git add a");
        let script = r#"
            tool write '{"filePath": "c", "content": "1"}'; printf 1 > c; done_with write; echo formatted > c
            echo x > ../link; mv d e; (cd e; rm ../gone); chmod +x mode; git update-index --force-remove a
            await edit"#;
        let mut session = w.start(&[], script);
        session.at("edit", || w.write("mine", ""));
        let mut run = session.finish().ok().says("FAIL").says("not the agent's: mine");
        for path in ["a", "c", "d/b", "e/b", "gone", "mode", ".git/index"] {
            run = run.says(&format!("F1 gate bypass: {path}:"));
        }
    });
}

#[test]
fn a_change_is_f1_under_whatever_name_it_was_made() {
    isolated(|w| {
        w.sh("mkdir d; touch linked stored reopened acl diff; git hash-object -w diff; ln stored ../store");
        let script = r#"
            ln linked ../other; echo x > ../other; rm ../other; echo x > ../store
            (cd d; chmod 700 .); exec 7<reopened; echo x > /dev/fd/7; git add diff
            python3 -c "import os, struct; os.setxattr('acl', 'system.posix_acl_access', struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 7, -1, 32, 7, -1))"
        "#;
        let mut run = w.script(&[], script).ok().omits("not the agent's");
        for path in ["linked", "stored", "d", "reopened", "acl", ".git/index"] {
            run = run.says(&format!("F1 gate bypass: {path}:"));
        }
    });
}

#[test]
fn a_file_that_a_server_holds_open_is_put_down_to_nobody() {
    isolated(|w| {
        w.write("held", "");
        let mut session = w.start(&[], "exec 5>>held; await edit; git status >/dev/null");
        session.at("edit", || {
            thread::sleep(A_WHILE);
            w.sh("echo mine > held; touch staged; git add staged; touch staged")
        });
        let run = session.finish().ok().says("1 change made outside the gate").says("cannot tell");
        run.says("yours or the agent's: held").says("not the agent's: .git/index");
    });
}

#[test]
fn a_client_whose_own_tools_are_not_seen_gets_no_pass() {
    let w = World::new();
    let mut agent = w.agent();
    agent.exec("true").ok();
    w.write("a", "");
    agent.close().says("cannot tell which");
}

#[test]
fn what_a_harness_leaves_running_can_still_write() {
    isolated(|w| {
        w.script(&[], "(await later; echo written > ../late) >/dev/null 2>&1 &").ok();
        w.write("../later", "");
        eventually("the write", || {
            (w.exists("../late") && w.read("../late") == "written\n").then_some(())
        });
    });
}
