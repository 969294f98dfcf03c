//! What SkillFS's users rely on beside the protocol.

use std::fs;

use serde_json::Value;

use crate::{
    rig::{answer, errno, eventually, list},
    support::{World, tree},
};

#[test]
fn the_inbox_installs_once_it_is_marked_complete() {
    let w = World::new();
    w.write("new/SKILL.md", "# New");
    w.write("new/scripts/a.py", "print(1)");
    let litter = w.write("new/scripts/.DS_Store", "");
    let m = w.mount_scripted(&[]);
    assert_eq!(list(&m.point), [".skillfs-inbox", "skills"]);
    m.sh(&format!("cp -r {}/new ../.skillfs-inbox/", w.ws.display())).ok();
    assert_eq!(list(&m.inbox("new")), ["SKILL.md", "scripts"]);
    assert_eq!(errno(fs::read(m.inbox("new/SKILL.md"))), Some(libc::ENOENT));
    // A later skill's decision shows that the earlier one's turn has passed.
    w.skill("later", &[("a", "a")]);
    m.comes_to_show("later/a", "a");
    assert!(m.lacks("new") && !w.calls().iter().any(|it| it.contains("skills/new")));

    m.sh("touch ../.skillfs-inbox/new/.install-complete").ok();
    m.comes_to_show("new/scripts/a.py", "print(1)");
    assert_eq!(tree(&w.source().join("new")), tree(&w.ws.join("new")));
    eventually("the inbox empties", || list(&m.inbox("")).is_empty());

    fs::create_dir_all(m.inbox("later/sub")).unwrap();
    assert_eq!(errno(fs::create_dir(m.inbox("later/__pycache__"))), Some(libc::EACCES));
    assert_eq!(errno(fs::rename(m.inbox("later/sub"), m.path("new/sub"))), Some(libc::EACCES));

    fs::remove_file(litter).unwrap();
    w.write("new/SKILL.md", "# Newer");
    m.sh(&format!(
        "cd ../.skillfs-inbox; cp -r {}/new .; : >new/.install-complete",
        w.ws.display()
    ))
    .ok();
    m.comes_to_show("new/SKILL.md", "# Newer");
    for name in ["Upper", "-a", "a-", "a b", ".staging"] {
        assert_eq!(errno(fs::create_dir(m.inbox(name))), Some(libc::EACCES), "{name}");
    }
}

#[test]
fn a_skill_copied_straight_in_waits_for_its_approval() {
    let w = World::new();
    w.write("new/SKILL.md", "# New");
    w.write("new/deep/er/a.txt", "a");
    let m = w.mount(&[]);
    m.sh(&format!("cp -r {}/new .", w.ws.display())).ok();
    assert_eq!(tree(&w.source().join("new")), tree(&w.ws.join("new")));
    assert!(m.names().is_empty());
    assert_eq!(errno(fs::read(m.path("new/SKILL.md"))), Some(libc::ENOENT));
    m.comes_to_lack("new");
    w.approve("new", &[]);
    m.comes_to_show("new/deep/er/a.txt", "a");
}

#[test]
fn skills_in_categories_are_served_by_their_own_names() {
    let w = World::new();
    for path in ["pdf", "docs/word", "docs/pdf", ".hidden/skill", "too/deep/down"] {
        w.put(&format!("{path}/SKILL.md"), path);
    }
    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["pdf", "word"]);
    assert_eq!(m.read("pdf/SKILL.md"), "pdf");
    assert!(w.read(w.root.join("stderr")).contains("has the same name"));
    fs::write(m.path("word/a.txt"), "a").unwrap();
    assert_eq!(w.live("docs/word/a.txt"), "a");
    w.put("mail/imap/SKILL.md", "imap");
    m.comes_to_show("imap/SKILL.md", "imap");
    fs::remove_dir_all(w.source().join("pdf")).unwrap();
    m.comes_to_show("pdf/SKILL.md", "docs/pdf");
}

#[test]
fn views_shorten_the_listing_and_skill_discover_tells_only_what_was_resolved() {
    let w = World::new();
    for name in ["main", "spare", "unassigned", "secret"] {
        w.skill(
            name,
            &[("SKILL.md", &format!("---\ndescription: |\n  About | {name}\n  # More\n---\n"))],
        );
    }
    w.answer("secret", &answer("secret", "deny", "hidden"));
    let views = "[[view]]\nname = 'major'\ndefault = true\nskills = ['main']\n\
                 [[view]]\nname = 'rare'\ndescription = 'Seldom used'\nskills = ['spare', 'secret']\n";
    w.put("skillfs-views.toml", views);
    let m = w.mount_scripted(&[]);
    assert_eq!(list(&m.skills), ["main", "skill-discover", "unassigned"]);
    assert!(m.read("spare/SKILL.md").contains("spare"));
    let text = m.read("skill-discover/SKILL.md");
    let row =
        format!("| spare | About \\| spare # More | {} |", m.path("spare/SKILL.md").display());
    assert!(
        text.contains(&row) && text.contains("Seldom used") && !text.contains("secret"),
        "{text}"
    );
    assert_eq!(w.live("skillfs-views.toml"), views);

    w.script("spare", "resolve", "exit 1");
    w.put("spare/SKILL.md", "---\ndescription: Unvetted\n---\n");
    fs::remove_file(w.source().join("skillfs-views.toml")).unwrap();
    eventually("it follows", || {
        let text = m.read("skill-discover/SKILL.md");
        assert!(!text.contains("Unvetted") && !text.contains("secret"));
        text.contains("| main |") && !text.contains("spare")
    });
    drop(m);
    w.put("skillfs-views.toml", "[[view]]\nskills = 1\n");
    w.refuses_mount(&[]).exits(2).says("skillfs-views.toml:2");
}

#[test]
fn list_and_validate_describe_a_source() {
    let w = World::new();
    w.skill("good", &[]);
    w.put("docs/off/SKILL.md", "\u{feff}---\r\ndescription: Off.\r\nenabled: false\r\n---\r\n");
    w.put("bare/SKILL.md", "# No frontmatter");
    let source = w.source().display().to_string();
    w.run(&["list", &source]).ok().says("good  A test.").says("(disabled) Off.");
    w.run(&["list", &source, "--enabled-only"]).ok().says("bare").omits("off");
    w.run(&["validate", &source]).ok().says("3 skills: 2 ok, 1 degraded, 0 failed");
    w.put("empty/SKILL.md", "");
    let report = w.run(&["validate", &source, "-f", "json"]).exits(1).stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        ["total", "success", "degraded", "failed"].map(|it| &report[it]),
        [4, 2, 1, 1].map(Value::from).each_ref()
    );
    assert_eq!(report["errors"][0]["name"], "empty");
    w.run(&["list", "nowhere"]).exits(2).says("cannot open the source");
}

#[test]
fn what_is_lacking_is_refused_by_name() {
    let w = World::new();
    for flag in ["--audit-log", "--activation-mode", "--trusted-writer-exe", "--control-socket"] {
        w.refuses_mount(&[flag, "x"])
            .exits(2)
            .says(&format!("{flag} is not supported"))
            .says("help:");
    }
    w.refuses_mount(&["--skill-layout", "hermes"]).exits(2).says("--skill-layout hermes");
    w.refuses_mount(&["--security-mode"]).exits(2).says("in place");
    w.run(&["classify", ".", "--dry-run"]).exits(2).says("`classify` is not supported");
    w.write("c.toml", "[transforms.os_adapter]\nenabled = true\n");
    w.refuses_mount(&["--config", "c.toml"]).exits(2).says("`transforms.os_adapter` is not");

    let text = "<!-- @if os == darwin -->\npip install x\n<!-- @endif -->\n";
    w.skill("s", &[("SKILL.md", text)]);
    w.write(
        "c.toml",
        format!(
            "[transforms.directive]\nenabled = false\n[decision]\ncommand = '{}'",
            w.scripted()
        ),
    );
    assert_eq!(w.mount(&["--config", "c.toml", "--ledger-demo-mode"]).read("s/SKILL.md"), text);
}
