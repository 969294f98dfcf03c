use crate::support::{World, tree};

fn repository() -> World {
    let w = World::with_workspace("a, b: c");
    w.sh("git config --global user.name Tester; git config --global user.email tester@example.test
          git config --global url.https://made-up-token@example.test/.insteadOf https://example.test/
          git init -qb main; mkdir src; echo 1 > src/a; git add .; git commit -qm one; echo 2 > src/a; git commit -qam two");
    w
}

#[test]
fn additive_work_asks_nobody_even_under_an_unverified_skill() {
    let w = repository();
    w.sh("git pack-refs --all; echo 3 > src/a; git remote add origin https://example.test/o.git");
    for script in [
        "git status --short; git commit -qam three",
        "echo new > src/b; git add .; git commit -qm four; git tag v1",
        "git switch -qc topic; git remote add fork https://example.test/r.git; git config user.name Other",
        "mkdir sub; cd sub; git init -q; : > f; git add f; git commit -qm first",
    ] {
        w.unverified(script).ok();
        w.sh("git status; git fsck");
        w.audit_passes();
    }
    assert_eq!(w.sh("git log -1 --format='%s %an'"), "four Tester\n");
    w.exec(&[], "git config --global --list").ok().omits("made-up-token");
}

#[test]
fn losing_history_is_irreversible() {
    let w = repository();
    w.sh("git branch spare; git pack-refs --all");
    for script in [
        "git reset -q --soft HEAD~",
        "git commit -q --amend -m other",
        "git branch -D spare",
        ": > .git/logs/HEAD",
        "rm -r .git/objects/*",
        "echo junk > .git/HEAD",
        "git rev-parse HEAD > .git/shallow",
        "git config core.bare true",
    ] {
        w.unverified(script).exits(77);
    }
    w.exec(&[], "git commit -q --amend -m other; git gc -q").ok();
    w.sh("git fsck");
}

#[test]
fn whatever_git_would_later_run_is_protected() {
    let w = repository();
    w.sh("git remote add origin https://example.test/a; git config core.hooksPath tools/hooks; : > check.sh; ln -s ../../check.sh .git/hooks/pre-push");
    let before = tree(&w.ws);
    for script in [
        ": > .git/hooks/pre-commit",
        "mkdir -p tools/hooks; : > tools/hooks/pre-commit",
        "echo x > check.sh",
        "git config core.fsmonitor x",
        "git config include.path ../x",
        "git config --unset core.hooksPath",
        "git remote set-url origin https://example.test/b",
        "git remote add other ext::x",
        "echo .. > .git/commondir",
        "mkdir sub; echo 'gitdir: ../x' > sub/.git",
        "git init -q --bare sub; git -C sub config core.pager x",
        "git init -q sub; git -C sub config core.pager x",
    ] {
        w.granted(&["fs.write.irrev(**)"], script).exits(77).says("protected");
    }
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn git_mv_renames_a_folder_and_a_refreshed_index_does_not_block_undo() {
    for version in [2, 4] {
        let w = repository();
        w.sh(&format!("git update-index --index-version {version}"));
        w.exec(&[], "git mv src lib; git commit -qm moved").ok();
        let index = w.sh("sha256sum .git/index");
        assert_eq!(w.sh("touch lib/a; git status --short; git ls-files"), "lib/a\n");
        assert_ne!(w.sh("sha256sum .git/index"), index);
        w.audit_passes();
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("git status --short; git log -1 --format=%s; cat src/a"), "two\n2\n");
        w.sh("git rm -q --cached src/a");
        w.run(&["audit", "check"]).exits(1).says(".git/index");
    }
}

#[test]
fn a_linked_worktree_commits_to_its_repository() {
    let mut w = repository();
    w.sh("git worktree add -qb side ../side");
    let main = std::mem::replace(&mut w.ws, w.root.join("side"));
    w.unverified("echo x > new; git add new; git commit -qm side").ok();
    w.audit_passes();
    assert_eq!(w.sh("git status --short; git log -1 --format=%s side"), "side\n");
    w.exec(&[], "git commit -q --amend -m again").ok();
    w.exec(&[], ": > \"$(git rev-parse --git-common-dir)/hooks/pre-commit\"").exits(77);
    w.exec(&[], &format!("cat '{}/src/a'", main.display())).fails();

    // A `.git` file alone does not bring someone's repository into view.
    w.sh("mkdir ../impostor; cp .git ../impostor");
    w.ws = w.root.join("impostor");
    w.exec(&[], "git log").fails();
}

#[test]
fn undo_never_breaks_a_repository_that_has_moved_on() {
    let commit = "echo n > n; git add n; git commit -qm three";
    let w = repository();
    let before = tree(&w.ws);
    w.exec(&[], commit).ok();
    w.run(&["undo"]).ok();
    assert_eq!(tree(&w.ws), before);

    w.exec(&[], commit).ok();
    w.sh("git branch keep");
    w.run(&["undo"]).ok();
    assert_eq!(
        w.sh("git fsck; git log -1 --format=%s main; git log -1 --format=%s keep"),
        "two\nthree\n"
    );

    w.exec(&[], "echo m > m; git add m; git commit -qm four").ok();
    w.sh("git commit -qm five --allow-empty");
    w.run(&["undo", "--skip-edited"]).ok().says(".git is left whole");
    assert_eq!(w.sh("git fsck --no-dangling; git log -2 --format=%s"), "five\nfour\n");
}

#[test]
fn another_repository_has_no_bookkeeping() {
    let w = repository();
    w.sh("mkdir ~/docs; git clone -q . ~/docs/other");
    let caps = ["fs.write.irrev(~/docs/notes.txt)", "fs.read(~/docs)"];
    w.granted(&caps, "git -C ~/docs/other commit -qm x --allow-empty").exits(77);
    w.granted(&caps[..1], "git init -q ~/docs").exits(77);
}

#[test]
fn paused_and_nested_work_needs_no_person_while_no_skill_is_active() {
    let w = repository();
    w.sh("git switch -qc side HEAD~; echo 3 > src/a; git commit -qam side; git commit -qm more --allow-empty");
    for script in [
        "! git rebase main",
        "git rebase --abort",
        "git branch spare; git config branch.spare.vscode-merge-base origin/main",
        "git branch -d spare",
        "git bisect start",
        "git bisect reset",
        "git sparse-checkout set src",
        "git clone -q --no-hardlinks . copy",
        "rm -rf copy",
    ] {
        w.exec(&[], script).ok();
    }
    w.exec(&[], "! git rebase --exec true main").exits(77).says("git-rebase-todo");
    w.exec(&[], "rm -rf .git").exits(77);
}

#[test]
fn git_does_not_quietly_record_what_only_the_sandbox_showed() {
    let w = repository();
    w.sh(&format!(
        "mv {} s; mkdir keys; : > keys/k; git add .; git commit -qm more",
        w.skill("s", &[("text", "1")])
    ));
    w.policy(&[("deny", "fs.read(keys)")]);
    w.exec(&[], "echo 3 > src/a; git commit -qam edit").ok();
    assert_eq!(w.sh("git show --format= --name-only"), "src/a\n");

    w.approve("s", &[]);
    w.sh("echo 2 > s/text; git commit -qam mine");
    w.exec(&["--skill", "s"], "git commit -qam theirs").exits(77).omits("skillrein approve");
}

#[test]
fn an_ignore_file_holds_wherever_the_settings_name_it() {
    let global = "git config --global core.excludesFile";
    for (setting, variable) in [
        (format!("{global} '~/ignore'"), None),
        (format!("ln -s dotfiles/linked ~/link; mkdir ~/dotfiles; mv ~/ignore ~/dotfiles/linked; {global} ~/link"), None),
        ("git config core.excludesFile ~/ignore".to_owned(), None),
        ("rm ~/.gitconfig; git config core.excludesFile ~/ignore".to_owned(), None),
        ("git config -f ~/work core.excludesFile ~/ignore; git config include.path '~/work'".to_owned(), None),
        ("git config -f ~/work core.excludesFile ~/ignore; git config --global \"includeIf.gitdir:$PWD/.path\" ~/work".to_owned(), None),
        ("git config -f ~/moved core.excludesFile ~/ignore".to_owned(), Some("GIT_CONFIG_GLOBAL")),
        ("mkdir -p ~/moved/git; mv ~/ignore ~/moved/git".to_owned(), Some("XDG_CONFIG_HOME")),
    ] {
        let w = repository();
        w.sh(&format!("echo '*.private' > ~/ignore; touch a.txt b.private; {setting}"));
        let mut command = w.exec_command(&[], "git add -A; git diff --cached --name-only");
        command.env("SKILLREIN_HOME", w.root.join("own")).envs(variable.map(|name| (name, w.home.join("moved"))));
        assert_eq!(crate::Run::of(&mut command).ok().stdout, "a.txt\n", "{setting}");
    }
}

#[test]
fn a_new_repository_gets_the_persons_template() {
    let w = repository();
    w.sh("mkdir -p ~/template/info new; echo '*.private' > ~/template/info/exclude
          git config --global init.templateDir '~/template'; touch new/a.txt new/b.private");
    let run = w.exec(&[], "cd new; git init -q; git add -A; git diff --cached --name-only").ok();
    assert_eq!(run.stdout, "a.txt\n");
}

#[test]
fn the_persons_hooks_and_filters_run_and_no_setting_uncovers_a_credential() {
    let w = repository();
    w.sh(r#"mkdir ~/hooks ~/.ssh; printf '#!/bin/sh\n! git diff --cached | grep -q forbidden' > ~/check; chmod +x ~/check
            ln -s ../check ~/hooks/pre-commit; git config --global core.hooksPath ~/hooks
            echo '*.nb filter=strip' > ~/attributes; git config --global core.attributesFile ~/attributes
            echo 'sed /output/d' > ~/strip; git config --global filter.strip.clean 'sh ~/strip'
            echo made-up-key > ~/.ssh/id; git config mailmap.file ~/.ssh/id"#);
    w.exec(&[], "printf 'code\\noutput\\n' > a.nb; git add a.nb; git commit -qm three").ok();
    assert_eq!(w.sh("git show HEAD:a.nb"), "code\n");
    w.exec(&[], "echo forbidden > b; git add b; git commit -qm four").exits(1);
    w.exec(&[], "cat ~/.ssh/id").fails().omits("made-up-key");
}

#[test]
fn git_does_not_run_as_if_settings_that_cannot_be_read_were_empty() {
    let w = repository();
    w.sh("echo '[core' >> ~/.gitconfig");
    w.exec(&[], "git status").fails().says("could not be read");
}
