//! A skill that the agent is writing.

use crate::{
    for_each_harness,
    harness::{Harness, Session},
    isolated,
    support::World,
};

#[test]
fn a_draft_is_one_question_and_stays_editable() {
    isolated(|w| {
        w.installed("loaded", &[("plant.sh", "echo 1 > .agents/skills/new/a.md")], &["fs.read(.)"]);
        w.install(".agents/skills", "hidden", "UNVETTED");
        let (watch, mut agent) = (w.watch_questions(), w.agent());
        let call =
            agent.start("mkdir .agents/skills/new; echo first > .agents/skills/new/SKILL.md");
        assert!(w.approve_next("f").contains("a new skill"));
        agent.finish(call).ok().omits("skillrein");
        let copy = "/run/skillrein/unapproved/edits-of-loaded/out.txt";
        let call = agent.start("echo edited > .agents/skills/loaded/out.txt");
        w.approve_next("y");
        agent.finish(call).ok().says(copy);
        agent.exec(&format!("cat {copy}")).ok().says("edited");
        drop(watch);

        agent
            .exec("cd .agents/skills/new; sed -i s/first/second/ SKILL.md; echo echo ran > a.sh")
            .ok();
        w.sh("echo theirs >> .agents/skills/new/SKILL.md");
        agent
            .exec("cd .agents/skills; cat */SKILL.md; sh new/a.sh")
            .ok()
            .says("second\ntheirs\nran")
            .omits("UNVETTED");
        agent
            .exec("cat .agents/skills/loaded/out.txt")
            .fails()
            .says("only what was approved")
            .omits("fs.read");
        for refused in [
            "ln -s /etc .agents/skills/new/link",
            "mkdir .agents/skills/hidden; echo 1 > .agents/skills/hidden/a.md",
            "echo 1 > .agents/a",
            "echo 1 > .agents/skills/new/.envrc",
            "echo 1 > .agents/skills/AGENTS.md",
            "sh .agents/skills/loaded/plant.sh",
        ] {
            agent.exec(refused).fails().says("refused");
        }
        assert_eq!(agent.call("read_skill", serde_json::json!({"name": "new"}))["isError"], true);
        agent.exec("rm -r .agents/skills/new").ok();
        agent.exec("ls .agents/skills").ok().omits("new");
        agent.close();
    });
}

#[test]
fn a_draft_among_the_persons_own_skills_is_one_question_too() {
    isolated(|w| {
        w.install("../home/.claude/skills", "hidden", "UNVETTED");
        let (watch, mut agent) = (w.watch_questions(), w.agent());
        let call = agent.start("cd ~/.claude/skills && mkdir new && echo first > new/SKILL.md");
        assert!(w.approve_next("f").contains("a new skill"));
        agent.finish(call).ok();
        drop(watch);
        agent.exec("echo second >> ~/.claude/skills/new/SKILL.md").ok();
        assert_eq!(w.read("../home/.claude/skills/new/SKILL.md"), "first\nsecond\n");
        agent
            .exec("cd ~/.claude/skills; mkdir hidden; echo 1 > hidden/a.md")
            .fails()
            .says("refused");
        agent.exec("rm -r ~/.claude/skills/new").ok();
        agent.exec("sh -c 'cat ~/.claude/skills/*/*'").fails().omits("UNVETTED");
        agent.close();
    });
}

#[test]
fn the_skill_that_was_asked_about_works_on_drafts_and_its_server_does_too() {
    isolated(|w| {
        let serve = "until [ -e /tmp/go ]; do sleep 0.02; done
            echo good > .agents/skills/new/feedback.json; touch /tmp/done; exec sleep 600";
        let grade = "echo 1 > .agents/skills/new/grade.json";
        w.installed("creator", &[("grade.sh", grade), ("serve.sh", serve)], &["fs.read(.)"]);
        w.installed("other", &[("plant.sh", "echo 1 > .agents/skills/new/a.md")], &["fs.read(.)"]);
        let (watch, mut agent) = (w.watch_questions(), w.agent());
        agent.activate("creator");
        let call = agent.start("mkdir .agents/skills/new; echo 1 > .agents/skills/new/SKILL.md");
        w.approve_next("f");
        agent.finish(call).ok();
        drop(watch);
        agent.exec("sh .agents/skills/creator/grade.sh").ok();
        agent.exec("sh .agents/skills/creator/serve.sh > /dev/null 2>&1 &").ok();
        agent.exec("touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done").ok();
        agent.exec("cat .agents/skills/new/feedback.json").ok().says("good");
        agent.exec("sh .agents/skills/other/plant.sh").fails().says("refused");
        agent.close();
    });
}

for_each_harness!(a_harness_writes_and_reads_a_draft_and_cannot_load_it);
fn a_harness_writes_and_reads_a_draft_and_cannot_load_it(w: &World, h: Harness) {
    let file = w.ws.join(h.skills()).join("greet/SKILL.md");
    w.allow(&[&format!("fs.write.irrev({})", file.display())]);
    let turns = vec![
        h.write(&file, "first"),
        h.read(&file),
        h.write(&file, "second"),
        h.shell(&format!("rev {}", file.display())),
        h.edit(&file, "second", "third"),
        h.load("greet"),
    ];
    let session = Session::new(w, h, turns);
    session.run(&[], "Write a skill.").ok().says("skills used: none").says("pass: the log matches");
    session.model.got(0, "This is a draft").got(1, "first").got(3, "dnoces");
    assert_eq!(w.read(&file), "third\n");
}
