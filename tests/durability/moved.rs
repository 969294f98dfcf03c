//! A workspace's history belongs to its folder, and not to its path.

use std::fs;

use crate::{
    recovery::populate,
    support::{Run, World, tree},
};

impl World {
    fn run_in(&self, folder: &str, args: &[&str]) -> Run {
        Run::of(self.command(args).current_dir(self.root.join(folder)))
    }

    /// As the first release left its state.
    fn remove_markers(&self) {
        self.sh(&format!("rm {}/workspaces/*/folder.json", self.state().display()));
    }
}

#[test]
fn history_follows_a_moved_project_and_is_not_applied_at_its_old_path() {
    for is_marked in [true, false] {
        let w = World::new();
        populate(&w);
        let before = tree(&w.ws);
        w.exec("rm gone").ok();
        let id = w.last_session();
        if !is_marked {
            w.remove_markers();
        }
        w.sh("cd ..; mv project project2; mkdir project");
        w.run(&["undo"]).exits(2).says("no session has run in").says("another folder");
        w.run(&["undo", &id]).exits(1).says("is no longer at");
        w.exec("echo unrelated > new").ok();
        assert_eq!(w.run(&["audit", "list"]).stdout.lines().count(), 1);

        w.run_in("project2", &["audit", "list"]).ok().says(&id);
        w.run_in("project2", &["audit", "check"]).ok();
        // From anywhere, now that it has been seen there.
        w.run(&["undo", &id]).ok();
        assert_eq!((tree(&w.root.join("project2")), w.sh("ls")), (before, "new\n".to_owned()));
    }
}

#[test]
fn a_folder_that_is_made_again_at_the_same_path_is_another() {
    let w = World::new();
    populate(&w);
    w.exec("rm gone").ok();
    w.sh("cd ..; rm -r project; mkdir project");
    w.run(&["undo"]).exits(2);
    assert_eq!(w.sh("ls"), "");
}

#[test]
fn a_commit_that_was_interrupted_before_the_move_is_settled_after_it() {
    for is_marked in [true, false] {
        let w = World::new();
        populate(&w);
        let before = tree(&w.ws);
        w.crash_half_way();
        if !is_marked {
            w.remove_markers();
        }
        w.sh("cd ..; mv project project2; mkdir project");
        w.exec(":").ok().omits("took back");
        w.run_in("project2", &["exec", "--", "true"]).ok().says("took back");
        assert_eq!((tree(&w.root.join("project2")), w.sh("ls")), (before, String::new()));
    }
}

#[test]
fn a_copy_takes_over_the_history_when_the_person_says_so() {
    let w = World::new();
    populate(&w);
    let before = tree(&w.ws);
    w.crash_half_way();
    let id = w.last_session();
    // As `mv` does between two disks.
    w.sh("cd ..; cp -a project copy; rm -r project");
    w.run_in("copy", &["exec", "--", "true"])
        .ok()
        .says(&format!("`skillrein audit check {id} --workspace .`"));
    w.run_in("copy", &["audit", "check", &id, "--workspace", "."]).ok().says("took back");
    assert_eq!(tree(&w.root.join("copy")), before);
}

#[test]
fn a_backup_that_is_restored_whole_keeps_its_history() {
    let w = World::new();
    populate(&w);
    let before = tree(&w.ws);
    w.exec("rm gone").ok();
    w.sh("cd ..; tar cf backup home project; rm -rf home project; tar xf backup");
    w.run(&["undo"]).ok();
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn a_running_session_does_not_commit_to_a_folder_that_took_its_workspaces_path() {
    let w = World::new();
    let mut shell = w.exec_shell();
    shell.step("echo work > f");
    w.sh("cd ..; mv project project2; mkdir project");
    assert_eq!(shell.finish(), Some(125));
    assert_eq!(w.read(w.named_in(&shell.transcript)[0].join("f")), "work\n");
    assert_eq!(fs::read_dir(&w.ws).unwrap().count(), 0);
}

#[test]
fn unmarked_state_is_found_by_what_its_session_wrote() {
    let w = World::new();
    // Nothing that it had before is left, and the folder is too new for its stamp to be kept.
    w.sh(&format!(
        "echo 0 > f; exec {} exec -- sh -c 'echo 1 > f'",
        crate::support::bin().display()
    ));
    w.remove_markers();
    w.sh("cd ..; mv project project2; mkdir project");
    w.run_in("project2", &["undo"]).ok();
    assert_eq!(w.read("../project2/f"), "0\n");
}

#[test]
fn a_newer_marker_is_refused_by_name() {
    let w = World::new();
    w.exec("echo 0 > f").ok();
    w.sh(&format!(
        "for f in {}/workspaces/*/folder.json; do echo '{{\"format\": 99}}' > $f; done",
        w.state().display()
    ));
    w.run(&["undo"]).fails().says("folder.json: it is in workspace marker format 99");
    assert_eq!(w.read("f"), "0\n");
}
