//! `update` and `rollback`, and installs that go wrong.

use crate::{
    fixtures::{OTHER_PDF, PDF, Repository, installed},
    support::{Run, World, bin, tree},
};

fn guide(w: &World) -> String {
    w.read(format!("{PDF}/guide.txt"))
}

fn update(w: &World) -> Run {
    w.run(&["update", "--yes"])
}

#[test]
fn only_an_approved_update_moves_the_lock_and_it_keeps_the_terms() {
    let (w, repository) = (World::new(), Repository::new());
    w.add(&repository.url(), &["--cap", "fs.read(docs)", "--level", "unverified"]).ok();
    let before = tree(&w.ws);
    repository.commit("echo elsewhere > README.md");
    update(&w).ok().says("up to date");
    let commit = repository.commit("echo new > skills/pdf/guide.txt");
    w.run(&["update"]).exits(2).says("--yes");
    w.run(&["update", "absent", "--yes"]).exits(2).says("it has: pdf");
    assert_eq!(tree(&w.ws), before);

    update(&w).ok().says("guide.txt").omits("kept");
    assert_eq!(guide(&w), "new\n");
    for part in [&commit, "fs.read(docs)", "\"unverified\"", "\"version\":2"] {
        assert!(w.lock().contains(part), "{part}");
    }
    w.run(&["verify"]).ok();
}

#[test]
fn an_update_follows_the_locked_ref() {
    let (w, repository) = (World::new(), Repository::new());
    repository.sh("git tag -a v1 -m v1");
    repository.commit("echo new > skills/pdf/guide.txt");
    w.add(&repository.url(), &["--ref", "v1"]).ok();
    update(&w).ok().says("up to date");
    w.run(&["update", "pdf", "--ref", "main", "--yes"]).ok();
    assert_eq!(guide(&w), "new\n");
    assert!(w.lock().contains("ref = \"main\""));
}

#[test]
fn an_update_shows_local_edits_keeps_them_and_can_be_rolled_back() {
    let (w, repository) = installed();
    w.write(format!("{PDF}/notes.md"), "mine");
    let (edited, clean) = (tree(&w.ws.join(PDF)), tree(&w.ws.join(OTHER_PDF)));
    repository.commit("echo new > skills/pdf/guide.txt");
    let run = update(&w).ok().says("added: notes.md").says("guide.txt");
    let copy = run
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("  kept what was in .claude/skills/pdf at "));
    assert_eq!(tree(copy.unwrap().as_ref()), edited);
    w.run(&["verify"]).ok();

    w.run(&["rollback", "pdf"]).exits(2).says("--yes");
    w.run(&["rollback", "pdf", "--yes"]).ok();
    assert_eq!((tree(&w.ws.join(PDF)), tree(&w.ws.join(OTHER_PDF))), (edited, clean));
    assert_eq!([&w.row(PDF)["status"], &w.row(OTHER_PDF)["status"]], ["drifted", "pass"]);
    w.run(&["sync"]).ok().says("kept what was in");
    w.run(&["verify"]).ok();
}

#[test]
fn rollback_steps_back_offline_and_teammates_follow() {
    let (w, repository) = installed();
    let mate = w.teammate();
    let share = || {
        mate.write("skillrein.lock", w.lock());
        mate.run(&["sync"]).ok().omits("kept");
        mate.run(&["verify"]).ok();
        assert_eq!(guide(&mate), guide(&w));
    };
    share();
    for version in ["2", "3"] {
        repository.commit(&format!("echo {version} > skills/pdf/guide.txt"));
        update(&w).ok();
        share();
    }
    drop(repository);
    for expected in ["2\n", "one\ntwo\n"] {
        w.run(&["rollback", "pdf", "--yes"]).ok();
        assert_eq!(guide(&w), expected);
        w.run(&["verify"]).ok();
        share();
    }
    w.run(&["rollback", "pdf", "--yes"]).exits(1).says("no earlier version");
}

#[test]
fn an_older_lock_installs_what_was_approved_unless_that_is_revoked() {
    let (w, repository) = installed();
    let old = w.lock();
    repository.commit("echo new > skills/pdf/guide.txt");
    update(&w).ok();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    for (who, new) in [(&mate, w.lock()), (&w, w.lock())] {
        for (lock, text) in [(&old, "one\ntwo\n"), (&new, "new\n")].repeat(2) {
            who.write("skillrein.lock", lock);
            who.run(&["exec", "--skill", "pdf", "--", "true"]).fails().says("another version");
            who.run(&["sync"]).ok();
            who.run(&["verify"]).ok();
            assert_eq!(guide(who), text);
        }
    }
    let first = old.split('"').find(|word| word.starts_with("sha256:")).unwrap();
    w.run(&["trust", "revoke", first]).ok();
    let new = w.lock();
    w.write("skillrein.lock", &old);
    w.run(&["sync"]).exits(1).says("revoked");
    assert_eq!(guide(&w), "new\n");
    w.write("skillrein.lock", new);

    // A second checkout on that machine starts behind, and catches up.
    for lock in [old, w.lock()] {
        mate.write("../second/skillrein.lock", lock);
        for command in ["sync", "verify"] {
            Run::of(mate.command(&[command]).current_dir(mate.root.join("second"))).ok();
        }
    }
}

#[test]
fn an_older_lock_for_the_same_bytes_brings_back_no_grant() {
    let (w, _repository) = installed();
    let grant = "fs.write.irrev(out)";
    w.run(&["update", "pdf", "--yes", "--add-cap", grant]).ok();
    let wide = w.lock();
    w.run(&["update", "pdf", "--yes", "--remove-cap", grant]).ok();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    for who in [&w, &mate] {
        who.write("skillrein.lock", &wide);
        who.run(&["sync"]).ok();
        who.run(&["verify"]).ok();
        who.write("out", "kept");
        who.run(&["exec", "--skill", "pdf", "--", "rm", "out"]).exits(77);
    }
}

#[test]
fn nor_does_it_for_a_folder_that_changes_right_after_the_sync() {
    let (w, repository) = installed();
    let grant = "fs.write.irrev(out)";
    w.run(&["update", "pdf", "--yes", "--add-cap", grant]).ok();
    let wide = w.lock();
    w.run(&["update", "pdf", "--yes", "--remove-cap", grant]).ok();
    repository.commit("echo new > skills/pdf/guide.txt");
    update(&w).ok();
    w.write("skillrein.lock", &wide);
    w.run(&["sync"]).ok();
    w.write(".claude/skills/pdf/guide.txt", "edited");
    w.write("out", "kept");
    let remove = ["exec", "--skill", ".claude/skills/pdf", "--", "rm", "out"];
    w.run(&remove).exits(77).says("Using the approved");
}

#[test]
fn teammates_take_turns_at_updating() {
    let (w, repository) = installed();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    repository.commit("echo new > skills/pdf/guide.txt");
    update(&mate).ok();
    w.run(&["trust", "add", &mate.public_key(), "--level", "declared"]).ok();
    w.write("skillrein.lock", mate.lock());
    w.run(&["sync"]).ok();

    mate.run(&["rollback", "pdf", "--yes"]).ok();
    w.write("skillrein.lock", mate.lock());
    w.run(&["sync"]).ok();
    w.run(&["verify"]).ok();
    assert_eq!(guide(&w), "one\ntwo\n");
}

#[test]
fn a_failed_update_leaves_the_previous_install_whole() {
    for (change, says) in [
        ("ln -s /etc/hosts skills/pdf/hosts", "deny finding"),
        ("rm skills/pdf/SKILL.md", "has no skill at"),
        ("truncate -s 5M skills/pdf/SKILL.md", "4 MiB"),
    ] {
        let (w, repository) = installed();
        let before = tree(&w.ws);
        repository.commit(change);
        update(&w).fails().says(says);
        repository.sh("rm -r .git");
        update(&w).exits(1).says("cannot fetch");
        assert_eq!(tree(&w.ws), before, "{change}");
        w.run(&["verify"]).ok();
    }

    // The second folder cannot be staged, after the first was.
    let (w, repository) = installed();
    repository.commit("echo new > skills/pdf/guide.txt");
    w.sh("rm -r .claude/skills; : > .claude/skills");
    let before = tree(&w.ws);
    update(&w).exits(1).says(".claude/skills");
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn an_update_killed_at_any_moment_leaves_whole_folders_and_sync_finishes() {
    let (w, repository) = installed();
    let mut killed = 0;
    // Each round has new bytes and a later kill, until one gets through.
    for round in 0.. {
        let old = tree(&w.ws.join(PDF));
        repository
            .commit(&format!("for n in $(seq 20); do echo {round} > skills/pdf/$n.txt; done"));
        let new = tree(&repository.dir.join("skills/pdf"));
        let mut command = w.program("timeout");
        let delay = (0.01 * 1.25_f64.powi(round)).to_string();
        let run = Run::of(command.args(["-sKILL", &delay]).arg(bin()).args(["update", "--yes"]));
        for dir in [PDF, OTHER_PDF] {
            let now = tree(&w.ws.join(dir));
            assert!(now == old || now == new, "round {round}");
        }
        w.run(&["sync"]).ok();
        w.run(&["verify"]).ok();
        if run.status == 0 {
            break;
        }
        assert!(!run.stderr.contains("skillrein:"), "{run:?}");
        killed += 1;
    }
    assert!(killed > 0);
    assert!(!w.exists(".claude/.skillrein-staging"));
}

#[test]
fn two_installs_at_once_both_reach_the_lock() {
    let w = World::new();
    let adding = ["a", "b", "c"].map(|name| {
        w.command(&["add", &w.skill(name, &[]), "--yes"])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    adding.into_iter().for_each(|mut it| assert!(it.wait().unwrap().success()));
    assert_eq!(w.lock().matches("\napproval = ").count(), 3);
    w.run(&["verify"]).ok();
}

#[test]
fn an_update_changes_the_level_only_when_told() {
    let (w, repository) = (World::new(), Repository::new());
    w.add(&repository.url(), &["--level", "unverified"]).ok().omits("scratch");
    w.add(&repository.url(), &[]).ok().says("up to date");
    assert_eq!(w.row(PDF)["level"], "unverified");
    let raised = w.run(&["update", "--yes", "--level", "declared"]).ok();
    raised.says("before: level unverified").omits("scratch");
    assert_eq!(w.row(PDF)["level"], "declared");
}

#[test]
fn a_teammate_who_never_synced_reviews_only_the_diff_and_keeps_the_grants() {
    let (w, repository) = (World::new(), Repository::new());
    w.add(&repository.url(), &["--cap", "fs.read(docs)"]).ok();
    repository.commit("echo new >> skills/pdf/guide.txt");
    let mate = w.teammate();
    update(&mate).ok().says("+new").says("keeps 1 earlier grant").omits("holds");
    assert!(mate.lock().contains("fs.read(docs)"));
}

#[test]
fn approving_an_edit_to_a_checked_out_skill_shows_the_diff_against_the_lock() {
    let (w, _repository) = installed();
    let mate = w.teammate();
    mate.sh(&format!("cp -r {}/.claude .", w.ws.display()));
    mate.run(&["approve", ".claude/skills", "--yes"]).ok().says("pdf is approved already");
    mate.write(format!("{PDF}/guide.txt"), "one\ntwo\nmine\n");
    mate.run(&["approve", ".claude/skills", "--yes"]).ok().says("+mine").omits("holds");
}

#[test]
fn an_update_with_nothing_new_leaves_local_edits_where_they_are() {
    let (w, _repository) = installed();
    w.write(format!("{PDF}/notes.md"), "mine");
    update(&w).ok().says("unchanged at its source").says("added: notes.md");
    assert_eq!(w.read(format!("{PDF}/notes.md")), "mine");
    w.run(&["sync"]).ok().says("kept what was in");
    w.run(&["verify"]).ok();
}

#[test]
fn grants_that_were_taken_away_stay_away() {
    let (w, repository) = (World::new(), Repository::new());
    repository.commit("echo 'echo new > out/report' > skills/pdf/run.sh");
    w.add(&repository.url(), &[]).ok().says("grant fs.write.irrev(out/report)");
    w.write("out/report", "mine");
    let overwrite =
        || w.run(&["exec", "--skill", OTHER_PDF, "--", "sh", "-c", "echo new > out/report"]);
    w.run(&["approve", PDF, "--yes", "--cap", "fs.read(docs)"]).ok();
    overwrite().exits(77);

    repository.commit("echo 'echo new > out/index' >> skills/pdf/run.sh");
    update(&w)
        .ok()
        .says("no longer granted: fs.write.irrev(out/report)")
        .says("new grant fs.write.irrev(out/index)");
    overwrite().exits(77);
    repository.commit("echo more >> skills/pdf/guide.txt");
    update(&w)
        .ok()
        .says("still not granted: fs.write.irrev(out/report)")
        .says("keeps 2 earlier grants");
    for _ in 0..2 {
        w.run(&["rollback", "pdf", "--yes"]).ok().says("grant fs.read(docs)");
        overwrite().exits(77);
    }
    assert_eq!(w.read("out/report"), "mine");

    w.run(&["update", "--yes", "--cap", "fs.read(other)"]).ok();
    w.run(&["rollback", "pdf", "--yes"]).ok().says("still not granted: fs.read(docs)");
    assert!(!w.lock().contains("fs.read(docs)"));

    w.run(&["approve", PDF, "--yes", "--level", "unverified"]).ok();
    update(&w).ok().says("level unverified");
}

#[test]
fn a_version_that_the_lock_has_withdrawn_does_not_load() {
    let (w, repository) = installed();
    repository.commit("echo withdrawn > skills/pdf/guide.txt");
    update(&w).ok();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    let read = || mate.run(&["exec", "--skill", PDF, "--", "cat", &format!("{PDF}/guide.txt")]);
    read().ok().says("withdrawn");
    assert_eq!(mate.row(PDF)["status"], "pass");

    w.run(&["rollback", "pdf", "--yes"]).ok();
    mate.write("skillrein.lock", w.lock());
    read().exits(125).says("skillrein sync").omits("withdrawn").omits("skillrein approve");
    assert_eq!([&mate.row(PDF)["status"], &mate.row(PDF)["decision"]], ["drifted", "hidden"]);
    mate.write(format!("{PDF}/notes.md"), "an edit brings no fallback to it");
    read().exits(125).omits("withdrawn");
    mate.run(&["sync"]).ok();
    read().ok().says("one\ntwo\n");
}

#[test]
fn a_skill_that_the_lock_no_longer_lists_does_not_load() {
    let (w, _repository) = installed();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    let run = || mate.run(&["exec", "--skill", PDF, "--", "true"]);
    run().ok();
    assert_eq!(mate.row(PDF)["status"], "pass");

    mate.write("skillrein.lock", "format = 1\n");
    run().exits(125).says("skillrein.lock does not list it");
    assert_eq!([&mate.row(PDF)["status"], &mate.row(PDF)["decision"]], ["drifted", "hidden"]);
    mate.run(&["approve", PDF, "--yes"]).ok();
    run().ok();
}
