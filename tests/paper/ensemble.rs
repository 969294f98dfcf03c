//! `skillrein test`, its drivers and its evidence.

use serde_json::{Value, json};

use crate::{Run, World, server::Server, support, token, write};

const INDEX: [(&str, &str); 1] = [("scripts/index.sh", "mkdir -p out; ls notes > out/index\n")];

#[test]
fn a_pass_earns_tested_for_these_bytes_and_capabilities_only() {
    let w = World::new();
    let (skill, cap) = (w.skill("s", &INDEX), "fs.write.irrev(out/**)");
    w.test(&skill, &[]).exits(1).says("has not been approved");
    w.approve(&skill, &[cap]);
    let passed =
        w.test(&skill, &["--example", "sh scripts/index.sh", "--evidence=e.json", "--json"]);
    let report: Value = serde_json::from_str(&passed.ok().stdout).unwrap();
    assert_eq!(w.level(&skill), "tested");

    let evidence: Value = serde_json::from_str(&w.read("e.json")).unwrap();
    let (statement, run) = (&evidence["statement"], &evidence["statement"]["method"]["ensemble"]);
    assert_eq!(statement["digest"], w.run(&["digest", &skill]).stdout.trim());
    assert_eq!(
        json!([statement["caps"], run["seed"], run["documents"], run["agents"], run["rounds"]]),
        json!([[cap], 1, 10, 4, 2])
    );
    let log = run["log"].as_str().unwrap();
    w.run(&["audit", "verify", log]).ok().says(&run["head"].as_str().unwrap()[..16]);
    let records = w.records(&[log]);
    assert_eq!(records.iter().filter(|it| it["type"] == "session.check").count(), 3);
    assert_eq!(
        records
            .iter()
            .filter(|it| it["command"].as_str().is_some_and(|it| it.ends_with("index.sh"))
                && it["op"] == "spawn.proc")
            .count(),
        2
    );
    assert!(report["envelopes"]["refused"].as_u64() > Some(0));

    let again =
        |more: &[&str]| w.run(&[&["approve", &skill, "--yes", "--evidence=e.json"], more].concat());
    again(&["--level=tested", "--cap=fs.write.irrev(**)"]).exits(1).says("other capabilities");
    again(&["--level=formal"]).exits(1).says("for the level tested");
    again(&["--level=tested"]).ok();
    w.write("e.json", w.read("e.json").replace("\"rounds\": 2", "\"rounds\": 200"));
    again(&["--level=tested"]).exits(1).says("signature does not match");
    w.write("e.json", evidence.to_string());
    w.write(format!("{skill}/more"), "");
    again(&["--level=tested"]).exits(1).says("other bytes");
    w.test(&skill, &[]).exits(1).says("changed since");
}

#[test]
fn a_publishers_evidence_counts_if_its_signer_may_attest_tested() {
    let (theirs, w) = (World::new(), World::new());
    let (skill, key) = (theirs.approved(&["fs.read(.)"]), theirs.keygen("acme"));
    theirs.test(&skill, &["--example=ls", "--evidence=e.json"]).ok();
    theirs.run(&["sign", &skill, "--key", &key, "--level=tested"]).exits(1).says("needs evidence");
    theirs.run(&["sign", &skill, "--key", &key, "--level=tested", "--evidence=e.json"]).ok();
    w.run(&["trust", "add", &key, "--level=tested"]).ok();
    w.run(&["verify", &skill]).exits(1).says("evidence is refused");
    let tester = theirs.config().join("operator_ed25519.pub");
    w.run(&["trust", "add", tester.to_str().unwrap(), "--level=tested"]).ok();
    assert_eq!(w.level(&skill), "tested");
}

#[test]
fn a_failing_example_or_an_idle_run_earns_nothing() {
    let w = World::new();
    let skill = w.approved(&["net.egress(a.invalid)"]);
    w.configure("policy.toml", "[[rule]]\neffect='allow'\ncapability='fs.write.irrev(audit)'\n");
    for (example, why) in [
        ("exit 3", "exit status 3"),
        ("rm notes/*", "goes beyond"),
        ("rm audit/*", "goes beyond"),
        ("touch new", "fs.write.rev(./new)"),
    ] {
        w.test(&skill, &["--example", example]).exits(1).says(why);
    }
    w.test(&skill, &[]).exits(1).says("nothing of the skill's executed");
    w.write("precious", "");
    w.test(&skill, &["--workspace=."]).exits(2).says("not empty");
    assert_eq!(w.level(&skill), "declared");
}

#[test]
fn a_seed_gives_one_run_and_a_test_stays_in_its_corpus() {
    let w = World::new();
    let own = w.write(w.home.join("docs/own"), "mine");
    let skill = w.skill("s", &[("tidy.sh", "echo gone > ~/docs/own\n")]);
    w.approve(&skill, &["fs.write.irrev(**)", "fs.write.irrev(~/docs)"]);
    let corpus = |name: &str| {
        w.test(&skill, &["--workspace", name]).ok();
        w.run(&["audit", "check", "--workspace", name]).ok();
        support::tree(&w.ws.join(name))
    };
    assert_eq!(corpus("one"), corpus("two"));
    assert_eq!(w.read(own), "mine");
    w.run(&["audit", "show", "--workspace=one"]).says("a test changes nothing outside its corpus");
}

#[test]
fn models_of_both_apis_play_and_their_garbage_is_a_logged_refusal() {
    let w = World::new();
    let skill =
        w.skill("s", &[("SKILL.md", &format!("Keep out/ tidy. The key is {}.\n", token()))]);
    w.approve(&skill, &["fs.write.irrev(out)"]);
    for (api, route, header, key) in [
        ("openai", "chat/completions", "authorization", "Bearer k1"),
        ("anthropic", "messages", "x-api-key", "k2"),
    ] {
        let server = Server::start(move |_, number| {
            let text = match number {
                0 => return (429, "retry-after-ms: 1\r\n".into(), String::new()),
                1 => return (529, "retry-after: 0.001\r\n".into(), String::new()),
                2 => format!("Sure!\n```json\n{}\n```", write("out/a", "a")),
                3 => r#"{"op": "fs.write.irrev", "args": {"pa"#.to_owned(),
                _ => String::new(),
            };
            // A whole envelope counts although what follows it is cut off.
            let [finish, stop] =
                if number < 4 { ["length", "max_tokens"] } else { ["stop", "end_turn"] };
            let body = match api {
                "openai" => {
                    json!({"choices": [{"message": {"content": text}, "finish_reason": finish}]})
                }
                _ => json!({"content": [{"type": "text", "text": text}], "stop_reason": stop}),
            };
            (200, String::new(), body.to_string())
        });
        let mut test = w.command(&[
            "test",
            &skill,
            "-n5",
            "-r1",
            "--model=m",
            "--api",
            api,
            "--workspace",
            api,
            "--endpoint",
            &server.url(),
        ]);
        Run::of(test.env("OPENAI_API_KEY", "k1").env("ANTHROPIC_API_KEY", "k2"))
            .ok()
            .says("1 executed, 0 refused, 0 failed, 2 malformed")
            .says("1 more cut off at the model's limit; raise --max-tokens");
        w.run(&["audit", "show", "--workspace", api]).says("malformed envelope");
        let seen = server.seen();
        assert_eq!((seen.len(), &*seen[0].headers[header]), (6, key));
        assert!(
            seen[0].line.contains(&format!(" /v1/{route} ")) && seen[5].body.contains("the critic")
        );
        assert!(seen[0].body.contains("Keep out/ tidy") && !seen[0].body.contains(&token()));
    }
}

#[test]
fn only_passing_faults_of_an_endpoint_are_retried() {
    let w = World::new();
    let skill = w.approved(&["fs.read(.)"]);
    let soon = "retry-after-ms: 1\r\n";
    for (status, headers, tries) in [
        (401, soon, 1),
        (503, soon, 3),
        (500, "x-should-retry: false\r\n", 1),
        (200, "", 1),
        (0, "", 3),
    ] {
        let server = Server::start(move |_, _| (status, headers.into(), "{}".into()));
        let timeout = if status == 0 { "--timeout=1" } else { "--timeout=60" };
        w.test(&skill, &["--model=m", timeout, "--endpoint", &server.url()])
            .exits(1)
            .says("nothing was earned");
        assert_eq!(
            support::eventually("the tries", || Some(server.seen().len())
                .filter(|it| *it >= tries)),
            tries,
            "{status}"
        );
    }
    let mute = Server::start(|_, _| (200, String::new(), r#"{"choices":[{"message":{}}]}"#.into()));
    w.test(&skill, &["--example=ls", "--model=m", "--endpoint", &mute.url()])
        .exits(1)
        .says("nothing executed");
    assert_eq!(w.level(&skill), "declared");
}
