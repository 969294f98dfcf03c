//! The command line's daily conveniences.

use crate::{
    fixtures::{OTHER_PDF, PDF, installed},
    support::World,
};

#[test]
fn a_name_stands_for_a_skills_folders() {
    let w = World::new();
    w.skill_at(PDF);
    w.skill_at(OTHER_PDF);
    w.run(&["scan", "pdf"]).ok().says("2 skills");
    w.run(&["verify", "pdf"]).exits(1);
    w.run(&["approve", "pdf", "--yes"]).ok();
    w.run(&["verify", "pdf"]).ok().says(PDF).says(OTHER_PDF);
    w.write(format!("{PDF}/new.txt"), "");
    w.run(&["verify", "pdf"]).exits(1).says("new.txt");
    for command in [&["approve", "pdf", "--yes"][..], &["test", "pdf"]] {
        w.run(command).exits(2).says("different skills are named pdf").says(OTHER_PDF);
    }
    w.run(&["verify", "pfd"]).exits(2).says("no folder or skill is named pfd");
}

#[test]
fn one_grant_changes_and_the_rest_stay() {
    let (w, _repository) = installed();
    let [a, b] = ["fs.write.irrev(a)", "fs.write.irrev(b)"];
    let write = |skill: &str, file: &str| {
        w.write(file, "old");
        w.run(&["exec", "--broker", "deny-all", "--skill", skill, "--", "rm", file])
    };
    let approve = |flag, cap| w.run(&["approve", "pdf", "--yes", flag, cap]);
    w.run(&["update", "pdf", "--yes", "--add-cap", a]).ok();
    assert!(w.lock().contains(a));
    approve("--add-cap", b).ok().says(&format!("keeps grant {a}"));
    approve("--remove-cap", "fs.write.irrev(c)").exits(2).says("not among").says(b);
    approve("--remove-cap", a).ok();
    for copy in [PDF, OTHER_PDF] {
        write(copy, "a").exits(77);
        write(copy, "b").ok();
    }
    approve("--remove-cap", b).ok();
    write(PDF, "b").exits(77);
}

#[test]
fn remove_takes_a_skill_away_and_keeps_what_cannot_be_fetched_again() {
    let (w, _repository) = installed();
    w.skill_at(".claude/skills/own");
    w.add(".claude/skills/own", &[]).ok();
    w.write(format!("{PDF}/notes.txt"), "mine");
    w.sh("rm -r .agents/skills/own; ln -s ../../.claude/skills/own .agents/skills/own");
    w.run(&["remove", "pdf", "absent"]).exits(2).says("no skill named absent");
    let kept = |name| {
        let said = w.run(&["remove", name]).ok().stdout;
        said.trim().rsplit_once(" at ").unwrap().1.to_owned()
    };
    assert_eq!(w.read(format!("{}/notes.txt", kept("pdf"))), "mine");
    assert!(w.lock().contains("skill.own") && !w.lock().contains("skill.pdf"));
    assert!(w.exists(format!("{}/SKILL.md", kept("own"))));
    assert_eq!(w.sh("find .agents .claude -mindepth 1"), ".agents/skills\n.claude/skills\n");
    w.run(&["verify"]).ok();
}

#[test]
fn folders_without_a_skill_get_one_note() {
    let w = World::new();
    w.skill_at("skills/pdf");
    w.sh("mkdir skills/a skills/b skills/c");
    for command in ["scan", "status"] {
        let run = w.run(&[command, "."]).ok().says("2 more like it");
        assert_eq!(run.stderr.lines().count(), 1);
    }
}

#[test]
fn a_policy_pasted_from_a_web_page_holds() {
    let w = World::new();
    let policy = |effect| {
        let rule = "[[rule]]\n\u{a0}capability\u{a0}=\u{a0}'spawn.proc(true)'\u{a0}# no\n";
        w.write(w.config().join("policy.toml"), format!("{rule}effect = '{effect}'\n"));
        w.run(&["exec", "--", "true"])
    };
    policy("Deny\u{a0}").exits(77);
    policy("ALLOW").ok();
    policy("denied").exits(2).says("policy.toml:3:");
}

#[test]
fn no_arguments_give_the_next_step() {
    let w = World::new();
    w.run(&[]).ok().says("no skills").says("skillrein add");
    w.skill_at(PDF);
    w.run(&[]).ok().says("1 skill").says(&format!("skillrein approve {PDF}"));
    w.approve(PDF, &[]);
    w.run(&[]).ok().says("1 pass").says("skillrein run");
    w.write(format!("{PDF}/new.txt"), "");
    w.run(&[]).ok().says("1 drifted").says("skillrein verify");
    installed().0.teammate().run(&[]).ok().says("skillrein sync");
}

#[test]
fn help_puts_each_command_under_a_task_with_an_example_whose_flags_exist() {
    let w = World::new();
    let help = w.run(&["--help"]).ok().says("Every day:\n  status").omits("Other:").stdout;
    let examples = help.lines().filter_map(|line| line.trim().strip_prefix("$ skillrein "));
    let examples = Vec::from_iter(examples);
    assert!(examples.len() > 30);
    for example in examples {
        let words = shlex::split(example).unwrap();
        let own = words.iter().map(String::as_str).take_while(|word| *word != "--");
        w.run(&Vec::from_iter(own.chain(["--help"]))).ok().says("Usage:");
    }
}
