//! An undo takes back the session's own changes, and nothing else.

use std::fs;

use crate::support::{Run, World, tree};

#[test]
fn an_edit_between_two_of_the_sessions_stops_it() {
    for between in ["echo MINE >> f", "echo MINE > new; mv new f"] {
        let w = World::new();
        w.sh("echo 0 > f; echo 0 > other");
        let mut agent = w.agent();
        agent.exec("echo m1 | tee -a other >> f").ok();
        w.sh(between);
        agent.exec("echo m2 >> f").ok();
        agent.close();
        let edited = tree(&w.ws);
        let refusal = w.run(&["undo"]).exits(1).says("f was edited by something else between");
        assert_eq!(tree(&w.ws), edited);
        assert!(w.read(w.only_path_named(&refusal)).ends_with("MINE\n"));
        w.run(&["undo", "--skip-edited"]).ok().says("skipped: f");
        assert!(w.read("f").ends_with("MINE\nm2\n") && w.read("other") == "0\n");
    }
}

#[test]
fn so_does_another_sessions() {
    let w = World::new();
    w.write("f", "0\n");
    let mut agent = w.agent();
    agent.exec("echo m1 >> f").ok();
    let id = w.last_session();
    w.exec("echo theirs >> f").ok();
    agent.exec("echo m2 >> f").ok();
    agent.close();
    w.run(&["undo", &id]).exits(1).says("f was edited by something else between");
    assert_eq!(w.read("f"), "0\nm1\ntheirs\nm2\n");
}

#[test]
fn the_persons_version_of_a_file_that_the_session_made_and_removed_is_named() {
    for removal in ["rm d/f", "rm -r d"] {
        let w = World::new();
        let mut agent = w.agent();
        agent.exec("mkdir d; echo draft > d/f").ok();
        w.sh("echo MINE > d/f");
        agent.exec(removal).ok();
        agent.close();
        let refusal = w.run(&["undo"]).exits(1).says("d/f");
        assert_eq!(w.read(w.only_path_named(&refusal)), "MINE\n");
    }
}

#[test]
fn a_person_who_only_put_the_original_back_is_not_in_the_way() {
    let w = World::new();
    w.write("f", "0\n");
    let mut agent = w.agent();
    agent.exec("echo m1 > f; mkdir out; echo 1 > out/built").ok();
    w.sh("echo 0 > f; rm -r out");
    agent.exec("echo m2 > f; mkdir out; echo 2 > out/built").ok();
    agent.close();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("ls; cat f"), "f\n0\n");
}

#[test]
fn a_git_commit_between_two_of_the_sessions_stays() {
    let w = World::new();
    w.init_git();
    let mut agent = w.agent();
    agent.exec("echo 1 > one; git add -A; git commit -qm one").ok();
    w.sh("echo mine > mine; git add -A; git commit -qm MINE");
    agent.exec("echo 2 > two; git add -A; git commit -qm two").ok();
    agent.close();
    w.run(&["undo"]).exits(1).says(".git/refs/heads/main was edited");
    w.run(&["undo", "--skip-edited"]).ok().says(".git is left whole");
    assert_eq!(
        w.sh("git fsck --no-dangling; git log --format=%s; git reflog | grep -c MINE"),
        "two\nMINE\none\nstart\n1\n"
    );
}

#[test]
fn objects_that_the_persons_commit_needs_stay() {
    let w = World::new();
    w.init_git();
    let mut agent = w.agent();
    agent.exec("echo staged > f; git add f").ok();
    w.sh("git commit -qm MINE");
    agent.exec("git commit -q --allow-empty -m later").ok();
    agent.close();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("git log -1 --format=%s; git show HEAD:f"), "MINE\nstaged\n");
}

#[test]
fn a_rename_whose_new_name_was_edited_stays_whole() {
    for commands in [&["mv a b; rm other"][..], &["mv a between", "mv between b", "rm other"]] {
        let w = World::new();
        w.sh("echo 0 > a; echo 0 > other");
        let mut agent = w.agent();
        commands.iter().for_each(|command| _ = agent.exec(command).ok());
        agent.close();
        w.sh("echo MINE >> b");
        w.run(&["undo", "--skip-edited"]).ok().says("a was renamed to b, which stays");
        assert_eq!(w.sh("ls; cat b"), "b\nother\n0\nMINE\n");
        w.run(&["audit", "list"]).ok().says(", partly undone");
    }
}

#[test]
fn a_renamed_folder_stays_whole_if_anything_in_it_has_to() {
    let once = ["mv dir new; rm other"].as_slice();
    for (commands, mine) in [
        (once, "echo MINE >> new/a"),
        (once, "echo MINE >> new/sub/empty"),
        (once, "echo MINE > new/added"),
        (once, "mkdir dir; echo MINE > dir/a"),
        (&["mv dir between", "mv between new", "rm other"], "echo MINE >> new/a"),
        (&["mv dir new; echo more >> new/b; rm other"], "echo MINE >> new/b"),
    ] {
        let w = World::new();
        w.sh("mkdir -p dir/sub; echo 0 | tee other dir/a dir/b > dir/sub/c; : > dir/sub/empty; ln -s a dir/link");
        let (original, mut agent) = (w.sh("find dir | sort"), w.agent());
        commands.iter().for_each(|command| _ = agent.exec(command).ok());
        agent.close();
        w.sh(mine);
        let both = || w.sh("find . -path './*/*' -o -type d | sort");
        let renamed = both();
        w.run(&["undo", "--skip-edited"]).ok().says("was renamed");
        assert_eq!((both(), w.read("other")), (renamed, "0\n".into()), "{commands:?}, {mine}");

        // Once nothing is in the way, the rest can still be undone.
        if mine.contains("added") {
            w.sh("rm new/added");
            w.run(&["undo"]).ok();
            assert!(w.sh("find dir | sort") == original && !w.exists("new"));
        }
    }
}

/// Runs the `commands` over a folder `a`, edits the file `mine`, and undoes the rest.
fn partly_undone(commands: &[&str], mine: &str) -> (World, Run) {
    let w = World::new();
    w.sh("mkdir a; for name in a/x a/y a/z other; do echo $name > $name; done");
    let mut agent = w.agent();
    commands.iter().for_each(|command| _ = agent.exec(command).ok());
    agent.close();
    w.sh(&format!("echo MINE >> {mine}"));
    let undone = w.run(&["undo", "--skip-edited"]).ok();
    (w, undone)
}

#[test]
fn what_else_stays_with_a_renamed_folder_is_named_with_its_old_bytes() {
    for (commands, line, old, left) in [
        (&["mv a b", "echo BAD > b/y"][..], "b/y was changed", "a/y\n", "b/x b/y b/z other"),
        (&["echo BAD > a/y", "mv a c", "mv c b"], "b/y was changed", "a/y\n", "b/x b/y b/z other"),
        (&["mv a b; echo BAD > b/x"], "a/x was renamed", "a/x\n", "b/x b/y b/z other"),
        (
            &["mv a b", "mv other b"],
            "other was renamed to b/other",
            "other\n",
            "b/other b/x b/y b/z",
        ),
        (
            &["mv a b", "mkdir a; echo 1 | tee a/y > a/new"],
            "a/y was",
            "a/y\n",
            "a/y b/x b/y b/z other",
        ),
        (&["mv a b; mkdir a; echo 1 > a/y"], "a/y was", "a/y\n", "a/y b/x b/y b/z other"),
    ] {
        let (w, undone) = partly_undone(commands, "b/x");
        let undone =
            undone.says("a was renamed to b, which stays").omits("/z").omits("b was changed");
        let line = undone.stdout.lines().find(|said| said.contains(&format!("skipped: {line}")));
        let kept = w.named_in(line.unwrap_or_default()).pop().map(|path| w.read(path));
        assert_eq!(kept.as_deref(), Some(old), "{commands:?}: {undone:?}");
        assert_eq!(w.sh("find * -type f | sort | xargs").trim(), left, "{commands:?}");
    }
}

#[test]
fn a_renamed_folder_stays_whole_although_one_command_reused_a_name() {
    for commands in [
        &["mv a b; mkdir a"][..],
        &["mkdir b; echo 1 > b/y", "rm -r b; mv a b"],
        &["mkdir c; echo 1 > c/y", "mv a b; mv c a"],
    ] {
        let (w, undone) = partly_undone(commands, "b/x");
        undone.says("a was renamed to b, which stays");
        assert_eq!(w.sh("cat b/*"), "a/x\nMINE\na/y\na/z\n", "{commands:?}");
        assert!(!w.exists("a/z"), "{commands:?}");
    }
}

#[test]
fn a_folder_that_kept_a_file_or_has_no_new_name_left_was_not_renamed() {
    for (commands, mine, left) in [
        (&["mkdir b; mv a/x a/y b"][..], "b/x", "a/y a/z b/x other"),
        (&["echo BAD > a/z", "mkdir b; mv a/x a/y b"], "b/x", "a/y a/z b/x other"),
        (&["mv a b", "mv b a", "echo BAD | tee a/x > a/y"], "a/x", "a/x a/y a/z other"),
        (&["mv a b", "mkdir a; echo 1 > a/new", "rm -r b"], "a/new", "a/new a/x a/y a/z other"),
    ] {
        let (w, undone) = partly_undone(commands, mine);
        undone.omits("a was renamed");
        assert_eq!(w.sh("find * -type f | sort | xargs").trim(), left, "{commands:?}");
        assert_eq!(w.sh("cat a/y a/z"), "a/y\na/z\n");
    }
}

#[test]
fn a_deleted_folder_comes_back_although_one_of_its_files_moved_and_stays() {
    let w = World::new();
    w.sh("mkdir dir; for name in a b c; do echo $name > dir/$name; done");
    w.exec("mkdir new; mv dir/a new; rm -r dir").ok();
    w.sh("echo MINE >> new/a");
    w.run(&["undo", "--skip-edited"]).ok();
    assert_eq!(w.sh("ls */*"), "dir/b\ndir/c\nnew/a\n");
}

#[test]
fn a_command_on_the_host_does_not_hide_the_persons_edits() {
    let w = World::new();
    let allow = "[[rule]]\neffect = 'allow'\ncapability = 'tool.invoke(host:docker)'\n";
    w.write(w.config().join("policy.toml"), allow);
    // What it writes stands for a person who saves files while it runs.
    w.sh("mkdir ../bin; printf '#!/bin/sh\\necho host >> f; echo DURING > new' > ../bin/docker; chmod +x ../bin/docker
          echo 0 > f");
    let mut mcp = w.command(&["mcp"]);
    mcp.env("PATH", format!("{}/bin:/usr/bin:/bin", w.root.display()));
    let mut agent = w.agent_of(mcp);
    agent.exec("echo m1 >> f").ok();
    w.sh("echo BEFORE >> f");
    agent.exec("docker ps").ok();
    agent.close();
    w.run(&["undo"]).exits(1).says("f was edited by something else between");
    let undone = w.run(&["undo", "--skip-edited"]).ok();
    assert_eq!(w.read("f"), "0\nm1\nBEFORE\nhost\n");
    assert_eq!(
        fs::read_to_string(w.named_in(&undone.stdout).pop().unwrap().join("new")).unwrap(),
        "DURING\n"
    );
}

#[test]
fn a_file_that_is_open_for_writing_is_not_put_back() {
    let w = World::new();
    w.write("f", "0\n");
    w.exec("echo new > f").ok();
    let open = fs::File::options().append(true).open(w.ws.join("f")).unwrap();
    w.run(&["undo"]).exits(1).says("f is in use: open for writing in");
    drop(open);
    w.run(&["undo"]).ok();
    assert_eq!(w.read("f"), "0\n");
}

#[test]
fn a_file_that_its_owner_cannot_read_is_put_back_unless_it_was_edited() {
    let w = World::new();
    w.sh("echo 0 | tee kept > edited; chmod 200 kept edited");
    w.exec("echo 1 | tee -a kept >> edited").ok();
    w.sh("printf 'M\\nE\\n' > edited");
    w.run(&["undo", "--skip-edited"]).ok().says("edited was edited since");
    assert_eq!(w.sh("chmod 600 *; cat kept edited"), "0\nM\nE\n");
}

#[test]
fn a_partial_undo_keeps_what_it_takes_away() {
    let w = World::new();
    w.write("f", "MINE\n");
    w.exec("mv f g; echo more >> g").ok();
    w.write("f", "another\n");
    let undone = w.run(&["undo", "--skip-edited"]).ok();
    assert_eq!(w.read(w.only_path_named(&undone).join("g")), "MINE\nmore\n");
}

#[test]
fn a_session_of_which_only_edited_files_are_left_points_to_the_earlier_ones() {
    let w = World::new();
    w.exec("echo 1 | tee f > g").ok();
    w.sh("echo MINE >> f");
    w.run(&["undo"]).exits(1).says("--skip-edited");
    w.run(&["undo", "--skip-edited"]).ok();
    w.run(&["undo"]).exits(1).says("To undo an earlier one, name it").omits("--skip-edited");
    w.run(&["undo", "--skip-edited"]).ok().says("skipped: f").says("to undo an earlier one");
    assert_eq!(w.sh("grep . *"), "1\nMINE\n");
}
