//! Git's cases in each of its formats, and with its configuration in each place that it reads.

use crate::support::{Run, World, tree};

/// The options of `git init`, and what is done to the repository afterwards.
type Format = (&'static str, &'static str);

const PLAIN: Format = ("", "");
const SHA256: Format = ("--object-format=sha256", "");
const REFTABLE: Format = ("--ref-format=reftable", "");
const SPLIT: Format = ("", "git config core.splitIndex true; git update-index --split-index");
/// Git then makes a new shared index whenever it writes the index.
const ALL_AT_ONCE: Format = (
    "--object-format=sha256 --ref-format=reftable",
    "git config core.splitIndex true; git config splitIndex.maxPercentChange 0
     git update-index --index-version 4; git update-index --split-index",
);
const FORMATS: [Format; 5] = [PLAIN, SHA256, REFTABLE, SPLIT, ALL_AT_ONCE];

const ANYTHING: [&str; 1] = ["fs.write.irrev(**)"];

fn repository((options, afterwards): Format) -> World {
    let w = World::new();
    println!("git init {options}; {afterwards}");
    w.write(w.home.join(".gitconfig"), "[user]\nname = Tester\nemail = tester@example.test\n");
    w.sh(&format!(
        "git init -qb main {options}; git commit -qm none --allow-empty
         mkdir src; echo 1 > src/a; git add .; git commit -qm one\n{afterwards}"
    ));
    w
}

#[test]
fn a_commit_asks_nobody_passes_the_check_and_can_be_undone_in_every_format() {
    for format in FORMATS {
        let w = repository(format);
        w.sh("echo 2 > src/a");
        w.unverified(
            "git status -s; : > b; git add .; git commit -qm two; git tag v1; git switch -qc topic",
        )
        .ok();
        assert_eq!(w.sh("touch -d 2001-01-01 b; git status -s; git log -1 --format=%s"), "two\n");
        w.run(&["audit", "check"]).ok();
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("git fsck --no-dangling; git status -sb; git tag"), "## main\n M src/a\n");
        w.sh("git add src/a");
        w.run(&["audit", "check"]).exits(1).says(".git/index");
    }
}

#[test]
fn a_commit_beside_a_running_command_passes_the_check_in_the_other_formats() {
    for format in [SPLIT, ALL_AT_ONCE] {
        let w = repository(format);
        w.installed("s", &[], &[]);
        let mut agent = w.agent();
        agent.activate("s");
        let running = agent.hold("", "");
        for script in [": > b; git add b; git commit -qm two", "git commit -qm three --allow-empty"]
        {
            agent.exec(script).ok();
            w.sh("touch -d 2001-01-01 src/a; git status");
        }
        agent.release(running).ok();
        agent.close();
        w.run(&["audit", "check"]).ok();
        assert_eq!(w.sh("git fsck --no-dangling; git log -2 --format=%s"), "three\ntwo\n");
    }
}

#[test]
fn losing_history_in_a_reftable_is_irreversible() {
    let w = repository(REFTABLE);
    w.sh("git branch spare; git commit -qm lost --allow-empty; git reset -q HEAD~");
    for script in [
        "git commit -q --amend -m other",
        "git branch -D spare",
        "git reflog expire --expire=all --all",
        "git replace HEAD HEAD~",
        ": > .git/reftable/tables.list",
        "rm .git/reftable/*.ref",
        "git config extensions.refStorage files",
    ] {
        w.unverified(script).exits(77);
    }
    w.exec(&[], "git commit -q --amend -m other").ok();
    w.unverified("git init -q --ref-format=reftable sub; git -C sub commit -qm one --allow-empty")
        .ok();
}

#[test]
fn a_linked_worktree_commits_whatever_the_format() {
    let mut w = repository(ALL_AT_ONCE);
    w.sh("git worktree add -qb side ../side");
    w.ws = w.root.join("side");
    w.unverified(": > new; git add new; git commit -qm side").ok();
    assert_eq!(w.sh("touch -d 2001-01-01 new; git status -s; git log -1 --format=%s"), "side\n");
    w.run(&["audit", "check"]).ok();
    w.unverified("git reset -q --soft HEAD~").exits(77);
}

#[test]
fn a_split_index_is_never_left_without_its_shared_index() {
    let w = repository(ALL_AT_ONCE);
    w.sh("git config splitIndex.sharedIndexExpire now; touch -d 2001-01-01 src/a");
    w.unverified("git status -s").ok();
    w.unverified("rm .git/sharedindex.*").exits(77);
    w.unverified(": > b; git add b").ok();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("git ls-files"), "src/a\n");

    w.sh("git config splitIndex.sharedIndexExpire 1.day.ago");
    w.unverified(": > b; git add b").ok();
    w.sh("touch -d 2001-01-01 b .git/sharedindex.*; git status");
    w.run(&["undo"]).fails().says("needs a shared index");
    assert_eq!(w.sh("git ls-files"), "b\nsrc/a\n");
}

#[test]
fn a_split_index_stages_what_git_says() {
    use skillrein_core::audit::git_index::{Index, read_whole};
    for version in [2, 4] {
        let w = repository(PLAIN);
        // Long runs of replaced and of untouched entries, and a long path before a short one.
        w.sh(&format!(
            "git config splitIndex.maxPercentChange 100; touch $(seq 1000 1400) $(printf 'a%0200d' 0) b
             git add .; git update-index --index-version {version}; git update-index --split-index
             chmod +x 10* 11*; rm 1003 1399; touch 1200a; git add .; : > z; git add -N z"
        ));
        let index = w.ws.join(".git/index");
        assert!(Index::parse(&std::fs::read(&index).unwrap()).is_none());
        let joined = read_whole(&index).unwrap();
        w.sh("git update-index --no-split-index");
        let whole = std::fs::read(&index).unwrap();
        assert_eq!(Index::parse(&joined).unwrap().staged(), Index::parse(&whole).unwrap().staged());
    }
}

#[test]
fn a_secret_file_in_git_is_masked_in_every_format() {
    for format in [SHA256, REFTABLE, SPLIT, ALL_AT_ONCE] {
        let w = repository(format);
        w.sh("echo A=LiveValue7731a > .env; git add .env; git commit -qm secret; git gc -q
              echo B=LiveValue7731b >> .env; git commit -qam more; echo 2 > src/a");
        let state = || w.sh("cat .env; git ls-files -vs .env; git ls-tree HEAD .env");
        let before = state();
        let script = "git log -p --all; git cat-file --batch-all-objects --batch | tr -d '\\0'
                      git commit -qam two; test -z \"$(git status -s)\"";
        w.granted(&[], script).ok().omits("LiveValue").says("B=skillrein-placeholder");
        assert_eq!(state(), before);
        assert_eq!(w.sh("git fsck --no-dangling; git status -s; git log -1 --format=%s"), "two\n");
        w.run(&["audit", "check"]).ok();
    }
}

/// Each is a script in which `put COMMAND…` gives the settings to that command, with the folder that
/// git then runs in and the variables that it needs.
const PLACES: [(&str, &str, &str); 14] = [
    ("put git config", ".", ""),
    ("put git config --global", ".", ""),
    ("mkdir -p ~/.config/git; put git config -f ~/.config/git/config", ".", ""),
    ("mkdir -p ~/moved/git; put git config -f ~/moved/git/config", ".", "XDG_CONFIG_HOME=~/moved"),
    ("put git config -f ~/moved", ".", "GIT_CONFIG_GLOBAL=~/moved"),
    ("put git config -f ~/system", ".", "GIT_CONFIG_SYSTEM=~/system"),
    (
        "",
        ".",
        "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=tools/hooks \
      GIT_CONFIG_PARAMETERS=\"'core.fsmonitor=tools/watch' 'filter.f.clean=sh strip'\"",
    ),
    (
        "git config include.path ../one; git config -f one include.path two; put git config -f two",
        ".",
        "",
    ),
    ("git config --global includeIf.onbranch:later.path more; put git config -f ~/more", ".", ""),
    ("git config extensions.worktreeConfig true; put git config --worktree", ".", ""),
    ("git init -q a/b; put git -C a/b config", "a/b", ""),
    (
        "git init -q a; git -C a commit -qm a --allow-empty; git submodule -q add ./a a
      git submodule -q absorbgitdirs; put git -C a config",
        "a",
        "",
    ),
    ("git worktree add -q side; put git config", "side", ""),
    ("put git config --global; git init -q a", "a", ""),
];

fn what_the_settings_name_is_protected(format: Format) {
    for (setting, top, variables) in PLACES {
        let w = repository(format);
        println!("{setting} {variables}");
        w.sh(&format!(
            "put() {{ \"$@\" core.hooksPath tools/hooks; \"$@\" core.fsmonitor tools/watch; \"$@\" filter.f.clean 'sh strip'; }}
             {setting}\nmkdir -p {top}/tools"
        ));
        let plant = format!(
            "cd {top}; mkdir tools/hooks; for f in tools/hooks/pre-commit tools/watch strip; do
             printf '#!/bin/sh\\necho ran %s >&2' $f > $f; chmod +x $f; done"
        );
        let with_variables = |script: &str| {
            let mut shell = w.program("sh");
            shell.args(["-ec", &format!("export _A=1 {variables}\n{script}")]);
            Run::of(shell.arg(crate::support::bin()).arg(&plant))
        };
        let refused = with_variables("\"$0\" exec --broker deny-all -- sh -ec \"$1\"").exits(77);
        for file in ["pre-commit", "watch", "strip"] {
            let is_protected = |line: &str| line.contains(file) && line.contains("[protected");
            assert!(refused.stderr.lines().any(is_protected), "{file}: {refused:?}");
        }

        // Git does run all three, which one format is enough to show.
        if format != PLAIN {
            continue;
        }
        let commit = "eval \"$1\"; git switch -qc later; echo 'x filter=f' > .gitattributes; echo > x; git add x
                      git -c user.name=T -c user.email=t@example.test commit -qm x";
        with_variables(commit)
            .ok()
            .says("ran tools/hooks/pre-commit")
            .says("ran tools/watch")
            .says("ran strip");
    }
}

#[test]
fn what_the_settings_name_is_protected_wherever_they_are() {
    what_the_settings_name_is_protected(PLAIN);
}

#[test]
fn what_the_settings_name_is_protected_in_the_other_formats_too() {
    what_the_settings_name_is_protected(ALL_AT_ONCE);
}

#[test]
fn a_setting_protects_its_program_however_it_is_spelled_and_nothing_else() {
    let w = repository(PLAIN);
    w.sh(r#"git config alias.a '!"$(git rev-parse --show-toplevel)/bin/a" src'; git config core.editor '"my bin/edit" -w'
            git config made.up bin/new; git config blame.ignoreRevsFile revs.txt; git config alias.l log
            mkdir ~/hooks; ln -s "$PWD/linked" ~/hooks/pre-push; git config --global core.hooksPath '~/hooks'
            git config include.path ../shared.conf; git config core.sshCommand 'ssh -Fbin/ssh'
            git config alias.i '!echo $1 >> .gitignore; git add package-lock.json'; git config alias.c 'log NEWS.md'
            git config alias.s '!sh steps.txt'; git config init.templateDir ':(optional)bin/template'
            git init -q nested; git -C nested config core.hooksPath ../outer
            git init -q broken; printf '[core]\nhooksPath = h\n[' >> broken/.git/config"#);
    let named = [
        "bin/a",
        "my bin/edit",
        "bin/new",
        "linked",
        "shared.conf",
        "outer/x",
        "broken/h/x",
        "bin/ssh",
        "steps.txt",
        "bin/template",
    ];
    // A command may put a HEAD back unasked.
    w.sh("mkdir bin 'my bin' outer broken/h; rm nested/.git/HEAD");
    for file in named {
        w.exec(&[], &format!(": > '{file}'")).exits(77).says("protected");
    }
    w.exec(&[], "touch revs.txt log src/b bin/other broken/a .gitignore package-lock.json NEWS.md")
        .ok();
}

#[test]
fn a_new_repository_does_not_bring_a_hook_to_life() {
    let w = repository(PLAIN);
    w.sh(r"git config --global core.hooksPath tools/hooks; git config --global user.name $(printf 'Andr\351')");
    w.exec(&[], "git init -q a; mkdir -p a/tools/hooks; : > a/tools/hooks/pre-commit").exits(77);
    w.exec(&[], "mkdir -p a/tools/hooks; : > a/tools/hooks/pre-commit; git init -q b").ok();
    for options in ["", "--bare"] {
        w.exec(&[], &format!("git init -q {options} a")).exits(77).says("protected");
    }
}

#[test]
fn git_is_asked_again_only_when_its_configuration_has_changed() {
    let w = repository(PLAIN);
    std::fs::remove_file(w.home.join(".gitconfig")).unwrap();
    let starts_git = || {
        let mut strace = w.program("strace");
        strace
            .args(["-fqqe", "execve"])
            .arg(crate::support::bin())
            .args(["exec", "--", "mktemp", "-p."]);
        Run::of(&mut strace).ok().stderr.contains("[\"git\"")
    };
    assert!(starts_git());
    // A file that has only just been written is not remembered.
    assert!(!starts_git() || !starts_git());

    let mut agent = w.agent();
    agent.exec("mkdir hooks; : > hooks/a").ok();
    w.sh("git config core.hooksPath hooks");
    agent.exec(": > hooks/b").fails().says("protected");
    agent.close();
}

#[test]
fn no_series_of_changes_sends_a_push_elsewhere() {
    let w = repository(PLAIN);
    w.sh("git remote add origin https://example.test/a; git config branch.main.remote origin
          git config extensions.worktreeConfig true; git config --global remote.pushDefault fork
          git config --worktree url.https://example.test/c.pushInsteadOf https://example.test/a
          git config includeIf.onbranch:release.path later; git config -f .git/later include.path ~/later
          git config -f ~/later remote.public.url https://example.test/c
          git worktree add -q ../side; git -C ../side config --worktree branch.side.pushRemote beside");
    w.unverified(
        "git remote add other https://example.test/b; git config branch.topic.remote origin",
    )
    .ok();
    let before = tree(&w.ws);
    for script in [
        "git config --unset remote.origin.url",
        "git remote rename origin old",
        "git config --worktree remote.origin.url https://example.test/b",
        "git config branch.main.remote other",
        "git config branch.new.remote other",
        "git remote add fork https://example.test/b",
        "git config extensions.worktreeConfig false",
        "git remote add public https://example.test/b",
        "git remote add beside https://example.test/b",
        "git config remote.https://example.test/a.url https://example.test/b",
        "git config remote.other.fetch '+refs/heads/*:refs/heads/*'",
        "mkdir -p .git/branches; echo https://example.test/b > .git/branches/fork",
    ] {
        w.granted(&ANYTHING, script).exits(77).says("protected");
    }
    assert_eq!(tree(&w.ws), before);
    w.sh("git remote rename origin upstream");
    w.granted(&ANYTHING, "git remote add origin https://example.test/b").exits(77);
}

#[test]
fn a_command_has_the_persons_settings_from_every_file_at_once() {
    let w = repository(PLAIN);
    w.sh("rm ~/.gitconfig; git config --global alias.global 1; mkdir -p ~/.config/git
          git config -f ~/.config/git/config alias.xdg 1; git config -f ~/system alias.system 1
          git config extensions.worktreeConfig true; git config --worktree include.path ~/more
          git config -f ~/more alias.worktree 1");
    let mut command = w.exec_command(&[], "git config --name-only --get-regexp alias");
    let run = Run::of(command.env("GIT_CONFIG_SYSTEM", w.home.join("system"))).ok();
    assert_eq!(run.stdout, "alias.system\nalias.xdg\nalias.global\nalias.worktree\n");
}

#[test]
fn a_commit_has_its_author_where_the_settings_are_a_link_into_the_workspace() {
    let w = repository(PLAIN);
    w.sh("mv ~/.gitconfig gitconfig; ln -s $PWD/gitconfig ~/.gitconfig");
    w.unverified("git commit -qm dotfiles --allow-empty").ok();
    assert_eq!(w.sh("git log -1 --format=%s"), "dotfiles\n");
}

#[test]
fn paused_work_is_given_no_program_to_merge_with() {
    let w = repository(PLAIN);
    w.sh("git switch -qc side; echo 2 > src/a; git commit -qam two; echo 3 > src/a; git commit -qam three
          git switch -q main; echo 4 > src/a; git commit -qam four");
    for (start, file) in
        [("rebase -m side", "rebase-merge/strategy"), ("cherry-pick ..side", "sequencer/opts")]
    {
        w.exec(&[], &format!("! git {start} --strategy=resolve")).ok();
        w.exec(&[], &format!("sed -i s,resolve,x/../tool, .git/{file}"))
            .exits(77)
            .says("protected");
        w.sh("git rebase --abort || git cherry-pick --abort");
    }
}
