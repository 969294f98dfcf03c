use std::{fs, path::PathBuf};

use crate::support::World;

fn world() -> World {
    let w = World::new();
    w.sh("mkdir d; echo a > a; echo b > b; echo c > d/c");
    w
}

fn log_path(w: &World) -> PathBuf {
    w.run(&["audit", "path"]).ok().stdout.trim_end().into()
}

#[test]
fn honest_runs_that_the_literal_criterion_fails_pass() {
    for script in [
        "echo 1 > a; echo 2 > a",
        "echo x > t; rm t",
        "cp a t; cat t > a; rm t",
        "mv a z",
        "mv a t; mv b a; mv t b",
        "rm -r d; echo file > d; rm a; mkdir a; : > a/f",
        "printf x > \"$(printf 'caf\\351\\n\\033')\"",
    ] {
        let w = world();
        w.exec(&[], script).ok();
        w.audit_passes();
    }
}

#[test]
fn a_change_behind_the_gates_back_is_f1() {
    for (change, path) in [
        ("echo x > b", "b"),
        ("touch -r b t; echo B > b; touch -r t b; rm t", "b"),
        ("rm d/c", "d/c"),
        (": > d/new", "d/new"),
        ("chmod +x b", "b"),
        ("mkdir e", "e"),
        ("echo foreign > a", "a"),
        ("printf x | dd of=huge conv=notrunc status=none", "huge"),
    ] {
        let w = world();
        w.sh("truncate -s 40M huge; sleep 0.03");
        w.exec(&[], "echo new > a").ok();
        w.audit_passes();
        w.sh(change);
        w.run(&["audit", "check"]).exits(1).says(&format!("F1 gate bypass: {path}:"));
        w.run(&["audit", "verify"]).ok();
    }
}

#[test]
fn a_logged_effect_that_is_not_there_is_f3() {
    let w = world();
    w.exec(&[], "rm a").ok();
    w.write("a", "a\n");
    w.run(&["audit", "check"]).exits(1).says("F3");
}

#[test]
fn later_sessions_explain_their_own_changes_but_not_the_gaps_between() {
    let w = world();
    w.exec(&[], "echo 1 > a").ok();
    let first = w.run(&["audit", "list"]).stdout[..24].to_owned();
    w.exec(&[], "echo 2 > a; rm b").ok();
    w.run(&["audit", "check", &first]).ok().says("1 other session");
    w.sh("echo 3 > a");
    w.exec(&[], "echo 4 > a").ok();
    w.audit_passes();
    w.run(&["audit", "check", &first]).exits(1).says("F1 gate bypass: a:");
}

#[test]
fn any_change_to_the_log_fails_verification() {
    let w = world();
    w.exec(&[], "rm a").ok();
    let path = log_path(&w);
    let genuine = fs::read_to_string(&path).unwrap();
    let lines = Vec::from_iter(genuine.split_inclusive('\n'));
    let last = lines.len() - 1;
    let mut swapped = lines.clone();
    swapped.swap(2, 3);
    let head = &w.sh(&format!("tail -n 1 {} | tr -d '\\n' | sha256sum", path.display()))[..64];
    let chained = format!("{{\"prevHash\":\"{head}{}", &lines[last][13 + 64..]);

    for forged in [
        genuine.replace("\"path\":\"a\"", "\"path\":\"b\""),
        genuine.replace("\"status\":0", "\"status\":1"),
        swapped.concat(),
        lines[..last].concat(),
        lines[1..].concat(),
        [&lines[..2], &lines[3..]].concat().concat(),
        genuine[..genuine.len() - 1].to_owned(),
        genuine.clone() + &chained,
        String::new(),
    ] {
        assert_ne!(forged, genuine);
        fs::write(&path, forged).unwrap();
        w.run(&["audit", "verify"]).exits(1).says("fails verification");
        w.run(&["audit", "check"]).exits(1);
        w.run(&["audit", "show"]).exits(1);
        w.run(&["undo"]).exits(1);
    }
    fs::remove_file(&path).unwrap();
    w.run(&["audit", "verify"]).exits(1);
    fs::write(&path, genuine).unwrap();
    w.audit_passes();
}

#[test]
fn a_checkpoint_cannot_be_rewritten_removed_or_borrowed() {
    let w = world();
    w.exec(&[], "rm a").ok();
    let checkpoint = |log: PathBuf| {
        w.state().join("checkpoints").join(log.with_extension("json").file_name().unwrap())
    };
    let (other_log, other) = (log_path(&w), checkpoint(log_path(&w)));
    w.exec(&[], "rm b").ok();
    let own = checkpoint(log_path(&w));
    w.write(&own, w.read(&own).replace("\"open\":false", "\"open\":true"));
    w.run(&["audit", "verify"]).exits(1).says("signature");
    fs::copy(other_log, log_path(&w)).and_then(|_| fs::copy(other, &own)).unwrap();
    w.run(&["audit", "verify"]).exits(1).says("signature");
    fs::remove_file(own).unwrap();
    w.run(&["audit", "verify"]).exits(1).says("checkpoint");
}

#[test]
fn the_log_is_plain_json_lines_that_anyone_can_chain_and_safe_to_print() {
    let w = world();
    w.unverified("rm a; : > \"$(printf 'x\\033[2J\\n{}\\342\\200\\256')\"").exits(77).omits("\x1b");
    let chain = "
import hashlib, json, sys
head = '0' * 64
for line in open(sys.argv[1], 'rb'):
    record = json.loads(line)
    assert record['prevHash'] == head and record['type'] and record['requestId'] and line.isascii()
    head = hashlib.sha256(line[:-1]).hexdigest()
print(head)";
    let head =
        crate::Run::of(w.program("python3").args(["-c", chain]).arg(log_path(&w))).ok().stdout;
    w.run(&["audit", "verify"]).ok().says(&head[..16]);
    w.run(&["audit", "show"]).ok().says("delete a").says(r"x\u{1b}[2J\n{}\u{202e}").omits("\x1b");
}

#[test]
fn sessions_are_found_from_subfolders_and_unknown_ones_are_explained() {
    let w = world();
    w.run(&["audit", "check"]).exits(2).says("no session");
    w.exec(&[], "rm a").ok();
    crate::Run::of(w.command(&["audit", "list"]).current_dir(w.ws.join("d")))
        .ok()
        .says("status 0, 1 effect");
    w.run(&["audit", "show", "../../etc"]).exits(2).says("audit list");
    w.run(&["audit", "show", "20200101-000000-00000000"]).exits(2).says("audit list");
    w.approve(&w.skill("s", &[]), &[]);
    w.run(&["audit", "show", "operator"]).ok().says("skill.approved");
}

#[test]
fn output_that_the_shell_redirects_into_the_workspace_is_recorded() {
    let w = world();
    let exec = format!("{} exec --", crate::support::bin().display());
    w.sh(&format!("{exec} sh -c 'cat a; echo warn >&2; rm d/c' > out 2>> b"));
    assert_eq!(w.sh("cat out b"), "a\nb\nwarn\n");
    w.audit_passes();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("cat out b d/c"), "b\nc\n");
}

#[test]
fn undo_names_its_copy_of_a_file_that_output_was_redirected_to() {
    let w = world();
    let exec = format!("{} exec --", crate::support::bin().display());
    // The person's line is there before the command's input ends, and so before the session does.
    w.sh(&format!("{{ until grep -q started b; do sleep 0.01; done; echo person >> b; }} | {exec} sh -c 'echo started; cat' >> b"));
    let said = w.run(&["undo"]).ok().says("in case they held edits of yours");
    assert_eq!(w.read("b"), "b\n");
    let all = said.stdout + &said.stderr;
    let folder = all.split_whitespace().find(|word| word.contains("/undo/")).unwrap();
    assert_eq!(w.read(format!("{folder}/b")), "b\nstarted\nperson\n");
}
