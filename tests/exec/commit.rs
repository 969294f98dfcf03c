//! Commits among other writers, other file systems, and crashes.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::{Child, Stdio},
    time::Duration,
};

use rustix::process::Signal;

use crate::{
    eventually, signal,
    support::{Run, World, tree},
};

#[test]
fn many_commands_at_once_lose_nothing() {
    let w = World::new();
    let held = Vec::from_iter(
        (0..8).map(|n| w.hold(&[], &format!("mkdir -p out/deep; echo {n} > out/deep/{n}"))),
    );
    std::thread::scope(|scope| {
        held.into_iter().for_each(|held| drop(scope.spawn(|| held.release().ok())));
    });
    assert_eq!(w.sh("cat out/deep/*"), "0\n1\n2\n3\n4\n5\n6\n7\n");
    let sessions = w.run(&["audit", "list"]).stdout;
    assert_eq!(sessions.lines().count(), 8);
    for line in sessions.lines() {
        w.run(&["audit", "check", &line[..24]]).ok();
    }
}

#[test]
fn of_two_commands_that_change_one_file_the_second_conflicts_and_its_work_is_kept() {
    let w = World::new();
    w.write("log", "start\n");
    let (first, second) =
        (w.hold(&[], "echo same >> log"), w.hold(&[], "echo same >> log; echo work > more"));
    first.release().ok();
    second.release().exits(125).says("log was changed by something else");
    assert_eq!(w.read("log"), "start\nsame\n");
    assert!(!w.exists("more"));
    assert_eq!(w.sh(&format!("cat {}/undo/*/uncommitted/*/more", w.state().display())), "work\n");
    w.audit_passes();
}

#[test]
fn what_someone_else_changed_meanwhile_is_never_overwritten() {
    for (command, other, status) in [
        ("echo x > d/f", "echo mine > d/f", 125),
        ("echo x >> d/f", "rm d/f", 125),
        ("echo x > new", "echo mine > new", 125),
        ("rm d/f", "echo mine > t; mv t d/f", 125),
        ("rm -r d", "echo mine > d/new", 125),
        ("echo x > d/new", "rm -r d", 125),
        ("echo x > d/f", "mv d ../moved; ln -s ../moved d", 125),
        ("echo x >> huge", "echo mine | dd of=huge conv=notrunc status=none", 125),
        (": >> d/f", "echo mine > d/f", 0),
        ("trap ': >> d/f' EXIT", "echo mine > d/f", 0),
    ] {
        let w = World::new();
        w.sh("mkdir d; echo old > d/f; truncate -s 33M huge");
        let held = w.hold(&[], command);
        w.sh(other);
        let state = || w.sh("find -L . -type f -printf '%p %s %T@\n' | sort");
        let theirs = state();
        held.release().exits(status);
        assert_eq!(state(), theirs, "{command} against {other}");
    }
}

#[test]
fn a_database_that_is_open_outside_is_not_replaced() {
    let w = World::new();
    let sql = |statement: &str| {
        format!(
            "import sqlite3; c = sqlite3.connect('db', isolation_level=None); c.executescript('{statement}')"
        )
    };
    let open =
        sql("pragma journal_mode=wal; create table t(x)") + "; open('../open', 'w'); input()";
    let mut user = w
        .program("python3")
        .args(["-c", &open])
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the open database", || w.exists("../open").then_some(()));
    let insert = format!("python3 -c \"{}\"", sql("insert into t values (1)"));
    w.exec(&[], &insert).exits(125).says("locked by another program");
    user.wait().unwrap();
    w.exec(&[], &insert).ok();
}

const REWRITE: &str = "cd d; rm -r gone; mv moved there; mkdir ro; : > ro/f; chmod 555 ro; for f in f*; do echo new > $f; done";

fn populate(w: &World) {
    w.sh("mkdir -p d/gone d/moved; cd d; for n in $(seq 60); do echo $n > f$n; echo g$n > gone/$n; echo m$n > moved/$n; done");
}

/// A world whose workspace is on another file system than skillrein's state.
fn on_tmpfs() -> (World, tempfile::TempDir) {
    let (mut w, dir) = (World::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    w.ws = dir.path().to_owned();
    (w, dir)
}

#[test]
fn a_workspace_on_another_file_system_commits_and_undoes() {
    let (w, _dir) = on_tmpfs();
    populate(&w);
    let before = tree(&w.ws);
    w.exec(&[], REWRITE).ok();
    assert_eq!(w.sh("cat d/f7 d/there/7; find . -name '.*' ! -name ."), "new\nm7\n");
    w.audit_passes();
    w.run(&["undo"]).ok();
    assert_eq!(tree(&w.ws), before);
}

/// Starts the rewrite, or its undo, and returns once it has written its journal or has ended.
fn start_committing(w: &World, undoes: bool) -> (Child, PathBuf) {
    populate(w);
    w.exec(&[], if undoes { REWRITE } else { ":" }).ok();
    let state = std::fs::read_dir(w.state().join("workspaces")).unwrap().next().unwrap().unwrap();
    let journal = state.path().join("journal.json");
    let mut command = if undoes { w.command(&["undo"]) } else { w.exec_command(&[], REWRITE) };
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    eventually("the journal", || {
        (journal.exists() || child.try_wait().unwrap().is_some()).then_some(())
    });
    (child, journal)
}

fn kill_after(mut child: Child, delay: Duration) {
    std::thread::sleep(delay);
    if child.try_wait().unwrap().is_none() {
        signal(&child, Signal::KILL);
    }
    child.wait().unwrap();
}

/// `TEST_KILLS=1000` makes it the whole endurance run.
#[test]
fn a_crash_during_a_commit_or_an_undo_leaves_all_or_nothing() {
    let reference = World::new();
    populate(&reference);
    let old = tree(&reference.ws);
    reference.sh(REWRITE);
    let new = tree(&reference.ws);

    let rounds = std::env::var("TEST_KILLS").map_or(24, |it| it.parse().unwrap());
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    // For each kind of round, a span that grows while kills fall inside the commit and else shrinks.
    let mut spans = [Duration::from_millis(20); 6];
    for round in 0..rounds {
        let (w, _dir) =
            if round % 3 == 0 { on_tmpfs() } else { (World::new(), tempfile::tempdir().unwrap()) };
        let (child, journal) = start_committing(&w, round % 2 == 1);
        let span = &mut spans[round % 6];
        kill_after(child, span.mul_f64(random.f64()));
        let was_inside = journal.exists();
        *span = span.mul_f64(if was_inside { 1.05 } else { 0.7 });
        if was_inside && random.usize(..4) == 0 {
            let recovery = w.exec_command(&[], ":").stderr(Stdio::null()).spawn().unwrap();
            kill_after(recovery, span.mul_f64(random.f64()));
            *outcomes.entry("killed again while recovering").or_insert(0) += 1;
        }

        let next: Run = w.exec(&[], ":").ok();
        let now = tree(&w.ws);
        assert!(now == old || now == new, "round {round}: {now:#?}\n{}", next.stderr);
        let outcome = match (was_inside, (now == old) == (round % 2 == 0)) {
            (false, _) => "after the commit",
            (true, true) => "taken back",
            (true, false) => "finished",
        };
        *outcomes.entry(outcome).or_insert(0) += 1;
        for line in w.run(&["audit", "list"]).stdout.lines() {
            w.run(&["audit", "verify", &line[..24]]).ok().omits("still open");
            w.run(&["audit", "check", &line[..24]]).ok();
        }
        w.run(&["undo"]).ok();
        assert_eq!(tree(&w.ws), old, "round {round}");
    }
    println!("{rounds} kills: {outcomes:?}");
    assert!(outcomes.contains_key("taken back"), "no kill fell inside a commit");
}

#[test]
fn killing_the_supervisor_ends_the_command_and_writes_nothing() {
    let w = World::new();
    let held = w.hold(&[], "echo x > made; trap '' TERM HUP; sleep 1000 &");
    signal(&held.0, Signal::KILL);
    // This returns only when everything that holds the output has gone.
    held.0.wait_with_output().unwrap();
    w.audit_passes();
    assert!(!w.exists("made"));
    assert_eq!(w.of_type("session.recovered").len(), 1);
    assert_eq!(w.sh(&format!("find {}/workspaces/*/live -mindepth 1", w.state().display())), "");
}
