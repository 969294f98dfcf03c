//! `add`, `sync` and `verify` against skillrein.lock.

use crate::{
    fixtures::{OTHER_PDF, PDF, Repository, installed},
    support::{Run, World, tree},
};

#[test]
fn a_teammate_gets_exactly_the_locked_bytes_after_the_source_moves_on() {
    let (w, repository) = (World::new(), Repository::new());
    let commit = repository.commit(
        "cd skills/pdf; echo 'echo hi' > run.sh; chmod +x run.sh; ln -s run.sh run
         echo '{}' > metadata.json; printf x > \"$(printf 'caf\\351 \"1\".txt')\"",
    );
    w.add(&repository.url(), &["--cap", "fs.write.irrev(out/**)"]).ok();
    assert_eq!(tree(&w.ws.join(PDF)), tree(&repository.dir.join("skills/pdf")));
    let digest = w.run(&["digest", PDF]).stdout;
    for part in [&commit, digest.trim(), "fs.write.irrev(out/**)", "BEGIN SSH SIGNATURE"] {
        assert!(w.lock().contains(part), "{part}");
    }
    repository.commit("echo changed >> skills/pdf/SKILL.md");

    let mate = w.teammate();
    mate.run(&["verify"]).exits(1).says("not installed").says("skillrein sync");
    mate.run(&["sync"]).ok();
    assert_eq!(tree(&mate.ws), tree(&w.ws));
    mate.run(&["verify"]).ok();
    let row = mate.row(OTHER_PDF);
    assert_eq!([&row["status"], &row["level"]], ["pass", "declared"]);
    assert!(row["source"].as_str().unwrap().contains(&commit[..12]));
    assert_eq!(mate.operator_log().matches("\"skill.installed\"").count(), 2);
    mate.run(&["sync"]).ok().says("up to date");
    assert_eq!(mate.operator_log().matches("\"skill.installed\"").count(), 2);
}

#[test]
fn nothing_is_installed_on_the_word_of_an_untrusted_approver() {
    let (w, _repository) = installed();
    let other = w.stranger();
    other.run(&["sync"]).exits(1).says("not in the trust root").says("trust add");
    other.run(&["trust", "add", &w.public_key()]).ok();
    other.run(&["sync"]).exits(1).says("may attest unverified").says("--level declared");
    assert!(!other.exists(".claude"));

    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    mate.run(&["trust", "revoke", &w.public_key()]).ok();
    mate.run(&["sync"]).exits(1).says("revoked");
    assert_eq!(mate.row(PDF)["status"], "deny");
}

#[test]
fn a_commit_that_is_no_tip_is_fetched_and_never_replaced_by_a_branch() {
    let (w, repository) = (World::new(), Repository::new());
    let old = repository.commit("echo old > skills/pdf/guide.txt");
    let new = repository.commit("echo new > skills/pdf/guide.txt");
    w.add(&repository.url(), &["--ref", &old[..9]]).ok();
    // The first protocol hands out only tips.
    for protocol in [0, 2] {
        let mate = w.teammate();
        mate.sh(&format!("git config --global protocol.version {protocol}"));
        mate.run(&["sync"]).ok();
        assert_eq!(mate.read(format!("{PDF}/guide.txt")), "old\n");
    }

    repository.sh(&format!(
        "git checkout -q --orphan fresh; git commit -qm c; git branch -qD main
         git reflog expire --expire=now --all; git gc -q --prune=now
         git update-ref refs/heads/{old} HEAD; ! git cat-file -e {new}"
    ));
    let mate = w.teammate();
    mate.run(&["sync"]).exits(1).says(&format!("has no commit {old}"));
    assert!(!mate.exists(PDF));
}

#[test]
fn a_folder_that_changed_fails_by_naming_the_files() {
    let w = World::new();
    let dir = w.skill("pdf", &[("a.txt", "1")]);
    w.add(&dir, &[]).ok();
    let lock = w.lock();
    w.write(format!("{dir}/a.txt"), "2");
    let mate = w.teammate();
    mate.run(&["sync"]).exits(1).says("does not hold the locked bytes").says("changed: a.txt");
    assert!(!mate.exists(PDF));

    w.sh(&format!("rm -r .claude .agents {dir}"));
    mate.run(&["sync"]).exits(1).says("no such folder");
    w.run(&["sync"]).ok();
    assert_eq!((w.read(format!("{PDF}/a.txt")), w.lock()), ("1".to_owned(), lock));
}

#[test]
fn verify_needs_only_the_checkout_and_the_approvers_key() {
    let (w, repository) = installed();
    drop(repository);
    let checkout = || {
        let ci = w.teammate();
        ci.sh(&format!("cp -r {}/. .", w.ws.display()));
        ci
    };
    checkout().run(&["verify"]).ok().says("pass");
    checkout().run(&["verify", PDF]).ok();

    let ci = checkout();
    ci.sh(&format!("cd {PDF}; echo x >> SKILL.md; rm guide.txt; : > new.txt"));
    let run = ci.run(&["verify", PDF]).exits(1).says("drifted");
    run.says("changed: SKILL.md").says("missing: guide.txt").says("added: new.txt");
    ci.approve(PDF, &[]);
    ci.run(&["verify"]).exits(1).says("differs from its entry in skillrein.lock");
}

#[test]
fn git_settings_change_no_byte_and_run_nothing() {
    let (w, repository) = (World::new(), Repository::new());
    repository.commit("printf 'a\\r\\nb\\r\\n' > skills/pdf/dos.txt");
    repository.commit("echo '*.md eol=crlf filter=mark ident export-ignore' > .gitattributes");
    w.sh("mkdir ~/hooks; printf '#!/bin/sh\\ntouch ~/ran\\n' > ~/hooks/reference-transaction
          cp ~/hooks/reference-transaction ~/hooks/post-checkout; chmod +x ~/hooks/*
          git config --global core.hooksPath ~/hooks; git config --global core.autocrlf true
          git config --global filter.mark.smudge 'touch ~/ran'");
    let mut add = w.command(&[
        "add",
        &repository.url(),
        "--yes",
        "--ref",
        &repository.sh("git rev-parse --short HEAD"),
    ]);
    Run::of(add.env("GIT_DIR", "/nowhere").env("GIT_OBJECT_DIRECTORY", "/nowhere")).ok();
    assert_eq!(tree(&w.ws.join(PDF)), tree(&repository.dir.join("skills/pdf")));
    assert_eq!(w.read(format!("{PDF}/dos.txt")), "a\r\nb\r\n");
    assert!(!w.exists(w.home.join("ran")));

    w.write(format!("{PDF}/guide.txt"), "one\r\ntwo\r\n");
    w.write(format!("{PDF}/dos.txt"), "a\nb\n");
    let run = w.run(&["verify"]).exits(1);
    run.says("only line ends changed: guide.txt").says("only line ends changed: dos.txt");
}

#[test]
fn a_checkout_is_pinned_by_its_commit_and_not_its_working_files() {
    let (w, repository) = installed();
    let other = World::new();
    other.sh(&format!("git -c core.autocrlf=true clone -q {} ../clone", repository.url()));
    other.add("../clone", &[]).ok();
    assert_eq!(other.row(PDF)["digest"], w.row(PDF)["digest"]);
    assert!(other.lock().contains("source = \"../clone\""));
}

#[test]
fn using_a_skill_raises_no_alarm_and_sync_clears_what_it_left() {
    let (w, repository) = (World::new(), Repository::new());
    repository.commit("cd skills/pdf; echo 'import b' > a.py; : > b.py; : > .DS_Store");
    w.add(&repository.url(), &[]).ok();
    assert!(!w.exists(format!("{PDF}/.DS_Store")));
    w.sh(&format!("python3 {PDF}/a.py; test -d {PDF}/__pycache__"));
    w.run(&["verify"]).ok();
    w.run(&["sync"]).ok();
    assert!(!w.exists(format!("{PDF}/__pycache__")));
}

#[test]
fn an_edited_lock_installs_nothing() {
    let (w, repository) = installed();
    let digest = w.run(&["digest", PDF]).stdout;
    let (digest, zeros) = (format!("digest = \"{}\"", digest.trim()), "0".repeat(64));
    let source = format!("source = \"{}\"", repository.dir.display());
    for (from, to, status, says) in [
        ("\"caps\":[]", "\"caps\":[\"fs.read(~/)\"]", 1, "signature does not match"),
        (
            &digest,
            &format!("digest = \"sha256:{zeros}\""),
            1,
            "digest in the lock was not approved",
        ),
        (&source, "source = \"../elsewhere\"", 1, "source in the lock was not approved"),
        ("\"guide.txt\" = \"f", "\"guide.txt\" = \"x", 1, "list of files"),
        ("skill.pdf", "skill.other", 1, "named pdf"),
        ("skill.pdf", "skill.\"../up\"", 2, "not a skill name"),
        ("\".claude/skills\"", "\".git/hooks\"", 2, "not an agent's skill folder"),
        ("\"skills/pdf\"", "\"../pdf\"", 2, "leaves its source"),
        ("commit = \"", "commit = \"--", 2, "not a commit"),
        ("commit = ", "comit = ", 2, "skillrein.lock:7:1"),
        ("format = 1", "novel = 1\nformat = 2", 2, "format 2"),
        ("commit = ", "<<<<<<< HEAD\ncommit = ", 2, "merge conflict"),
    ] {
        let mate = w.teammate();
        assert!(w.lock().contains(from), "{from}");
        mate.write("skillrein.lock", w.lock().replace(from, to));
        mate.run(&["sync"]).exits(status).says(says);
        assert_eq!(tree(&mate.ws).len(), 1, "{to}");
        mate.sh(&format!("cp -r {}/.claude {0}/.agents .", w.ws.display()));
        mate.run(&["verify"]).exits(status);
    }
}

#[test]
fn a_lock_saved_by_another_editor_still_holds_and_is_left_alone() {
    let (w, _repository) = installed();
    let (mate, saved) = (w.teammate(), format!("\u{feff}{}", w.lock().replace('\n', " \r\n")));
    mate.write("skillrein.lock", &saved);
    mate.run(&["sync"]).ok();
    mate.run(&["verify"]).ok();
    assert_eq!(mate.lock(), saved);
}

#[test]
fn a_namesake_from_another_source_is_refused_until_told_and_inherits_nothing() {
    let (w, one, other) = (World::new(), Repository::new(), Repository::new());
    other.commit("echo other > skills/pdf/guide.txt");
    w.add(&one.url(), &["--cap", "net.egress(example.com)"]).ok();
    let before = tree(&w.ws);
    w.add(&other.url(), &[]).exits(1).says("already installed").says("--replace");
    assert_eq!(tree(&w.ws), before);
    w.add(&other.url(), &["--replace"]).ok();
    assert_eq!(w.read(format!("{PDF}/guide.txt")), "other\n");
    assert!(!w.lock().contains("example.com"));

    let w = World::new();
    w.write(format!("{PDF}/SKILL.md"), "Mine.");
    w.add(&one.url(), &[]).exits(1).says("already holds another skill");
    w.add(&one.url(), &["--replace"]).ok().says("kept what was in");
    assert_eq!(
        w.sh(&format!("cat {}/installs/*/kept/*/pdf/SKILL.md", w.state().display())),
        "Mine."
    );
}

#[test]
fn installs_are_real_folders_and_never_follow_a_link_out() {
    let (w, _repository) = installed();
    let mate = w.teammate();
    mate.skill_at(mate.root.join("store/pdf"));
    mate.sh("mkdir -p .agents/skills .claude/skills
             ln -s ../../../store/pdf .agents/skills/pdf; ln -s ../../.agents/skills/pdf .claude/skills/pdf");
    mate.run(&["sync"]).ok();
    assert!(!mate.ws.join(OTHER_PDF).is_symlink() && mate.ws.join(PDF).is_symlink());
    assert!(!mate.exists("../store/pdf/guide.txt"));
    mate.run(&["verify"]).ok();

    for target in ["../../skills", "../src"] {
        let mate = w.teammate();
        mate.sh(&format!("mkdir .claude; cd .claude; mkdir {target}; ln -s {target} skills"));
        mate.run(&["sync"]).exits(1).says("is a link to");
        assert!(!mate.exists(PDF) && !mate.exists(OTHER_PDF));
    }
}

#[test]
fn exec_grants_what_a_teammate_approved_and_runs_the_locked_bytes() {
    let (w, repository) = (World::new(), Repository::new());
    repository.commit("echo 'echo locked > out.txt' > skills/pdf/run.sh");
    w.add(&repository.url(), &["--cap", "fs.write.irrev(out.txt)"]).ok();
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    mate.write(format!("{PDF}/run.sh"), "echo edited > out.txt");
    mate.write("out.txt", "");
    let script = format!("{PDF}/run.sh");
    mate.run(&["exec", "--broker", "deny-all", "--skill", PDF, "--", "sh", &script]).ok();
    assert_eq!(mate.read("out.txt"), "locked\n");
}

#[test]
fn a_lock_cannot_bring_back_a_version_that_its_publisher_replaced() {
    let w = World::new();
    let (dir, key) = (w.skill("pdf", &[]), w.keygen("acme"));
    let sign = || w.run(&["sign", &dir, "--key", &key, "--source", &dir]).ok();
    sign();
    w.add(&dir, &[]).ok();
    let mut lock: toml::Value = toml::from_str(&w.lock()).unwrap();
    for (key, file) in [("approval", "manifest.json"), ("signature", "manifest.json.sig")] {
        lock["skill"]["pdf"][key] = w.read(format!("{dir}/.skill-meta/{file}")).into();
    }
    let mate = World::new();
    mate.run(&["trust", "add", &format!("{key}.pub")]).ok();
    mate.write("skillrein.lock", toml::to_string(&lock).unwrap());
    mate.run(&["sync"]).ok();

    w.write(format!("{dir}/fix.txt"), "");
    sign();
    mate.run(&["verify", &dir]).ok();
    mate.run(&["sync"]).exits(1).says("older than");
    assert_eq!(mate.row(PDF)["status"], "drifted");
}
