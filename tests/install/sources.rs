//! What `add` takes as a source, and the policy over sources.

use std::{fs, os::unix::net::UnixListener, thread, time::Duration};

use crate::{
    fixtures::{PDF, Repository},
    support::{Run, World, tree},
};

#[test]
fn a_source_with_several_skills_asks_which() {
    let (w, repository) = (World::new(), Repository::new());
    repository.commit("mkdir plugin; cp -r skills/pdf plugin/doc; cp -r skills/pdf doc; cp -r doc skills/pdf/inner");
    let url = repository.url();
    w.add(&url, &[]).exits(2).says("holds 3 skills").says("--skill");
    w.add(&url, &["--skill", "absent"]).exits(2).says("pdf");
    w.add(&url, &["--skill", "doc", "--skill", "absent"]).exits(2);
    assert!(tree(&w.ws).is_empty());
    w.add(&url, &["--skill", "plugin/doc", "--into", ".gemini/skills"]).ok();
    assert!(w.exists(".gemini/skills/doc/SKILL.md") && !w.exists(".claude"));

    let w = World::new();
    w.add(&url, &["--all"]).ok().says("another skill has the name: plugin/doc");
    assert_eq!(w.sh("ls .claude/skills"), "doc\ninner\npdf\n");
    w.run(&["verify"]).ok().says("inner");
}

#[test]
fn a_repository_that_is_one_skill_takes_the_repositorys_name() {
    let (w, repository) = (World::new(), Repository::new());
    repository
        .commit("mv skills/pdf/* .; echo 'version https://git-lfs.github.com/spec/v1' > big.bin");
    repository.sh(
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor; git commit -qm c",
    );
    w.serve("https://git.example.com/acme/reader.git", &repository);
    let run = w.add("https://git.example.com/acme/reader.git", &[]).ok();
    run.says("vendor is a submodule that a clone leaves empty");
    assert_eq!(w.sh("ls -A .claude/skills/reader"), "SKILL.md\nbig.bin\nguide.txt\n");
}

#[test]
fn a_skill_already_in_place_or_in_the_project_is_locked_by_a_relative_path() {
    let w = World::new();
    w.skill_at(PDF);
    w.add(&format!("{PDF}/SKILL.md"), &[]).ok();
    assert!(w.lock().contains("source = \"./.claude/skills/pdf\""));
    w.write(format!("{PDF}/more.txt"), "");
    w.run(&["update", "--yes"]).ok();
    assert!(w.exists(".agents/skills/pdf/more.txt"));
    w.run(&["verify"]).ok();
}

#[test]
fn skills_added_in_the_home_folder_are_checked_from_any_project() {
    let (w, repository) = (World::new(), Repository::new());
    let mut add = w.command(&["add", &repository.url(), "--yes", "--into", ".claude/skills"]);
    Run::of(add.current_dir(&w.home)).ok();
    w.run(&["verify"]).ok().says("~/.claude/skills/pdf");
    w.sh("rm ~/.claude/skills/pdf/SKILL.md");
    w.run(&["verify"]).exits(1).says("not installed");
}

#[test]
fn arguments_never_reach_git_as_options() {
    let (w, repository) = (World::new(), Repository::new());
    w.run(&["add", "--yes", "--", "--upload-pack=touch ran"]).exits(2).says("not a source");
    w.add("ext::sh -c touch% ran", &[]).exits(2).says("not a source");
    w.add(&repository.url(), &["--ref=--upload-pack=touch"]).exits(2).says("not a branch");
    w.add(&repository.url(), &["--ref", "main:refs/heads/x"]).exits(2).says("not a branch");
    w.add(&repository.url(), &["--ref", "absent"]).exits(1).says("cannot fetch absent");
    w.add("acme/skills", &[]).exits(2).says("whole URL");
    w.run(&["sync"]).exits(2).says("no skillrein.lock");
    assert!(tree(&w.ws).is_empty());
}

#[test]
fn a_tree_that_git_would_not_check_out_writes_nothing() {
    for entries in [
        "040000 tree $inner\\t..",
        "040000 tree $inner\\t.GIT",
        "120000 blob $link\\tout\\n040000 tree $inner\\tout",
    ] {
        let (w, repository) = (World::new(), Repository::new());
        repository.sh(&format!(
            "blob=$(git rev-parse HEAD:skills/pdf/SKILL.md)
             link=$(printf {} | git hash-object -w --stdin)
             inner=$(printf \"100644 blob $blob\\tescaped\\n\" | git mktree)
             top=$(printf \"100644 blob $blob\\tSKILL.md\\n{entries}\\n\" | git mktree)
             git update-ref HEAD $(git commit-tree -m c $top)",
            w.ws.display()
        ));
        w.add(&repository.url(), &[]).exits(1);
        assert_eq!(w.sh(&format!("find {} -name escaped", w.root.display())), "", "{entries}");
    }
}

const ACME: &str = "https://git.example.com/acme/skills";
const LOOKALIKE: &str = "https://git.example.com/acme-labs/skills";

fn with_policy(repository: &Repository) -> World {
    let w = World::new();
    w.sh(&format!(
        "for url in {ACME} {LOOKALIKE}; do git config --global --add 'url.{}.insteadOf' $url; done",
        repository.url()
    ));
    w.write(w.config().join("policy.toml"), "[sources]\nallow = [\"git.example.com/acme\"]\n");
    w
}

#[test]
fn policy_limits_sources_and_a_project_can_only_tighten_it() {
    let repository = Repository::new();
    let w = with_policy(&repository);
    w.write(".skillrein/policy.toml", "[sources]\nallow = [\"git.example.com\", \"/\"]\n");
    w.add(LOOKALIKE, &[]).exits(1).says("policy.toml does not allow").says("git.example.com/acme");
    w.add(&w.skill("local", &[]), &[]).exits(1).says("does not allow");
    assert!(!w.exists("skillrein.lock"));
    w.add(ACME, &[]).ok();
    w.run(&["verify"]).ok();

    w.write(
        ".skillrein/policy.toml",
        "[sources]\nallow = [\"https://git.example.com/acme/vetted/*\"]\n",
    );
    for command in [&["sync"][..], &["update", "--yes"], &["verify"]] {
        w.run(command).exits(1).says(".skillrein/policy.toml does not allow");
    }
    w.write(".skillrein/policy.toml", "[sources]\nallow = [\"*.example.com\"]\n");
    w.run(&["sync"]).exits(2).says("policy.toml:2:");
}

#[test]
fn a_skill_copied_in_by_hand_is_reported_even_once_approved() {
    let w = with_policy(&Repository::new());
    w.skill_at(PDF);
    w.write(
        "skills-lock.json",
        format!(r#"{{"version":1,"skills":{{"pdf":{{"source":"{ACME}","sourceType":"git"}}}}}}"#),
    );
    w.run(&["status"]).ok().says("does not allow skills from");
    w.run(&["approve", PDF, "--yes"]).ok().says("will not load, even once approved");
    w.run(&["verify"]).exits(1).says("does not allow skills from");
    assert_eq!([&w.row(PDF)["status"], &w.row(PDF)["decision"]], ["deny", "hidden"]);
    w.write(w.config().join("policy.toml"), "[sources]\nallow = [\"./.claude/skills\"]\n");
    w.run(&["verify"]).ok();
}

#[test]
fn exec_honours_a_committed_lock_without_sync_and_the_policy_over_sources() {
    let (repository, w) = (Repository::new(), World::new());
    w.serve(ACME, &repository);
    w.add(ACME, &["--cap", "fs.write.irrev(out.txt)"]).ok();
    let mate = w.teammate();
    mate.sh(&format!("cp -r {}/.claude .; echo old > out.txt", w.ws.display()));
    let exec = || mate.run(&["exec", "--skill", PDF, "--", "sh", "-c", "echo new >> out.txt"]);
    exec().ok();

    mate.write(
        mate.config().join("policy.toml"),
        "[sources]\nallow = [\"git.example.com/other\"]\n",
    );
    exec().fails().says("does not allow skills from");
    assert_eq!(mate.read("out.txt"), "old\nnew\n");
}

/// A socket makes a folder unreadable as a skill. Here one comes and goes, so that one reading of
/// the folder can fail and the next succeed.
#[test]
fn a_folder_that_is_unreadable_for_a_moment_is_still_held_to_the_policy_over_sources() {
    let w = World::new();
    w.skill_at(PDF);
    (0..100).for_each(|n| _ = w.write(format!("{PDF}/{n}.txt"), "text"));
    w.approve(PDF, &[]);
    let resolve = || w.run(&["provider", "resolve", PDF]).ok();
    resolve().says(r#""decision":"current""#);
    let (outside, inside) = (w.ws.join("socket"), w.ws.join(PDF).join("socket"));
    UnixListener::bind(&outside).unwrap();
    fs::rename(&outside, &inside).unwrap();
    resolve().says(r#""status":"error","decision":"hidden""#);

    w.write(w.config().join("policy.toml"), "[sources]\nallow = [\"git.example.com/acme\"]\n");
    thread::scope(|scope| {
        let asking = scope.spawn(|| {
            for _ in 0..100 {
                resolve().says(r#""decision":"hidden""#);
            }
        });
        while !asking.is_finished() {
            for (from, to) in [(&inside, &outside), (&outside, &inside)] {
                fs::rename(from, to).unwrap();
                thread::sleep(Duration::from_micros(200));
            }
        }
    });
}
