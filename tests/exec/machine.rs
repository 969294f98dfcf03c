//! `demo` and `doctor`, and machines on which the sandbox cannot be built.

use crate::support::{Run, World, bin, tree};

/// Runs skillrein in namespaces of the test's own, after `setup` has spoiled them.
fn spoiled(w: &World, setup: &str, args: &[&str]) -> Run {
    let script = format!("{setup}; exec \"$@\"");
    Run::of(w.program("unshare").args(["-Urm", "sh", "-ec", &script, "sh"]).arg(bin()).args(args))
}

const NO_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";

#[test]
fn the_demo_runs_and_leaves_nothing_behind() {
    let w = World::new();
    w.sh("mkdir ../tmp");
    let before = tree(&w.root);
    let run = Run::of(w.command(&["demo"]).env("TMPDIR", w.root.join("tmp"))).ok();
    run.says("exit status 77").says("drifted").says("undid session").says("F1 gate bypass");
    assert_eq!(tree(&w.root), before);
}

#[test]
fn the_doctor_tries_the_sandbox_and_reads_the_configuration() {
    let w = World::new();
    w.run(&["doctor"]).ok().says("ok    a refused deletion changes nothing").omits("FAIL");
    w.policy(&[("allow", "nonsense")]);
    w.run(&["doctor"]).exits(1).says("policy.toml:3:");
}

#[test]
fn without_namespaces_nothing_runs_unconfined_silently() {
    let w = World::new();
    spoiled(&w, NO_NAMESPACES, &["doctor"]).exits(1).says("FAIL  the sandbox can be built");
    spoiled(&w, NO_NAMESPACES, &["demo"])
        .ok()
        .says("cannot be built here")
        .says("exit status 77")
        .omits("undid");
    let touch = ["exec", "--", "touch", "made"];
    spoiled(&w, NO_NAMESPACES, &touch)
        .exits(77)
        .says("cannot create a user namespace")
        .says("host:touch");
    assert!(!w.exists("made"));
    w.policy(&[("allow", "tool.invoke(host:touch)")]);
    spoiled(&w, NO_NAMESPACES, &["exec", "--atomic", "--", "touch", "made"]).exits(125);
    spoiled(&w, NO_NAMESPACES, &touch).ok().says("outside the sandbox");
    assert!(w.exists("made"));
    w.audit_passes();
}

#[test]
fn a_mount_inside_the_workspace_is_named() {
    let w = World::new();
    w.sh("mkdir 'my data'");
    spoiled(&w, "mount -t tmpfs none 'my data'", &["exec", "--", "true"])
        .exits(77)
        .says("my data is a mount");
}

#[test]
fn a_full_disk_commits_nothing() {
    let w = World::new();
    let setup =
        "mount -t tmpfs -o size=1m none .; cd \"$PWD\"; echo old > a; trap 'ls -A; cat a' EXIT";
    let script = format!("{setup}; \"$@\"");
    let exec = ["exec", "--", "sh", "-c", "echo new > a; head -c 2000000 /dev/zero > z"];
    let run = Run::of(
        w.program("unshare").args(["-Urm", "sh", "-ec", &script, "sh"]).arg(bin()).args(exec),
    );
    assert_eq!(run.exits(125).says("No space left").stdout, "a\nold\n");
    assert_eq!(w.of_type("reversible.error").len() + w.of_type("irreversible.error").len(), 1);
}
