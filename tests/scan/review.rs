use std::fs;

use crate::support::World;

fn operator_log(w: &World) -> String {
    fs::read_to_string(w.state().join("logs/operator.jsonl")).unwrap_or_default()
}

#[test]
fn a_deny_finding_takes_an_acceptance_that_is_logged_and_covers_only_those_bytes() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    w.sh(&format!("ln -s ../elsewhere {dir}/link"));
    let refused = w.run(&["approve", &dir, "--yes"]).exits(1).says("leaves the skill");
    w.run(&["approve", &dir, "--yes", "--accept", "hidden-text"]).exits(1);
    w.run(&["verify", &dir]).exits(1);
    assert_eq!(operator_log(&w), "");

    let id = refused.stderr.split_whitespace().last().unwrap();
    w.run(&["approve", &dir, "--yes", "--accept", id]).ok();
    w.run(&["verify", &dir]).ok();
    assert!(operator_log(&w).contains(r#""accepted":["link-escape at link:1"#));

    w.write(format!("{dir}/new.txt"), "");
    w.run(&["approve", &dir, "--yes", "--accept", id]).exits(1).says("1 deny finding");
    w.run(&["approve", &dir, "--yes", "--accept", "link-escape"]).ok();
}
