//! Starting, stopping and crashing.

use std::{fs, os::unix::fs::symlink, path::Path};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::{
    rig::{errno, eventually, is_mounted, is_running, list},
    support::{Run, World, bin},
};

fn kill(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
}

fn worker_of(w: &World) -> String {
    let mounts = w.state().join("mounts");
    w.read(mounts.join(&list(&mounts)[0]).join("worker"))
}

#[test]
fn a_signal_unmounts_and_closes_the_log() {
    for signal in [Signal::TERM, Signal::INT] {
        let w = World::new();
        w.approved("s", &[]);
        let mut m = w.mount(&["--pid-file", "mount.pid"]);
        assert_eq!(w.read("mount.pid").trim(), m.child.id().to_string());
        let _busy = fs::File::open(m.path("s")).unwrap();
        m.signal(signal);
        assert!(m.child.wait().unwrap().success());
        assert!(!is_mounted(&m.point) && !w.exists("mount.pid"));
        assert_eq!(m.records("mount.stop").len(), 1);
        Run::of(w.command(&["audit", "verify", "--workspace"]).arg(&m.point))
            .ok()
            .says("3 records");
    }
}

#[test]
fn unmounting_by_hand_ends_it() {
    let w = World::new();
    let mut m = w.mount(&["--managed", "--foreground"]);
    Run::of(w.program("fusermount3").args(["-u", "-z"]).arg(&m.point)).ok();
    assert!(m.child.wait().unwrap().success());
}

#[test]
fn after_kill_9_the_next_mount_recovers() {
    for in_place in [false, true] {
        let w = World::new();
        w.approved("s", &[("a.txt", "a")]);
        w.skill("unvetted", &[]);
        let point = if in_place { w.source() } else { w.point() };
        let mut first = w.mount_at(point.clone(), &[]);
        let worker = worker_of(&w);
        first.signal(Signal::STOP);
        kill(&worker, Signal::KILL);
        first.signal(Signal::KILL);
        first.child.wait().unwrap();
        eventually("the worker has ended", || !is_running(&worker));
        assert!(is_mounted(&point));
        let read = || errno(fs::read(first.path("unvetted/SKILL.md")));
        eventually("it is dead", || read().unwrap() == libc::ENOTCONN);

        let mut second = w.mount_command(&point, &["--managed"]);
        Run::of(&mut second).ok();
        assert_eq!((first.read("s/a.txt"), first.names()), ("a".into(), vec!["s".to_owned()]));
        let log = first.announced.rsplit(' ').next().unwrap().trim();
        assert_eq!(w.records(&[log]).last().unwrap()["type"], "session.recovered");
    }
}

#[test]
fn killing_the_command_leaves_no_process_behind() {
    let w = World::new();
    w.skill("s", &[]);
    let mut m = w.mount_scripted(&["--provider-timeout", "600"]);
    w.script(
        "s",
        "scan",
        r#"echo $$ >"$here/pid.new"; mv "$here/pid.new" "$here/pid"; exec sleep 600"#,
    );
    m.signal(Signal::HUP);
    eventually("it is asked", || w.exists(w.root.join("provider/pid")));
    m.signal(Signal::KILL);
    m.child.wait().unwrap();
    let (worker, provider) = (worker_of(&w), w.read(w.root.join("provider/pid")));
    eventually("both have ended", || !is_running(&worker) && !is_running(&provider));
    assert!(!is_mounted(&m.point));
}

#[test]
fn a_managed_mount_comes_back_by_itself() {
    for in_place in [false, true] {
        let w = World::new();
        w.approved("s", &[("a.txt", "a")]);
        let point = if in_place { w.source() } else { w.point() };
        let mut m = w.mount_at(point.clone(), &["--managed", "--pid-file", "mount.pid"]);
        assert!(m.child.wait().unwrap().success());
        for _ in 0..2 {
            let worker = w.read("mount.pid");
            kill(&worker, Signal::KILL);
            eventually("there is a new worker", || w.read("mount.pid") != worker);
            eventually("it is mounted", || is_mounted(&point));
            m.comes_to_show("s/a.txt", "a");
        }
        let worker = w.read("mount.pid");
        Run::of(w.command(&["stop"]).arg(&point)).ok().says("unmounted");
        assert!(!is_mounted(&point) && !is_running(&worker));
        Run::of(w.command(&["stop"]).arg(&point)).ok().says("nothing mounted");
    }
}

#[test]
fn in_place_the_provider_sees_the_physical_folder() {
    let w = World::new();
    w.skill("s", &[("a.txt", "one"), (".skill-meta/mark", "")]);
    w.put("README.md", "");
    w.script("s", "resolve", r#"test -e "$(realpath "$2")/.skill-meta/mark" || exit 1"#);
    let m = w.mount_at(w.source(), &["--security-mode", "--decision-command", &w.scripted()]);
    assert_eq!(list(&m.point), [".skillfs-inbox", "s", "skill-discover"]);
    assert!(m.lacks("s/.skill-meta"));
    fs::write(m.path("s/a.txt"), "two").unwrap();
    m.comes_to_show("s/a.txt", "two");
    drop(m);
    assert_eq!(w.live("s/a.txt"), "two");
}

#[test]
fn in_place_a_skill_is_approved_from_behind() {
    let w = World::new();
    let dir = w.skill("s", &[("a.txt", "one")]);
    let m = w.mount_at(w.source(), &[]);
    assert!(m.lacks("s"));
    let behind = |args: &[&str]| Run::of(w.command(&["behind"]).arg(&m.point).arg("--").args(args));
    behind(&[bin().to_str().unwrap(), "approve", &dir, "--yes"]).ok();
    m.comes_to_show("s/a.txt", "one");
    behind(&["sh", "-c", "echo two >../skills/s/a.txt; exit 7"]).exits(7);
    m.comes_to_log("mount.decision", "s", "fallback");

    // Without its worker, the mount goes on covering the source.
    kill(&worker_of(&w), Signal::KILL);
    eventually("it says so", || w.read(w.root.join("stderr")).contains("stays covered"));
    assert!(fs::read(m.path("s/a.txt")).is_err());
}

#[test]
fn a_link_into_the_mount_does_not_hold_it_up() {
    let w = World::new();
    w.approved("s", &[]);
    fs::create_dir(w.source().join("t")).unwrap();
    symlink(w.point().join("skills/s/SKILL.md"), w.source().join("t/SKILL.md")).unwrap();
    assert_eq!(w.mount(&[]).names(), ["s"]);
}

#[test]
fn a_bad_place_gets_its_remedy() {
    let w = World::new();
    let m = w.mount(&[]);
    w.refuses_mount(&[]).says("is busy").says("skillrein stop");
    w.refuses_mount(&["--managed"]).says("is busy");
    let mut stranger = w.mount_command(&m.point, &[]);
    Run::of(stranger.env("SKILLREIN_HOME", &w.ws)).fails().says("is busy").says("fusermount3 -uz");
    assert!(m.names().is_empty());
    drop(m);

    let at = |point: &Path| Run::of(&mut w.mount_command(point, &[])).exits(2);
    at(&w.source().join("inner")).says("overlap");
    at(&w.write("file", "")).says("name an empty folder");
    at(&w.ws).says("is not empty");
    at(&w.home).says("keys and logs");
    w.run(&["mount", "nowhere", "point"]).exits(2).says("cannot open the source");
    w.refuses_mount(&["--pid-file", "nowhere/pid"]).exits(2).says("--pid-file");
    w.write(w.config().join("policy.toml"), "[provider]\napprove = true\n");
    w.refuses_mount(&[]).exits(2).says("policy.toml:2");
}

#[test]
fn a_machine_without_fuse_gets_its_remedy() {
    let w = World::new();
    let mut without_helper = w.mount_command(&w.point(), &[]);
    Run::of(without_helper.env("PATH", &w.ws)).exits(1).says("install the package fuse3");
    let script = r#"mount -t tmpfs none /dev && exec "$@""#;
    let mut without_device = w.program("unshare");
    without_device.args(["-rm", "sh", "-c", script, "sh"]).arg(bin()).arg("mount");
    Run::of(without_device.arg(w.source()).arg(w.point())).exits(1).says("modprobe fuse");
}

#[test]
fn other_users_are_let_in_only_when_asked_and_by_the_modes() {
    let w = World::new();
    w.skill("s", &[("open.txt", "open"), ("private.txt", "private")]);
    w.sh("chmod 755 .. ../skills ../skills/s; cd ../skills/s; chmod 644 open.txt; chmod 600 private.txt");
    if !geteuid().is_root() {
        let config = fs::read_to_string("/etc/fuse.conf").unwrap_or_default();
        match config.lines().any(|line| line.trim() == "user_allow_other") {
            true => drop(w.mount(&["--allow-other"])),
            false => {
                drop(w.refuses_mount(&["--allow-other"]).says("add the line `user_allow_other`"))
            }
        }
        return;
    }
    let other = |script: &str| {
        format!("setpriv --reuid 65534 --regid 65534 --clear-groups sh -ec '{script}'")
    };
    w.mount_scripted(&[]).sh(&other("cat s/open.txt")).fails();
    let m = w.mount_scripted(&["--allow-other"]);
    m.sh(&other("cat s/open.txt")).ok().says("open");
    for script in ["cat s/private.txt", "echo >s/open.txt", "mkdir ../.skillfs-inbox/new"] {
        m.sh(&other(script)).fails().says("Permission denied");
    }
}
