//! The public library, and the same envelopes as JSON Lines.

use std::{fs, sync::Barrier, thread};

use serde_json::json;
use skillrein::{Options, Status};

use crate::{Run, World, publish, read, write};

/// The binary and the library keep their state in one place.
fn skillrein(w: &World, args: &[&str]) -> Run {
    Run::of(w.command(args).env("SKILLREIN_HOME", w.root.join("own")))
}

fn options(w: &World, caps: &[&str]) -> Options {
    let skill = w.skill("s", &[]);
    let caps = caps.iter().flat_map(|cap| ["--cap", cap]);
    skillrein(w, &Vec::from_iter(["approve", &skill, "--yes"].into_iter().chain(caps))).ok();
    Options::new(&w.ws).home(w.root.join("own")).skill(skill)
}

#[test]
fn a_harness_brings_its_own_executor_and_broker() {
    let w = World::new();
    w.sh("echo old > a; echo old > b; echo old > c");
    let broker = |it: &serde_json::Value| it["calls"][0]["effect"]["path"] == "b";
    let runtime =
        options(&w, &["fs.write.irrev(a)", "spawn.proc(ls)"]).broker(broker).bootstrap().unwrap();
    let put = |path| {
        let execute = |it: &skillrein::Action| {
            fs::write(it.path.as_ref().unwrap(), "new").unwrap();
            Ok(String::new())
        };
        runtime.dispatch(&write(path, "new").to_string(), execute).unwrap().status
    };
    assert_eq!(["a", "b", "c"].map(put), [Status::Executed, Status::Executed, Status::Refused]);
    let unconfined =
        runtime.dispatch(r#"{"op":"spawn.proc","args":{"command":"ls"}}"#, |_| panic!());
    assert!(unconfined.unwrap().output.contains("tool.invoke(host:ls)"));
    let failing = runtime.dispatch(&write("a", "x").to_string(), |_| Err("disk full".into()));
    assert_eq!(failing.unwrap().status, Status::Failed);
    assert!(runtime.check().unwrap().is_empty());
    runtime.close().unwrap();
    skillrein(&w, &["audit", "check"]).ok();
    skillrein(&w, &["undo"]).ok();
    assert_eq!(w.sh("cat a b c"), "old\nold\nold\n");
}

#[test]
fn a_budget_holds_while_every_payment_is_in_flight() {
    let w = World::new();
    let (runtime, all) = (options(&w, &["pay(USD, 20)"]).bootstrap().unwrap(), Barrier::new(16));
    let pay = || {
        let envelope = r#"{"op":"pay","args":{"token":"usd","amount":2.5}}"#;
        let reply = runtime.dispatch(envelope, |_| Ok((all.wait(), String::new()).1)).unwrap();
        (reply.status == Status::Refused).then(|| all.wait()).is_none()
    };
    let paid =
        thread::scope(|scope| [(); 16].map(|()| scope.spawn(pay)).map(|it| it.join().unwrap()));
    assert_eq!(paid.iter().filter(|it| **it).count(), 8);
}

#[test]
fn publish_pay_and_mutate_schema_are_gated_by_target() {
    let w = World::new();
    let skill = w.approved(&["publish(#team-*)", "pay(USD, 5)", "mutate.schema(staging)"]);
    let mut lines = w.dispatch(&["--skill", &skill]);
    let pay = |token, amount| json!({"op": "pay", "args": {"token": token, "amount": amount}});
    let migrate = |target| json!({"op": "mutate.schema", "args": {"target": target}});
    for (no, yes) in [
        (publish("#all", ""), publish("#team-a", "")),
        (pay("EUR", "1"), pay("USD", "5")),
        (migrate("prod"), migrate("staging")),
    ] {
        lines.expect(no, "refused", "not granted");
        let done = json!({"executed": {"request": lines.expect(yes, "approved", "")["request"]}});
        lines.expect(&done, "executed", "");
        lines.expect(&done, "malformed", "no request");
    }
    lines.expect(pay("USD", "-1"), "malformed", "not an amount");
    lines.expect(pay("USD", "0.01"), "refused", "");
    assert_eq!(lines.end(), 0);
}

#[test]
fn json_lines_run_files_and_commands_in_the_sandbox() {
    let w = World::new();
    w.write("kept", "0");
    std::os::unix::fs::symlink("../kept", w.write("out/x", "").with_file_name("link")).unwrap();
    let skill = w.approved(&["fs.write.irrev(out)"]);
    let mut lines = w.dispatch(&["--skill", &skill]);
    let run = |command, seconds| json!({"id": 7, "op": "spawn.proc", "args": {"command": command, "timeout_seconds": seconds}});
    lines.expect(
        format!("\u{feff}{}\r", write("out/new/a", "text")),
        "executed",
        "create out/new/a",
    );
    lines.expect(run("cat out/new/a | tee out/b; sleep 100 &", 60), "executed", r#""id":7"#);
    lines.expect(read("out/b"), "executed", "text");
    lines.expect(run("rm kept out/b", 60), "refused", "delete kept");
    lines.expect(run("sleep 100", 1), "failed", "out of time");
    lines.expect(
        json!({"op": "fs.write.rev", "args": {"path": "kept", "content": "1"}}),
        "refused",
        "overwrite kept",
    );
    lines.expect(write("out/link", "1"), "refused", "overwrite kept");
    lines.expect(write("out/none/../../kept", "1"), "failed", "..");
    lines.expect(write(&format!("{skill}/SKILL.md"), "1"), "refused", "loaded skill");
    lines.expect(read("~/.config/skillrein/operator_ed25519"), "refused", "is skillrein's own");
    lines.expect(
        read(w.write(w.root.join("beside"), "").to_str().unwrap()),
        "refused",
        "not granted",
    );
    lines.expect("not json", "malformed", "");
    lines.expect(json!({"check": {}}), "pass", "");
    w.write("kept", "1");
    lines.expect(json!({"check": {}}), "fail", "F1");
    assert!(lines.end() == 0 && w.exists("out/b") && w.log().contains("skill.mutation"));
}

#[test]
fn a_command_whose_request_cannot_be_decided_is_ended_and_writes_nothing() {
    let w = World::new();
    let skill = w.approved(&[]);
    w.run(&["trust", "revoke", &w.skill("other", &[])]).ok();
    let revocations = w.config().join("revoked.json");
    let (intact, damaged) = (w.read(&revocations), revocations.clone());
    // The first connection's server damages the file that the gate reads for the second.
    let server = crate::server::Server::start(move |_, _| {
        fs::write(&damaged, "{").unwrap();
        (200, String::new(), String::new())
    });
    w.approve(&skill, &[&server.grant()]);
    let mut lines = w.dispatch(&["--skill", &skill]);
    let script = format!("echo half > made; curl -s {0}; curl -s {0}; sleep 600", server.url());
    lines.expect(
        json!({"op": "spawn.proc", "args": {"command": script}}),
        "failed",
        "revoked.json",
    );
    w.write(&revocations, intact);
    lines.expect(
        json!({"op": "spawn.proc", "args": {"command": "test ! -e made"}}),
        "executed",
        "",
    );
    assert_eq!(lines.end(), 0);
    assert!(!w.exists("made"));
    w.audit_passes();
}

#[test]
fn a_whole_number_may_have_a_fraction_of_zero_and_mcp_tells_the_model_of_bad_arguments() {
    let w = World::new();
    let (mut lines, mut agent) = (w.dispatch(&[]), w.agent());
    for (seconds, is_valid) in
        [(json!(5.0), true), (json!(5.5), false), (json!(0), false), (json!("5"), false)]
    {
        let args = json!({"command": "true", "timeout_seconds": seconds});
        let status = if is_valid { "executed" } else { "malformed" };
        lines.expect(json!({"op": "spawn.proc", "args": args}), status, "");
        let result = agent.call("exec", args);
        assert_eq!(result["isError"], !is_valid, "{result}");
        assert!(is_valid || result.to_string().contains("timeout_seconds"));
    }
    assert_eq!(agent.call("read_skill", json!({"name": 1}))["isError"], true);
    assert!(agent.call("no_such_tool", json!({})).is_null());
    agent.close();
}
