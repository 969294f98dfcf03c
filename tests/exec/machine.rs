//! `demo` and `doctor`, and machines on which the sandbox cannot be built.

use crate::support::{Run, World, bin, kernel::scopes_signals, tree};

/// Runs skillrein in namespaces of the test's own, after `setup` has spoiled them.
pub fn spoiled(w: &World, setup: &str, args: &[&str]) -> Run {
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
    let sight = if scopes_signals() { "ok    a session's" } else { "warn  a session's" };
    w.run(&["doctor"]).ok().says("ok    a refused deletion changes").says(sight).omits("FAIL");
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
    // The workspace went with its mount, so `audit` would not find its sessions here.
    let log = w.sh(&format!("cat {}/logs/*", w.state().display()));
    assert_eq!(log.matches("reversible.error").count(), 1);
}

#[test]
fn the_mounts_alone_confine_a_command() {
    let w = World::new();
    let run = |args: &[&str]| {
        // Under WSL2 the one seccomp listener may be taken already.
        let mut python = w.without_landlock(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER, args);
        Run::of(python.stdin(std::fs::File::open(w.ws.join("d/file")).unwrap()))
    };
    w.sh("mkdir d ~/shared; echo old > d/file");
    run(&["doctor"])
        .ok()
        .says("warn  folders can be renamed")
        .says("warn  Landlock")
        .says("warn  a session's");

    let _servers = [w.ws.join("s"), w.home.join("shared/s")]
        .map(|it| std::os::unix::net::UnixListener::bind(it).unwrap());
    w.policy(&[("allow", "fs.read(~/shared)")]);
    let connect =
        "python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'";
    let script = format!(
        "{connect} s || {connect} ~/shared/s || touch ~/shared/x || echo x > /proc/self/fd/0"
    );
    run(&["exec", "--", "sh", "-c", &script]).fails();
    let ready = w.of_type("sandbox.ready").remove(0);
    assert_eq!((&ready["landlockAbi"], &ready["seccompListener"]), (&0.into(), &false.into()));
    run(&["exec", "--", "mv", "d", "e"]).ok();
    assert_eq!(w.read("e/file"), "old\n");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let w = World::new();
    w.write("completions", w.run(&["completions", "bash"]).ok().stdout);
    let complete = ". ./completions; COMP_WORDS=(skillrein aud); COMP_CWORD=1; _skillrein skillrein aud skillrein; echo $COMPREPLY";
    assert_eq!(Run::of(w.program("bash").args(["-c", complete])).ok().stdout, "audit\n");
    w.run(&["man", "pages"]).ok();
    assert!(w.read("pages/skillrein-exec.1").contains(r"\-\-atomic"));
}

#[test]
fn a_command_that_allocates_without_end_is_ended_with_nothing_written() {
    let w = World::new();
    w.write(w.config().join("config.toml"), "memory_mib = 200");
    // Each stops at 1 GiB, so that a failure harms nothing else.
    for grow in
        ["kept.append(b'x' * 2**24)", "os.write(file, b'x' * 2**24)", "shared.write(b'x' * 2**24)"]
    {
        let program = format!(
            "import os, time\nkept, file, shared = [], os.memfd_create('f'), open('/dev/shm/f', 'wb')\n\
             for _ in range(64): {grow}; time.sleep(0.01)\ntime.sleep(10)"
        );
        w.write("../home/.local/lib/grow.py", program);
        w.exec(&[], ": > made; python3 ~/.local/lib/grow.py")
            .exits(125)
            .says("limit of 200 MiB")
            .says("memory_mib");
        assert!(!w.exists("made"));
    }
    let leaves = "import ctypes, threading, time\ndef grow(): time.sleep(0.1); kept = b'x' * 2**28; time.sleep(10)\n\
                  threading.Thread(target=grow).start(); ctypes.CDLL(None).pthread_exit(0)";
    w.exec(&[], &format!("python3 -c \"{leaves}\"")).exits(125).says("limit of 200 MiB");
    // Address space is not memory, and pages that processes share count once.
    let forks = "import mmap, os, time\nspace, kept = mmap.mmap(-1, 2**32), b'x' * 2**26\nos.fork(); os.fork(); os.fork(); time.sleep(0.4)";
    w.exec(&[], &format!("python3 -c \"{forks}\"; node -e 'setTimeout(() => {{}}, 300)'")).ok();
}

#[test]
fn a_host_command_and_its_children_end_with_their_supervisor() {
    let w = World::new();
    w.policy(&[("allow", "tool.invoke(host:sh)")]);
    let mut held = w.hold(&["--host"], "setsid sleep 1000 & echo $$ $! > ../pids");
    let _input = held.0.stdin.take();
    let is_alive = |pid: &str| std::path::Path::new("/proc").join(pid).exists();
    let pids = w.read("../pids");
    assert!(pids.split_whitespace().all(is_alive));
    crate::signal(&held.0, rustix::process::Signal::KILL);
    held.0.wait().unwrap();
    crate::eventually("their end", || (!pids.split_whitespace().any(is_alive)).then_some(()));
}
