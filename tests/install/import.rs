//! Other tools' lock files.

use serde_json::json;

use crate::{
    fixtures::{OTHER_PDF, PDF, Repository},
    support::World,
};

#[test]
fn a_project_lock_gives_sources_and_its_hashes_are_not_believed() {
    let (w, repository) = (World::new(), Repository::new());
    w.serve("https://github.com/acme/skills", &repository);
    repository.sh("git branch stable");
    repository.commit("echo later > skills/pdf/guide.txt");
    w.skill_at(OTHER_PDF);
    w.sh("mkdir -p .claude/skills; ln -s ../../.agents/skills/pdf .claude/skills/pdf");
    let skills = json!({
        "pdf": {"source": "acme/skills", "sourceType": "github", "ref": "stable",
                "skillPath": "skills/pdf/SKILL.md", "computedHash": "00"},
        "packaged": {"source": "some-package", "sourceType": "node_modules", "computedHash": "00"},
    });
    w.write("skills-lock.json", format!("\u{feff}{}", json!({"version": 1, "skills": skills})));
    let row = w.row(OTHER_PDF);
    assert_eq!([&row["source"], &row["status"]], ["https://github.com/acme/skills", "none"]);

    let run = w.add("skills-lock.json", &[]).exits(1).says("packaged came from some-package");
    run.says("missing: guide.txt").says("installed pdf");
    assert_eq!(w.read(format!("{PDF}/guide.txt")), "one\ntwo\n");
    assert!(w.lock().contains("ref = \"stable\""));
    w.run(&["verify"]).ok();
}

#[test]
fn the_home_lock_is_imported_under_the_installed_name() {
    let (w, repository) = (World::new(), Repository::new());
    let entry = json!({"source": "x", "sourceType": "git", "sourceUrl": repository.url(),
                       "skillPath": "skills/pdf/SKILL.md", "skillFolderHash": ""});
    let lock = json!({"version": 3, "skills": {"PDF Tools": entry}, "dismissed": {}});
    let file = w.write(w.home.join(".agents/.skill-lock.json"), lock.to_string());
    w.add(file.to_str().unwrap(), &[]).ok();
    assert!(w.exists(".claude/skills/pdf-tools/guide.txt"));
    w.teammate().run(&["sync"]).ok();
}

#[test]
fn a_registrys_skill_is_pinned_where_it_sits() {
    let w = World::new();
    w.skill_at("skills/weather");
    let lock = json!({"version": 1, "skills": {"weather": {"version": "1.2.0", "installedAt": 1}}});
    w.write(".clawhub/lock.json", lock.to_string());
    assert_eq!(w.row("skills/weather")["source"], "ClawHub weather 1.2.0");
    w.add(".clawhub/lock.json", &[]).ok();
    assert!(w.lock().contains("source = \"./skills/weather\"") && !w.exists(".claude"));
    w.run(&["verify"]).ok();
}

#[test]
fn a_file_that_is_no_such_lock_is_explained() {
    let w = World::new();
    w.write("skills-lock.json", "{\"version\": 9, \"skills\": {}}");
    w.add("skills-lock.json", &[]).exits(2).says("version 9");
    w.run(&["status"]).ok().says("version 9");
    w.write("package.json", "{\"name\": \"x\"}");
    w.add("package.json", &[]).exits(2).says("package.json:1:").says("skills-lock.json");
}
