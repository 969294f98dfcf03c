//! Writing through the mount.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
    panic::{AssertUnwindSafe, catch_unwind},
    process::{Command, Stdio},
    thread,
};

use serde_json::{Value, json};

use crate::{
    rig::{GATE, SNAPSHOT, answer, chmod, errno, eventually, list},
    support::{World, tree},
};

#[test]
fn writes_reach_the_live_source_and_never_a_snapshot() {
    let w = World::new();
    w.skill("s", &[("a.txt", "live"), ("b.txt", "live")]);
    for name in ["SKILL.md", "a.txt", "b.txt", "lost/c.txt"] {
        w.put(&format!("s/{SNAPSHOT}/{name}"), "old");
    }
    w.answer("s", &answer("s", "drifted", "fallback"));
    let before = tree(&w.source().join("s/.skill-meta"));
    let m = w.mount_scripted(&[]);
    m.sh("cd s; printf + >>a.txt; printf + >>lost/c.txt; rm b.txt; mkdir d; echo new >d/e; mv d/e d/f").ok();
    m.sh("chmod +x s/SKILL.md; truncate -s 3 s/SKILL.md").ok();
    let live = ["s/a.txt", "s/lost/c.txt", "s/d/f", "s/SKILL.md"].map(|path| w.live(path));
    assert_eq!(live, ["live+", "old+", "new\n", "---"]);
    assert!(!w.exists(w.source().join("s/b.txt")));
    assert_eq!(tree(&w.source().join("s/.skill-meta")), before);

    assert_eq!(m.read("s/a.txt"), "old");
    assert!(fs::read(m.path("s/d/f")).is_err());
    eventually("the snapshot is back", || {
        list(&m.path("s")) == ["SKILL.md", "a.txt", "b.txt", "lost"]
    });
    m.comes_to_lack("s/d");
    assert_eq!((m.read("s/b.txt"), m.read("s/SKILL.md")), ("old".into(), "old".into()));
}

#[test]
fn an_editor_can_save_across_a_decision() {
    let w = World::new();
    let dir = w.approved("s", &[]);
    let m = w.mount(&[]);
    let vetted = m.read("s/SKILL.md");
    let mut new = File::create(m.path("s/.SKILL.md.tmp")).unwrap();
    fs::rename(m.path("s/SKILL.md"), m.path("s/SKILL.md~")).unwrap();
    m.comes_to_log("mount.decision", "s", "fallback");
    new.write_all(b"# New").and_then(|()| new.sync_all()).unwrap();
    fs::rename(m.path("s/.SKILL.md.tmp"), m.path("s/SKILL.md")).unwrap();
    fs::remove_file(m.path("s/SKILL.md~")).unwrap();
    assert_eq!((m.read("s/SKILL.md"), w.live("s/SKILL.md")), (vetted, "# New".into()));
    w.approve(&dir, &[]);
    m.comes_to_show("s/SKILL.md", "# New");
}

#[test]
fn what_is_protected_is_refused_and_logged() {
    let w = World::new();
    w.skill("s", &[("a.txt", "a"), ("sub/b.txt", "b"), (".skill-meta/latest.json", "{}")]);
    w.skill("t", &[]);
    let before = tree(&w.source());
    let m = w.mount_scripted(&[]);
    let at = |path| m.path(path);
    let refusals = [
        (fs::create_dir(at("s/.skill-meta")), libc::EACCES),
        (fs::create_dir(at("t/.skill-meta")), libc::EACCES),
        (fs::write(at("t/.skill-meta"), ""), libc::EACCES),
        (fs::rename(at("s/sub"), at("t/.skill-meta")), libc::EACCES),
        (fs::create_dir(at("s/.git")), libc::EACCES),
        (fs::create_dir(at("s/sub/__pycache__")), libc::EACCES),
        (fs::create_dir(at(".staging")), libc::EACCES),
        (fs::write(at("skillfs-views.toml"), ""), libc::EACCES),
        (fs::create_dir(m.point.join("other")), libc::EACCES),
        (fs::rename(at("s"), at("renamed")), libc::EACCES),
        (fs::write(at("skill-discover/SKILL.md"), ""), libc::EROFS),
        (fs::write(at("skill-discover/new"), ""), libc::EROFS),
        (symlink("/etc/hosts", at("s/link")), libc::EACCES),
        (symlink("../t/SKILL.md", at("s/link")), libc::EACCES),
        (symlink("../../t", at("s/sub/link")), libc::EACCES),
        (symlink("sub/../../t", at("s/link")), libc::EACCES),
        (symlink(".skill-meta/latest.json", at("s/link")), libc::EACCES),
        (fs::hard_link(at("s/a.txt"), at("t/a.txt")), libc::EACCES),
    ];
    let count = refusals.len();
    for (n, (result, expected)) in refusals.into_iter().enumerate() {
        assert_eq!(errno(result), Some(expected), "case {n}");
    }
    m.sh("mkfifo s/pipe").fails().says("not permitted");
    assert_eq!(errno(fs::write(at("s/.skill-meta/latest.json"), "")), Some(libc::ENOENT));
    assert_eq!(tree(&w.source()), before);

    m.sh("echo more >>s/a.txt; ln -s ../a.txt s/sub/link; ln s/a.txt s/same").ok();
    assert_eq!((m.read("s/sub/link"), m.read("s/same")), ("amore\n".into(), "amore\n".into()));
    let (allowed, refused): (Vec<_>, Vec<_>) =
        m.records("mount.write").into_iter().partition(|it| it["refused"].is_null());
    assert_eq!(refused.len(), count + 1);
    assert_eq!(refused[0]["path"], "skills/s/.skill-meta");
    let allowed = Vec::from_iter(allowed.iter().map(|it| json!([it["op"], it["path"]])));
    let expected = json!([
        ["open", "skills/s/a.txt"],
        ["symlink", "skills/s/sub/link"],
        ["link", "skills/s/a.txt"]
    ]);
    assert_eq!(json!(allowed), expected);
}

#[test]
fn a_link_in_the_live_folder_does_not_carry_a_write_out() {
    let w = World::new();
    let dir = w.approved("s", &[("a.txt", "a"), ("sub/b.txt", "b")]);
    let m = w.mount(&[]);
    w.write("outside/b.txt", "kept");
    chmod(w.ws.join("outside/b.txt"), 0o600);
    let before = tree(&w.ws);
    w.sh(&format!("rm -r {dir}/sub {dir}/a.txt; ln -s $PWD/outside {dir}/sub; ln -s $PWD/outside/b.txt {dir}/a.txt"));
    for script in [
        "echo x >s/a.txt",
        "echo x >s/sub/b.txt",
        "echo x >s/sub/new",
        "chmod 777 s/a.txt",
        "rm s/sub/b.txt",
    ] {
        m.sh(script).fails();
    }
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn no_set_id_bit_reaches_the_source() {
    let w = World::new();
    w.skill("s", &[("tool", "")]);
    let m = w.mount_scripted(&[]);
    chmod(m.path("s/tool"), 0o6755);
    let mode = fs::metadata(w.source().join("s/tool")).unwrap().permissions().mode();
    assert_eq!(mode & 0o7777, 0o755);
}

#[test]
fn a_read_only_mount_takes_no_write() {
    let w = World::new();
    w.approved("s", &[]);
    let m = w.mount(&["--read-only"]);
    assert_eq!(list(&m.point), ["skills"]);
    for path in ["s/SKILL.md", "s/new"] {
        assert_eq!(errno(fs::write(m.path(path), "")), Some(libc::EROFS));
    }
    assert_eq!(errno(fs::create_dir(m.path("new"))), Some(libc::EROFS));
}

#[test]
fn files_that_come_and_go_do_not_take_a_skill_away() {
    let w = World::new();
    let dir = w.approved("s", &[("a.bin", &"a".repeat(900_000)), ("z/a.txt", "a")]);
    let digest = w.run(&["digest", &dir]).ok().stdout;
    let m = w.mount(&[]);
    let churn = format!(
        "cd {dir}/z; while :; do for n in 1 2 3 4 5 6; do mv $n x$n || : >$n; done; rm -f x*; done"
    );
    let mut writer = Command::new("sh").args(["-c", &churn]).stderr(Stdio::null()).spawn().unwrap();
    let is_stable = |it: &Value| it["decision"] != "hidden";
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        eventually("it is decided again and again", || {
            assert_eq!(m.read("s/z/a.txt"), "a");
            m.records("mount.decision").len() + m.records("mount.failure").len() > 6
        });
        assert!(m.records("mount.decision").iter().all(is_stable));
        w.run(&["trust", "revoke", digest.trim()]).ok();
        m.comes_to_lack("s");
    }));
    writer.kill().and_then(|()| writer.wait()).unwrap();
    outcome.unwrap();
}

#[test]
fn readers_and_writers_of_one_file_never_trip_each_other() {
    let w = World::new();
    w.skill("s", &[("a.txt", "")]);
    let m = w.mount_scripted(&[]);
    let path = m.path("s/a.txt");
    let append = |line: &str| File::options().append(true).open(&path)?.write_all(line.as_bytes());
    thread::scope(|scope| {
        let writers = ["one\n", "two\n"]
            .map(|line| scope.spawn(move || (0..150).for_each(|_| append(line).unwrap())));
        while !writers.iter().all(|it| it.is_finished()) {
            assert!(m.read("s/a.txt").lines().all(|line| line == "one" || line == "two"));
        }
    });
    assert_eq!(m.read("s/a.txt").len(), 1200);
}

#[test]
fn a_reader_waits_past_a_decision_that_a_later_write_upset() {
    let w = World::new();
    w.skill("s", &[("a.txt", "old")]);
    let m = w.mount_scripted(&[]);
    w.script("s", "scan", GATE);
    fs::write(m.path("s/a.txt"), "new").unwrap();
    eventually("it is asked", || w.exists(w.root.join("provider/waiting")));
    fs::write(m.path("s/b.txt"), "later").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(m.read("s/a.txt"), "new"));
        w.write(w.root.join("provider/go"), "");
    });
}
