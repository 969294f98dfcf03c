use std::path::Path;

use crate::support::{World, tree};

#[test]
fn an_approval_passes_until_the_bytes_change_and_leaves_the_folder_alone() {
    let w = World::new();
    let dir = w.skill("s", &[("a.txt", "1"), ("b.txt", "1"), ("c.txt", "1")]);
    w.run(&["verify", &dir]).exits(1).says("none");
    let before = tree(Path::new(&dir));
    w.approve(&dir, &["fs.write.irrev(out/**)"]);
    assert_eq!(tree(Path::new(&dir)), before);
    w.run(&["verify", &dir]).ok().says("pass");

    w.sh(&format!("cd {dir}; echo 2 > a.txt; rm b.txt; chmod +x c.txt; : > d.txt"));
    let run = w.run(&["verify", &dir]).exits(1).says("drifted");
    run.says("changed: a.txt")
        .says("missing: b.txt")
        .says("mode changed: c.txt")
        .says("added: d.txt");
}

#[test]
fn an_approval_follows_name_and_bytes_but_never_the_name_alone() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    w.approve(&dir, &[]);
    w.sh(&format!("mkdir a b; cp -r {dir} a/s; cp -r {dir} a/other; cp -r {dir} b/s; : > b/s/new"));
    w.run(&["verify", "a/s"]).ok();
    w.run(&["verify", "a/other"]).exits(1).says("none");
    w.run(&["verify", "b/s"]).exits(1).says("none");
    w.write("a/s/new", "");
    w.run(&["verify", "a/s"]).exits(1).says("drifted");
}

#[test]
fn a_folder_cannot_go_back_to_a_replaced_version_unless_the_newer_is_revoked() {
    let w = World::new();
    let dir = w.skill("s", &[("v", "1")]);
    w.approve(&dir, &[]);
    w.sh(&format!("cp -r {dir} s"));
    w.skill("s", &[("v", "2")]);
    w.approve(&dir, &[]);
    let second = w.run(&["digest", &dir]).stdout;
    w.run(&["verify", "s"]).ok();

    w.skill("s", &[("v", "1")]);
    w.run(&["verify", &dir]).exits(1).says("older version");
    w.run(&["trust", "revoke", second.trim()]).ok();
    w.run(&["verify", &dir]).ok();
    w.skill("s", &[("v", "2")]);
    w.run(&["verify", &dir]).exits(1).says("deny");
    w.run(&["approve", &dir, "--yes"]).exits(1).says("revoked");
}

#[test]
fn damage_to_the_ledger_is_tampering_and_approving_again_repairs_it() {
    for damage in [
        "cd store/*/; echo x >> SKILL.md",
        "cd store/*/; mkdir __pycache__; : > __pycache__/a.pyc",
        "rm -r store",
        "sed -i 's/out/any/' skills/s/v000001.json",
        "echo > skills/s/v000001.json",
        "rm skills/s/v000001.json",
    ] {
        let w = World::new();
        let dir = w.skill("s", &[]);
        w.approve(&dir, &["fs.write.irrev(out)"]);
        w.sh(&format!("cd {}/ledger; {damage}", w.state().display()));
        w.run(&["verify", &dir]).exits(1).says("tampered");
        w.approve(&dir, &[]);
        w.run(&["verify", &dir]).ok();
    }
}

#[test]
fn what_cannot_be_approved_changes_nothing() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    let approve = |extra: &[&str]| w.run(&[&["approve", &dir, "--yes"], extra].concat());
    approve(&["--cap", "fs.write(out)"]).exits(2).says("fs.write.irrev");
    approve(&["--cap", "tool.invoke(host:git)"]).exits(2).says("no manifest can grant");
    approve(&["--level", "tested"]).exits(1).says("evidence");
    approve(&["--level", "formal"]).exits(1).says("evidence");
    approve(&["--label", "secret"]).exits(1).says("above your clearance");
    approve(&["absent"]).exits(2).says("absent");
    w.run(&["approve", &dir]).exits(2).says("--yes");
    w.run(&["verify", &dir]).exits(1).says("none");
    assert!(!w.config().join("operator_ed25519").exists());
}

#[test]
fn the_operators_clearance_comes_from_their_settings() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    let settings = w.config().join("config.toml");
    w.write(&settings, "\u{feff}clearance = \"secret:hr\"\r\n");
    w.run(&["approve", &dir, "--yes", "--label", "internal:hr"]).ok();
    w.write(&settings, "clearance = \"secret\"\n");
    w.run(&["verify", &dir]).exits(1).says("clearance");
    w.write(&settings, "\nclearence = \"secret\"\n");
    w.run(&["verify", &dir]).exits(2).says("config.toml:2:1").says("clearance");
}

#[test]
fn names_from_a_skill_cannot_drive_the_terminal() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    w.approve(&dir, &[]);
    w.write(format!("{dir}/a\x1b[2J\npass"), "");
    w.run(&["verify", &dir]).exits(1).says(r"a\u{1b}[2J\npass").omits("\x1b");
}

#[test]
fn revoking_a_changed_skill_stops_the_bytes_that_ran_and_can_be_lifted() {
    let w = World::new();
    let file =
        w.write(".claude/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: A test.\n---\n");
    w.run(&["approve", "pdf", "--yes", "--cap", "fs.write.irrev(out/**)"]).ok();
    w.run(&["status"]).says("grants: fs.write.irrev(out/**)");
    let approved = w.run(&["digest", ".claude/skills/pdf"]).ok().stdout.trim().to_owned();
    w.write(&file, w.read(&file) + "Changed.");

    w.run(&["trust", "revoke", "pdf"]).ok().says(&format!("revoked {approved} (pdf)"));
    w.run(&["exec", "--skill", "pdf", "--", "true"]).fails().says("revoked");
    w.run(&["status"]).omits("grants:");

    w.run(&["trust", "restore", "pdf"]).ok().says(&format!("trust restore {approved}"));
    w.run(&["trust", "restore", &approved]).ok();
    w.run(&["trust", "restore", "pdf"]).exits(2).says("is not revoked");
    w.run(&["exec", "--skill", "pdf", "--", "true"]).ok().says("Using the approved");
    w.run(&["audit", "show", "operator"]).says("trust.restored");
}
