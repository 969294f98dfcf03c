//! Every rule of the decision protocol, with a scripted provider.

use std::{fs, os::unix::fs::symlink};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    rig::{SNAPSHOT, answer, chmod, errno, eventually, is_running, list},
    support::World,
};

fn with_snapshot(w: &World, name: &str) {
    w.skill(name, &[("a.txt", "live"), ("new.txt", "live")]);
    w.put(&format!("{name}/{SNAPSHOT}/SKILL.md"), "# Old");
    w.put(&format!("{name}/{SNAPSHOT}/a.txt"), "old");
}

#[test]
fn the_decision_alone_picks_the_bytes_whatever_the_status() {
    let w = World::new();
    let statuses = ["none", "pass", "warn", "deny", "drifted", "tampered", "error"];
    for status in statuses {
        for decision in ["current", "fallback", "hidden"] {
            let name = format!("{decision}-{status}");
            with_snapshot(&w, &name);
            w.answer(&name, &answer(&name, status, decision));
        }
    }
    let m = w.mount_scripted(&["--security", "--ledger-demo-mode", "--foreground"]);
    assert!(m.announced.contains("7 current, 7 fallback, 7 hidden"));
    assert_eq!(m.names().len(), 14);
    assert!(m.records("mount.failure").is_empty());
    for status in statuses {
        assert_eq!(m.read(&format!("current-{status}/a.txt")), "live");
        assert_eq!(list(&m.path(&format!("current-{status}"))), ["SKILL.md", "a.txt", "new.txt"]);
        assert_eq!(m.read(&format!("fallback-{status}/a.txt")), "old");
        assert_eq!(list(&m.path(&format!("fallback-{status}"))), ["SKILL.md", "a.txt"]);
        assert!(m.lacks(&format!("hidden-{status}")));
    }
}

#[test]
fn each_invalid_answer_is_rejected_for_its_own_reason() {
    let kind = "relative_to_skill_dir";
    let target =
        |it: &str| (json!({"decision": "fallback", "target": it, "targetKind": kind}), "target `");
    let name = |it: &str| (json!({"skillName": it}), "skillName is");
    let cases = [
        (json!({"schemaVersion": 2}), "schemaVersion is 2"),
        (json!({"schemaVersion": 0}), "schemaVersion is 0"),
        (json!({"schemaVersion": "1"}), "invalid type"),
        (json!({"schemaVersion": 1.0}), "invalid type"),
        (json!({"decision": "allow"}), "unknown variant"),
        (json!({"decision": "Current"}), "unknown variant"),
        (json!({"decision": {"current": null}}), "invalid type"),
        (json!({"status": "ok"}), "unknown variant"),
        (json!({"status": null}), "invalid type"),
        (json!({"reason": 7}), "invalid type"),
        (json!({"declaredName": []}), "invalid type"),
        (json!({"currentVersion": 3}), "invalid type"),
        (json!({"targetKind": "absolute"}), "is not known"),
        (
            json!({"decision": "fallback", "target": SNAPSHOT, "targetKind": "absolute"}),
            "is not known",
        ),
        name("other"),
        name("good"),
        name(""),
        name("."),
        name(".."),
        name("a/b"),
        name("a\\b"),
        name("a\0b"),
        name("/absolute"),
        name("./case"),
        name(&"n".repeat(65)),
        (json!({"target": SNAPSHOT}), "current takes no target"),
        (json!({"targetKind": kind}), "current takes no target"),
        (json!({"decision": "hidden", "target": SNAPSHOT}), "hidden takes no target"),
        (json!({"decision": "hidden", "targetKind": kind}), "hidden takes no target"),
        (json!({"decision": "fallback"}), "fallback needs"),
        (json!({"decision": "fallback", "target": SNAPSHOT}), "fallback needs"),
        (json!({"decision": "fallback", "targetKind": kind}), "fallback needs"),
        target(""),
        target(&format!("/{SNAPSHOT}")),
        target(&format!("../good/{SNAPSHOT}")),
        target(".skill-meta/versions/../versions/v000001.snapshot"),
        target(".skill-meta/versions/v..1.snapshot"),
        target(".skill-meta/v000001.snapshot"),
        target(".skill-meta/versions-2/v000001.snapshot"),
        target("versions/v000001.snapshot"),
        target(".skill-meta/versions/v000001"),
        target(".skill-meta/versions/.snapshot"),
        target(&format!("{SNAPSHOT}/inner.snapshot")),
    ];
    let w = World::new();
    with_snapshot(&w, "good");
    let mut expected = Vec::new();
    let mut add = |name: String, answer: Value, why| {
        with_snapshot(&w, &name);
        w.answer(&name, &answer);
        expected.push((name, why));
    };
    for (n, (changes, why)) in cases.into_iter().enumerate() {
        let mut it = answer(&format!("case-{n}"), "pass", "current");
        it.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        add(format!("case-{n}"), it, why);
    }
    for field in ["schemaVersion", "skillName", "status", "decision"] {
        let mut it = answer(field, "pass", "current");
        it.as_object_mut().unwrap().remove(field);
        add(field.to_owned(), it, "missing field");
    }
    add("x".repeat(65), answer(&"x".repeat(65), "pass", "current"), "limit of 64 bytes");
    w.skill(&"x".repeat(64), &[]);

    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["good".to_owned(), "x".repeat(64)]);
    assert!(m.lacks("other"));
    let failures = m.records("mount.failure");
    for (name, why) in expected {
        assert!(m.lacks(&name) && m.lacks(&format!("{name}/a.txt")), "{name}");
        let record = failures.iter().find(|it| it["name"] == name.as_str()).unwrap();
        assert!(record["message"].as_str().unwrap().contains(why), "{record}");
    }
}

#[test]
fn a_provider_that_misbehaves_hides_only_its_skill() {
    let w = World::new();
    let valid = |name| format!("echo '{}'", answer(name, "pass", "current"));
    let deep = format!("{}{}", "[".repeat(65), "]".repeat(65));
    let cases = [
        ("crashes", "resolve", format!("{}; kill -SEGV $$", valid("crashes")), "SIGSEGV"),
        ("exits", "resolve", format!("{}; echo why >&2; exit 3", valid("exits")), "3): why"),
        ("scan-fails", "scan", "exit 1".into(), "scan failed"),
        ("floods", "resolve", "exec yes".into(), "1 MiB"),
        ("two", "resolve", valid("two"), "trailing characters"),
        ("logs-first", "resolve", "echo scanning".into(), "not one JSON object"),
        ("logs-last", "resolve", format!("{}; echo done; exit", valid("logs-last")), "trailing"),
        ("silent", "resolve", "exit".into(), "not one JSON object"),
        ("half", "resolve", r#"echo '{"schemaVersion":1'; exit"#.into(), "EOF"),
        (
            "array",
            "resolve",
            r#"echo '[1,"array",null,"pass","current",null,null,null,null,null]'; exit"#.into(),
            "not one",
        ),
        ("binary", "resolve", r"printf '{\377}'; exit".into(), "UTF-8"),
        ("stderr-only", "resolve", format!("{} >&2; exit", valid("stderr-only")), "not one"),
        (
            "twice",
            "resolve",
            format!("{} | sed 's/{{/{{\"decision\":\"hidden\",/'; exit", valid("twice")),
            "duplicate",
        ),
        (
            "deep",
            "resolve",
            format!("{} | sed 's/{{/{{\"x\":{deep},/'; exit", valid("deep")),
            "64 levels",
        ),
    ];
    for (name, verb, script, _) in &cases {
        w.skill(name, &[]);
        w.script(name, verb, script);
    }
    w.skill("good", &[]);
    w.script("good", "scan", "echo not JSON; head -c 3000000 /dev/zero");
    w.script("good", "resolve", "head -c 3000000 /dev/zero >&2");

    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["good"]);
    let failures = m.records("mount.failure");
    for (name, _, _, why) in cases {
        let record = failures.iter().find(|it| it["name"] == name).unwrap();
        assert!(record["message"].as_str().unwrap().contains(why), "{record}");
    }
    assert!(!w.calls().iter().any(|it| it.starts_with("resolve") && it.contains("scan-fails")));
}

#[test]
fn a_time_out_ends_the_provider_and_its_children() {
    let w = World::new();
    let hang =
        r#"sleep 600 & echo $! >>"$here/pids"; setsid sleep 600 & echo $! $$ >>"$here/pids"; wait"#;
    for (name, verb, script) in [
        ("in-scan", "scan", hang),
        ("in-resolve", "resolve", hang),
        ("chatters", "resolve", "while :; do echo working >&2; sleep 0.05; done"),
        ("leaves-a-child", "resolve", r#"sleep 600 & echo $! >>"$here/pids""#),
    ] {
        w.skill(name, &[]);
        w.script(name, verb, script);
    }
    let m = w.mount_scripted(&["--provider-timeout", "2"]);
    assert_eq!(m.names(), ["leaves-a-child"]);
    for name in ["in-scan", "in-resolve", "chatters"] {
        m.comes_to_log("mount.failure", name, "timed out after 2 s");
    }
    let pids = w.read(w.root.join("provider/pids"));
    assert_eq!(pids.split_whitespace().count(), 7);
    eventually("all have ended", || !pids.split_whitespace().any(is_running));
}

#[test]
fn providers_run_side_by_side() {
    let w = World::new();
    for name in ["a", "b", "c"] {
        w.skill(name, &[]);
        let meet = r#"touch "$here/at-$name"; until [ "$(ls "$here" | grep -c ^at-)" = 3 ]; do sleep 0.02; done"#;
        w.script(name, "scan", meet);
    }
    assert_eq!(w.mount_scripted(&[]).names(), ["a", "b", "c"]);
}

#[test]
fn the_command_is_split_at_white_space_and_meets_no_shell() {
    let w = World::new();
    let dir = w.skill("a b", &[]);
    let script = format!(
        "#!/bin/sh\nprintf '[%s]' \"$@\" >>argv; echo >>argv; echo '{}'",
        answer("a b", "pass", "current")
    );
    chmod(w.write("tool", script), 0o755);
    let m = w.mount(&["--decision-command", " ./tool \t 'x  y' $HOME a\\ ;true *\n"]);
    assert_eq!(m.names(), ["a b"]);
    let fixed = r"['x][y'][$HOME][a\][;true][*]";
    assert_eq!(
        w.read("argv"),
        format!("{fixed}[scan][{dir}][--json]\n{fixed}[resolve][{dir}][--json]\n")
    );
}

#[test]
fn a_bad_command_is_refused_at_the_start() {
    let w = World::new();
    w.refuses_mount(&["--decision-command", ""]).exits(2).says("is empty");
    w.refuses_mount(&["--decision-command", " \t "]).exits(2).says("is empty");
    w.refuses_mount(&["--decision-command", "no-such-provider x"])
        .exits(2)
        .says("make it executable");
    w.refuses_mount(&["--ledger-demo-mode"]).exits(2).says("requires --decision-command");
}

#[test]
fn unknown_fields_are_ignored_and_a_declared_name_is_no_alias() {
    let w = World::new();
    w.skill("real", &[("SKILL.md", "---\nname: alias\ndescription: x\n---\n")]);
    let mut it = answer("real", "warn", "current");
    it["declaredName"] = json!("alias");
    it["findingsSummary"] = json!({"high": [1, "}{\""], "decision": "hidden"});
    w.answer("real", &it);
    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["real"]);
    assert!(m.lacks("alias"));
}

#[test]
fn a_failure_hides_the_skill_until_a_decision_succeeds() {
    let w = World::new();
    w.skill("s", &[("a.txt", "one")]);
    let m = w.mount_scripted(&[]);
    assert_eq!(m.read("s/a.txt"), "one");
    w.answer("s", &answer("bogus", "pass", "current"));
    w.put("s/a.txt", "two");
    m.comes_to_lack("s");
    assert!(m.lacks("bogus") && m.names().is_empty());
    w.script("s", "resolve", "");
    m.signal(Signal::HUP);
    m.comes_to_show("s/a.txt", "two");
}

#[test]
fn keeping_the_previous_mapping_keeps_the_previous_bytes() {
    let w = World::new();
    w.skill("s", &[("a.txt", "one")]);
    w.skill("never", &[]);
    w.script("never", "resolve", "exit 1");
    let config = w.write("skillfs.toml", "\u{feff}[policy]\r\non_failure = 'keep_previous'\r\n");
    let m = w.mount_scripted(&["--config", config.to_str().unwrap()]);
    w.answer("s", &answer("bogus", "pass", "current"));
    w.put("s/a.txt", "two");
    m.comes_to_log("mount.failure", "s", "bogus");
    assert_eq!((m.read("s/a.txt"), m.names()), ("one".into(), vec!["s".to_owned()]));
    // A valid refusal is not a failure.
    w.answer("s", &answer("s", "deny", "hidden"));
    w.put("s/a.txt", "three");
    m.comes_to_lack("s");
}

#[test]
fn a_snapshot_must_be_a_real_unchanged_skill() {
    let w = World::new();
    let names = ["missing", "linked", "linked-parent", "empty", "unlisted", "listed", "edited"];
    for name in names {
        with_snapshot(&w, name);
        w.answer(name, &answer(name, "drifted", "fallback"));
    }
    let at = |name: &str, path: &str| w.source().join(name).join(path);
    fs::remove_dir_all(at("missing", SNAPSHOT)).unwrap();
    for (name, path) in [("linked", SNAPSHOT), ("linked-parent", ".skill-meta")] {
        fs::rename(at(name, path), w.ws.join(name)).unwrap();
        symlink(w.ws.join(name), at(name, path)).unwrap();
    }
    fs::remove_file(at("empty", SNAPSHOT).join("SKILL.md")).unwrap();
    let hash = |text: &str| format!("sha256:{:.64}", w.sh(&format!("printf '{text}' | sha256sum")));
    for (name, text) in [("listed", "old"), ("unlisted", "other")] {
        let manifest = json!({"fileHashes": {"SKILL.md": hash("# Old"), "a.txt": hash(text)}});
        w.write(at(name, ".skill-meta/versions/v000001.json"), manifest.to_string());
    }

    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["edited", "listed"]);
    w.write(at("edited", SNAPSHOT).join("a.txt"), "bad");
    eventually("it is hidden", || match fs::read_to_string(m.path("edited/a.txt")) {
        Ok(text) => {
            assert_eq!(text, "old");
            false
        }
        failed => errno(failed) == Some(libc::ENOENT),
    });
    m.comes_to_log("mount.failure", "edited", "changed after it was first served");
}

#[test]
fn a_provider_may_keep_its_state_in_the_skill() {
    let w = World::new();
    w.skill("s", &[]);
    w.script("s", "scan", r#"mkdir -p "$2/.skill-meta"; date +%N >"$2/.skill-meta/latest""#);
    w.script(
        "s",
        "resolve",
        r#"date +%N >"$2/.skill-meta/lock"; [ ! -e "$2/.skill-meta/revoked" ]|| exit 1"#,
    );
    let m = w.mount_scripted(&[]);
    assert_eq!(m.names(), ["s"]);
    // Its own writes earn one more turn, and not an endless series.
    eventually("it was asked again", || w.calls().len() == 4);
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(w.calls().len(), 4);
    w.put("s/.skill-meta/revoked", "");
    m.comes_to_lack("s");
}
