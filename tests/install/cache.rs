//! `status` remembers what it read. Nothing that it remembers may outlive the truth.

use std::{thread, time::Duration};

use crate::support::World;

const DIR: &str = ".claude/skills/s";

/// Lets the files' stamps settle, and has `status` remember them.
fn remember(w: &World) {
    thread::sleep(Duration::from_millis(150));
    w.status(&[]);
}

fn approved(file_size: usize) -> World {
    let w = World::new();
    w.skill_at(DIR);
    w.write(format!("{DIR}/deep/data.txt"), "a\n".repeat(file_size / 2));
    w.approve(DIR, &[]);
    remember(&w);
    w
}

#[test]
fn an_unchanged_skill_is_remembered() {
    let w = approved(2);
    let written = || w.sh(&format!("stat -c '%i %z' {}/cache/status", w.state().display()));
    let (before, rows) = (written(), w.status(&[]));
    assert_eq!(written(), before);
    w.sh(&format!("touch {DIR}/SKILL.md"));
    assert_eq!(w.status(&[]), rows);
    assert_ne!(written(), before);
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_seen() {
    for size in [2, 2 << 20] {
        for change in [
            "printf b | dd of=data.txt conv=notrunc status=none",
            "tr a b < data.txt > ~/new; mv ~/new data.txt",
            "chmod +x data.txt",
            ": > extra",
        ] {
            let w = approved(size);
            w.sh(&format!(
                "cd {DIR}/deep; touch -r data.txt ~/file; touch -r . ~/folder; {change}
                 touch -r ~/file data.txt; touch -r ~/folder ."
            ));
            assert_eq!(w.row(DIR)["status"], "drifted", "{size} {change}");
        }
    }
}

#[test]
fn a_change_in_the_ledger_or_in_trust_is_seen() {
    for (change, status) in [
        (
            "echo x >> .local/state/skillrein/ledger/store/$(ls .local/state/skillrein/ledger/store)/SKILL.md",
            "tampered",
        ),
        (
            "sed -i s/declared/tested/ .local/state/skillrein/ledger/skills/s/v000001.json",
            "tampered",
        ),
        ("rm .config/skillrein/operator_ed25519", "tampered"),
    ] {
        let w = approved(2);
        w.sh(&format!("cd; {change}"));
        assert_eq!(w.row(DIR)["status"], status, "{change}");
    }
    let w = approved(2);
    w.run(&["trust", "revoke", DIR]).ok();
    assert_eq!(w.row(DIR)["status"], "deny");
}

#[test]
fn an_approval_and_a_publishers_manifest_are_seen() {
    let w = World::new();
    let key = w.keygen("acme");
    w.run(&["trust", "add", &format!("{key}.pub")]).ok();
    w.skill_at(DIR);
    w.skill_at("skills/t");
    remember(&w);
    w.run(&["sign", DIR, "--key", &key]).ok();
    w.approve("skills/t", &[]);
    assert_eq!([&w.row(DIR)["status"], &w.row("skills/t")["status"]], ["pass", "pass"]);
    remember(&w);
    w.sh(&format!("sed -i 's/\"version\":1/\"version\":2/' {DIR}/.skill-meta/manifest.json"));
    assert_eq!(w.row(DIR)["status"], "tampered");
}

#[test]
fn a_damaged_cache_changes_no_answer() {
    let w = approved(2 << 20);
    let rows = w.status(&[]);
    for damage in [
        "sed -i 's/A test/A jest/' status",
        "truncate -s 90 status hashes/*",
        "rm -r *; mkdir status",
    ] {
        w.sh(&format!("cd {}/cache; {damage}", w.state().display()));
        assert_eq!(w.status(&[]), rows, "{damage}");
    }
}

#[test]
fn verify_relies_on_no_remembered_hash() {
    let w = approved(2 << 20);
    w.sh(&format!(
        "cd {}/cache; rm status
         for f in hashes/*; do truncate -s -32 $f; head -c 32 /dev/zero >> $f; done",
        w.state().display()
    ));
    w.run(&["verify"]).ok();
    assert_ne!(w.row(DIR)["status"], "pass");
}

#[test]
fn a_large_files_hash_is_its_sha256() {
    let w = World::new();
    w.skill_at(DIR);
    let sum = w.sh(&format!("seq 400000 > {DIR}/large.txt; sha256sum < {DIR}/large.txt"));
    w.add(DIR, &[]).ok();
    assert!(w.lock().contains(&format!("\"large.txt\" = \"f {}\"", &sum[..64])));
}
