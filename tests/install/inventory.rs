use serde_json::json;

use crate::{
    fixtures::skill_md,
    support::{Run, World, bin},
};

#[test]
fn every_agents_folders_are_searched_in_the_project_and_at_home() {
    let w = World::new();
    let project =
        [".claude", ".agents", ".codex", ".gemini", ".opencode", ".cursor", ".", "sub/app/.claude"];
    let home = [
        ".claude",
        ".agents",
        ".codex",
        ".gemini",
        ".config/opencode",
        ".cursor",
        ".openclaw",
        ".openclaw/workspace",
    ];
    let plugins =
        [".claude/plugins/cache/shop/p/1.0", ".codex/plugins/cache/p", ".gemini/extensions/p"];
    let bases = project.map(|it| w.ws.join(it)).into_iter();
    let bases = bases.chain(home.iter().chain(&plugins).map(|it| w.home.join(it)));
    let mut expected = Vec::new();
    for (n, base) in bases.enumerate() {
        w.skill_at(base.join(format!("skills/s{n:02}")));
        expected.push(format!("s{n:02}"));
    }
    w.skill_at("docs/example");
    w.skill_at(w.home.join("skills/notes"));

    let rows = w.status(&[]);
    let mut names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(names, expected);
    let row = w.row(".claude/skills/s00");
    assert_eq!(row["digest"], w.run(&["digest", ".claude/skills/s00"]).stdout.trim());
    assert_eq!([&row["status"], &row["decision"], &row["level"]], ["none", "hidden", "unverified"]);
    assert_eq!(row["agents"], json!(["claude", "opencode", "cursor"]));
    assert_eq!(w.status(&["docs"])[0]["name"], "example");
}

#[test]
fn a_project_is_seen_whole_from_its_subfolders() {
    let w = World::new();
    w.skill_at(".claude/skills/top");
    w.sh("git init -q; mkdir -p a/b");
    Run::of(w.command(&["status"]).current_dir(w.ws.join("a/b"))).ok().says("top");
}

#[test]
fn folders_that_settings_or_the_environment_add_are_searched() {
    let w = World::new();
    for dir in ["extra/claw", "team/code", "moved/skills/codex", "plugin/skills/listed"] {
        w.skill_at(w.home.join(dir));
    }
    w.skill_at(w.home.join(".claude/plugins/marketplaces/shop/skills/on-offer"));
    let list =
        json!({"version": 2, "plugins": {"p@shop": [{"installPath": w.home.join("plugin")}]}});
    w.write(w.home.join(".claude/plugins/installed_plugins.json"), list.to_string());
    let loose =
        "{ // mine\n\tskills:{load:{/* a */ extraDirs:['~/extra',],},}, url: \"http://a\" }";
    w.write(w.home.join(".openclaw/openclaw.json"), loose);
    w.write("opencode.jsonc", "\u{feff}{\"skills\": {\"paths\": [\"~/team\"]}}\r\n// end");
    let run = Run::of(w.command(&["status"]).env("CODEX_HOME", w.home.join("moved")));
    run.ok()
        .says("4 skills")
        .says("claw")
        .says("team/code")
        .says("codex")
        .says("listed")
        .omits("on-offer");

    w.write("opencode.jsonc", "{\"skills\": [");
    w.run(&["status"])
        .ok()
        .says("opencode.jsonc:1:")
        .says("its skills are not listed")
        .says("claw");
}

#[test]
fn each_status_has_its_decision_and_level() {
    let w = World::new();
    let standing = || {
        let row = w.row(".claude/skills/s");
        ["status", "decision", "level"].map(|key| row[key].as_str().unwrap().to_owned())
    };
    w.skill_at(".claude/skills/s");
    w.write(".claude/skills/s/tool.rb", "puts 1\n");
    assert_eq!(standing(), ["warn", "hidden", "unverified"]);
    w.sh("ln -s ../../.. .claude/skills/s/up");
    assert_eq!(standing(), ["deny", "hidden", "unverified"]);
    w.sh("rm .claude/skills/s/up");
    w.approve(".claude/skills/s", &[]);
    assert_eq!(standing(), ["pass", "current", "declared"]);
    w.run(&["verify"]).ok();

    w.write(".claude/skills/s/new.txt", "");
    assert_eq!(standing(), ["drifted", "fallback", "declared"]);
    w.run(&["status"]).ok().says("added: new.txt");
    w.run(&["verify"]).exits(1).says("added: new.txt");
    w.sh(&format!("rm -r {}/ledger/store", w.state().display()));
    assert_eq!(standing(), ["tampered", "hidden", "unverified"]);
}

#[test]
fn a_damaged_or_removed_index_is_tampering_and_versions_still_rise() {
    for damage in ["rm index.json", "echo '{' > index.json"] {
        let w = World::new();
        let dir = w.skill("s", &[]);
        w.approve(&dir, &[]);
        w.sh(&format!("cd {}/ledger/skills/s; {damage}", w.state().display()));
        w.run(&["verify", &dir]).exits(1).says("tampered").says("index.json");
        w.run(&["approve", &dir, "--yes"]).ok().says("version 2");
        w.run(&["verify", &dir]).ok();
    }
}

#[test]
fn the_fallback_is_what_the_folder_held_last() {
    let w = World::new();
    let first = w.skill("s", &[("v", "1")]);
    w.approve(&first, &[]);
    w.skill_at("b/s");
    w.write("b/s/v", "2");
    w.approve("b/s", &[]);
    w.write("b/s/v", "1");
    w.run(&["verify", "b/s"]).ok();
    w.write("b/s/new", "");
    w.run(&["verify", "b/s"]).exits(1).says("added: new").omits("changed: v");
}

#[test]
fn what_cannot_be_read_is_named_and_does_not_stop_the_rest() {
    let w = World::new();
    for name in ["good", "fifo", "huge"] {
        w.skill_at(format!("skills/{name}"));
    }
    w.write("skills/bad\u{202e}name/SKILL.md", skill_md("x"));
    w.sh("cd skills; mkfifo fifo/pipe; truncate -s 5M huge/SKILL.md; ln -s gone dangling
          mkdir empty group; ln -s .. group/circle");
    for name in ["fifo", "huge", "dangling", "bad\u{202e}name"] {
        let row = w.row(format!("skills/{name}"));
        assert_eq!([&row["status"], &row["decision"]], ["error", "hidden"], "{name}");
        assert!(row["digest"].is_null());
    }
    assert_eq!(w.row("skills/good")["status"], "none");
    let run = w.run(&["status"]).ok().says("FIFO").says("4 MiB").says("link is broken");
    run.says("skills/empty holds no SKILL.md").omits("\u{202e}");
    w.run(&["status", "absent"]).exits(2).says("absent");
    w.run(&["verify", "skills/empty"]).exits(2).says("no SKILL.md");
}

#[test]
fn a_linked_folder_is_one_skill_and_agents_that_skip_links_are_named() {
    let w = World::new();
    w.skill_at(".agents/skills/s");
    w.skill_at("store/kept");
    w.sh("mkdir -p .claude/skills skills .codex/skills/single
          ln -s ../../.agents/skills/s .claude/skills/s; ln -s ../store/kept skills/kept
          ln -s ../../../store/kept/SKILL.md .codex/skills/single/SKILL.md");
    assert_eq!(w.status(&[]).len(), 3);
    let row = w.row(".agents/skills/s");
    assert_eq!(row["alsoAt"], json!([w.ws.join(".claude/skills/s")]));
    assert_eq!(row["agents"].as_array().unwrap().len(), 6);
    assert_eq!((&row["warnings"], &row["collisions"]), (&json!([]), &json!([])));
    assert!(w.row("skills/kept")["warnings"][0]["fix"].as_str().unwrap().contains("extraDirs"));
    assert!(
        w.row(".codex/skills/single")["warnings"][0]["message"].as_str().unwrap().contains("Codex")
    );
}

#[test]
fn a_nested_skill_passes_with_its_parent_only_if_the_digest_covers_it() {
    let w = World::new();
    for dir in ["group/outer", "group/outer/more/inner", "group/outer/__pycache__/stowaway"] {
        w.skill_at(format!("skills/{dir}"));
    }
    assert_eq!(w.row("skills/group/outer/more/inner")["status"], "none");
    w.approve("skills/group/outer", &[]);
    let inner = w.row("skills/group/outer/more/inner");
    assert_eq!([&inner["status"], &inner["level"]], ["pass", "unverified"]);
    assert_eq!(inner["within"], json!(w.ws.join("skills/group/outer")));
    w.run(&["verify"]).exits(1).says("none     stowaway");
    w.sh("rm -r skills/group/outer/__pycache__");
    w.run(&["verify"]).ok();
}

#[test]
fn the_providers_snapshot_is_no_new_skill_while_it_is_an_approved_version() {
    let w = World::new();
    for dir in ["skills/outer", "skills/outer/inner"] {
        w.skill_at(dir);
    }
    w.approve("skills/outer", &[]);
    w.run(&["provider", "resolve", "skills/outer", "--activation"]).ok();
    let snapshot = "skills/outer/.skill-meta/versions/v000001.snapshot";
    assert!(w.exists(format!("{snapshot}/inner/SKILL.md")));
    w.write("skills/outer/more.txt", "");
    w.approve("skills/outer", &[]);
    w.run(&["verify"]).ok();

    for stray in ["more.sh", "__pycache__/a.pyc"] {
        w.write(format!("{snapshot}/{stray}"), "");
        w.run(&["verify"]).exits(1).says("v000001.snapshot");
        w.sh(&format!("rm -rf {snapshot}/more.sh {snapshot}/__pycache__"));
        w.run(&["verify"]).ok();
    }
}

#[test]
fn namesakes_collide_unless_their_bytes_are_the_same() {
    let w = World::new();
    let home = w.home.join(".claude/skills/pdf");
    w.skill_at(&home);
    w.skill_at(".claude/skills/pdf");
    assert_eq!(w.row(&home)["collisions"], json!([]));
    w.write(".claude/skills/pdf/more.txt", "");
    w.write(".agents/skills/disguised/SKILL.md", skill_md("pdf") + "Another.");
    let others = [".claude/skills/pdf", ".agents/skills/disguised"].map(|it| w.ws.join(it));
    assert_eq!(w.row(&home)["collisions"], json!(others));
    assert_eq!(w.row(".agents/skills/disguised")["name"], "disguised");
    w.run(&["status"]).ok().says("collision");
}

#[test]
fn long_work_shows_progress_on_a_terminal_only() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    w.sh(&format!("truncate -s 1T {dir}/weights.bin"));
    // Ends the command, which would run for minutes, once the line has appeared.
    let script = "import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execve(sys.argv[1], sys.argv[1:], dict(os.environ, TERM='xterm'))
seen = b''
while b'B read' not in seen:
    seen += os.read(terminal, 4096)
os.kill(pid, 9)
print(seen.decode(errors='replace'))";
    for command in ["digest", "status"] {
        let mut python = w.program("python3");
        python.args(["-c", script]).arg(bin()).args([command, &dir]);
        Run::of(&mut python).ok().says("iB read");
    }
    w.sh(&format!("truncate -s 400M {dir}/weights.bin"));
    assert_eq!(w.run(&["digest", &dir]).ok().stderr, "");
}
