//! The mount never serves a byte that was not resolved.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::{FileExt, symlink},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::{
    rig::{GATE, answer, errno, eventually, list},
    support::World,
};

/// Stops other threads of a test, also when it fails.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn the_ledger_is_followed_through_drift_approval_and_revocation() {
    for options in [&[][..], &["--read-only"]] {
        let w = World::new();
        let dir = w.approved("s", &[("a.txt", "one"), ("sub/old.txt", "")]);
        let m = w.mount(options);
        assert_eq!(
            (m.read("s/a.txt"), list(&m.path("s/sub"))),
            ("one".into(), vec!["old.txt".into()])
        );
        w.put("s/a.txt", "two");
        fs::rename(w.source().join("s/sub/old.txt"), w.source().join("s/sub/new.txt")).unwrap();
        m.comes_to_log("mount.decision", "s", "fallback");
        assert_eq!(m.read("s/a.txt"), "one");
        assert!(m.lacks("s/sub/new.txt"));

        w.approve(&dir, &[]);
        m.comes_to_show("s/a.txt", "two");
        eventually("the listing follows", || list(&m.path("s/sub")) == ["new.txt"]);
        m.comes_to_lack("s/sub/old.txt");
        w.revoke(&dir);
        m.comes_to_show("s/a.txt", "one");

        w.approved("later", &[("b.txt", "b")]);
        m.comes_to_show("later/b.txt", "b");
        eventually("it is listed", || m.names() == ["later", "s"]);
        fs::remove_dir_all(w.source().join("later")).unwrap();
        m.comes_to_lack("later");
    }
}

#[test]
fn a_hidden_skill_is_absent_by_every_route() {
    for options in [&[][..], &["--read-only"]] {
        let w = World::new();
        let dir = w.approved("secret", &[("sub/a.txt", "a"), ("sub/b.txt", "b")]);
        let m = w.mount(options);
        m.sh("ls -lR . && cat secret/sub/* && grep secret skill-discover/SKILL.md").ok();
        let inside = File::open(m.path("secret/sub")).unwrap();
        let open = File::open(m.path("secret/sub/a.txt")).unwrap();

        w.revoke(&dir);
        m.comes_to_lack("secret");
        eventually("it is unlisted", || m.names().is_empty());
        eventually("it is not discovered", || {
            !m.read("skill-discover/SKILL.md").contains("secret")
        });
        for name in ["a.txt", "b.txt"] {
            assert_eq!(errno(fs::read(m.path("secret/sub").join(name))), Some(libc::ENOENT));
            let opened = rustix::fs::openat(&inside, name, OFlags::RDONLY, Mode::empty());
            assert_eq!(opened.err(), Some(rustix::io::Errno::NOENT));
        }
        assert!(rustix::fs::statat(&inside, "", AtFlags::EMPTY_PATH).is_err());
        let names = rustix::fs::Dir::new(inside).unwrap().map_while(Result::ok);
        assert_eq!(names.count(), 0);
        assert_eq!(errno(fs::metadata(m.inbox("secret"))), Some(libc::ENOENT));
        assert_eq!(std::io::read_to_string(open).unwrap(), "a");
        if options.is_empty() {
            assert_eq!(errno(fs::write(m.path("secret/new"), "")), Some(libc::ENOENT));
            assert_eq!(errno(fs::create_dir(m.path("secret"))), Some(libc::ENOENT));
            fs::create_dir_all(m.inbox("secret/sub")).unwrap();
            assert!(list(&m.inbox("secret/sub")).is_empty());
            assert_eq!(errno(fs::read(m.inbox("secret/sub/a.txt"))), Some(libc::ENOENT));
        }
    }
}

#[test]
fn nothing_new_is_readable_while_the_provider_thinks() {
    let w = World::new();
    w.skill("s", &[("behind.txt", "old"), ("through.txt", "old")]);
    let m = w.mount_scripted(&["--provider-timeout", "60"]);
    w.script("s", "scan", GATE);
    w.put("s/behind.txt", "new");
    w.put("s/added.txt", "new");
    fs::write(m.path("s/through.txt"), "new").unwrap();
    fs::write(m.path("s/made.txt"), "new").unwrap();
    eventually("it is asked", || w.exists(w.root.join("provider/waiting")));
    assert_eq!(m.read("s/behind.txt"), "old");
    assert!(m.lacks("s/added.txt"));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(m.read("s/through.txt"), "old"));
        assert_eq!(errno(fs::read(m.path("s/made.txt"))), Some(libc::EACCES));
    });
    w.write(w.root.join("provider/go"), "");
    for name in ["behind", "added", "through", "made"] {
        m.comes_to_show(&format!("s/{name}.txt"), "new");
    }
}

#[test]
fn bytes_that_the_provider_did_not_see_are_not_served() {
    // Each shows the provider good bytes and leaves bad ones, at another moment.
    for swap in [
        r#"seen=$(cat "$2/a.txt"); echo bad >"$2/a.txt""#,
        r#"cp -p "$2/a.txt" "$here/kept"; echo yes >"$2/a.txt"; seen=$(cat "$2/a.txt"); cp -p "$here/kept" "$2/a.txt""#,
    ] {
        let w = World::new();
        w.skill("s", &[("a.txt", if swap.starts_with("cp") { "bad\n" } else { "yes\n" })]);
        let honest =
            format!("[ \"$seen\" = yes ] || {{ echo '{}'; exit; }}", answer("s", "deny", "hidden"));
        let once = r#"seen=$(cat "$2/a.txt"); if mkdir "$here/once" 2>/dev/null; then"#;
        w.script("s", "resolve", &format!("{once} {swap}; fi; {honest}"));
        let m = w.mount_scripted(&[]);
        assert!(m.lacks("s"));
        m.comes_to_log("mount.failure", "s", "changed while");
        assert!(m.records("mount.decision").iter().all(|it| it["decision"] == "hidden"));
    }
}

#[test]
fn steady_writing_neither_leaks_nor_delays_a_decision() {
    let w = World::new();
    let old = "old\n".repeat(5000);
    let dir = w.approved("s", &[("a.txt", &old), ("b.txt", &old)]);
    let digest = w.run(&["digest", &dir]).ok().stdout;
    let m = w.mount(&[]);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let stop = Done(&done);
        let mut held = File::options().write(true).open(m.path("s/b.txt")).unwrap();
        let (w, m, done, old) = (&w, &m, &done, &old);
        scope.spawn(move || {
            while !done.load(Ordering::Relaxed) {
                w.put("s/c.txt", "new");
                let _ = fs::write(m.path("s/a.txt"), "new");
                held.write_all(b"new").unwrap();
                thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        for _ in 0..40 {
            assert!(m.read("s/a.txt") == *old && m.read("s/b.txt") == *old);
        }
        m.comes_to_log("mount.decision", "s", "fallback");
        w.run(&["trust", "revoke", digest.trim()]).ok();
        m.comes_to_lack("s");
        drop(stop);
    });
}

#[test]
fn an_open_file_keeps_its_version() {
    let w = World::new();
    let (old, new) = ("o".repeat(3 << 20), "n".repeat(10));
    w.skill("s", &[("behind.bin", &old), ("through.bin", &old)]);
    let m = w.mount_scripted(&[]);
    let files = ["s/behind.bin", "s/through.bin"].map(|path| File::open(m.path(path)).unwrap());
    w.put("s/behind.bin", &new);
    fs::write(m.path("s/through.bin"), &new).unwrap();
    m.comes_to_show("s/behind.bin", &new);
    m.comes_to_show("s/through.bin", &new);
    for file in files {
        assert_eq!(file.metadata().unwrap().len(), 3 << 20);
        assert!(std::io::read_to_string(file).unwrap() == old);
    }
}

#[test]
fn a_writer_cannot_read_or_map_what_was_not_resolved() {
    let w = World::new();
    w.approved("s", &[("a.txt", "old")]);
    let m = w.mount(&[]);
    w.put("s/a.txt", "bad");
    let mut both = File::options().read(true).write(true).open(m.path("s/a.txt")).unwrap();
    let mut text = String::new();
    both.read_to_string(&mut text).unwrap();
    assert_eq!(text, "old");
    both.write_all_at(b"new", 0).unwrap();
    assert_eq!(errno(both.read_at(&mut [0; 3], 0)), Some(libc::EACCES));
    let map = "import mmap; f = open('s/a.txt', 'r+b'); mmap.mmap(f.fileno(), 0)[:] = b'map'";
    m.sh(&format!("python3 -c \"{map}\"")).fails().says("No such device");
    assert_eq!(m.read("s/a.txt"), "old");
}

#[test]
fn a_damaged_stored_copy_is_never_read() {
    for size in [3, 300_000] {
        let w = World::new();
        w.approved("s", &[("a.txt", &"o".repeat(size))]);
        let m = w.mount(&[]);
        let store = w.state().join("ledger/store");
        let copy = store.join(&list(&store)[0]).join("a.txt");
        let file = File::open(m.path("s/a.txt")).unwrap();
        if size > 3 {
            // The whole is proved at the first read, and the damage comes after that.
            file.read_exact_at(&mut [0], 0).unwrap();
        }
        File::options()
            .write(true)
            .open(copy)
            .unwrap()
            .write_all_at(b"x", size as u64 - 1)
            .unwrap();
        assert_eq!(errno(file.read_at(&mut [0], size as u64 - 1)), Some(libc::EIO));
        m.comes_to_lack("s");
        m.comes_to_log("mount.decision", "s", "tampered");
    }
}

#[test]
fn links_out_and_what_is_outside_the_digest_are_not_served() {
    let w = World::new();
    w.skill("other", &[]);
    let litter = [(".git/config", ""), (".skill-meta/x", ""), ("sub/__pycache__/a.pyc", "")];
    let dir = w.skill("s", &[&litter[..], &[("sub/a.txt", "a")]].concat());
    let outside = w.write("outside.txt", "outside");
    for (link, target) in [
        ("absolute", outside.to_str().unwrap()),
        ("sibling", "../other/SKILL.md"),
        ("sub/top", ".."),
        ("indirect", "sub/top/../other/SKILL.md"),
        ("meta", ".skill-meta/x"),
        ("inside", "sub/top/sub/../sub/a.txt"),
    ] {
        symlink(target, format!("{dir}/{link}")).unwrap();
    }
    symlink(w.source().join("other"), w.source().join("linked")).unwrap();
    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["other", "s"]);
    assert_eq!(list(&m.path("s")), ["SKILL.md", "inside", "meta", "sub"]);
    assert_eq!(m.read("s/inside"), "a");
    for path in [
        "absolute",
        "sibling",
        "indirect",
        "meta",
        ".git/config",
        ".skill-meta/x",
        "sub/__pycache__",
    ] {
        assert_eq!(errno(fs::read(m.path("s").join(path))), Some(libc::ENOENT), "{path}");
    }
}
