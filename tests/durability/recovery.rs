//! After a crash, with the state damaged as well.

use std::{fs, path::PathBuf, process::Stdio};

use crate::{
    on_tmpfs,
    support::{Run, World, bin, tree},
};

pub const REWRITE: &str = "echo new | tee a b c > made; rm gone; mkdir d; mv moved d";

pub fn populate(w: &World) {
    w.sh("for f in a b c gone moved; do echo old-$f > $f; done");
}

impl World {
    /// Runs skillrein, and has it killed as it enters the `nth` of these `calls` on the workspace.
    pub fn crash(&self, calls: &str, nth: usize, args: &[&str]) -> bool {
        let mut command = self.program("strace");
        command.args([
            "-qq",
            "-o",
            "/dev/null",
            "-e",
            &format!("inject={calls}:signal=KILL:when={nth}"),
        ]);
        let status = command
            .arg(bin())
            .args(args)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        !status.success()
    }

    /// Between the second overwrite and the third.
    pub fn crash_half_way(&self) {
        assert!(self.crash("renameat2", 3, &["exec", "--", "sh", "-ec", REWRITE]));
        assert_eq!(self.sh("cat a b c"), "new\nnew\nold-c\n");
    }

    fn journal(&self) -> Option<PathBuf> {
        let states = fs::read_dir(self.state().join("workspaces")).unwrap();
        states.map(|state| state.unwrap().path().join("journal.json")).find(|path| path.exists())
    }
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    None,
    Truncated,
    Deleted,
}

#[test]
fn a_crash_at_any_rename_is_settled_whatever_became_of_the_journal() {
    let reference = World::new();
    populate(&reference);
    let old = tree(&reference.ws);
    reference.sh(REWRITE);
    let new = tree(&reference.ws);

    let mut damages = [Damage::Deleted, Damage::Truncated, Damage::None].into_iter().cycle();
    let (mut taken_back, mut finished) = (0, 0);
    for (undoes, is_elsewhere) in [(false, false), (false, true), (true, false), (true, true)] {
        for calls in ["renameat2", "?rename,?renameat", "?unlink,?unlinkat"] {
            for nth in 1..16 {
                let (w, _dir) = if is_elsewhere {
                    on_tmpfs()
                } else {
                    (World::new(), tempfile::tempdir().unwrap())
                };
                populate(&w);
                w.exec(if undoes { REWRITE } else { ":" }).ok();
                let args: &[&str] =
                    if undoes { &["undo"] } else { &["exec", "--", "sh", "-ec", REWRITE] };
                let has_crashed = w.crash(calls, nth, args);
                let Some(journal) = w.journal() else {
                    if has_crashed && nth < 4 { continue } else { break }
                };
                let damage = damages.next().unwrap();
                match damage {
                    Damage::None => {}
                    Damage::Truncated => {
                        fs::write(&journal, &fs::read(&journal).unwrap()[..150]).unwrap()
                    }
                    Damage::Deleted => fs::remove_file(&journal).unwrap(),
                }
                let next = w.exec(":").ok();
                let now = tree(&w.ws);
                assert!(
                    now == old || now == new,
                    "{calls} {nth} {damage:?} {undoes}: {now:#?}\n{next:?}"
                );
                *if (now == old) != undoes { &mut taken_back } else { &mut finished } += 1;
                w.audit_passes();
                w.run(&["undo"]).ok();
                assert_eq!(tree(&w.ws), old, "{calls} {nth} {damage:?} {undoes}");
            }
        }
    }
    assert!(taken_back > 30 && finished > 3, "{taken_back} {finished}");
}

#[test]
fn what_was_edited_after_the_crash_stays_and_the_rest_is_named() {
    let w = World::new();
    populate(&w);
    w.crash_half_way();
    w.sh("echo MINE >> a");
    fs::remove_file(w.journal().unwrap()).unwrap();
    let next: Run = w
        .exec(":")
        .ok()
        .says("took back")
        .says("a was edited meanwhile, and stays; its old bytes are in");
    assert_eq!(w.sh("cat *"), "new\nMINE\nold-b\nold-c\nold-gone\nold-moved\n");
    let named = w.named_in(&next.stderr);
    assert_eq!(
        (w.read(&named[0]), w.read(named[1].join("made"))),
        ("old-a\n".to_owned(), "new\n".to_owned())
    );
}

#[test]
fn a_damaged_log_does_not_block_the_workspace() {
    for is_journal_damaged in [false, true] {
        let w = World::new();
        populate(&w);
        let old = tree(&w.ws);
        w.crash_half_way();
        w.sh(&format!("truncate -s 100 {}/logs/*", w.state().display()));
        if is_journal_damaged {
            fs::write(w.journal().unwrap(), "").unwrap();
            let next = w.exec(":").ok().says("it may be half done");
            w.sh(&format!("grep -rq old-a {}", w.named_in(&next.stderr)[0].display()));
        } else {
            w.exec(":").ok().says("took back").says("its log does not verify");
            assert_eq!(tree(&w.ws), old);
        }
        assert_eq!(w.exec("echo on > a").ok().stderr, "");
    }
}

#[test]
fn damaged_lists_and_markers_are_mended_or_passed_over() {
    for file in [
        "layout.json",
        "workspaces/*/folder.json",
        "workspaces/*/latest-baseline",
        "workspaces/*/commits",
    ] {
        for damage in [": >", "head -c 60 /dev/zero >", "rm"] {
            let w = World::new();
            w.write("f", "0\n");
            w.exec("echo 1 > f").ok();
            w.sh(&format!("for f in {}/{file}; do {damage} $f; done", w.state().display()));
            w.run(&["undo"]).ok();
            assert_eq!(w.read("f"), "0\n", "{damage} {file}");
            w.exec("echo 2 > f").ok();
            w.audit_passes();
        }
    }
}
