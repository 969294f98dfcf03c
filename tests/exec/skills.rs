use crate::support::World;

#[test]
fn a_drifted_skill_runs_as_its_approved_bytes() {
    let w = World::new();
    let skill = w.skill("s", &[("run.sh", "echo approved")]);
    w.approve(&skill, &[]);
    w.skill(
        "s",
        &[
            ("run.sh", "echo edited"),
            ("extra.sh", ""),
            ("__pycache__/x.pyc", ""),
            (".git/HEAD", ""),
        ],
    );
    let run = w
        .exec(&["--skill", &skill], &format!("sh {skill}/run.sh; ls -A {skill}"))
        .ok()
        .says("drifted");
    assert_eq!(run.stdout, "approved\nSKILL.md\nrun.sh\n");
    assert_eq!(w.of_type("skill.refused")[0]["reason"], "drifted");

    w.policy(&[("allow", "tool.invoke(host:sh)")]);
    w.exec(&["--host", "--skill", &skill], &format!("sh {skill}/run.sh"))
        .exits(77)
        .omits("edited\n");
}

#[test]
fn editing_the_source_while_it_runs_changes_nothing_inside() {
    let w = World::new();
    let skill = w.skill("s", &[("text", "first")]);
    let held = w.hold(&["--skill", &skill], &format!("trap 'cat {skill}/text > seen' EXIT"));
    w.skill("s", &[("text", "second")]);
    held.release().ok();
    assert_eq!(w.read("seen"), "first");
}

#[test]
fn a_write_to_a_loaded_skill_is_logged_with_both_digests_whatever_is_decided() {
    let w = World::new();
    w.sh(&format!(
        "mkdir tools; mv {} tools/",
        w.skill("s", &[("a.txt", "1"), ("old/b.txt", "2")])
    ));
    w.approve("tools/s", &["fs.write.irrev(**)"]);
    let digest = || w.run(&["digest", "tools/s"]).stdout.trim().to_owned();
    let (approved, script) =
        (digest(), "cd tools/s; echo 3 > a.txt; : > new.txt; chmod +x new.txt; rm old/b.txt");

    w.exec(&["--skill", "tools/s"], script).exits(77).says("changes a loaded skill");
    assert_eq!(digest(), approved);
    let refused = w.of_type("skill.mutation").remove(0);
    assert_eq!(refused["requestId"], w.of_type("irreversible.decision")[0]["requestId"]);

    let rules =
        ["a.txt", "new.txt", "old/b.txt"].map(|file| format!("fs.write.irrev(tools/s/{file})"));
    w.policy(&rules.each_ref().map(|rule| ("allow", rule.as_str())));
    w.exec(&["--skill", "tools/s"], script).ok();
    for record in [refused, w.of_type("skill.mutation").remove(0)] {
        assert_eq!([&record["before"], &record["after"]], [&approved, &digest()]);
    }
    w.audit_passes();
    w.run(&["verify", "tools/s"]).exits(1).says("drifted");
}

#[test]
fn litter_written_into_a_skill_is_dropped_unasked() {
    let w = World::new();
    let skill = w.skill("s", &[("a.py", "import b"), ("b.py", "print('ran')")]);
    w.approve(&skill, &[]);
    let script = format!("python3 {skill}/a.py; ls {skill}/__pycache__");
    w.exec(&["--skill", &skill, "--broker", "deny-all"], &script).ok().says("ran").says(".pyc");
    assert!(!w.exists(format!("{skill}/__pycache__")));
}

#[test]
fn a_failing_manifest_is_a_typed_refusal_and_never_runs_as_unverified() {
    let w = World::new();
    let (skill, key) = (w.skill("s", &[]), w.keygen("acme"));
    w.run(&["sign", &skill, "--key", &key, "--cap", "fs.write.irrev(**)"]).ok();
    w.write("file", "");
    w.exec(&["--skill", &skill], ": > ran").exits(125).says("trust add");
    let refusal = w.of_type("skill.refused").remove(0);
    assert_eq!((&refusal["step"], &refusal["reason"]), (&2.into(), &"unknown-signer".into()));
    assert!(!w.exists("ran"));
    w.audit_passes();

    // A good signature loads it, but grants nothing until the signer may attest more (G11).
    w.run(&["trust", "add", &format!("{key}.pub")]).ok();
    w.exec(&["--skill", &skill], "rm file").exits(77);
    w.run(&["trust", "add", &format!("{key}.pub"), "--level", "declared"]).ok();
    w.run(&["sign", &skill, "--key", &key, "--cap", "fs.write.irrev(**)", "--level", "declared"])
        .ok();
    w.exec(&["--skill", &skill], "rm file").ok();
    w.run(&["trust", "revoke", &skill]).ok();
    w.exec(&["--skill", &skill], ": > ran").exits(125).says("revoked");
}

#[test]
fn a_name_pins_every_copy_of_the_skill() {
    let w = World::new();
    let skill = w.skill("s", &[("text", "approved")]);
    w.sh(&format!(
        "for d in .agents .claude; do mkdir -p $d/skills; cp -r {skill} $d/skills; done"
    ));
    w.run(&["approve", ".agents/skills/s", ".claude/skills/s", "--yes"]).ok();
    w.write(".agents/skills/s/text", "edited");
    assert_eq!(w.exec(&["--skill", "s"], "cat .*/skills/s/text").ok().stdout, "approvedapproved");
}

#[test]
fn skills_are_found_by_name_and_through_links() {
    let w = World::new();
    let real = w.skill("store-copy", &[("run.sh", "echo ran")]);
    w.sh(&format!("mkdir -p ~/.claude/skills; ln -s {real} ~/.claude/skills/pdf"));
    w.exec(&["--skill", "pdf"], "sh ~/.claude/skills/pdf/run.sh").ok().says("ran");
    assert_eq!(w.of_type("skill.loaded")[0]["name"], "pdf");
    w.write(".agents/skills/pdf/SKILL.md", "another");
    w.exec(&["--skill", "pdf"], ":").exits(2).says("different skills are named pdf");
    w.exec(&["--skill", "absent"], ":").exits(2).says("no skill named absent");
}
