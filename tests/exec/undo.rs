use crate::support::{World, tree};

const CHANGE: &str = "echo new > a; rm -r d; mkdir -p out/deep; : > out/deep/f; chmod +x b";

fn world() -> World {
    let w = World::new();
    w.sh("mkdir d; echo a > a; echo b > b; echo c > d/c; ln -s c d/link; touch -d 2001-02-03 a");
    w
}

#[test]
fn undo_restores_bytes_modes_and_times_and_is_logged() {
    let w = world();
    let (before, time) = (tree(&w.ws), w.sh("stat -c %y a"));
    w.exec(&[], CHANGE).ok();
    w.exec(&[], "ls").ok();
    let session = w.run(&["undo"]).ok().stdout["undid session ".len()..][..24].to_owned();
    assert_eq!((tree(&w.ws), w.sh("stat -c %y a")), (before.clone(), time));
    assert!(w.records(&[&session]).iter().any(|record| record["type"] == "session.undo"));
    w.audit_passes();
    w.run(&["audit", "check", &session]).ok();
    w.run(&["undo"]).ok().says("nothing to undo");
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn later_edits_stop_it_unless_they_are_skipped() {
    let w = world();
    w.exec(&[], CHANGE).ok();
    w.sh("echo mine > a; : > out/deep/mine");
    let edited = tree(&w.ws);
    w.run(&["undo"])
        .exits(1)
        .says("a was edited since")
        .says("out/deep/mine was added since")
        .says("--skip-edited");
    assert_eq!(tree(&w.ws), edited);
    w.run(&["undo", "--skip-edited"]).ok().says("skipped: a");
    assert_eq!(w.sh("cat a d/link; ls out/deep; test ! -x b"), "mine\nc\nmine\n");
}

#[test]
fn it_never_writes_through_a_symlink() {
    let w = world();
    w.exec(&[], "rm d/c").ok();
    w.sh("mkdir ../elsewhere; rm -r d; ln -s ../elsewhere d");
    w.run(&["undo"]).exits(1).says("d/c has lost its folder");
    w.run(&["undo", "--skip-edited"]).ok();
    assert!(!w.exists("../elsewhere/c"));
}

#[test]
fn old_bytes_do_not_change_with_a_hard_link_and_damaged_ones_are_not_restored() {
    let w = world();
    w.sh("ln a twin");
    w.exec(&[], "rm a b").ok();
    w.sh(&format!(
        "echo changed > twin; for f in $(grep -rlx b {}/undo); do echo x > $f; done",
        w.state().display()
    ));
    w.run(&["undo", "--skip-edited"]).ok().says("b has old bytes that were written to");
    assert_eq!(w.read("a"), "a\n");
    assert!(!w.exists("b"));
}

#[test]
fn old_bytes_expire_but_logs_stay() {
    let w = world();
    let state = w.state().display().to_string();
    w.exec(&[], "rm a").ok();
    let first = w.run(&["audit", "list"]).stdout[..24].to_owned();
    let age =
        |days: u32| w.sh(&format!("touch -d '{days} days ago' {state}/undo/* {state}/pruned"));
    age(13);
    w.exec(&[], "rm b").ok();
    assert_eq!(w.sh(&format!("ls {state}/undo | wc -l")), "2\n");
    age(15);
    w.exec(&[], "rm -r d").ok();
    w.run(&["undo", &first]).exits(1).says("expired");
    w.run(&["audit", "verify", &first]).ok();
    w.run(&["undo"]).ok();

    w.write(w.config().join("config.toml"), "keep_mib = 0");
    age(1);
    w.exec(&[], ":").ok();
    assert_eq!(w.sh(&format!("ls {state}/undo")), "");
}

#[test]
fn half_of_a_rename_is_not_undone() {
    let w = world();
    w.exec(&[], "mv a z; rm b").ok();
    w.write("a", "another");
    w.run(&["undo", "--skip-edited"]).ok().says("z holds the bytes");
    assert_eq!(w.sh("cat z b a"), "a\nb\nanother");
}

#[test]
fn a_database_that_is_in_use_is_left_alone() {
    let w = world();
    w.exec(&[], "echo new > a; echo new > b").ok();
    w.write("a-wal", "pages");
    let user = std::fs::File::options().write(true).open(w.ws.join("b")).unwrap();
    rustix::fs::fcntl_lock(&user, rustix::fs::FlockOperation::LockExclusive).unwrap();
    w.run(&["undo"]).exits(1).says("a is in use").says("b is in use");
}

#[test]
fn a_large_cache_does_not_push_out_old_bytes() {
    let w = world();
    w.write(w.config().join("config.toml"), "keep_mib = 2");
    w.exec(&[], "rm a").ok();
    w.sh(&format!("cd {}; touch -d yesterday undo/* pruned", w.state().display()));
    w.exec(&[], "head -c 3000000 /dev/zero > ~/.cache/large").ok();
    w.run(&["undo"]).ok();
    assert!(w.exists("a"));
}
