//! Commands that would use up the machine, and a machine that is in a bad way.

use std::fs;

use crate::{
    machine::spoiled,
    support::{Run, World, bin, kernel::tmpfs_holds_state, tree},
};

#[test]
fn a_command_that_fills_its_layer_is_ended_and_leaves_nothing() {
    let w = World::new();
    w.sh("mkdir ../state; echo kept > file");
    let before = tree(&w.ws);
    let script = format!(
        "mount -t tmpfs -o size=32m none ../state; export SKILLREIN_HOME=$PWD/../state; s={}
        for target in big /tmp/big; do
            $s exec -- sh -c \"rm file; cat /dev/zero > $target; sleep 1000\" || echo status=$?
            $s audit verify; $s audit check
        done
        echo used=$(du -sm ../state | cut -f1)",
        bin().display()
    );
    let run = spoiled(&w, &script, &["exec", "--", "true"]);
    if !tmpfs_holds_state() {
        run.exits(77).says("cannot keep an overlay's attributes");
        return assert_eq!(tree(&w.ws), before);
    }
    let run = run.ok().says("is almost full").says("used=1\n");
    assert_eq!((run.stdout.matches("status=125").count(), tree(&w.ws)), (2, before));
}

#[test]
fn a_read_only_state_folder_runs_nothing() {
    let w = World::new();
    w.exec(&[], "true").ok();
    let seal =
        "mount --bind ~/.local/state ~/.local/state; mount -o remount,bind,ro ~/.local/state";
    spoiled(&w, seal, &["exec", "--", "touch", "made"]).exits(125).says("Read-only file system");
    assert!(!w.exists("made"));
    w.audit_passes();
}

#[test]
fn a_command_cannot_start_processes_without_end() {
    let w = World::new();
    // Bounded, so that a missing limit fails the test and not the machine.
    let code = "import resource, threading, time
threading.stack_size(1 << 16)
print('limit', resource.getrlimit(resource.RLIMIT_NPROC)[1], flush=True)
for _ in range(4200): threading.Thread(target=time.sleep, args=(100,), daemon=True).start()";
    let run = w.run(&["exec", "--", "python3", "-c", code]).says("limit 4096");
    if !rustix::process::getuid().is_root() {
        run.exits(1).says("at most 4,096 processes");
    }
}

#[test]
fn endless_output_ends_with_its_reader() {
    let w = World::new();
    let script = format!(
        "{} exec -- sh -c 'echo x > made; yes >&2' 2>&1 | head -c 20000000 | wc -c",
        bin().display()
    );
    assert_eq!(w.sh(&script), "20000000\n");
    assert_eq!(w.read("made"), "x\n");
    w.audit_passes();
}

#[test]
fn eight_sessions_lose_no_edit_and_no_record() {
    let w = World::new();
    w.write("shared", "");
    std::thread::scope(|scope| {
        for session in 0..8 {
            let w = &w;
            scope.spawn(move || {
                for step in 0..3 {
                    let script = format!("echo {session}-{step} | tee -a shared >> own-{session}");
                    // A conflict writes nothing, so trying again adds the line once.
                    while Some(w.exec(&[], &script))
                        .filter(|run| run.status != 0)
                        .map(|run: Run| run.says("conflict"))
                        .is_some()
                    {}
                }
            });
        }
    });
    assert_eq!(w.sh("sort shared"), w.sh("cat own-*"));
    assert_eq!(w.read("shared").lines().count(), 24);
    for log in fs::read_dir(w.state().join("logs")).unwrap() {
        w.run(&["audit", "check", log.unwrap().path().file_stem().unwrap().to_str().unwrap()]).ok();
    }
}

/// Variables under which skillrein's clock is off by what the file `../clock` says at the moment.
/// Files are still stamped with the true time.
fn with_clock(w: &World, offset: &str) -> Vec<(&'static str, String)> {
    vec![
        ("LD_PRELOAD", w.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim().to_owned()),
        ("FAKETIME_TIMESTAMP_FILE", w.write("../clock", offset).display().to_string()),
        ("FAKETIME_NO_CACHE", "1".to_owned()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
        ("NO_FAKE_STAT", "1".to_owned()),
    ]
}

#[test]
fn an_edit_on_either_side_of_a_jump_of_the_clock_is_a_conflict() {
    for (before, after) in [("+2h", "+0"), ("+0", "-2h"), ("+0", "+400d")] {
        let w = World::new();
        // Only its times tell that a file of this size has changed.
        w.sh("truncate -s 33M huge");
        let held = w.hold_with(&with_clock(&w, before), &[], "echo theirs >> huge");
        w.sh("echo mine | dd of=huge conv=notrunc status=none");
        w.write("../clock", after);
        held.release().exits(125).says("huge was changed by something else");
        assert_eq!(w.sh("head -c 5 huge; wc -c < huge"), "mine\n34603008\n");
        w.run(&["audit", "verify"]).ok();
    }
}

#[test]
fn a_clock_that_jumps_ahead_expires_nothing() {
    let w = World::new();
    w.write("file", "first\n");
    w.exec(&[], "echo second > file").ok();
    let first = w.run(&["audit", "list"]).stdout;
    for offset in ["+400d", "+401d", "-400d"] {
        Run::of(w.exec_command(&[], "date >> other").envs(with_clock(&w, offset))).ok();
        w.audit_passes();
    }
    let times = Vec::from_iter(w.of_type("session.end").iter().map(|it| it["time"].to_string()));
    assert!(times[0][1..5] < first[..4], "the clock was not off: {times:?}");
    w.run(&["undo", &first[..24]]).ok();
    assert_eq!(w.read("file"), "first\n");
}
